//! Unfinished entries.
//!
//! A builder holds `flock` on the directory that it fills, so there are no lock files, and a
//! directory that nobody has locked is a leftover. Only the holder may move a directory.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;

use super::held::{Held, is_at, wait_for_lock};
use super::usage::unshared;

pub(super) struct Staging {
    directory: PathBuf,
    trash: PathBuf,
}

impl Staging {
    pub(super) fn new(directory: PathBuf, trash: PathBuf) -> Self {
        Self { directory, trash }
    }

    /// Waits until this caller alone holds an empty directory called `name`.
    pub(super) fn claim(&self, name: &str) -> io::Result<Claim> {
        let path = self.directory.join(name);
        loop {
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let lock = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            match lock.try_lock() {
                Ok(()) => {}
                // Not the exclusive lock: once the directory is published, its users keep that out.
                Err(TryLockError::WouldBlock) => {
                    wait_for_lock(&lock, FlockOperation::LockShared)?;
                    lock.unlock()?;
                    continue;
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
            let claim = self.adopt(path.clone(), lock);
            if is_at(&claim.lock, &path) && fs::read_dir(&path)?.next().is_none() {
                return Ok(claim);
            }
            claim.discard()?;
        }
    }

    /// Moves a finished entry to the trash, unless it is held.
    pub(super) fn evict(&self, entry: &Path) -> io::Result<bool> {
        let lock = File::open(entry)?;
        match lock.try_lock() {
            Ok(()) => Ok(self.adopt(entry.into(), lock).discard()?.is_some()),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn adopt(&self, path: PathBuf, lock: File) -> Claim {
        Claim { trash: self.trash.clone(), path, lock, owner: std::process::id() }
    }

    /// Removes what no live builder holds, and returns the bytes that this has freed. Whatever
    /// resists stays for a later sweep.
    pub(super) fn sweep(&self, empty: impl Fn(&Path)) -> u64 {
        for (path, lock) in unlocked(&self.directory) {
            let _ = self.adopt(path, lock).discard();
        }
        let mut freed = 0;
        for (path, _lock) in unlocked(&self.trash) {
            let before = unshared(&path);
            if fs::remove_dir_all(&path).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
                empty(&path);
                let _ = fs::remove_dir(&path);
            }
            freed += before.saturating_sub(unshared(&path));
        }
        freed
    }
}

/// Locks and yields each child of `directory` that nobody else holds.
fn unlocked(directory: &Path) -> impl Iterator<Item = (PathBuf, File)> {
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(|child| {
        let lock = File::open(child.path()).ok()?;
        let held = matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        (!held).then(|| (child.path(), lock))
    })
}

/// A locked staging directory. Unless it was published, dropping it removes it.
#[derive(Debug)]
pub(crate) struct Claim {
    trash: PathBuf,
    path: PathBuf,
    lock: File,
    /// A forked child's copy must leave the directory alone.
    owner: u32,
}

impl Claim {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the contents durable, then renames the directory to `entry`.
    pub(super) fn publish(&self, entry: &Path) -> io::Result<Held> {
        let children = fs::read_dir(&self.path)?.collect::<io::Result<Vec<_>>>()?;
        if children.iter().all(|child| child.file_type().is_ok_and(|kind| kind.is_file())) {
            children.iter().try_for_each(|child| File::open(child.path())?.sync_all())?;
            self.lock.sync_all()?;
        } else {
            // One commit for a whole tree, parts of which this user may be unable to open.
            rustix::fs::syncfs(&self.lock)?;
        }
        fs::rename(&self.path, entry)?;
        // Linux changes the lock in one step, so there is no moment at which to evict the entry.
        wait_for_lock(&self.lock, FlockOperation::LockShared)?;
        Held::take(entry)?.ok_or_else(|| ErrorKind::NotFound.into())
    }

    /// Moves the directory to the trash, if it is still in place, and returns where it went.
    fn discard(&self) -> io::Result<Option<PathBuf>> {
        if !is_at(&self.lock, &self.path) {
            return Ok(None);
        }
        // No two directories that exist at once share an inode number.
        let discarded = self.trash.join(self.lock.metadata()?.ino().to_string());
        fs::rename(&self.path, &discarded).map(|()| Some(discarded))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.owner != std::process::id() {
            return;
        }
        if let Ok(Some(discarded)) = self.discard() {
            let _ = fs::remove_dir_all(discarded);
        }
        // Closing would not release the lock while a child being spawned shares the descriptor.
        let _ = self.lock.unlock();
    }
}

//! Makes a new file or link beside the one that it is to replace.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, AtFlags, Mode, OFlags};

use super::parent::Parent;
use super::{PERMISSIONS, State, open_beneath};
use crate::directory::{path_to, unique_name};

/// A run of this many zeros becomes a hole, so that a sparse file stays one.
const CHUNK: u64 = 64 << 10;

/// A whole file that has no name yet, so that being dropped or killed leaves nothing of it.
pub struct Draft {
    file: File,
    durable: bool,
}

pub(super) enum Made {
    Nameless(Draft),
    /// A link, or a file where the file system has no nameless ones.
    Named(Vec<u8>),
}

/// Returns `None` if `content` is not what `new` says. The entry is to replace `name`, and gets its
/// owner.
pub(super) fn make(
    parent: &Parent,
    name: &[u8],
    new: &State,
    content: impl Read,
    durable: bool,
) -> io::Result<Option<Made>> {
    let (mode, size, digest) = match *new {
        State::File { mode, size, digest } => (mode, size, digest),
        State::Link(ref target) => {
            return named(parent, |spare| make_link(parent, spare, name, target).map(|()| true));
        }
        State::Absent | State::Directory(_) => return Ok(None),
    };
    let write = |file: &File| -> io::Result<bool> {
        let is_whole = fill(file, content.take(size), size)? == digest;
        parent.hand_over(file.as_fd(), Some(name));
        fs::fchmod(file, Mode::from_raw_mode((mode & PERMISSIONS).into()))?;
        Ok(is_whole)
    };

    let (flags, private) = (OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
    let nameless = fs::openat(parent, c".", flags | OFlags::TMPFILE, private).ok().map(File::from);
    if let Some(file) = nameless.filter(|file| fs::stat(path_to(file)).is_ok()) {
        return Ok(write(&file)?.then(|| Made::Nameless(Draft::new(file, durable))));
    }
    named(parent, |spare| {
        let file = fs::openat(parent, spare, flags | OFlags::CREATE | OFlags::EXCL, private)?;
        let file = File::from(file);
        let is_whole = write(&file)?;
        if is_whole && durable {
            file.sync_all()?;
        }
        Ok(is_whole)
    })
}

impl Draft {
    fn new(file: File, durable: bool) -> Self {
        if durable {
            // SAFETY: it takes no pointers. It only starts the writing, and `name` sees any failure.
            unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
        Self { file, durable }
    }

    /// Gives it a spare name, once it is on the disk if it has to be.
    pub(super) fn name(self, parent: &Parent) -> io::Result<Vec<u8>> {
        if self.durable {
            self.file.sync_all()?;
        }
        let spare = unique_name()?.into_bytes();
        fs::linkat(fs::CWD, path_to(&self.file), parent, &spare, AtFlags::SYMLINK_FOLLOW)?;
        Ok(spare)
    }
}

/// Has `make` make an entry under a spare name, and removes it unless that says it is whole.
fn named(
    parent: &Parent,
    make: impl FnOnce(&[u8]) -> io::Result<bool>,
) -> io::Result<Option<Made>> {
    let spare = unique_name()?.into_bytes();
    let made = make(&spare);
    if !matches!(made, Ok(true)) {
        let _ = fs::unlinkat(parent, &spare, AtFlags::empty());
    }
    Ok(made?.then_some(Made::Named(spare)))
}

fn make_link(parent: &Parent, spare: &[u8], name: &[u8], target: &[u8]) -> io::Result<()> {
    fs::symlinkat(target, parent, spare)?;
    let link = open_beneath(parent.as_fd(), spare, OFlags::PATH | OFlags::NOFOLLOW)?;
    parent.hand_over(link.as_fd(), Some(name));
    Ok(())
}

/// Returns the hash of what it wrote.
fn fill(file: &File, mut content: impl Read, size: u64) -> io::Result<blake3::Hash> {
    let mut hasher = blake3::Hasher::new();
    let mut chunk = Vec::with_capacity(size.min(CHUNK).try_into().unwrap_or(0));
    let mut ends_in_a_hole = false;
    loop {
        let offset = hasher.count();
        chunk.clear();
        if content.by_ref().take(CHUNK).read_to_end(&mut chunk)? == 0 {
            if ends_in_a_hole {
                file.set_len(offset)?;
            }
            return Ok(hasher.finalize());
        }
        ends_in_a_hole = chunk.iter().all(|&byte| byte == 0);
        if !ends_in_a_hole {
            file.write_all_at(&chunk, offset)?;
        }
        hasher.update(&chunk);
    }
}

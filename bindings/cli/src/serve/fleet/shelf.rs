//! What outlasts the server: snapshots in the library's store, and a JSON file about each.
//!
//! A file is written after its snapshot and removed before it. So a crash can leave only a snapshot
//! that no file names, and the next start removes that.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use sandfork::{Snapshot, snapshot};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::is_plain_name;
use crate::lock;
use crate::say;
use crate::serve::failure::{Failure, Result};
use crate::serve::token::random_hex;

/// What has a file of its own.
pub trait Filed: Serialize + DeserializeOwned {
    const DIRECTORY: &str;
}

pub struct Shelf {
    directory: PathBuf,
    /// What the names of our snapshots start with.
    prefix: String,
    snapshots: Mutex<HashSet<String>>,
    capacity: usize,
    _lock: File,
}

impl Shelf {
    pub fn open(name: &str, capacity: usize) -> Result<Self> {
        if !is_plain_name(name) {
            return Err(Failure::invalid("--name takes up to 100 letters, digits and ._-"));
        }
        let directory = sandfork::state_directory()?.join("serve").join(name);
        make_private(&directory).map_err(failed("make", &directory))?;
        let held = File::open(&directory).map_err(failed("open", &directory))?;
        held.try_lock().map_err(|error| match error {
            TryLockError::Error(error) => failed("lock", &directory)(error),
            TryLockError::WouldBlock => Failure::conflict(format_args!(
                "a server named {name:?} is running; give this one another --name"
            )),
        })?;
        let prefix = format!("serve/{name}/");
        Ok(Self { directory, prefix, snapshots: Mutex::default(), capacity, _lock: held })
    }

    pub fn load<T: Filed>(&self) -> Result<Vec<T>> {
        let directory = self.directory.join(T::DIRECTORY);
        let list = || fs::read_dir(&directory)?.map(|entry| Ok(entry?.path())).collect();
        let paths: Vec<PathBuf> =
            make_private(&directory).and_then(|()| list()).map_err(failed("list", &directory))?;
        let read = |path: &PathBuf| {
            let json = fs::read(path).map_err(failed("read", path))?;
            // The parser's own message could quote a token.
            serde_json::from_slice(&json).map_err(|_| {
                Failure::internal(format_args!(
                    "{path:?} is damaged; remove it to go on without it"
                ))
            })
        };
        paths.iter().filter(|path| path.extension() == Some("json".as_ref())).map(read).collect()
    }

    pub async fn keep_only(&self, named: HashSet<&String>) -> Result<()> {
        lock(&self.snapshots).extend(named.iter().copied().cloned());
        for saved in snapshot::list().await? {
            if saved.name.starts_with(&self.prefix) && !named.contains(&saved.name) {
                snapshot::remove(saved.name).await?;
            }
        }
        Ok(())
    }

    /// Saves the snapshot, and files what `describe` makes of its name under `id`.
    pub async fn save<T: Filed>(
        &self,
        id: &str,
        snapshot: &Snapshot,
        files_only: bool,
        describe: impl FnOnce(String) -> T,
    ) -> Result<T> {
        let name = self.reserve()?;
        let described = describe(name.clone());
        let saved = match snapshot.save(&name).files_only(files_only).await {
            Ok(_) => self.put(id, &described).await,
            Err(error) => Err(error.into()),
        };
        if saved.is_err() {
            self.discard(&name).await;
        }
        saved.map(|()| described)
    }

    /// Replaces the file in one step.
    pub fn put<T: Filed>(&self, id: &str, item: &T) -> impl Future<Output = Result<()>> + use<T> {
        let json = serde_json::to_vec(item);
        change("write", self.path::<T>(id), move |path| {
            let draft = path.with_extension("new");
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&json?)?;
            file.sync_all()?;
            fs::rename(draft, path)
        })
    }

    pub async fn remove<T: Filed>(&self, id: &str, snapshot: &str) -> Result<()> {
        change("remove", self.path::<T>(id), |path| fs::remove_file(path)).await?;
        self.discard(snapshot).await;
        Ok(())
    }

    /// Removes a snapshot that no file names. If that fails, the next start tries again.
    pub async fn discard(&self, snapshot: &str) {
        lock(&self.snapshots).remove(snapshot);
        match snapshot::remove(snapshot).await {
            Ok(_) | Err(sandfork::Error::UnknownSnapshot { .. }) => {}
            Err(error) => say(&error),
        }
    }

    fn reserve(&self) -> Result<String> {
        let mut snapshots = lock(&self.snapshots);
        if snapshots.len() >= self.capacity {
            let fix = "delete some, or raise the server's --max-saved";
            return Err(Failure::at_limit(self.capacity, "paused sandboxes and snapshots", fix));
        }
        let name = format!("{}{}", self.prefix, random_hex::<10>());
        snapshots.insert(name.clone());
        Ok(name)
    }

    fn path<T: Filed>(&self, id: &str) -> PathBuf {
        self.directory.join(T::DIRECTORY).join(format!("{id}.json"))
    }
}

/// Changes a directory's entry for good.
async fn change(
    action: &'static str,
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let task = tokio::task::spawn_blocking(move || {
        let sync = |()| File::open(path.with_file_name("."))?.sync_all();
        work(&path).and_then(sync).map_err(failed(action, &path))
    });
    task.await.map_err(Failure::internal)?
}

fn make_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

fn failed(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::internal(format_args!("cannot {action} {}: {error}", path.display()))
}

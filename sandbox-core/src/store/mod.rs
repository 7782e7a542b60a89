//! The private state directory, where images, prepared templates and kernels are cached.
//!
//! ```text
//! <home>/v1/<kind>/<key>/            finished entries, never changed again
//! <home>/v1/staging/<kind>-<key>/    entries being built, each locked by its builder
//! <home>/v1/trash/                   what was evicted or left unfinished, until it is removed
//! ```

mod held;
mod links;
mod staging;
#[cfg(test)]
mod tests;
mod usage;
mod xattrs;

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::error::{Error, HostContext, Result};
pub(crate) use held::{Held, Shared};
pub(crate) use staging::Claim;
use staging::Staging;
pub(crate) use usage::{disk_usage, record_size};
pub(crate) use xattrs::{check_xattrs, explain_fault};

/// Changes whenever an entry that an older release wrote would be misread.
const LAYOUT: &str = "v1";

/// A cache of immutable directories that many processes may share.
#[derive(Clone, Debug)]
pub(crate) struct Store {
    root: PathBuf,
}

impl Store {
    /// Opens the user's store, creating it if need be.
    pub(crate) fn open() -> Result<Self> {
        Self::at(&state_directory()?)
    }

    /// Opens the store under `home`. Only the store is made private, as `home` may be shared.
    pub(crate) fn at(home: &Path) -> Result<Self> {
        let root = std::path::absolute(home.join(LAYOUT)).during("find the working directory")?;
        let found = fs::symlink_metadata(&root)
            .or_else(|_| create_private(&root).and_then(|()| fs::symlink_metadata(&root)))
            .map_err(|error| unusable(format!("cannot create {}: {error}", root.display())))?;
        let ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        if !ours || found.mode() & 0o077 != 0 {
            return Err(unusable(format!(
                "{} is not a directory of this user with mode 0700",
                root.display()
            )));
        }
        Ok(Self { root })
    }

    /// The store's own directory: absolute, and closed to other users.
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The directory for `kind`, created if need be.
    pub(crate) fn directory(&self, kind: &str) -> Result<PathBuf> {
        let path = self.root.join(kind);
        create_private(&path).during(format_args!("create {}", path.display()))?;
        Ok(path)
    }

    /// The entry, if it has been built.
    pub(crate) fn find(&self, kind: &str, key: &str) -> Option<Held> {
        self.hold(kind, key).ok()?
    }

    /// Like [`Self::find`], but tells a missing entry from one that cannot be opened.
    pub(crate) fn hold(&self, kind: &str, key: &str) -> Result<Option<Held>> {
        let entry = self.root.join(kind).join(key);
        Held::take(&entry).during(format_args!("open {}", entry.display()))
    }

    /// The keys of all the entries of `kind`.
    pub(crate) fn keys(&self, kind: &str) -> Vec<String> {
        let children = fs::read_dir(self.root.join(kind)).into_iter().flatten().flatten();
        children.filter_map(|child| child.file_name().into_string().ok()).collect()
    }

    /// Returns the directory `kind/key`. If there is none, `build` first fills an empty one.
    ///
    /// Of the threads and processes that ask at once, one builds and the others wait. An entry
    /// appears whole and durable, or not at all.
    pub(crate) fn build_once(
        &self,
        kind: &str,
        key: &str,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Held> {
        self.build_once_with(kind, key, build, |_| ())
    }

    /// Like [`Self::build_once`], for builds that make files which this user cannot remove.
    /// `empty` is asked to empty each leftover directory that holds any.
    pub(crate) fn build_once_with(
        &self,
        kind: &str,
        key: &str,
        build: impl FnOnce(&Path) -> Result<()>,
        empty: impl Fn(&Path),
    ) -> Result<Held> {
        if let Some(held) = self.hold(kind, key)? {
            return Ok(held);
        }

        let entry = self.directory(kind)?.join(key);
        self.sweep(&empty)?;
        let claim = self.claim(&format!("{kind}-{key}"))?;
        let outcome = self.hold(kind, key).transpose().unwrap_or_else(|| {
            build(claim.path())?;
            claim.publish(&entry).during(format_args!("store {}", entry.display()))
        });
        drop(claim);
        // On a full disk this may fail too, and the build's own error says more.
        let _ = self.sweep(&empty);
        outcome
    }

    /// Waits until this caller alone has an empty directory called `name`, gone once it is dropped.
    pub(crate) fn claim(&self, name: &str) -> Result<Claim> {
        self.staging()?.claim(name).during(format_args!("start work in {}", self.root.display()))
    }

    /// An empty directory on the store's disk, gone once it is dropped.
    pub(crate) fn temporary(&self) -> Result<Claim> {
        let unique = u64::from_ne_bytes(crate::random_bytes().during("get random bytes")?);
        self.claim(&format!("{unique:016x}"))
    }

    /// Takes an entry out of the store, unless it is held. [`Self::sweep`] then frees its space.
    pub(crate) fn evict(&self, kind: &str, key: &str) -> Result<bool> {
        let (entry, staging) = (self.root.join(kind).join(key), self.staging()?);
        let evicted = fs::symlink_metadata(&entry).and_then(|found| match found.is_dir() {
            true => staging.evict(&entry),
            false => fs::remove_file(&entry).map(|()| true),
        });
        match evicted {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            evicted => evicted.during(format_args!("remove {}", entry.display())),
        }
    }

    /// Removes what was evicted, and what killed builders left, and returns the bytes freed. `empty`
    /// is as for [`Self::build_once_with`].
    pub(crate) fn sweep(&self, empty: impl Fn(&Path)) -> Result<u64> {
        self.staging().map(|staging| staging.sweep(empty))
    }

    fn staging(&self) -> Result<Staging> {
        Ok(Staging::new(self.directory("staging")?, self.directory("trash")?))
    }
}

/// Where state is kept: `SANDFORK_HOME`, or else `sandfork` under `$XDG_STATE_HOME` or
/// `~/.local/state`. It may not exist yet.
pub fn state_directory() -> Result<PathBuf> {
    home(|name| std::env::var_os(name))
        .ok_or_else(|| unusable("neither XDG_STATE_HOME nor HOME is set".into()))
}

fn home(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    path("SANDFORK_HOME").or_else(|| {
        // The XDG specification has relative paths ignored.
        let state = path("XDG_STATE_HOME").filter(|state| state.is_absolute());
        Some(state.or_else(|| Some(path("HOME")?.join(".local/state")))?.join("sandfork"))
    })
}

fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn unusable(cause: String) -> Error {
    Error::Unavailable {
        what: "the state directory".into(),
        cause,
        fix: "set SANDFORK_HOME to a directory of your own".into(),
    }
}

//! Finds a source's id without reading it, when `stat` shows that it was read before.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::Stat;
use rustix::process::{getegid, geteuid};

use super::content::Contents;
use super::fault::Fault;
use super::{Source, dir, host};
use crate::error::HostContext;
use crate::store::Store;

pub(crate) const KIND: &str = "fingerprints";

/// Raise this with any change that reads the same source into another tree, or hashes the same
/// tree into another id.
pub(super) const REVISION: u32 = 4;

/// How often a source that keeps changing is read before giving up.
const ATTEMPTS: usize = 3;

/// What `stat` says about which version of a file this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp {
    inode: (u64, u64),
    size: i64,
    modified: (i64, u64),
    changed: (i64, u64),
}

impl Stamp {
    pub(crate) fn new(stat: &Stat) -> Self {
        Self {
            inode: (stat.st_dev, stat.st_ino),
            size: stat.st_size,
            modified: (stat.st_mtime, stat.st_mtime_nsec),
            changed: (stat.st_ctime, stat.st_ctime_nsec),
        }
    }

    /// Whether any change from `now` on must alter the stamp. One in the same tick of the file
    /// system's clock as the last change need not: git calls such a file racily clean.
    pub(crate) fn is_settled(&self, now: SystemTime) -> bool {
        let (seconds, nanoseconds) = self.changed;
        // Twice the longest kernel tick, or FAT's two seconds where times have no fraction.
        let tick = Duration::from_millis(if nanoseconds == 0 { 2020 } else { 20 });
        let changed = Duration::from_secs(seconds.try_into().unwrap_or(0))
            + Duration::from_nanos(nanoseconds);
        now.duration_since(UNIX_EPOCH).is_ok_and(|now| changed + tick < now)
    }

    fn hash_into(&self, hasher: &mut blake3::Hasher) {
        let Self { inode, size, modified, changed } = *self;
        let signed = [size, modified.0, changed.0].map(i64::to_le_bytes);
        let unsigned = [inode.0, inode.1, modified.1, changed.1].map(u64::to_le_bytes);
        hasher.update(signed.as_flattened()).update(unsigned.as_flattened());
    }
}

/// What a template needs to know of its source until an output is built.
#[derive(Debug)]
pub(super) struct Identity {
    pub(super) id: String,
    pub(super) binds: Vec<PathBuf>,
    /// A link in the store, named by the fingerprint, whose target lists the id and the binds.
    link: PathBuf,
}

impl Identity {
    /// For a source that cannot change.
    pub(super) fn fixed(id: String) -> Self {
        Self { id, binds: Vec::new(), link: PathBuf::new() }
    }

    pub(super) fn of(source: &Source, store: &Store) -> Result<Self, Fault> {
        let mut before = Fingerprint::take(store, source)?;
        for _ in 0..ATTEMPTS {
            let link = store.root().join(KIND).join(before.hash.to_string());
            if let Some(known) = Self::recall(link.clone()) {
                return Ok(known);
            }
            let read = source.read(&mut Contents::default());
            let after = Fingerprint::take(store, source)?;
            // The host's directories also change for reasons that are none of ours.
            if after.hash == before.hash || *source == Source::Host {
                let tree = read?;
                let identity = Self { id: tree.id()?, binds: tree.binds, link };
                if before.settled && after.hash == before.hash {
                    store.directory(KIND)?;
                    identity.remember();
                }
                return Ok(identity);
            }
            before = after;
        }
        Err(Fault::source("it keeps changing while it is read"))
    }

    /// Has the source read again next time, whatever its stamps say.
    pub(super) fn forget(&self) {
        let _ = fs::remove_file(&self.link);
    }

    /// A link is written in one step and read in one. Failing only costs another read.
    fn remember(&self) {
        let mut target = OsString::from(&self.id);
        target.extend(self.binds.iter().flat_map(|bind| [" ".as_ref(), bind.as_os_str()]));
        let _ = std::os::unix::fs::symlink(target, &self.link);
    }

    fn recall(link: PathBuf) -> Option<Self> {
        let target = fs::read_link(&link).ok()?;
        let mut words = target.to_str()?.split(' ');
        let id = words.next().filter(|id| blake3::Hash::from_hex(id).is_ok())?.into();
        Some(Self { id, binds: words.map(PathBuf::from).collect(), link })
    }
}

/// The stamps of everything in a source.
struct Fingerprint {
    hash: blake3::Hash,
    settled: bool,
}

impl Fingerprint {
    fn take(store: &Store, source: &Source) -> Result<Self, Fault> {
        let now = SystemTime::now();
        let mut settled = true;
        // Who reads a directory decides which of its files become root's.
        let reader = [REVISION, geteuid().as_raw(), getegid().as_raw()];
        let mut hasher = blake3::Hasher::new();
        hasher.update(reader.map(u32::to_le_bytes).as_flattened());
        let mut add = |path: &[u8], stat: &Stat| {
            settled &= Stamp::new(stat).is_settled(now);
            hash_entry(&mut hasher, path, stat);
        };

        match source {
            Source::Host => {
                for parent in host::PARENTS {
                    if let Ok(stat) = rustix::fs::stat(*parent) {
                        add(parent.as_bytes(), &stat);
                    }
                }
            }
            Source::Image(_) | Source::Seed | Source::Saved => {}
            Source::Tar(path) => {
                add(b"", &rustix::fs::stat(path).map_err(Fault::source)?);
            }
            Source::Dir(path) => {
                let store = rustix::fs::stat(store.root()).during("find the state directory")?;
                dir::walk(path, |found| {
                    if Stamp::new(&found.stat).inode == Stamp::new(&store).inode {
                        let reason = "it is the state directory; set SANDFORK_HOME elsewhere";
                        return Err(Fault::source(reason));
                    }
                    add(found.path, &found.stat);
                    Ok(())
                })?;
            }
        }
        Ok(Self { hash: hasher.finalize(), settled })
    }
}

fn hash_entry(hasher: &mut blake3::Hasher, path: &[u8], stat: &Stat) {
    Stamp::new(stat).hash_into(hasher.update(path).update(&[0]));
    // From another user namespace, the same file has another owner.
    hasher.update([stat.st_uid, stat.st_gid].map(u32::to_le_bytes).as_flattened());
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A real `chown` would prove nothing, since it also changes the stamp.
    #[test]
    fn an_owner_alone_changes_a_fingerprint() {
        let mut stat = rustix::fs::stat("/").unwrap();
        let [first, same, other_user, other_group] =
            [(1, 1), (1, 1), (2, 1), (1, 2)].map(|owner| {
                (stat.st_uid, stat.st_gid) = owner;
                let mut hasher = blake3::Hasher::new();
                hash_entry(&mut hasher, b"file", &stat);
                hasher.finalize()
            });
        assert_eq!(first, same);
        assert_ne!(first, other_user);
        assert_ne!(first, other_group);
    }
}

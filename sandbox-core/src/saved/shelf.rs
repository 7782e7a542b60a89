//! Saved snapshots in the store.
//!
//! ```text
//! saved/<digest>/    a record, and a hard link to each of its parts
//! snapshots/<hash>   a link for each name, which reads `<digest> <name>`
//! ```
//!
//! So no snapshot depends on another, and the file system counts the references to what they share.
//! An entry is flushed before it appears, and only then does a name move to it. Everything here
//! blocks.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use super::blobs::{self, Draft, WRITE};
use super::record::{Machine, Record, Root};
use super::{bad, fingerprint, unknown};
use crate::errno::is_shortage;
use crate::error::{Error, HostContext, Result};
use crate::image::Blob;
use crate::store::{self, Held, Store};
use crate::template::{Fault, Freed};

const ENTRIES: &str = "saved";
const NAMES: &str = "snapshots";
const RECORD: &str = "record";

/// A saved snapshot, whose files stay for as long as this lives.
#[derive(Clone)]
pub(super) struct Stored {
    pub(super) key: String,
    pub(super) entry: Held,
    pub(super) record: Record,
}

/// Where a name leads.
pub(super) struct Link {
    pub(super) name: String,
    pub(super) key: String,
}

impl Link {
    pub(super) fn all(store: &Store) -> Vec<Self> {
        store.keys(NAMES).iter().filter_map(|hash| Self::at(store, hash)).collect()
    }

    fn at(store: &Store, hash: &str) -> Option<Self> {
        let text = store.read_link(NAMES, hash)?;
        text.split_once(' ').map(|(key, name)| Self { name: name.into(), key: key.into() })
    }
}

impl Stored {
    pub(super) fn named(store: &Store, name: &str) -> Result<Self> {
        let mut missing = None;
        loop {
            let Link { key, .. } = Link::at(store, &hash(name)).ok_or_else(|| unknown(name))?;
            match Self::at(store, &key).map_err(bad(name))? {
                Some(stored) => return Ok(stored),
                None if missing.as_ref() == Some(&key) => {
                    return Err(bad(name)(Fault::source("its files are missing")));
                }
                // The name has just moved on.
                None => missing = Some(key),
            }
        }
    }

    pub(super) fn at(store: &Store, key: &str) -> Result<Option<Self>, Fault> {
        let Some(entry) = store.hold(ENTRIES, key)? else { return Ok(None) };
        Ok(Some(Self { key: key.into(), record: read_record(&entry)?, entry }))
    }

    /// Any one that `is_wanted`.
    pub(super) fn find(store: &Store, is_wanted: impl Fn(&Record) -> bool) -> Option<Self> {
        let mut found = records(store).filter(|(_, record)| is_wanted(record));
        found.find_map(|(key, _)| Self::at(store, &key).ok()?)
    }

    /// Files `record` and its parts under its name. When this returns, they survive a power cut.
    pub(super) fn publish(
        store: &Store,
        draft: &Draft,
        record: Record,
        may_replace: bool,
    ) -> Result<Self> {
        let document = record.encode();
        // What could not be read back must not take the place of what can.
        Record::decode(&mut &document[..]).map_err(bad(&record.name))?;
        let key = Blob::of(&document).digest.hex().to_owned();
        let mut is_new = false;
        let entry = store.build_once(ENTRIES, &key, |staging| {
            is_new = true;
            for blob in record.blobs() {
                fs::hard_link(draft.blob_path(blob), staging.join(blob.digest.hex()))
                    .during(WRITE)?;
            }
            for name in record.machine.iter().flat_map(Machine::base_files) {
                fs::hard_link(draft.own(&name), staging.join(name)).during(WRITE)?;
            }
            fs::write(staging.join(RECORD), &document).during(WRITE)
        })?;
        if !is_new {
            mend(&entry, draft, &record, &document).during(WRITE)?;
        }
        store.directory(NAMES)?;
        let (root, home) = (store.root(), store.root().parent());
        [&*root.join(ENTRIES), root].into_iter().try_for_each(flush)?;
        // It may be someone else's, and closed to us.
        drop(home.map(flush));

        point(store, draft, &record.name, &key, may_replace).map(|()| Self { key, entry, record })
    }
}

/// Puts the draft's files in the place of those that are damaged in an entry for the same record.
fn mend(entry: &Path, draft: &Draft, record: &Record, document: &[u8]) -> io::Result<()> {
    let replace = |good: &Path, path: &Path| -> io::Result<()> {
        let link = draft.own("replacement");
        File::open(good)?.sync_all()?;
        fs::hard_link(good, &link)?;
        fs::rename(link, path)
    };
    for blob in record.blobs() {
        let (good, path) = (draft.blob_path(blob), entry.join(blob.digest.hex()));
        if !is_same_file(&good, &path) && blobs::verified(&path, blob).is_err() {
            replace(&good, &path)?;
        }
    }
    for (name, digest) in record.machine.iter().flat_map(|it| &it.fingerprints) {
        let name = Machine::base_file(name);
        let (good, path) = (draft.own(&name), entry.join(&name));
        if !is_same_file(&good, &path) && !fingerprint::at(&path).is_ok_and(|it| it == *digest) {
            replace(&good, &path)?;
        }
    }
    if !fs::read(entry.join(RECORD)).is_ok_and(|found| found == document) {
        fs::write(draft.own(RECORD), document)?;
        replace(&draft.own(RECORD), &entry.join(RECORD))?;
    }
    File::open(entry)?.sync_all()
}

/// Makes `name` lead to `key`.
fn point(store: &Store, draft: &Draft, name: &str, key: &str, may_replace: bool) -> Result<()> {
    let (new, names, hash) = (draft.own("name"), store.root().join(NAMES), hash(name));
    symlink(format!("{key} {name}"), &new).during(WRITE)?;
    let _alone = store.freeze_links(NAMES)?;
    let old = Link::at(store, &hash);
    if !may_replace && old.as_ref().is_some_and(|old| old.key != key) {
        let reason = format!("another snapshot is saved as {name:?}; give this one a name");
        return Err(Error::InvalidArgument { argument: "name", reason });
    }
    fs::rename(new, names.join(hash)).during(WRITE)?;
    flush(&names)
}

pub(super) fn remove(store: &Store, name: &str) -> Result<Freed> {
    if !store.evict(NAMES, &hash(name))? {
        return Err(unknown(name));
    }
    gc(store)
}

/// Frees what a name has moved away from. What resists waits for the next time.
pub(super) fn tidy(store: &Store) {
    if store.keys(ENTRIES).len() > store.keys(NAMES).len() {
        drop(gc(store));
    }
}

/// Removes the entries that no name leads to and no process holds.
pub(super) fn gc(store: &Store) -> Result<Freed> {
    // An entry that is being given a name is held until it has one, and that now has to wait.
    let frozen = store.freeze_links(NAMES)?;
    // Or else a power cut could bring back a name whose entry has gone.
    let names = store.root().join(NAMES);
    flush(&names)?;
    let named = named_keys(&names).during(format_args!("read {}", names.display()))?;
    let mut entries = 0;
    for key in store.keys(ENTRIES).iter().filter(|key| !named.contains(*key)) {
        entries += usize::from(store.evict(ENTRIES, key)?);
    }
    drop(frozen);
    store.sweep(|_| ()).map(|bytes| Freed { entries, bytes })
}

/// Unlike [`Link::all`], it fails rather than miss a name, whose snapshot would then be removed.
fn named_keys(names: &Path) -> io::Result<HashSet<String>> {
    let mut keys = HashSet::new();
    for child in fs::read_dir(names)? {
        match fs::read_link(child?.path()) {
            Ok(text) => keys.extend(text.to_string_lossy().split(' ').next().map(String::from)),
            // It has just been removed, or it is no link.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput) => {
            }
            Err(error) => return Err(error),
        }
    }
    Ok(keys)
}

/// The disk that an entry takes, counting what it shares.
pub(super) fn size(store: &Store, key: &str) -> u64 {
    store::disk_usage([store.root().join(ENTRIES).join(key)])
}

/// What the keys of the images and prepared templates that saved snapshots stand on start with.
/// It fails rather than miss one, which would then be removed.
pub(crate) fn pinned(store: &Store) -> Result<Vec<String>> {
    let (mut pinned, names) = (Vec::new(), store.directory(NAMES)?);
    for key in named_keys(&names).during(format_args!("read {}", names.display()))? {
        let Record { template, local, .. } =
            match read_record(&store.root().join(ENTRIES).join(key)) {
                Ok(record) => record,
                Err(Fault::Host(error)) => return Err(error),
                Err(_) => continue,
            };
        if let Root::Image { manifest, .. } = &template {
            pinned.push(manifest.digest.hex().into());
        }
        pinned.extend(
            local.into_iter().flat_map(|it| it.seed_id.into_iter().chain([it.template_id])),
        );
    }
    Ok(pinned)
}

/// What any entry has recorded of the guest's file `name`, if it shares the one at `path`.
pub(super) fn known_fingerprint(store: &Store, name: &str, path: &Path) -> Option<String> {
    let entries = store.keys(ENTRIES).into_iter().map(|key| store.root().join(ENTRIES).join(key));
    entries
        .filter(|entry| is_same_file(&entry.join(Machine::base_file(name)), path))
        .find_map(|entry| read_record(&entry).ok()?.machine?.fingerprints.remove(name))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let inode = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    inode(one).is_some_and(|one| Some(one) == inode(other))
}

/// Those that have a name and can be read, with their keys.
fn records(store: &Store) -> impl Iterator<Item = (String, Record)> {
    Link::all(store).into_iter().filter_map(|Link { key, .. }| {
        let record = read_record(&store.root().join(ENTRIES).join(&key)).ok()?;
        Some((key, record))
    })
}

fn read_record(entry: &Path) -> Result<Record, Fault> {
    let file = match File::open(entry.join(RECORD)) {
        Err(error) if !is_shortage(&error) => {
            return Err(Fault::source(format_args!("its record cannot be opened: {error}")));
        }
        opened => opened.during("open a saved snapshot's record")?,
    };
    Record::decode(&mut BufReader::new(file))
}

fn flush(directory: &Path) -> Result<()> {
    File::open(directory)
        .and_then(|directory| directory.sync_all())
        .during(format_args!("flush {}", directory.display()))
}

fn hash(name: &str) -> String {
    blake3::hash(name.as_bytes()).to_string()
}

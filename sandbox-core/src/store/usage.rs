//! How much of the disk the store takes.

use std::collections::HashMap;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A link in an entry, whose target is the entry's size in bytes.
const SIZE: &str = "size";
/// The unit of `st_blocks`.
const SECTOR: u64 = 512;

/// Notes the size of an entry that is being built and would be slow, or not ours, to walk.
pub(crate) fn record_size(staging: &Path, bytes: u64) -> io::Result<()> {
    symlink(bytes.to_string(), staging.join(SIZE))
}

/// The bytes that these entries take, counting once what they share.
pub(crate) fn disk_usage(entries: impl IntoIterator<Item = PathBuf>) -> u64 {
    weigh(entries, |met, _| met == 1)
}

/// The bytes that removing an entry gives back. What it shares with another stays.
pub(super) fn unshared(entry: &Path) -> u64 {
    weigh([entry.into()], |met, links| met == links)
}

/// A file of several links is added when `counts` says so, given how many of them have been met.
fn weigh(entries: impl IntoIterator<Item = PathBuf>, counts: fn(u64, u64) -> bool) -> u64 {
    let (mut total, mut pending, mut shared) = (0, Vec::new(), HashMap::new());
    for entry in entries {
        match recorded_size(&entry) {
            Some(bytes) => total += bytes,
            None => pending.push(entry),
        }
    }
    while let Some(path) = pending.pop() {
        let Ok(found) = fs::symlink_metadata(&path) else { continue };
        if found.is_dir() {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()));
        } else if found.nlink() > 1 {
            let met = shared.entry(found.ino()).or_insert(0);
            *met += 1;
            if !counts(*met, found.nlink()) {
                continue;
            }
        }
        total += found.blocks() * SECTOR;
    }
    total
}

fn recorded_size(entry: &Path) -> Option<u64> {
    fs::read_link(entry.join(SIZE)).ok()?.to_str()?.parse().ok()
}

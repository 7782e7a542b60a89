//! What the store holds, and removing what it need not.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{FINGERPRINTS, IMAGES, LAYERS, layer};
use crate::backend::namespace;
use crate::background::{self, unblock};
use crate::error::{Error, Result};
use crate::helper::Helper;
use crate::image::names::{NAMES, Name, STEPS};
use crate::image::{self, Image, MANIFESTS};
use crate::store::{self, Store};

pub(crate) const GUESTS: &str = "guests";

/// What is prepared from a template. Each key starts with the template's id.
const OUTPUTS: [&str; 3] = [GUESTS, IMAGES, LAYERS];
/// Records that only save work, and that their readers check.
const HINTS: [&str; 3] = [FINGERPRINTS, STEPS, "seeds"];
/// Live sandboxes' own files, which are not the store's to count.
const SCRATCH: &str = "run";

/// A template in the store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TemplateInfo {
    /// What to create a sandbox from.
    pub name: String,
    /// The digest of its manifest.
    pub digest: String,
    /// How many layers it has.
    pub layers: usize,
    /// The size of those as they are stored. Other templates may share them.
    pub image_bytes: u64,
    /// The disk taken by its unpacked files and its booted guests.
    pub prepared_bytes: u64,
}

/// What a removal took out of the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Freed {
    /// How many images, layers and prepared copies.
    pub entries: usize,
    /// How much less of the disk the store takes.
    pub bytes: u64,
}

/// The templates that have a name, in order of it.
pub async fn list() -> Result<Vec<TemplateInfo>> {
    unblock(blocking::list).await
}

/// Removes a name, and with it whatever no other name has and no process is using.
pub async fn remove(name: impl Into<String>) -> Result<Freed> {
    let name = name.into();
    let _span = crate::trace::span!("template.remove", name);
    unblock(move || blocking::remove(name)).await
}

/// Removes everything that no name or saved snapshot has and no process is using, the cache of build
/// steps included. Guest kernels stay.
pub async fn gc() -> Result<Freed> {
    let _span = crate::trace::span!("template.gc");
    unblock(blocking::gc).await
}

/// The bytes that the store takes, apart from what live sandboxes have written.
pub async fn disk_usage() -> Result<u64> {
    unblock(blocking::disk_usage).await
}

pub(crate) mod blocking {
    use super::*;

    /// See [`crate::template::list`].
    pub fn list() -> Result<Vec<TemplateInfo>> {
        let (store, mut all) = (Store::open()?, Vec::new());
        let prepared = Prepared::in_store(&store);
        for name in Name::all(&store) {
            all.extend(name.image(&store)?.map(|it| TemplateInfo::of(&prepared, name.name, &it)));
        }
        Ok(all)
    }

    /// See [`crate::template::remove`].
    pub fn remove(name: impl Into<String>) -> Result<Freed> {
        let (store, name) = (Store::open()?, name.into());
        let Some(found) = Name::find(&store, &name) else {
            let reason = "the store has nothing by that name".into();
            return Err(Error::UnknownTemplate { name, reason });
        };
        let keys = keys_of(&store, &found);
        found.remove(&store)?;
        collect(&store, |key| keys.iter().any(|it| it == key))
    }

    /// See [`crate::template::gc`].
    pub fn gc() -> Result<Freed> {
        let store = Store::open()?;
        for kind in HINTS {
            store.keys(kind).iter().try_for_each(|key| store.evict(kind, key).map(drop))?;
        }
        collect(&store, |_| true)
    }

    /// See [`crate::template::disk_usage`].
    pub fn disk_usage() -> Result<u64> {
        Store::open().map(|store| usage(&store))
    }
}

/// The store's outputs, by the id of their template. One reading serves a whole listing.
pub(super) struct Prepared(HashMap<String, Vec<PathBuf>>);

impl Prepared {
    pub(super) fn in_store(store: &Store) -> Self {
        let mut outputs = HashMap::<_, Vec<_>>::new();
        for kind in OUTPUTS {
            for key in store.keys(kind) {
                let path = store.root().join(kind).join(&key);
                outputs.entry(owner(&key).into()).or_default().push(path);
            }
        }
        Self(outputs)
    }

    fn bytes_of(&self, id: &str) -> u64 {
        store::disk_usage(self.0.get(id).into_iter().flatten().cloned())
    }
}

impl TemplateInfo {
    pub(super) fn of(prepared: &Prepared, name: String, image: &Image) -> Self {
        Self {
            name,
            digest: image.digest().into(),
            layers: image.layer_sizes().count(),
            image_bytes: image.layer_sizes().sum(),
            prepared_bytes: prepared.bytes_of(image.tree_id()),
        }
    }
}

/// Removes each entry whose owner is `chosen` and has no name, unless a process holds it.
fn collect(store: &Store, chosen: impl Fn(&str) -> bool) -> Result<Freed> {
    let (before, mut entries) = (usage(store), 0);
    // An image that is being given a name is held until it has one, and that now has to wait.
    let frozen = store.freeze_links(NAMES)?;
    let mut named: HashSet<_> = Name::all(store).iter().flat_map(|it| keys_of(store, it)).collect();
    named.extend(crate::saved::pinned(store)?);
    for kind in [MANIFESTS].into_iter().chain(OUTPUTS) {
        for key in store.keys(kind) {
            let unwanted = chosen(owner(&key)) && !named.contains(owner(&key));
            entries += usize::from(unwanted && store.evict(kind, &key)?);
        }
    }
    drop(frozen);
    store.sweep(empty)?;
    entries += image::remove_unused_blobs(store)?;
    Ok(Freed { entries, bytes: before.saturating_sub(usage(store)) })
}

/// Removes what was prepared from these seeds, and returns those that a process still holds.
pub(crate) fn discard_seeds(store: &Store, ids: Vec<String>) -> Result<Vec<String>> {
    let mut held = Vec::new();
    for id in ids {
        let mut is_gone = true;
        for kind in OUTPUTS {
            for key in store.keys(kind).iter().filter(|key| key.contains(&id)) {
                is_gone &= store.evict(kind, key)?;
            }
        }
        held.extend((!is_gone).then_some(id));
    }
    store.sweep(empty).map(|_| held)
}

/// The key of a name's image, and the id that its outputs' keys start with.
fn keys_of(store: &Store, name: &Name) -> Vec<String> {
    let id = name.image(store).ok().flatten().map(|image| image.tree_id().into());
    id.into_iter().chain([name.image_key().into()]).collect()
}

fn owner(key: &str) -> &str {
    key.split('-').next().unwrap_or(key)
}

/// Has the helper remove files that belong to subordinate ids. What resists waits for the next time.
fn empty(directory: &Path) {
    if let Ok(helper) = background::block_on(background::run(Helper::get())) {
        let _ = layer::clear(directory, &|path, entries| {
            namespace::unpack(helper, None, path, entries)
        });
    }
}

fn usage(store: &Store) -> u64 {
    let kinds = store.keys("").into_iter().filter(|kind| kind != SCRATCH);
    store::disk_usage(kinds.flat_map(|kind| {
        store.keys(&kind).into_iter().map(move |key| store.root().join(&kind).join(key))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_reading_of_the_store_sizes_every_template() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::at(home.path()).unwrap();
        let add = |kind, key, bytes| {
            let entry = store.directory(kind).unwrap().join(key);
            std::fs::create_dir(&entry).and_then(|()| store::record_size(&entry, bytes)).unwrap();
        };
        add(IMAGES, "a", 1);
        add(LAYERS, "a-0-0", 2);
        add(GUESTS, "a-shape", 4);
        add(LAYERS, "ab-0-0", 8);
        let prepared = Prepared::in_store(&store);
        add(LAYERS, "a-later", 16);
        assert_eq!(["a", "ab", "b"].map(|id| prepared.bytes_of(id)), [7, 8, 0]);
    }
}

//! OCI images: where they come from, how they are kept, and how they become a tree.
//!
//! ```text
//! manifests/<digest>/   an image: manifest.json, config.json, and a hard link to each layer
//! blobs/<digest>        one more link to each layer, by which the next image finds it
//! names/, steps/        links that lead to images
//! ```
//!
//! So an image arrives by one rename, only after all of it has been checked, and the file system
//! counts the references to each layer. Everything here blocks.

mod artifact;
mod config;
mod derive;
mod digest;
mod docker_archive;
mod import;
mod layout;
mod locate;
mod manifest;
pub(crate) mod names;
mod pipe;
#[cfg_attr(not(feature = "registry"), path = "registry/absent.rs")]
pub(crate) mod registry;
mod select;
mod unpack;

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(crate) use artifact::Artifact;
pub use config::ImageConfig;
pub(crate) use derive::NewLayer;
use digest::Digest;
pub(crate) use digest::{Blob, Hashing};
pub(crate) use locate::{find_stored, refresh, resolve};
use manifest::Description;
pub(crate) use names::check_name;

use crate::background::{PerProcess, lock};
use crate::error::{HostContext, Result};
use crate::progress::Reporter;
use crate::store::{Held, Shared, Store};
use crate::template::{Fault, stack, stack::Stack};

pub(crate) const MANIFESTS: &str = "manifests";
const BLOBS: &str = "blobs";
const MANIFEST_FILE: &str = "manifest.json";
const CONFIG_FILE: &str = "config.json";

/// An image in the store, where it stays for as long as any clone of this lives.
#[derive(Clone)]
pub(crate) struct Image(Arc<Stored>);

struct Stored {
    store: Store,
    entry: Held,
    digest: Digest,
    description: Description,
    tree_id: String,
    /// What checking the image unpacked, until the first output is made of it.
    unpacked: Mutex<Option<Stack>>,
}

impl Image {
    /// The digest of its manifest, which is also a template name for it.
    pub(crate) fn digest(&self) -> &str {
        self.0.digest.as_str()
    }

    pub(crate) fn config(&self) -> &ImageConfig {
        &self.0.description.config
    }

    /// Equal for images that have the same files.
    pub(crate) fn tree_id(&self) -> &str {
        &self.0.tree_id
    }

    pub(crate) fn layer_sizes(&self) -> impl Iterator<Item = u64> {
        self.0.description.layers.iter().map(|layer| layer.blob.size)
    }

    /// Its files, left by its import or else unpacked now.
    pub(crate) fn unpack(&self, reporter: &Reporter) -> Result<Stack, Fault> {
        let unpack = || unpack::complete(self.unpack_layers(reporter)?, &self.0.description);
        self.take_unpacked().map_or_else(unpack, Ok)
    }

    /// The files of its layers, with none of what a sandbox adds.
    pub(crate) fn unpack_layers(&self, reporter: &Reporter) -> Result<Stack, Fault> {
        unpack::layers(&self.0.store, &self.0.description, &|blob, sink| {
            import::send_stored(blob, &self.blob_path(blob), reporter, sink)
        })
    }

    pub(crate) fn take_unpacked(&self) -> Option<Stack> {
        lock(&self.0.unpacked).take()
    }

    pub(crate) fn is_unpacked(&self) -> bool {
        lock(&self.0.unpacked).is_some()
    }

    fn open(store: &Store, digest: &Digest) -> Result<Option<Self>, Fault> {
        let entry = store.hold(MANIFESTS, digest.hex())?;
        entry.map(|entry| Self::read(store, digest, entry)).transpose()
    }

    /// Returns the image with this manifest. If it is new, `add_layers` first puts its layers in a
    /// directory, each under the hex digits of its digest.
    fn store_once(
        store: &Store,
        manifest: &[u8],
        config: &[u8],
        add_layers: impl FnOnce(&Path) -> Result<(), Fault>,
    ) -> Result<Self, Fault> {
        let digest = Blob::of(manifest).digest;
        let entry = store.build_once(MANIFESTS, digest.hex(), |staging| {
            add_layers(staging).map_err(|fault| fault.into_error(digest.as_str()))?;
            fs::write(staging.join(CONFIG_FILE), config)
                .and_then(|()| fs::write(staging.join(MANIFEST_FILE), manifest))
                .during(format_args!("write in {}", staging.display()))
        });
        let image = Self::read(store, &digest, entry.map_err(Fault::unnamed)?)?;
        let blobs = store.directory(BLOBS)?;
        for layer in &image.0.description.layers {
            // It is there already, or else the next image fetches the layer again.
            let _ =
                fs::hard_link(image.blob_path(&layer.blob), blobs.join(layer.blob.digest.hex()));
        }
        Ok(image)
    }

    fn read(store: &Store, digest: &Digest, entry: Held) -> Result<Self, Fault> {
        static OPEN: PerProcess<Shared<Stored>> = PerProcess::new();
        let stored = OPEN.get().get_or_open(&entry, || {
            let manifest = manifest::parse(&read_file(&entry.join(MANIFEST_FILE))?)?;
            let description = Description::read(&manifest, &read_file(&entry.join(CONFIG_FILE))?)?;
            let diff_ids = description.layers.iter().map(|layer| layer.diff_id.as_str());
            Ok(Stored {
                store: store.clone(),
                entry: entry.clone(),
                digest: digest.clone(),
                tree_id: stack::id(diff_ids, description.config.working_dir.as_deref()),
                description,
                unpacked: Mutex::default(),
            })
        });
        stored.map(Self)
    }

    fn document(&self, name: &str) -> Result<Vec<u8>> {
        read_file(&self.0.entry.join(name))
    }

    fn blob_path(&self, blob: &Blob) -> PathBuf {
        self.0.entry.join(blob.digest.hex())
    }

    fn open_blob(&self, blob: &Blob) -> Result<File> {
        let path = self.blob_path(blob);
        File::open(&path).during(format_args!("open {}", path.display()))
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.digest())
    }
}

/// Removes the layers that no image has, and returns how many there were.
pub(crate) fn remove_unused_blobs(store: &Store) -> Result<usize> {
    let mut removed = 0;
    for key in store.keys(BLOBS) {
        let found = fs::metadata(store.root().join(BLOBS).join(&key));
        removed += usize::from(found.is_ok_and(|it| it.nlink() == 1) && store.evict(BLOBS, &key)?);
    }
    Ok(removed)
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).during(format_args!("read {}", path.display()))
}

/// A stranger's text, made fit for a message on a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    const SHOWN: usize = 300;
    text.trim().chars().take(SHOWN).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

/// `path` from the root, with no `.` or `..`.
pub(crate) fn normalize(path: &str) -> String {
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    format!("/{}", names.join("/"))
}

//! `docker-archive:PATH[:TAG]`: what `docker save` writes, old or new, or a layout in a tar file.

mod members;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use oci_spec::image::{ImageConfiguration, MediaType};
use serde::Deserialize;

use self::members::Members;
use super::digest::{Blob, Digest, Hashing};
use super::import::{self, Provider};
use super::unpack::Sink;
use super::{Image, layout, manifest, names};
use crate::progress::Reporter;
use crate::store::Store;
use crate::template::{FINGERPRINTS, Fault, Stamp};

/// An entry of `manifest.json`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

struct Archive {
    members: Members,
    /// The blobs that are not where a layout would have them.
    paths: HashMap<Digest, String>,
}

/// An archive has no index to look an image up in, so which one it held is remembered.
pub(super) fn import(
    store: &Store,
    path: &Path,
    tag: Option<&str>,
    reporter: &Reporter,
) -> Result<Image, Fault> {
    let (now, file) = (SystemTime::now(), import::open_regular(path)?);
    let stamp = Stamp::new(&rustix::fs::fstat(&file).map_err(Fault::source)?);
    let key = names::key(&format!("{stamp:?} {tag:?}"));
    if let Some(image) = Image::linked(store, FINGERPRINTS, &key)? {
        return Ok(image);
    }
    let image = read(store, file, tag, reporter)?;
    if stamp.is_settled(now) {
        // Failing only costs another read.
        let _ = store.write_link(FINGERPRINTS, &key, image.digest());
    }
    Ok(image)
}

fn read(store: &Store, file: File, tag: Option<&str>, reporter: &Reporter) -> Result<Image, Fault> {
    let mut archive = Archive { members: Members::list(store, file)?, paths: HashMap::new() };
    let root = if archive.members.has("manifest.json") {
        let saved = manifest::parse(&archive.document("manifest.json")?);
        archive.describe(choose(saved.map_err(|fault| fault.within("manifest.json"))?, tag)?)?
    } else if archive.members.has("index.json") {
        layout::narrow(&archive.document("index.json")?, tag)?
    } else {
        return Err(Fault::source("it has no manifest.json; a root filesystem is tar:PATH"));
    };
    import::import(store, &archive, &root, reporter)
}

fn choose(mut images: Vec<Saved>, tag: Option<&str>) -> Result<Saved, Fault> {
    let tags = || images.iter().map(|image| image.repo_tags.iter().flatten());
    let chosen = match tag {
        Some(tag) => tags().position(|mut tags| tags.any(|it| names::is_same_reference(it, tag))),
        None if images.is_empty() => return Err(Fault::source("it holds no image")),
        None => (images.len() == 1).then_some(0),
    };
    match chosen {
        Some(index) => Ok(images.swap_remove(index)),
        None => Err(layout::no_such_tag(tag, tags().flatten().map(String::as_str))),
    }
}

impl Archive {
    /// Writes the manifest that `docker save` leaves out.
    fn describe(&mut self, saved: Saved) -> Result<Vec<u8>, Fault> {
        let config = self.document(&saved.config)?;
        let flawed = |fault: Fault| fault.at(saved.config.as_bytes());
        let parsed: ImageConfiguration = manifest::parse(&config).map_err(flawed)?;
        let found = Blob::of(&config);
        if let Some(digest) = digest_in(&saved.config) {
            Blob { digest, ..found }.check(&found).map_err(flawed)?;
        }
        self.paths.insert(found.digest, saved.config);

        let (paths, diff_ids) = (saved.layers.unwrap_or_default(), parsed.rootfs().diff_ids());
        if paths.len() != diff_ids.len() {
            return Err(Fault::source("manifest.json and the configuration list different layers"));
        }
        let mut layers = Vec::new();
        for (path, diff_id) in paths.into_iter().zip(diff_ids) {
            let (blob, kind) = self.identify(&path, diff_id)?;
            self.paths.insert(blob.digest.clone(), path);
            layers.push((blob, kind));
        }
        Ok(manifest::write(&config, &MediaType::ImageConfig, &layers))
    }

    /// A layer's digest, without reading it where the archive tells. It is checked later.
    fn identify(&self, path: &str, diff_id: &str) -> Result<(Blob, MediaType), Fault> {
        let (mut member, mut start) = (self.members.open(path)?, [0; 4]);
        let size = member.len();
        // One that is shorter than this is not compressed.
        let _ = member.read_exact(&mut start);
        let kind = manifest::layer_type(start);
        let digest = match digest_in(path) {
            _ if kind == MediaType::ImageLayer => Digest::parse(diff_id)?,
            Some(digest) if path.starts_with("blobs/") => digest,
            _ => {
                let mut hashing = Hashing::new(self.members.open(path)?);
                io::copy(&mut hashing, &mut io::sink()).map_err(Fault::source)?;
                hashing.blob().digest
            }
        };
        Ok((Blob { digest, size }, kind))
    }

    fn document(&self, path: &str) -> Result<Vec<u8>, Fault> {
        import::read_document(self.members.open(path)?).map_err(|fault| fault.at(path.as_bytes()))
    }
}

/// The digest in a path such as `blobs/sha256/<hex>` or `<hex>.json`.
fn digest_in(path: &str) -> Option<Digest> {
    let hex = path.rsplit(['/', ':']).next()?.trim_end_matches(".json");
    Digest::parse(&format!("sha256:{hex}")).ok()
}

impl Provider for Archive {
    fn send(&self, blob: &Blob, sink: Sink) -> Result<(), Fault> {
        let path = self.paths.get(&blob.digest).cloned().unwrap_or_else(|| layout::blob_path(blob));
        import::send_all(self.members.open(&path)?, sink)
    }
}

//! What is not an image but is made of the same parts: OCI artifacts, and images taken apart.

use std::io::Write;
use std::path::{Path, PathBuf};

use oci_spec::distribution::Reference;
use oci_spec::image::{ImageManifest, MediaType};

use super::digest::Blob;
use super::import::{self, Provider};
use super::unpack::Sink;
use super::{CONFIG_FILE, Image, MANIFEST_FILE, excerpt, manifest, names, registry};
use crate::error::{HostContext, Result};
use crate::progress::Reporter;
use crate::store::{Held, Store};
use crate::template::Fault;

/// Some registries refuse a configuration that is not a JSON object.
const EMPTY_CONFIG: &[u8] = b"{}";

/// A kind of artifact, whose first layer is a document that says what the rest are.
pub(crate) struct Artifact {
    pub(crate) config_type: &'static str,
    pub(crate) layer_type: &'static str,
}

/// Writes out a blob, unchecked.
type Fetch<'a> = &'a dyn Fn(&Blob, &mut dyn Write) -> Result<(), Fault>;

impl Artifact {
    /// Returns the digest of the manifest.
    pub(crate) fn push(
        &self,
        name: &str,
        reference: Reference,
        layers: &[(Blob, PathBuf)],
        reporter: &Reporter,
    ) -> Result<String, Fault> {
        let [config_type, layer_type] =
            [self.config_type, self.layer_type].map(|name| MediaType::Other(name.into()));
        let typed: Vec<_> =
            layers.iter().map(|(blob, _)| (blob.clone(), layer_type.clone())).collect();
        let manifest = manifest::write(EMPTY_CONFIG, &config_type, &typed);
        registry::push_parts(name, reference, [&manifest, EMPTY_CONFIG], layers, reporter)?;
        Ok(Blob::of(&manifest).digest.to_string())
    }

    /// Gives `receive` the first layer, and a way to get the others.
    pub(crate) fn pull<T>(
        &self,
        name: &str,
        reporter: &Reporter,
        receive: impl FnOnce(Vec<u8>, Fetch) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let reference = names::reference_to_pull(name)?;
        registry::with_root(name, reference, reporter, |provider, root| {
            let other = |kind: &str| Fault::source(format_args!("it is {}", excerpt(kind)));
            let manifest: ImageManifest = manifest::parse(root).map_err(|_| other("an index"))?;
            let kind = manifest.config().media_type().to_string();
            let first = manifest.layers().first().filter(|_| kind == self.config_type);
            let first =
                Blob::described_by(first.ok_or_else(|| other(&format!("of type {kind}")))?)?;
            let document = import::fetch_document(&first, |sink| provider.send(&first, sink))?;
            receive(document, &|blob, output| {
                provider
                    .send(blob, &mut |chunk| Ok(output.write_all(&chunk).during("keep a blob")?))
            })
        })
    }
}

/// A directory that has each blob under the hex digits of its digest.
struct Directory<'a>(&'a Path);

impl Provider for Directory<'_> {
    fn send(&self, blob: &Blob, sink: Sink) -> Result<(), Fault> {
        import::send_file(&self.0.join(blob.digest.hex()), sink)
    }
}

impl Image {
    /// A directory that has its layers, its manifest and configuration, and the list of the layers.
    pub(crate) fn parts(&self) -> Result<(Held, [Vec<u8>; 2], Vec<Blob>)> {
        let documents = [self.document(MANIFEST_FILE)?, self.document(CONFIG_FILE)?];
        let layers = self.0.description.layers.iter().map(|layer| layer.blob.clone());
        Ok((self.0.entry.clone(), documents, layers.collect()))
    }

    /// The image with this manifest, imported from `directory` if the store does not have it. That
    /// must have `layers`, so a stranger's manifest cannot lay claim to what the store has.
    pub(crate) fn from_parts(
        store: &Store,
        directory: &Path,
        manifest: &Blob,
        layers: &[Blob],
        reporter: &Reporter,
    ) -> Result<Self, Fault> {
        let provider = Directory(directory);
        let root = import::fetch_document(manifest, |sink| provider.send(manifest, sink))?;
        let listed = manifest::parse::<ImageManifest>(&root)?;
        let listed = listed.layers().iter().map(Blob::described_by);
        if listed.collect::<Result<Vec<_>, _>>()? != layers {
            return Err(Fault::source("its manifest lists other layers"));
        }
        import::import(store, &provider, &root, reporter)
    }
}

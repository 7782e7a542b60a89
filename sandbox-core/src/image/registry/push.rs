//! Sends an image to a registry, as an ordinary OCI image.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use oci_client::RegistryOperation;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use oci_spec::distribution::Reference;
use oci_spec::image::{ImageManifest, MediaType};

use super::Registry;
use super::failure::Failure;
use crate::error::{HostContext, Result};
use crate::image::derive::Part;
use crate::image::digest::{Blob, Hashing};
use crate::image::pipe::read_chunk;
use crate::image::unpack::in_parallel;
use crate::image::{CONFIG_FILE, Image, MANIFEST_FILE, manifest};
use crate::progress::{LayerActivity, Reporter};
use crate::template::{Fault, decompress};

/// A registry hashes and moves a blob before it answers, so it gets this many timeouts for that.
const TIMEOUTS_TO_COMMIT: u32 = 10;

/// Returns the digest of the manifest. The tag moves last, so a failed push changes no image.
pub(crate) fn push(
    image: &Image,
    name: &str,
    reference: Reference,
    reporter: &Reporter,
) -> Result<String, Fault> {
    let registry = Registry::connect(name, reference, RegistryOperation::Push, reporter)?;
    let image = &for_registries(image)?;
    let [manifest, config] = [MANIFEST_FILE, CONFIG_FILE].map(|name| image.document(name));
    let layers: Vec<_> = image.layer_parts().collect();
    registry.publish([&manifest?, &config?], &layers)?;
    Ok(image.digest().into())
}

/// Like [`push`], for any manifest and configuration.
pub(in crate::image) fn push_parts(
    name: &str,
    reference: Reference,
    documents: [&[u8]; 2],
    layers: &[Part],
    reporter: &Reporter,
) -> Result<(), Fault> {
    Registry::connect(name, reference, RegistryOperation::Push, reporter)?
        .publish(documents, layers)
}

impl Registry<'_> {
    fn publish(&self, [manifest, config]: [&[u8]; 2], layers: &[Part]) -> Result<(), Fault> {
        // The smallest blob goes first, to hear of a refusal early.
        self.upload(&Blob::of(config), || Ok(config), &mut |_| true)?;
        in_parallel(layers, |_, (blob, path), is_abandoned| {
            let Blob { digest, size } = blob;
            let mut report = self.reporter.layer(LayerActivity::Pushing, digest.as_str(), *size);
            let mut on_progress = |done| {
                report(done);
                !is_abandoned() && self.reporter.check_wanted().is_ok()
            };
            let open = || File::open(path).during(format_args!("open {}", path.display()));
            self.upload(blob, open, &mut on_progress)
        })?;
        let put = || {
            let kind = OCI_IMAGE_MEDIA_TYPE.parse().expect("a media type is a valid header");
            self.wait(self.client.push_manifest_raw(&self.reference, manifest.to_vec(), kind))
        };
        self.persist(put).map(drop)
    }

    /// Sends a blob unless the registry has it. `on_progress` says whether to go on.
    fn upload<R: Read>(
        &self,
        blob: &Blob,
        open: impl Fn() -> Result<R>,
        on_progress: &mut dyn FnMut(u64) -> bool,
    ) -> Result<(), Fault> {
        // If this fails, so will the upload, with a better message.
        if !matches!(
            self.wait(self.client.blob_exists(&self.reference, blob.digest.as_str())),
            Ok(true)
        ) {
            self.persist(|| {
                let input = open().map_err(|error| Failure::Local(error.into()))?;
                self.block_on(self.stream(blob, input, on_progress))
            })?;
        }
        on_progress(blob.size);
        Ok(())
    }

    async fn stream(
        &self,
        blob: &Blob,
        mut input: impl Read,
        on_progress: &mut dyn FnMut(u64) -> bool,
    ) -> Result<(), Failure> {
        let (sender, mut queue) = tokio::sync::mpsc::channel(2);
        let body = futures::stream::poll_fn(move |context| queue.poll_recv(context));
        let (digest, size) = (blob.digest.as_str(), Some(blob.size));
        let request = self.client.push_blob_stream(&self.reference, body, digest, size);
        let feed = async move {
            let (mut done, unreadable) = (0, |error| Failure::Local(Fault::source(error)));
            while let Some(chunk) = read_chunk(&mut input).map_err(unreadable)? {
                if !on_progress(done) {
                    return Err(Failure::Permanent("another layer failed".into()));
                }
                done += chunk.len() as u64;
                if self.patiently(sender.send(Ok(chunk))).await?.is_err() {
                    break;
                }
            }
            drop(sender);
            let patience = self.settings.timeout * TIMEOUTS_TO_COMMIT;
            tokio::time::sleep(patience).await;
            Err(Failure::stalled(patience))
        };
        tokio::select! {
            pushed = request => pushed.map(drop).map_err(Failure::from),
            stalled = feed => stalled,
        }
    }
}

/// The image with an OCI manifest and compressed layers. If it has them, its digest is kept.
fn for_registries(image: &Image) -> Result<Image, Fault> {
    let (store, layers) = (&image.0.store, &image.0.description.layers);
    let scratch = store.temporary()?;
    let parts = in_parallel(layers, |index, layer, _| {
        let (file, mut start) = (image.open_blob(&layer.blob)?, [0; 4]);
        if file.read_exact_at(&mut start, 0).is_ok()
            && manifest::layer_type(start) == MediaType::ImageLayer
        {
            return compress(file, &scratch.path().join(index.to_string()));
        }
        Ok((layer.blob.clone(), image.blob_path(&layer.blob)))
    })?;
    let stored: ImageManifest = manifest::parse(&image.document(MANIFEST_FILE)?)?;
    let is_oci = *stored.config().media_type() == MediaType::ImageConfig
        && stored.media_type().as_ref().is_none_or(|kind| *kind == MediaType::ImageManifest);
    if is_oci && parts.iter().zip(layers).all(|((blob, _), layer)| *blob == layer.blob) {
        return Ok(image.clone());
    }
    Image::assemble(store, &image.document(CONFIG_FILE)?, &parts)
}

fn compress(layer: File, path: &Path) -> Result<Part, Fault> {
    let mut archive = decompress(BufReader::with_capacity(128 << 10, layer))?;
    let mut write = || {
        let output = Hashing::new(BufWriter::with_capacity(128 << 10, File::create_new(path)?));
        let mut encoder = GzEncoder::new(output, Compression::default());
        io::copy(&mut archive, &mut encoder)?;
        let mut output = encoder.finish()?;
        output.flush().map(|()| output.blob())
    };
    Ok((write().during("compress a layer into the state directory")?, path.into()))
}

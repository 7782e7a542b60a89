//! Makes images: an empty one, and one from another with new settings and one more layer.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

use oci_spec::image::MediaType;
use serde_json::{Value, json};

use super::digest::{Blob, Hashing};
use super::manifest::{self, ARCHITECTURE, Description, OS};
use super::{CONFIG_FILE, Image, ImageConfig};
use crate::error::{HostContext, Result};
use crate::store::{Claim, Store};
use crate::template::{Fault, LayerWriter};

const SAVE: &str = "write a layer into the state directory";
const FILE: &str = "layer";

type Writer = LayerWriter<Hashing<BufWriter<File>>>;

/// A layer being written. Dropping it leaves nothing.
pub(crate) struct NewLayer {
    writer: Writer,
    directory: Claim,
}

/// A blob and the file that has it.
pub(super) type Part = (Blob, PathBuf);

impl NewLayer {
    pub(crate) fn create(store: &Store) -> Result<Self> {
        let directory = store.temporary()?;
        let file = File::create_new(directory.path().join(FILE)).during(SAVE)?;
        let writer = LayerWriter(Hashing::new(BufWriter::with_capacity(256 << 10, file)));
        Ok(Self { writer, directory })
    }

    fn finish(self) -> io::Result<(Blob, Claim)> {
        let mut output = self.writer.finish()?;
        output.flush().map(|()| (output.blob(), self.directory))
    }
}

impl Deref for NewLayer {
    type Target = Writer;

    fn deref(&self) -> &Writer {
        &self.writer
    }
}

impl DerefMut for NewLayer {
    fn deref_mut(&mut self) -> &mut Writer {
        &mut self.writer
    }
}

impl Image {
    /// The image with no layers.
    pub(crate) fn scratch(store: &Store) -> Result<Self> {
        let config = json!({
            "architecture": ARCHITECTURE,
            "history": [],
            "os": OS,
            "rootfs": { "diff_ids": [], "type": "layers" },
        });
        let image = Self::assemble(store, config.to_string().as_bytes(), &[]);
        image.map_err(|fault| fault.into_error("scratch"))
    }

    /// This image with other settings, and with `layer` on top. Equal inputs give equal digests.
    pub(crate) fn derive(
        &self,
        config: &ImageConfig,
        created_by: &str,
        layer: Option<NewLayer>,
    ) -> Result<Self> {
        let layer = layer.map(NewLayer::finish).transpose().during(SAVE)?;
        let top = layer.as_ref().map(|(blob, claim)| (blob.clone(), claim.path().join(FILE)));
        self.extend(config, created_by, top).map_err(|fault| fault.into_error(self.digest()))
    }

    /// Whether it has `ONBUILD` steps for builds that start from it.
    pub(crate) fn has_triggers(&self) -> Result<bool> {
        let document = serde_json::from_slice::<Value>(&self.document(CONFIG_FILE)?);
        Ok(document.is_ok_and(|document| !document["config"]["OnBuild"][0].is_null()))
    }

    /// Its layers, lowest first.
    pub(super) fn layer_parts(&self) -> impl Iterator<Item = Part> {
        let blobs = self.0.description.layers.iter().map(|layer| &layer.blob);
        blobs.map(move |blob| (blob.clone(), self.blob_path(blob)))
    }

    fn extend(&self, config: &ImageConfig, step: &str, top: Option<Part>) -> Result<Self, Fault> {
        let mut document: Value = manifest::parse(&self.document(CONFIG_FILE)?)?;
        let mut settings = document["config"].as_object().cloned().unwrap_or_default();
        config.write(&mut settings);
        document["config"] = settings.into();
        if let Some(history) = document.get_mut("history").and_then(Value::as_array_mut) {
            history.push(json!({ "created_by": step, "empty_layer": top.is_none() }));
        }
        if let Some(((blob, _), ids)) =
            top.as_ref().zip(document["rootfs"]["diff_ids"].as_array_mut())
        {
            ids.push(blob.digest.as_str().into());
        }
        let parts: Vec<_> = self.layer_parts().chain(top).collect();
        Self::assemble(&self.0.store, document.to_string().as_bytes(), &parts)
    }

    /// Stores the OCI image that has this configuration and these layers, which are trusted.
    pub(super) fn assemble(store: &Store, config: &[u8], layers: &[Part]) -> Result<Self, Fault> {
        let typed = layers.iter().map(|(blob, path)| {
            let mut start = [0; 4];
            // One that is shorter than this is not compressed.
            let _ = File::open(path).during(SAVE)?.read_exact(&mut start);
            Ok((blob.clone(), manifest::layer_type(start)))
        });
        let typed = typed.collect::<Result<Vec<_>>>()?;
        let manifest = manifest::write(config, &MediaType::ImageConfig, &typed);
        Description::read(&manifest::parse(&manifest)?, config)?;
        Self::store_once(store, &manifest, config, |staging| {
            for (blob, path) in layers {
                let link = staging.join(blob.digest.hex());
                let shared = store.root().join(super::BLOBS).join(blob.digest.hex());
                if !link.exists() {
                    fs::hard_link(shared, &link)
                        .or_else(|_| fs::hard_link(path, &link))
                        .during(SAVE)?;
                }
            }
            Ok(())
        })
    }
}

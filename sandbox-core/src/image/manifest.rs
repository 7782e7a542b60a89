//! An image's two documents: the manifest that lists its blobs, and its configuration.

use oci_spec::image::{ImageConfiguration, ImageManifest, MediaType};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ImageConfig;
use super::digest::{Blob, Digest};
use crate::template::Fault;

/// Four times what the distribution specification asks registries to accept for a manifest.
pub(super) const MAX_DOCUMENT_LEN: u64 = 16 << 20;
/// Docker stops at 127.
const MAX_LAYERS: usize = 1024;

pub(super) const OS: &str = "linux";
pub(super) const ARCHITECTURE: &str = "amd64";

#[derive(Clone, Debug)]
pub(super) struct Layer {
    pub(super) blob: Blob,
    /// The digest of the archive, once decompressed.
    pub(super) diff_id: Digest,
}

/// What the two documents say together.
#[derive(Debug)]
pub(super) struct Description {
    /// Lowest first.
    pub(super) layers: Vec<Layer>,
    pub(super) config: ImageConfig,
    /// Such as `linux/amd64`.
    pub(super) platform: String,
}

impl Description {
    pub(super) fn read(manifest: &ImageManifest, config: &[u8]) -> Result<Self, Fault> {
        let document: Value = parse(config)?;
        let configuration: ImageConfiguration = parse_value(&document)?;
        let (blobs, diff_ids) = (manifest.layers(), configuration.rootfs().diff_ids());
        if blobs.len() != diff_ids.len() {
            let (listed, described) = (blobs.len(), diff_ids.len());
            return Err(Fault::source(format_args!(
                "it describes {described} layers, and the manifest lists {listed}"
            )));
        }
        if blobs.len() > MAX_LAYERS {
            return Err(Fault::source(format_args!("it has more than {MAX_LAYERS} layers")));
        }
        let layers = blobs.iter().zip(diff_ids).map(|(blob, diff_id)| {
            Ok(Layer { blob: Blob::described_by(blob)?, diff_id: Digest::parse(diff_id)? })
        });
        Ok(Self {
            layers: layers.collect::<Result<_, Fault>>()?,
            config: ImageConfig::read(&document["config"])?,
            platform: format!("{}/{}", configuration.os(), configuration.architecture()),
        })
    }
}

/// An OCI manifest for these blobs.
pub(super) fn write(
    config: &[u8],
    config_type: &MediaType,
    layers: &[(Blob, MediaType)],
) -> Vec<u8> {
    let describe = |Blob { digest, size }: &Blob, media_type: &MediaType| json!({ "digest": digest.as_str(), "mediaType": media_type, "size": size });
    let layers: Vec<_> = layers.iter().map(|(blob, kind)| describe(blob, kind)).collect();
    let manifest = json!({
        "config": describe(&Blob::of(config), config_type),
        "layers": layers,
        "mediaType": MediaType::ImageManifest,
        "schemaVersion": 2,
    });
    manifest.to_string().into_bytes()
}

/// The type of a layer that starts with these bytes. Manifests often have it wrong.
pub(super) fn layer_type(start: [u8; 4]) -> MediaType {
    match start {
        [0x1f, 0x8b, ..] => MediaType::ImageLayerGzip,
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => MediaType::ImageLayerZstd,
        _ => MediaType::ImageLayer,
    }
}

/// Parses JSON, which an editor may have begun with a byte order mark.
pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(without_bom(bytes)).map_err(malformed)
}

pub(super) fn parse_value<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(value).map_err(malformed)
}

pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

pub(super) fn check_document_len(len: u64) -> Result<(), Fault> {
    if len > MAX_DOCUMENT_LEN {
        return Err(Fault::source(format_args!("it is over {} MiB", MAX_DOCUMENT_LEN >> 20)));
    }
    Ok(())
}

fn malformed(error: serde_json::Error) -> Fault {
    Fault::source(format_args!("it is malformed: {}", super::excerpt(&error.to_string())))
}

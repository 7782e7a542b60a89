//! Brings an image into the store, from wherever it is.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use bytes::Bytes;
use rustix::fs::{Advice, Mode, OFlags};

use super::digest::{Blob, Hashing};
use super::manifest::check_document_len;
use super::pipe::read_chunk;
use super::select::{Chosen, Selection, select};
use super::unpack::{Sink, unpack};
use super::{BLOBS, Image};
use crate::background::lock;
use crate::error::HostContext;
use crate::progress::{LayerActivity, Reporter};
use crate::store::Store;
use crate::template::Fault;

const SAVE: &str = "copy a layer into the state directory";
const WRITEBACK_STRIDE: u64 = 16 << 20;

/// Somewhere that has an image's blobs. Nothing that it sends is trusted.
pub(super) trait Provider: Sync {
    fn send(&self, blob: &Blob, sink: Sink) -> Result<(), Fault>;

    /// Registries keep manifests and indexes apart from other blobs.
    fn send_manifest(&self, blob: &Blob, sink: Sink) -> Result<(), Fault> {
        self.send(blob, sink)
    }

    fn activity(&self) -> LayerActivity {
        LayerActivity::Unpacking
    }
}

/// Imports the image for this host that `root`, a manifest or an index, leads to.
///
/// Checking a layer means unpacking it, so the files are kept for the output that follows.
pub(super) fn import(
    store: &Store,
    provider: &dyn Provider,
    root: &[u8],
    reporter: &Reporter,
) -> Result<Image, Fault> {
    let Chosen { manifest, config, description } = match select(store, provider, root)? {
        Selection::Stored(image) => return Ok(image),
        Selection::New(chosen) => chosen,
    };
    let mut unpacked = None;
    let image = Image::store_once(store, &manifest, &config, |staging| {
        let digests = description.layers.iter().map(|layer| layer.blob.digest.hex());
        let blobs = store.root().join(BLOBS);
        let known: HashSet<_> = digests
            .filter(|hex| fs::hard_link(blobs.join(hex), staging.join(hex)).is_ok())
            .collect();
        unpacked = Some(unpack(store, &description, &|blob, sink| {
            let sink: Sink = &mut |chunk| {
                reporter.check_wanted()?;
                sink(chunk)
            };
            let path = staging.join(blob.digest.hex());
            if known.contains(blob.digest.hex()) {
                return send_stored(blob, &path, reporter, sink);
            }
            let copy = match File::create_new(&path) {
                // The image has this layer twice.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
                created => Some(created.during(SAVE)?),
            };
            let mut report = reporter.layer(provider.activity(), blob.digest.as_str(), blob.size);
            Verified::new(blob, copy, &mut report, sink).fill(|sink| provider.send(blob, sink))
        })?);
        Ok(())
    })?;
    if unpacked.is_some() {
        *lock(&image.0.unpacked) = unpacked;
    }
    Ok(image)
}

/// Sends a layer that the store has at `path`, and checks it again on the way.
pub(super) fn send_stored(
    blob: &Blob,
    path: &Path,
    reporter: &Reporter,
    sink: Sink,
) -> Result<(), Fault> {
    let mut report = reporter.layer(LayerActivity::Unpacking, blob.digest.as_str(), blob.size);
    Verified::new(blob, None, &mut report, sink).fill(|sink| send_file(path, sink))
}

/// Passes a blob on, and holds back its last bytes unless it has the right size and digest.
struct Verified<'a> {
    blob: &'a Blob,
    seen: Hashing<()>,
    copy: Option<File>,
    report: &'a mut dyn FnMut(u64),
    sink: Sink<'a>,
}

impl<'a> Verified<'a> {
    fn new(
        blob: &'a Blob,
        copy: Option<File>,
        report: &'a mut dyn FnMut(u64),
        sink: Sink<'a>,
    ) -> Self {
        Self { blob, seen: Hashing::new(()), copy, report, sink }
    }

    fn fill(mut self, send: impl FnOnce(Sink) -> Result<(), Fault>) -> Result<(), Fault> {
        send(&mut |chunk| self.take(chunk))?;
        self.blob.check(&self.seen.blob())
    }

    fn take(&mut self, chunk: Bytes) -> Result<(), Fault> {
        self.seen.update(&chunk);
        if self.seen.size >= self.blob.size {
            self.blob.check(&self.seen.blob())?;
        }
        if let Some(copy) = &mut self.copy {
            copy.write_all(&chunk).during(SAVE)?;
            // This starts the disk on it now, so that little is left to flush at the end.
            if self.seen.size % WRITEBACK_STRIDE < chunk.len() as u64 {
                let _ = rustix::fs::fadvise(copy, 0, None, Advice::DontNeed);
            }
        }
        (self.report)(self.seen.size);
        (self.sink)(chunk)
    }
}

/// Fetches a manifest, an index or a configuration.
pub(super) fn fetch_document(
    blob: &Blob,
    send: impl FnOnce(Sink) -> Result<(), Fault>,
) -> Result<Vec<u8>, Fault> {
    check_document_len(blob.size)?;
    let mut document = Vec::new();
    let mut keep = |chunk: Bytes| {
        document.extend_from_slice(&chunk);
        Ok(())
    };
    Verified::new(blob, None, &mut |_| (), &mut keep).fill(send)?;
    Ok(document)
}

pub(super) fn send_file(path: &Path, sink: Sink) -> Result<(), Fault> {
    send_all(open_regular(path)?, sink)
}

pub(super) fn send_all(mut input: impl Read, sink: Sink) -> Result<(), Fault> {
    while let Some(chunk) = read_chunk(&mut input).map_err(Fault::source)? {
        sink(chunk)?;
    }
    Ok(())
}

/// A pipe or a device might never end, or never open.
pub(super) fn open_regular(path: &Path) -> Result<File, Fault> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let place = path.display();
    let file = rustix::fs::open(path, flags, Mode::empty())
        .map(File::from)
        .map_err(|errno| Fault::source(format_args!("cannot open {place}: {errno}")))?;
    match file.metadata() {
        Ok(found) if found.is_file() => Ok(file),
        _ => Err(Fault::source(format_args!("{place} is not a regular file"))),
    }
}

/// Reads a document that has no digest.
pub(super) fn read_document(input: impl Read) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    input
        .take(super::manifest::MAX_DOCUMENT_LEN + 1)
        .read_to_end(&mut bytes)
        .map_err(Fault::source)?;
    check_document_len(bytes.len() as u64).map(|()| bytes)
}

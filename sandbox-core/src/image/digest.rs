//! The SHA-256 digests by which an image names its parts.

use std::fmt::{self, Write as _};
use std::io::{self, Read, Write};

use oci_spec::image::Descriptor;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use crate::template::Fault;

pub(super) const PREFIX: &str = "sha256:";

/// `sha256:` and 64 hex digits, so always fit for a file name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Digest(String);

impl Digest {
    pub(super) fn parse(text: &str) -> Result<Self, Fault> {
        let is_hex = |digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f');
        match text.strip_prefix(PREFIX) {
            Some(hex) if hex.len() == 64 && hex.bytes().all(is_hex) => Ok(Self(text.into())),
            _ => Err(Fault::source("it is not a SHA-256 digest").at(text.as_bytes())),
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn hex(&self) -> &str {
        &self.0[PREFIX.len()..]
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).map_err(|_| "a digest is not SHA-256")
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A part of an image, as another part refers to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub(crate) digest: Digest,
    pub(crate) size: u64,
}

impl Blob {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        let mut hashing = Hashing::new(());
        hashing.update(bytes);
        hashing.blob()
    }

    pub(super) fn described_by(descriptor: &Descriptor) -> Result<Self, Fault> {
        Ok(Self { digest: Digest::parse(descriptor.digest().as_ref())?, size: descriptor.size() })
    }

    /// Checks that `found` is this.
    pub(crate) fn check(&self, found: &Self) -> Result<(), Fault> {
        if found.size != self.size {
            return Err(self.wrong_size());
        }
        if found.digest != self.digest {
            return Err(Fault::source(format_args!("its bytes have the digest {}", found.digest)));
        }
        Ok(())
    }

    pub(super) fn wrong_size(&self) -> Fault {
        Fault::source(format_args!("its size is not the {} bytes that it should be", self.size))
    }
}

/// Hashes what is read from `inner`, or written to it.
pub(crate) struct Hashing<T> {
    pub(super) inner: T,
    /// ring's, which has vector code for processors without SHA instructions.
    hasher: Context,
    pub(super) size: u64,
}

impl<T> Hashing<T> {
    pub(crate) fn new(inner: T) -> Self {
        Self { inner, hasher: Context::new(&SHA256), size: 0 }
    }

    pub(super) fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
    }

    /// What has passed so far.
    pub(crate) fn blob(&self) -> Blob {
        let mut text = String::from(PREFIX);
        for byte in self.hasher.clone().finish().as_ref() {
            let _ = write!(text, "{byte:02x}");
        }
        Blob { digest: Digest(text), size: self.size }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|&len| self.update(&buffer[..len]))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|&len| self.update(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

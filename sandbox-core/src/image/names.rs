//! The names that images go by, and the keys under which builds remember them.

use oci_spec::distribution::Reference;

use super::Image;
use super::digest::Digest;
use crate::error::{Error, Result};
use crate::store::Store;
use crate::template::Fault;

/// Each link is filed under a hash of the name, and reads `<digest> <name>`.
pub(crate) const NAMES: &str = "names";
pub(crate) const STEPS: &str = "steps";

const MAX_NAME_LEN: usize = 255;
/// What other forms of template start with.
const RESERVED: [&str; 6] = ["dir:", "tar:", "oci:", "docker-archive:", "snapshot:", "sha256:"];

/// An entry in the table of names.
pub(crate) struct Name {
    pub(crate) name: String,
    digest: Digest,
}

impl Name {
    /// In order of name.
    pub(crate) fn all(store: &Store) -> Vec<Self> {
        let mut all: Vec<_> =
            store.keys(NAMES).iter().filter_map(|it| Self::at(store, it)).collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// The entry for `name`, or for another spelling of the same registry reference.
    pub(crate) fn find(store: &Store, name: &str) -> Option<Self> {
        Self::at(store, &key(name)).or_else(|| {
            let same = |it: &Self| is_reference(&it.name) && is_same_reference(&it.name, name);
            is_reference(name).then(|| Self::all(store).into_iter().find(same))?
        })
    }

    pub(crate) fn image(&self, store: &Store) -> Result<Option<Image>> {
        Image::open(store, &self.digest).map_err(|fault| fault.into_error(&self.name))
    }

    /// The image's key among the manifests, even if it cannot be read.
    pub(crate) fn image_key(&self) -> &str {
        self.digest.hex()
    }

    pub(crate) fn remove(&self, store: &Store) -> Result<bool> {
        store.evict(NAMES, &key(&self.name))
    }

    fn at(store: &Store, key: &str) -> Option<Self> {
        let link = store.read_link(NAMES, key)?;
        let (digest, name) = link.split_once(' ')?;
        Some(Self { name: name.into(), digest: Digest::parse(digest).ok()? })
    }
}

impl Image {
    /// Makes `name` lead to this image, whatever it led to before.
    pub(crate) fn tag(&self, name: &str) -> Result<()> {
        check_name(name).and_then(|()| self.file_under(name))
    }

    /// Remembers this as the result of a build step, until the next clean-up.
    pub(crate) fn remember_step(&self, step: &str) -> Result<()> {
        self.0.store.write_link(STEPS, &key(step), self.digest())
    }

    pub(crate) fn of_step(store: &Store, step: &str) -> Option<Self> {
        Self::linked(store, STEPS, &key(step)).ok()?
    }

    pub(super) fn file_under(&self, name: &str) -> Result<()> {
        let name = Name::find(&self.0.store, name).map_or(name.into(), |known| known.name);
        self.0.store.write_link(NAMES, &key(&name), &format!("{} {name}", self.digest()))
    }

    /// The image whose digest a link starts with, if both are there.
    pub(super) fn linked(store: &Store, kind: &str, key: &str) -> Result<Option<Self>, Fault> {
        let link = store.read_link(kind, key).unwrap_or_default();
        match link.split(' ').next().map(Digest::parse) {
            Some(Ok(digest)) => Self::open(store, &digest),
            _ => Ok(None),
        }
    }
}

/// Checks that a template may be given this name.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let allowed = |it: char| it.is_ascii_alphanumeric() || "._-/:".contains(it);
    let reason = if name == "host" || is_reserved(name) {
        format!("{name:?} would be taken for another form of template")
    } else if name.len() > MAX_NAME_LEN {
        format!("it is longer than {MAX_NAME_LEN} bytes")
    } else if !name.starts_with(|it: char| it.is_ascii_alphanumeric()) || !name.chars().all(allowed)
    {
        format!("{name:?} must be letters, digits and ._-/: and start with a letter or digit")
    } else {
        return Ok(());
    };
    Err(Error::InvalidArgument { argument: "name", reason })
}

/// Whether `name` may be looked for in a registry. A bare word never is: it might be a typo.
pub(crate) fn is_reference(name: &str) -> bool {
    name.contains([':', '@', '/']) && !is_reserved(name)
}

/// Parses where to pull from, by tag or by digest.
pub(super) fn reference_to_pull(name: &str) -> Result<Reference> {
    name.parse().ok().filter(|_| is_reference(name)).ok_or_else(|| bad_reference(name))
}

/// Parses where to push to. A bare word is refused, so that a slip publishes nothing.
pub(crate) fn tag_to_push(name: &str) -> Result<Reference> {
    let reference = reference_to_pull(name)?;
    if reference.digest().is_some() { Err(bad_reference(name)) } else { Ok(reference) }
}

fn bad_reference(name: &str) -> Error {
    let reason = format!("{name:?} is not [HOST/]REPOSITORY:TAG");
    Error::InvalidArgument { argument: "reference", reason }
}

/// Parsing takes milliseconds the first time, so it is the last resort.
pub(super) fn is_same_reference(a: &str, b: &str) -> bool {
    a == b || matches!((a.parse::<Reference>(), b.parse()), (Ok(a), Ok(b)) if a == b)
}

/// A file name for any text.
pub(super) fn key(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_string()
}

fn is_reserved(name: &str) -> bool {
    RESERVED.iter().any(|prefix| name.starts_with(prefix))
}

//! Stacks of sealed directories: what a container's root stands on, and what its snapshots are.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use sandfork_runtime::container::{Root, WORK_SUFFIX};
use sandfork_runtime::ids::Ids;
use sandfork_runtime::spawner::Job;

use super::layer::{Layer, names};
use super::quota::Level;
use crate::backend::Spec;
use crate::backend::history::Stack;
use crate::background;
use crate::error::{HostContext, Result};
use crate::helper::{Helper, Rights, ScratchEntry};
use crate::store::Held;
use crate::template::Template;

/// A template and the layers sealed on top of it.
#[derive(Clone)]
pub(super) struct Layers {
    pub(super) sealed: Stack<Layer>,
    seed: Option<Held>,
    template: Held,
}

/// A writable layer, with its work directory.
pub(super) struct Upper {
    pub(super) layer: Arc<Layer>,
    pub(super) began: Level,
    _work: ScratchEntry,
}

impl Upper {
    pub(super) fn new(helper: &'static Helper) -> Self {
        let layer = Layer::new(helper);
        Self { _work: layer.entry.companion(WORK_SUFFIX), layer, began: Level::now(helper) }
    }
}

impl Layers {
    /// The template and seed alone.
    pub(super) async fn of_template(
        spec: &Spec,
        helper: &'static Helper,
        rights: Rights,
    ) -> Result<Self> {
        let template = Self::unpacked(&spec.template, helper, rights).await?;
        let seed = match &spec.seed {
            Some(seed) => Some(Self::unpacked(seed, helper, rights).await?),
            None => None,
        };
        Ok(Self { sealed: Stack::default(), seed, template })
    }

    /// A template's directory, unpacked on first use.
    pub(super) async fn unpacked(
        template: &Template,
        helper: &'static Helper,
        rights: Rights,
    ) -> Result<Held> {
        // Owners on disk depend on the mapping, so each mapping has its own copy.
        let flavour = format!("{}-{}", rights.ids.uid, rights.ids.gid);
        let path = match template.prepared_layer(&flavour) {
            Some(path) => path,
            None => {
                let template = template.clone();
                let unpack = move |directory: &Path, entries| {
                    unpack(helper, Some(rights.ids), directory, entries)
                };
                background::unblock(move || template.layer(&flavour, unpack)).await?
            }
        };
        Ok(path)
    }

    /// This stack with `layer` on top.
    pub(super) fn under(&self, layer: &Arc<Layer>) -> Self {
        let (seed, template) = (self.seed.clone(), self.template.clone());
        Self { sealed: self.sealed.under(Arc::clone(layer)), seed, template }
    }

    /// A root on this stack, and the layers that must last while it is mounted.
    pub(super) fn root(
        &self,
        upper: &Upper,
        identity: &ScratchEntry,
        rights: Rights,
    ) -> (Root, Vec<Arc<Layer>>) {
        let sealed = self.sealed.layers();
        let root = Root {
            sealed: names(&sealed),
            seed: self.seed.as_deref().map(Path::to_path_buf),
            identity: identity.name(),
            template: self.template.to_path_buf(),
            upper: upper.layer.entry.name(),
            trusted: rights.trusted,
        };
        (root, sealed)
    }
}

/// Runs the job that writes, or removes, files of any owner. This blocks.
pub(crate) fn unpack(
    helper: &'static Helper,
    ids: Option<Ids>,
    directory: &Path,
    entries: OwnedFd,
) -> Result<()> {
    let directory = File::open(directory).during("open the template's directory")?;
    background::block_on(background::run(
        helper.call(Job::Unpack(ids), vec![entries, directory.into()]),
    ))
}

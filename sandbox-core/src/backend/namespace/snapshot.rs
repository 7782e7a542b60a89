//! A container's snapshots: its writable layer is sealed, or else copied.

use sandfork_runtime::container::{Capture, Captured, Switch, Switched};
use sandfork_runtime::spawner::Job;

use super::container::Container;
use super::layer::Layer;
use super::layers::{Layers, Upper};
use super::quota::Level;
use super::sockets;
use super::stock::Demand;
use crate::error::{Error, Result};
use crate::helper::ScratchEntry;

pub(super) struct Snapshot {
    pub(super) layers: Layers,
    /// Whether its top layer was made for it, as none is when nothing has changed.
    pub(super) adds_a_layer: bool,
    pub(super) demand: Demand,
}

impl Snapshot {
    fn new(layers: Layers, adds_a_layer: bool) -> Self {
        Self { layers, adds_a_layer, demand: Demand::new() }
    }
}

pub(super) struct Copy {
    layers: Layers,
    manifest: ScratchEntry,
    ended: Level,
}

impl Container {
    pub(super) async fn layers_if_sealed(&self) -> Result<Layers> {
        self.lower.sealed.make_room().await?;
        Ok(self.lower.under(&self.upper.layer))
    }

    /// What a capture is likely to give, if the writable layer looks empty.
    pub(super) fn layers_if_untouched(&self) -> Option<Layers> {
        let upper = self.helper.scratch_path().join(self.upper.layer.entry.name());
        std::fs::read_dir(upper).ok()?.next().is_none().then(|| self.lower.clone())
    }

    /// Captures an idle container, as `sealed` if that turns out to be possible and needed.
    pub(super) async fn seal(&mut self, sealed: Layers) -> Result<Snapshot> {
        if self.quota.doubts(&sealed, self.upper.began) && self.layers_if_untouched().is_none() {
            let checked = self.quota.check(&sealed).await;
            // A process left running can remove what the walk has just listed. A copy holds still.
            if matches!(checked, Err(Error::Host { .. })) {
                return self.copy().await;
            }
            checked?;
        }
        let adds_a_layer = match self.switch(sealed, true).await? {
            Switched::Done => true,
            Switched::NothingToSeal => false,
            Switched::Busy => return self.copy().await,
        };
        if adds_a_layer {
            self.lower.sealed.tend();
        }
        Ok(Snapshot::new(self.lower.clone(), adds_a_layer))
    }

    pub(super) async fn switch(&mut self, lower: Layers, seal: bool) -> Result<Switched> {
        let upper = Upper::new(self.helper);
        let (root, mounted) = lower.root(&upper, &self.identity, self.rights);
        let switch = Switch {
            container: self.process.id(),
            root,
            binds: self.spec.template.host_binds().to_vec(),
            sockets: sockets::beneath(self.spec.template.host_binds()),
            live: self.live.clone(),
            seal,
        };
        let switched = self.helper.call(Job::Switch(switch), Vec::new()).await?;
        if let Switched::Done = switched {
            (self.lower, self.upper, self.last_copy) = (lower, upper, None);
            self.mounted = mounted;
        }
        Ok(switched)
    }

    pub(super) async fn copy(&mut self) -> Result<Snapshot> {
        let last = self.last_copy.as_ref();
        for layers in last.map(|last| &last.layers).into_iter().chain([&self.lower]) {
            layers.sealed.make_room().await?;
        }
        let layer = Layer::new(self.helper);
        let manifest = layer.entry.companion(".manifest");
        let capture = Capture {
            container: self.process.id(),
            upper: self.upper.layer.entry.name(),
            trusted: self.rights.trusted,
            since: last.map(|last| last.manifest.name()),
            layer: layer.entry.name(),
            manifest: manifest.name(),
        };
        let captured: Captured = self.helper.call(Job::Capture(capture), Vec::new()).await?;
        let (layers, began) = match (captured, last) {
            (Captured::Unchanged, Some(last)) => {
                return Ok(Snapshot::new(last.layers.clone(), false));
            }
            (Captured::Changes, Some(last)) => (last.layers.under(&layer), last.ended),
            _ => (self.lower.under(&layer), self.upper.began),
        };
        if self.quota.doubts(&layers, began) {
            self.quota.check(&layers).await?;
        }
        layers.sealed.tend();
        let ended = Level::now(self.helper);
        self.last_copy = Some(Copy { layers: layers.clone(), manifest, ended });
        Ok(Snapshot::new(layers, true))
    }
}

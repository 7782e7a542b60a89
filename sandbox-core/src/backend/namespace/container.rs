//! One container, as the library drives it through the spawner's jobs.

use std::path::PathBuf;
use std::sync::Arc;

use sandfork_runtime::container::{
    Capture, Captured, Launch, Live, Measure, Memory, Supervise, Switch, Switched, Usage,
};
use sandfork_runtime::diff::Touched;
use sandfork_runtime::ids::Ids;
use sandfork_runtime::spawner::Job;

use super::bounds::{Bounds, Reach};
use super::layer::{Layer, names};
use super::layers::{Layers, Upper};
use super::pause::Paused;
use super::plan::Plan;
use super::quota::{Level, Quota};
use super::stock::Demand;
use super::supervision::Supervision;
use super::{probe, sockets, touched};
use crate::backend::{Activity, Channel, Link, Place, Spec};
use crate::error::{Error, HostContext, Result};
use crate::helper::{Helper, Process, Rights, ScratchEntry};
use crate::lifecycle::Metrics;

pub(super) struct Container {
    // First, so that the process is killed before what it uses is removed.
    process: Process,
    paused: Option<Paused>,
    _supervision: Option<Supervision>,
    helper: &'static Helper,
    rights: Rights,
    spec: Spec,
    live: Vec<Live>,
    lower: Layers,
    /// What `lower` was made of when it was mounted.
    mounted: Vec<Arc<Layer>>,
    upper: Upper,
    identity: ScratchEntry,
    /// The last snapshot that was copied from `upper`.
    last_copy: Option<Copy>,
    quota: Quota,
    pub(super) bounds: Bounds,
}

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

struct Copy {
    layers: Layers,
    manifest: ScratchEntry,
    ended: Level,
}

impl Container {
    pub(super) async fn launch(
        spec: Spec,
        layers: Option<Layers>,
        reach: Reach,
    ) -> Result<(Self, Channel)> {
        let (helper, rights) = probe::helper().await?;
        let Plan { rights, mounts: live, duties } = Plan::new(&spec, helper, rights).await?;
        let lower = match layers {
            Some(layers) => layers,
            None => Layers::of_template(&spec, helper, rights).await?,
        };
        let (upper, identity) = (Upper::new(helper), ScratchEntry::new(helper, ""));
        let bounds = Bounds::new(helper, spec.limits, reach)?;
        let (root, mounted) = lower.root(&upper, &identity, rights);
        let launch = Launch {
            root,
            binds: spec.template.host_binds().to_vec(),
            sockets: sockets::beneath(spec.template.host_binds()),
            live: live.clone(),
            ids: rights.ids,
            duties,
            cgroups: bounds.cgroups.entrances(),
            memory_mb: bounds.applied.memory_mb.value.unwrap_or(u32::MAX),
            watched: bounds.watched(),
            max_processes: bounds.process_rlimit(),
        };

        let (channel, agent) = Channel::pair().during("make the sandbox's channel")?;
        let (process, control) = helper.spawn(Job::Launch(launch), vec![agent.into()])?;
        let ((), mut listener) = control.answer_with_fds().await?;
        let supervision = listener.pop().map(|listener| {
            let (container, cgroups) = (process.id(), bounds.cgroups.entrances());
            let job = Supervise { container, duties, cgroups, memory: Memory::default() };
            Supervision::start(helper, job, listener)
        });
        let container = Self {
            process,
            paused: None,
            _supervision: supervision,
            helper,
            rights,
            spec,
            live,
            lower,
            mounted,
            upper,
            identity,
            last_copy: None,
            quota: Quota::new(helper, bounds.applied.disk_mb.value),
            bounds,
        };
        Ok((container, channel))
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.spec
    }

    pub(super) fn ids(&self) -> Ids {
        self.rights.ids
    }

    /// Takes a container from the pool into use, on a snapshot's layers if there are any.
    pub(super) async fn adopt(&mut self, spec: &Spec, layers: Option<&Layers>) -> Result<()> {
        self.spec = spec.clone();
        self.upper.began = Level::now(self.helper);
        match layers.filter(|layers| !layers.sealed.is_empty()) {
            Some(layers) => self.restart_on(layers.clone()).await,
            None => Ok(()),
        }
    }

    /// Gives a container that nothing has run in another root.
    pub(super) async fn restart_on(&mut self, layers: Layers) -> Result<()> {
        match self.switch(layers, false).await? {
            Switched::Done => Ok(()),
            refused => Err(Error::Lost { reason: format!("a fresh container was {refused:?}") }),
        }
    }

    /// Seals the writable layer where nothing can write to it, which takes the same time however
    /// much it holds. Otherwise copies what has changed.
    pub(super) async fn capture(&mut self, agent: Activity) -> Result<Snapshot> {
        match agent {
            Activity::Idle => self.seal(self.layers_if_sealed().await?).await,
            Activity::Busy => self.copy().await,
        }
    }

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

    /// What is touched by the layers that it does not share with `since`.
    pub(super) async fn search_layers(
        &self,
        since: Option<&Layers>,
        roots: &[PathBuf],
    ) -> Result<Vec<Place>> {
        let since = since.map(|since| since.sealed.clone()).unwrap_or_default();
        let mut layers = self.lower.sealed.apart_from(&since);
        layers.push(Arc::clone(&self.upper.layer));
        let job = Touched { layers: names(&layers), trusted: self.rights.trusted };
        touched::search(self.helper, job, roots).await
    }

    pub(super) async fn add_interface(&self) -> Result<Link> {
        let (container, interface) = (self.process.id(), Link::INTERFACE);
        let job = Job::Link(sandfork_runtime::container::Link { container, interface });
        let (keeper, control) = self.helper.spawn(job, Vec::new())?;
        let ((), mut fds) = control.answer_with_fds().await?;
        let frames = fds.pop().ok_or(rustix::io::Errno::BADF).during("receive the link")?;
        Ok(Link::kept_by(keeper, frames))
    }

    pub(super) async fn hold_still(&mut self, paused: bool) -> Result<()> {
        if paused {
            self.paused = Some(Paused::new(self.helper, self.process.id()).await?);
        } else if let Some(paused) = self.paused.take() {
            paused.resume().await;
        }
        Ok(())
    }

    pub(super) async fn measure(&self) -> Result<Metrics> {
        let mut layers = names(&self.mounted);
        layers.push(self.upper.layer.entry.name());
        let job = Job::Measure(Measure::Container { container: self.process.id(), layers });
        let Usage { cpu_time, memory_bytes, disk_bytes, processes } =
            self.helper.call(job, Vec::new()).await?;
        Ok(Metrics { cpu_time, memory_bytes, disk_bytes, processes: Some(processes) })
    }

    async fn switch(&mut self, lower: Layers, seal: bool) -> Result<Switched> {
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

    async fn copy(&mut self) -> Result<Snapshot> {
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

//! One container, as the library drives it through the spawner's jobs.

use std::path::PathBuf;
use std::sync::Arc;

use sandfork_runtime::container::{Launch, Live, Measure, Memory, Supervise, Switched, Usage};
use sandfork_runtime::diff::Touched;
use sandfork_runtime::spawner::Job;

use super::bounds::{Bounds, Reach};
use super::layer::{Layer, names};
use super::layers::{Layers, Upper};
use super::pause::Paused;
use super::plan::Plan;
use super::quota::{Level, Quota};
use super::snapshot::{Copy, Snapshot};
use super::stock::{obtain, obtain_on};
use super::supervision::Supervision;
use super::{probe, sockets, touched};
use crate::backend::{
    Activity, Channel, Link, Machine, Place, Saved, Spec, async_trait, open_saved,
};
use crate::error::{Error, HostContext, Result};
use crate::helper::{Helper, Process, Rights, ScratchEntry};
use crate::lifecycle::Metrics;
use crate::limits::AppliedLimits;

pub(super) struct Container {
    // First, so that the process is killed before what it uses is removed.
    pub(super) process: Process,
    paused: Option<Paused>,
    _supervision: Option<Supervision>,
    pub(super) helper: &'static Helper,
    pub(super) rights: Rights,
    pub(super) spec: Spec,
    pub(super) live: Vec<Live>,
    pub(super) lower: Layers,
    /// What `lower` was made of when it was mounted.
    pub(super) mounted: Vec<Arc<Layer>>,
    pub(super) upper: Upper,
    pub(super) identity: ScratchEntry,
    /// The last snapshot that was copied from `upper`.
    pub(super) last_copy: Option<Copy>,
    pub(super) quota: Quota,
    bounds: Bounds,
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
    async fn restart_on(&mut self, layers: Layers) -> Result<()> {
        match self.switch(layers, false).await? {
            Switched::Done => Ok(()),
            refused => Err(Error::Lost { reason: format!("a fresh container was {refused:?}") }),
        }
    }
}

#[async_trait]
impl Machine for Container {
    /// Seals the writable layer where nothing can write to it, which takes the same time however
    /// much it holds. Otherwise copies what has changed.
    async fn snapshot(&mut self, agent: Activity) -> Result<Saved> {
        let snapshot = match agent {
            Activity::Idle => self.seal(self.layers_if_sealed().await?).await?,
            Activity::Busy => self.copy().await?,
        };
        Ok(Arc::new(snapshot))
    }

    /// A fresh container, since sockets, shared memory and IPC objects must go too.
    async fn rollback(&mut self, to: &Saved) -> Result<Channel> {
        let reach = self.bounds.reach;
        let (container, channel) = obtain_on(&self.spec, open_saved(to)?, reach).await?;
        *self = container;
        Ok(channel)
    }

    /// Mounts the copy's root while this one's is being sealed, on a bet of how that will end.
    async fn fork(&mut self, agent: Activity) -> Result<Option<(Box<dyn Machine>, Channel)>> {
        if agent == Activity::Busy {
            return Ok(None);
        }
        let (spec, if_sealed) = (self.spec.clone(), self.layers_if_sealed().await?);
        let bet = self.layers_if_untouched().unwrap_or_else(|| if_sealed.clone());
        let copy = obtain(&spec, Some(&bet), Reach::for_a_new_sandbox());
        let (sealed, copy) = tokio::join!(self.seal(if_sealed), copy);
        let (layers, (mut copy, channel)) = (sealed?.layers, copy?);
        if !layers.sealed.is(&bet.sealed) {
            copy.restart_on(layers).await?;
        }
        Ok(Some((Box::new(copy), channel)))
    }

    /// What is touched by the layers that it does not share with `since`.
    async fn touched(
        &self,
        since: Option<&Saved>,
        roots: &[PathBuf],
    ) -> Result<Option<Vec<Place>>> {
        let since = since.map(open_saved::<Snapshot>).transpose()?;
        let since = since.map(|since| since.layers.sealed.clone()).unwrap_or_default();
        let mut layers = self.lower.sealed.apart_from(&since);
        layers.push(Arc::clone(&self.upper.layer));
        let job = Touched { layers: names(&layers), trusted: self.rights.trusted };
        touched::search(self.helper, job, roots).await.map(Some)
    }

    async fn link(&mut self) -> Result<Option<Link>> {
        let (container, interface) = (self.process.id(), Link::INTERFACE);
        let job = Job::Link(sandfork_runtime::container::Link { container, interface });
        let (keeper, control) = self.helper.spawn(job, Vec::new())?;
        let ((), mut fds) = control.answer_with_fds().await?;
        let frames = fds.pop().ok_or(rustix::io::Errno::BADF).during("receive the link")?;
        Ok(Some(Link::kept_by(keeper, frames)))
    }

    async fn set_paused(&mut self, paused: bool) -> Result<()> {
        if paused {
            self.paused = Some(Paused::new(self.helper, self.process.id()).await?);
        } else if let Some(paused) = self.paused.take() {
            paused.resume().await;
        }
        Ok(())
    }

    async fn metrics(&self) -> Result<Metrics> {
        let mut layers = names(&self.mounted);
        layers.push(self.upper.layer.entry.name());
        let job = Job::Measure(Measure::Container { container: self.process.id(), layers });
        let Usage { cpu_time, memory_bytes, disk_bytes, processes } =
            self.helper.call(job, Vec::new()).await?;
        Ok(Metrics { cpu_time, memory_bytes, disk_bytes, processes: Some(processes) })
    }

    fn limits(&self) -> Option<AppliedLimits> {
        Some(self.bounds.applied)
    }

    fn separates_users(&self) -> bool {
        !self.rights.ids.is_single()
    }
}

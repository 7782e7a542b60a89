//! The namespace backend: a container on the host's kernel, with an overlay for its root.

mod bounds;
mod cgroup;
mod container;
mod defaults;
mod layer;
mod layers;
mod pause;
mod plan;
mod probe;
mod quota;
pub(crate) mod sockets;
mod stock;
mod supervision;
mod touched;

use std::path::PathBuf;

pub(crate) use self::bounds::MAX_WITH_CGROUPS;
use self::bounds::Reach;
use self::container::{Container, Snapshot};
use self::layers::Layers;
pub(crate) use self::layers::unpack;
pub(crate) use self::probe::check_kernel;
use self::stock::{obtain, obtain_on};
use super::{
    Activity, Backend, Capabilities, Channel, Isolation, Limit, Link, Machine, Place, Saved,
    SnapshotDepth, Spec, async_trait, open_saved,
};
use crate::error::Result;
use crate::lifecycle::Metrics;
use crate::limits::AppliedLimits;

/// Runs each sandbox in Linux namespaces, under seccomp. It needs no KVM and no root.
///
/// Its snapshots hold files, not processes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Namespace;

#[async_trait]
impl Backend for Namespace {
    fn name(&self) -> &str {
        "namespace"
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            isolation: Isolation::SharedKernel,
            snapshots: SnapshotDepth::Files,
            limits: &[Limit::Cpus, Limit::Memory, Limit::Processes],
            live_mounts: true,
            seeds: true,
            users: true,
            pause: true,
            metrics: true,
            standby: false,
            identities: true,
        }
    }

    fn watchdog_limits(&self) -> &[Limit] {
        &[Limit::Disk]
    }

    async fn probe(&self, _: &Spec) -> Result<()> {
        check_kernel()?;
        probe::helper().await.map(drop)
    }

    async fn start(
        &self,
        spec: &Spec,
        from: Option<&Saved>,
    ) -> Result<(Box<dyn Machine>, Channel)> {
        let reach = Reach::for_a_new_sandbox();
        let (container, channel) = match from {
            Some(snapshot) => obtain_on(spec, open_saved(snapshot)?, reach).await?,
            None => obtain(spec, None, reach).await?,
        };
        Ok((Box::new(container), channel))
    }

    async fn size_of(&self, snapshot: &Saved) -> Result<u64> {
        match open_saved(snapshot)? {
            Snapshot { layers, adds_a_layer: true, .. } => layers.sealed.size().await,
            Snapshot { adds_a_layer: false, .. } => Ok(0),
        }
    }
}

#[async_trait]
impl Machine for Container {
    async fn snapshot(&mut self, agent: Activity) -> Result<Saved> {
        Ok(std::sync::Arc::new(self.capture(agent).await?))
    }

    /// A fresh container, since sockets, shared memory and IPC objects must go too.
    async fn rollback(&mut self, to: &Saved) -> Result<Channel> {
        let reach = self.bounds.reach;
        let (container, channel) = obtain_on(self.spec(), open_saved(to)?, reach).await?;
        *self = container;
        Ok(channel)
    }

    /// Mounts the copy's root while this one's is being sealed, on a bet of how that will end.
    async fn fork(&mut self, agent: Activity) -> Result<Option<(Box<dyn Machine>, Channel)>> {
        if agent == Activity::Busy {
            return Ok(None);
        }
        let (spec, if_sealed) = (self.spec().clone(), self.layers_if_sealed().await?);
        let bet = self.layers_if_untouched().unwrap_or_else(|| if_sealed.clone());
        let copy = obtain(&spec, Some(&bet), Reach::for_a_new_sandbox());
        let (sealed, copy) = tokio::join!(self.seal(if_sealed), copy);
        let (layers, (mut copy, channel)) = (sealed?.layers, copy?);
        if !layers.sealed.is(&bet.sealed) {
            copy.restart_on(layers).await?;
        }
        Ok(Some((Box::new(copy), channel)))
    }

    async fn touched(
        &self,
        since: Option<&Saved>,
        roots: &[PathBuf],
    ) -> Result<Option<Vec<Place>>> {
        self.search_layers(since.map(layers_of).transpose()?, roots).await.map(Some)
    }

    async fn link(&mut self) -> Result<Option<Link>> {
        self.add_interface().await.map(Some)
    }

    async fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.hold_still(paused).await
    }

    async fn metrics(&self) -> Result<Metrics> {
        self.measure().await
    }

    fn limits(&self) -> Option<AppliedLimits> {
        Some(self.bounds.applied)
    }

    fn separates_users(&self) -> bool {
        !self.ids().is_single()
    }
}

fn layers_of(saved: &Saved) -> Result<&Layers> {
    open_saved::<Snapshot>(saved).map(|snapshot| &snapshot.layers)
}

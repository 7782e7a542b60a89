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
mod snapshot;
pub(crate) mod sockets;
mod stock;
mod supervision;
mod touched;

pub(crate) use self::bounds::MAX_WITH_CGROUPS;
use self::bounds::Reach;
pub(crate) use self::layers::unpack;
pub(crate) use self::probe::check_kernel;
use self::snapshot::Snapshot;
use self::stock::{obtain, obtain_on};
use super::{
    Backend, Capabilities, Channel, Isolation, Limit, Machine, Saved, SnapshotDepth, Spec,
    async_trait, open_saved,
};
use crate::error::Result;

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

//! Where a new container comes from: a shelf of ready ones, or else a launch.

use std::sync::atomic::{AtomicU64, Ordering};

use super::bounds::Reach;
use super::container::Container;
use super::layers::Layers;
use super::snapshot::Snapshot;
use crate::backend::pool::Pool;
use crate::backend::{Channel, Limits, Spec};
use crate::background::PerProcess;
use crate::error::Result;

/// How often a snapshot is started from before it earns a shelf.
const STARTS_BEFORE_A_SHELF: u64 = 8;
/// A search may hold a thousand snapshots, and start from each many times.
const MAX_SNAPSHOT_SHELVES: usize = 4;

/// Equal for containers that can stand in for each other.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Kind {
    root: String,
    limits: Limits,
    reach: Reach,
    /// The snapshot that they stand on already, by its [`Demand`].
    snapshot: Option<u64>,
}

static POOL: PerProcess<Pool<Kind, Container>> = PerProcess::new();

/// How much a snapshot is started from. Its shelves go when this does.
pub(super) struct Demand {
    id: u64,
    starts: AtomicU64,
}

impl Demand {
    pub(super) fn new() -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: LAST_ID.fetch_add(1, Ordering::Relaxed), starts: AtomicU64::new(0) }
    }

    fn owns(&self, kind: &Kind) -> bool {
        kind.snapshot == Some(self.id)
    }

    /// Counts a start, and says whether there is a shelf for it to take from or to begin.
    fn earns_a_shelf(&self, kind: &Kind) -> bool {
        let others = || POOL.get().count(|it| it.snapshot.is_some() && it != kind);
        self.starts.fetch_add(1, Ordering::Relaxed) >= STARTS_BEFORE_A_SHELF
            && others() < MAX_SNAPSHOT_SHELVES
    }
}

impl Drop for Demand {
    fn drop(&mut self) {
        if *self.starts.get_mut() > STARTS_BEFORE_A_SHELF {
            POOL.get().discard(|kind| self.owns(kind));
        }
    }
}

/// A container that nothing has run in, on a snapshot.
///
/// Changing a ready container's root takes longer than the rest of a create, so a snapshot that is in
/// demand has containers made on it.
pub(super) async fn obtain_on(
    spec: &Spec,
    Snapshot { layers, demand, .. }: &Snapshot,
    reach: Reach,
) -> Result<(Container, Channel)> {
    let demand = (!layers.sealed.is_empty()).then_some(demand);
    take_or_launch(spec, Some(layers), demand, reach).await
}

/// A container that nothing has run in, on `layers` or else on the template.
pub(super) async fn obtain(
    spec: &Spec,
    layers: Option<&Layers>,
    reach: Reach,
) -> Result<(Container, Channel)> {
    take_or_launch(spec, layers, None, reach).await
}

/// Tries the shelf that `demand` has earned, and then the template's.
async fn take_or_launch(
    spec: &Spec,
    layers: Option<&Layers>,
    demand: Option<&Demand>,
    reach: Reach,
) -> Result<(Container, Channel)> {
    let snapshot = demand.map(|demand| demand.id);
    let kind = Kind { root: spec.root_id(), limits: spec.limits, reach, snapshot };
    let (ready, new_root) = if demand.is_some_and(|demand| demand.earns_a_shelf(&kind))
        && let Some(ready) = take(spec, &kind, layers)
    {
        (Some(ready), None)
    } else {
        (take(spec, &Kind { snapshot: None, ..kind }, None), layers)
    };
    let Some((mut container, channel)) = ready else {
        return Container::launch(spec.clone(), layers.cloned(), reach).await;
    };
    container.adopt(spec, new_root).await?;
    Ok((container, channel))
}

fn take(spec: &Spec, kind: &Kind, layers: Option<&Layers>) -> Option<(Container, Channel)> {
    // A live mount is searched for sockets as it is made, so none is made ahead of need.
    let size = if spec.mounts.is_empty() { spec.pool } else { 0 };
    let (spec, layers, reach) = (spec.clone(), layers.cloned(), kind.reach);
    POOL.get().take(kind, size, move || Container::launch(spec.clone(), layers.clone(), reach))
}

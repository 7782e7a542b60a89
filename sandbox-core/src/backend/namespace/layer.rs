//! One sealed directory.

use std::sync::{Arc, Mutex, OnceLock};

use sandfork_runtime::container::{Squash, Weigh, Weight};
use sandfork_runtime::spawner::Job;

use super::probe;
use crate::backend::async_trait;
use crate::backend::history::{Stratum, Upkeep};
use crate::background::{PerProcess, lock};
use crate::error::Result;
use crate::helper::{Helper, ScratchEntry};

/// Making an entry takes about as long as copying this many bytes. The disk limit allows one entry
/// for as many.
const ENTRY_COST: u64 = 16 << 10;

pub(super) struct Layer {
    pub(super) entry: ScratchEntry,
    /// Found on first need, since sealing a layer does not read it.
    weight: OnceLock<Weight>,
    hint: Mutex<Hint>,
}

/// What is known of a layer's [`charge`] without a walk.
#[derive(Clone, Copy)]
pub(super) enum Hint {
    /// A guess at its own, which its weight replaces.
    Own(u64),
    /// That of what it and all the layers beneath it show.
    Stack(u64),
}

impl Layer {
    /// Names a layer that a job is about to make.
    pub(super) fn new(helper: &'static Helper) -> Arc<Self> {
        let (entry, hint) = (ScratchEntry::new(helper, ""), Mutex::new(Hint::Own(0)));
        Arc::new(Self { entry, weight: OnceLock::new(), hint })
    }

    pub(super) fn set_hint(&self, hint: Hint) {
        *lock(&self.hint) = hint;
    }
}

pub(super) fn names(layers: &[Arc<Layer>]) -> Vec<String> {
    layers.iter().map(|layer| layer.entry.name()).collect()
}

#[async_trait]
impl Stratum for Layer {
    fn upkeep() -> &'static Upkeep<Self> {
        static UPKEEP: PerProcess<Upkeep<Layer>> = PerProcess::new();
        UPKEEP.get()
    }

    async fn bytes(self: Arc<Self>) -> Result<u64> {
        Ok(weigh_each(&[self]).await?.iter().map(|weight| weight.bytes).sum())
    }

    async fn weights(layers: &[Arc<Self>]) -> Result<Vec<u64>> {
        Ok(weigh_each(layers).await?.iter().map(cost).collect())
    }

    async fn visible_weights(layers: &[Arc<Self>]) -> Result<Vec<u64>> {
        Ok(weigh(layers, true).await?.iter().map(cost).collect())
    }

    async fn merge(layers: &[Arc<Self>]) -> Result<Arc<Self>> {
        let (helper, rights) = probe::helper().await?;
        let merged = Self::new(helper);
        merged.set_hint(estimate(layers));
        let (layers, into) = (names(layers), merged.entry.name());
        let job = Job::Squash(Squash { layers, trusted: rights.trusted, into });
        let weight = helper.call(job, Vec::new()).await?;
        merged.weight.get_or_init(|| weight);
        Ok(merged)
    }
}

fn cost(weight: &Weight) -> u64 {
    weight.entries.saturating_mul(ENTRY_COST).saturating_add(weight.bytes)
}

/// What counts against the disk limit. Removing a file must not, or there could be no way back under.
pub(super) fn charge(weight: &Weight) -> u64 {
    weight.entries.saturating_sub(weight.whiteouts).saturating_mul(ENTRY_COST).max(weight.bytes)
}

/// The hint for one layer in place of these neighbours, the newest first.
pub(super) fn estimate(layers: &[Arc<Layer>]) -> Hint {
    let mut above = 0_u64;
    for layer in layers {
        let hint = *lock(&layer.hint);
        match hint {
            Hint::Stack(rest) => return Hint::Stack(above.saturating_add(rest)),
            Hint::Own(guess) => {
                above = above.saturating_add(layer.weight.get().map_or(guess, charge));
            }
        }
    }
    Hint::Own(above)
}

/// The weight of what these neighbours show. Nothing is cached, so the newest may still be writable.
pub(super) async fn weigh_together(layers: &[Arc<Layer>]) -> Result<Weight> {
    Ok(Weight::total(&weigh(layers, true).await?))
}

async fn weigh_each(layers: &[Arc<Layer>]) -> Result<Vec<Weight>> {
    let unknown: Vec<_> = layers.iter().filter(|it| it.weight.get().is_none()).cloned().collect();
    if !unknown.is_empty() {
        for (layer, weight) in unknown.iter().zip(weigh(&unknown, false).await?) {
            layer.weight.get_or_init(|| weight);
        }
    }
    Ok(layers.iter().map(|layer| layer.weight.get().copied().unwrap_or_default()).collect())
}

async fn weigh(layers: &[Arc<Layer>], stacked: bool) -> Result<Vec<Weight>> {
    let (helper, rights) = probe::helper().await?;
    let job = Weigh { layers: names(layers), trusted: rights.trusted, stacked };
    helper.call(Job::Weigh(job), Vec::new()).await
}

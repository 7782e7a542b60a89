//! Keeps snapshots from carrying a container past its disk limit.
//!
//! The watchdog sees only the writable layer, and each snapshot at rest begins a new one. Walking
//! the layers would cost a snapshot more than all the rest, so it is done only when an estimate is
//! over the limit. Until the upkeep has weighed a layer, it is taken to hold all that the scratch
//! filesystem grew by while it was written.

use sandfork_runtime::container::Weight;

use super::layer::{self, Hint};
use super::layers::Layers;
use crate::error::{Error, Result};
use crate::helper::Helper;

/// How much of the scratch filesystem was in use at some moment, by anyone.
#[derive(Clone, Copy, Default)]
pub(super) struct Level {
    bytes: u64,
    inodes: u64,
}

impl Level {
    /// It is only a hint, so a failure is no error.
    pub(super) fn now(helper: &Helper) -> Self {
        let Ok(disk) = rustix::fs::statvfs(helper.scratch_path()) else { return Self::default() };
        let bytes = disk.f_blocks.saturating_sub(disk.f_bfree).saturating_mul(disk.f_frsize);
        Self { bytes, inodes: disk.f_files.saturating_sub(disk.f_ffree) }
    }

    fn rise_since(self, earlier: Self) -> Weight {
        let bytes = self.bytes.saturating_sub(earlier.bytes);
        Weight { bytes, entries: self.inodes.saturating_sub(earlier.inodes), whiteouts: 0 }
    }
}

pub(super) struct Quota {
    helper: &'static Helper,
    disk_mb: u32,
    /// Whether the last check refused. No estimate may overrule that.
    has_refused: bool,
}

impl Quota {
    pub(super) fn new(helper: &'static Helper, disk_mb: Option<u32>) -> Self {
        Self { helper, disk_mb: disk_mb.unwrap_or(u32::MAX), has_refused: false }
    }

    /// Whether `layers` need a [`check`](Self::check). Their top one is new, and was begun at `began`.
    pub(super) fn doubts(&self, layers: &Layers, began: Level) -> bool {
        let layers = layers.sealed.layers();
        let Some(top) = layers.first() else { return false };
        top.set_hint(Hint::Own(layer::charge(&Level::now(self.helper).rise_since(began))));
        let (Hint::Own(estimate) | Hint::Stack(estimate)) = layer::estimate(&layers);
        self.has_refused || estimate > self.limit()
    }

    /// Walks what `layers` show, and refuses them if that is over the limit.
    pub(super) async fn check(&mut self, layers: &Layers) -> Result<()> {
        let layers = layers.sealed.layers();
        let Some(top) = layers.first() else { return Ok(()) };
        let shown = layer::charge(&layer::weigh_together(&layers).await?);
        self.has_refused = shown > self.limit();
        if self.has_refused {
            return Err(Error::TooLarge {
                what: "what the sandbox has written on top of its template".into(),
                limit: format!("{} MiB (disk_mb)", self.disk_mb),
                fix: "raise disk_mb, or delete files or roll back before the snapshot or fork"
                    .into(),
            });
        }
        top.set_hint(Hint::Stack(shown));
        Ok(())
    }

    fn limit(&self) -> u64 {
        u64::from(self.disk_mb) << 20
    }
}

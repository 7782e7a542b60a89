//! Chooses what enforces each of a container's limits.

use sandfork_runtime::watchdog::Watched;

use super::cgroup::{self, Cgroups};
use super::defaults;
use crate::backend::{Limit, Limits};
use crate::error::{Error, Result};
use crate::helper::Helper;
use crate::limits::{AppliedLimit, AppliedLimits, Enforcement};

/// How many containers get cgroups for limits that were not asked for. Linux gives each memory
/// cgroup 8 bytes for every mounted filesystem, and each container mounts several, so the cost grows
/// with the square of their number: 4,000 would take over a gibibyte.
pub(crate) const MAX_WITH_CGROUPS: usize = 256;

/// Which limits a container tries to have cgroups for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    All,
    Named,
}

impl Reach {
    pub(super) fn for_a_new_sandbox() -> Self {
        if cgroup::in_use() < MAX_WITH_CGROUPS { Self::All } else { Self::Named }
    }
}

pub(super) struct Bounds {
    pub(super) reach: Reach,
    pub(super) applied: AppliedLimits,
    pub(super) cgroups: Cgroups,
}

impl Bounds {
    pub(super) fn new(helper: &'static Helper, asked: Limits, reach: Reach) -> Result<Self> {
        let all = defaults::fill(helper, asked)?;
        let cgroups = Cgroups::obtain(helper, if reach == Reach::All { all } else { asked });
        let apply = |limit| {
            // Without a cgroup, `RLIMIT_NPROC` is as hard.
            let is_hard = limit == Limit::Processes || cgroups.enforces(limit);
            let enforcement = if is_hard { Enforcement::Hard } else { Enforcement::Watchdog };
            AppliedLimit { value: all.get(limit), enforcement }
        };
        let applied = AppliedLimits::from(Limit::ALL.map(apply));
        let is_weak = |&(limit, _): &_| applied.get(limit).enforcement != Enforcement::Hard;
        match asked.iter().find(is_weak).filter(|_| !asked.accept_watchdog) {
            None => Ok(Self { reach, applied, cgroups }),
            Some((limit, _)) => Err(Error::Unavailable {
                what: limit.to_string(),
                cause: format!("only a watchdog could enforce it: {}", cgroups.refusal(limit)),
                fix: "set accept_watchdog, use the microvm backend, or start this program in a \
                      cgroup of its own with `systemd-run --user --scope -p Delegate=yes`"
                    .into(),
            }),
        }
    }

    pub(super) fn watched(&self) -> Watched {
        let watched = |it: AppliedLimit| it.value.filter(|_| it.enforcement != Enforcement::Hard);
        let AppliedLimits { cpus, memory_mb, disk_mb, .. } = self.applied;
        Watched { cpus: watched(cpus), memory_mb: watched(memory_mb), disk_mb: watched(disk_mb) }
    }

    /// The limit on processes, if no cgroup enforces it.
    pub(super) fn process_rlimit(&self) -> Option<u32> {
        self.applied.max_processes.value.filter(|_| !self.cgroups.enforces(Limit::Processes))
    }
}

//! Limits, through cgroups of either version made beneath this process's own.

mod delegation;
mod parent;
mod spares;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, io};

use sandfork_runtime::spawner::CGROUP_SUFFIX;

use self::parent::Parent;
pub(super) use self::parent::own_limit;
use crate::backend::{Limit, Limits};
use crate::background::PerProcess;
use crate::helper::{Helper, ScratchEntry};

/// The period over which CPU time is metered, in microseconds. It is the kernel's default.
const CPU_PERIOD: u64 = 100_000;

/// Linux's `PID_MAX_LIMIT`, above which `pids.max` is refused.
const MAX_PROCESSES: u64 = 4 << 20;

static IN_USE: PerProcess<AtomicUsize> = PerProcess::new();

/// How many containers have cgroups.
pub(super) fn in_use() -> usize {
    IN_USE.get().load(Ordering::Relaxed)
}

/// One container's cgroups. When it is dropped, they wait a moment for another container.
pub(super) struct Cgroups(Set);

/// A cgroup in each hierarchy that holds one of some limits.
#[derive(Default)]
struct Set {
    limits: Limits,
    groups: Vec<Group>,
    /// Why some of the limits are not enforced.
    refusals: Vec<(Limit, String)>,
}

struct Group {
    parent: &'static Parent,
    path: PathBuf,
    /// A link to the cgroup, which has the spawner remove it once it is empty.
    _record: ScratchEntry,
}

impl Cgroups {
    /// Enforces as many of `limits` as this host allows.
    pub(super) fn obtain(helper: &'static Helper, limits: Limits) -> Self {
        let limits = Limits { disk_mb: None, accept_watchdog: false, ..limits };
        let set = spares::take(limits).unwrap_or_else(|| Set::create(helper, limits));
        IN_USE.get().fetch_add(usize::from(!set.groups.is_empty()), Ordering::Relaxed);
        Self(set)
    }

    pub(super) fn enforces(&self, limit: Limit) -> bool {
        self.0.enforces(limit)
    }

    /// Why it does not enforce a limit.
    pub(super) fn refusal(&self, limit: Limit) -> &str {
        let refusal = self.0.refusals.iter().find(|(refused, _)| *refused == limit);
        refusal.map_or("no cgroup controller does", |(_, cause)| cause)
    }

    /// The files that a process writes `0` to, to join.
    pub(super) fn entrances(&self) -> Vec<PathBuf> {
        // Moving one thread is far cheaper than moving a process, and version 1 allows it.
        let file = |group: &Group| if group.parent.unified { "cgroup.procs" } else { "tasks" };
        self.0.groups.iter().map(|group| group.path.join(file(group))).collect()
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        if !self.0.groups.is_empty() {
            IN_USE.get().fetch_sub(1, Ordering::Relaxed);
            // Any other refusal, such as for want of descriptors, must not be handed on.
            if self.0.refusals.iter().all(|&(limit, _)| Parent::of(limit).is_err()) {
                spares::offer(std::mem::take(&mut self.0));
            }
        }
    }
}

impl Set {
    fn create(helper: &'static Helper, limits: Limits) -> Self {
        let mut set = Self { limits, ..Self::default() };
        for (limit, value) in limits.iter() {
            if let Err(cause) = set.enforce(helper, limit, value.into()) {
                set.refusals.push((limit, cause));
            }
        }
        set
    }

    fn enforces(&self, limit: Limit) -> bool {
        self.limits.get(limit).is_some() && self.refusals.iter().all(|(it, _)| *it != limit)
    }

    /// Whether its last container has gone, and has left little memory charged to it.
    fn is_vacant(&self) -> bool {
        let usage = |limit, files: [&str; 2]| {
            let parent = Parent::of(limit).ok()?;
            let group = self.groups.iter().find(|group| group.parent == parent)?;
            number(&group.path.join(files[usize::from(parent.unified)]))
        };
        let is_little = |limit_mb: u32| {
            let bytes = usage(Limit::Memory, ["memory.usage_in_bytes", "memory.current"]);
            bytes.is_some_and(|bytes| bytes < (u64::from(limit_mb) << 20) / 64)
        };
        usage(Limit::Processes, ["pids.current"; 2]) == Some(0)
            && self.limits.memory_mb.filter(|_| self.enforces(Limit::Memory)).is_none_or(is_little)
    }

    fn enforce(&mut self, helper: &'static Helper, limit: Limit, value: u64) -> Result<(), String> {
        let parent = Parent::of(limit)?;
        let path = self.group_in(helper, parent)?;
        set_limit(&path, parent.unified, limit, value, host_cpus())
            .map_err(|error| refused("set the limit of", &path, &error))
    }

    fn group_in(
        &mut self,
        helper: &'static Helper,
        parent: &'static Parent,
    ) -> Result<PathBuf, String> {
        if let Some(group) = self.groups.iter().find(|group| group.parent == parent) {
            return Ok(group.path.clone());
        }
        // The record comes first, so that a crash leaves no cgroup that nothing points to.
        let record = ScratchEntry::new(helper, CGROUP_SUFFIX);
        let path = parent.path.join(record.global_name());
        record.link_to(&path).map_err(|error| error.to_string())?;
        fs::create_dir(&path).map_err(|error| refused("make a cgroup in", &parent.path, &error))?;
        self.groups.push(Group { parent, path: path.clone(), _record: record });
        Ok(path)
    }
}

fn set_limit(
    cgroup: &Path,
    unified: bool,
    limit: Limit,
    value: u64,
    host_cpus: u64,
) -> io::Result<()> {
    let (bytes, quota) = ((value << 20).to_string(), (value * CPU_PERIOD).to_string());
    let unless = |harmless: io::ErrorKind, file, value: &str| match write(cgroup, file, value) {
        Err(error) if error.kind() == harmless => Ok(()),
        written => written,
    };
    // Without swap accounting, its files are absent.
    let write_swap = |file, value| unless(io::ErrorKind::NotFound, file, value);
    match (limit, unified) {
        // It cannot be passed, so it needs no timers. The cgroup still gives it one fair share.
        (Limit::Cpus, _) if value >= host_cpus => Ok(()),
        (Limit::Cpus, true) => write(cgroup, "cpu.max", &quota),
        // It refuses a quota above an ancestor's, which then holds.
        (Limit::Cpus, false) => unless(io::ErrorKind::InvalidInput, "cpu.cfs_quota_us", &quota),
        (Limit::Memory, true) => {
            write(cgroup, "memory.max", &bytes).and(write_swap("memory.swap.max", "0"))
        }
        (Limit::Memory, false) => write(cgroup, "memory.limit_in_bytes", &bytes)
            .and(write_swap("memory.memsw.limit_in_bytes", &bytes)),
        _ => write(cgroup, "pids.max", &value.min(MAX_PROCESSES).to_string()),
    }
}

/// All of them, since a container can widen the affinity that it inherits.
fn host_cpus() -> u64 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }.try_into().unwrap_or(u64::MAX)
}

fn write(cgroup: &Path, file: &str, value: &str) -> io::Result<()> {
    let mut file = fs::File::options().write(true).open(cgroup.join(file))?;
    io::Write::write_all(&mut file, value.as_bytes())
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn refused(action: &str, path: &Path, error: &io::Error) -> String {
    format!("cannot {action} {}: {error}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_limit_is_a_quota_unless_the_host_has_no_more() {
        for (unified, file) in [(true, "cpu.max"), (false, "cpu.cfs_quota_us")] {
            let written = |cpus| {
                let cgroup = tempfile::tempdir().unwrap();
                fs::write(cgroup.path().join(file), "").unwrap();
                set_limit(cgroup.path(), unified, Limit::Cpus, cpus, 4).unwrap();
                fs::read_to_string(cgroup.path().join(file)).unwrap()
            };
            assert_eq!([1, 3, 4].map(written), ["100000", "300000", ""], "{file}");
        }
    }
}

//! Each operation while the host has run out of something, and again once it has not.

use std::fs::File;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::fs::FallocateFlags;
use rustix::process::{Resource, Rlimit, geteuid, getrlimit, prlimit, setrlimit};
use sandfork::Result;

use crate::host::{Process, bytes};
use crate::workload::{Operation, Workload, assert_typed, operation, operations};
use crate::{PATIENCE, builder, dice, is_emulated, promptly, sh};

/// Runs each operation in the shortage that `starve` brings about, and that dropping its result ends.
fn endure<T: Send>(operations: &[Operation], mut starve: impl FnMut() -> T) -> Result<()> {
    let (directory, mut failures) = (tempfile::tempdir().unwrap(), 0);
    let (bystander, mut workload) = (builder().create()?, Workload::new(directory.path())?);
    workload.save()?;
    // An ordinary user's container needs a supervisor for many calls, each of which would wait ten
    // seconds for the shortage to pass. Everywhere else it lasts until the call has returned.
    let is_supervised = bystander.backend() == "namespace" && !geteuid().is_root();
    for (name, operation) in operations {
        let is_brief = is_supervised && failures > 0 && !is_emulated();
        let length = if is_brief { Duration::from_millis(100) } else { 2 * PATIENCE };
        let (shortage, (working, ended)) = (starve(), mpsc::channel::<()>());
        let outcome = thread::scope(|scope| {
            scope.spawn(move || {
                let _ = ended.recv_timeout(length);
                drop(shortage);
            });
            let _working = working;
            promptly(name, || operation(&workload))
        });
        failures += usize::from(outcome.is_err());
        assert_typed(name, outcome);
        workload.renew()?;
    }
    assert!(failures > 0, "there was no shortage");
    assert_eq!(sh(&bystander, "echo alive"), "alive");
    workload.finish()
}

pub fn no_descriptors() -> Result<()> {
    let limit = Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut roll = dice();
    endure(operations(2), || {
        let mut taken: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        taken.truncate(taken.len() - roll(4));
        taken
    })
}

/// While it lasts, the spawner and each helper that it starts have little room to grow.
struct Starved(Process, Rlimit);

impl Starved {
    fn with_room(room: u64) -> Self {
        let (spawner, before) = (Process::spawner(), getrlimit(Resource::As));
        let current = Some(bytes(spawner.id, "VmSize") as u64 + room);
        prlimit(Some(spawner.pid()), Resource::As, Rlimit { current, ..before }).unwrap();
        Self(spawner, before)
    }
}

impl Drop for Starved {
    fn drop(&mut self) {
        prlimit(Some(self.0.pid()), Resource::As, self.1).unwrap();
    }
}

/// A container's helpers need no room for these operations.
pub fn no_memory() -> Result<()> {
    endure(operations(2), || Starved::with_room(16 << 10))
}

/// The helper that copies a busy container lists its files while it holds it still.
pub fn no_memory_for_a_busy_snapshot() -> Result<()> {
    let (bystander, sandbox) = (builder().create()?, builder().create()?);
    let long = "n".repeat(240);
    sh(&sandbox, &format!("for i in $(seq 4000); do : > {long}$i; done"));
    let cat = sandbox.exec(["cat"]).spawn_blocking()?;
    let replies = cat.stdout();
    let check_cat = || -> Result<()> {
        cat.write(b"?")?;
        let reply = promptly("cat", || replies.read())?;
        assert_eq!(reply.map(|chunk| chunk.data), Some(b"?".into()));
        Ok(())
    };
    check_cat()?;

    // Ample for the spawner itself, and half of what the names alone take.
    let starved = Starved::with_room(512 << 10);
    let outcome = promptly("snapshot", || sandbox.snapshot()).map(drop);
    drop(starved);
    assert!(outcome.is_err(), "there was no shortage");
    assert_typed("snapshot", outcome);

    check_cat()?;
    sandbox.rollback(&sandbox.snapshot()?)?;
    sh(&sandbox, &format!("test -e {long}1 && test -e {long}4000"));
    assert_eq!(sh(&bystander, "echo alive"), "alive");
    Ok(())
}

pub fn no_disk() -> Result<()> {
    let mut chosen = operations(4).to_vec();
    // These write to the caller's files, which are on the same disk.
    for name in ["download", "apply"] {
        if chosen.iter().all(|(known, _)| *known != name) {
            chosen.push(*operation(name));
        }
    }
    endure(&chosen, || {
        let (filler, mut len) = (tempfile::tempfile_in(Process::spawner().scratch()).unwrap(), 0);
        for step in [1 << 28, 1 << 20, 1 << 12] {
            while rustix::fs::fallocate(&filler, FallocateFlags::empty(), len, step).is_ok() {
                len += step;
            }
        }
        filler
    })
}

//! Kills at seeded moments in each operation. The delays only spread them: any moment must do.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::Signal;
use sandfork::{Error, Result};

use crate::host::{Process, cgroups, children};
use crate::workload::{Operation, Workload, assert_typed, operations};
use crate::{again, builder, dice, eventually, promptly, setting, sh};

/// Set for an embedder that is to be killed: an operation, a colon, and the workload's directory.
/// If it is empty, the embedder only starts.
const DOOMED: &str = "SANDFORK_TEST_DOOMED";

/// No signal kills a guest's process 1, so this overwrites its code.
const CRASH_AGENT: &str = "set -- $(grep -m 1 r-xp /proc/1/maps | tr - ' ')
    dd if=/dev/zero of=/proc/1/mem bs=4096 seek=$((0x$1 >> 12)) count=$(((0x$2 - 0x$1) >> 12))";

fn rounds(few: usize) -> impl Iterator<Item = &'static Operation> {
    (0..setting("SANDFORK_TEST_ROUNDS").unwrap_or(1)).flat_map(move |_| operations(few))
}

fn time((name, operation): &Operation, workload: &Workload) -> Duration {
    let began = Instant::now();
    operation(workload).unwrap_or_else(|error| panic!("{name}: {error}"));
    began.elapsed()
}

fn part_of(whole: Duration, roll: &mut impl FnMut(usize) -> usize) -> Duration {
    whole * roll(1000).try_into().unwrap() / 1000
}

pub fn a_killed_machine_or_spawner_costs_only_its_sandboxes() -> Result<()> {
    let (directory, mut roll) = (tempfile::tempdir().unwrap(), dice());
    let machines = || children(Process::spawner().id).into_iter().filter(Process::is_machine);
    let bystander = builder().create()?;
    let spared: Vec<_> = machines().map(|machine| machine.id).collect();
    let mut workload = Workload::new(directory.path())?;
    workload.save()?;

    let mut delays = Vec::new();
    for operation in rounds(3) {
        let length = time(operation, &workload);
        interrupt(operation, &workload, part_of(length, &mut roll), || {
            kill(machines().filter(|machine| !spared.contains(&machine.id)).collect());
        });
        workload.renew()?;
        delays.push((operation, part_of(length, &mut roll)));
    }
    assert_eq!(sh(&bystander, "echo alive"), "alive");

    for (operation, delay) in delays {
        interrupt(operation, &workload, delay, || kill(vec![Process::spawner()]));
        workload.renew()?;
    }
    workload.finish()
}

pub fn a_crashed_guest_agent_costs_only_its_sandbox() -> Result<()> {
    let (directory, mut roll) = (tempfile::tempdir().unwrap(), dice());
    let bystander = builder().create()?;
    let mut workload = Workload::new(directory.path())?;
    workload.save()?;

    // Those two would undo or hold up the command that crashes it.
    for operation in rounds(3).filter(|(name, _)| !["rollback", "pause"].contains(name)) {
        let delay = part_of(time(operation, &workload), &mut roll);
        interrupt(operation, &workload, delay, || {
            let lost = promptly("the crash", || workload.sandbox.shell(CRASH_AGENT).run());
            assert!(matches!(lost, Err(Error::Lost { .. })), "{}: {lost:?}", operation.0);
        });
        workload.renew()?;
    }
    assert_eq!(sh(&bystander, "echo alive"), "alive");
    workload.finish()
}

fn kill(victims: Vec<Process>) {
    victims.iter().for_each(|victim| victim.signal(Signal::KILL));
    eventually("they have ended", || victims.iter().all(Process::has_ended));
}

/// Repeats an operation until `fault` has returned.
fn interrupt(
    (name, operation): &Operation,
    workload: &Workload,
    delay: Duration,
    fault: impl FnOnce() + Send,
) {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(delay);
            fault();
            is_over.store(true, Ordering::Relaxed);
        });
        while !is_over.load(Ordering::Relaxed) {
            assert_typed(name, promptly(name, || operation(workload)));
        }
    });
}

pub fn a_killed_embedder_loses_nothing_and_is_swept_up() -> Result<()> {
    if let Ok(task) = env::var(DOOMED) {
        return work_until_killed(&task);
    }
    let (directory, mut roll) = (tempfile::tempdir().unwrap(), dice());
    let mut abandoned = Vec::new();
    // The first saves, so that there is something for the rest to open.
    let saving = operations(4).iter().find(|(name, _)| *name == "save");
    for (round, (name, _)) in saving.into_iter().chain(rounds(1)).enumerate() {
        let mut embedder = again();
        embedder.env(DOOMED, format!("{name}:{}", directory.path().display()));
        let mut embedder = embedder.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(embedder.stdout.take().unwrap()).lines().next();
        let length = Duration::from_nanos(line.expect("it has failed").unwrap().parse().unwrap());
        let spawner = Process::spawner_of(embedder.id());
        let scratch = spawner.scratch();
        thread::sleep(part_of(length, &mut roll));

        // Every other time, as in a power cut, the spawner has no chance to clean up.
        let both = round % 2 == 0;
        both.then(|| spawner.signal(Signal::STOP));
        let jobs = children(spawner.id);
        embedder.kill().unwrap();
        assert_eq!(embedder.wait().unwrap().code(), None, "{name} has failed");
        both.then(|| spawner.signal(Signal::KILL));
        eventually("no process is left", || jobs.iter().chain([&spawner]).all(Process::has_ended));
        assert!(both || (!scratch.exists() && cgroups(&scratch).is_empty()), "after {name}");
        abandoned.push(scratch);
    }

    // Another case's spawner may begin on one, and be killed in its turn.
    let is_swept = |scratch: &PathBuf| !scratch.exists() && cgroups(scratch).is_empty();
    eventually("the next start sweeps up", || {
        abandoned.iter().all(is_swept) || !again().env(DOOMED, "").status().unwrap().success()
    });
    assert!(abandoned.iter().all(is_swept));
    Workload::new(directory.path())?.finish()
}

fn work_until_killed(task: &str) -> Result<()> {
    let Some((name, directory)) = task.split_once(':') else {
        return builder().create()?.exec(["sleep", "0.05"]).run().map(drop);
    };
    let operation = operations(4).iter().find(|(known, _)| *known == name).unwrap();
    let workload = Workload::new(directory.as_ref())?;
    println!("{}", time(operation, &workload).as_nanos());
    let began = Instant::now();
    while began.elapsed() < crate::PATIENCE {
        operation.1(&workload)?;
    }
    Ok(())
}

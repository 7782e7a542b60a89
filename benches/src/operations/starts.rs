//! A first create, and a create beside the container runtimes.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{Advice, fadvise};
use serde_json::{Value, json};

use crate::Options;
use crate::host::{is_root, settle};
use crate::ours::TRUE;
use crate::process::{self, run_command};
use crate::report::Measurement;
use crate::sampling::{Sampler, latency_until, median, settled};
use crate::tables::{Row, Table, Target};

pub fn rows(table: Table) -> Vec<Row> {
    let row = |name, method, measure| Row { name, method, target: Target::Unset, measure };
    let mut rows = vec![
        row(
            "first-create",
            "`sandfork run -- true` with an empty state directory; the peer is the next run",
            |o| beside_next_run(o, |_, _| Ok(())),
        ),
        row(
            "uncached-create",
            "the same with the state of an earlier run, which like the command is only on the disk",
            |o| beside_next_run(o, forget_a_run),
        ),
    ];
    if !table.is_microvm() {
        rows.extend([
            row("create-runc", "create from a full pool, then `true`; the peer is runc", |o| {
                beside_runtime(o, "runc", &[])
            }),
            row("create-gvisor", "the same; the peer is gVisor", |o| {
                let rootless = format!("--rootless={}", !is_root());
                beside_runtime(o, "runsc", &["--network=none", "--ignore-cgroups", &rootless])
            }),
        ]);
    }
    rows
}

/// With no warm-up, and one sample if emulated, where each takes a boot.
fn beside_next_run(
    options: &Options,
    prepare: fn(&mut Sampler, [&Path; 2]) -> Result<()>,
) -> Result<Measurement> {
    let count = if options.is_emulated() { 1 } else { options.count(10) };
    let (mut first, mut next) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let state = tempfile::tempdir_in(&options.assets)?;
        let program = options.assets.join("sandfork");
        let mut command = Command::new(&program);
        command.arg("run").args(options.subject().flags()).args(["--", TRUE]);
        command.env("SANDFORK_HOME", state.path());
        let mut run = settled(run_command(command));
        prepare(&mut run, [&program, state.path()])?;
        first.push(run()?);
        next.push(run()?);
    }
    let (ours, peer) = (median(first), Some(median(next)));
    Ok(Measurement { count, ours, peer, peak_mib: None, remark: None })
}

/// As near to a reboot as an ordinary user comes: names and the host's libraries stay cached.
fn forget_a_run(run: &mut Sampler, paths: [&Path; 2]) -> Result<()> {
    run()?;
    settle()?;
    Ok(paths.into_iter().try_for_each(evict)?)
}

fn evict(path: &Path) -> io::Result<()> {
    let kind = path.symlink_metadata()?.file_type();
    if kind.is_dir() {
        for entry in fs::read_dir(path)? {
            match evict(&entry?.path()) {
                // The last run's spawner is still removing its scratch files.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                evicted => evicted?,
            }
        }
    } else if kind.is_file() {
        let file = File::open(path)?;
        // A dirty page would stay.
        file.sync_data()?;
        fadvise(file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

fn beside_runtime(options: &Options, program: &str, flags: &[&str]) -> Result<Measurement> {
    let peer = runtime(options, program, flags).and_then(|mut peer| peer().map(|_| settled(peer)));
    let remark = peer.as_ref().err().map(|error| format!("{program} does not run here: {error:#}"));
    let ours = settled(options.subject().create());
    let measured = latency_until(|taken, spent| options.is_enough(taken, spent), ours, peer.ok())?;
    Ok(Measurement { remark, ..measured })
}

/// `true` on busybox, from start to exit, with the runtime's own default settings.
fn runtime(options: &Options, program: &str, flags: &[&str]) -> Result<Sampler> {
    const NAME: &str = "sandfork-bench";
    let bundle = tempfile::tempdir_in(&options.assets)?;
    let rootfs = bundle.path().join("rootfs");
    let mut copy = Command::new("cp");
    copy.arg("-r").args([&options.assets.join("busybox"), &rootfs]);
    run_command(copy)()?;

    let rootless = (program == "runc" && !is_root()).then_some("--rootless");
    let made = Command::new(program).arg("spec").args(rootless).current_dir(&bundle).status()?;
    ensure!(made.success(), "it cannot write its settings");
    let file = bundle.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
    config["process"]["args"] = json!([TRUE]);
    config["process"]["terminal"] = json!(false);
    // With cgroup v2 alone, runc would otherwise make its group beside ours, not beneath it.
    if let Some(own) = fs::read_to_string("/proc/self/cgroup")?.strip_prefix("0::") {
        config["linux"]["cgroupsPath"] = json!(format!("{}/{NAME}", own.trim()));
    }
    fs::write(file, config.to_string())?;

    let directory = bundle.path().display();
    let (state, place) = (format!("--root={directory}/state"), format!("--bundle={directory}"));
    let mut sampler = process::run(program, &[flags, &[&state, "run", &place, NAME]].concat());
    Ok(Box::new(move || {
        let _kept = &bundle;
        sampler()
    }))
}

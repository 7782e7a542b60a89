//! Searches and merges in a `copy` mount of 100,000 files. Making it takes most of a row's time.

use std::time::Duration;

use anyhow::Result;
use sandfork::SyncReport;

use super::Peer;
use super::list::checked;
use super::scene::Scene;
use crate::Options;
use crate::copies::FILES;
use crate::host::{peak_memory, settle};
use crate::report::Measurement;
use crate::sampling::latency_until;
use crate::tables::{Row, Target};

/// Adds a line to one file in every hundred.
const CHANGE: &str = "for file in */*/module_*50.py; do echo pass >> $file; done";

const FIND: Peer =
    Peer { before: "", command: "find tree -name *.py", check: "test $(wc -l < out) = 100000" };
const RIPGREP: Peer =
    Peer { before: "", command: "rg VALUE.=.7$ tree", check: "test $(wc -l < out) = 1" };
const COPY: Peer = Peer {
    before: "rm -rf copy",
    command: "cp -r --reflink=never tree/0 copy",
    check: "test $(find copy -type f | wc -l) = 1000",
};

pub fn rows() -> Vec<Row> {
    let row = |name, method, measure| Row { name, method, target: Target::Unset, measure };
    vec![
        row("repo-glob", "match all of a repository's 100,000 files; the peer is `find`", |o| {
            beside(o, 3, glob, FIND)
        }),
        row("repo-grep", "find one line in 100,000 files; the peer is ripgrep", |o| {
            beside(o, 3, grep, RIPGREP)
        }),
        row("repo-apply", "1,000 changed files of 100,000; the peer is `cp -r` of 1,000", |o| {
            beside(o, 2, apply, COPY)
        }),
        row("repo-pull", "the same from the host", |o| beside(o, 2, pull, COPY)),
    ]
}

fn beside(
    options: &Options,
    samples: u32,
    ours: fn(&Scene) -> Result<Duration>,
    peer: Peer,
) -> Result<Measurement> {
    let scene = Scene::with_repository(options)?;
    let measured = latency_until(
        |taken, _| taken == options.count(samples),
        || ours(&scene),
        Some(|| peer.sample(&scene.host)),
    )?;
    Ok(Measurement { peak_mib: Some(peak_memory(std::process::id())?), ..measured })
}

fn glob(scene: &Scene) -> Result<Duration> {
    let glob = scene.sandbox.files().glob("**/*.py").limit(FILES + 1);
    checked(|| glob.run(), |it| it.items.len() == FILES)
}

fn grep(scene: &Scene) -> Result<Duration> {
    checked(|| scene.sandbox.files().grep("VALUE.=.7$").run(), |it| it.items.len() == 1)
}

fn apply(scene: &Scene) -> Result<Duration> {
    scene.inside(CHANGE)?;
    settle()?;
    checked(|| scene.sandbox.apply().run(), |it| is_merged(scene, it))
}

fn pull(scene: &Scene) -> Result<Duration> {
    scene.host.run(&format!("cd tree; {CHANGE}"))?;
    settle()?;
    checked(|| scene.sandbox.pull().run(), |it| is_merged(scene, it))
}

/// Whether every change is reported, and both sides have the first.
fn is_merged(scene: &Scene, report: &SyncReport) -> bool {
    let inside = scene.sandbox.files().read("0/2/module_50.py").ok();
    let outside = std::fs::read(scene.host.path("tree/0/2/module_50.py")).ok();
    report.applied.len() == FILES / 100 && inside.is_some() && inside == outside
}

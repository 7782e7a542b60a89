//! A `copy` mount of a large repository, beside `git status` in it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::Options;
use crate::ours::TRUE;
use crate::process::run_command;
use crate::report::Measurement;
use crate::sampling::{latency, settled};
use crate::tables::{Row, Target};

pub const FILES: usize = 100_000;
const FILES_PER_DIRECTORY: usize = 20;
const DIRECTORIES_PER_PARENT: usize = 50;

pub fn row() -> Row {
    Row {
        name: "copy-mount",
        method: "`sandfork run --mount` and `true`, the whole process, on an unchanged repository \
                 of 100,000 files that it has seen before; the peer is `git status`",
        target: Target::TimesPeer(2.0),
        measure,
    }
}

fn measure(options: &Options) -> Result<Measurement> {
    let project = options.assets.join("repository");
    make_repository(&project)?;
    let mut ours = Command::new(options.assets.join("sandfork"));
    let mount = format!("{}:/workspace", project.display());
    ours.args(["run", "--backend", "namespace", "--mount", &mount, "--", TRUE]);
    let peer = git(&project, &["status"]);
    latency(options.count(20), settled(run_command(ours)), Some(settled(run_command(peer))))
}

/// `A/B/module_N.py`, with 1,000 files under each `A`.
pub fn make_tree(project: &Path) -> Result<()> {
    for number in 0..FILES {
        let directory = number / FILES_PER_DIRECTORY;
        let directory = project.join(format!("{}/{directory}", directory / DIRECTORIES_PER_PARENT));
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(format!("module_{number}.py")), format!("VALUE = {number}\n"))?;
    }
    Ok(())
}

fn make_repository(project: &Path) -> Result<()> {
    make_tree(project)?;
    // As in a clone, the objects are in one pack.
    for step in
        [&["init", "--initial-branch=main"][..], &["add", "."], &["commit", "-m", "First"], &["gc"]]
    {
        run_command(git(project, step))()?;
    }
    Ok(())
}

fn git(project: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    for setting in ["user.name=A", "user.email=a@example.org", "gc.auto=0"] {
        command.args(["-c", setting]);
    }
    command.args(arguments).current_dir(project).stdout(Stdio::null());
    command
}

//! The calls from Rust, and those of the command, which holds no sandbox between them.

use std::any::Any;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use sandfork::Snapshot;
use sandfork::blocking::Sandbox;

use super::{Client, FILE, HAS_FILE, PATTERN, TREE};
use crate::Options;
use crate::host::settle;
use crate::ours::{Subject, TRUE, run, shell};
use crate::process::run_command;
use crate::sampling::{at_once, timed};

pub struct Library {
    subject: Subject,
    sandbox: Sandbox,
    start: Snapshot,
}

impl Library {
    pub fn start(options: &Options) -> Result<Self> {
        let sandbox = options.subject().start()?;
        Ok(Self { subject: options.subject(), start: sandbox.snapshot()?, sandbox })
    }
}

impl Client for Library {
    fn shell(&mut self, script: &str) -> Result<()> {
        shell(&self.sandbox, script)
    }

    fn call(&mut self, name: &str, len: usize) -> Result<(Duration, usize)> {
        let (sandbox, files, bytes) = (&self.sandbox, self.sandbox.files(), vec![b'x'; len]);
        let answer = || run(sandbox, &[TRUE]).map(|()| 1);
        // What a call makes is dropped off the clock.
        let mut made = Vec::<Box<dyn Any>>::new();
        timed(|| match name {
            "create" => {
                made.push(Box::new(self.subject.start()?));
                Ok(1)
            }
            "exec" => answer(),
            "execs" => Ok(at_once(u32::try_from(len)?, answer)?.1.len()),
            "write" => Ok(files.write(FILE, &bytes).map(|()| len)?),
            "read" => Ok(files.read(FILE)?.len()),
            "list" => Ok(files.list(TREE)?.len()),
            "grep" => Ok(files.grep(PATTERN).path(TREE).run()?.items.len()),
            "snapshot" => {
                made.push(Box::new(sandbox.snapshot()?));
                answer()
            }
            "rollback" => {
                sandbox.rollback(&self.start)?;
                answer()
            }
            "fork" => {
                let child = sandbox.fork()?;
                run(&child, &HAS_FILE)?;
                made.push(Box::new(child));
                Ok(1)
            }
            "diff" => Ok(sandbox.diff().run()?.len()),
            _ => bail!("no call {name}"),
        })
    }

    fn embedder(&self) -> Option<u32> {
        Some(std::process::id())
    }
}

/// What it compares is prepared and saved through the library.
pub struct Cli {
    program: PathBuf,
    library: Library,
}

const SAVED: &str = "benchmark";

impl Cli {
    pub fn start(options: &Options) -> Result<Self> {
        Ok(Self { program: options.assets.join("sandfork"), library: Library::start(options)? })
    }
}

impl Client for Cli {
    fn shell(&mut self, script: &str) -> Result<()> {
        self.library.shell(script)?;
        self.library.sandbox.snapshot()?.save(SAVED).run()?;
        settle()
    }

    fn call(&mut self, name: &str, _: usize) -> Result<(Duration, usize)> {
        let mut command = Command::new(&self.program);
        if name == "create" {
            command.arg("run").args(self.library.subject.flags()).args(["--", TRUE]);
            return Ok((run_command(command)()?, 1));
        }
        command.args(["snapshot", name, SAVED, "--path", TREE]).stderr(Stdio::inherit());
        command.env("SANDFORK_BACKEND", self.library.subject.backend);
        let (elapsed, output) = timed(|| Ok(command.output()?))?;
        ensure!(output.status.success(), "{command:?} ended with {}", output.status);
        Ok((elapsed, str::from_utf8(&output.stdout)?.lines().count()))
    }

    fn embedder(&self) -> Option<u32> {
        None
    }
}

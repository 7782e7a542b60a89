//! Where an operation runs: a sandbox, and a directory of the host. Scripts find the size in `$n`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use sandfork::Mount;
use sandfork::blocking::Sandbox;
use tempfile::TempDir;

use super::Peer;
use crate::Options;
use crate::host::settle;
use crate::ours::{Subject, shell};
use crate::process::run_command;
use crate::sampling::Sampler;

pub struct Scene {
    pub subject: Subject,
    pub sandbox: Sandbox,
    pub size: usize,
    pub host: Host,
    pub assets: PathBuf,
    /// Whether this is the first sample, which is thrown away, and so may prepare the rest.
    pub is_first: bool,
    /// Sandboxes that last from one sample to the next.
    pub others: Vec<Sandbox>,
}

pub struct Host {
    directory: TempDir,
    size: u32,
}

impl Scene {
    pub fn new(options: &Options) -> Result<Self> {
        Self::around(options, options.subject().start()?, Host::new(options)?)
    }

    /// With the host's directory copied to the working directory.
    pub fn with_copy(options: &Options) -> Result<Self> {
        let host = Host::new(options)?;
        let mount = Mount::new(host.directory.path(), "/workspace");
        Self::around(options, options.subject().builder().mount(mount).create()?, host)
    }

    /// With a repository as the host's `tree`, which is copied to the working directory. It has no
    /// commit, since making one would take longer than the rest of a row.
    pub fn with_repository(options: &Options) -> Result<Self> {
        let host = Host::new(options)?;
        crate::copies::make_tree(&host.path("tree"))?;
        host.run("cd tree; git init -q; printf '%s\\n' '*.pyc' /build/ > .gitignore")?;
        // A search that read this would find its line twice.
        host.run("mkdir tree/build; echo VALUE = 7 > tree/build/log")?;
        let mount = Mount::new(host.path("tree"), "/workspace");
        Self::around(options, options.subject().builder().mount(mount).create()?, host)
    }

    /// With the host's programs on either backend.
    pub fn with_python(options: &Options) -> Result<Self> {
        let subject = Subject { template: "host".into(), ..options.subject() };
        Self::around(options, subject.start()?, Host::new(options)?)
    }

    fn around(options: &Options, sandbox: Sandbox, host: Host) -> Result<Self> {
        let (subject, assets) = (options.subject(), options.assets.clone());
        let size = host.size.try_into()?;
        Ok(Self { subject, sandbox, size, host, assets, is_first: true, others: Vec::new() })
    }

    pub fn inside(&self, script: &str) -> Result<()> {
        shell(&self.sandbox, &with_size(self.host.size, script))
    }

    /// Another sandbox, which has run `script`.
    pub fn another(&self, script: &str) -> Result<Sandbox> {
        let sandbox = self.subject.builder().create()?;
        shell(&sandbox, &with_size(self.host.size, script))?;
        Ok(sandbox)
    }
}

impl Host {
    /// It is on the file system that holds the sandbox's files too.
    fn new(options: &Options) -> Result<Self> {
        Ok(Self { directory: tempfile::tempdir_in(&options.assets)?, size: options.row().1 })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn run(&self, script: &str) -> Result<()> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &with_size(self.size, script)]).current_dir(&self.directory);
        ensure!(shell.status()?.success(), "`{script}` failed on the host");
        Ok(())
    }

    pub fn count(&self, directory: &str) -> Result<usize> {
        Ok(fs::read_dir(self.path(directory))?.count())
    }
}

impl Peer {
    pub fn sampler(self, options: &Options, input: &str) -> Result<Sampler> {
        let host = Host::new(options)?;
        host.run(input)?;
        Ok(Box::new(move || self.sample(&host)))
    }

    pub fn sample(self, host: &Host) -> Result<Duration> {
        host.run(self.before)?;
        let argv: Vec<_> = self.command.split(' ').collect();
        let mut command = Command::new(argv[0]);
        command.args(&argv[1..]).current_dir(&host.directory);
        command.stdout(File::create(host.path("out"))?);
        settle()?;
        let elapsed = run_command(command)()?;
        host.run(self.check).map(|()| elapsed)
    }
}

fn with_size(size: u32, script: &str) -> String {
    format!("set -e; n={size}; {script}")
}

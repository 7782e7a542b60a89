//! Every kind of operation, on data whose wholeness can be checked afterwards.

use std::fs;
use std::path::{Path, PathBuf};

use sandfork::blocking::{Sandbox, snapshot};
use sandfork::{Mount, Result, Snapshot};

use crate::{builder, is_emulated, sh};

const LEN: usize = 100_000;

pub type Operation = (&'static str, fn(&Workload) -> Result<()>);

/// Each can be repeated. The first few do the most outside the agent.
const OPERATIONS: &[Operation] = &[
    ("fork", |it| it.sandbox.fork()?.exec(["true"]).run()?.check().map(drop)),
    ("rollback", |it| it.sandbox.rollback(&it.start)),
    ("snapshot", |it| it.change().and_then(|()| it.sandbox.snapshot()).map(drop)),
    ("save", |it| it.change().and_then(|()| it.save())),
    ("exec", |it| it.sandbox.exec(["cat", "data"]).run().map(drop)),
    ("create", |_| builder().create()?.exec(["true"]).run().map(drop)),
    ("busy snapshot", |it| {
        let process = it.sandbox.exec(["cat"]).spawn_blocking()?;
        it.change().and_then(|()| it.sandbox.snapshot()).and(process.kill())
    }),
    ("open", |it| it.open()?.exec(["true"]).run().map(drop)),
    ("read", |it| it.sandbox.files().read("data").map(drop)),
    ("upload", |it| it.sandbox.files().upload(&it.project, "/tmp/tree")),
    ("download", |it| it.sandbox.files().download("data", it.project.with_file_name("taken"))),
    ("search", |it| it.sandbox.files().glob("*").run().map(drop)),
    ("diff", |it| it.change().and_then(|()| it.sandbox.diff().run()).map(drop)),
    ("apply", |it| it.change().and_then(|()| it.sandbox.apply().run()).map(drop)),
    ("pull", |it| it.sandbox.pull().run().map(drop)),
    ("pause", |it| it.sandbox.pause().and(it.sandbox.metrics()).and(it.sandbox.resume())),
];

/// All of them, or on an emulated host the first `few`.
pub fn operations(few: usize) -> &'static [Operation] {
    let has_time = !is_emulated() || crate::setting("SANDFORK_TEST_ROUNDS").is_some();
    if has_time { OPERATIONS } else { &OPERATIONS[..few] }
}

pub fn operation(name: &str) -> &'static Operation {
    OPERATIONS.iter().find(|(known, _)| *known == name).expect("no such operation")
}

/// A sandbox with a copy of `project`. Wherever a `data` is, it is one letter, [`LEN`] times.
pub struct Workload {
    pub sandbox: Sandbox,
    start: Snapshot,
    project: PathBuf,
    /// What it is saved as.
    name: String,
}

impl Workload {
    /// Makes the project in `directory`, unless it is there.
    pub fn new(directory: &Path) -> Result<Self> {
        let project = directory.join("project");
        if fs::create_dir(&project).is_ok() {
            fs::write(project.join("data"), [b'a'; LEN]).unwrap();
        }
        let sandbox = builder().mount(Mount::new(&project, "/workspace")).create()?;
        let name = format!("test{}", directory.file_name().unwrap().display()).to_lowercase();
        Ok(Self { start: sandbox.snapshot()?, sandbox, project, name })
    }

    /// Takes a new sandbox from the first snapshot, which no fault may harm.
    pub fn renew(&mut self) -> Result<()> {
        self.sandbox = Sandbox::builder_from(&self.start).pool(0).create()?;
        assert_whole(&self.sandbox.files().read("data")?);
        Ok(())
    }

    fn change(&self) -> Result<()> {
        let letter = self.sandbox.files().read("data")?.first().map_or(b'a', |it| it ^ 2);
        self.sandbox.files().write("/tmp/next", [letter; LEN])?;
        self.sandbox.files().rename("/tmp/next", "data")
    }

    pub fn save(&self) -> Result<()> {
        self.sandbox.snapshot()?.save(&self.name).files_only(true).run().map(drop)
    }

    fn open(&self) -> Result<Sandbox> {
        let mount = Mount::new(&self.project, "/workspace");
        Sandbox::builder(format!("snapshot:{}", self.name)).mount(mount).pool(0).create()
    }

    /// Checks the host's file, and what has been saved.
    pub fn check(&self) -> Result<()> {
        assert_whole(&fs::read(self.project.join("data")).unwrap());
        assert_whole(sh(&self.open()?, "cat data").as_bytes());
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.check().and_then(|()| snapshot::remove(self.name)).map(drop)
    }
}

#[track_caller]
fn assert_whole(data: &[u8]) {
    assert!(data.len() == LEN && data.iter().all(|&letter| letter == data[0]), "it is torn");
}

/// Checks that a failure is told as the end of the sandbox or of its work, or as the host's fault.
#[track_caller]
pub fn assert_typed(name: &str, outcome: Result<()>) {
    if let Err(error) = outcome {
        assert!(
            ["LOST", "HOST", "FILE", "SPAWN", "COMMAND"].contains(&error.code()),
            "{name}: {error:?}"
        );
    }
}

//! The tools that run commands.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use rmcp::schemars::{self, JsonSchema};
use sandfork::{Output, Sandbox};
use serde::Deserialize;

use super::excerpt::{Excerpt, with_note};
use super::fleet::Fleet;
use super::machine::Machine;
use super::tool::{Answer, Effect, Tool};
use crate::{lock, network};

/// Runs `$1` with both its streams on one pipe, which keeps their order.
const BEST_SHELL: &str =
    r#"exec 2>&1; command -v bash >/dev/null && exec bash -c -- "$1"; exec /bin/sh -c -- "$1""#;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_BACKGROUND: usize = 16;
const MAX_DENIALS: usize = 5;

/// Run a shell command in the sandbox, and return its output and how it ended. Each call has a new
/// shell: bash if there is one, else sh. Long output loses its middle, so redirect it to a file to
/// keep it all. Use `background` for servers and long jobs.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    command: String,
    /// The directory to run it in.
    cwd: Option<String>,
    /// Kill it after this long. Default: 120, or never in the background.
    timeout_seconds: Option<f64>,
    /// Return at once, with a pid for the `process` tool.
    background: Option<bool>,
}

impl Tool for Exec {
    const NAME: &str = "exec";
    const EFFECT: Effect = Effect::Runs;

    async fn call(self, fleet: &Fleet, machine: &Machine) -> Answer {
        let mut exec = machine.sandbox.exec(["/bin/sh", "-c", BEST_SHELL, "sh", &self.command]);
        if let Some(directory) = &self.cwd {
            exec = exec.cwd(directory);
        }
        let timeout = self.timeout_seconds.map(seconds).transpose()?;
        if self.background == Some(true) {
            let pid =
                machine.background.add(timeout.into_iter().fold(exec, sandfork::Exec::timeout));
            return Ok(format!("Started in the background, with pid {}.", pid.await?));
        }
        let exec = exec.timeout(timeout.unwrap_or(DEFAULT_TIMEOUT).min(fleet.options.timeout));
        let mut excerpt = Excerpt::default();
        let ended = exec.stream(tokio::io::empty(), &mut excerpt, tokio::io::sink()).await?;
        let text = conclude(excerpt.to_string(), &ended);
        if ended.success() {
            return Ok(text);
        }
        let missed = network::explain_if_missed(&machine.sandbox, &[self.command.into()]).await;
        Ok(missed.into_iter().map(for_the_user).fold(text, with_note))
    }
}

/// Check on a background command: return what it has written since the last check, and whether it
/// has ended. It can first be sent input, killed, or waited for.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Process {
    /// As `exec` returned it.
    pid: u32,
    /// Text for its standard input.
    input: Option<String>,
    /// Kill it, and all that it started.
    kill: Option<bool>,
    /// Wait up to this long for it to end.
    wait_seconds: Option<f64>,
}

impl Tool for Process {
    const NAME: &str = "process";
    const EFFECT: Effect = Effect::Runs;

    async fn call(self, fleet: &Fleet, machine: &Machine) -> Answer {
        let (job, longest) =
            (machine.background.find(&machine.sandbox, self.pid).await?, fleet.options.timeout);
        let mut wait = self.wait_seconds.map(seconds).transpose()?.unwrap_or_default().min(longest);
        if let Some(input) = self.input {
            let written = tokio::time::timeout(longest, job.process.write(input)).await;
            written.or(Err("it does not read its input"))??;
        }
        if self.kill == Some(true) {
            job.process.kill().await?;
            wait = longest;
        }
        let is_over = tokio::time::timeout(wait, job.drained.clone()).await.is_ok();
        let text = std::mem::take(&mut *lock(&job.unread)).to_string();
        match is_over {
            true => Ok(conclude(text, &job.process.wait().await?)),
            false => Ok(with_note(text, "still running")),
        }
    }
}

/// A sandbox's background commands, by pid.
#[derive(Default)]
pub struct Background(tokio::sync::Mutex<BTreeMap<u32, Job>>);

#[derive(Clone)]
struct Job {
    process: sandfork::Process,
    unread: Arc<Mutex<Excerpt>>,
    /// Ready once all its output is in.
    drained: Shared<BoxFuture<'static, ()>>,
}

impl Background {
    /// After a rollback, their pids are from a time that no longer happened.
    pub async fn clear(&self) {
        self.0.lock().await.clear();
    }

    async fn add(&self, exec: sandfork::Exec<'_>) -> Answer<u32> {
        let jobs = &mut *self.0.lock().await;
        make_room(jobs)?;
        let process = exec.spawn().await?;
        let pid = process.pid();
        jobs.insert(pid, Job::follow(process));
        Ok(pid)
    }

    /// A microVM's processes are also in its forks, and come back with a rollback.
    async fn find(&self, sandbox: &Sandbox, pid: u32) -> Answer<Job> {
        let jobs = &mut *self.0.lock().await;
        if !jobs.contains_key(&pid) {
            let process = sandbox.attach(pid).await?;
            make_room(jobs)?;
            jobs.insert(pid, Job::follow(process));
        }
        Ok(jobs[&pid].clone())
    }
}

fn make_room(jobs: &mut BTreeMap<u32, Job>) -> Answer<()> {
    if jobs.len() >= MAX_BACKGROUND {
        let ended = jobs.iter().find(|(_, job)| job.drained.peek().is_some());
        let full = || format!("no more may run in the background; kill one of {:?}", jobs.keys());
        let pid = *ended.ok_or_else(full)?.0;
        jobs.remove(&pid);
    }
    Ok(())
}

impl Job {
    /// Reads all the while, so that the command never waits for the model.
    fn follow(process: sandfork::Process) -> Self {
        let (output, unread) = (process.output(), Arc::<Mutex<Excerpt>>::default());
        let excerpt = Arc::clone(&unread);
        let drain = async move {
            while let Ok(Some(chunk)) = output.read().await {
                lock(&excerpt).push(&chunk.data);
            }
        };
        let drained = drain.boxed().shared();
        tokio::spawn(drained.clone());
        Self { process, unread, drained }
    }
}

fn seconds(value: f64) -> Answer<Duration> {
    Ok(Duration::try_from_secs_f64(value).or(Err(format!("{value} is no number of seconds")))?)
}

/// Says beneath a command's output how it ended, and what the network refused it.
fn conclude(output: String, ended: &Output) -> String {
    let ending = match ended.signal {
        _ if ended.timed_out => "timed out".into(),
        _ if ended.oom_killed => "ran out of memory".into(),
        _ if ended.disk_killed => "ran out of disk".into(),
        Some(signal) => format!("ended by signal {signal}"),
        None => format!("exit code {}", ended.exit_code.unwrap_or_default()),
    };
    let denials = ended.denied.iter().take(MAX_DENIALS).map(network::explain_denied);
    denials.map(for_the_user).fold(with_note(output, ending), with_note)
}

fn for_the_user(refusal: String) -> String {
    format!("{refusal} (only the user can change the options of `sandfork mcp`)")
}

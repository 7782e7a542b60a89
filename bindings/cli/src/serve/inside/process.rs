//! The service `process.Process`: commands and terminals.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::{StreamExt, stream};
use rustix::process::Signal;
use sandfork::{Output, Process, TerminalSize};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::access::Access;
use super::rpc::{self, Messages, Opening};
use crate::lock;
use crate::serve::failure::{Failure, Result};
use crate::serve::fleet::{Command, Machine, Program};
use crate::serve::input::Input;

const MAX_COMMANDS: usize = 1024;
/// For the arguments and variables of them all, which are kept for [`list`].
const MAX_PROGRAMS_LEN: usize = 16 << 20;
const MAX_TAG_LEN: usize = 1024;
/// How long a kill waits, so that the process is gone when the call returns.
const DYING_TIME: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Start {
    process: Program,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Deserialize)]
struct Terminal {
    #[serde(default)]
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

/// The fields of all the calls on a process that has started.
#[derive(Deserialize)]
pub struct Call {
    process: Selector,
    pty: Option<Terminal>,
    input: Option<Keys>,
    signal: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    Pid(u32),
    Tag(String),
}

/// Base64, for either kind of process.
#[derive(Deserialize)]
struct Keys {
    #[serde(alias = "pty")]
    stdin: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InputEvent {
    Start { process: Selector },
    Data { input: Keys },
    Keepalive {},
}

/// As in E2B, the call's deadline kills the command, and a client that merely leaves does not.
pub async fn start(
    access: Access,
    headers: HeaderMap,
    Opening(Start { process: program, pty, tag, stdin }): Opening<Start>,
) -> Result<Response> {
    if tag.as_ref().is_some_and(|tag| tag.len() > MAX_TAG_LEN) {
        return Err(Failure::invalid(format_args!("a tag has up to {MAX_TAG_LEN} bytes")));
    }
    let machine = &access.machine;
    let place = machine.stream_place()?;
    make_room(machine, &program).await?;
    let cwd = access.resolve(program.cwd.clone().unwrap_or_default()).await?;
    let mut exec = machine.sandbox.exec([&program.cmd].into_iter().chain(&program.args)).cwd(cwd);
    exec = access.identity().into_iter().fold(exec, |exec, (name, value)| exec.env(name, value));
    exec = program.envs.iter().fold(exec, |exec, (name, value)| exec.env(name, value));
    if let Some(user) = &access.user {
        exec = exec.user(user);
    }
    if let Some(timeout) = rpc::timeout(&headers) {
        exec = exec.timeout(timeout);
    }
    match &pty {
        Some(terminal) => exec = exec.pty(terminal.size()),
        None if stdin == Some(false) => exec = exec.stdin([]),
        None => {}
    }
    let process = Arc::new(exec.spawn().await.map_err(|error| match error {
        sandfork::Error::File { .. } => Failure::invalid(error),
        _ => error.into(),
    })?);
    let (has_terminal, handle) = (pty.is_some(), Arc::downgrade(&process));
    lock(&machine.commands).insert(process.pid(), Command { program, tag, has_terminal, handle });
    Ok(follow(access.machine, place, process, has_terminal))
}

pub async fn connect(
    Access { machine, .. }: Access,
    Opening(call): Opening<Call>,
) -> Result<Response> {
    let place = machine.stream_place()?;
    let (pid, has_terminal, _) = call.process.look_up(&machine)?;
    let process = Arc::new(machine.sandbox.attach(pid).await?);
    let share = |command: &mut Command| command.handle = Arc::downgrade(&process);
    lock(&machine.commands).entry(pid).and_modify(share);
    Ok(follow(machine, place, process, has_terminal))
}

pub async fn list(Access { machine, .. }: Access) -> Result<Json<Value>> {
    forget_ended(&machine).await?;
    let describe = |(pid, Command { program, tag, .. }): (&u32, &Command)| json!({ "pid": pid, "tag": tag, "config": program });
    let processes: Value = lock(&machine.commands).iter().map(describe).collect();
    Ok(Json(json!({ "processes": processes })))
}

pub async fn resize(access: Access, Input(call): Input<Call>) -> Result<Json<Value>> {
    let process = call.process.handle(&access.machine).await?;
    if let Some(terminal) = call.pty {
        process.resize(terminal.size()).await?;
    }
    Ok(Json(json!({})))
}

pub async fn send_input(access: Access, Input(call): Input<Call>) -> Result<Json<Value>> {
    let keys = call.input.ok_or_else(|| Failure::invalid("the request has no input"))?;
    keys.send(&access.machine, &*call.process.handle(&access.machine).await?).await?;
    Ok(Json(json!({})))
}

pub async fn stream_input(Access { machine, .. }: Access, request: Request) -> Result<Response> {
    let (_place, mut messages) = (machine.stream_place()?, Messages::new(request));
    let Some(InputEvent::Start { process: selector }) = messages.next().await? else {
        return Err(Failure::invalid("the stream must begin by naming a process"));
    };
    selector.look_up(&machine)?;
    while let Some(event) = machine.while_running(messages.next()).await?? {
        if let InputEvent::Data { input } = event {
            input.send(&machine, &*selector.handle(&machine).await?).await?;
        }
    }
    Ok(rpc::respond_once(&json!({})))
}

pub async fn close_stdin(access: Access, Input(call): Input<Call>) -> Result<Json<Value>> {
    let process = call.process.handle(&access.machine).await?;
    access.machine.while_running(process.close_stdin()).await??;
    Ok(Json(json!({})))
}

/// It goes to the whole group, since a command is a shell whose children do the work.
pub async fn send_signal(access: Access, Input(call): Input<Call>) -> Result<Json<Value>> {
    let signal = match call.signal.unwrap_or_default() {
        signal if signal == "SIGNAL_SIGKILL" || signal == 9 => Signal::KILL,
        signal if signal == "SIGNAL_SIGTERM" || signal == 15 => Signal::TERM,
        _ => return Err(Failure::invalid("the signal must be SIGTERM or SIGKILL")),
    };
    let process = call.process.handle(&access.machine).await?;
    process.signal_group(signal.as_raw()).await?;
    if signal == Signal::KILL {
        let _ = tokio::time::timeout(DYING_TIME, process.wait()).await;
        // Its stream may be gone or behind, and a signal to an ended process would succeed.
        lock(&access.machine.commands).remove(&process.pid());
    }
    Ok(Json(json!({})))
}

/// Streams its output, and then how it ended.
fn follow(
    machine: Arc<Machine>,
    place: OwnedSemaphorePermit,
    process: Arc<Process>,
    has_terminal: bool,
) -> Response {
    let started = json!({ "start": { "pid": process.pid() } });
    let state = Some((process.output(), process, Arc::clone(&machine)));
    let rest = stream::try_unfold(state, move |state| async move {
        let Some((output, process, machine)) = state else { return Ok(None) };
        let Some(chunk) = output.read().await? else {
            let ended = process.wait().await?;
            lock(&machine.commands).remove(&process.pid());
            return ending(&ended).map(|event| Some((event, None)));
        };
        let name = if has_terminal { "pty" } else { chunk.stream.name() };
        let event = json!({ "data": { name: STANDARD.encode(chunk.data) } });
        Ok(Some((event, Some((output, process, machine)))))
    });
    let events = stream::iter([Ok(started)]).chain(rest);
    let messages = events.map(|event| event.map(|event| json!({ "event": event })));
    rpc::respond(machine, place, messages, json!({ "event": { "keepalive": {} } }))
}

fn ending(output: &Output) -> Result<Value> {
    let status = match (output.exit_code, output.signal.unwrap_or_default()) {
        _ if output.timed_out => {
            let message = "the command was killed at its timeout";
            return Err(Failure::new(StatusCode::GATEWAY_TIMEOUT, message));
        }
        _ if output.oom_killed => "out of memory".into(),
        _ if output.disk_killed => "out of disk space".into(),
        (Some(code), _) => format!("exit status {code}"),
        (None, signal) => format!("signal: {signal}"),
    };
    Ok(json!({ "end": {
        "exitCode": output.exit_code.unwrap_or(-1),
        "exited": output.exit_code.is_some(),
        "status": status,
        "error": (!output.success()).then_some(&status),
    } }))
}

async fn make_room(machine: &Machine, program: &Program) -> Result<()> {
    let check = || check_room(&lock(&machine.commands), program);
    if check().is_ok() {
        return Ok(());
    }
    forget_ended(machine).await?;
    check()
}

fn check_room(commands: &BTreeMap<u32, Command>, program: &Program) -> Result<()> {
    if commands.len() >= MAX_COMMANDS {
        return Err(Failure::at_limit(MAX_COMMANDS, "commands in a sandbox", "kill some"));
    }
    let kept: usize = commands.values().map(|command| footprint(&command.program)).sum();
    if kept + footprint(program) > MAX_PROGRAMS_LEN {
        let what = "bytes of arguments and variables in a sandbox";
        return Err(Failure::at_limit(MAX_PROGRAMS_LEN, what, "pass less, or kill some commands"));
    }
    Ok(())
}

/// The bytes that it takes to keep. Even an empty string takes some.
fn footprint(Program { cmd, args, envs, cwd }: &Program) -> usize {
    let texts = args.iter().chain(envs.keys()).chain(envs.values());
    let len: usize = texts.map(|text| size_of::<String>() + text.len()).sum();
    len + cmd.len() + cwd.as_ref().map_or(0, |cwd| cwd.as_os_str().len())
}

/// Forgets those that ended while no client was following them.
async fn forget_ended(machine: &Machine) -> Result<()> {
    let mut ended: HashSet<_> = lock(&machine.commands).keys().copied().collect();
    for process in machine.sandbox.processes().await?.iter().filter(|it| it.attachable) {
        ended.remove(&process.pid);
    }
    lock(&machine.commands).retain(|pid, _| !ended.contains(pid));
    Ok(())
}

impl Selector {
    /// Returns its id, whether it has a terminal, and a stream's handle.
    fn look_up(&self, machine: &Machine) -> Result<(u32, bool, Weak<Process>)> {
        let commands = lock(&machine.commands);
        let found = match self {
            Self::Pid(pid) => commands.get_key_value(pid),
            Self::Tag(tag) => commands.iter().rfind(|(_, it)| it.tag.as_ref() == Some(tag)),
        };
        let (&pid, command) = found.ok_or_else(|| match self {
            Self::Pid(pid) => Failure::not_found(format_args!("process {pid}")),
            Self::Tag(tag) => Failure::not_found(format_args!("a process tagged {tag:?}")),
        })?;
        Ok((pid, command.has_terminal, command.handle.clone()))
    }

    /// A stream's if there is one, since each new handle is first sent the latest output.
    async fn handle(&self, machine: &Machine) -> Result<Arc<Process>> {
        let (pid, _, shared) = self.look_up(machine)?;
        match shared.upgrade() {
            Some(process) => Ok(process),
            None => Ok(Arc::new(machine.sandbox.attach(pid).await?)),
        }
    }
}

impl Keys {
    async fn send(&self, machine: &Machine, process: &Process) -> Result<()> {
        let data =
            STANDARD.decode(&self.stdin).map_err(|_| Failure::invalid("input is not base64"))?;
        Ok(machine.while_running(process.write(data)).await??)
    }
}

impl Terminal {
    fn size(&self) -> TerminalSize {
        TerminalSize { rows: self.size.rows, columns: self.size.cols }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_of_a_sandbox_share_a_limit_on_their_bytes() {
        let half = "x".repeat(MAX_PROGRAMS_LEN / 2);
        let program = Program { args: vec![half.clone()], ..Program::default() };
        let command = Command { program, tag: None, has_terminal: false, handle: Weak::new() };
        let commands = BTreeMap::from([(1, command)]);
        let next = Program { envs: BTreeMap::from([("A".to_owned(), half)]), ..Program::default() };

        check_room(&BTreeMap::new(), &next).unwrap();
        check_room(&commands, &Program::default()).unwrap();
        assert_eq!(check_room(&commands, &next).unwrap_err().status, StatusCode::TOO_MANY_REQUESTS);
    }
}

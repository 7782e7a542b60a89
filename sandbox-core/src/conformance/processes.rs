//! Spawned processes and terminals.

use std::sync::Arc;
use std::time::Duration;

use sandfork_wire::WINDOW;
use sha2::{Digest, Sha256};

use super::{Need, Subject, eventually, noise, running, sh};
use crate::backend::SnapshotDepth::Memory;
use crate::background::{block_on, run};
use crate::blocking::{Process, Reader, Sandbox};
use crate::{Errno, Error, Result, Stream, TerminalSize};

super::suite![
    a_process_streams_and_takes_signals,
    a_process_waits_for_its_reader_and_for_nobody_else,
    a_detached_process_runs_on_and_can_be_attached,
    a_process_is_listed_while_it_changes_its_program: [Need::NativeSpeed],
    a_process_is_listed_after_its_first_thread_ends: [Need::Python, Need::NativeSpeed],
    a_process_dies_with_its_tree,
    a_process_streams_through_snapshots_until_a_rollback,
    a_process_in_a_snapshot_runs_in_forks_but_not_in_inspections: [Need::Snapshots(Memory)],
    a_terminal_has_keys_and_a_size,
    a_process_streams_in_bulk_and_keeps_its_last: [Need::NativeSpeed],
    a_process_takes_a_large_input_late: [Need::Python, Need::NativeSpeed],
];

fn spawn(sandbox: &Sandbox, script: &str) -> Result<Process> {
    sandbox.shell(script).spawn_blocking()
}

fn rest(reader: Reader) -> Result<Vec<u8>> {
    Ok(reader.map(|chunk| Ok(chunk?.data)).collect::<Result<Vec<_>>>()?.concat())
}

/// Reads at least up to `wanted`.
#[track_caller]
fn expect(reader: &Reader, wanted: &str) -> Result<()> {
    let mut seen = String::new();
    while !seen.contains(wanted) {
        let Some(chunk) = reader.read()? else { panic!("{wanted:?} is not in {seen:?}") };
        seen += &String::from_utf8_lossy(&chunk.data);
    }
    Ok(())
}

fn errno<T>(result: Result<T>) -> Option<Errno> {
    result.err().filter(|error| matches!(error, Error::Process { .. }))?.errno()
}

fn a_process_streams_and_takes_signals(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    let process = spawn(&sandbox, "echo $$; read a; echo $a >&2; cat; exit 3")?;
    let output = process.output();
    expect(&output, &format!("{}\n", process.pid()))?;
    assert_eq!(process.try_wait()?, None);
    assert_eq!(errno(process.resize(TerminalSize::default())), Some(Errno(libc::ENOTTY)));
    process.write("one\n")?;
    assert_eq!(
        output.read()?.map(|it| (it.stream, it.data)),
        Some((Stream::Stderr, b"one\n".into()))
    );
    process.write(b"\xff\0")?;
    process.close_stdin()?;
    assert_eq!(errno(process.write("late")), Some(Errno(libc::EPIPE)));
    assert_eq!((process.wait()?.exit_code, process.wait()?.exit_code), (Some(3), Some(3)));
    assert_eq!(rest(output)?, b"\xff\0");
    process.signal(libc::SIGTERM)?;

    let script = "trap 'echo caught' USR1; echo ready; while :; do sleep 0.1; done";
    let process = spawn(&sandbox, script)?;
    expect(&process.stdout(), "ready")?;
    process.signal(libc::SIGUSR1)?;
    expect(&process.stdout(), "caught")?;
    assert!(matches!(process.signal(65), Err(Error::InvalidArgument { .. })));
    process.signal(40)?;
    assert_eq!(process.wait()?.signal, Some(40));

    let deaf = spawn(&sandbox, "exec <&-; echo closed; exec tail -f /dev/null")?;
    expect(&deaf.stdout(), "closed")?;
    assert_eq!(errno(deaf.write(noise(2 * WINDOW as usize))), Some(Errno(libc::EPIPE)));

    let fed = sandbox.exec(["wc", "-c"]).stdin(noise(2 * WINDOW as usize)).spawn_blocking()?;
    fed.close_stdin()?;
    assert_eq!(String::from_utf8_lossy(&rest(fed.stdout())?).trim(), (2 * WINDOW).to_string());
    assert!(matches!(sandbox.exec(["absent"]).spawn_blocking(), Err(Error::Spawn { .. })));
    Ok(())
}

fn a_process_waits_for_its_reader_and_for_nobody_else(subject: &Subject) -> Result<()> {
    let (sandbox, data) = (subject.create()?, noise(3 * WINDOW as usize));
    let script = "echo first >&2; tee /dev/stderr; touch through";
    let process = sandbox.shell(script).stdin(data.clone()).max_output(1000).spawn_blocking()?;
    let stdout = process.stdout();
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| process.wait());
        sh(&sandbox, "sleep 0.3; test ! -e through");
        assert!(rest(stdout)? == data);
        let ended = waiter.join().expect("the waiter panicked")?;
        assert!(ended.success() && ended.truncated);
        Result::<()>::Ok(())
    })?;
    let stderr = rest(process.stderr())?;
    assert!(stderr.len() >= 1000 && data.ends_with(&stderr));

    // Its end is known even behind output that a reader has left lying.
    let process = sandbox.exec(["yes"]).max_output(1000).spawn_blocking()?;
    let stalled = process.stdout();
    expect(&stalled, "y\n")?;
    process.kill()?;
    let ended = process.wait()?;
    assert_eq!((ended.signal, ended.timed_out, ended.oom_killed), (Some(9), false, false));
    Ok(())
}

fn a_detached_process_runs_on_and_can_be_attached(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    assert_eq!(sandbox.processes()?, []);
    let script = "head -c 1000000 /dev/zero; echo last; tail -f /dev/null & : > wrote; read a; echo $a >&2; exit 7";
    let pid = sandbox.shell(script).max_output(0).spawn_blocking()?.pid();
    eventually(&sandbox, &format!("test -e wrote && {}", running("tail")));

    let [shell, child] = &sandbox.processes()?[..] else { panic!("{:?}", sandbox.processes()) };
    assert_eq!((shell.pid, shell.parent, shell.uid, shell.attachable), (pid, 1, 0, true));
    assert_eq!(shell.command, ["/bin/sh", "-c", "--", script]);
    assert_eq!((child.parent, child.attachable), (pid, false));
    assert_eq!(child.command, ["tail", "-f", "/dev/null"]);
    assert_eq!(errno(sandbox.attach(child.pid)), Some(Errno(libc::ESRCH)));

    let (first, second) = (sandbox.attach(pid)?, sandbox.attach(pid)?);
    second.write("typed\n")?;
    assert_eq!(first.wait()?.exit_code, Some(7));
    let recent = rest(first.stdout())?;
    assert!(recent.len() == 128 << 10 && recent.ends_with(b"\0last\n"));
    for process in [second, sandbox.attach(pid)?] {
        assert_eq!(rest(process.stderr())?, b"typed\n");
        assert_eq!(process.wait()?.exit_code, Some(7));
    }

    for _ in 0..32 {
        rest(sandbox.exec(["true"]).spawn_blocking()?.stdout())?;
    }
    assert_eq!(errno(sandbox.attach(pid)), Some(Errno(libc::ESRCH)));
    Ok(())
}

fn a_process_is_listed_while_it_changes_its_program(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    sh(&sandbox, r#"again='exec /bin/sh -c "$0" "$0"'; sh -c "$again" "$again" >/dev/null 2>&1 &"#);
    for _ in 0..500 {
        assert_eq!(sandbox.processes()?.len(), 1);
    }
    Ok(())
}

fn a_process_is_listed_after_its_first_thread_ends(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    let program = "import ctypes, threading, time
threading.Thread(target=time.sleep, args=[300]).start()
ctypes.CDLL(None).pthread_exit(0)";
    sh(&sandbox, &format!("python3 -c '{program}' >/dev/null 2>&1 & echo $! > pid"));
    eventually(&sandbox, "grep -q zombie /proc/$(cat pid)/status");
    let commands = Vec::from_iter(sandbox.processes()?.into_iter().map(|it| it.command));
    assert_eq!(commands, [["python3"]]);
    Ok(())
}

fn a_process_dies_with_its_tree(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    let no_sleep = format!("! {}", running("sleep"));
    let group = spawn(&sandbox, "sleep 300; :")?;
    eventually(&sandbox, &running("sleep"));
    group.signal_group(libc::SIGTERM)?;
    eventually(&sandbox, &no_sleep);

    let launcher = spawn(&sandbox, "setsid sleep 300 &")?;
    launcher.wait()?;
    eventually(&sandbox, &running("sleep"));
    launcher.kill()?;
    eventually(&sandbox, &no_sleep);

    let timed = sandbox.shell("sleep 300; :").timeout(Duration::from_millis(300));
    let pid = timed.spawn_blocking()?.pid();
    assert!(sandbox.attach(pid)?.wait()?.timed_out);
    eventually(&sandbox, &no_sleep);
    Ok(())
}

fn a_process_streams_through_snapshots_until_a_rollback(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    let process = sandbox.exec(["cat"]).pty(TerminalSize::default()).spawn_blocking()?;
    let (output, snapshot) = (process.stdout(), sandbox.snapshot()?);
    let fork = sandbox.fork()?;
    process.write("parent\n")?;
    expect(&output, "parent\r\nparent\r\n")?;

    sandbox.rollback(&snapshot)?;
    for result in
        [output.read().map(drop), process.wait().map(drop), process.write("x"), process.kill()]
    {
        assert!(matches!(result, Err(Error::RolledBack)), "{result:?}");
    }
    for copy in [fork, sandbox] {
        let pids: Vec<_> = copy.processes()?.iter().map(|process| process.pid).collect();
        if !snapshot.holds_memory() {
            assert!(pids.is_empty());
            continue;
        }
        assert_eq!(pids, [process.pid()]);
        let process = copy.attach(process.pid())?;
        process.write("copy\n")?;
        process.close_stdin()?;
        assert_eq!(rest(process.stdout())?, b"copy\r\ncopy\r\n");
    }
    Ok(())
}

fn a_process_in_a_snapshot_runs_in_forks_but_not_in_inspections(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    sh(&sandbox, "(until [ -e go ]; do sleep 0.01; done; : > ran) &");
    let snapshot = sandbox.snapshot()?;
    let (origin, saved) = (Arc::clone(snapshot.origin()), Arc::clone(snapshot.saved()));
    let inspection = block_on(run(crate::Sandbox::start_frozen(origin, Some(saved))))?.into();
    sh(&inspection, ": > go");
    for live in [sandbox.fork()?, sandbox] {
        sh(&live, ": > go");
        eventually(&live, "test -e ran");
    }
    sh(&inspection, "sleep 0.3; test ! -e ran");
    Ok(())
}

fn a_terminal_has_keys_and_a_size(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    let size = TerminalSize { rows: 30, columns: 100 };
    let script = "stty size; echo $TERM >&2; echo direct > /dev/tty; cat; head -c 20000 /dev/zero";
    let output = sandbox.shell(script).pty(size).run()?;
    assert!(
        output.text() == format!("30 100\r\nxterm-256color\r\ndirect\r\n{}", "\0".repeat(20000))
    );
    assert_eq!(sandbox.exec(["cat"]).pty(size).stdin("half").run()?.text(), "halfhalf");

    let shell = sandbox.exec(["sh", "-i"]).env("PS1", "ready>").pty(size).spawn_blocking()?;
    let screen = shell.stdout();
    expect(&screen, "ready>")?;
    shell.write("sleep 999\r")?;
    eventually(&sandbox, &running("sleep"));
    shell.write("\x03")?;
    expect(&screen, "\nready>")?;
    shell.resize(TerminalSize { rows: 41, columns: 133 })?;
    shell.write("stty size; exit 5\r")?;
    expect(&screen, "41 133")?;
    assert_eq!(shell.wait()?.exit_code, Some(5));
    Ok(())
}

fn a_process_streams_in_bulk_and_keeps_its_last(subject: &Subject) -> Result<()> {
    let (sandbox, block) = (subject.create()?, noise((1 << 20) + 1));
    sandbox.files().write("block", &block)?;
    let process = sandbox.exec(["cat"].iter().chain(&["block"; 32])).spawn_blocking()?;
    assert!(rest(process.stdout())? == block.repeat(32));
    assert!(rest(sandbox.attach(process.pid())?.stdout())? == block[block.len() - (128 << 10)..]);
    Ok(())
}

fn a_process_takes_a_large_input_late(subject: &Subject) -> Result<()> {
    let (sandbox, block, mut hash) = (subject.create()?, noise((1 << 20) + 1), Sha256::new());
    let process = spawn(&sandbox, "sleep 2; sha256sum")?;
    for _ in 0..256 {
        process.write(&block)?;
        hash.update(&block);
    }
    process.close_stdin()?;
    let hash: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    assert!(rest(process.stdout())?.starts_with(hash.as_bytes()));
    Ok(())
}

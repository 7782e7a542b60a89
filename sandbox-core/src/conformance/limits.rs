//! Each limit is enforced or refused, and says how.

use std::time::{Duration, Instant};

use super::files::assert_errno;
use super::{Need, Subject, eventually, noise, sh};
use crate::backend::{Isolation, Limit};
use crate::blocking::Sandbox;
use crate::{AppliedLimit, Builder, Enforcement, Error, Result};

/// It only keeps a failure from hanging.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

super::suite![
    impossible_and_unsupported_limits_are_refused,
    every_limit_has_a_default_and_is_reported,
    cpus_are_limited: [Need::Enforces(Limit::Cpus), Need::Debian, Need::NativeSpeed],
    processes_are_limited: [Need::Enforces(Limit::Processes)],
    memory_is_limited: [Need::Enforces(Limit::Memory)],
    memory_counts_once_whether_shared_or_unmapped:
        [Need::Enforces(Limit::Memory), Need::Python, Need::NativeSpeed],
    the_watchdog_stops_every_way_of_passing_the_disk_limit: [Need::Watches(Limit::Disk)],
    snapshots_do_not_renew_the_disk_limit: [Need::Watches(Limit::Disk), Need::Layers],
    a_memory_hog_dies_alone: [Need::Enforces(Limit::Memory), Need::DisposableHost],
    a_full_disk_says_so: [Need::Enforces(Limit::Disk), Need::DisposableHost],
];

pub(super) fn limited(subject: &Subject, limit: Limit, value: u32) -> Builder<Sandbox> {
    subject.builder().limit(limit, value).accept_watchdog(true).pool(0)
}

/// `None` if this host, for this user, refuses the limit by name.
fn create_unless_refused(subject: &Subject, limit: Limit, value: u32) -> Result<Option<Sandbox>> {
    match limited(subject, limit, value).accept_watchdog(false).create() {
        Err(Error::Unavailable { what, .. }) if what.contains(limit.name()) => Ok(None),
        created => created.map(Some),
    }
}

fn impossible_and_unsupported_limits_are_refused(subject: &Subject) -> Result<()> {
    for limit in Limit::ALL {
        let zero = limited(subject, limit, 0).create();
        assert!(
            matches!(zero, Err(Error::InvalidArgument { argument, .. }) if argument == limit.name())
        );
        if !subject.capabilities.limits.contains(&limit) {
            assert!(create_unless_refused(subject, limit, 64)?.is_none(), "{limit} was ignored");
        }
    }
    Ok(())
}

fn processes_are_limited(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Processes, 8).create()?;
    let script = "n=0; while [ $n -lt 20 ]; do sleep 300 & n=$((n + 1)); echo $n; done";
    for sandbox in [&sandbox.fork()?, &sandbox] {
        let started = sandbox.shell(script).run()?.text().lines().count();
        assert!((5..8).contains(&started), "{started} processes started");
    }
    Ok(())
}

fn every_limit_has_a_default_and_is_reported(subject: &Subject) -> Result<()> {
    let sandbox = subject.create()?;
    let defaults = sandbox.limits();
    for limit in Limit::ALL {
        let default = defaults.get(limit);
        let is_offered = subject.capabilities.limits.contains(&limit)
            || subject.watchdog_limits.contains(&limit);
        assert_eq!(default.enforcement != Enforcement::Absent, is_offered, "{limit}");
        let Some(value) = default.value else { continue };

        let named = create_unless_refused(subject, limit, value)?.map(|it| it.limits().get(limit));
        assert!(named.is_none_or(|it| it == AppliedLimit::hard(Some(value))), "{limit}");
        let accepted = limited(subject, limit, value).create()?.limits().get(limit);
        let watched = AppliedLimit { value: Some(value), enforcement: Enforcement::Watchdog };
        assert_eq!(accepted, named.unwrap_or(watched), "{limit}");
    }
    sandbox.rollback(&sandbox.snapshot()?)?;
    assert_eq!(sandbox.limits(), defaults);
    Ok(())
}

fn cpus_are_limited(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Cpus, 1).create()?;
    let started = Instant::now();
    let spinner = sh(&sandbox, "yes > /dev/null & yes > /dev/null & echo $!");
    if subject.capabilities.isolation == Isolation::VirtualMachine {
        assert_eq!(sh(&sandbox, "nproc"), "1");
    } else if sandbox.limits().cpus.enforcement == Enforcement::Watchdog {
        eventually(
            &sandbox,
            &format!("grep -x 'Cpus_allowed_list:.[0-9]*' /proc/{spinner}/status"),
        );
    } else {
        while sandbox.metrics()?.cpu_time < Duration::from_secs(1) {
            std::thread::sleep(Duration::from_millis(20));
        }
        // A busy host only makes it longer. Two periods' worth can be had at once.
        assert!(started.elapsed() > Duration::from_millis(700));
    }
    Ok(())
}

fn memory_is_limited(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Memory, 96).create()?;
    assert!(sandbox.shell("dd if=/dev/zero of=/dev/null count=1 bs=16M").run()?.success());
    // One buffer, a little over the limit: no host minds that much.
    let hog = sandbox.shell("dd if=/dev/zero of=/dev/null bs=128M").timeout(PATIENCE).run()?;
    // A guest's kernel knows that it has not that much, and refuses the allocation.
    let refused = subject.capabilities.isolation == Isolation::VirtualMachine;
    assert!(hog.oom_killed || (refused && hog.exit_code == Some(1)), "{hog:?}");
    Ok(())
}

fn memory_counts_once_whether_shared_or_unmapped(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Memory, 96).create()?;
    let python = |script: &str| {
        let script = format!("import ctypes, os, time\n{script}\ntime.sleep(300)");
        sandbox.exec(["/usr/bin/python3", "-c", &script]).timeout(PATIENCE)
    };
    // Each of four has all of it resident, and none is as large as what comes next.
    let _family =
        python("held = b'x' * (28 << 20); os.fork(); os.fork(); open(f'{os.getpid()}.up', 'w')")
            .spawn_blocking()?;
    let all_live = "set -- *.up; [ $# = 4 ] && for up; do kill -0 ${up%.up} || exit; done";
    eventually(&sandbox, all_live);

    if sandbox.limits().memory_mb.enforcement == Enforcement::Watchdog {
        let memfd = "fd = os.memfd_create('')\nfor _ in range(100): os.write(fd, bytes(1 << 20))";
        assert!(python(memfd).run()?.oom_killed);
        sh(&sandbox, all_live);

        let segments = "c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p
for _ in range(25):
    at = c.shmat(c.shmget(0, 4 << 20, 0o600), None, 0)
    ctypes.memset(at, 1, 4 << 20); c.shmdt(ctypes.c_void_p(at))
os._exit(0)";
        sh(&sandbox, "for up in *.up; do kill ${up%.up}; done");
        python(segments).run()?;
        eventually(
            &sandbox,
            "awk 'NR > 1 { rss += $15 } END { exit rss > 96 * 2^20 }' /proc/sysvipc/shm",
        );
    }
    Ok(())
}

fn a_memory_hog_dies_alone(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Memory, 96).create()?;
    let end = |script: &str| {
        let ended = sandbox.shell(script).timeout(PATIENCE).run();
        ended.map(|it| (it.exit_code, it.signal, it.oom_killed))
    };
    // With the ballast, the hog's one buffer is granted but cannot be kept.
    let hog = "dd if=/dev/zero of=/dev/null bs=68M";
    sh(&sandbox, "dd if=/dev/zero of=/dev/shm/ballast count=32 bs=1M");
    assert_eq!(end(&format!("exec {hog}"))?, (None, Some(9), true));
    assert_eq!(end(&format!("{hog}; exit"))?, (Some(137), None, true));
    sh(&sandbox, &format!("{hog}; :"));
    assert_eq!(end("kill -9 $$")?, (None, Some(9), false));
    assert_eq!(end("exit 137")?, (Some(137), None, false));
    // This is memory that no kill would give back.
    assert_eq!(end("exec dd if=/dev/zero of=/dev/shm/more bs=1M")?, (Some(1), None, false));
    assert_eq!(sh(&sandbox, "echo alive"), "alive");
    Ok(())
}

fn the_watchdog_stops_every_way_of_passing_the_disk_limit(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Disk, 16).create()?;
    let empty = sandbox.snapshot()?;
    let stopped = |script: &str| -> Result<()> {
        sandbox.rollback(&empty)?;
        let ended = sandbox.shell(format!("{script}; sleep 300")).timeout(PATIENCE).run()?;
        assert!(ended.disk_killed && !ended.oom_killed, "{script}: {ended:?}");
        Ok(())
    };
    stopped("dd if=/dev/zero of=/tmp/big bs=1M count=17")?;
    assert_eq!(sh(&sandbox, "rm /tmp/big; echo freed > file; cat file"), "freed");
    assert!(!sandbox.shell("kill -9 $$").run()?.disk_killed);
    stopped("exec 3> hidden; rm hidden; dd if=/dev/zero bs=1M count=17 >&3")?;
    stopped("for name in $(seq 1100); do : > $name; done")?;

    stopped("echo kept > a; fallocate -l 12M a; fallocate -l 12M b")?;
    assert_eq!(
        sh(&sandbox, "head -n 1 a; stat -c %s a; [ $(stat -c %b a) -lt 2048 ]"),
        "kept\n12582912"
    );
    for too_much in ["17M", "4100M"] {
        sh(&sandbox, &format!("fallocate -l {too_much} c 2>&1 | grep 'No space'"));
    }

    let (writer, deadline) = (sandbox.files().create("upload")?, Instant::now() + PATIENCE);
    let mut written = writer.write(vec![1; 17 << 20]);
    while written.is_ok() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
        written = writer.write(vec![1; 64 << 10]);
    }
    assert_errno(written, libc::ENOSPC);
    Ok(())
}

fn snapshots_do_not_renew_the_disk_limit(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Disk, 16).create()?;
    let write = |name: u32| sh(&sandbox, &format!("dd if=/dev/zero of=big{name} bs=1M count=12"));
    write(0);
    sandbox.snapshot()?;
    // The second is refused, unless other cases free as much of the disk meanwhile.
    let refused = (1..32).find_map(|name| {
        write(name);
        sandbox.snapshot().err().map(|refusal| (name, refusal))
    });
    let (last, refusal) = refused.expect("no snapshot was refused");
    assert_eq!(sh(&sandbox, &format!("stat -c %s big0 big{last}")), "12582912\n12582912");

    let assert_named = |refusal: Error| {
        let is_named = refusal.code() == "TOO_LARGE" && refusal.to_string().contains("disk_mb");
        assert!(is_named, "{refusal}");
    };
    assert_named(refusal);
    assert_named(sandbox.fork().unwrap_err());
    // With something running, a snapshot is a copy.
    let running = sandbox.exec(["cat"]).spawn_blocking()?;
    assert_named(sandbox.snapshot().unwrap_err());
    running.kill()?;
    running.wait()?;

    sh(&sandbox, "rm big*; echo kept > small");
    sandbox.snapshot()?;
    assert_eq!(sh(&sandbox.fork()?, "cat small"), "kept");
    Ok(())
}

fn a_full_disk_says_so(subject: &Subject) -> Result<()> {
    let sandbox = limited(subject, Limit::Disk, 16).create()?;
    let empty = sandbox.snapshot()?;
    assert_errno(sandbox.files().write("big", noise(17 << 20)), libc::ENOSPC);
    sandbox.rollback(&empty)?;
    sandbox.files().write("fits", noise(4 << 20))
}

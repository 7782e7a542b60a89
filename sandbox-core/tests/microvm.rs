//! What only the microVM backend has: a kernel, a disk, a machine's shape and a jailed monitor.

mod shares;
mod support;

use std::ffi::OsStr;
use std::fs;

use libtest_mimic::{Arguments, Trial};
use sandfork::blocking::Sandbox;
use sandfork::{Builder, Error, MicroVm, Result};

/// Leaves the disk as the only copy of what was written.
const FLUSH: &str = "sync && echo 3 > /proc/sys/vm/drop_caches";

type Case = fn() -> Result<()>;

macro_rules! cases {
    ($($case:path),* $(,)?) => { [$((stringify!($case), $case as Case)),*] };
}

fn main() {
    let cases = cases![
        any_snapshot_of_a_long_history_comes_back_from_disk,
        timers_and_the_monotonic_clock_resume,
        busy_cpus_and_high_memory_are_captured_at_one_instant,
        a_snapshot_of_another_shape_is_refused,
        the_default_limits_are_in_force,
        root_can_neither_lift_the_process_limit_nor_power_off,
        a_panic_loses_the_sandbox_but_not_its_snapshots,
        a_diff_sees_hard_links_and_not_beneath_mounts,
        the_monitor_is_jailed,
        a_bad_kernel_is_a_boot_error,
        shares::a_process_keeps_its_files_on_a_mount_across_restores,
        shares::a_busy_mount_is_captured_at_one_instant,
        shares::a_mount_is_an_ordinary_filesystem_for_any_user,
        shares::a_file_server_is_jailed_and_its_death_is_an_error,
        shares::the_host_template_runs_the_hosts_programs,
    ];
    let wanted = support::backends().iter().any(|backend| backend == "microvm");
    let trials = cases.into_iter().filter(|_| wanted);
    let trials = trials.map(|(name, case)| Trial::test(name, move || Ok(case()?)));
    // Cases change the environment and look at every child process.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit();
}

fn small() -> Builder<Sandbox> {
    let builder = Sandbox::builder(support::fixture("dir", "busybox")).backend(MicroVm);
    builder.cpus(1).memory_mb(64).disk_mb(64).max_processes(32).pool(0)
}

fn sh(sandbox: &Sandbox, script: &str) -> Result<String> {
    let output = sandbox.shell(script).run()?;
    assert_eq!(output.exit_code, Some(0), "{script}: {output:?}");
    Ok(output.text().trim().into())
}

fn any_snapshot_of_a_long_history_comes_back_from_disk() -> Result<()> {
    let sums = format!("{FLUSH} && cat /workspace/* | md5sum");
    let sandbox = small().create()?;
    let mut history = Vec::new();
    // Enough for layers to merge.
    for step in 0..20 {
        let write = format!("head -c 20000 /dev/urandom > /workspace/{}", step % 7);
        history.push((sh(&sandbox, &format!("{write} && {sums}"))?, sandbox.snapshot()?));
    }
    let other = small().create()?;
    sandbox.close();
    for step in [19, 0, 16, 15, 3, 17] {
        other.rollback(&history[step].1)?;
        assert_eq!(sh(&other, &sums)?, history[step].0, "step {step}");
        sh(&other, &format!("echo wrecked | tee /workspace/* && {FLUSH}"))?;
    }
    Ok(())
}

/// Here a template's hard links stay linked when one name is written, and root can mount.
fn a_diff_sees_hard_links_and_not_beneath_mounts() -> Result<()> {
    let root = tempfile::tempdir().unwrap();
    let at = |path| root.path().join(path);
    for directory in ["bin", "far/away", "covered"] {
        fs::create_dir_all(at(directory)).unwrap();
    }
    fs::copy(support::fixture("", "busybox/bin/busybox").split_off(1), at("bin/sh")).unwrap();
    std::os::unix::fs::symlink("sh", at("bin/mount")).unwrap();
    for (first, second) in [("written", "far/away/too"), ("untouched", "far/untouched")] {
        fs::write(at(first), "one").unwrap();
        fs::hard_link(at(first), at(second)).unwrap();
    }

    let builder = Sandbox::builder(format!("dir:{}", root.path().display())).backend(MicroVm);
    let sandbox = builder.cpus(1).memory_mb(64).disk_mb(64).pool(0).create()?;
    sh(
        &sandbox,
        "printf two > /written; echo > /covered/old
        mount -t tmpfs tmpfs /covered; echo > /covered/new",
    )?;
    let changed: Vec<_> = sandbox.diff().run()?.into_iter().map(|change| change.path).collect();
    assert_eq!(changed, ["/far/away/too", "/written"].map(std::path::Path::new));
    Ok(())
}

fn timers_and_the_monotonic_clock_resume() -> Result<()> {
    let uptime = |sandbox| -> Result<f64> {
        Ok(sh(sandbox, "cut -d ' ' -f 1 /proc/uptime")?.parse().unwrap())
    };
    let sandbox = small().create()?;
    sh(&sandbox, "mkfifo alarm; sleep 0.3; (sleep 1; echo rang > alarm) &")?;
    let before = uptime(&sandbox)?;
    let snapshot = sandbox.snapshot()?;
    assert_eq!(sh(&sandbox, "cat alarm")?, "rang");

    // A machine whose own clock is behind the snapshot's, then one whose clock is ahead.
    let fresh = small().create()?;
    for restored in [&fresh, &sandbox] {
        restored.rollback(&snapshot)?;
        assert!(uptime(restored)? >= before);
        assert_eq!(sh(restored, "cat alarm")?, "rang");
    }
    Ok(())
}

fn busy_cpus_and_high_memory_are_captured_at_one_instant() -> Result<()> {
    let sandbox = small().cpus(2).memory_mb(3200).create()?;
    assert_eq!(sh(&sandbox, "nproc")?, "2");
    let total = sh(&sandbox, "awk '/MemTotal/ { print $2 }' /proc/meminfo")?;
    assert!(total.parse::<u32>().unwrap() > 3 << 20, "{total} KiB");

    let compare_until_told = r#"for cpu in 1 2; do
        head -c 200000 /dev/urandom > /dev/shm/$cpu; mkfifo verdict$cpu
        taskset $cpu sh -c 'verdict=intact
            until [ -e stop ]; do cat /dev/shm/$0 | cmp -s - /dev/shm/$0 || verdict=torn; done
            echo $verdict > verdict$0' $cpu &
    done"#;
    sh(&sandbox, compare_until_told)?;
    for _ in 0..5 {
        let snapshot = sandbox.snapshot()?;
        sh(&sandbox, "rm /dev/shm/*")?;
        sandbox.rollback(&snapshot)?;
    }
    assert_eq!(sh(&sandbox, "touch stop; cat verdict1 verdict2")?, "intact\nintact");
    Ok(())
}

fn a_snapshot_of_another_shape_is_refused() -> Result<()> {
    let snapshot = small().cpus(2).memory_mb(3200).create()?.snapshot()?;
    let sandbox = small().create()?;
    let refusal = sandbox.rollback(&snapshot).unwrap_err();
    assert!(matches!(refusal, Error::SnapshotMismatch { .. }), "{refusal}");
    assert_eq!(sh(&sandbox, "nproc")?, "1");
    Ok(())
}

fn the_default_limits_are_in_force() -> Result<()> {
    // In the shape that the conformance suite has already booted.
    let builder = Sandbox::builder(support::fixture("dir", "busybox")).backend(MicroVm);
    let sandbox = builder.pool(0).create()?;
    let script = "nproc; cat /sys/fs/cgroup/pids.max; awk '/MemTotal/ { print $2 }' /proc/meminfo";
    let seen: Vec<u32> = sh(&sandbox, script)?.lines().map(|it| it.parse().unwrap()).collect();
    let limits = sandbox.limits();
    assert_eq!([Some(seen[0]), Some(seen[1])], [limits.cpus.value, limits.max_processes.value]);
    // The kernel keeps some for itself.
    let (total_kib, limit_kib) = (seen[2], limits.memory_mb.value.unwrap() << 10);
    assert!((limit_kib / 2..=limit_kib).contains(&total_kib), "{total_kib} KiB");
    Ok(())
}

fn root_can_neither_lift_the_process_limit_nor_power_off() -> Result<()> {
    let sandbox = small().create()?;
    sh(&sandbox, "! echo max > /sys/fs/cgroup/pids.max && ! poweroff -f")?;
    assert_eq!(sh(&sandbox, "cat /sys/fs/cgroup/pids.max")?, "32");
    Ok(())
}

fn a_panic_loses_the_sandbox_but_not_its_snapshots() -> Result<()> {
    let sandbox = small().create()?;
    sh(&sandbox, "echo kept > file")?;
    let snapshot = sandbox.snapshot()?;
    let panic = "echo 1 > /proc/sys/vm/panic_on_oom; dd if=/dev/zero of=/dev/null bs=48M count=1";
    let lost = sandbox.shell(format!("echo 1 > /proc/sys/vm/overcommit_memory; {panic}")).run();
    assert!(matches!(lost, Err(Error::Lost { .. })), "{lost:?}");

    let successor = small().create()?;
    successor.rollback(&snapshot)?;
    assert_eq!(sh(&successor, "cat file")?, "kept");
    Ok(())
}

fn children(process: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    lists.collect::<String>().split_whitespace().map(Into::into).collect()
}

fn assert_jailed(process: &str) {
    for thread in fs::read_dir(format!("/proc/{process}/task")).unwrap() {
        let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
        for line in ["Seccomp:\t2\n", "NoNewPrivs:\t1\n", "CapPrm:\t0000000000000000\n"] {
            assert!(status.contains(line), "{line} is not in {status}");
        }
    }
    let addresses = fs::read_to_string(format!("/proc/{process}/net/fib_trie")).unwrap();
    assert!(!addresses.contains("LOCAL"), "it has a network: {addresses}");
    // Of the rest, only root can see anything.
    if rustix::process::geteuid().is_root() {
        assert_eq!(fs::read_dir(format!("/proc/{process}/root")).unwrap().count(), 0);
        for name in ["mnt", "net", "ipc", "uts", "pid"] {
            let of = |process| fs::read_link(format!("/proc/{process}/ns/{name}")).unwrap();
            assert_ne!(of(process), of("self"));
        }
    }
}

fn the_monitor_is_jailed() -> Result<()> {
    let sandbox = small().create()?;
    sh(&sandbox, "true")?;
    // The spawner is our child, and its newest is this sandbox's monitor.
    let monitor = children("self").iter().flat_map(|spawner| children(spawner)).last().unwrap();
    assert_jailed(&monitor);
    let status = fs::read_to_string(format!("/proc/{monitor}/status")).unwrap();
    assert!(!status.contains("Uid:\t0\t"), "{status}");
    if rustix::process::geteuid().is_root() {
        for fd in fs::read_dir(format!("/proc/{monitor}/fd")).unwrap() {
            let file = fs::read_link(fd.unwrap().path()).unwrap().display().to_string();
            let nameless = !file.starts_with('/') || file.ends_with("(deleted)");
            assert!(nameless || file.ends_with("/null"), "it holds {file}");
        }
    }
    Ok(())
}

fn a_bad_kernel_is_a_boot_error() -> Result<()> {
    let good = sandfork::kernel::find()?;
    let mut without_overlayfs = fs::read(&good).unwrap();
    for at in memchr::memmem::find_iter(&without_overlayfs, b"overlay\0").collect::<Vec<_>>() {
        without_overlayfs[at] = b'x';
    }

    let directory = tempfile::tempdir().unwrap();
    for (name, kernel, expected) in [
        ("text", b"not a kernel".to_vec(), &["not an ELF vmlinux"][..]),
        ("program", sandfork::backend::agent_program().to_vec(), &["panicked or reset"]),
        ("panics", without_overlayfs, &["cannot mount overlay", "Kernel panic"]),
    ] {
        let path = directory.path().join(name);
        fs::write(&path, kernel).unwrap();
        use_kernel(path.as_os_str());
        let created = small().create();
        use_kernel(good.as_os_str());
        let Err(error @ Error::Boot { .. }) = created else { panic!("{name}: {created:?}") };
        assert!(expected.iter().all(|text| error.to_string().contains(text)), "{name}: {error}");
    }
    Ok(())
}

fn use_kernel(path: &OsStr) {
    // SAFETY: cases run one at a time, and the library reads variables only through `std::env`.
    unsafe { std::env::set_var("SANDFORK_KERNEL", path) };
}

//! Hosts that lack something: what still works there, and what the errors and `doctor` say.
//!
//! Each scenario runs in a child process, which stages its host in namespaces of its own.

mod support;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use libtest_mimic::{Arguments, Trial};
use rustix::mount::MountFlags;
use rustix::process::{DumpableBehavior, Gid, Uid, getegid, geteuid};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};
use sandfork::blocking::Sandbox;
use sandfork::{Builder, Check, Enforcement, Error, MicroVm, Namespace};
use support::fixture;

const SCENARIO: &str = "SANDFORK_TEST_SCENARIO";
const NOBODY: u32 = 65_534;

#[derive(Clone, Copy)]
enum Needs {
    Namespaces,
    Kvm,
    /// Root, at full speed.
    NativeRoot,
    /// Root, on a disposable host with cgroup version 2.
    DisposableRoot,
}

macro_rules! scenarios {
    ($($needs:ident: $test:ident),* $(,)?) => { &[$((stringify!($test), Needs::$needs, $test)),*] };
}

const SCENARIOS: &[(&str, Needs, fn())] = scenarios![
    Namespaces: a_sysctl_that_forbids_user_namespaces_is_named,
    Namespaces: dockers_filter_is_named,
    Namespaces: apparmors_rule_is_named,
    Namespaces: an_old_kernel_is_named,
    Namespaces: state_on_overlayfs_works_from_other_scratch_space,
    Namespaces: with_no_scratch_space_sandfork_home_is_named,
    Namespaces: state_without_extended_attributes_is_named,
    Namespaces: without_cgroups_only_the_process_limit_is_hard,
    NativeRoot: a_crowd_takes_no_more_cgroups_than_it_names,
    DisposableRoot: defaults_are_hard_in_a_delegated_cgroup,
    DisposableRoot: defaults_are_watched_in_a_cgroup_that_is_not_delegated,
    Kvm: a_microvm_works_without_user_namespaces_and_says_so,
    Kvm: absent_forbidden_and_incapable_kvm_differ,
];

fn main() {
    if let Ok(name) = std::env::var(SCENARIO) {
        return SCENARIOS.iter().find(|(known, ..)| *known == name).expect("no such scenario").2();
    }
    let has = |backend| support::backends().iter().any(|it| it == backend);
    let is_disposable = std::env::var_os("SANDFORK_TEST_DISPOSABLE_HOST").is_some();
    let is_root = has("namespace") && geteuid().is_root();
    let can_run = |&&(_, needs, _): &&(&str, Needs, fn())| match needs {
        // Reading an emulated host's programs is slow, and none of these depends on the kernel.
        Needs::Namespaces => has("namespace") && !is_disposable,
        Needs::Kvm => has("microvm"),
        Needs::NativeRoot => is_root && !is_disposable,
        Needs::DisposableRoot => is_root && is_disposable,
    };
    let trial =
        |&(name, ..): &(&'static str, _, _)| Trial::test(name, move || Ok(supervise(name)?));
    let trials = SCENARIOS.iter().filter(can_run).map(trial).collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn supervise(scenario: &str) -> Result<(), &'static str> {
    let place = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.env(SCENARIO, scenario).env("SANDFORK_HOME", place.path().join("state"));
    let status = child.env("TMPDIR", place.path()).current_dir(&place).status().unwrap();
    // The spawner clears up after its owner has gone.
    let scratch = || fs::read_dir(place.path().join("state/v1/run")).into_iter().flatten().next();
    let waits = std::iter::from_fn(scratch).take(6000);
    waits.for_each(|_| std::thread::sleep(Duration::from_millis(10)));
    status.success().then_some(()).ok_or("the scenario failed")
}

fn a_sysctl_that_forbids_user_namespaces_is_named() {
    stage(forbid_user_namespaces);
    assert_refused(busybox(), "namespace backend", "user.max_user_namespaces is 0", "sysctl");
}

fn dockers_filter_is_named() {
    stage(|| forbid_unsharing(libc::CLONE_NEWUSER | libc::CLONE_NEWNS));
    assert_refused(busybox(), "namespace backend", "seccomp filter", "seccomp=unconfined");
}

/// The rule lets a user namespace be made, and denies every capability in it.
fn apparmors_rule_is_named() {
    stage(|| {
        cover("/proc/sys/kernel");
        fs::write("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n").unwrap();
        forbid_unsharing(libc::CLONE_NEWNS);
    });
    assert_refused(busybox(), "namespace backend", "apparmor_restrict", "`userns,`");
}

fn an_old_kernel_is_named() {
    const UNAME26: libc::c_ulong = 0x2_0000;
    // SAFETY: the call takes no pointer.
    assert!(unsafe { libc::personality(UNAME26) } >= 0);
    assert_refused(busybox(), "host kernel", "Linux 2.6", "5.14 or later");
}

fn state_on_overlayfs_works_from_other_scratch_space() {
    stage(|| mount_overlay("state"));
    let sandbox = busybox().create().unwrap();
    sandbox.files().write("work", "kept").unwrap();
    assert_eq!(sandbox.fork().unwrap().shell("cat work").run().unwrap().text(), "kept");
    let Check { ok, detail, .. } = finding("scratch space");
    assert!(ok && detail.contains("/sandfork-") && detail.contains("SANDFORK_HOME"), "{detail}");
}

fn with_no_scratch_space_sandfork_home_is_named() {
    stage(|| {
        mount_overlay("overlay");
        for shared in ["/dev/shm", "/var/tmp"] {
            rustix::mount::mount_bind("overlay", shared).unwrap();
        }
    });
    // SAFETY: this process has one thread.
    unsafe {
        std::env::set_var("TMPDIR", "/var/tmp");
        std::env::set_var("SANDFORK_HOME", "/var/tmp/state");
    }
    let builder = Sandbox::builder("host").backend(Namespace);
    assert_refused(builder, "scratch space", "overlayfs", "SANDFORK_HOME");
}

/// ramfs has none, like tmpfs before Linux 6.6.
fn state_without_extended_attributes_is_named() {
    stage(|| {
        fs::create_dir("state").unwrap();
        rustix::mount::mount("ramfs", "state", "ramfs", MountFlags::empty(), None).unwrap();
    });
    // With a single id, any owner but root is recorded in an attribute.
    fs::write("file", "").unwrap();
    let packed = Command::new("tar").args(["-cf", "owned.tar", "--owner=guest:7", "file"]).status();
    assert!(packed.unwrap().success());
    let builder = Sandbox::builder("tar:owned.tar").backend(Namespace);
    assert_refused(builder, "state directory", "no user.* extended attributes", "SANDFORK_HOME");
}

fn without_cgroups_only_the_process_limit_is_hard() {
    stage(|| cover("/sys/fs/cgroup"));
    assert_refused(busybox().memory_mb(64), "namespace memory_mb", "watchdog", "Delegate=yes");
    assert_refused(busybox().cpus(1), "namespace cpus", "watchdog", "accept_watchdog");
    assert!(finding("namespace disk_mb").detail.starts_with("watchdog"));
    assert!(finding("namespace max_processes").detail.starts_with("hard"));
    assert_forks_fail_at(&busybox().max_processes(16).create().unwrap(), 16);
}

fn a_crowd_takes_no_more_cgroups_than_it_names() {
    let memory = |sandbox: &Sandbox| sandbox.limits().memory_mb.enforcement;
    let crowd: Vec<_> = (0..256).map(|_| busybox().create().unwrap()).collect();
    let (early, late) = (memory(&crowd[0]), busybox().create().unwrap());
    // On version 1, root needs no delegation.
    if rustix::fs::access("/sys/fs/cgroup/memory/tasks", rustix::fs::Access::WRITE_OK).is_ok() {
        assert_eq!(early, Enforcement::Hard);
    }
    assert_eq!(memory(&late), Enforcement::Watchdog);
    assert!(late.shell(":").run().unwrap().success());

    crowd[255].rollback(&late.snapshot().unwrap()).unwrap();
    assert_eq!(memory(&crowd[255]), early);
    let named = busybox().memory_mb(64).accept_watchdog(true).create().unwrap();
    assert_eq!(memory(&named), early);
}

fn defaults_are_hard_in_a_delegated_cgroup() {
    let scope = enter_small_cgroup();
    for file in ["", "cgroup.procs", "cgroup.subtree_control"] {
        chown(scope.join(file), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    assert_defaults_hold(Enforcement::Hard);
    assert!(fs::read_to_string("/proc/self/cgroup").unwrap().ends_with("/sandfork-callers\n"));
}

fn defaults_are_watched_in_a_cgroup_that_is_not_delegated() {
    let scope = enter_small_cgroup();
    assert_defaults_hold(Enforcement::Watchdog);
    assert_forks_fail_at(&busybox().max_processes(16).create().unwrap(), 16);
    assert_eq!(fs::read_to_string(scope.join("cgroup.subtree_control")).unwrap().trim(), "");
}

fn a_microvm_works_without_user_namespaces_and_says_so() {
    stage(forbid_user_namespaces);
    let sandbox = busybox().backend(MicroVm).cpus(1).memory_mb(64).disk_mb(64).create().unwrap();
    assert_eq!(sandbox.shell("echo ran").run().unwrap().text(), "ran\n");
    assert!(sandbox.backend_reason().contains("only seccomp"), "{}", sandbox.backend_reason());
    let Check { ok, detail, .. } = finding("microvm jail");
    assert!(!ok && detail.contains("only seccomp"), "{detail}");
}

fn absent_forbidden_and_incapable_kvm_differ() {
    stage(|| {
        ["/dev", "/sys/module"].into_iter().for_each(cover);
        // Or else each diagnosis would start a container.
        forbid_user_namespaces();
    });
    fs::write("/dev/null", "").unwrap();
    let microvm = || busybox().backend(MicroVm);
    assert_refused(microvm(), "kvm", "no KVM", "--device /dev/kvm");

    fs::write("/dev/kvm", "").unwrap();
    fs::set_permissions("/dev/kvm", Permissions::from_mode(0o000)).unwrap();
    assert_refused(microvm(), "kvm", "may not open", "usermod");

    fs::create_dir_all("/sys/module/kvm_amd/parameters").unwrap();
    fs::write("/sys/module/kvm_amd/parameters/npt", "N\n").unwrap();
    assert_refused(microvm(), "kvm", "nested paging", "bare metal");
}

fn busybox() -> Builder<Sandbox> {
    Sandbox::builder(fixture("dir", "busybox")).backend(Namespace).pool(0)
}

fn finding(name: &str) -> Check {
    let checks = futures::executor::block_on(sandfork::doctor());
    checks.into_iter().find(|check| check.name == name).expect("doctor has no such line")
}

/// Both the error and that line of `doctor` must have the cause and the fix.
#[track_caller]
fn assert_refused(builder: Builder<Sandbox>, line: &str, cause: &str, fix: &str) {
    let refusal = builder.create().unwrap_err();
    let Error::Unavailable { cause: given, fix: advice, .. } = refusal else { panic!("{refusal}") };
    let check = finding(line);
    assert!(!check.ok, "{check:?}");
    for (given, advice) in [(given, advice), (check.detail, check.fix.unwrap())] {
        assert!(given.contains(cause) && advice.contains(fix), "{given}; {advice}");
    }
}

#[track_caller]
fn assert_forks_fail_at(sandbox: &Sandbox, limit: usize) {
    let script = "n=0; while [ $n -lt 200 ]; do sleep 300 & n=$((n + 1)); echo $n; done";
    let started = sandbox.shell(script).run().unwrap().text().lines().count();
    // The agent and the shell count too, and so does a supervisor.
    assert!((limit - 3..=limit - 2).contains(&started), "{started} processes started");
}

/// In such a cgroup the defaults are small enough to reach quickly.
fn enter_small_cgroup() -> PathBuf {
    let scope = Path::new("/sys/fs/cgroup").join(format!("scope-{}", std::process::id()));
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids").unwrap();
    fs::create_dir(&scope).unwrap();
    for (file, value) in [("memory.max", "192M"), ("pids.max", "96"), ("cgroup.procs", "0")] {
        fs::write(scope.join(file), value).unwrap();
    }
    scope
}

fn assert_defaults_hold(enforcement: Enforcement) {
    become_ordinary();
    let sandbox = busybox().create().unwrap();
    let (limits, before) = (sandbox.limits(), sandbox.snapshot().unwrap());
    assert_eq!([limits.cpus.enforcement, limits.memory_mb.enforcement], [enforcement; 2]);
    assert_eq!([limits.memory_mb.value, limits.max_processes.value], [Some(96), Some(48)]);

    let hog = sandbox.shell("exec dd if=/dev/zero of=/dev/null bs=112M");
    let hog = hog.timeout(Duration::from_secs(120)).run().unwrap();
    assert!(hog.oom_killed, "{hog:?}");
    assert_forks_fail_at(&sandbox, 48);
    sandbox.rollback(&before).unwrap();
    assert!(sandbox.shell(":").run().unwrap().success());
}

fn become_ordinary() {
    if geteuid().is_root() {
        chown(".", Some(NOBODY), Some(NOBODY)).unwrap();
        let kvm = fs::metadata("/dev/kvm").map(|it| Gid::from_raw(it.gid()));
        let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        rustix::thread::set_thread_groups(kvm.ok().as_slice()).unwrap();
        rustix::thread::set_thread_res_gid(gid, gid, gid).unwrap();
        rustix::thread::set_thread_res_uid(uid, uid, uid).unwrap();
        rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
    }
}

/// Makes this an ordinary user's process, in user and mount namespaces that `arrange` has changed.
fn stage(arrange: impl FnOnce()) {
    become_ordinary();
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    // SAFETY: the descriptor table is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }.unwrap();
    fs::write("/proc/self/setgroups", "deny").unwrap();
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).unwrap();
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).unwrap();
    arrange();
    let none = CapabilitySet::empty();
    let none = CapabilitySets { effective: none, permitted: none, inheritable: none };
    rustix::thread::set_capabilities(None, none).unwrap();
}

/// Each user namespace has this setting of its own.
fn forbid_user_namespaces() {
    fs::write("/proc/sys/user/max_user_namespaces", "0").unwrap();
}

/// Has `unshare` fail for any of these namespaces.
fn forbid_unsharing(namespaces: i32) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET};
    let step =
        |code: u32, k, jf| libc::sock_filter { code: code.try_into().unwrap(), jt: 0, jf, k };
    let (number, first_argument) = (0, 16);
    let mut steps = [
        step(BPF_LD | BPF_ABS, number, 0),
        step(BPF_JMP | BPF_JEQ, libc::SYS_unshare.try_into().unwrap(), 3),
        step(BPF_LD | BPF_ABS, first_argument, 0),
        step(BPF_JMP | BPF_JSET, namespaces.cast_unsigned(), 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned(), 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let len = steps.len().try_into().unwrap();
    let program = libc::sock_fprog { len, filter: steps.as_mut_ptr() };
    // SAFETY: `program` describes `steps`, which the kernel only reads.
    let set =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) };
    assert_eq!(set, 0);
}

fn cover(path: &str) {
    rustix::mount::mount("tmpfs", path, "tmpfs", MountFlags::empty(), None).unwrap();
}

fn mount_overlay(path: &str) {
    fs::create_dir("layers").unwrap();
    cover("layers");
    for directory in ["layers/lower", "layers/upper", "layers/work", path] {
        fs::create_dir(directory).unwrap();
    }
    let options = c"lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work,userxattr";
    rustix::mount::mount("overlay", path, "overlay", MountFlags::empty(), options).unwrap();
}

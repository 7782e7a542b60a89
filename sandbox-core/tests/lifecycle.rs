//! What sandboxes leave behind on the host, however they end, and what bad input is told.
//!
//! Each scenario runs in a child process with a state directory of its own, so that the test can
//! look at what is left once that process has gone.

mod scale;
mod support;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Trial};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use sandfork::blocking::Sandbox;
use sandfork::{Builder, Error};
use support::fixture;

const SCENARIO: &str = "SANDFORK_TEST_SCENARIO";
const SPAWNER: &str = "SANDFORK_TEST_SPAWNER";
const READY: &str = "ready to be killed";

const SCENARIOS: &[(&str, fn())] = &[
    ("closing_frees_everything_while_the_owner_lives", closing_frees_everything),
    ("a_killed_owner_leaves_nothing", wait_to_be_killed),
    ("snapshots_survive_a_killed_spawner", snapshots_survive_a_killed_spawner),
    ("a_spawner_ends_well_when_its_socket_closes_first", replace_this_program),
    ("running_out_of_descriptors_is_an_error", running_out_of_descriptors),
    ("cancelled_creates_leak_nothing", cancelled_creates),
    ("root_inside_is_not_root_outside", root_inside_is_not_root_outside),
    ("a_pooled_create_sees_an_edited_template", a_pooled_create_sees_an_edited_template),
    ("limits_leave_the_callers_cgroup_alone", limits_leave_the_callers_cgroup_alone),
    ("a_long_history_stays_shallow", scale::a_long_history_stays_shallow),
    ("apply_does_with_few_descriptors", scale::apply_does_with_few_descriptors),
    ("forks_take_no_thread", scale::forks_take_no_thread_and_come_all_or_not_at_all),
    ("bad_input_is_named", bad_input_is_named),
];

fn main() {
    if let Ok(spawner) = std::env::var(SPAWNER) {
        let ended = waitpid(Pid::from_raw(spawner.parse().unwrap()), WaitOptions::empty());
        return assert_eq!(ended.unwrap().unwrap().1.exit_status(), Some(0));
    }
    if let Ok(name) = std::env::var(SCENARIO) {
        return SCENARIOS.iter().find(|(known, _)| *known == name).expect("no such scenario").1();
    }
    let trials = support::backends().into_iter().flat_map(|backend| {
        SCENARIOS.iter().map(move |&(name, _)| {
            let backend = backend.clone();
            Trial::test(format!("{backend}::{name}"), move || {
                supervise(&backend, name);
                Ok(())
            })
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit();
}

fn supervise(backend: &str, scenario: &str) {
    let home = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap())
        .envs([(SCENARIO, scenario), ("SANDFORK_BACKEND", backend)])
        .env("SANDFORK_HOME", home.path())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);

    let mut traces = Vec::new();
    if lines.any(|line| line == READY) {
        traces.extend(descendants(child.id()).iter().map(|pid| format!("/proc/{pid}/exe").into()));
        traces.extend(
            scratch_entries(home.path())
                .iter()
                .flat_map(fs::read_link)
                .filter(|it| it.starts_with("/sys")),
        );
        assert!(traces.len() >= 2, "the sandbox was not running: {traces:?}");
        child.kill().unwrap();
        child.wait().unwrap();
    } else {
        assert!(child.wait().unwrap().success(), "the scenario failed");
    }
    eventually("no process or cgroup is left", || !traces.iter().any(|it: &PathBuf| it.exists()));
    eventually("no scratch directory is left", || entries(&home.path().join("v1/run")).is_empty());
}

fn closing_frees_everything() {
    let baseline = warm_up();

    let mut sandboxes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|_| scope.spawn(|| builder().pool(0).create())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap().unwrap()).collect()
    });
    sandboxes.truncate(4);
    // Their threads have ended, and half their siblings too.
    for sandbox in &sandboxes {
        sandbox.shell("touch a").run().unwrap().check().unwrap();
        let snapshot = sandbox.snapshot().unwrap();
        sandbox.shell("touch b; sleep 300 &").run().unwrap().check().unwrap();
        sandbox.fork().unwrap().rollback(&snapshot).unwrap();
        sandbox.pause().unwrap();
    }
    drop(sandboxes);
    eventually("descriptors are back where they were", || settle() <= baseline);
}

fn wait_to_be_killed() {
    let sandbox = builder().max_processes(32).create().unwrap();
    sandbox.shell("touch a; sleep 300 &").run().unwrap().check().unwrap();
    let _snapshot = sandbox.snapshot().unwrap();
    println!("{READY}");
    sandbox.exec(["sleep", "300"]).run().unwrap();
}

fn snapshots_survive_a_killed_spawner() {
    let sandbox = builder().pool(0).create().unwrap();
    sandbox.files().write("work", "kept").unwrap();
    let snapshot = sandbox.snapshot().unwrap();

    // It dies with launches under way. Each either fails, or gives a sandbox that dies with it.
    let spawner = descendants(std::process::id())[0];
    let (doomed, _launched) = std::thread::scope(|scope| {
        let earlier = descendants(spawner);
        let launches = [(); 3].map(|()| scope.spawn(|| builder().pool(0).create()));
        let is_over = || launches.iter().all(|launch| launch.is_finished());
        while descendants(spawner).iter().all(|pid| earlier.contains(pid)) && !is_over() {}
        let doomed = descendants(spawner);
        kill_process(Pid::from_raw(spawner.cast_signed()).unwrap(), Signal::KILL).unwrap();
        ([doomed, vec![spawner]].concat(), launches.map(|launch| launch.join().unwrap()))
    });
    eventually("its children are gone", || {
        !doomed.iter().any(|pid| Path::new(&format!("/proc/{pid}/exe")).exists())
    });
    assert!(matches!(sandbox.shell(":").run(), Err(Error::Lost { .. })));

    let successor = builder().create().unwrap();
    successor.rollback(&snapshot).unwrap();
    assert_eq!(successor.files().read("work").unwrap(), b"kept");
}

/// As a process that exits does for a moment, this one lives on without its descriptors.
fn replace_this_program() {
    let _sandbox = builder().pool(0).create().unwrap();
    let spawner = descendants(std::process::id())[0].to_string();
    panic!("{}", Command::new(std::env::current_exe().unwrap()).env(SPAWNER, spawner).exec());
}

fn running_out_of_descriptors() {
    scale::limit_descriptors(warm_up() as u64 + 24);

    let mut alive = Vec::new();
    let error = (0..32).find_map(|_| builder().pool(0).create().map(|it| alive.push(it)).err());
    let error = error.expect("32 sandboxes fitted in 24 descriptors").to_string();
    assert!(error.contains("Too many open files"), "{error}");
    assert!(alive[0].shell(":").run().unwrap().success());
    drop(alive);
    eventually("a create works again", || builder().pool(0).create().is_ok());
}

fn cancelled_creates() {
    let baseline = warm_up();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for milliseconds in 0..12 {
        let create = sandfork::Sandbox::builder(fixture("dir", "busybox")).pool(0).create();
        let patience = Duration::from_millis(milliseconds / 2);
        drop(runtime.block_on(async { tokio::time::timeout(patience, create).await }));
    }
    drop(runtime);
    eventually("descriptors are back where they were", || settle() <= baseline);
}

fn root_inside_is_not_root_outside() {
    let sandbox = builder().pool(0).create().unwrap();
    assert_eq!(sandbox.shell("sleep 300 & id -u").run().unwrap().text(), "0\n");
    // The first is the spawner, which is outside.
    let inside = &descendants(std::process::id())[1..];
    let statuses: Vec<_> =
        inside.iter().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/status"))).collect();
    let jailed: Vec<_> = statuses.iter().filter(|status| status.contains("Seccomp:\t2")).collect();
    assert!(!jailed.is_empty());
    for status in jailed {
        let ids =
            status.lines().filter(|line| line.starts_with("Uid:") || line.starts_with("Gid:"));
        assert!(ids.flat_map(str::split_whitespace).all(|id| id != "0"), "{status}");
    }
    assert_eq!(fs::metadata(home().join("v1")).unwrap().mode() & 0o077, 0);
}

fn a_pooled_create_sees_an_edited_template() {
    let tree = tempfile::tempdir().unwrap();
    for version in ["first", "first", "second"] {
        if fs::read(tree.path().join("version")).ok().as_deref() != Some(version.as_bytes()) {
            fs::write(tree.path().join("version"), version).unwrap();
        }
        let sandbox = Sandbox::create(format!("dir:{}", tree.path().display())).unwrap();
        assert_eq!(sandbox.files().read("/version").unwrap(), version.as_bytes());
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn limits_leave_the_callers_cgroup_alone() {
    // Where it is safe and possible, from a version 2 cgroup like the one systemd would give us.
    let scope = Path::new("/sys/fs/cgroup").join(format!("scope-{}", std::process::id()));
    let in_scope = std::env::var_os("SANDFORK_TEST_DISPOSABLE_HOST").is_some()
        && fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+pids").is_ok();
    if in_scope {
        fs::create_dir(&scope).and_then(|()| fs::write(scope.join("cgroup.procs"), "0")).unwrap();
    }
    let sandbox = builder().max_processes(2).pool(0).create().unwrap();
    assert!(!sandbox.shell("sleep 0; sleep 0 & wait").run().unwrap().success());
    if in_scope {
        assert_eq!(fs::read_to_string(scope.join("cgroup.type")).unwrap(), "domain\n");
    }
}

fn bad_input_is_named() {
    let files = tempfile::tempdir().unwrap();
    let whole = fs::read(&fixture("tar", "busybox.tar")["tar:".len()..]).unwrap();
    fs::write(files.path().join("cut.tar"), &whole[..whole.len() / 2]).unwrap();
    let create = |form: &str, name: &str| {
        Sandbox::create(format!("{form}:{}/{name}", files.path().display()))
    };

    assert!(
        matches!(Sandbox::create("pyhton"), Err(Error::UnknownTemplate { name, .. }) if name == "pyhton")
    );
    assert!(matches!(create("dir", "absent"), Err(Error::UnknownTemplate { .. })));
    assert!(matches!(create("tar", "cut.tar"), Err(Error::BadTemplate { .. })));
    let typo = builder().backend_named("docker").create();
    assert!(matches!(typo, Err(Error::InvalidArgument { argument: "backend", .. })));

    let (sandbox, other) = (builder().create().unwrap(), create("dir", "").unwrap());
    sandbox.files().write("work", "kept").unwrap();
    let refusal = sandbox.rollback(&other.snapshot().unwrap());
    assert!(
        matches!(&refusal, Err(Error::SnapshotMismatch { reason }) if reason.contains("busybox")),
        "{refusal:?}"
    );
    assert_eq!(sandbox.files().read("work").unwrap(), b"kept");
    assert_eq!(sandbox.backend(), std::env::var("SANDFORK_BACKEND").unwrap());
}

fn builder() -> Builder<Sandbox> {
    Sandbox::builder(fixture("dir", "busybox"))
}

fn home() -> PathBuf {
    std::env::var_os("SANDFORK_HOME").unwrap().into()
}

/// Opens what the library keeps for the life of the process, and counts our descriptors.
fn warm_up() -> usize {
    // A directory is watched from its second use.
    for _ in 0..2 {
        let sandbox = builder().pool(0).create().unwrap();
        sandbox.snapshot().unwrap();
    }
    settle()
}

/// Waits until only the spawner is left, with no scratch files, and counts our descriptors.
fn settle() -> usize {
    eventually("only the spawner is left", || descendants(std::process::id()).len() == 1);
    eventually("the scratch directory is empty", || scratch_entries(&home()).is_empty());
    entries(Path::new("/proc/self/fd")).len()
}

/// All but the table of sandboxes, which lasts as long as its process.
fn scratch_entries(home: &Path) -> Vec<PathBuf> {
    let all = entries(&home.join("v1/run")).into_iter().flat_map(|scratch| entries(&scratch));
    all.filter(|path| !path.ends_with("sandboxes.1")).collect()
}

fn entries(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Parents come before their children.
fn descendants(pid: u32) -> Vec<u32> {
    let tasks = entries(Path::new(&format!("/proc/{pid}/task")));
    let lists: String =
        tasks.iter().flat_map(|task| fs::read_to_string(task.join("children"))).collect();
    let children = lists.split_whitespace().map(|child| child.parse().unwrap());
    children.flat_map(|child| [vec![child], descendants(child)].concat()).collect()
}

/// The limit only keeps a failure from hanging.
#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "this never came true: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

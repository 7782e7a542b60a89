//! What `docs/security.md` claims of a hostile sandbox, and of faults on the host.
//!
//! Each case runs in a child process, which it may plant things in, starve or kill the helpers of.

mod agent;
mod containment;
mod heap;
mod host;
mod hostile;
mod kills;
mod shortages;
mod soak;
#[path = "../support/mod.rs"]
mod support;
mod workload;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use libtest_mimic::{Arguments, Trial};
use sandfork::blocking::Sandbox;
use sandfork::{Builder, Output, Result};

/// Set in a case's own process.
const CASE: &str = "SANDFORK_TEST_CASE";

/// For what must happen, on however slow a host.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
enum Runs {
    Everywhere,
    /// On namespaces, and not emulated, where it would show nothing more.
    Natively,
    /// On namespaces, as root.
    Privileged,
    Virtually,
    Disposably,
}

impl Runs {
    fn on(self, backend: &str) -> bool {
        match self {
            Self::Everywhere => true,
            Self::Natively => backend == "namespace" && !is_emulated(),
            Self::Privileged => backend == "namespace" && rustix::process::geteuid().is_root(),
            Self::Virtually => backend == "microvm",
            Self::Disposably => is_emulated(),
        }
    }
}

type Case = (&'static str, Runs, fn() -> Result<()>);

macro_rules! cases {
    ($($runs:ident: $($case:path),+;)+) => {
        const CASES: &[Case] = &[$($((stringify!($case), Runs::$runs, $case)),+),+];
    };
}

cases! {
    Everywhere:
        containment::nothing_planted_on_the_host_is_found,
        containment::removing_everything_harms_nobody_else,
        kills::a_killed_machine_or_spawner_costs_only_its_sandboxes,
        kills::a_killed_embedder_loses_nothing_and_is_swept_up,
        shortages::no_descriptors,
        soak::lifecycles_leave_the_host_flat;
    Natively:
        containment::unlisted_system_calls_are_absent,
        hostile::a_broken_protocol_fails_every_operation,
        hostile::a_flood_is_cut_off,
        hostile::well_formed_lies_are_refused,
        hostile::damaged_answers_cause_no_panic,
        hostile::a_silent_agent_holds_up_nothing_else,
        shortages::no_memory_for_a_busy_snapshot;
    Privileged:
        containment::a_socket_under_usr_leads_nowhere;
    Virtually:
        kills::a_crashed_guest_agent_costs_only_its_sandbox,
        shortages::no_memory;
    Disposably:
        shortages::no_disk;
}

fn main() {
    if let Ok(name) = env::var(CASE) {
        // The library would turn a panic on one of its threads into an error.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::exit(1);
        }));
        return CASES.iter().find(|case| case.0 == name).expect("no such case").2().unwrap();
    }
    let mut trials = Vec::new();
    for backend in support::backends() {
        for &(name, ..) in CASES.iter().filter(|case| case.1.on(&backend)) {
            let mut case = again();
            case.envs([(CASE, name), ("SANDFORK_BACKEND", &backend)]).stdout(Stdio::inherit());
            trials.push(Trial::test(format!("{backend}::{name}"), move || {
                let ended = case.output()?;
                let why =
                    || format!("{}: {}", ended.status, String::from_utf8_lossy(&ended.stderr));
                if ended.status.success() { Ok(()) } else { Err(why().into()) }
            }));
        }
    }
    let mut arguments = Arguments::from_args();
    // A full disk would be everyone's.
    arguments.test_threads = is_emulated().then_some(1).or(arguments.test_threads);
    libtest_mimic::run(&arguments, trials).exit();
}

fn again() -> Command {
    Command::new(env::current_exe().unwrap())
}

fn is_emulated() -> bool {
    env::var_os("SANDFORK_TEST_DISPOSABLE_HOST").is_some()
}

/// A number from the environment.
fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// Numbers below a bound, which follow from `SANDFORK_TEST_SEED`.
fn dice() -> impl FnMut(usize) -> usize {
    let seed = setting("SANDFORK_TEST_SEED").unwrap_or(0);
    let mut bytes = blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof();
    move |bound| {
        let mut number = [0; size_of::<usize>()];
        bytes.fill(&mut number);
        usize::from_le_bytes(number) % bound
    }
}

/// In the shape that the conformance suite has already booted.
fn builder() -> Builder<Sandbox> {
    Sandbox::builder(support::fixture("dir", "busybox")).pool(0)
}

/// The output of a script that must succeed.
#[track_caller]
fn sh(sandbox: &Sandbox, script: &str) -> String {
    match sandbox.shell(script).timeout(PATIENCE).run().and_then(Output::check) {
        Ok(output) => output.text().trim_end().into(),
        Err(error) => panic!("{script}: {error}"),
    }
}

#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "this never came true: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Ends the case if `work` hangs.
fn promptly<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let (_working, ended) = std::sync::mpsc::channel::<()>();
    let what = what.to_owned();
    thread::spawn(move || {
        let hangs = ended.recv_timeout(PATIENCE) == Err(std::sync::mpsc::RecvTimeoutError::Timeout);
        assert!(!hangs, "this hangs: {what}");
    });
    work()
}

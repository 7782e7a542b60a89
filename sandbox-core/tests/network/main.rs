//! Egress, ports and the network's part in snapshots and builds, in a [`lab`] with no way out.
//!
//! The closed ranges are checked where no packet can be sent, in `sandfork-net`'s tests of its policy.
//! Here the only closed address is the lab's own loopback.

mod builds;
mod clients;
mod command;
mod egress;
mod lab;
mod packages;
mod ports;
mod resolver;
mod secrets;
mod servers;
mod snapshots;
#[path = "../support/mod.rs"]
mod support;
mod tls;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use libtest_mimic::{Arguments, Trial};
use sandfork::blocking::{Process, Reader, Sandbox};
use sandfork::{Builder, Result};

/// For what must happen, on however slow a host.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
enum Runs {
    Everywhere,
    /// Not on an emulated host, where it would take too long and show nothing more.
    Natively,
    /// Natively and as root, who can read the Rust toolchain. Another user would show nothing more.
    Once,
}

impl Runs {
    fn here(self) -> bool {
        match self {
            Self::Everywhere => true,
            Self::Natively => !is_emulated(),
            Self::Once => !is_emulated() && rustix::process::geteuid().is_root(),
        }
    }
}

type Case = (&'static str, Runs, fn(&Subject) -> Result<()>);

macro_rules! cases {
    ($($runs:ident: $($case:path),+;)+) => {
        const CASES: &[Case] = &[$($((stringify!($case), Runs::$runs, $case)),+),+];
    };
}

cases! {
    Everywhere:
        egress::only_what_is_allowed_is_reached,
        egress::an_install_script_reaches_only_the_allow_list,
        egress::no_wildcard_opens_a_private_address,
        egress::rules_change_while_it_runs,
        egress::udp_and_both_families_work,
        egress::bulk_data_arrives_whole,
        ports::servers_on_loopback_are_reached,
        ports::streams_are_duplex_and_outlast_a_rollback,
        ports::sandboxes_cannot_reach_each_other,
        secrets::a_value_reaches_its_host_and_never_the_sandbox,
        snapshots::old_connections_reset_and_new_ones_work,
        snapshots::rules_belong_to_the_handle;
    Natively:
        egress::the_callback_decides_unknown_hosts,
        egress::bad_settings_are_named,
        egress::a_process_lists_only_what_it_was_there_for,
        egress::the_link_cannot_be_changed_from_inside,
        ports::a_websocket_is_carried,
        ports::connections_are_limited_and_recover,
        secrets::secrets_belong_to_the_handle,
        secrets::a_sandbox_keeps_the_roots_that_it_had,
        secrets::another_process_carries_on_from_a_saved_snapshot,
        secrets::only_the_bound_host_is_sent_the_value,
        secrets::a_flow_for_one_name_reaches_no_other,
        secrets::a_built_image_keeps_no_trace,
        builds::steps_and_start_commands_have_the_network,
        packages::apt_pip_and_tar_work_in_a_build,
        command::refusals_come_with_the_flag,
        command::a_secret_comes_from_the_environment,
        command::a_port_is_published;
    Once:
        clients::everyday_tools_work_with_a_token;
}

fn main() -> ExitCode {
    lab::run(prepare, || {
        let mut trials = Vec::new();
        for backend in support::backends() {
            for &(name, runs, case) in CASES {
                let subject = Subject { backend: backend.clone() };
                trials.extend(runs.here().then(|| {
                    Trial::test(format!("{backend}::{name}"), move || Ok(case(&subject)?))
                }));
            }
        }
        libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
    })
}

/// The suite's variables, and the files that they name.
fn prepare(directory: &Path) -> Vec<(&'static str, OsString)> {
    let config = "\u{feff}[network.sets]\r\nlisted = ['*.listed.test:80']\r\n";
    fs::create_dir(directory.join("sandfork")).unwrap();
    fs::write(directory.join("sandfork/config.toml"), config).unwrap();
    vec![
        ("XDG_CONFIG_HOME", directory.into()),
        ("SSL_CERT_FILE", tls::found_authority(directory).into()),
    ]
}

fn is_emulated() -> bool {
    env::var_os("SANDFORK_TEST_DISPOSABLE_HOST").is_some()
}

struct Subject {
    backend: String,
}

impl Subject {
    fn template(&self) -> String {
        support::fixture("dir", "busybox")
    }

    /// In the shape that the conformance suite has already booted.
    fn builder(&self) -> Builder<Sandbox> {
        Sandbox::builder(self.template()).backend_named(&self.backend).pool(0)
    }
}

/// The output of a script that must succeed.
#[track_caller]
fn sh(sandbox: &Sandbox, script: &str) -> String {
    let output = sandbox.shell(script).timeout(PATIENCE).run().and_then(sandfork::Output::check);
    output.unwrap_or_else(|error| panic!("{script}: {error}")).text().trim_end().into()
}

/// The page at `http://AUTHORITY/`, or else the hosts that were denied.
#[track_caller]
fn fetch(sandbox: &Sandbox, authority: &str) -> Result<String, Vec<String>> {
    let url = format!("http://{authority}/");
    let output = sandbox.exec(["wget", "-qO-", &url]).timeout(PATIENCE).run().unwrap();
    assert!(!output.timed_out, "{url} neither came nor was refused");
    let denied = output.denied.iter().map(ToString::to_string);
    if output.success() { Ok(output.text().into()) } else { Err(denied.collect()) }
}

#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A process inside that holds a connection to an echo server.
struct Conversation {
    process: Process,
    replies: Reader,
}

impl Conversation {
    fn start(sandbox: &Sandbox, script: &str) -> Result<Self> {
        let process = sandbox.shell(script).timeout(PATIENCE).spawn_blocking()?;
        let conversation = Self { replies: process.stdout(), process };
        conversation.check().map(|()| conversation)
    }

    fn check(&self) -> Result<()> {
        self.process.write(b"?")?;
        assert_eq!(self.replies.read()?.map(|chunk| chunk.data), Some(b"?".into()));
        Ok(())
    }
}

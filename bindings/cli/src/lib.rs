//! The `sandfork` command. It parses arguments and prints results; the library does the work.
//!
//! It is a library so that the Python and Node packages can hold it beside their binding.

mod build;
mod diff;
mod doctor;
mod examples;
mod kernel;
#[cfg(feature = "mcp")]
mod mcp;
mod mounts;
mod network;
mod progress;
mod ps;
mod run;
mod sandbox;
#[cfg(feature = "serve")]
mod serve;
mod snapshot;
mod stdio;
mod template;
mod terminal;

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

const SUCCESS: u8 = 0;
/// Our own failures, as `env`, `timeout` and `docker run` report theirs.
const FAILURE: u8 = 125;

/// The exit status.
type Outcome = Result<u8, Box<dyn Error>>;

/// Disposable Linux machines, in milliseconds.
#[derive(Parser)]
#[command(name = "sandfork", version, after_help = examples::ALL)]
enum Command {
    /// Run a command in a new sandbox, and throw the sandbox away.
    #[command(after_help = examples::RUN)]
    Run(run::Options),
    /// Open a shell in a new sandbox, and throw the sandbox away when it ends.
    #[command(mut_arg("command", |command| command.required(false)))]
    #[command(after_help = examples::SHELL)]
    Shell(run::Options),
    /// Give an agent sandboxes as tools, over the Model Context Protocol on stdio.
    #[cfg(feature = "mcp")]
    #[command(after_help = examples::MCP)]
    Mcp(mcp::Options),
    /// Serve sandboxes to E2B's SDKs. The key is $SANDFORK_API_KEY, or else is made and printed.
    #[cfg(feature = "serve")]
    #[command(after_help = examples::SERVE)]
    Serve(serve::Options),
    /// List the live sandboxes of all your processes.
    #[command(after_help = examples::PS)]
    Ps(ps::Options),
    /// Show what this host can do, and the fix for what it cannot.
    #[command(after_help = examples::DOCTOR)]
    Doctor(doctor::Options),
    /// Manage the templates in the store.
    #[command(subcommand, after_help = examples::TEMPLATE)]
    Template(template::Command),
    /// Manage the saved snapshots.
    #[command(subcommand, after_help = examples::SNAPSHOT)]
    Snapshot(snapshot::Command),
    /// Manage the microVM's guest kernel.
    #[command(subcommand, after_help = examples::KERNEL)]
    Kernel(KernelCommand),
    /// Print a script with which a shell completes this command.
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: Shell },
}

#[derive(Subcommand)]
enum KernelCommand {
    /// Build the kernel, unless it is cached, and print its path.
    #[command(after_help = examples::KERNEL)]
    Build(kernel::Options),
}

/// Runs the command with the arguments that follow its name, and returns its exit status. The
/// process should then end, as threads and signal handlers may be left behind.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Command::try_parse_from(["sandfork".into()].into_iter().chain(arguments)) {
        Ok(command) => command,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { FAILURE } else { SUCCESS };
        }
    };
    let outcome = match command {
        Command::Run(options) => block_on(run::run(options)),
        Command::Shell(options) => block_on(run::run(options.for_shell())),
        #[cfg(feature = "mcp")]
        Command::Mcp(options) => block_on(mcp::run(options)),
        #[cfg(feature = "serve")]
        Command::Serve(options) => serve::run(options),
        Command::Ps(options) => ps::list(&options),
        Command::Doctor(options) => block_on(doctor::report(options)),
        Command::Template(command) => template::run(command),
        Command::Snapshot(command) => snapshot::run(command),
        Command::Kernel(KernelCommand::Build(options)) => kernel::build(options),
        Command::Completions { shell } => completions(shell),
    };
    outcome.unwrap_or_else(|error| complain(&error, FAILURE))
}

fn completions(shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "sandfork", &mut script);
    snapshot::print_all(&script)
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A read of stdin may never return, and dropping the runtime would wait for it.
    runtime.shutdown_background();
    outcome
}

/// Locks a mutex whose data stays valid even if a holder panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn complain(message: &dyn std::fmt::Display, status: u8) -> u8 {
    say(message);
    status
}

/// Unlike `eprintln!`, this does not panic when stderr is closed.
fn say(message: &dyn std::fmt::Display) {
    let _ = writeln!(io::stderr(), "sandfork: {message}");
}

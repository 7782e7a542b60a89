//! Measures one table of sandfork's targets, with the peer in the same run.
//!
//! `scripts/bench` builds what this needs, and runs it once for each table on a host that can.

mod bindings;
mod copies;
mod diff;
mod e2b;
mod files;
mod firecracker;
mod history;
mod host;
mod images;
mod interfaces;
mod layout;
mod network;
mod operations;
mod ours;
mod process;
mod report;
mod sampling;
mod saved;
mod standby;
mod stdout;
mod tables;
mod virtiofs;
mod warm;
mod work;

use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::report::{Measurement, Report};
use crate::tables::{Row, Table, Target};

/// Measures one table of sandfork's targets.
#[derive(Parser)]
struct Options {
    table: Table,

    /// Measure only these rows. A final `*` stands for anything.
    #[arg(long, value_delimiter = ',')]
    rows: Vec<String>,

    /// Measure only the rows of this kind.
    #[arg(long)]
    part: Option<Part>,

    /// Samples for each latency, in place of each row's own count.
    #[arg(long, value_parser = clap::value_parser!(u32).range(2..))]
    samples: Option<u32>,

    /// Sandboxes alive for the memory row, in place of the table's own count.
    #[arg(long, value_parser = clap::value_parser!(u32).range(2..))]
    alive: Option<u32>,

    /// The directory that holds `sandfork`, `busybox/` and Firecracker's `initrd`.
    #[arg(long)]
    assets: PathBuf,

    /// A Firecracker binary. Without one, the microVM's ratios are left out.
    #[arg(long)]
    firecracker: Option<PathBuf>,

    /// What the figures were measured on, for the report.
    #[arg(long, default_value = "native")]
    clock: String,

    /// Also write the report to this file.
    #[arg(long)]
    json: Option<PathBuf>,

    /// Measure this row here, and print it for the parent process.
    #[arg(long, hide = true)]
    worker: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Times,
    Memory,
}

fn main() -> Result<ExitCode> {
    if env::args_os().nth(1).is_some_and(|first| first == network::traffic::CLIENT) {
        network::traffic::run_client(&env::args().skip(2).collect::<Vec<_>>())?;
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options::parse();
    let rows = options.table.rows();
    if let Some(name) = &options.worker {
        let row = rows.iter().find(|row| row.name == name).context("unknown row")?;
        host::raise_descriptor_limit()?;
        let measured = (row.measure)(&options).map_err(|error| format!("{error:#}"));
        println!("{}", serde_json::to_string(&measured)?);
        return Ok(ExitCode::SUCCESS);
    }

    let known = tables::row_names();
    for pattern in &options.rows {
        let exists = known.iter().any(|name| matches(pattern, name));
        ensure!(exists, "no row {pattern:?}; there are {}", known.join(", "));
    }
    let mut report = Report::start(options.table, &options.clock)?;
    for row in rows {
        let part = if matches!(row.target, Target::Mib(_)) { Part::Memory } else { Part::Times };
        let is_named =
            options.rows.is_empty() || options.rows.iter().any(|it| matches(it, row.name));
        if is_named && options.part.is_none_or(|wanted| wanted == part) {
            report.add(&row, measure_in_worker(&options, &row));
        }
    }
    report.print_methods();
    if let Some(path) = &options.json {
        fs::write(path, serde_json::to_vec_pretty(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if report.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

/// Each row gets a process of its own, so that it inherits no pool, helper or cache from the last.
fn measure_in_worker(options: &Options, row: &Row) -> Result<Measurement> {
    let program = env::current_exe()?;
    // These rows fill a state directory, count what it holds and clean it, so each has its own.
    let home = row.name.starts_with("store-").then(|| tempfile::tempdir_in(&options.assets));
    let home = home.transpose()?;
    let worker = if options.table == Table::Network || row.name.starts_with("tcp-") {
        network::isolated(&program, &options.assets)
    } else {
        Command::new(program)
    }
    .args(env::args_os().skip(1))
    .args(["--worker", row.name])
    .envs(home.as_ref().map(|home| ("SANDFORK_HOME", home.path())))
    .stderr(Stdio::inherit())
    .output()?;
    ensure!(worker.status.success(), "its process ended with {}", worker.status);
    serde_json::from_slice::<Result<_, String>>(&worker.stdout)?.map_err(anyhow::Error::msg)
}

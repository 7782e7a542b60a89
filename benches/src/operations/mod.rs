//! Each call of the Rust API that has no target of its own, on a small input and a large one.

mod list;
mod repository;
mod scene;
mod starts;

use std::time::Duration;

use anyhow::{Context, Result};

use self::list::OPERATIONS;
use self::scene::Scene;
use crate::Options;
use crate::host::peak_memory;
use crate::report::Measurement;
use crate::sampling::latency_until;
use crate::tables::{Row, Table, Target};

struct Operation {
    name: &'static str,
    method: &'static str,
    /// Natively, and on the microVM, whose host may be fifty times slower.
    sizes: [&'static [u32]; 2],
    /// A script that runs once, inside, and on the host too if there is a peer.
    input: &'static str,
    /// Readies one call, times it, checks its result and undoes it.
    sample: fn(&mut Scene) -> Result<Duration>,
    peer: Option<Peer>,
    start: fn(&Options) -> Result<Scene>,
    on_microvm: bool,
}

/// The same job on the host, beside the namespace backend.
#[derive(Clone, Copy)]
struct Peer {
    /// A script that runs before each sample.
    before: &'static str,
    /// What is timed. Its output goes to the file `out`.
    command: &'static str,
    /// A script that fails unless the job was done.
    check: &'static str,
}

pub fn rows(table: Table) -> Vec<Row> {
    let operations = OPERATIONS.iter().filter(|it| it.on_microvm || !table.is_microvm());
    let rows = operations.flat_map(|&Operation { name, method, sizes, .. }| {
        let row = Row { name, method, target: Target::Unset, measure };
        row.at_sizes(sizes[usize::from(table.is_microvm())])
    });
    let large = if table.is_microvm() { Vec::new() } else { repository::rows() };
    starts::rows(table).into_iter().chain(rows).chain(large).collect()
}

fn measure(options: &Options) -> Result<Measurement> {
    let operation = OPERATIONS.iter().find(|it| it.name == options.row().0).context("no row")?;
    let mut scene = (operation.start)(options)?;
    scene.inside(operation.input)?;
    let peer = operation.peer.filter(|_| !options.table.is_microvm());
    let peer = peer.map(|peer| peer.sampler(options, operation.input)).transpose()?;
    let ours = || (operation.sample)(&mut scene).inspect(|_| scene.is_first = false);
    let measured = latency_until(|taken, spent| options.is_enough(taken, spent), ours, peer)?;
    Ok(Measurement { peak_mib: Some(peak_memory(std::process::id())?), ..measured })
}

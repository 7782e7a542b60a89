//! The rows: what each one times, against which peer, and its target.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;

use crate::firecracker::Firecracker;
use crate::ours::{Shape, Subject, TRUE};
use crate::process::{self, bubblewrap};
use crate::report::{Figure, Measurement};
use crate::sampling::{Sampler, growth, latency, settled, sustained};
use crate::{Options, bindings};

#[derive(Clone, Copy, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Table {
    Namespace,
    Microvm,
    MicrovmLarge,
    Operations,
    MicrovmOperations,
    Interfaces,
    MicrovmInterfaces,
    E2b,
    Images,
    Network,
    Node,
    Pi,
    Python,
    MicrovmPython,
    Ray,
}

pub struct Row {
    pub name: &'static str,
    pub method: &'static str,
    pub target: Target,
    pub measure: fn(&Options) -> Result<Measurement>,
}

impl Row {
    /// One row for each size, named `NAME@SIZE`, or with no size one of that name alone.
    pub fn at_sizes(self, sizes: &[u32]) -> Vec<Self> {
        let at = |size| Self { name: format!("{}@{size}", self.name).leak(), ..self };
        if sizes.is_empty() { vec![self] } else { sizes.iter().map(at).collect() }
    }
}

/// Undoes [`Row::at_sizes`].
pub fn split_size(name: &str) -> (&str, Option<u32>) {
    name.split_once('@').map_or((name, None), |(stem, size)| (stem, size.parse().ok()))
}

/// The most that a figure may be.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    TimesPeer(f64),
    MsOverPeer(f64),
    Mib(f64),
    /// A time that is only reported.
    Unset,
}

impl Table {
    pub fn title(self) -> &'static str {
        match self {
            Self::Namespace => "Namespace backend, `host` template; the peer is bubblewrap",
            Self::Microvm => "MicroVM backend, 1 vCPU and 256 MiB; the peer is Firecracker",
            Self::MicrovmLarge => {
                "MicroVM backend, 2 vCPUs and 2 GiB; the peer is Firecracker with 1 and 256 MiB"
            }
            Self::Operations => {
                "The Rust API, on the namespace backend and `host`; a peer runs on the host"
            }
            Self::MicrovmOperations => "The Rust API, on a microVM with 1 vCPU and 256 MiB",
            Self::Interfaces => {
                "Each interface, on the namespace backend and `host`; the peer is Rust"
            }
            Self::MicrovmInterfaces => {
                "Each interface, on a microVM with 1 vCPU and 256 MiB; the peer is Rust"
            }
            Self::Python => "The Python wheel, on the namespace backend and the `host` template",
            Self::MicrovmPython => {
                "The Python wheel, 1 vCPU and 256 MiB; the peer is microsandbox's"
            }
            Self::Network => {
                "The network, on the namespace backend; the peer is slirp4netns at MTU 65520"
            }
            Self::Ray => "One node of a Ray cluster, on the namespace backend and `host`",
            Self::E2b => "`sandfork serve`, on the namespace backend; the peer is the library",
            Self::Images => "Images, on the namespace backend; the peer is umoci",
            Self::Pi => "Pi's tools, on the namespace backend; the peer is Pi with no extension",
            Self::Node => "The Node package, on the namespace backend and the `host` template",
        }
    }

    pub fn is_microvm(self) -> bool {
        use Table::{Microvm, MicrovmInterfaces, MicrovmLarge, MicrovmOperations, MicrovmPython};
        matches!(
            self,
            Microvm | MicrovmLarge | MicrovmOperations | MicrovmInterfaces | MicrovmPython
        )
    }

    pub fn rows(self) -> Vec<Row> {
        match self {
            Self::Namespace => namespace_rows()
                .into_iter()
                .chain(crate::history::rows(self))
                .chain(crate::files::rows())
                .chain(crate::work::rows())
                .collect(),
            Self::Microvm => microvm_rows(1.0)
                .into_iter()
                .chain(crate::history::rows(self))
                .chain(crate::work::microvm_rows())
                .collect(),
            Self::MicrovmLarge => microvm_rows(2.0),
            Self::Operations | Self::MicrovmOperations => crate::operations::rows(self),
            Self::Interfaces | Self::MicrovmInterfaces => crate::interfaces::rows(self),
            Self::Ray => bindings::ray::rows(),
            Self::E2b => crate::e2b::rows(),
            Self::Images => crate::images::rows(),
            Self::Network => crate::network::rows(),
            Self::Node => bindings::rows(),
            Self::Pi => bindings::pi::rows(),
            Self::Python => bindings::python::rows(),
            Self::MicrovmPython => bindings::python::microvm_rows(),
        }
    }
}

/// The names of the rows of every table.
pub fn row_names() -> Vec<&'static str> {
    let rows = Table::value_variants().iter().flat_map(|table| table.rows());
    let mut names: Vec<_> = rows.map(|row| row.name).collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn namespace_rows() -> Vec<Row> {
    vec![
        Row {
            name: "create",
            method: "create from a full pool, then `true`",
            target: Target::TimesPeer(1.0 / 3.0),
            measure: |o| o.beside_bubblewrap(200, o.subject().create()),
        },
        Row {
            name: "sustained",
            method: "create, `true` and close, without a pause; the mean, with all refill and teardown",
            target: Target::TimesPeer(0.5),
            measure: |o| sustained(o.count(1000), o.subject().create_and_close(), bubblewrap()),
        },
        Row {
            name: "run",
            method: "`sandfork run -- true`, from the start of the process to its exit",
            target: Target::TimesPeer(1.0),
            measure: |o| {
                let cli = process::run(o.assets.join("sandfork"), &["run", "--", TRUE]);
                o.beside_bubblewrap(200, cli)
            },
        },
        Row {
            name: "exec",
            method: "`true` in a running sandbox; the peer is a bare spawn",
            target: Target::TimesPeer(1.25),
            measure: |o| latency(o.count(1000), o.subject().exec()?, Some(process::run(TRUE, &[]))),
        },
        Row {
            name: "snapshot",
            method: "snapshot, then `true`, just after a command wrote 10,000 files",
            target: Target::TimesPeer(0.5),
            measure: |o| o.beside_bubblewrap(30, o.subject().snapshot_many_files()),
        },
        Row {
            name: "snapshot-live",
            method: "the same with a web server running, just after a command changed 1 of the files",
            target: Target::TimesPeer(3.0),
            measure: |o| o.beside_bubblewrap(100, o.subject().snapshot_beside_server()?),
        },
        Row {
            name: "rollback",
            method: "rollback, then `true`, just after a command wrote a file",
            target: Target::TimesPeer(0.5),
            measure: |o| o.beside_bubblewrap(200, o.subject().rollback()?),
        },
        Row {
            name: "fork",
            method: "fork, then `true` in the child, just after a command wrote a file",
            target: Target::TimesPeer(0.5),
            measure: |o| o.beside_bubblewrap(200, o.subject().fork()?),
        },
        crate::stdout::row(),
        Row {
            name: "memory",
            method: MEMORY,
            target: Target::Mib(0.6),
            measure: |o| o.memory(4000),
        },
        crate::copies::row(),
        crate::diff::row(),
        crate::saved::row(),
    ]
}

fn microvm_rows(allowance: f64) -> Vec<Row> {
    vec![
        Row {
            name: "create",
            method: "create from a full pool, then `true`; the peer restores in a waiting process",
            target: Target::TimesPeer(0.2 * allowance),
            measure: |o| o.beside_firecracker(o.subject().create(), Firecracker::restore),
        },
        Row {
            name: "create-cold",
            method: "the same with no pool, so with the start of our VMM's process",
            target: Target::TimesPeer(0.75 * allowance),
            measure: |o| {
                let unpooled = Subject { pool: Some(0), ..o.subject() };
                o.beside_firecracker(unpooled.create(), Firecracker::restore)
            },
        },
        Row {
            name: "exec",
            method: "`true` in a running guest",
            target: Target::TimesPeer(1.5 * allowance),
            measure: |o| {
                let ours = o.subject().exec()?;
                latency(o.count(300), ours, o.firecracker()?.map(Firecracker::exec).transpose()?)
            },
        },
        Row {
            name: "snapshot",
            method: "snapshot (the peer's is a diff), then `true`, just after a command wrote a file",
            target: Target::TimesPeer(0.25 * allowance),
            measure: |o| o.beside_firecracker(o.subject().snapshot()?, Firecracker::snapshot),
        },
        Row {
            name: "rollback",
            method: "rollback, then `true`, just after a command wrote a file; the peer restores",
            target: Target::TimesPeer(0.25 * allowance),
            measure: |o| o.beside_firecracker(o.subject().rollback()?, Firecracker::restore),
        },
        Row {
            name: "fork",
            method: "fork (the peer: diff and restore), then `true` in the child, after the same write",
            target: Target::TimesPeer(0.5 * allowance),
            measure: |o| o.beside_firecracker(o.subject().fork()?, Firecracker::fork),
        },
        Row {
            name: "memory",
            method: MEMORY,
            target: Target::Mib(2.5 * allowance),
            measure: |o| o.memory(1000),
        },
        crate::standby::wake_row(allowance),
        crate::standby::memory_row(allowance),
        crate::warm::row(),
        crate::images::microvm_row(),
        crate::virtiofs::create_row(),
        crate::virtiofs::read_row(),
        crate::diff::row(),
        crate::saved::row(),
    ]
}

const MEMORY: &str = "growth of the host's used memory (kernel, pools and helpers too) per sandbox idle after `true`";

impl Options {
    pub fn count(&self, default: u32) -> u32 {
        self.samples.unwrap_or(default)
    }

    /// For tables too long to give each row a count: a second's worth, or very few if emulated.
    pub fn is_enough(&self, taken: u32, spent: Duration) -> bool {
        match self.samples {
            Some(count) => taken == count,
            None if self.is_emulated() => taken == 3,
            None => taken == 200 || (taken >= 5 && spent >= Duration::from_secs(1)),
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.clock.starts_with("EMULATED")
    }

    /// The name of the row that this worker measures, and its size, which is 1 if it has none.
    pub fn row(&self) -> (&str, u32) {
        let (name, size) = split_size(self.worker.as_deref().unwrap_or_default());
        (name, size.unwrap_or(1))
    }

    pub fn subject(&self) -> Subject {
        let microvm = |cpus, memory_mb| {
            let template = format!("dir:{}", self.assets.join("busybox").display());
            ("microvm", template, Some(Shape { cpus, memory_mb }))
        };
        let (backend, template, shape) = match self.table {
            Table::MicrovmLarge => microvm(2, 2048),
            table if table.is_microvm() => microvm(1, 256),
            _ => ("namespace", "host".to_owned(), None),
        };
        Subject { backend, template, shape, pool: None }
    }

    pub fn firecracker(&self) -> Result<Option<Firecracker>> {
        let binary = self.firecracker.as_ref().filter(|_| self.table != Table::Namespace);
        let Some(binary) = binary else { return Ok(None) };
        let kernel: PathBuf =
            std::env::var_os("SANDFORK_KERNEL").context("SANDFORK_KERNEL is not set")?.into();
        Firecracker::boot(binary, &kernel, &self.assets.join("initrd")).map(Some)
    }

    fn beside_bubblewrap(&self, count: u32, ours: Sampler) -> Result<Measurement> {
        latency(self.count(count), settled(ours), Some(settled(bubblewrap())))
    }

    pub fn beside_firecracker(
        &self,
        ours: Sampler,
        peer: fn(Firecracker) -> Result<Sampler>,
    ) -> Result<Measurement> {
        let peer = self.firecracker()?.map(peer).transpose()?;
        latency(self.count(100), settled(ours), peer.map(settled))
    }

    fn memory(&self, alive: u32) -> Result<Measurement> {
        let count = self.alive.unwrap_or(alive);
        let each = |total: f64, count| Figure { value: total / f64::from(count), p99: None };
        // Firecracker's clones share nothing that is counted, so a few tell as much as many.
        let clones = count.min(100);
        let peer = self.firecracker()?.map(|peer| growth(clones, || peer.start(false)));
        let peer = peer.transpose()?.map(|(_, total)| each(total, clones));

        let subject = self.subject();
        let (first, total) = growth(count, || subject.start())?;
        let further = (total - first) / f64::from(count - 1);
        let remark = format!("the first took {first:.1} MiB, and each further one {further:.2}");
        Ok(Measurement {
            count,
            ours: each(total, count),
            peer,
            peak_mib: None,
            remark: Some(remark),
        })
    }
}

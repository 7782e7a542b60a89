//! The same calls through each interface, beside Rust.

mod library;
mod pipes;
mod servers;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::library::{Cli, Library};
use self::pipes::Script;
use self::servers::{E2b, Mcp};
use crate::Options;
use crate::host::{peak_memory, settle};
use crate::report::Measurement;
use crate::sampling::latency_until;
use crate::tables::{Row, Table, Target};

const FILE: &str = "/workspace/file";
const TREE: &str = "/workspace/tree";
/// Matches one line of one file in the tree.
const PATTERN: &str = "file 7$";
/// A fork's first command, which shows that it has its parent's file.
const HAS_FILE: [&str; 3] = ["/bin/test", "-s", FILE];
/// Of each line of the file that is read, since MCP tells a long file's length in lines.
const LINE_LEN: usize = 64;

/// One sandbox, through one interface.
trait Client {
    /// Runs a script that must succeed, off the clock.
    fn shell(&mut self, script: &str) -> Result<()>;

    /// Times the call of this name, and counts the bytes, entries, matches or results that it
    /// wrote or returned. For any other call that succeeds, the count is 1.
    fn call(&mut self, name: &str, len: usize) -> Result<(Duration, usize)>;

    /// The process that embeds the library, if one lasts.
    fn embedder(&self) -> Option<u32>;
}

struct Interface {
    name: &'static str,
    lacks: &'static [&'static str],
    target: Target,
    /// How its calls differ from Rust's.
    remarks: &'static [(&'static str, &'static str)],
    start: fn(&Options) -> Result<Box<dyn Client>>,
}

const INTERFACES: [Interface; 5] = [
    Interface {
        name: "python",
        lacks: &[],
        target: Target::MsOverPeer(0.15),
        remarks: &[("execs", "from asyncio")],
        start: |o| Ok(Box::new(Script::start(o, "/usr/bin/python3", "python/client.py")?)),
    },
    Interface {
        name: "node",
        lacks: &[],
        target: Target::MsOverPeer(0.15),
        remarks: &[],
        start: |o| Ok(Box::new(Script::start(o, "node", "node/client.mjs")?)),
    },
    Interface {
        name: "cli",
        lacks: &["exec", "execs", "write", "read", "list", "grep", "snapshot", "rollback", "fork"],
        target: Target::Unset,
        remarks: &[
            ("create", "a whole `sandfork run`, with no pool"),
            ("diff", "a whole `sandfork snapshot diff`, which first opens a saved snapshot"),
        ],
        start: |o| Ok(Box::new(Cli::start(o)?)),
    },
    Interface {
        name: "mcp",
        lacks: &["execs"],
        target: Target::Unset,
        remarks: &[
            ("create", "the server's start and handshake, with no pool"),
            ("exec", "every command starts a shell, here and in the rows that end with one"),
            ("read", "it loads the whole file, and returns up to 24,000 bytes"),
        ],
        start: |o| Ok(Box::new(Mcp::start(o)?)),
    },
    Interface {
        name: "e2b",
        lacks: &["execs", "grep", "rollback", "diff"],
        target: Target::Unset,
        remarks: &[("snapshot", "the server also saves it to disk")],
        start: |o| Ok(Box::new(E2b::start(o)?)),
    },
];

/// Its scripts run in `/workspace`, with the row's size as `$len`, in bytes if it counts those.
struct Call {
    name: &'static str,
    method: &'static str,
    /// Natively, and on the microVM.
    sizes: [&'static [u32]; 2],
    /// Runs once.
    input: &'static str,
    /// Runs before each sample.
    before: &'static str,
    /// Runs after each sample, and fails unless the call had its effect.
    check: &'static str,
    count: Count,
    /// Whether it leaves work behind, which the next sample must wait for.
    lingers: bool,
}

#[derive(Clone, Copy)]
enum Count {
    Exactly(usize),
    Bytes,
    Size,
}

const PLAIN: Call = Call {
    name: "",
    method: "",
    sizes: [&[], &[]],
    input: "",
    before: "",
    check: "",
    count: Count::Exactly(1),
    lingers: false,
};
const ON_FILE: Call = Call { sizes: [&[1, 1024], &[1, 64]], count: Count::Bytes, ..PLAIN };
const ON_TREE: Call = Call {
    sizes: [&[20, 2000], &[20]],
    input: "mkdir tree; for i in $(seq $len); do echo file $i > tree/$i; done",
    count: Count::Size,
    ..PLAIN
};
const AFTER_WRITE: Call = Call { before: "echo changed >> file", lingers: true, ..PLAIN };

const CALLS: [Call; 11] = [
    Call { name: "create", method: "create, then `true`", lingers: true, ..PLAIN },
    Call { name: "exec", method: "`true` in a running sandbox", ..PLAIN },
    Call {
        name: "execs",
        method: "N of those at once, until the last; Rust starts a thread for each",
        sizes: [&[64], &[64]],
        count: Count::Size,
        ..PLAIN
    },
    Call {
        name: "write",
        method: "a new file of N KiB",
        check: "test $(stat -c %s file) = $len; rm file",
        ..ON_FILE
    },
    Call {
        name: "read",
        method: "a file of N KiB",
        input: "yes $(printf %063d 0) | head -c $len > file",
        ..ON_FILE
    },
    Call { name: "list", method: "a directory of N files", ..ON_TREE },
    Call { name: "grep", method: "find one line in them", count: Count::Exactly(1), ..ON_TREE },
    Call { name: "snapshot", method: "snapshot, then `true`, after a write", ..AFTER_WRITE },
    Call {
        name: "rollback",
        method: "rollback, then `true`, after a write",
        check: "test ! -e file",
        ..AFTER_WRITE
    },
    Call { name: "fork", method: "fork after a write, then `test -s` of it", ..AFTER_WRITE },
    Call { name: "diff", method: "N files added since create", lingers: true, ..ON_TREE },
];

pub fn rows(table: Table) -> Vec<Row> {
    let mut rows = Vec::new();
    for Interface { name, lacks, target, .. } in INTERFACES {
        for call in CALLS.iter().filter(|call| !lacks.contains(&call.name)) {
            let name = format!("{name}-{}", call.name).leak();
            let sizes = call.sizes[usize::from(table.is_microvm())];
            // The target is for one call.
            let target = if call.name == "execs" { Target::Unset } else { target };
            rows.extend(Row { name, method: call.method, target, measure }.at_sizes(sizes));
        }
    }
    // MCP shows 24,000 bytes, which hold 2,000 names but not as many whole paths.
    rows.retain(|row| row.name != "mcp-diff@2000");
    rows
}

fn measure(options: &Options) -> Result<Measurement> {
    let (name, size) = options.row();
    let (interface, call) = name.split_once('-').context("no row")?;
    let interface = INTERFACES.iter().find(|it| it.name == interface).context("no interface")?;
    let call = CALLS.iter().find(|it| it.name == call).context("no call")?;
    let len = usize::try_from(if matches!(call.count, Count::Bytes) { size << 10 } else { size })?;

    let (mut ours, mut rust) = ((interface.start)(options)?, Library::start(options)?);
    run(&mut *ours, call.input, len)?;
    run(&mut rust, call.input, len)?;
    let measured = latency_until(
        |taken, spent| options.is_enough(taken, spent),
        || call.sample(&mut *ours, len),
        Some(|| call.sample(&mut rust, len)),
    )?;
    let peak_mib = ours.embedder().map(peak_memory).transpose()?;
    let remark = interface.remarks.iter().find(|(name, _)| *name == call.name);
    Ok(Measurement { peak_mib, remark: remark.map(|&(_, text)| text.into()), ..measured })
}

impl Call {
    fn sample(&self, client: &mut dyn Client, len: usize) -> Result<Duration> {
        run(client, self.before, len)?;
        if self.lingers {
            settle()?;
        }
        let (elapsed, count) = client.call(self.name, len)?;
        let expected = if let Count::Exactly(count) = self.count { count } else { len };
        ensure!(count == expected, "{} counted {count}, not {expected}", self.name);
        run(client, self.check, len).map(|()| elapsed)
    }
}

fn run(client: &mut dyn Client, script: &str, len: usize) -> Result<()> {
    if script.is_empty() {
        return Ok(());
    }
    client.shell(&format!("set -e; cd /workspace; len={len}; {script}"))
}

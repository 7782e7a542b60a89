//! The sandbox's processes, as `/proc` shows them.

use std::fs::{self, File};
use std::io::Read;

use crate::container::processes::stat_fields;

/// How much of a command line is listed.
pub(super) const MAX_COMMAND_LEN: usize = 4096;

pub(super) struct Process {
    pub(super) pid: i32,
    pub(super) parent: i32,
    pub(super) session: i32,
    /// Whether it is a program, and has a thread that has not begun to exit.
    is_running: bool,
}

/// Every process but the agent, in order of pid.
pub(super) fn processes() -> impl Iterator<Item = Process> {
    processes_after(1)
}

pub(super) fn processes_after(after: i32) -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().filter_map(move |entry| {
        let pid = entry.ok()?.file_name().to_str()?.parse().ok().filter(|&pid| pid > after)?;
        let stat = stat_fields(pid)?;
        let mut fields = stat.split_ascii_whitespace();
        let parent = fields.nth(1)?.parse().ok()?;
        let session = fields.nth(1)?.parse().ok()?;
        let flags = fields.nth(2)?.parse::<u32>().ok()?.cast_signed();
        let threads: u32 = fields.nth(10)?.parse().ok()?;
        let is_running = flags & (libc::PF_KTHREAD | libc::PF_EXITING) == 0 || threads > 1;
        Some(Process { pid, parent, session, is_running })
    })
}

impl Process {
    /// The start of its arguments, with a NUL between each two. Linux shows none in the middle of an
    /// exec, or once the first thread has ended, and then its name stands in. `None` for a zombie,
    /// and for a thread of a guest's kernel.
    pub(super) fn command(&self) -> Option<Vec<u8>> {
        let name = || if self.is_running { self.text("comm", b'\n') } else { None };
        self.text("cmdline", 0).or_else(name)
    }

    /// The start of a file that is not empty, without the byte that ends it.
    fn text(&self, name: &str, end: u8) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        let file = File::open(format!("/proc/{}/{name}", self.pid)).ok()?;
        file.take(MAX_COMMAND_LEN as u64).read_to_end(&mut text).ok().filter(|&len| len > 0)?;
        text.pop_if(|last| *last == end);
        Some(text)
    }

    pub(super) fn uid(&self) -> Option<u32> {
        let status = fs::read(format!("/proc/{}/status", self.pid)).ok()?;
        field(&status, "Uid:")
    }
}

/// The number after `name`, on the line of a kernel's file that starts with it.
pub(super) fn field<T: std::str::FromStr>(text: &[u8], name: &str) -> Option<T> {
    let rest = text.split(|&byte| byte == b'\n').find_map(|it| it.strip_prefix(name.as_bytes()))?;
    str::from_utf8(rest).ok()?.split_ascii_whitespace().next()?.parse().ok()
}

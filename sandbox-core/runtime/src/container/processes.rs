//! A container's processes, as the host's `/proc` shows them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::FlockOperation;

use super::landlock::as_seen_inside;
use super::mounts::locate;
use crate::directory::path_to;
use crate::fault::check;

/// Keeps a container's snapshots and its supervisor's work apart, so that neither sees the other's
/// half done, and no thread that is to be frozen waits for an answer.
pub(crate) struct Turn<'a>(&'a OwnedFd);

impl<'a> Turn<'a> {
    /// Locks `init`, a directory of the host's `/proc`, which the container cannot open.
    pub(crate) fn take(init: &'a OwnedFd) -> rustix::io::Result<Self> {
        rustix::fs::flock(init, FlockOperation::LockExclusive).map(|()| Self(init))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // It cannot fail for an open descriptor.
        let _ = rustix::fs::flock(self.0, FlockOperation::Unlock);
    }
}

/// A file of `Name: value` lines. That of a thread which has gone is empty.
pub(crate) struct Status(String);

impl Status {
    pub(crate) fn of(thread: i32) -> Self {
        Self::read(&format!("/proc/{thread}/status"))
    }

    pub(crate) fn read(path: &str) -> Self {
        // With room from the start, it takes one read.
        let mut text = Vec::with_capacity(4096);
        let _ = File::open(path).and_then(|mut file| file.read_to_end(&mut text));
        Self(String::from_utf8_lossy(&text).into())
    }

    pub(crate) fn words(&self, name: &str) -> std::str::SplitAsciiWhitespace<'_> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_ascii_whitespace()
    }

    /// A value that is given in KiB.
    pub(crate) fn bytes(&self, name: &str) -> u64 {
        self.words(name).next().and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10
    }
}

/// The process whose directory in `/proc` this is.
pub(super) fn id(process: &OwnedFd) -> io::Result<i32> {
    let path = fs::read_link(path_to(process))?;
    let pid = path.file_name().and_then(|name| name.to_str()?.parse().ok());
    Ok(pid.ok_or(rustix::io::Errno::SRCH)?)
}

/// Every process of a pid namespace descends from its first, so this says whether any other runs.
pub(crate) fn has_children(init: &OwnedFd) -> io::Result<bool> {
    let pid = id(init)?;
    Ok(File::open(format!("/proc/{pid}/task/{pid}/children"))?.read(&mut [0])? > 0)
}

/// The threads of a process: none, if it has gone.
pub(crate) fn threads(pid: i32) -> impl Iterator<Item = i32> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    tasks.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The children of one thread. The list is complete only while the thread is stopped.
pub(super) fn children(pid: i32, thread: i32) -> Vec<i32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"));
    list.iter().flat_map(|list| list.split_ascii_whitespace()).flat_map(str::parse).collect()
}

/// A process and all that descend from it. The list is complete only while they are stopped.
pub(crate) fn descendants(first: i32) -> BTreeSet<i32> {
    let (mut found, mut queue) = (BTreeSet::from([first]), vec![first]);
    while let Some(pid) = queue.pop() {
        let children = threads(pid).flat_map(|thread| children(pid, thread));
        queue.extend(children.filter(|&child| found.insert(child)));
    }
    found
}

/// Whether a signal or a tracer has stopped a thread.
pub(crate) fn is_stopped(thread: i32) -> bool {
    matches!(stat_field(thread, 0).as_deref(), Some("t" | "T"))
}

/// Whether a thread is on a CPU, or waits for one.
pub(crate) fn is_runnable(thread: i32) -> bool {
    stat_field(thread, 0).as_deref() == Some("R")
}

/// The user and system time of a process, and of the children that it has waited for.
pub(super) fn cpu_ticks(pid: i32) -> u64 {
    let fields = stat_fields(pid).unwrap_or_default();
    fields.split_ascii_whitespace().skip(11).take(4).flat_map(str::parse::<u64>).sum()
}

/// Whether a thread is inside a call that made a child, where it may wait for that child to run.
pub(super) fn is_forking(thread: i32) -> bool {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).unwrap_or_default();
    let number = call.split_ascii_whitespace().next().and_then(|number| number.parse().ok());
    matches!(number, Some(libc::SYS_vfork | libc::SYS_clone))
}

/// Whether a thread has exited, or is a leader that has and only waits for the rest of its process.
pub(crate) fn has_exited(thread: i32) -> bool {
    matches!(stat_field(thread, 0).as_deref(), None | Some("Z" | "X"))
}

/// Files that processes share a mapping of, by every name that `/proc` gives them.
#[derive(Default)]
pub(crate) struct SharedMappings {
    inodes: BTreeSet<u64>,
    /// Relative to the container's root.
    paths: BTreeSet<PathBuf>,
}

impl SharedMappings {
    /// Those of every process, unless `/proc` is gone.
    pub(crate) fn of_all() -> Option<Self> {
        let mut all = Self::default();
        let processes = fs::read_dir("/proc/self/..").ok()?.flatten();
        let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.flat_map(threads).for_each(|thread| all.add(thread));
        Some(all)
    }

    /// Their inodes in a root's writable layer. `/proc` may give the overlay's numbers instead.
    pub(crate) fn inodes_in(self, layer: &OwnedFd) -> BTreeSet<u64> {
        let by_path = self.paths.iter().flat_map(|path| rustix::fs::fstat(locate(layer, path)?));
        by_path.map(|stat| stat.st_ino).chain(self.inodes).collect()
    }

    pub(super) fn add(&mut self, thread: i32) {
        let maps = fs::read(format!("/proc/{thread}/maps")).unwrap_or_default();
        for line in maps.split(|&byte| byte == b'\n') {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            // Read-only ones too: `mprotect` can make a dirty page writable again with no fault.
            if !fields.nth(1).is_some_and(|permissions| permissions.ends_with(b"s")) {
                continue;
            }
            self.inodes.extend(
                fields.nth(2).and_then(|inode| str::from_utf8(inode).ok()?.parse::<u64>().ok()),
            );
            let path =
                fields.next().map(<[u8]>::trim_ascii_start).filter(|it| it.starts_with(b"/"));
            self.paths.extend(path.map(|path| as_seen_inside(OsStr::from_bytes(path).as_ref())));
        }
    }
}

/// Whether a thread has a tracer.
pub(super) fn is_traced(thread: i32) -> bool {
    Status::of(thread).words("TracerPid").any(|tracer| tracer != "0")
}

/// The number in `/dev/pts` of a thread's controlling terminal.
pub(super) fn pseudo_terminal(thread: i32) -> Option<u32> {
    const MAJOR: u32 = 136;
    let device = stat_field(thread, 4)?.parse::<i32>().ok()?.cast_unsigned().into();
    (libc::major(device) == MAJOR).then(|| libc::minor(device))
}

fn stat_field(thread: i32, index: usize) -> Option<String> {
    stat_fields(thread)?.split_ascii_whitespace().nth(index).map(String::from)
}

/// The name in `stat` may hold anything, so fields are counted from its closing bracket.
pub(crate) fn stat_fields(thread: i32) -> Option<String> {
    let stat = fs::read(format!("/proc/{thread}/stat")).ok()?;
    str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok().map(String::from)
}

/// Fills `buffer` from a thread's memory.
pub(super) fn read_memory(thread: i32, address: u64, buffer: &mut [u8]) -> io::Result<()> {
    let (local, remote) = spans(buffer.as_mut_ptr(), address, buffer.len());
    // SAFETY: the local span is `buffer`, and the kernel checks the remote one.
    all_of(buffer.len(), unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) })
}

pub(super) fn write_memory(thread: i32, address: u64, bytes: &[u8]) -> io::Result<()> {
    let (local, remote) = spans(bytes.as_ptr().cast_mut(), address, bytes.len());
    // SAFETY: the local span is `bytes`, which is only read, and the kernel checks the remote one.
    all_of(bytes.len(), unsafe { libc::process_vm_writev(thread, &local, 1, &remote, 1, 0) })
}

fn spans(local: *mut u8, remote: u64, iov_len: usize) -> (libc::iovec, libc::iovec) {
    let span = |iov_base| libc::iovec { iov_base, iov_len };
    (span(local.cast()), span(remote as *mut _))
}

fn all_of(len: usize, copied: isize) -> io::Result<()> {
    if check(copied)?.cast_unsigned() == len {
        Ok(())
    } else {
        Err(rustix::io::Errno::FAULT.into())
    }
}

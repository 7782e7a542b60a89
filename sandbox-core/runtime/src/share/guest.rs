//! The guest's side: the agent mounts what the servers offer.
//!
//! This happens after cloning, so a saved guest knows nothing of any source.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{FsMountFlags, FsOpenFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::time::{ClockId, clock_gettime};
use sandfork_wire::Mount;

use super::host;
use crate::container::mounts;
use crate::directory::path_to;

/// How many seconds a restore may add to the age of what is cached of a share that is not live.
const LAG_ALLOWED: u64 = 1;

/// The virtio-fs file systems that are mounted.
#[derive(Default)]
pub struct Shares(Vec<Mounted>);

struct Mounted {
    /// What made it, and can reconfigure it.
    context: OwnedFd,
    device: (u32, u32),
    is_live: bool,
    /// Its root, if it is writable.
    writable: Option<OwnedFd>,
    /// As of when its caches were last empty.
    time_missed: i64,
}

impl Shares {
    pub(crate) fn mount(&mut self, mount: &Mount<'_>) -> io::Result<()> {
        let context = rustix::mount::fsopen("virtiofs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_set_string(&context, "source", mount.device.to_string())?;
        rustix::mount::fsconfig_create(&context)?;
        let attributes = if mount.writable { mounts::PLAIN } else { mounts::READ_ONLY };
        let root = rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?;
        let device = host::device(&host::status(&root, c"")?);

        // Only an attached mount can be bound. On top of `/` no process comes across it.
        attach(&root, Path::new("/"))?;
        let bound = mount.targets.iter().enumerate().try_for_each(|(index, target)| {
            bind(&root, index, Path::new(OsStr::from_bytes(target)))
        });
        rustix::mount::unmount(path_to(&root), UnmountFlags::DETACH)?;
        let (is_live, writable) = (mount.live, mount.writable.then_some(root));
        self.0.push(Mounted { context, device, is_live, writable, time_missed: time_missed() });
        bound
    }

    /// Sends the host what has been written to mappings of its files. Left in a snapshot, those
    /// pages would be written again by each restore, over whatever the host had by then.
    pub(crate) fn write_back(&self) {
        for root in self.0.iter().filter_map(|share| share.writable.as_ref()) {
            // A mount whose server has died has nowhere to write to.
            let _ = rustix::fs::openat(root, c"0", OFlags::CLOEXEC, Mode::empty())
                .and_then(rustix::fs::syncfs);
        }
    }

    /// Forgets what is cached of the host. Lifetimes do not see to that after a restore, since the
    /// monotonic clock goes back with the rest. The wall clock must have been set.
    pub(crate) fn refresh(&mut self) {
        for share in &mut self.0 {
            let now = time_missed();
            if share.is_live || now.abs_diff(share.time_missed) > LAG_ALLOWED {
                // This drops all that is not in use. It fails only for want of memory.
                let _ = rustix::mount::fsconfig_reconfigure(&share.context);
                share.time_missed = now;
            }
        }
        let live = self.0.iter().filter(|share| share.is_live);
        let devices: Vec<_> = live.map(|share| share.device).collect();
        if !devices.is_empty() {
            refresh_open_files(&devices);
        }
    }
}

/// How far the wall clock is ahead of the monotonic one, in seconds. Each restore adds to it.
fn time_missed() -> i64 {
    (clock_gettime(ClockId::Realtime) - clock_gettime(ClockId::Monotonic)).tv_sec
}

/// Linux drops a file's pages when it learns that the file has changed, so this has it ask.
fn refresh_open_files(devices: &[(u32, u32)]) {
    let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let status = |path: &Path, sync| rustix::fs::statx(CWD, path, sync, StatxFlags::BASIC_STATS);
    let processes = entries("/proc".into());
    for process in processes.filter(|it| it.file_name().as_bytes()[0].is_ascii_digit()) {
        let files = entries(process.path().join("fd")).map(|file| file.path());
        for file in
            files.chain(shared_mappings(&process.path())).chain([process.path().join("cwd")])
        {
            // Any other file system that has to ask might never hear back.
            let cached = status(&file, AtFlags::STATX_DONT_SYNC);
            if cached.is_ok_and(|cached| devices.contains(&host::device(&cached))) {
                // One that has gone says so to whoever uses it.
                let _ = status(&file, AtFlags::STATX_FORCE_SYNC);
            }
        }
    }
}

/// A file may be closed once it is mapped, and one write then sends back a whole stale page.
fn shared_mappings(process: &Path) -> Vec<PathBuf> {
    let mapping = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        let (range, _) = (fields.next()?, fields.next().filter(|it| it.ends_with(b"s"))?);
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
        Some(process.join(format!("map_files/{start}-{end}")))
    };
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    maps.split(|&byte| byte == b'\n').filter_map(mapping).collect()
}

fn bind(root: &OwnedFd, index: usize, target: &Path) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let source = match rustix::mount::open_tree(root, index.to_string(), flags) {
        // The host has uninstalled it.
        Err(Errno::NOENT) => return Ok(()),
        source => source?,
    };
    if host::kind(&host::status(&source, c"")?).is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::File::create(target)?;
    }
    attach(&source, target)
}

fn attach(mount: &OwnedFd, target: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    Ok(rustix::mount::move_mount(mount, "", CWD, target, flags)?)
}

//! Replaces an entry only if it still is what the caller last saw.
//!
//! `apply` does this on the host, and `pull` in the sandbox, while other processes carry on. A new
//! entry is made whole beside the old one and exchanged with it, and the old one is deleted only
//! if it is found unchanged once nothing can open it any more. No link is ever followed.

mod check;
mod draft;
mod parent;
#[cfg(test)]
mod tests;

use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use self::check::holds;
pub use self::draft::Draft;
use self::draft::Made;
use self::parent::Parent;
use crate::tree::{is_name, read_record, split, write_record};

/// The bits of a mode that are compared and set. Setuid and setgid are not among them.
pub const PERMISSIONS: u16 = 0o777;

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    /// Nothing.
    Absent,
    /// A directory with this mode.
    Directory(u16),
    /// A regular file.
    File {
        /// Its permissions.
        mode: u16,
        /// Its length.
        size: u64,
        /// The BLAKE3 hash of its bytes.
        digest: [u8; 32],
    },
    /// A symbolic link to this target.
    Link(Vec<u8>),
}

/// One replacement. A directory and anything else take two steps to swap, by way of `Absent`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// From the root, which is itself the empty path.
    pub path: Vec<u8>,
    /// What must be there.
    pub old: State,
    /// What to put there.
    pub new: State,
}

/// How a step ended. Unless it is done, it changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The new state is in place.
    Done,
    /// The old state was not there, a process has it open to write, or the bytes were not the new.
    Stale,
    /// It failed with this errno.
    Failed(i32),
}

/// How far [`Step::begin`] got.
pub enum Progress {
    /// To the end.
    Ended(Verdict),
    /// It has written the new file, and changed nothing yet.
    Drafted(Draft),
}

/// Opens `path` beneath `root`, refusing any link on the way. The empty path is `root`.
pub fn open_beneath(root: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
    let path = if path.is_empty() { b"." } else { path };
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    match fs::openat2(root, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve) {
        // A supervised container has no such call.
        Err(Errno::NOSYS) => open_step_by_step(root, path, flags),
        opened => opened,
    }
}

fn open_step_by_step(root: BorrowedFd<'_>, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
    let step = |directory: &OwnedFd, name: &[u8], flags| match name {
        b".." => Err(Errno::XDEV),
        _ => fs::openat(directory, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()),
    };
    let mut names = path.split(|&byte| byte == b'/');
    let last = names.next_back().unwrap_or_default();
    let parent = names.try_fold(rustix::io::fcntl_dupfd_cloexec(root, 0)?, |directory, name| {
        step(&directory, name, OFlags::PATH | OFlags::DIRECTORY)
    })?;
    step(&parent, last, flags)
}

/// Whether an error only says that a path is no longer what it was.
pub fn is_moved(error: &io::Error) -> bool {
    use libc::{EEXIST, EISDIR, ELOOP, ENOENT, ENOTDIR, ENOTEMPTY, ENXIO};
    matches!(
        error.raw_os_error(),
        Some(EEXIST | EISDIR | ELOOP | ENOENT | ENOTDIR | ENOTEMPTY | ENXIO)
    )
}

/// The path beside `path` for the other version of a conflict.
pub fn conflict_path(path: &[u8], tag: u32) -> Vec<u8> {
    const ROOM_FOR_NAME: usize = 224;
    let excess = split(path).1.len().saturating_sub(ROOM_FOR_NAME);
    [&path[..path.len() - excess], format!(".sandfork-conflict-{tag:08x}").as_bytes()].concat()
}

impl Step {
    /// Carries out the step beneath `root`. `content` has the bytes of a new file. If `durable`,
    /// they reach the disk before the old ones are given up.
    pub fn take(&self, root: BorrowedFd<'_>, content: impl Read, durable: bool) -> Verdict {
        match self.begin(root, content, durable) {
            Progress::Ended(verdict) => verdict,
            Progress::Drafted(draft) => self.finish(root, draft),
        }
    }

    /// The first half of [`take`](Self::take). It does not wait for the disk, so that many drafts
    /// can be on their way there at once.
    pub fn begin(&self, root: BorrowedFd<'_>, content: impl Read, durable: bool) -> Progress {
        let is_written = self.old != self.new
            && !matches!(self.old, State::Directory(_))
            && matches!(self.new, State::File { .. } | State::Link(_));
        if !is_written {
            return Progress::Ended(self.rearrange(root).into());
        }
        let draft = || {
            let (parent, name) = self.place(root)?;
            let durable = durable && self.old != State::Absent;
            Ok(match draft::make(&parent, name, &self.new, content, durable)? {
                Some(Made::Nameless(draft)) => Progress::Drafted(draft),
                Some(Made::Named(spare)) => Progress::Ended(self.install(&parent, &spare).into()),
                None => Progress::Ended(Verdict::Stale),
            })
        };
        // A step that was stale or done already had no need of its draft.
        let excuse = |error| {
            let (parent, name) = self.place(root)?;
            match holds(parent.as_fd(), name, &self.old)? {
                true => Err(error),
                false => holds(parent.as_fd(), name, &self.new),
            }
        };
        draft().unwrap_or_else(|error| Progress::Ended(excuse(error).into()))
    }

    /// The second half.
    pub fn finish(&self, root: BorrowedFd<'_>, draft: Draft) -> Verdict {
        self.place(root).and_then(|(parent, _)| self.install(&parent, &draft.name(&parent)?)).into()
    }

    fn place(&self, root: BorrowedFd<'_>) -> io::Result<(Parent, &[u8])> {
        let (above, name) = split(&self.path);
        if !is_name(name) {
            return Err(Errno::INVAL.into());
        }
        Ok((Parent::open(root, above)?, name))
    }

    fn install(&self, parent: &Parent, spare: &[u8]) -> io::Result<bool> {
        let name = split(&self.path).1;
        Ok(parent.install(spare, name, &self.old, &self.new)?
            || holds(parent.as_fd(), name, &self.new)?)
    }

    /// Takes a step that writes no file or link.
    fn rearrange(&self, root: BorrowedFd<'_>) -> io::Result<bool> {
        if let (State::Directory(old), State::Directory(new)) = (&self.old, &self.new) {
            let directory = open_beneath(root, &self.path, OFlags::RDONLY | OFlags::DIRECTORY)?;
            return set_permissions(directory.as_fd(), Some(*old), *new);
        }
        let (parent, name) = self.place(root)?;
        if !holds(parent.as_fd(), name, &self.old)? {
            return holds(parent.as_fd(), name, &self.new);
        }
        match (&self.old, &self.new) {
            // It only checks.
            (old, new) if old == new => {}
            (State::Directory(_), State::Absent) => {
                fs::unlinkat(&parent, name, AtFlags::REMOVEDIR)?
            }
            (State::Absent, State::Directory(mode)) => {
                fs::mkdirat(&parent, name, Mode::RWXU)?;
                let made = open_beneath(parent.as_fd(), name, OFlags::RDONLY | OFlags::DIRECTORY)?;
                parent.hand_over(made.as_fd(), None);
                set_permissions(made.as_fd(), None, *mode)?;
            }
            (old, State::Absent) => return parent.remove(name, old),
            _ => return Err(Errno::INVAL.into()),
        }
        Ok(true)
    }
}

impl From<io::Result<bool>> for Verdict {
    fn from(is_done: io::Result<bool>) -> Self {
        match is_done {
            Ok(true) => Self::Done,
            Ok(false) => Self::Stale,
            Err(error) if is_moved(&error) => Self::Stale,
            Err(error) => Self::Failed(error.raw_os_error().unwrap_or(libc::EIO)),
        }
    }
}

/// Keeps the directory's setgid and sticky bits.
fn set_permissions(directory: BorrowedFd<'_>, old: Option<u16>, new: u16) -> io::Result<bool> {
    let mode = fs::fstat(directory)?.st_mode;
    if old.is_some_and(|old| old != directory_permissions(mode)) {
        return Ok(false);
    }
    fs::fchmod(directory, Mode::from_raw_mode(mode & 0o7000 | u32::from(new & PERMISSIONS)))?;
    Ok(true)
}

/// The part of a file's `st_mode` that a [`State`] has.
pub fn file_permissions(mode: u32) -> u16 {
    (mode & 0o777) as u16
}

/// The same for a directory, which its owner can always list and enter.
pub fn directory_permissions(mode: u32) -> u16 {
    file_permissions(mode) | 0o500
}

/// The agent's task. Takes each [`Step`] in `input`, which the bytes of a new file follow, up to
/// a `None`. It then answers with a [`Verdict`] for each.
pub(crate) fn serve(
    root: &[u8],
    input: &mut impl BufRead,
    output: &mut impl Write,
) -> io::Result<()> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let top = fs::open("/", flags, Mode::empty())?;
    let root = open_beneath(top.as_fd(), root.strip_prefix(b"/").unwrap_or(root), flags)?;
    let mut verdicts = Vec::new();
    while let Some(Some(step)) = read_record::<Option<Step>>(input)? {
        let size = if let State::File { size, .. } = step.new { size } else { 0 };
        let mut content = input.by_ref().take(size);
        verdicts.push(step.take(root.as_fd(), &mut content, false));
        io::copy(&mut content, &mut io::sink())?;
    }
    verdicts.iter().try_for_each(|verdict| write_record(output, verdict))
}

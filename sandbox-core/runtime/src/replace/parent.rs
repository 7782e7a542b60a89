//! The directory that a step changes, and the renames that change it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;
use rustix::process::geteuid;
use rustix::rand::{GetRandomFlags, getrandom};

use super::check::holds;
use super::{State, conflict_path, open_beneath};
use crate::directory::unique_name;

/// A read-only directory of this user's is writable for as long as this lives.
pub(super) struct Parent {
    descriptor: OwnedFd,
    stat: Stat,
    unlocked: bool,
}

impl Parent {
    pub(super) fn open(root: BorrowedFd<'_>, path: &[u8]) -> io::Result<Self> {
        let descriptor = open_beneath(root, path, OFlags::RDONLY | OFlags::DIRECTORY)?;
        let stat = fs::fstat(&descriptor)?;
        let mode = Mode::from_raw_mode(stat.st_mode);
        let unlocked = !mode.contains(Mode::WUSR)
            && !geteuid().is_root()
            && fs::fchmod(&descriptor, mode | Mode::WUSR).is_ok();
        Ok(Self { descriptor, stat, unlocked })
    }

    /// Root gives what it makes to the owner of what it replaces, or else of this directory.
    pub(super) fn hand_over(&self, made: BorrowedFd<'_>, replaces: Option<&[u8]>) {
        if geteuid().is_root() {
            let replaced = |name| fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW).ok();
            let like = replaces.and_then(replaced).unwrap_or(self.stat);
            let (uid, gid) = (Uid::from_raw(like.st_uid), Gid::from_raw(like.st_gid));
            // Some file systems have no owners.
            let _ = fs::chownat(made, c"", Some(uid), Some(gid), AtFlags::EMPTY_PATH);
        }
    }

    /// Deletes the file or link `name`, if it is `old`.
    pub(super) fn remove(&self, name: &[u8], old: &State) -> io::Result<bool> {
        let aside = unique_name()?.into_bytes();
        self.rename_to_vacant(name, &aside)?;
        if self.discard(&aside, old) {
            return Ok(true);
        }
        self.rename_to_vacant(&aside, name).or_else(|_| self.keep(&aside, name))?;
        Ok(false)
    }

    /// Puts `draft`, which is `new`, in the place of `name`, if that is `old`.
    pub(super) fn install(
        &self,
        draft: &[u8],
        name: &[u8],
        old: &State,
        new: &State,
    ) -> io::Result<bool> {
        let exchange = || fs::renameat_with(self, draft, self, name, RenameFlags::EXCHANGE);
        let installed = holds(self.as_fd(), name, old).and_then(|unchanged| match old {
            _ if !unchanged => Ok(Installed::No),
            State::Absent => self.rename_to_vacant(draft, name).map(|()| Installed::Yes),
            _ => match exchange() {
                Err(Errno::INVAL) => {
                    Ok(fs::renameat(self, draft, self, name).map(|()| Installed::Yes)?)
                }
                exchanged => Ok(exchanged.map(|()| Installed::Exchanged)?),
            },
        });
        match installed {
            Ok(Installed::Yes) => Ok(true),
            Ok(Installed::Exchanged) if self.discard(draft, old) => Ok(true),
            Ok(Installed::Exchanged) => {
                // Somebody got in between, and may have written to the new entry since.
                if exchange().is_err() || !self.discard(draft, new) {
                    self.keep(draft, name)?;
                }
                Ok(false)
            }
            Ok(Installed::No) | Err(_) => {
                let _ = fs::unlinkat(self, draft, AtFlags::empty());
                installed.map(|_| false)
            }
        }
    }

    /// Deletes an entry that has been moved aside, if it is in `state`.
    fn discard(&self, aside: &[u8], state: &State) -> bool {
        holds(self.as_fd(), aside, state).unwrap_or(false)
            && fs::unlinkat(self, aside, AtFlags::empty()).is_ok()
    }

    /// Gives somebody's work, which has lost its place at `name`, a name that shows.
    fn keep(&self, aside: &[u8], name: &[u8]) -> io::Result<()> {
        let mut tag = [0; 4];
        getrandom(&mut tag, GetRandomFlags::empty())?;
        self.rename_to_vacant(aside, &conflict_path(name, u32::from_ne_bytes(tag)))
    }

    fn rename_to_vacant(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        Ok(match fs::renameat_with(self, from, self, to, RenameFlags::NOREPLACE) {
            // Network file systems take no flags.
            Err(Errno::INVAL) if holds(self.as_fd(), to, &State::Absent)? => {
                fs::renameat(self, from, self, to)
            }
            Err(Errno::INVAL) => Err(Errno::EXIST),
            renamed => renamed,
        }?)
    }
}

#[derive(Clone, Copy)]
enum Installed {
    Yes,
    No,
    /// The draft's name now has what it displaced.
    Exchanged,
}

impl AsFd for Parent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Parent {
    fn drop(&mut self) {
        if self.unlocked {
            let _ = fs::fchmod(&self.descriptor, Mode::from_raw_mode(self.stat.st_mode));
        }
    }
}

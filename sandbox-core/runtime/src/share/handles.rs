//! The files and directories that the guest has open.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use rustix::fs::{FallocateFlags, FileType, OFlags, RawDir, SeekFrom};
use rustix::io::{Errno, ReadWriteFlags, Result};
use sandfork_vmm::fs_protocol::MAX_TRANSFER;
use serde::{Deserialize, Serialize};

use super::abi::{self, Dirent, FallocateIn, FsyncIn, OpenOut, TransferIn, WriteOut};
use super::host::{self, Found};
use super::server::put;
use super::{Mode, Server};

pub(super) struct Handle {
    pub(super) file: OwnedFd,
    node: u64,
    access: OFlags,
    /// Keeps the node on this file.
    found: Found,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedHandle {
    id: u64,
    node: u64,
    access: u32,
}

impl Handle {
    pub(super) fn is_writable(&self) -> bool {
        self.access != OFlags::RDONLY
    }
}

impl Server {
    pub(super) fn handle(&self, id: u64) -> Result<&Handle> {
        self.handles.get(&id).ok_or(Errno::STALE)
    }

    /// Checks that one more file may be opened so, and keeps of the flags only the kind of access.
    pub(super) fn admit(&self, flags: u32) -> Result<OFlags> {
        let access = OFlags::from_bits_retain(flags) & OFlags::ACCMODE;
        if access != OFlags::RDONLY && self.mode != Mode::ReadWrite {
            return Err(Errno::ROFS);
        }
        if self.handles.len() < self.max_handles { Ok(access) } else { Err(Errno::NFILE) }
    }

    pub(super) fn open(&mut self, node: u64, flags: u32) -> Result<OpenOut> {
        let access = self.admit(flags)?;
        let found = self.nodes.find(node)?;
        let file = self.descriptors.open(&found, access)?;
        Ok(self.add_handle(node, Found::new(found.path)?, file, access))
    }

    pub(super) fn add_handle(
        &mut self,
        node: u64,
        found: Found,
        file: OwnedFd,
        access: OFlags,
    ) -> OpenOut {
        let handle = self.nodes.tick();
        self.nodes.hold(node, &found);
        self.handles.insert(handle, Handle { file, node, access, found });
        // Otherwise each open drops what the guest has cached: a timestamp can miss a change.
        let cached = abi::OPEN_KEEP_CACHE | abi::OPEN_CACHE_DIR;
        OpenOut { handle, flags: if self.mode == Mode::System { cached } else { 0 }, unused: 0 }
    }

    /// The guest takes a short read for the end of the file.
    pub(super) fn read(&self, wanted: &TransferIn, out: &mut Vec<u8>) -> Result<()> {
        let file = &self.handle(wanted.handle)?.file;
        let (start, size) = (out.len(), bounded(wanted.size)?);
        out.reserve(size);
        while out.len() < start + size {
            let len = out.len() - start;
            let offset = wanted.offset.saturating_add(len as u64);
            let room = &mut out.spare_capacity_mut()[..size - len];
            let read = rustix::io::pread(file, room, offset)?.0.len();
            if read == 0 {
                break;
            }
            // SAFETY: the kernel has filled that much of the spare capacity.
            unsafe { out.set_len(out.len() + read) };
        }
        Ok(())
    }

    pub(super) fn write(&self, wanted: &TransferIn, data: &[u8]) -> Result<WriteOut> {
        let data = data.get(..bounded(wanted.size)?).ok_or(Errno::INVAL)?;
        // The end may not be where the guest last saw it: the host and other sandboxes append too.
        let appends = wanted.open_flags & OFlags::APPEND.bits() != 0
            && wanted.flags & abi::WRITE_FROM_CACHE == 0;
        let flags = if appends { ReadWriteFlags::APPEND } else { ReadWriteFlags::empty() };
        let file = &self.handle(wanted.handle)?.file;
        let written = rustix::io::pwritev2(file, &[IoSlice::new(data)], wanted.offset, flags)?;
        Ok(WriteOut { size: written.try_into().map_err(|_| Errno::IO)?, unused: 0 })
    }

    /// Offsets are the host's own, which stay valid when the directory is opened again.
    pub(super) fn list(&self, wanted: &TransferIn, out: &mut Vec<u8>) -> Result<()> {
        let Handle { file, found, .. } = self.handle(wanted.handle)?;
        let end = out.len() + bounded(wanted.size)?;
        rustix::fs::seek(file, SeekFrom::Start(wanted.offset))?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(file, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let name = entry.file_name().to_bytes();
            let next = out.len() + size_of::<Dirent>() + name.len().next_multiple_of(8);
            if next > end {
                break;
            }
            let dirent = Dirent {
                ino: self.inode_number(host::device(&found.status), entry.ino()),
                next: entry.next_entry_cookie(),
                name_len: name.len().try_into().map_err(|_| Errno::IO)?,
                kind: match entry.file_type() {
                    FileType::Unknown => 0,
                    known => known.as_raw_mode() >> 12,
                },
            };
            put(out, dirent);
            out.extend(name);
            out.resize(next, 0);
        }
        Ok(())
    }

    pub(super) fn sync(&self, wanted: &FsyncIn) -> Result<()> {
        let file = &self.handle(wanted.handle)?.file;
        match wanted.flags & abi::SYNC_DATA_ONLY {
            0 => rustix::fs::fsync(file),
            _ => rustix::fs::fdatasync(file),
        }
    }

    pub(super) fn allocate(&self, wanted: &FallocateIn) -> Result<()> {
        let mode = FallocateFlags::from_bits_retain(wanted.mode);
        rustix::fs::fallocate(&self.handle(wanted.handle)?.file, mode, wanted.offset, wanted.len)
    }

    pub(super) fn save_handles(&self) -> Vec<SavedHandle> {
        let save = |(&id, handle): (&u64, &Handle)| SavedHandle {
            id,
            node: handle.node,
            access: handle.access.bits(),
        };
        self.handles.iter().map(save).collect()
    }

    /// Keeps the saved handles that are still open, even on deleted files, and opens the rest again.
    /// One whose file is not where it was stays stale.
    pub(super) fn load_handles(&mut self, saved: Vec<SavedHandle>) {
        let mut old = std::mem::take(&mut self.handles);
        self.handles = saved.iter().filter_map(|it| old.remove_entry(&it.id)).collect();
        drop(old);
        for saved in saved {
            if !self.handles.contains_key(&saved.id)
                && let Ok(handle) = self.reopen(&saved)
            {
                self.nodes.hold(saved.node, &handle.found);
                self.handles.insert(saved.id, handle);
            }
        }
    }

    fn reopen(&mut self, &SavedHandle { node, access, .. }: &SavedHandle) -> Result<Handle> {
        let access = self.admit(access)?;
        let found = self.nodes.find(node)?;
        let file = match self.descriptors.open(&found, access) {
            // A file can be created read-only and then written, as git does with its objects.
            Err(Errno::ACCESS) if access != OFlags::RDONLY => {
                let mode = u32::from(found.status.stx_mode);
                self.descriptors.set_mode(&found, mode | 0o600)?;
                let opened = self.descriptors.open(&found, access);
                self.descriptors.set_mode(&found, mode).and(opened)
            }
            opened => opened,
        };
        Ok(Handle { file: file?, node, access, found })
    }
}

fn bounded(size: u32) -> Result<usize> {
    if size <= MAX_TRANSFER { Ok(size as usize) } else { Err(Errno::INVAL) }
}

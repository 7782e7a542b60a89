//! The device's end of the socket to its server, which is trusted no more than the guest.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::fs_protocol::{HEADER_LEN, Kind, parse_header};

/// Room for any answer but a file's data, a listing or a saved state.
const SHORT_ANSWER: usize = 512;

pub(super) struct Server {
    pub(super) socket: Arc<UnixStream>,
    outbound: Vec<u8>,
    inbound: Vec<u8>,
    /// The question that it has yet to answer. There is only ever one.
    awaited: Option<Kind>,
}

pub(super) struct Answer {
    pub(super) kind: Kind,
    frame: Vec<u8>,
}

impl Answer {
    pub(super) fn body(&self) -> &[u8] {
        &self.frame[HEADER_LEN..]
    }
}

/// The server has hung up or broken the protocol.
pub(super) struct Gone;

impl Server {
    pub(super) fn new(socket: UnixStream) -> Self {
        Self { socket: socket.into(), outbound: Vec::new(), inbound: Vec::new(), awaited: None }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.awaited.is_none() && self.outbound.is_empty()
    }

    /// Input is always of interest, so that asking a question need not wake whoever polls.
    pub(super) fn interest(&self) -> PollFlags {
        if self.outbound.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT }
    }

    /// Queues a frame of the `len` bytes that `body` has. It fails if they are too many.
    pub(super) fn queue(&mut self, kind: Kind, len: usize, mut body: impl Read) -> io::Result<()> {
        self.outbound.extend(kind.header(len).ok_or(io::ErrorKind::InvalidInput)?);
        if matches!(kind, Kind::Request | Kind::Save) {
            self.awaited = Some(kind);
        }
        let start = self.outbound.len();
        self.outbound.resize(start + len, 0);
        body.read_exact(&mut self.outbound[start..])
    }

    /// Sends as much as the socket takes.
    pub(super) fn flush(&mut self) -> Result<(), Gone> {
        if !self.outbound.is_empty() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            match rustix::net::send(&self.socket, &self.outbound, flags) {
                Ok(sent) => drop(self.outbound.drain(..sent)),
                Err(Errno::AGAIN) => {}
                Err(_) => return Err(Gone),
            }
        }
        Ok(())
    }

    /// Returns the awaited answer, once all of it has come.
    pub(super) fn receive(&mut self) -> Result<Option<Answer>, Gone> {
        loop {
            let mut missing = SHORT_ANSWER;
            if let Some((&header, body)) = self.inbound.split_first_chunk() {
                let answer = parse_header(header).filter(|&(kind, _)| Some(kind) == self.awaited);
                let (kind, len) = answer.ok_or(Gone)?;
                missing = len.checked_sub(body.len()).ok_or(Gone)?;
                if missing == 0 {
                    self.awaited = None;
                    return Ok(Some(Answer { kind, frame: std::mem::take(&mut self.inbound) }));
                }
            }
            self.inbound.reserve_exact(missing);
            let buffer = spare_capacity(&mut self.inbound);
            match rustix::net::recv(&self.socket, buffer, RecvFlags::DONTWAIT) {
                Ok((1.., _)) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Ok(_) | Err(_) => return Err(Gone),
            }
        }
    }

    /// Blocks until something can be moved. False if that took longer than `patience`.
    pub(super) fn wait(&self, patience: &Timespec) -> bool {
        let mut watched = [PollFd::new(&self.socket, self.interest())];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(patience))) == Ok(1)
    }
}

//! The file system device (virtio 1.2, section 5.11): it carries FUSE messages between the guest
//! and a server in another process, and opens no file itself.
//!
//! The server has one request at a time, which stays at the head of its queue until it is answered.
//! So once that one is settled, the queues say all there is to say about the device.

mod server;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::event::{PollFlags, Timespec};
use serde_bytes::ByteBuf;
use virtio_bindings::virtio_ids::VIRTIO_ID_FS;

use self::server::{Answer, Server};
use super::{Device, Malformed, Mmio, Queues};
use crate::error::{Error, Result};
use crate::fs_protocol::Kind;

const NOTICES: usize = 0;
const REQUESTS: usize = 1;

const TAG_LEN: usize = 36;
const REPLY_HEADER_LEN: u32 = 16;

/// How long a snapshot or a restore waits for a silent server. A large `fsync` can take this long.
const PATIENCE: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

pub(crate) struct Fs {
    /// In decimal, this is the tag by which the guest mounts it.
    number: u8,
    /// While there is none, every request fails.
    server: Option<Server>,
}

impl Fs {
    pub(crate) fn new(number: u8) -> Self {
        Self { number, server: None }
    }

    pub(crate) fn connect(&mut self, socket: UnixStream) {
        self.server = Some(Server::new(socket));
    }

    /// The socket, and what it must become ready for before [`Mmio::pump`] can do more.
    pub(crate) fn interest(&self) -> Option<(&Arc<UnixStream>, PollFlags)> {
        self.server.as_ref().map(|server| (&server.socket, server.interest()))
    }

    /// Gives the server a state that this or another one saved.
    pub(in crate::devices) fn load(&mut self, state: &[u8]) -> Result<()> {
        let Some(server) = &mut self.server else { return Ok(()) };
        server.queue(Kind::Load, state.len(), state).map_err(Error::saved_state)
    }

    /// Moves what can be moved over the socket, and returns an answer that is now whole.
    fn exchange(&mut self) -> Option<Answer> {
        let server = self.server.as_mut()?;
        server.flush().and_then(|()| server.receive()).unwrap_or_else(|_| {
            self.server = None;
            None
        })
    }

    /// Hands an idle server the next request.
    fn forward(&mut self, queues: &mut Queues) -> Result<(), Malformed> {
        if let Some(server) = self.server.as_mut().filter(|server| server.is_idle()) {
            // Nobody waits for notices, so they go along with requests and cost no exit.
            queues.mute(NOTICES)?;
            queues.serve_all(NOTICES, |notice, _| {
                server.queue(Kind::Notice, notice.available_bytes(), notice)?;
                Ok(0)
            })?;
            queues.peek(REQUESTS, |request| {
                Ok(server.queue(Kind::Request, request.available_bytes(), request)?)
            })?;
            self.server.take_if(|server| server.flush().is_err());
        }
        if self.server.is_none() { refuse_all(queues) } else { Ok(()) }
    }
}

/// Answers as a FUSE connection whose server has gone.
fn refuse_all(queues: &mut Queues) -> Result<(), Malformed> {
    queues.serve_all(NOTICES, |_, _| Ok(0))?;
    queues.serve_all(REQUESTS, |mut request, mut reply| {
        // Its length and its opcode come first.
        let [_, unique] = request.read_obj::<[u64; 2]>()?;
        reply.write_all(&REPLY_HEADER_LEN.to_le_bytes())?;
        reply.write_all(&(-libc::ENOTCONN).to_le_bytes())?;
        reply.write_obj(unique)?;
        Ok(reply.bytes_written())
    })
}

impl Device for Fs {
    const TYPE: u32 = VIRTIO_ID_FS;
    const FEATURES: u64 = 0;
    const QUEUES: &[u16] = &[128, 128];

    /// The tag, and one queue of requests.
    fn config(&self) -> Vec<u8> {
        let mut config = self.number.to_string().into_bytes();
        config.resize(TAG_LEN, 0);
        config.extend(1u32.to_le_bytes());
        config
    }

    fn serve(&mut self, _: usize, queues: &mut Queues) -> Result<(), Malformed> {
        self.forward(queues)
    }
}

impl Mmio<Fs> {
    /// Moves what can be moved in both directions, without blocking.
    pub(crate) fn pump(&mut self) {
        self.collect();
        self.drive(Fs::forward);
    }

    /// Waits for the request that the server has in hand, and gives it no other.
    pub(in crate::devices) fn drain(&mut self) -> Result<()> {
        self.settle().map(drop)
    }

    /// Drains the device, and returns its server's state: nothing, if it has no server.
    pub(in crate::devices) fn save_server(&mut self) -> Result<ByteBuf> {
        self.drain()?;
        if let Some(server) = &mut self.device.server {
            server.queue(Kind::Save, 0, io::empty()).map_err(Error::saved_state)?;
        }
        self.settle().map(ByteBuf::from)
    }

    /// Waits until the server is idle or gone, and returns the state that it sent meanwhile.
    fn settle(&mut self) -> Result<Vec<u8>> {
        let mut state = Vec::new();
        while let Some(server) = self.device.server.as_ref().filter(|server| !server.is_idle()) {
            if !server.wait(&PATIENCE) {
                let source = io::ErrorKind::TimedOut.into();
                return Err(Error::Host { action: "hear from a mount's file server", source });
            }
            state = self.collect().unwrap_or_default();
        }
        Ok(state)
    }

    /// Takes an answer from the server. A reply goes to the guest, and a state is returned.
    fn collect(&mut self) -> Option<Vec<u8>> {
        let answer = self.device.exchange()?;
        if answer.kind == Kind::Save {
            return Some(answer.body().into());
        }
        self.drive(|_, queues| {
            let served = queues.serve_next(REQUESTS, |_, mut reply| {
                reply.write_all(answer.body())?;
                Ok(answer.body().len())
            });
            served.map(drop)
        });
        None
    }
}

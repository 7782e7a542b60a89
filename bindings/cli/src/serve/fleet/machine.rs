//! A sandbox that is in memory, with what E2B's agent would remember about it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use sandfork::backend::SnapshotDepth;
use sandfork::{Process, Sandbox};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::{Login, Size};
use crate::lock;
use crate::serve::control::Sample;
use crate::serve::failure::{Failure, Result};
use crate::serve::inside::Watch;

const MAX_STREAMS: usize = 256;
/// Each is an inotify instance, of which a user has 128 by default.
const MAX_WATCHES: usize = 32;

pub struct Machine {
    pub sandbox: Sandbox,
    pub login: Login,
    pub commands: Mutex<BTreeMap<u32, Command>>,
    /// The id of each language's default context.
    pub contexts: Mutex<BTreeMap<String, String>>,
    /// Held while one of those is made.
    pub making_context: tokio::sync::Mutex<()>,
    /// The watches that clients poll.
    pub watches: Mutex<HashMap<String, Arc<Watch>>>,
    pub samples: Mutex<VecDeque<Sample>>,
    streams: Arc<Semaphore>,
    watch_places: Arc<Semaphore>,
    is_running: watch::Sender<bool>,
    slot: Mutex<Option<OwnedSemaphorePermit>>,
}

/// The part of a [`Machine`] that goes with its snapshots.
#[derive(Clone, Serialize, Deserialize)]
pub struct Interior {
    pub size: Size,
    pub login: Login,
    pub commands: BTreeMap<u32, Command>,
    pub contexts: BTreeMap<String, String>,
}

/// A process that a client started.
#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub program: Program,
    pub tag: Option<String>,
    pub has_terminal: bool,
    /// Only streams keep it, since a handle that nobody reads from would stall the process.
    #[serde(skip)]
    pub handle: Weak<Process>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    pub cmd: String,
    pub args: Vec<String>,
    pub envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<PathBuf>,
}

impl Machine {
    pub(super) fn new(sandbox: Sandbox, interior: Interior, slot: OwnedSemaphorePermit) -> Self {
        Self {
            sandbox,
            login: interior.login,
            commands: Mutex::new(interior.commands),
            contexts: Mutex::new(interior.contexts),
            making_context: Default::default(),
            watches: Mutex::default(),
            samples: Mutex::default(),
            streams: Arc::new(Semaphore::new(MAX_STREAMS)),
            watch_places: Arc::new(Semaphore::new(MAX_WATCHES)),
            is_running: watch::Sender::new(true),
            slot: Mutex::new(Some(slot)),
        }
    }

    /// Whether its snapshots hold its processes.
    pub(super) fn holds_memory(&self) -> bool {
        self.sandbox.capabilities().snapshots == SnapshotDepth::Memory
    }

    pub(super) fn interior(&self, with_processes: bool) -> Interior {
        let mut commands = if with_processes { lock(&self.commands).clone() } else { [].into() };
        commands.values_mut().for_each(|command| command.handle = Weak::new());
        let (login, contexts) = (self.login.clone(), lock(&self.contexts).clone());
        Interior { size: Size::of(&self.sandbox), login, commands, contexts }
    }

    /// Held for as long as a stream or a transfer lasts.
    pub fn stream_place(&self) -> Result<OwnedSemaphorePermit> {
        take_place(&self.streams, MAX_STREAMS, "streams in a sandbox")
    }

    pub fn watch_place(&self) -> Result<OwnedSemaphorePermit> {
        take_place(&self.watch_places, MAX_WATCHES, "watches in a sandbox")
    }

    /// Runs `work` unless the sandbox is paused or killed first. The library would wait out a pause.
    pub async fn while_running<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut is_running = self.is_running.subscribe();
        tokio::select! {
            biased;
            done = work => Ok(done),
            _ = is_running.wait_for(|is_running| !is_running) => Err(Failure::cut_short()),
        }
    }

    pub(super) fn set_running(&self, is_running: bool) {
        self.is_running.send_replace(is_running);
    }

    /// Its slot is free at once, even if a client is slow to let go of a stream.
    pub(super) async fn close(&self) {
        self.set_running(false);
        self.sandbox.close().await;
        lock(&self.watches).clear();
        lock(&self.slot).take();
    }
}

fn take_place(places: &Arc<Semaphore>, limit: usize, what: &str) -> Result<OwnedSemaphorePermit> {
    Arc::clone(places).try_acquire_owned().map_err(|_| Failure::at_limit(limit, what, "close some"))
}

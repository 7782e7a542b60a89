//! Carries out moves, and enters each in the ledger as it is done.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};
use sandfork_runtime::replace::{Draft, Progress, State, Step, Verdict};
use sandfork_runtime::tree::{Entry, Kind, read_record, split, write_record};
use sandfork_wire::{self as wire, Bytes, Pack, Pick};

use super::plan::{Move, Stage};
use crate::error::{Error, Result};
use crate::files::TreeReader;
use crate::mount::checked::CopyMount;
use crate::mount::content::Content;
use crate::mount::git::lock::Lock;
use crate::mount::git::packed;
use crate::mount::ledger::Turn;
use crate::mount::scan::MAX_BYTES;
use crate::mount::tree::{File, Node, state};
use crate::task::Pipe;
use crate::{Errno, Sandbox, background, connection};

/// How many replaced files, and how many bytes of them, go to the host's disk together.
const MAX_DRAFTS: u64 = 64;
const MAX_DRAFTED_BYTES: u64 = 16 << 20;

/// One copy, during one turn. Work that outlives its caller holds a clone, and so the turn.
#[derive(Clone)]
pub(super) struct Site {
    pub(super) mount: CopyMount,
    pub(super) index: usize,
    pub(super) turn: Arc<Turn>,
}

pub(super) type Outcomes = Vec<(Move, Verdict)>;

impl Site {
    pub(super) async fn send_to_host(
        self,
        sandbox: &Sandbox,
        moves: Vec<Move>,
    ) -> Result<Outcomes> {
        let sizes = moves.iter().filter_map(Move::file).map(|file| file.size);
        if sizes.fold(0, u64::saturating_add) > MAX_BYTES {
            return Err(Error::TooLarge {
                what: format!("what has changed in {}", self.mount.target.display()),
                limit: format!("{} GiB", MAX_BYTES >> 30),
                fix: "apply fewer paths".into(),
            });
        }
        let with_content = moves.iter().filter(|step| step.text().is_none());
        let picks = with_content.map(|step| Pick::entry(&*step.path)).collect();
        let target = self.mount.target.clone();
        let receive = move |reader: &mut TreeReader| {
            self.receive_all(moves, &mut Supply { reader, next: None, ended: false })
        };
        sandbox.files().user("0").pack(target, Pack::default(), picks, receive).await
    }

    fn receive_all(&self, moves: Vec<Move>, supply: &mut Supply<'_>) -> Result<Outcomes> {
        let (mut outcomes, mut drafts, mut drafted_bytes) = (Vec::new(), Vec::new(), 0);
        // Each draft holds a descriptor, and most of those are the embedder's.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let mut room = (descriptors / 32).min(MAX_DRAFTS);
        for step in moves {
            self.turn.check()?;
            let can_wait = step.can_wait();
            match self.receive(&step, supply)? {
                // The rest go one by one, and this one in the next round.
                Progress::Ended(Verdict::Failed(libc::EMFILE)) if !drafts.is_empty() => {
                    room = 0;
                    outcomes.push((step, Verdict::Stale));
                }
                Progress::Ended(verdict) => self.enter(step, verdict, &mut outcomes)?,
                Progress::Drafted(draft) if !can_wait => {
                    self.install([(step, draft)], &mut outcomes)?
                }
                Progress::Drafted(draft) => {
                    drafted_bytes += step.file().map_or(0, |file| file.size);
                    drafts.push((step, draft));
                }
            }
            if drafts.len() as u64 >= room || drafted_bytes >= MAX_DRAFTED_BYTES {
                self.install(drafts.drain(..), &mut outcomes)?;
                drafted_bytes = 0;
            }
        }
        self.install(drafts, &mut outcomes)?;
        supply.peek().map(|_| outcomes)
    }

    fn install(
        &self,
        drafts: impl IntoIterator<Item = (Move, Draft)>,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        drafts.into_iter().try_for_each(|(step, draft)| {
            self.turn.check()?;
            let verdict = step.step().finish(self.mount.source.as_fd(), draft);
            self.enter(step, verdict, outcomes)
        })
    }

    fn receive(&self, step: &Move, supply: &mut Supply<'_>) -> Result<Progress> {
        const STALE: Progress = Progress::Ended(Verdict::Stale);
        let root = self.mount.source.as_fd();
        if let Some(text) = step.text() {
            let replacement = step.step();
            let rewrites_packed_refs = step.stage == Stage::PackedRefs
                && split(&replacement.path).1 == packed::NAME
                && replacement.old != replacement.new;
            let lock = rewrites_packed_refs.then(|| Lock::take(root, &replacement.path));
            // Whatever else prevents the lock prevents git's too, and is the step's to report.
            if matches!(lock, Some(Err(rustix::io::Errno::EXIST))) {
                return Ok(STALE);
            }
            return Ok(Progress::Ended(replacement.take(root, text, true)));
        }
        supply.peek()?;
        let entry = supply.next.take_if(|entry| entry.path == step.path);
        if !entry.is_some_and(|entry| matches!(entry.kind, Kind::File { .. })) {
            return Ok(STALE);
        }
        let progress = step.step().begin(root, &mut *supply.reader, true);
        // A failure may have been the stream's, and not the host's.
        let is_cut_short =
            matches!(progress, Progress::Ended(Verdict::Failed(_))) && supply.peek()?;
        Ok(if is_cut_short { STALE } else { progress })
    }

    /// Once begun this runs to its end, or the ledger would not know what the sandbox has.
    pub(super) async fn send_to_sandbox(
        self,
        sandbox: &Sandbox,
        moves: Vec<Move>,
    ) -> Result<Outcomes> {
        let target = &self.mount.target;
        let task = wire::Task::Replace(Bytes::new(target.as_os_str().as_bytes()));
        let task = sandbox.files().user("0").task("pull into", target, task).await?;
        self.turn.check()?;
        background::run(task.unblock(move |mut pipe| {
            let unread = self.send(&moves, &mut pipe).map_err(broken)?;
            let mut outcomes = Vec::new();
            for step in moves {
                let verdict = read_record(&mut pipe).map_err(broken)?;
                let verdict = verdict.ok_or_else(|| connection::unexpected("too few answers"))?;
                self.enter(step, verdict, &mut outcomes)?;
            }
            pipe.finish().and(unread).map(|()| outcomes)
        }))
        .await
    }

    /// The inner error is of the first file that could not be read, which the agent will refuse.
    fn send(&self, moves: &[Move], pipe: &mut Pipe) -> io::Result<Result<()>> {
        let mut unread = Ok(());
        for step in moves {
            write_record(pipe, &Some(step.step()))?;
            let mut content = Content::open(&self.mount, &step.path, step.file());
            io::copy(&mut content, pipe)?;
            unread = unread.and(content.verify().map(drop));
        }
        write_record(pipe, &None::<Step>)?;
        pipe.flush().map(|()| unread)
    }

    fn enter(&self, step: Move, verdict: Verdict, outcomes: &mut Outcomes) -> Result<()> {
        if verdict == Verdict::Done && step.aside.is_none() {
            self.turn
                .with(self.index, |account| account.base.set(&step.path, step.new.as_ref()))?;
        }
        outcomes.push((step, verdict));
        Ok(())
    }
}

/// The files that the sandbox sends, in the order of the moves. One that has gone is skipped.
struct Supply<'a> {
    reader: &'a mut TreeReader,
    next: Option<Entry>,
    ended: bool,
}

impl Supply<'_> {
    /// Returns true if a file has just shrunk as it was sent, which ends the stream.
    fn peek(&mut self) -> Result<bool> {
        if self.next.is_some() || self.ended {
            return Ok(false);
        }
        let next = self.reader.next();
        let has_shrunk =
            next.as_ref().is_err_and(|error| error.errno() == Some(Errno(libc::ESTALE)));
        self.next = if has_shrunk { None } else { next? };
        self.ended = self.next.is_none();
        Ok(has_shrunk)
    }
}

impl Move {
    pub(super) fn destination(&self) -> &[u8] {
        self.aside.as_ref().unwrap_or(&self.path)
    }

    /// Whether later moves may overtake it. None depends on what a file that stays a file holds.
    fn can_wait(&self) -> bool {
        self.stage == Stage::Files && self.old != State::Absent
    }

    fn file(&self) -> Option<&File> {
        self.new.as_ref().and_then(Node::file)
    }

    /// Its bytes, unless they must come from the sender.
    fn text(&self) -> Option<&[u8]> {
        self.file().map_or(Some(&[]), |file| file.text.as_deref())
    }

    fn step(&self) -> Step {
        Step {
            path: self.destination().into(),
            old: if self.is_packed { State::Absent } else { self.old.clone() },
            new: state(self.new.as_ref()),
        }
    }
}

fn broken(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|_| connection::unexpected("a malformed answer"))
}

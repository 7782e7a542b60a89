//! A sandbox from its creation to its end: timeouts, pausing, resuming and killing.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures::future::OptionFuture;
use sandfork::State;
use tokio::sync::{MutexGuard, Notify};

use super::record::{ID_BYTES, Pause};
use super::{Fleet, Machine, Network, OnTimeout, Record};
use crate::lock;
use crate::say;
use crate::serve::failure::{Failure, Result};

/// How long a sandbox runs on when it could not be paused at its timeout.
const REPRIEVE: Duration = Duration::from_secs(60);
/// How often the wall clock is read again, and a sandbox that died by itself is cleared away.
const PATROL: Duration = Duration::from_secs(10);

pub struct Member {
    record: Mutex<Record>,
    /// A paused one keeps it only if its snapshot cannot hold its processes.
    machine: Mutex<Option<Arc<Machine>>>,
    /// Held for each change. False once it has been killed.
    is_alive: tokio::sync::Mutex<bool>,
    rescheduled: Notify,
}

type Turn<'a> = MutexGuard<'a, bool>;

impl Member {
    pub fn could_have_id(text: &str) -> bool {
        text.len() == 2 * ID_BYTES && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    pub fn record(&self) -> Record {
        self.read(Record::clone)
    }

    pub fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&lock(&self.record))
    }

    /// Its machine, unless it is paused or dead.
    pub fn machine(&self) -> Option<Arc<Machine>> {
        self.any_machine().filter(|_| !self.is_paused())
    }

    /// Waits for any change under way, and holds off the next.
    pub async fn running(&self) -> Result<(Turn<'_>, Arc<Machine>)> {
        let turn = self.turn().await?;
        Ok((turn, self.machine().ok_or_else(|| Failure::conflict("the sandbox is paused"))?))
    }

    /// Waits for a pause that has stopped it and is still being saved.
    pub async fn settle(&self) {
        if self.machine().is_some_and(|machine| machine.sandbox.state() == State::Paused) {
            drop(self.turn().await);
        }
    }

    pub async fn set_timeout(&self, timeout: Duration) -> Result<()> {
        let _running = self.running().await?;
        self.change(|record| {
            (record.settings.timeout, record.ends) = (timeout, SystemTime::now() + timeout)
        });
        Ok(())
    }

    pub async fn set_egress(&self, egress: Network) -> Result<()> {
        let (_turn, machine) = self.running().await?;
        machine.sandbox.network().restrict(&egress.restriction()?)?;
        self.change(|Record { settings, .. }| {
            let Network { allow_public_traffic, mask_request_host, .. } = settings.network.clone();
            settings.network = Network { allow_public_traffic, mask_request_host, ..egress };
        });
        Ok(())
    }

    pub(super) fn is_lost(&self) -> bool {
        self.machine().is_some_and(|machine| machine.sandbox.state() == State::Lost)
    }

    fn is_paused(&self) -> bool {
        self.read(|record| record.pause.is_some())
    }

    fn any_machine(&self) -> Option<Arc<Machine>> {
        lock(&self.machine).clone()
    }

    async fn turn(&self) -> Result<Turn<'_>> {
        let turn = Some(self.is_alive.lock().await).filter(|is_alive| **is_alive);
        turn.ok_or_else(|| Failure::not_found("the sandbox"))
    }

    fn change(&self, change: impl FnOnce(&mut Record)) {
        change(&mut lock(&self.record));
        self.rescheduled.notify_one();
    }

    async fn close_machine(&self) {
        let machine = lock(&self.machine).take();
        OptionFuture::from(machine.as_deref().map(Machine::close)).await;
    }
}

impl Fleet {
    pub(super) fn enrol(self: &Arc<Self>, record: Record, machine: Option<Machine>) -> Arc<Member> {
        let id = record.id.clone();
        let member = Arc::new(Member {
            record: Mutex::new(record),
            machine: Mutex::new(machine.map(Arc::new)),
            is_alive: true.into(),
            rescheduled: Notify::new(),
        });
        lock(&self.members).insert(id, Arc::clone(&member));
        tokio::spawn(Arc::clone(self).keep_time(Arc::clone(&member)));
        member
    }

    pub async fn kill(&self, member: &Member) -> Result<()> {
        self.remove(member, &mut member.turn().await?).await
    }

    pub async fn pause(&self, member: &Member, memory: bool) -> Result<()> {
        let (_turn, machine) = member.running().await?;
        self.put_away(member, &machine, memory).await
    }

    /// Resumes it if it is paused, and returns whether it was. The timeout is never shortened.
    pub async fn connect(&self, member: &Member, timeout: Duration, memory: bool) -> Result<bool> {
        let _turn = member.turn().await?;
        let Record { id, settings, pause, .. } = member.record();
        let Some(Pause { snapshot, mut interior, .. }) = pause else {
            member.change(|record| record.ends = record.ends.max(SystemTime::now() + timeout));
            return Ok(false);
        };
        let frozen = member.any_machine().filter(|it| memory && it.sandbox.state() != State::Lost);
        if let Some(machine) = frozen {
            machine.sandbox.resume().await?;
            machine.set_running(true);
        } else {
            member.close_machine().await;
            let slot = self.reserve(1)?;
            if !memory {
                interior.commands.clear();
            }
            let base = self.reopen(&snapshot, interior, !memory).await?;
            let sandbox = self.launch(&base, &settings.network, &BTreeMap::new()).await?;
            *lock(&member.machine) = Some(Arc::new(Machine::new(sandbox, base.interior, slot)));
        }
        member.change(|record| (record.pause, record.ends) = (None, SystemTime::now() + timeout));
        self.shelf.remove::<Record>(&id, &snapshot).await?;
        Ok(true)
    }

    /// It runs for its last timeout again, but for long enough to serve what woke it.
    pub async fn resume_for_traffic(&self, member: &Member) -> Result<bool> {
        let timeout = member.read(|record| record.settings.timeout);
        self.connect(member, timeout.max(self.timeout_or_default(None)?), true).await
    }

    pub async fn set_retention(&self, member: &Member, retention: Option<Duration>) -> Result<()> {
        let _turn = member.turn().await?;
        let mut record = member.record();
        record.settings.retention = retention;
        if record.pause.is_some() {
            self.shelf.put(&record.id, &record).await?;
        }
        member.change(|it| *it = record);
        Ok(())
    }

    /// Ends it with the server, and returns false if it should have been saved and was not.
    pub(super) async fn retire(&self, member: &Member) -> bool {
        let saved = match (member.machine(), member.read(|record| record.settings.on_timeout)) {
            (Some(machine), OnTimeout::Pause { memory }) => {
                self.put_away(member, &machine, memory).await
            }
            _ => Ok(()),
        };
        member.close_machine().await;
        saved
            .inspect_err(|error| say(&format_args!("a sandbox could not be saved: {error}")))
            .is_ok()
    }

    /// If it cannot be saved, it runs on.
    async fn put_away(&self, member: &Member, machine: &Machine, memory: bool) -> Result<()> {
        machine.sandbox.pause().await?;
        let mut record = member.record();
        let saving = async {
            let interior = machine.interior(memory && machine.holds_memory());
            let file = |snapshot| {
                record.ends = SystemTime::now();
                record.pause = Some(Pause { snapshot, since: record.ends, memory, interior });
                record
            };
            let (id, snapshot) =
                (member.read(|it| it.id.clone()), machine.sandbox.snapshot().await?);
            self.shelf.save(&id, &snapshot, !memory, file).await
        };
        match saving.await {
            Ok(paused) => member.change(|record| *record = paused),
            Err(error) => {
                return machine.sandbox.resume().await.map_err(Into::into).and(Err(error));
            }
        }
        machine.set_running(false);
        if machine.holds_memory() || !memory {
            member.close_machine().await;
        }
        Ok(())
    }

    async fn remove(&self, member: &Member, is_alive: &mut Turn<'_>) -> Result<()> {
        let Record { id, pause, request, .. } = member.record();
        if let Some(Pause { snapshot, .. }) = pause {
            self.shelf.remove::<Record>(&id, &snapshot).await?;
        }
        **is_alive = false;
        lock(&self.members).remove(&id);
        request.map(|request| lock(&self.answers).remove(&request));
        member.rescheduled.notify_one();
        member.close_machine().await;
        Ok(())
    }

    async fn keep_time(self: Arc<Self>, member: Arc<Member>) {
        let left = || {
            let left = |end: SystemTime| end.duration_since(SystemTime::now()).unwrap_or_default();
            member.read(Record::deadline).map_or(Duration::MAX, left)
        };
        loop {
            let _ = tokio::time::timeout(left().min(PATROL), member.rescheduled.notified()).await;
            let Ok(admitted) = self.admit().await else { return };
            let Ok(mut turn) = member.turn().await else { return };
            let ended = match (member.machine(), member.read(|record| record.settings.on_timeout)) {
                _ if member.is_lost() => self.remove(&member, &mut turn).await,
                _ if !left().is_zero() => continue,
                (Some(machine), OnTimeout::Pause { memory }) => {
                    self.put_away(&member, &machine, memory).await
                }
                _ => self.remove(&member, &mut turn).await,
            };
            drop((admitted, turn));
            if let Err(error) = ended {
                say(&format_args!("a sandbox is past its time, and will be tried again: {error}"));
                tokio::time::sleep(REPRIEVE).await;
            }
        }
    }
}

//! The sandboxes and snapshots of one server, by the names that the model gave them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use sandfork::Snapshot;

use super::Options;
use super::machine::Machine;
use super::tool::Answer;
use crate::lock;

pub const MAIN: &str = "main";
/// The snapshot that is taken before the model has done anything.
pub const START: &str = "start";
const MAX_NAME_LEN: usize = 40;

pub struct Fleet {
    pub options: Arc<Options>,
    machines: Mutex<BTreeMap<String, Arc<Machine>>>,
    snapshots: Mutex<BTreeMap<String, Snapshot>>,
    /// Held from the check of a limit until what it allowed is in its place.
    adding: tokio::sync::Mutex<()>,
}

impl Fleet {
    pub async fn start(options: Arc<Options>) -> sandfork::Result<Arc<Self>> {
        let sandbox = options.sandbox.create().await?;
        let snapshots = Mutex::new([(START.into(), sandbox.snapshot().await?)].into());
        let machines = Mutex::new([(MAIN.into(), Machine::new(MAIN, sandbox))].into());
        Ok(Arc::new(Self { options, machines, snapshots, adding: Default::default() }))
    }

    pub fn machine(&self, name: &str) -> Answer<Arc<Machine>> {
        find(&lock(&self.machines), "sandbox", name)
    }

    pub fn snapshot(&self, name: &str) -> Answer<Snapshot> {
        find(&lock(&self.snapshots), "snapshot", name)
    }

    pub async fn take_snapshot(&self, of: &Machine, name: &str) -> Answer<Snapshot> {
        check_name(name)?;
        if name == START {
            return Err(format!("{START:?} cannot be replaced; choose another name").into());
        }
        let _adding = self.adding.lock().await;
        let own: Vec<_> = lock(&self.snapshots).keys().filter(|it| *it != START).cloned().collect();
        if own.len() >= self.options.max_snapshots.into() && !own.iter().any(|it| it == name) {
            return Err(format!("no more snapshots are allowed; replace one of {own:?}").into());
        }
        let snapshot = of.sandbox.snapshot().await?;
        lock(&self.snapshots).insert(name.into(), snapshot.clone());
        Ok(snapshot)
    }

    pub async fn fork(&self, of: &Machine, name: &str) -> Answer<()> {
        check_name(name)?;
        let _adding = self.adding.lock().await;
        let open: Vec<_> = lock(&self.machines).keys().cloned().collect();
        if open.iter().any(|it| it == name) {
            return Err(format!("there is a sandbox {name:?} already").into());
        } else if open.len() >= self.options.max_sandboxes.into() {
            return Err(
                format!("no more sandboxes are allowed beside {open:?}; close a fork").into()
            );
        }
        let fork = Machine::new(name, of.sandbox.fork().await?);
        lock(&self.machines).insert(name.into(), fork);
        Ok(())
    }

    pub async fn close(&self, machine: &Machine) -> Answer<()> {
        if machine.name == MAIN {
            return Err(format!("{MAIN:?} stays open; name a fork in `sandbox`").into());
        }
        let _adding = self.adding.lock().await;
        lock(&self.machines).retain(|_, other| other.sandbox.id() != machine.sandbox.id());
        Ok(machine.discard().await?)
    }

    /// Saves what is not applied, and closes every sandbox. Returns whether all the work is safe.
    pub async fn leave(&self) -> bool {
        let machines = std::mem::take(&mut *lock(&self.machines));
        join_all(machines.values().map(|machine| machine.leave())).await.into_iter().all(|it| it)
    }
}

fn find<T: Clone>(all: &BTreeMap<String, T>, what: &str, name: &str) -> Answer<T> {
    let unknown = || format!("there is no {what} {name:?}; there are {:?}", all.keys());
    Ok(all.get(name).cloned().ok_or_else(unknown)?)
}

/// A name ends up on the user's terminal.
fn check_name(name: &str) -> Answer<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=MAX_NAME_LEN).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(format!("a name is 1 to {MAX_NAME_LEN} letters, digits, `-`, `_` or `.`").into())
}

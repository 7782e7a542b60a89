//! The snapshots that clients take, which then serve as templates.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::machine::Interior;
use super::shelf::Filed;
use super::{Fleet, Member, is_plain_name};
use crate::lock;
use crate::serve::failure::{Failure, Result};
use crate::serve::token::random_hex;

const DEFAULT_TAG: &str = "default";

/// A client's snapshot. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keepsake {
    /// `NAME:TAG`.
    pub id: String,
    /// Whether the client chose that.
    pub is_named: bool,
    pub sandbox: String,
    pub taken: SystemTime,
    /// Its name in the library's store.
    pub(super) snapshot: String,
    pub(super) interior: Interior,
}

impl Filed for Keepsake {
    const DIRECTORY: &str = "snapshots";
}

impl Fleet {
    /// It takes the place of any that has its name.
    pub async fn snapshot(
        &self,
        member: &Member,
        name: Option<&str>,
        memory: bool,
    ) -> Result<Keepsake> {
        let id = with_tag(&name.map_or_else(random_hex::<10>, Into::into));
        if !id.splitn(2, ':').all(is_plain_name) {
            let rule =
                "a snapshot's name is NAME or NAME:TAG, each up to 100 letters, digits and ._-";
            return Err(Failure::invalid(rule));
        }
        if let Some(name) = name.filter(|name| self.operators_template(name).is_some()) {
            return Err(Failure::conflict(format_args!("{name:?} is a template's name")));
        }
        let (turn, machine) = member.running().await?;
        let snapshot = machine.sandbox.snapshot().await?;
        let interior = machine.interior(memory && machine.holds_memory());
        drop(turn);

        let sandbox = member.read(|record| record.id.clone());
        let (is_named, taken) = (name.is_some(), snapshot.time());
        let describe =
            |snapshot| Keepsake { id: id.clone(), is_named, sandbox, taken, snapshot, interior };
        let _turn = self.changing_keepsakes.lock().await;
        let keepsake = self.shelf.save(&id, &snapshot, !memory, describe).await?;
        let replaced = lock(&self.keepsakes).insert(id, keepsake.clone());
        if let Some(Keepsake { snapshot, .. }) = replaced {
            self.bases.forget(&snapshot);
            self.shelf.discard(&snapshot).await;
        }
        Ok(keepsake)
    }

    pub fn snapshots(&self) -> Vec<Keepsake> {
        lock(&self.keepsakes).values().cloned().collect()
    }

    pub async fn delete_snapshot(&self, name: &str) -> Result<()> {
        let _turn = self.changing_keepsakes.lock().await;
        let missing = || Failure::not_found(format_args!("snapshot {name:?}"));
        let Keepsake { id, snapshot, .. } = self.keepsake(name).ok_or_else(missing)?;
        self.shelf.remove::<Keepsake>(&id, &snapshot).await?;
        lock(&self.keepsakes).remove(&id);
        self.bases.forget(&snapshot);
        Ok(())
    }

    pub(super) fn keepsake(&self, name: &str) -> Option<Keepsake> {
        lock(&self.keepsakes).get(&with_tag(name)).cloned()
    }
}

impl Keepsake {
    /// A name with no tag stands for all its tags.
    pub fn is_called(&self, name: &str) -> bool {
        self.id.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }
}

fn with_tag(name: &str) -> String {
    if name.contains(':') { name.into() } else { format!("{name}:{DEFAULT_TAG}") }
}

pub(super) fn without_tag(name: &str) -> &str {
    name.strip_suffix(DEFAULT_TAG).and_then(|name| name.strip_suffix(':')).unwrap_or(name)
}

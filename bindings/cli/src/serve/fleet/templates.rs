//! What a client's template name means, and the snapshots that sandboxes start from.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use sandfork::{Sandbox, Snapshot, Source, Template, snapshot};
use tokio::sync::OnceCell;

use super::machine::Interior;
use super::snapshots::without_tag;
use super::{Fleet, Size, Wish, account, is_plain_name};
use crate::lock;
use crate::serve::failure::{Failure, Result};

/// What the SDKs ask for when they are given no template.
pub const DEFAULTS: [&str; 2] = ["base", "code-interpreter-v1"];
const MAX_BASES: usize = 32;

/// A template with E2B's user in place, or a saved snapshot, ready to be cloned.
#[derive(Clone)]
pub struct Base {
    pub snapshot: Snapshot,
    pub interior: Interior,
}

#[derive(PartialEq)]
struct Key {
    source: String,
    /// Changes when the template is rebuilt.
    version: String,
    wish: Wish,
}

/// Those in use, the latest first.
#[derive(Default)]
pub struct Bases(Mutex<VecDeque<(Key, Arc<OnceCell<Base>>)>>);

impl Bases {
    async fn get(&self, key: Key, make: impl Future<Output = Result<Base>>) -> Result<Base> {
        self.cell(key).get_or_try_init(|| make).await.cloned()
    }

    fn cell(&self, key: Key) -> Arc<OnceCell<Base>> {
        let mut bases = lock(&self.0);
        let known = bases.iter().position(|(it, _)| *it == key).and_then(|at| bases.remove(at));
        let cell = known.map(|(_, cell)| cell).unwrap_or_default();
        bases.push_front((key, Arc::clone(&cell)));
        bases.truncate(MAX_BASES);
        cell
    }

    pub fn forget(&self, source: &str) {
        lock(&self.0).retain(|(key, _)| key.source != source);
    }
}

impl Fleet {
    pub fn has_template(&self, name: &str) -> bool {
        self.operators_template(name).is_some() || self.keepsake(name).is_some()
    }

    /// No name of a client's may read the host's files or pull an image, so only plain ones that
    /// are in the store already stand for themselves.
    pub(super) fn operators_template(&self, name: &str) -> Option<String> {
        let name = without_tag(name);
        let stored = || {
            let found = is_plain_name(name).then(|| Template::cached(name.as_ref()))??;
            matches!(found.source(), Source::Image(_)).then(|| name.into())
        };
        match self.flags.alias.iter().rfind(|(alias, _)| alias == name) {
            Some((_, template)) => Some(template.clone()),
            None if DEFAULTS.contains(&name) => {
                self.flags.template.clone().or_else(stored).or_else(|| Some("host".into()))
            }
            None => stored(),
        }
    }

    pub(super) async fn base(&self, name: &str, wish: Wish) -> Result<Base> {
        let Some(source) = self.operators_template(name) else {
            return self.clients_base(name, wish).await;
        };
        let version = version_of(&source).await?;
        let sized = |wish| {
            let key = Key { source: source.clone(), version: version.clone(), wish };
            self.bases.get(key, self.prepare(&source, wish))
        };
        let largest = sized(Wish::default()).await?.interior.size;
        wish.check_within(largest)?;
        sized(wish.beyond(largest)).await
    }

    async fn clients_base(&self, name: &str, wish: Wish) -> Result<Base> {
        let keepsake = self.keepsake(name).ok_or_else(|| {
            let missing = Failure::not_found(format_args!("template {name:?}"));
            let fix = "build it with `sandfork template build`, or give the server an --alias";
            Failure::new(missing.status, format_args!("{missing}; {fix}"))
        })?;
        wish.check_is(keepsake.interior.size)?;
        let source = keepsake.snapshot.clone();
        let key = Key { source, version: String::new(), wish: Wish::default() };
        self.bases.get(key, self.reopen(&keepsake.snapshot, keepsake.interior, false)).await
    }

    /// It keeps the size that it was saved with.
    pub(super) async fn reopen(
        &self,
        name: &str,
        interior: Interior,
        files_only: bool,
    ) -> Result<Base> {
        let opening = snapshot::open(name).backend_named(&self.flags.machine.backend);
        let opening = opening.pool(self.flags.pool).accept_watchdog(true);
        let snapshot = opening.files_only(files_only).await?;
        Ok(Base { snapshot, interior })
    }

    async fn prepare(&self, template: &str, wish: Wish) -> Result<Base> {
        let mut builder = self.flags.machine.apply_limits(Sandbox::builder(template));
        builder = builder.pool(self.flags.pool);
        if let Some(cpus) = wish.cpus {
            builder = builder.cpus(cpus).accept_watchdog(true);
        }
        if let Some(memory_mb) = wish.memory_mb {
            builder = builder.memory_mb(memory_mb).accept_watchdog(true);
        }
        for (name, value) in &self.flags.env {
            builder = builder.env(name, value);
        }
        let sandbox = builder.env("E2B_SANDBOX", "true").create().await?;
        let login = account::set_up(&sandbox, self.flags.user.as_deref()).await?;
        let interior =
            Interior { login, size: Size::of(&sandbox), commands: [].into(), contexts: [].into() };
        Ok(Base { snapshot: sandbox.snapshot().await?, interior })
    }
}

async fn version_of(template: &str) -> Result<String> {
    if template.starts_with("snapshot:") {
        return Ok(String::new());
    }
    if let Some(template) = Template::cached(template.as_ref()) {
        return Ok(template.id().into());
    }
    let name = template.to_owned();
    let resolved = tokio::task::spawn_blocking(move || Template::resolve(name.as_ref())).await;
    Ok(resolved.map_err(Failure::internal)??.id().into())
}

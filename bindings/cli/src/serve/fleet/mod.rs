//! The server's sandboxes and snapshots, and the operator's policy for them.

mod account;
mod lifecycle;
mod machine;
mod record;
mod shelf;
mod snapshots;
mod templates;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::StatusCode;
use clap::Args;
use futures::future::join_all;
use sandfork::Sandbox;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, RwLock, RwLockReadGuard, Semaphore};

pub use self::account::{Accounts, Login};
pub use self::lifecycle::Member;
pub use self::machine::{Command, Machine, Program};
pub use self::record::{Network, OnTimeout, Record, Settings, Size, Wish};
use self::shelf::Shelf;
pub use self::snapshots::Keepsake;
use self::templates::{Base, Bases};
use super::failure::{Failure, Result};
use crate::lock;
use crate::sandbox::{MachineFlags, parse_variable};
use crate::say;

#[derive(Args)]
pub struct FleetFlags {
    /// What the SDKs' defaults, base and code-interpreter-v1, are: any form that `sandfork run`
    /// takes. Without it, each is the stored template of that name, or else host.
    #[arg(long)]
    template: Option<String>,

    /// Let clients ask for TEMPLATE as NAME; may be repeated. Stored templates need none.
    #[arg(long, value_name = "NAME=TEMPLATE", value_parser = parse_variable)]
    alias: Vec<(String, String)>,

    #[command(flatten)]
    machine: MachineFlags,

    /// Set a variable in every sandbox; may be repeated.
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_variable)]
    env: Vec<(String, String)>,

    /// Whom calls run as unless they say. The default is the template's user, or `user` for root.
    #[arg(long, value_name = "USER[:GROUP]")]
    user: Option<String>,

    /// Limit the sandboxes that are in memory at once.
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_sandboxes: u32,

    /// Limit the paused sandboxes and snapshots that are on disk.
    #[arg(long, value_name = "N", default_value_t = 1024)]
    max_saved: u32,

    /// Limit the timeout that a client may set.
    #[arg(long, value_name = "SECONDS", default_value_t = 86_400)]
    max_timeout: u32,

    /// Keep this many machines ready for each template in use.
    #[arg(long, value_name = "N", default_value_t = 4)]
    pool: usize,

    /// Whose paused sandboxes and snapshots these are, if servers share a state directory.
    #[arg(long, default_value = "default")]
    name: String,
}

pub struct Fleet {
    flags: FleetFlags,
    members: Mutex<HashMap<String, Arc<Member>>>,
    /// The sandbox that each repeatable request made.
    answers: Mutex<HashMap<String, Arc<OnceCell<Arc<Member>>>>>,
    keepsakes: Mutex<BTreeMap<String, Keepsake>>,
    changing_keepsakes: tokio::sync::Mutex<()>,
    bases: Bases,
    shelf: Shelf,
    slots: Arc<Semaphore>,
    /// Read for the length of each change, so that shutting down waits for those under way.
    is_open: RwLock<bool>,
}

impl Fleet {
    /// Takes up what the last server of this name saved, and checks that sandboxes can be made.
    pub async fn open(flags: FleetFlags) -> Result<Arc<Self>> {
        let shelf = Shelf::open(&flags.name, flags.max_saved as usize)?;
        let (paused, keepsakes) = (shelf.load::<Record>()?, shelf.load::<Keepsake>()?);
        let of_paused = paused.iter().filter_map(|it| Some(&it.pause.as_ref()?.snapshot));
        shelf.keep_only(of_paused.chain(keepsakes.iter().map(|it| &it.snapshot)).collect()).await?;

        let keepsakes: BTreeMap<_, _> =
            keepsakes.into_iter().map(|it| (it.id.clone(), it)).collect();
        let fleet = Arc::new(Self {
            slots: Arc::new(Semaphore::new(flags.max_sandboxes as usize)),
            flags,
            members: Mutex::default(),
            answers: Mutex::default(),
            keepsakes: keepsakes.into(),
            changing_keepsakes: Default::default(),
            bases: Bases::default(),
            shelf,
            is_open: RwLock::new(true),
        });
        let base = fleet.base(templates::DEFAULTS[0], Wish::default()).await?;
        let trial = fleet.launch(&base, &Network::default(), &BTreeMap::new()).await?;
        let egress = match trial.network().rules()?.allow.join(", ") {
            allowed if allowed.is_empty() => "have no network, which --allow opens".into(),
            allowed => format!("may reach {allowed} at most"),
        };
        say(&format_args!("serving on the {} backend; sandboxes {egress}", trial.backend()));
        for record in paused {
            fleet.enrol(record, None);
        }
        Ok(fleet)
    }

    /// Saves the sandboxes that pause at their timeout, and kills the other running ones. Returns
    /// whether all that should have been saved was.
    pub async fn shut_down(&self) -> bool {
        *self.is_open.write().await = false;
        let members = self.members();
        let saves = members.iter().map(|member| self.retire(member));
        join_all(saves).await.into_iter().all(|is_safe| is_safe)
    }

    /// Must be held around every change.
    pub async fn admit(&self) -> Result<RwLockReadGuard<'_, bool>> {
        let closed =
            || Failure::new(StatusCode::SERVICE_UNAVAILABLE, "the server is shutting down");
        Some(self.is_open.read().await).filter(|is_open| **is_open).ok_or_else(closed)
    }

    pub fn members(&self) -> Vec<Arc<Member>> {
        lock(&self.members).values().filter(|member| !member.is_lost()).cloned().collect()
    }

    pub fn member(&self, id: &str) -> Result<Arc<Member>> {
        let member = lock(&self.members).get(id).cloned().filter(|member| !member.is_lost());
        member.ok_or_else(|| Failure::not_found(format_args!("sandbox {id:?}")))
    }

    pub fn timeout(&self, seconds: u32) -> Result<Duration> {
        let most = self.flags.max_timeout;
        if seconds > most {
            let message = format_args!("the timeout is over this server's limit of {most} seconds");
            return Err(Failure::invalid(message));
        }
        Ok(Duration::from_secs(seconds.into()))
    }

    /// For a request that gives none.
    pub fn timeout_or_default(&self, seconds: Option<u32>) -> Result<Duration> {
        self.timeout(seconds.unwrap_or(self.flags.max_timeout.min(300)))
    }

    /// While the sandbox lives, another call with the same `request` gives it again.
    pub async fn create(
        self: &Arc<Self>,
        settings: Settings,
        wish: Wish,
        env: &BTreeMap<String, String>,
        request: Option<String>,
    ) -> Result<Arc<Member>> {
        let create = || async {
            let slot = self.reserve(1)?;
            let base = self.base(&settings.template, wish).await?;
            let sandbox = self.launch(&base, &settings.network, env).await?;
            let record = Record::new(settings, Size::of(&sandbox), request.clone());
            Ok(self.enrol(record, Some(Machine::new(sandbox, base.interior, slot))))
        };
        let Some(request) = &request else { return create().await };
        let answer = Arc::clone(lock(&self.answers).entry(request.clone()).or_default());
        let member: Result<_> = answer.get_or_try_init(create).await.cloned();
        member.inspect_err(|_| drop(lock(&self.answers).remove(request)))
    }

    pub async fn fork(
        self: &Arc<Self>,
        member: &Member,
        count: u32,
        timeout: Duration,
    ) -> Result<Vec<Arc<Member>>> {
        let (_turn, machine) = member.running().await?;
        let mut slots = self.reserve(count)?;
        let forks = match count {
            1 => vec![machine.sandbox.fork().await?],
            _ => machine.sandbox.fork_many(count as usize).await?,
        };
        let Record { settings, size, .. } = member.record();
        let interior = machine.interior(machine.holds_memory());
        let enrol = |sandbox| {
            let record = Record::new(Settings { timeout, ..settings.clone() }, size, None);
            Some(self.enrol(record, Some(Machine::new(sandbox, interior.clone(), slots.split(1)?))))
        };
        Ok(forks.into_iter().filter_map(enrol).collect())
    }

    fn reserve(&self, count: u32) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.slots).try_acquire_many_owned(count).map_err(|_| {
            let fix = "kill some, or raise the server's --max-sandboxes";
            Failure::at_limit(self.flags.max_sandboxes as usize, "sandboxes", fix)
        })
    }

    /// All rules come from the operator's flags as they are now. A client's wishes only restrict.
    async fn launch(
        &self,
        base: &Base,
        network: &Network,
        env: &BTreeMap<String, String>,
    ) -> Result<Sandbox> {
        let builder = self.flags.machine.egress.apply(Sandbox::builder_from(&base.snapshot));
        let mut builder = builder.restrict(network.restriction()?).pool(self.flags.pool);
        if let Some(user) = &base.interior.login.user {
            builder = builder.user(user);
        }
        Ok(env.iter().fold(builder, |it, (name, value)| it.env(name, value)).create().await?)
    }
}

/// Whether it is safe as a file's name, and cannot be taken for a path or a registry's reference.
fn is_plain_name(name: &str) -> bool {
    name.len() <= 100
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

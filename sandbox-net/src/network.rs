//! A sandbox's handle on its network.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};
use std::{fmt, io, mem, process};

use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::decider::Questions;
use crate::host::proxy::Router;
use crate::host::resolver::Resolver;
use crate::host::{Host, System};
use crate::journal::Journal;
use crate::limits::Usage;
use crate::link::wire::Wire;
use crate::policy::{List, Policy};
use crate::runtime::{IoThread, lock};
use crate::secrets::Secrets;
use crate::stand_in::StandIns;
use crate::switch::Switch;
use crate::{
    Counters, Decider, Denied, Error, Event, Events, Limits, Link, Mark, Proxies, Restriction,
    Rules,
};

/// Carries the traffic of every network in the process. It is apart from the caller's threads, so
/// that bulk traffic delays nothing else.
static THREAD: IoThread = IoThread::new("sandfork-net", "sandfork-dns");

/// What a network starts with. The default allows nothing.
#[derive(Clone, Default)]
pub struct Settings {
    /// What may be reached: `name`, `*.suffix`, an address, a block or `*`, each with an optional
    /// `:port`; or `@set`.
    pub allow: Vec<String>,
    /// What may not, whatever allows it.
    pub deny: Vec<String>,
    /// The entries that each `@set` stands for.
    pub sets: BTreeMap<String, Vec<String>>,
    /// Limits on flows, buffers and bandwidth.
    pub limits: Limits,
    /// The host's proxies.
    pub proxies: Proxies,
    /// Decides on hosts that no rule covers.
    pub decider: Option<Decider>,
    /// What is put into requests on their way out. Their hosts must be allowed too.
    pub secrets: Option<Arc<Secrets>>,
}

/// One sandbox's rules, flows and events. Dropping the last clone closes it.
///
/// In a forked child, an inherited handle changes nothing and reports nothing.
#[derive(Clone)]
pub struct Network(Arc<Owner>);

struct Owner {
    process: u32,
    shared: Arc<Shared>,
    attachment: Mutex<Option<Attachment>>,
}

/// What the handle and the flows both use.
pub(crate) struct Shared {
    pub(crate) policy: watch::Sender<Policy>,
    pub(crate) questions: Mutex<Questions>,
    pub(crate) stand_ins: Mutex<StandIns>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) usage: Usage,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) resolver: Resolver,
    pub(crate) proxies: Arc<Router>,
    pub(crate) secrets: Option<Arc<Secrets>>,
    limits: Limits,
}

/// A link that is being served. Dropping it ends the link's flows.
struct Attachment(AbortHandle);

impl Network {
    /// Checks the settings. Nothing runs until a link is attached.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Self::on_host(settings, Arc::new(System))
    }

    pub(crate) fn on_host(settings: Settings, host: Arc<dyn Host>) -> Result<Self, Error> {
        settings.limits.check()?;
        let mut policy = Policy::new(settings.sets);
        policy.replace(&settings.allow, &settings.deny)?;
        Ok(Self::own(Shared {
            policy: watch::Sender::new(policy),
            questions: Mutex::new(Questions::new(settings.decider)),
            stand_ins: Mutex::default(),
            journal: Arc::default(),
            usage: Usage::new(settings.limits),
            resolver: Resolver::new(host.clone()),
            host,
            proxies: Arc::new(Router::new(&settings.proxies)?),
            secrets: settings.secrets,
            limits: settings.limits,
        }))
    }

    /// A network with this one's settings as they are now, and no link, flows or events.
    pub fn fork(&self) -> Self {
        let Ok(shared) = self.live() else { return self.clone() };
        let policy = shared.policy.borrow().clone();
        let decider = lock(&shared.questions).decider.clone();
        Self::own(Shared {
            policy: watch::Sender::new(policy),
            questions: Mutex::new(Questions::new(decider)),
            stand_ins: Mutex::new(lock(&shared.stand_ins).clone()),
            journal: Arc::default(),
            usage: Usage::new(shared.limits),
            resolver: Resolver::new(shared.host.clone()),
            host: shared.host.clone(),
            proxies: shared.proxies.clone(),
            secrets: shared.secrets.clone(),
            limits: shared.limits,
        })
    }

    fn own(shared: Shared) -> Self {
        let shared = Arc::new(shared);
        Self(Arc::new(Owner { process: process::id(), shared, attachment: Mutex::new(None) }))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// A forked child must take no lock, since the thread that held it may not have come along.
    fn live(&self) -> Result<&Arc<Shared>, Error> {
        if self.0.process == process::id() {
            return Ok(self.shared());
        }
        let source = io::Error::other("it belongs to the process that this one was forked from");
        Err(Error::Io { action: "use the network", source })
    }

    fn read<T: Default>(&self, read: impl FnOnce(&Shared) -> T) -> T {
        self.live().map(|shared| read(shared)).unwrap_or_default()
    }

    /// Serves `link`, in place of any earlier one, whose flows end.
    pub fn attach(&self, link: Link) -> Result<(), Error> {
        let shared = self.live()?;
        let failed = |action| move |source| Error::Io { action, source };
        let runtime = THREAD.handle().map_err(failed("start the network's thread"))?;
        let wire = Wire::new(link, &runtime).map_err(failed("attach the network's link"))?;
        let mut attachment = lock(&self.0.attachment);
        // First, so that the earlier flows have given back their share of the limits.
        *attachment = None;
        let switch = runtime.spawn(Switch::new(shared.clone(), wire).run());
        *attachment = Some(Attachment(switch.abort_handle()));
        Ok(())
    }

    /// Lets go of the link, and ends its flows.
    pub fn detach(&self) {
        self.read(|_| *lock(&self.0.attachment) = None);
    }

    /// Detaches, and ends every [`Events`] once it has told of the open flows' ends.
    pub fn close(&self) {
        self.detach();
        self.read(|shared| shared.journal.close());
    }

    /// Adds an entry to the allow-list.
    pub fn allow(&self, rule: &str) -> Result<(), Error> {
        self.change_rules(|policy| policy.add(List::Allow, rule))
    }

    /// Adds an entry to the deny-list, and ends the flows that it covers.
    pub fn deny(&self, rule: &str) -> Result<(), Error> {
        self.change_rules(|policy| policy.add(List::Deny, rule))
    }

    /// Removes an entry from both lists, and ends the flows that are no longer allowed. Returns
    /// whether it was in either.
    pub fn remove(&self, rule: &str) -> Result<bool, Error> {
        self.change_rules(|policy| policy.remove(rule))
    }

    /// Replaces the restriction, and ends the flows that it blocks.
    pub fn restrict(&self, restriction: &Restriction) -> Result<(), Error> {
        self.change_rules(|policy| policy.restrict(restriction))
    }

    fn change_rules<T: Default>(
        &self,
        change: impl FnOnce(&mut Policy) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let shared = self.live()?;
        let mut outcome = Ok(T::default());
        shared.policy.send_if_modified(|policy| {
            outcome = change(policy);
            outcome.is_ok()
        });
        outcome.inspect(|_| lock(&shared.questions).forget_answers())
    }

    /// Both lists as they are now.
    pub fn rules(&self) -> Rules {
        self.read(|shared| shared.policy.borrow().rules())
    }

    /// Sets or removes the callback for hosts that no rule covers.
    pub fn set_decider(&self, decider: Option<Decider>) {
        // The earlier callback is dropped out here, since that may run the user's code.
        let _earlier = self.read(|shared| {
            let mut questions = lock(&shared.questions);
            questions.forget_answers();
            mem::replace(&mut questions.decider, decider)
        });
    }

    /// The last 1,024 events, oldest first.
    pub fn events(&self) -> Vec<Event> {
        self.read(|shared| shared.journal.events())
    }

    /// The events from now on.
    pub fn watch(&self) -> Events {
        Events::new(self.shared().journal.clone(), self.mark(), self.0.process)
    }

    /// The present moment, for [`denied_since`](Self::denied_since).
    pub fn mark(&self) -> Mark {
        self.read(|shared| shared.journal.mark())
    }

    /// The last 256 distinct hosts that were refused since `mark`. A refusal is recorded before
    /// the guest learns of it.
    pub fn denied_since(&self, mark: Mark) -> Vec<Denied> {
        self.read(|shared| shared.journal.denied_since(mark))
    }

    /// Totals so far.
    pub fn counters(&self) -> Counters {
        self.read(|Shared { usage, journal, .. }| Counters {
            bytes_sent: usage.sent.total(),
            bytes_received: usage.received.total(),
            flows_open: usage.flows.used() as u64,
            ..journal.counters()
        })
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Network").field("rules", &self.rules()).finish_non_exhaustive()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.process == process::id() {
            self.shared.journal.close();
        } else {
            // Dropping these would wake tasks of the parent's runtime.
            let _ = ManuallyDrop::new((self.shared.clone(), mem::take(&mut self.attachment)));
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.0.abort();
    }
}

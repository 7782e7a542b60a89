//! What a sandbox may reach, what it tried to, and the ports by which the host reaches it.
//!
//! A sandbox has loopback alone until it is given a rule. From then on its frames go to a stack in
//! this process, which opens a socket on the host only for what the rules allow.
//!
//! ```no_run
//! use sandfork::network::Reason;
//!
//! # async fn example() -> sandfork::Result<()> {
//! let sandbox = sandfork::Sandbox::builder("host").allow("api.example.com:443").create().await?;
//! let output = sandbox.exec(["curl", "https://files.example.com"]).await?;
//! // The sandbox chose these. Other suggestions open private addresses, or overrule the callback.
//! let unlisted = output.denied.iter().filter(|denied| denied.reason == Reason::NoRule);
//! let entries = unlisted.filter_map(|denied| denied.suggestion.as_ref());
//! for entry in entries.filter(|entry| entry.ends_with(".example.com")) {
//!     sandbox.network().allow(entry).await?;
//! }
//! # Ok(())
//! # }
//! ```

pub(crate) mod blocking;
mod config;
mod denials;
mod ports;
mod questions;
mod settings;
mod trust;
mod wiring;

pub use sandfork_net::{
    Counters, Denied, Event, EventKind, Events, Limits, Protocol, Proxies, Reason, Request,
    Restriction, Rules,
};

pub(crate) use self::denials::Denials;
pub use self::questions::{Asker, Question, Questions};
pub(crate) use self::settings::Settings;
pub(crate) use self::wiring::{INTERFACE, Plug, Wiring};
use crate::Sandbox;
use crate::error::{Error, Result};

/// A sandbox's network, from [`Sandbox::network`].
///
/// The rules belong to the handle. A rollback leaves them alone, and a fork gets a copy.
#[derive(Clone, Copy, Debug)]
pub struct Network<'a>(&'a Sandbox);

impl Sandbox {
    /// Its network.
    pub fn network(&self) -> Network<'_> {
        Network(self)
    }
}

impl<'a> Network<'a> {
    /// Adds an entry to the allow-list. See [`Builder::allow`](crate::Builder::allow).
    pub async fn allow(self, entry: impl AsRef<str>) -> Result<()> {
        let _span = crate::trace::span!("allow", sandbox = self.0.id(), entry = entry.as_ref());
        self.add(entry.as_ref(), sandfork_net::Network::allow).await
    }

    /// Adds an entry that wins over the allow-list, and ends the flows that it covers.
    pub async fn deny(self, entry: impl AsRef<str>) -> Result<()> {
        let _span = crate::trace::span!("deny", sandbox = self.0.id(), entry = entry.as_ref());
        self.add(entry.as_ref(), sandfork_net::Network::deny).await
    }

    /// Takes an entry off both lists, and ends the flows that relied on it. False if it was on neither.
    pub fn remove(self, entry: impl AsRef<str>) -> Result<bool> {
        let _span = crate::trace::span!("remove", sandbox = self.0.id(), entry = entry.as_ref());
        Ok(self.wiring()?.stack()?.remove(entry.as_ref())?)
    }

    /// Blocks part of what the entries allow, in place of any earlier restriction, and ends those
    /// flows. It opens nothing, so the entries are a ceiling for whoever may call only this.
    pub fn restrict(self, restriction: &Restriction) -> Result<()> {
        let _span = crate::trace::span!("restrict", sandbox = self.0.id());
        Ok(self.wiring()?.stack()?.restrict(restriction)?)
    }

    /// The entries in force.
    pub fn rules(self) -> Result<Rules> {
        self.inspect(sandfork_net::Network::rules)
    }

    /// The last 1,024 events, oldest first. They can still be read once the sandbox has closed.
    pub fn events(self) -> Result<Vec<Event>> {
        self.inspect(sandfork_net::Network::events)
    }

    /// The events from now until the sandbox closes.
    pub fn watch(self) -> Result<Events> {
        Ok(self.wiring()?.stack()?.watch())
    }

    /// Totals since the sandbox was created or forked.
    pub fn counters(self) -> Result<Counters> {
        self.inspect(sandfork_net::Network::counters)
    }

    /// Whether the sandbox has loopback alone, and yet something in it has looked up a name or dialled
    /// an IPv4 address. With no link such an attempt leaves no event, and is in no command's result.
    pub async fn was_missed(self) -> Result<bool> {
        if self.wiring()?.is_linked() {
            return Ok(false);
        }
        let table = self.0.files().read("/proc/net/snmp").await?;
        let table = String::from_utf8_lossy(&table);
        let mut rows = table.lines().map(str::split_whitespace);
        let (names, values) =
            (rows.next().into_iter().flatten(), rows.next().into_iter().flatten());
        Ok(names.zip(values).any(|(name, value)| name == "OutNoRoutes" && value != "0"))
    }

    /// A malformed entry gives the sandbox no link, and one that cannot have a link gets no entry.
    async fn add(
        self,
        entry: &str,
        add: fn(&sandfork_net::Network, &str) -> Result<(), sandfork_net::Error>,
    ) -> Result<()> {
        let stack = self.wiring()?.stack()?;
        if !self.wiring()?.is_linked() {
            add(&stack.fork(), entry)?;
            self.0.link().await?;
        }
        Ok(add(stack, entry)?)
    }

    fn inspect<T: Default>(self, read: fn(&sandfork_net::Network) -> T) -> Result<T> {
        Ok(self.wiring()?.existing_stack().map(read).unwrap_or_default())
    }

    fn wiring(self) -> Result<&'a std::sync::Arc<Wiring>> {
        self.0.origin().check_owned("sandbox").map(|()| &self.0.wiring)
    }
}

impl From<sandfork_net::Error> for Error {
    fn from(error: sandfork_net::Error) -> Self {
        use sandfork_net::Error::{Io, Limit, Proxy, Rule, Secret};
        let (argument, reason) = match error {
            Io { action, source } => return Self::Host { action: action.into(), source },
            Rule { rule, problem } => {
                let file = config::path().filter(|_| rule.starts_with('@'));
                let hint = file.map(|it| format!("; see [network.sets] in {}", it.display()));
                ("network rule", format!("{rule:?}: {problem}{}", hint.unwrap_or_default()))
            }
            Secret { name, problem } => ("secrets", format!("{name:?}: {problem}")),
            Proxy { problem } => ("proxies", problem),
            Limit { problem } => ("network_limits", problem),
        };
        Self::InvalidArgument { argument, reason }
    }
}

//! The whole stack, between a guest made of frames and a host made of socket pairs. No packet is sent.

mod decider;
mod guest;
mod host;
mod hostile;
mod names;
mod proxies;
mod tcp;
mod udp;

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use proptest::test_runner::{Config, RngSeed};

use self::guest::{Client, Guest};
use self::host::MockHost;
use crate::{Event, EventKind, Mark, Network, Reason, Settings};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn allowing(rules: &str) -> Settings {
    Settings { allow: words(rules), ..Settings::default() }
}

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn wait_until(holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came about");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Reads as much as `expected` holds, and compares.
fn expect(mut server: &UnixStream, expected: &[u8]) {
    let mut bytes = vec![0; expected.len()];
    server.read_exact(&mut bytes).unwrap();
    assert_eq!(bytes.escape_ascii().to_string(), expected.escape_ascii().to_string());
}

struct Bench {
    network: Network,
    host: Arc<MockHost>,
    guest: Guest,
}

impl Bench {
    fn new(settings: Settings) -> Self {
        let host = Arc::new(MockHost::default());
        let network = Network::on_host(settings, host.clone()).unwrap();
        Self { guest: Guest::attach(&network), network, host }
    }

    /// Where the guest would dial for `host:port`, after looking the host up if it is a name.
    fn locate(&self, target: &str) -> SocketAddr {
        target.parse().unwrap_or_else(|_| {
            let (name, port) = target.split_once(':').unwrap();
            SocketAddr::new(self.guest.resolve(name), port.parse().unwrap())
        })
    }

    fn connect(&self, target: &str) -> (Client<'_>, UnixStream) {
        (self.guest.connect(self.locate(target)).expect(target), self.host.accept())
    }

    /// Why a connection to `target` is reset.
    fn refusal(&self, target: &str) -> Reason {
        assert!(self.guest.connect(self.locate(target)).is_none(), "{target} connected");
        let mut events = self.network.events().into_iter();
        events.rfind(|event| event.kind != EventKind::Closed).unwrap().reason.unwrap()
    }

    fn suggestions(&self) -> Vec<String> {
        let denied = self.network.denied_since(Mark::default());
        denied.into_iter().filter_map(|denied| denied.suggestion).collect()
    }

    /// Waits for the last flow to end, and returns the last event.
    fn settle(&self) -> Event {
        wait_until(|| self.network.counters().flows_open == 0);
        self.network.events().pop().unwrap()
    }
}

/// Checks that bytes pass both ways.
fn chat(client: &mut Client<'_>, mut server: &UnixStream) {
    client.send(b"\0ping");
    expect(server, b"\0ping");
    server.write_all(b"pong").unwrap();
    assert_eq!(client.receive(4), b"pong");
}

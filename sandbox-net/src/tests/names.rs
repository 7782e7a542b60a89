use simple_dns::{RCODE, TYPE};

use super::guest::address_in;
use super::*;
use crate::Protocol;
use crate::link::forge::query;
use crate::link::{GATEWAY_V6, HOST_NAME};
use crate::route::Route;

#[test]
fn a_name_that_is_not_allowed_never_reaches_the_resolver() {
    let bench = Bench::new(Settings { deny: words("x.a.test"), ..allowing("*.a.test") });
    for name in ["b.test", "a.test", "x.a.test", HOST_NAME, "1.0.0.93.in-addr.arpa", "\x1b.a.test"]
    {
        for kind in [TYPE::A, TYPE::AAAA] {
            assert_eq!(bench.guest.look_up(name, kind), Err(RCODE::NameError), "{name}");
        }
    }
    assert_eq!(bench.guest.look_up("_https._tcp.c.test", TYPE::SRV), Ok(None));
    assert_eq!(bench.host.lookups(), words(""));
    assert_eq!(bench.suggestions(), words("b.test a.test host.sandfork.internal:PORT"));
    assert_eq!(bench.network.denied_since(Mark::default())[2].reason, Reason::DenyRule);
}

#[test]
fn answers_follow_what_the_host_finds() {
    let bench = Bench::new(allowing("*.test"));
    let look_up = |name, kind| bench.guest.look_up(name, kind);
    assert_eq!(look_up("missing.test", TYPE::A), Err(RCODE::NameError));
    assert_eq!(look_up("broken.test", TYPE::A), Err(RCODE::ServerFailure));
    assert_eq!(look_up("a.test", TYPE::AAAA), Ok(None));
    assert_eq!(look_up("a.test", TYPE::MX), Ok(None));
    assert_eq!(look_up("A.Test", TYPE::A), look_up("a.test", TYPE::A));
    assert_ne!(look_up("b.test", TYPE::A), look_up("a.test", TYPE::A));

    let six = look_up("six.test", TYPE::AAAA).unwrap().unwrap();
    chat(&mut bench.guest.connect((six, 7).into()).unwrap(), &bench.host.accept());
    assert_eq!(bench.host.dialled(), ["[2a00::6]:7"]);
}

#[test]
fn names_are_served_over_tcp_too() {
    let bench = Bench::new(allowing("a.test"));
    let mut client = bench.guest.connect((GATEWAY_V6, 53).into()).unwrap();
    for (name, expected) in
        [("a.test", Ok(Some(bench.guest.resolve("a.test")))), ("b.test", Err(RCODE::NameError))]
    {
        let query = query(name, TYPE::A);
        client.send(&[&[0, query.len().try_into().unwrap()], &query[..]].concat());
        let len = client.receive(2)[1];
        assert_eq!(address_in(&client.receive(len.into())), expected);
    }
}

#[test]
fn a_cached_address_stays_right_or_is_refused() {
    let parent = Bench::new(allowing("a.test *.b.test"));
    let (exact, wild) = (parent.locate("a.test:7"), parent.locate("x.b.test:7"));

    let fork = parent.network.fork();
    assert!(parent.network.remove("a.test").unwrap());
    assert!(parent.network.remove("*.b.test").unwrap());
    assert!(Guest::attach(&fork).connect(wild).is_some());
    assert_eq!(fork.events()[0].name.as_deref(), Some("x.b.test"));
    assert_eq!(parent.refusal(&wild.to_string()), Reason::NoRule);

    let elsewhere = Bench::new(allowing("a.test *"));
    assert!(elsewhere.guest.connect(exact).is_some());
    assert_eq!(elsewhere.refusal(&wild.to_string()), Reason::ClosedAddress);
    assert_eq!(elsewhere.host.dialled(), ["93.0.0.1:7"]);
    assert_eq!(elsewhere.suggestions(), words(""));
}

#[test]
fn a_flow_may_claim_only_what_its_rule_opened() {
    let bench = Bench::new(allowing("a.test b.test"));
    let route = Route::towards(bench.network.shared(), Protocol::Tcp, bench.locate("a.test:443"));
    let claims = ["A.test.", "b.test", "c.test", "[2a00::1]", "a.test\0"];
    let judge = || (route.checks_names(), claims.map(|claim| route.may_claim(claim)));
    assert_eq!(judge(), (true, [true, false, false, false, false]));
    bench.network.allow("*").unwrap();
    assert_eq!(judge(), (false, [true, true, true, true, false]));
    bench.network.deny("c.test").unwrap();
    assert_eq!(judge(), (true, [true, true, false, true, false]));

    route.deny_claim("c\x1b.test");
    assert_eq!(bench.network.denied_since(Mark::default())[0].to_string(), "c?.test:443");
}

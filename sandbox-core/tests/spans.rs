//! What a `tracing` subscriber is told. It has a process of its own, as a subscriber is global.

mod support;

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use sandfork::Secret;
use sandfork::blocking::Sandbox;
use sandfork::network::Restriction;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

const PRIVATE: &str = "not-for-any-log";

/// A line for each span and event, and whether it has ended.
static HEARD: Mutex<Vec<(String, bool)>> = Mutex::new(Vec::new());

struct Listener;

fn hear(name: &str, fields: impl FnOnce(&mut dyn tracing::field::Visit), is_over: bool) -> Id {
    let mut line = name.to_owned();
    fields(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
    let mut heard = HEARD.lock().unwrap();
    heard.push((line, is_over));
    Id::from_u64(heard.len() as u64)
}

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "sandfork"
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        hear(span.metadata().name(), |visit| span.record(visit), false)
    }

    fn record(&self, _: &Id, values: &Record<'_>) {
        hear("record", |visit| values.record(visit), true);
    }

    fn event(&self, event: &Event<'_>) {
        hear("event", |visit| event.record(visit), true);
    }

    fn try_close(&self, span: Id) -> bool {
        HEARD.lock().unwrap()[usize::try_from(span.into_u64()).unwrap() - 1].1 = true;
        true
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[test]
fn each_operation_has_a_span_that_holds_nothing_private() -> sandfork::Result<()> {
    tracing::subscriber::set_global_default(Listener).unwrap();
    // No backend has spans of its own, so one will do.
    let sandbox = Sandbox::builder(support::fixture("tar", "busybox.tar"))
        .backend_named(&support::backends()[0])
        .env("VARIABLE", PRIVATE)
        .secret(Secret::new("TOKEN", PRIVATE, ["api.test"]))
        .create()?;
    sandbox.files().write("file", PRIVATE)?;
    let snapshot = sandbox.snapshot()?;
    sandbox.exec(["echo", PRIVATE]).env("OTHER", PRIVATE).stdin(PRIVATE).run()?;
    let reader = sandbox.files().open("file")?;
    let id = format!("sandbox={:?}", sandbox.id());
    let reading = format!(r#"file {id} action="read" path="/workspace/file""#);
    assert!(HEARD.lock().unwrap().contains(&(reading.clone(), false)));
    drop(reader);
    sandbox.rollback(&snapshot)?;
    sandbox.network().remove("absent.test")?;
    sandbox.network().restrict(&Restriction::default())?;
    sandbox.close();

    let heard = HEARD.lock().unwrap();
    for expected in [
        "create template=\"tar:".into(),
        format!("event message=started {id} backend="),
        format!(r#"file {id} action="write" path="/workspace/file""#),
        format!("snapshot {id}"),
        format!(r#"exec {id} program="echo""#),
        reading,
        format!("rollback {id} to={}", snapshot.id()),
        format!(r#"remove {id} entry="absent.test""#),
        format!("restrict {id}"),
        format!("close {id}"),
    ] {
        let found = heard.iter().any(|(line, is_over)| line.starts_with(&expected) && *is_over);
        assert!(found, "{expected} is not among {heard:#?}");
    }
    assert!(heard.iter().all(|(line, _)| !line.contains(PRIVATE)), "{heard:#?}");
    Ok(())
}

//! `sandfork serve`: what it adds to the library's own time, and what a user of E2B's SDK sees.

pub mod server;

use std::process::Command;

use anyhow::Result;
use sandfork::blocking::Sandbox;

use self::server::{KEY, Server};
use crate::Options;
use crate::bindings::calls;
use crate::report::Measurement;
use crate::sampling::{Sampler, at_once, latency, settled};
use crate::tables::{Row, Target};

/// What the SDKs make of `commands.run("true")`.
const COMMAND: [&str; 4] = ["/bin/bash", "-l", "-c", "true"];
const CROWD: u32 = 64;

pub fn rows() -> Vec<Row> {
    vec![
        Row {
            name: "serve",
            method: "create, then `true` in a login shell, as the SDK's two requests from a bare \
                client that connects for each",
            target: Target::MsOverPeer(2.0),
            measure: |o| beside_library(o.count(200), 1, bare(Server::start(o, &[])?, 1)),
        },
        Row {
            name: "serve-64",
            method: "the same 64 at once, until the last result; the target is 2 ms for each",
            target: Target::MsOverPeer(2.0 * f64::from(CROWD)),
            measure: |o| beside_library(o.count(20), CROWD, bare(Server::start(o, &[])?, CROWD)),
        },
        Row {
            name: "sdk",
            method: "like `serve`, through the Python SDK, whose own time is included",
            target: Target::Unset,
            measure: |o| beside_library(o.count(200), 1, sdk(o, 1)?),
        },
        Row {
            name: "sdk-64",
            method: "like `serve-64`, through the Python SDK",
            target: Target::Unset,
            measure: |o| beside_library(o.count(20), CROWD, sdk(o, CROWD)?),
        },
    ]
}

fn beside_library(samples: u32, count: u32, ours: Sampler) -> Result<Measurement> {
    let start = || {
        let sandbox = Sandbox::builder("host").backend_named("namespace").create()?;
        sandbox.exec(COMMAND).run()?.check()?;
        Ok(sandbox)
    };
    let library = Box::new(move || Ok(at_once(count, start)?.0));
    latency(samples, settled(ours), Some(settled(library)))
}

fn bare(server: Server, count: u32) -> Sampler {
    Box::new(move || {
        let start = || server.create().and_then(|it| server.run(&it, &COMMAND).map(|()| it));
        let (elapsed, sandboxes) = at_once(count, start)?;
        sandboxes.iter().try_for_each(|sandbox| server.kill(sandbox))?;
        Ok(elapsed)
    })
}

fn sdk(options: &Options, count: u32) -> Result<Sampler> {
    let (server, environment) = (Server::start(options, &[])?, options.assets.join("e2b"));
    let mut command = Command::new(environment.join("bin/python"));
    command.arg(environment.join("sdk.py")).arg(count.to_string()).env("E2B_API_KEY", KEY);
    let url = format!("http://{}", server.address);
    command.env("E2B_API_URL", &url).env("E2B_SANDBOX_URL", url).env("no_proxy", "127.0.0.1");
    let mut sampler = calls(command)?;
    Ok(Box::new(move || {
        let _running = &server;
        sampler()
    }))
}

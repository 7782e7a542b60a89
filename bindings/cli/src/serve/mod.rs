//! `sandfork serve`: E2B's protocol, on one plain HTTP/1.1 port.
//!
//! E2B has a control plane, and in each sandbox an agent and an interpreter. Here [`control`] is the
//! first, [`inside`] answers for the other two from the host, and [`fleet`] holds what they share.

mod control;
mod failure;
mod fleet;
mod input;
mod inside;
mod listen;
mod token;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use self::failure::Failure;
use self::fleet::{Fleet, FleetFlags};
use self::token::Token;
use crate::{FAILURE, Outcome, SUCCESS, say};

const KEY_VARIABLE: &str = "SANDFORK_API_KEY";
const MIN_KEY_LEN: usize = 16;
/// For a body that is read whole, unless its route sets another.
const MAX_BODY_LEN: usize = 16 << 20;

#[derive(Args)]
pub struct Options {
    /// Where to listen; port 0 is any. There is no TLS, so beyond loopback put a proxy in front.
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,

    /// A sandbox's ports are at PORT-ID.DOMAIN. The default is localhost, with the server's port.
    #[arg(long)]
    domain: Option<String>,

    /// Limit the size of one upload.
    #[arg(long, value_name = "MIB", default_value_t = 4096)]
    max_upload_mb: u32,

    #[command(flatten)]
    fleet: FleetFlags,
}

/// What every request can see.
struct Server {
    key: Token,
    domain: String,
    max_upload_len: usize,
    fleet: Arc<Fleet>,
}

type State = axum::extract::State<Arc<Server>>;

pub fn run(options: Options) -> Outcome {
    let hard = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard })?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(options));
    runtime.shutdown_background();
    outcome
}

async fn serve(Options { listen, domain, max_upload_mb, fleet }: Options) -> Outcome {
    let given_key = given_key()?;
    let listener = TcpListener::bind(listen).await;
    let listener = listener.map_err(|error| format!("cannot listen on {listen}: {error}"))?;
    let address = listener.local_addr()?;
    let fleet = Fleet::open(fleet).await?;
    let stop = stop_signal()?;

    if !address.ip().is_loopback() {
        say(&"other machines can reach this address, and keys and tokens cross it unencrypted");
    }
    let key = given_key.clone().unwrap_or_else(Token::random_key);
    writeln!(io::stdout(), "export E2B_API_URL=http://{address}")?;
    writeln!(io::stdout(), "export E2B_SANDBOX_URL=http://{address}")?;
    if given_key.is_none() {
        writeln!(io::stdout(), "export E2B_API_KEY={}", key.reveal())?;
    }
    let server = Arc::new(Server {
        key,
        domain: domain.unwrap_or_else(|| format!("localhost:{}", address.port())),
        max_upload_len: (max_upload_mb as usize) << 20,
        fleet: Arc::clone(&fleet),
    });
    tokio::select! {
        never = listen::accept(listener, router(server)) => match never {},
        _ = stop => {}
    }
    Ok(if fleet.shut_down().await { SUCCESS } else { FAILURE })
}

fn router(server: Arc<Server>) -> Router {
    let not_served = async |method: Method, uri: Uri| {
        let what = format!("{method} {}", uri.path());
        let fix = match uri.path().contains("/templates") {
            true => "; make templates with `sandfork template build`",
            false => "",
        };
        Failure::new(StatusCode::NOT_IMPLEMENTED, format!("sandfork does not serve {what}{fix}"))
    };
    control::routes(&server)
        .merge(inside::routes(&server))
        .fallback(not_served)
        .method_not_allowed_fallback(not_served)
        .layer(DefaultBodyLimit::max(MAX_BODY_LEN))
        .layer(from_fn_with_state(Arc::clone(&server), inside::divert_to_port))
        .with_state(server)
}

/// The key comes from the environment, since any user of the host can read a command line.
fn given_key() -> Result<Option<Token>, String> {
    let Some(key) = std::env::var_os(KEY_VARIABLE) else { return Ok(None) };
    let is_usable =
        |key: &&str| key.len() >= MIN_KEY_LEN && key.bytes().all(|byte| byte.is_ascii_graphic());
    let key = key.to_str().map(str::trim).filter(is_usable).map(|key| Token::from(key.to_owned()));
    key.map(Some).ok_or_else(|| {
        format!(
            "{KEY_VARIABLE} must be {MIN_KEY_LEN} or more visible ASCII characters; unset it to have one made"
        )
    })
}

/// Fires at the first SIGTERM or SIGINT. A second ends the process at once.
fn stop_signal() -> io::Result<oneshot::Receiver<()>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        let _ = sender.send(());
        signals.next().map(signal_hook::low_level::emulate_default_handler);
    })?;
    Ok(receiver)
}

/// RFC 3339. A sandbox may give a file any time, and those out of range become the nearest within.
fn timestamp(time: SystemTime) -> String {
    const END_OF_9999: Duration = Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_micros(time.clamp(UNIX_EPOCH, UNIX_EPOCH + END_OF_9999)).to_string()
}

fn unix_seconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed()
}

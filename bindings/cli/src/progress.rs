//! Shows how an import or a push is going: a bar for each layer on a terminal, or else lines.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use sandfork::Progress;

use crate::lock;

const STYLE: &str = "{msg:22} {wide_bar} {bytes:>10} / {total_bytes:<10} {bytes_per_sec:>12}";

/// For commands whose job this is.
pub fn display() -> impl Fn(Progress) + Send + Sync + 'static {
    let bars = on_terminal();
    move |progress| match io::stderr().is_terminal() {
        true => bars(progress),
        false => drop(line(&progress).map(|line| writeln!(io::stderr(), "{line}"))),
    }
}

/// For commands that pass on another program's stderr, and so must add nothing to a log.
pub fn on_terminal() -> impl Fn(Progress) + Send + Sync + 'static {
    let state = Mutex::new(None);
    move |progress| {
        let mut state = lock(&state);
        state.get_or_insert_with(Bars::default).show(&progress);
    }
}

/// indicatif draws nothing unless stderr is a terminal.
#[derive(Default)]
struct Bars {
    screen: MultiProgress,
    layers: HashMap<String, ProgressBar>,
}

impl Bars {
    fn show(&mut self, progress: &Progress) {
        let Progress::Layer { activity, digest, done, total } = progress else {
            return drop(line(progress).map(|line| self.screen.println(line)));
        };
        let bar = self.layers.entry(digest.clone()).or_insert_with(|| {
            let style = ProgressStyle::with_template(STYLE).expect("the template is valid");
            let bar =
                ProgressBar::new(*total).with_style(style).with_finish(ProgressFinish::AndClear);
            self.screen.add(bar.with_message(format!("{} {}", activity.name(), short(digest))))
        });
        bar.set_position(*done);
        if done == total {
            self.layers.remove(digest);
        }
    }
}

/// A log hears when each layer starts, and of each retry.
fn line(progress: &Progress) -> Option<String> {
    match progress {
        Progress::Layer { activity, digest, done: 0, total } => {
            Some(format!("{} {} ({})", activity.name(), short(digest), HumanBytes(*total)))
        }
        Progress::Retrying { reason, delay } => Some(format!("retrying in {delay:.1?}: {reason}")),
        _ => None,
    }
}

/// As much of a digest as people compare.
pub fn short(digest: &str) -> &str {
    let hex = digest.rsplit(':').next().unwrap_or(digest);
    hex.get(..12).unwrap_or(hex)
}

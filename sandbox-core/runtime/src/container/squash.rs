//! Combines sealed layers into one, since each layer slows every mount and lookup above it.
//!
//! Files are copied, or cloned where the filesystem can. A hard link would be cheaper, but programs
//! would see its count, and `gzip` for one refuses such a file.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustix::fs::{AtFlags, FileType};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use super::copy::Copier;
use super::manifest::MAX_DEPTH;
use super::overlay::{Markers, is_whiteout};
use super::view::{Run, View};
use crate::directory::names;
use crate::fault::{Context, Result};

/// So many that a layer which nests too deep to copy is never chosen for it.
const UNCOUNTED: u64 = 1 << 32;

/// Layers to combine. The names are entries of the scratch directory.
#[derive(Debug, Serialize, Deserialize)]
pub struct Squash {
    /// Neighbouring layers, newest first.
    pub layers: Vec<String>,
    /// As in [`Root`](super::Root).
    pub trusted: bool,
    /// The layer to make.
    pub into: String,
}

/// Layers to find the [`Weight`] of.
#[derive(Debug, Serialize, Deserialize)]
pub struct Weigh {
    /// Entries of the scratch directory.
    pub layers: Vec<String>,
    /// As in [`Root`](super::Root).
    pub trusted: bool,
    /// Whether they are neighbours, newest first, and what one hides of another is left out.
    pub stacked: bool,
}

/// How much a layer holds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Weight {
    /// Files, directories and the rest.
    pub entries: u64,
    /// Those of the entries that only mark a removal.
    pub whiteouts: u64,
    /// What they take on disk.
    pub bytes: u64,
}

impl Weight {
    /// All of these together.
    pub fn total(weights: &[Self]) -> Self {
        let total = |part: fn(&Self) -> u64| weights.iter().map(part).sum();
        Self {
            entries: total(|it| it.entries),
            whiteouts: total(|it| it.whiteouts),
            bytes: total(|it| it.bytes),
        }
    }
}

impl Squash {
    /// Returns the weight of the new layer.
    pub(crate) fn run(&self) -> Result<Weight> {
        let markers = Markers { trusted: self.trusted };
        let weights = Copier::create(&self.into, markers)
            .and_then(|layer| Walk::through(&self.layers, markers, Some(layer)))
            .during("combine a sandbox's layers")?;
        Ok(Weight::total(&weights))
    }
}

impl Weigh {
    pub(crate) fn run(&self) -> Result<Vec<Weight>> {
        let runs = self.layers.chunks(if self.stacked { self.layers.len().max(1) } else { 1 });
        let weights = runs.map(|run| Walk::through(run, Markers { trusted: self.trusted }, None));
        Ok(weights.collect::<io::Result<Vec<_>>>().during("measure a sandbox's layers")?.concat())
    }
}

/// A visit to all that a run of layers shows.
struct Walk {
    run: Run,
    /// Of what has been seen, for each layer.
    weights: Vec<Weight>,
    hard_linked: BTreeSet<u64>,
    output: Option<Copier>,
}

impl Walk {
    fn through(
        layers: &[String],
        markers: Markers,
        output: Option<Copier>,
    ) -> io::Result<Vec<Weight>> {
        // Each level of a tree takes a descriptor for each layer.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let (run, weights) = (Run::open(layers, markers)?, vec![Weight::default(); layers.len()]);
        let mut walk = Self { run, weights, hard_linked: BTreeSet::new(), output };
        walk.visit(&walk.run.top()?, 0)?;
        Ok(walk.weights)
    }

    fn visit(&mut self, view: &View, depth: usize) -> io::Result<()> {
        let (newest_layer, newest) = view.parts.first().ok_or(io::ErrorKind::NotFound)?;
        if depth > MAX_DEPTH {
            self.weights[*newest_layer].entries += UNCOUNTED;
            let refusal =
                || io::Error::other(format!("directories nest more than {MAX_DEPTH} deep"));
            return if self.output.is_some() { Err(refusal()) } else { Ok(()) };
        }
        let mut holders = BTreeMap::new();
        for part in &view.parts {
            names(&part.1)?.into_iter().for_each(|name| _ = holders.entry(name).or_insert(part));
        }
        for (name, (layer, holder)) in holders {
            let stat = rustix::fs::statat(holder, &name, AtFlags::SYMLINK_NOFOLLOW)?;
            if is_whiteout(&stat) && view.below.is_none() {
                continue;
            }
            let is_directory = FileType::from_raw_mode(stat.st_mode).is_dir();
            let weight = &mut self.weights[*layer];
            weight.entries += 1;
            weight.whiteouts += u64::from(is_whiteout(&stat));
            if is_directory || stat.st_nlink == 1 || self.hard_linked.insert(stat.st_ino) {
                weight.bytes += 512 * stat.st_blocks.unsigned_abs();
            }
            if is_directory {
                let child = self.run.child(view, &name)?;
                self.write(|output| output.enter(&name, &child.merge_in(view, &name)))?;
                self.visit(&child, depth + 1)?;
            } else {
                self.write(|output| output.copy(holder, &name))?;
            }
        }
        self.write(|output| output.leave(newest))
    }

    fn write(&mut self, write: impl FnOnce(&mut Copier) -> io::Result<()>) -> io::Result<()> {
        self.output.as_mut().map_or(Ok(()), write)
    }
}

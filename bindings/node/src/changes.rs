//! What diff, apply and pull take and give.

use std::ffi::OsString;

use napi::bindgen_prelude::Buffer;
use napi_derive::napi;
use sandfork::{Diff, Result, Sandbox, Snapshot};

use crate::values::{Bytes, all, apply, exact_bytes, text};

#[napi(object, object_to_js = false)]
pub struct ChangeOptions {
    pub paths: Option<Vec<Bytes>>,
    pub relative_to: Option<Bytes>,
    pub include_git: Option<bool>,
    pub dry_run: Option<bool>,
    pub allow_held_back: Option<bool>,
}

impl ChangeOptions {
    pub(crate) fn narrow<'a>(&mut self, diff: Diff<'a>, since: Option<Snapshot>) -> Diff<'a> {
        let diff = apply(diff, since, |diff, since| diff.since(&since));
        apply(diff, self.chosen(), |diff, paths| diff.paths(paths))
    }

    pub(crate) async fn patch(mut self, diff: Diff<'_>, since: Option<Snapshot>) -> Result<Buffer> {
        let patch = self.narrow(diff, since).patch().include_git(self.include_git == Some(true));
        let root = self.relative_to.map(OsString::from);
        apply(patch, root, |patch, root| patch.relative_to(root)).await.map(Buffer::from)
    }

    pub(crate) async fn apply(mut self, sandbox: &Sandbox) -> Result<SyncReport> {
        let request = sandbox.apply().dry_run(self.dry_run == Some(true));
        let request = request.allow_held_back(self.allow_held_back == Some(true));
        apply(request, self.chosen(), |it, paths| it.paths(paths)).await.map(SyncReport::from)
    }

    pub(crate) async fn pull(mut self, sandbox: &Sandbox) -> Result<SyncReport> {
        let request = sandbox.pull().dry_run(self.dry_run == Some(true));
        apply(request, self.chosen(), |it, paths| it.paths(paths)).await.map(SyncReport::from)
    }

    fn chosen(&mut self) -> Option<Vec<OsString>> {
        self.paths.take().map(all)
    }
}

#[napi(object, object_from_js = false)]
pub struct Change {
    pub path: String,
    pub path_bytes: Option<Buffer>,
    pub kind: &'static str,
}

impl From<sandfork::Change> for Change {
    fn from(sandfork::Change { path, kind, .. }: sandfork::Change) -> Self {
        Self { path_bytes: exact_bytes(&path).map(Into::into), path: text(path), kind: kind.name() }
    }
}

#[napi(object, object_from_js = false)]
pub struct SyncReport {
    pub applied: Vec<Change>,
    pub conflicts: Vec<Conflict>,
    pub held_back: Vec<HeldBack>,
}

impl From<sandfork::SyncReport> for SyncReport {
    fn from(report: sandfork::SyncReport) -> Self {
        let conflict =
            |it: sandfork::Conflict| Conflict { path: text(it.path), saved: it.saved.map(text) };
        let held =
            |it: sandfork::HeldBack| HeldBack { path: text(it.path), reason: it.reason.name() };
        Self {
            applied: all(report.applied),
            conflicts: report.conflicts.into_iter().map(conflict).collect(),
            held_back: report.held_back.into_iter().map(held).collect(),
        }
    }
}

#[napi(object, object_from_js = false)]
pub struct Conflict {
    pub path: String,
    pub saved: Option<String>,
}

#[napi(object, object_from_js = false)]
pub struct HeldBack {
    pub path: String,
    pub reason: &'static str,
}

#[napi(object, object_from_js = false)]
pub struct Omission {
    pub path: String,
    pub kind: &'static str,
}

impl From<sandfork::Omission> for Omission {
    fn from(omission: sandfork::Omission) -> Self {
        Self { path: text(omission.path), kind: omission.kind.name() }
    }
}

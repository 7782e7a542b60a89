//! Watches on directories, streamed or polled.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use futures::{StreamExt, TryStreamExt, stream};
use sandfork::{FileEvent, FileEventKind, FileKind, Watcher};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use super::access::Access;
use super::entry;
use super::rpc::{self, Opening};
use crate::lock;
use crate::serve::failure::{Failure, Result};
use crate::serve::input::Input;
use crate::serve::token::random_hex;

/// A poll ends after this long without an event, so it has those of the client's last write.
const QUIET: Duration = Duration::from_millis(25);
const MAX_POLL_TIME: Duration = Duration::from_secs(1);
const MAX_POLL_EVENTS: usize = 4096;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewWatch {
    path: PathBuf,
    recursive: bool,
    include_entry: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Named {
    watcher_id: String,
}

/// Nothing is read from it between polls, so its events wait in the sandbox.
pub struct Watch {
    watcher: Watcher,
    directory: PathBuf,
    has_entries: bool,
    user: Option<String>,
    _place: OwnedSemaphorePermit,
}

pub async fn stream(access: Access, Opening(new): Opening<NewWatch>) -> Result<Response> {
    let (machine, place) = (Arc::clone(&access.machine), access.machine.stream_place()?);
    let watch = Watch::begin(&access, new).await?;
    let changes = stream::try_unfold((watch, access), async |(watch, access)| {
        let Some(event) = watch.watcher.next().await? else { return Ok(None) };
        let events = watch.translate(&access, event).await?;
        Ok::<_, Failure>(Some((stream::iter(events).map(Ok), (watch, access))))
    });
    let changes = changes.try_flatten().map_ok(|event| json!({ "filesystem": event }));
    let messages = stream::iter([Ok(json!({ "start": {} }))]).chain(changes);
    Ok(rpc::respond(machine, place, messages, json!({ "keepalive": {} })))
}

pub async fn create(access: Access, Input(new): Input<NewWatch>) -> Result<Json<Value>> {
    let watch = Watch::begin(&access, new).await?;
    let id = random_hex::<8>();
    lock(&access.machine.watches).insert(id.clone(), Arc::new(watch));
    Ok(Json(json!({ "watcherId": id })))
}

pub async fn poll(access: Access, Input(named): Input<Named>) -> Result<Json<Value>> {
    let watch = lock(&access.machine.watches).get(&named.watcher_id).cloned();
    let watch = watch.ok_or_else(|| Failure::not_found("the watcher"))?;
    let access = Access { user: watch.user.clone(), ..access };
    let (start, mut events) = (Instant::now(), Vec::new());
    while events.len() < MAX_POLL_EVENTS
        && start.elapsed() < MAX_POLL_TIME
        && let Ok(event) = tokio::time::timeout(QUIET, watch.watcher.next()).await
        && let Some(event) = event?
    {
        events.extend(watch.translate(&access, event).await?);
    }
    Ok(Json(json!({ "events": events })))
}

pub async fn remove(access: Access, Input(named): Input<Named>) -> Result<Json<Value>> {
    let watch = lock(&access.machine.watches).remove(&named.watcher_id);
    watch.map(|_| Json(json!({}))).ok_or_else(|| Failure::not_found("the watcher"))
}

impl Watch {
    async fn begin(
        access: &Access,
        NewWatch { path, recursive, include_entry }: NewWatch,
    ) -> Result<Self> {
        let place = access.machine.watch_place()?;
        let directory = access.resolve(path).await?;
        if access.files().stat(&directory).await?.kind != FileKind::Directory {
            return Err(Failure::invalid(format_args!(
                "{} is not a directory",
                directory.display()
            )));
        }
        let watcher = access.files().watch(&directory).recursive(recursive).await?;
        let user = access.user.clone();
        Ok(Self { watcher, directory, has_entries: include_entry, user, _place: place })
    }

    /// To E2B, a rename is the old name's event, and then the new one's creation.
    async fn translate(&self, access: &Access, event: FileEvent) -> Result<Vec<Value>> {
        let kind = match event.kind {
            FileEventKind::Created | FileEventKind::Renamed => "EVENT_TYPE_CREATE",
            FileEventKind::Modified => "EVENT_TYPE_WRITE",
            FileEventKind::Attributes => "EVENT_TYPE_CHMOD",
            FileEventKind::Removed => "EVENT_TYPE_REMOVE",
            _ => {
                let message = "the watch fell behind and lost events; list the directory again";
                return Err(Failure::new(StatusCode::GONE, message));
            }
        };
        let mut change = self.change(kind, &event.path);
        if self.has_entries && event.kind != FileEventKind::Removed {
            change["entry"] = entry::stat(access, &event.path).await.unwrap_or_default();
        }
        let old_name = event.from.map(|from| self.change("EVENT_TYPE_RENAME", &from));
        Ok(old_name.into_iter().chain([change]).collect())
    }

    fn change(&self, kind: &str, path: &Path) -> Value {
        let name = path.strip_prefix(&self.directory).ok().filter(|it| *it != Path::new(""));
        json!({ "type": kind, "name": name.map_or(".".into(), Path::to_string_lossy) })
    }
}

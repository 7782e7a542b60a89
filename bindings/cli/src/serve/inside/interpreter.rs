//! The code interpreter: `/execute` and `/contexts`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures::{TryStreamExt, stream};
use sandfork::code::{self, Context, Event, Execution, Language, Run};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::{self, Access};
use crate::lock;
use crate::serve::Server;
use crate::serve::failure::{Failure, Result};
use crate::serve::input::Input;

/// Like [`Access`], with either token: the SDKs send only the traffic token on `/contexts`. That one
/// is for handing to a port's visitors, so it never runs code.
pub struct Contexts(Access);

#[derive(Deserialize)]
pub struct Execute {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub struct NewContext {
    language: Option<String>,
    cwd: Option<PathBuf>,
}

/// A client that leaves, as the SDKs do at their timeout, interrupts the code.
pub async fn execute(access: Access, Input(call): Input<Execute>) -> Result<Response> {
    let place = access.machine.stream_place()?;
    let context = match call.context_id {
        Some(id) => id,
        None => default_context(&access, language(call.language)?).await?,
    };
    let run = access.machine.sandbox.run_code(call.code).context(&context);
    let run = access.identity().into_iter().fold(run, |run, (name, value)| run.env(name, value));
    let variables = call.env_vars.into_iter().flatten();
    let run = variables.fold(run, |run, (name, value)| run.env(name, value)).spawn().await;
    if matches!(run, Err(sandfork::Error::UnknownContext { .. })) {
        // The sandbox may have deleted its record. The next call then makes a new default.
        forget_default(&access, &context);
    }

    // The protocol has no error but the code's own, so a killed sandbox breaks the connection.
    let batches = stream::try_unfold(Some((run?, access.machine, place)), async |state| {
        let Some((run, machine, place)) = state else { return Ok(None) };
        let (lines, is_last) = match machine.while_running(advance(&run)).await? {
            Err(failure) if failure.status != StatusCode::BAD_GATEWAY => {
                (vec![error_line("SandboxError", &failure.message, "")], true)
            }
            advanced => advanced?,
        };
        Ok::<_, Failure>(Some((lines, (!is_last).then_some((run, machine, place)))))
    });
    let text = batches.map_ok(|lines| lines.iter().map(to_line).collect::<String>());
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(text)).into_response())
}

pub async fn create(
    Contexts(access): Contexts,
    Input(new): Input<NewContext>,
) -> Result<Json<Value>> {
    let context =
        new_context(&access, language(new.language)?, new.cwd.unwrap_or_default()).await?;
    Ok(Json(view(&context)))
}

pub async fn list(Contexts(access): Contexts) -> Result<Json<Value>> {
    let contexts = access.machine.sandbox.contexts().list().await?;
    let ours = contexts.iter().filter(|context| context.id != context.language.name());
    Ok(Json(ours.map(view).collect()))
}

pub async fn restart(Contexts(access): Contexts, Path(id): Path<String>) -> Result<()> {
    Ok(access.machine.sandbox.contexts().restart(&id).await?)
}

pub async fn remove(Contexts(access): Contexts, Path(id): Path<String>) -> Result<()> {
    forget_default(&access, &id);
    Ok(access.machine.sandbox.contexts().remove(&id).await?)
}

/// Not the library's, which works in `/workspace`: code must find what clients write to the home.
async fn default_context(access: &Access, language: Language) -> Result<String> {
    let _turn = access.machine.making_context.lock().await;
    if let Some(id) = lock(&access.machine.contexts).get(language.name()) {
        return Ok(id.clone());
    }
    let Context { id, .. } = new_context(access, language, PathBuf::new()).await?;
    lock(&access.machine.contexts).insert(language.name().into(), id.clone());
    Ok(id)
}

fn forget_default(access: &Access, id: &str) {
    lock(&access.machine.contexts).retain(|_, default| default != id);
}

async fn new_context(access: &Access, language: Language, cwd: PathBuf) -> Result<Context> {
    let cwd = access.resolve(cwd).await?;
    Ok(access.machine.sandbox.contexts().create(language).cwd(cwd).await?)
}

fn language(name: Option<String>) -> Result<Language> {
    Ok(name.map_or(Ok(Language::Python), |name| name.parse())?)
}

/// Returns the next lines, and whether they are the last.
async fn advance(run: &Run) -> Result<(Vec<Value>, bool)> {
    let line = match run.next().await? {
        Some(Event::Stdout(text)) => output_line("stdout", &text),
        Some(Event::Stderr(text)) => output_line("stderr", &text),
        Some(Event::Result(value)) => result_line(value),
        None => return Ok((last_lines(run.wait().await?), true)),
    };
    Ok((vec![line], false))
}

fn last_lines(Execution { error, count, truncated, .. }: Execution) -> Vec<Value> {
    let notice = truncated.then(|| output_line("stderr", "sandfork: the output was truncated\n"));
    let error = error.map(|it| error_line(&it.name, &it.message, &it.traceback));
    let count = json!({ "type": "number_of_executions", "execution_count": count });
    notice.into_iter().chain(error).chain([count, json!({ "type": "end_of_execution" })]).collect()
}

fn output_line(stream: &str, text: &str) -> Value {
    let nanoseconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    json!({ "type": stream, "text": text, "timestamp": nanoseconds })
}

fn error_line(name: &str, value: &str, traceback: &str) -> Value {
    json!({ "type": "error", "name": name, "value": value, "traceback": traceback })
}

fn result_line(code::Value { is_main, formats, .. }: code::Value) -> Value {
    let mut line = json!({ "type": "result", "is_main_result": is_main });
    for (kind, text) in formats {
        match &*kind {
            "text/plain" => line["text"] = text.into(),
            "text/html" => line["html"] = text.into(),
            "text/markdown" => line["markdown"] = text.into(),
            "text/latex" => line["latex"] = text.into(),
            "image/svg+xml" => line["svg"] = text.into(),
            "image/png" => line["png"] = text.into(),
            "image/jpeg" => line["jpeg"] = text.into(),
            "application/pdf" => line["pdf"] = text.into(),
            "application/javascript" => line["javascript"] = text.into(),
            "application/json" => line["json"] = serde_json::from_str(&text).unwrap_or_default(),
            _ => line["extra"][kind] = text.into(),
        }
    }
    line
}

/// The Python SDK splits at all of Unicode's line breaks, of which JSON leaves three unescaped.
fn to_line(value: &Value) -> String {
    let json = value.to_string().replace('\u{85}', r"\u0085");
    json.replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029") + "\n"
}

fn view(context: &Context) -> Value {
    let cwd = context.cwd.to_string_lossy();
    json!({ "id": context.id, "language": context.language.name(), "cwd": cwd })
}

impl FromRequestParts<Arc<Server>> for Contexts {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self> {
        let member = access::addressee(server, &parts.headers)?;
        if !access::has_traffic_token(&member, &parts.headers) {
            access::check_token(&member, &parts.headers)?;
        }
        Access::grant(server, member, None).await.map(Self)
    }
}

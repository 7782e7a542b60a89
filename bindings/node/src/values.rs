//! Values that several calls take or give.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::time::{Duration, SystemTime};

use napi::bindgen_prelude::{Buffer, Either, FromNapiValue, Uint8ArraySlice};
use napi::sys;
use napi_derive::napi;
use sandfork::Error;

use crate::network::Denied;

/// A string as UTF-8, or a copy of a `Uint8Array`, which its owner is then free to change.
pub struct Bytes(pub Vec<u8>);

impl FromNapiValue for Bytes {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        // SAFETY: the caller vouches for both, and the slice is copied before JavaScript resumes.
        Ok(Self(match unsafe { Either::<String, Uint8ArraySlice>::from_napi_value(env, value) }? {
            Either::A(text) => text.into_bytes(),
            Either::B(array) => array.to_vec(),
        }))
    }
}

impl From<Bytes> for OsString {
    fn from(bytes: Bytes) -> Self {
        Self::from_vec(bytes.0)
    }
}

/// With U+FFFD for what is not UTF-8.
pub fn text(name: impl AsRef<OsStr>) -> String {
    name.as_ref().display().to_string()
}

/// The bytes of a name that [`text`] would change.
pub fn exact_bytes(name: impl AsRef<OsStr>) -> Option<Vec<u8>> {
    let name = name.as_ref();
    name.to_str().is_none().then(|| name.as_bytes().to_vec())
}

/// Since 1970, as `Date.now` gives.
pub fn milliseconds(time: SystemTime) -> f64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).map(|since| since.as_secs_f64());
    since.unwrap_or_else(|before| -before.duration().as_secs_f64()) * 1e3
}

/// JavaScript has checked that it is in range.
pub fn duration(milliseconds: f64) -> Duration {
    Duration::from_secs_f64(milliseconds / 1e3)
}

pub fn all<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(U::from).collect()
}

/// Sets each of `values`, so that `None` leaves the library's default in place.
pub fn apply<B, T>(builder: B, values: impl IntoIterator<Item = T>, set: fn(B, T) -> B) -> B {
    values.into_iter().fold(builder, set)
}

/// Names and values of environment variables.
pub type Variables = Vec<(String, String)>;

#[napi(object, object_from_js = false, use_nullable = true)]
pub struct Output {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub oom_killed: bool,
    pub disk_killed: bool,
    pub truncated: bool,
    pub stdout: Buffer,
    pub stderr: Buffer,
    pub denied: Vec<Denied>,
}

impl From<sandfork::Output> for Output {
    fn from(output: sandfork::Output) -> Self {
        Self {
            exit_code: output.exit_code,
            signal: output.signal,
            timed_out: output.timed_out,
            oom_killed: output.oom_killed,
            disk_killed: output.disk_killed,
            truncated: output.truncated,
            stdout: output.stdout.into(),
            stderr: output.stderr.into(),
            denied: all(output.denied),
        }
    }
}

/// An error as data, from which JavaScript makes one with the caller's stack.
#[napi(object, object_from_js = false)]
pub struct Failure {
    pub code: &'static str,
    pub message: String,
    pub argument: Option<&'static str>,
    pub path: Option<String>,
    pub output: Option<Output>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = error.errno().and_then(|errno| errno.name()).unwrap_or(error.code());
        let message = error.to_string();
        let plain = Self { code, message, argument: None, path: None, output: None };
        match error {
            Error::InvalidArgument { argument, .. } => Self { argument: Some(argument), ..plain },
            Error::File { path, .. } => Self { path: Some(text(path)), ..plain },
            Error::Command(output) => Self { output: Some((*output).into()), ..plain },
            _ => plain,
        }
    }
}

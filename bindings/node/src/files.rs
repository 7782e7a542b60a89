//! A sandbox's files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::rc::Rc;

use napi::bindgen_prelude::Buffer;
use napi_derive::napi;
use serde::Serialize;

use crate::search::SearchOptions;
use crate::source::Source;
use crate::task::Task;
use crate::values::{Bytes, apply, exact_bytes, milliseconds, text};

/// A whole listing could be longer than a JavaScript string may be.
const ROWS_PER_STRING: usize = 1000;

#[napi]
#[derive(Clone)]
pub struct Files {
    sandbox: Rc<sandfork::Sandbox>,
    user: Option<String>,
    mode: Option<u32>,
}

/// Makes a [`Task`] of an expression on the library's `Files`. Each `$path` is converted first.
macro_rules! task {
    ($this:expr, |$files:ident $(, $path:ident)*| $work:expr) => {{
        $(let $path = OsString::from($path);)*
        let this = $this.clone();
        Task::new(async move {
            let $files = this.borrow();
            $work
        })
    }};
}

impl Files {
    pub(crate) fn of(sandbox: &Rc<sandfork::Sandbox>) -> Self {
        Self { sandbox: Rc::clone(sandbox), user: None, mode: None }
    }

    fn borrow(&self) -> sandfork::Files<'_> {
        let files = apply(self.sandbox.files(), self.user.as_deref(), sandfork::Files::user);
        apply(files, self.mode, sandfork::Files::mode)
    }

    fn with_mode(&self, mode: Option<u32>) -> Self {
        Self { mode, ..self.clone() }
    }
}

#[napi]
impl Files {
    #[napi(catch_unwind)]
    pub fn user(&self, user: String) -> Files {
        Self { user: Some(user), ..self.clone() }
    }

    #[napi(catch_unwind)]
    pub fn read(&self, path: Bytes) -> Task {
        task!(self, |files, path| files.read(path).await.map(Buffer::from))
    }

    #[napi(catch_unwind)]
    pub fn write(&self, path: Bytes, contents: Bytes, mode: Option<u32>) -> Task {
        task!(self.with_mode(mode), |files, path| files.write(path, contents.0).await)
    }

    #[napi(catch_unwind)]
    pub fn open(&self, path: Bytes) -> Task {
        task!(self, |files, path| {
            let file = files.open(path).await?;
            Ok(Source::new(file, |file| async move { Ok(file.read().await?.map(Buffer::from)) }))
        })
    }

    #[napi(catch_unwind)]
    pub fn create(&self, path: Bytes, mode: Option<u32>) -> Task {
        task!(self.with_mode(mode), |files, path| {
            Ok(FileWriter { inner: files.create(path).await?.into() })
        })
    }

    #[napi(catch_unwind)]
    pub fn list(&self, path: Bytes) -> Task {
        task!(self, |files, path| {
            let rows = Vec::from_iter(files.list(path).await?.into_iter().map(row));
            Ok(Vec::from_iter(rows.chunks(ROWS_PER_STRING).map(json)))
        })
    }

    #[napi(catch_unwind)]
    pub fn stat(&self, path: Bytes) -> Task {
        task!(self, |files, path| files.stat(path).await.map(row).map(json))
    }

    #[napi(catch_unwind)]
    pub fn lstat(&self, path: Bytes) -> Task {
        task!(self, |files, path| files.lstat(path).await.map(row).map(json))
    }

    #[napi(catch_unwind)]
    pub fn exists(&self, path: Bytes) -> Task {
        task!(self, |files, path| files.exists(path).await)
    }

    #[napi(catch_unwind)]
    pub fn mkdir(&self, path: Bytes, parents: bool, mode: Option<u32>) -> Task {
        task!(self.with_mode(mode), |files, path| {
            if parents { files.mkdir_all(path).await } else { files.mkdir(path).await }
        })
    }

    #[napi(catch_unwind)]
    pub fn remove(&self, path: Bytes, recursive: bool) -> Task {
        task!(self, |files, path| {
            if recursive { files.remove_all(path).await } else { files.remove(path).await }
        })
    }

    #[napi(catch_unwind)]
    pub fn rename(&self, source: Bytes, target: Bytes) -> Task {
        task!(self, |files, source, target| files.rename(source, target).await)
    }

    #[napi(catch_unwind)]
    pub fn symlink(&self, target: Bytes, path: Bytes) -> Task {
        task!(self, |files, target, path| files.symlink(target, path).await)
    }

    #[napi(catch_unwind)]
    pub fn read_link(&self, path: Bytes) -> Task {
        task!(self, |files, path| files.read_link(path).await.map(text))
    }

    #[napi(catch_unwind)]
    pub fn chmod(&self, path: Bytes, mode: u32) -> Task {
        task!(self, |files, path| files.chmod(path, mode).await)
    }

    #[napi(catch_unwind)]
    pub fn xattrs(&self, path: Bytes) -> Task {
        let pairs = |all: BTreeMap<String, Vec<u8>>| -> Vec<(String, Buffer)> {
            all.into_iter().map(|(name, value)| (name, value.into())).collect()
        };
        task!(self, |files, path| files.xattrs(path).await.map(pairs))
    }

    #[napi(catch_unwind)]
    pub fn set_xattr(&self, path: Bytes, name: String, value: Option<Bytes>) -> Task {
        let value = value.map(|bytes| bytes.0);
        task!(self, |files, path| files.set_xattr(path, &name, value.as_deref()).await)
    }

    #[napi(catch_unwind)]
    pub fn upload(&self, source: Bytes, path: Bytes) -> Task {
        task!(self, |files, source, path| files.upload(source, path).await)
    }

    #[napi(catch_unwind)]
    pub fn download(&self, path: Bytes, target: Bytes) -> Task {
        task!(self, |files, path, target| files.download(path, target).await)
    }

    #[napi(catch_unwind)]
    pub fn watch(&self, path: Bytes, recursive: bool) -> Task {
        task!(self, |files, path| {
            let watcher = files.watch(path).recursive(recursive).await?;
            Ok(Source::new(watcher, |it| async move { Ok(it.next().await?.map(FileEvent::from)) }))
        })
    }

    #[napi(catch_unwind)]
    pub fn glob(&self, pattern: String, options: SearchOptions) -> Task {
        task!(self, |files| options.glob(files, pattern).await)
    }

    #[napi(catch_unwind)]
    pub fn grep(&self, pattern: String, options: SearchOptions) -> Task {
        task!(self, |files| options.grep(files, pattern).await)
    }
}

#[napi]
pub struct FileWriter {
    inner: Rc<sandfork::FileWriter>,
}

#[napi]
impl FileWriter {
    #[napi(catch_unwind)]
    pub fn write(&self, data: Bytes) -> Task {
        Task::on(&self.inner, |writer| async move { writer.write(&data.0).await })
    }

    #[napi(catch_unwind)]
    pub fn finish(&self) -> Task {
        Task::on(&self.inner, |writer| async move { writer.finish().await })
    }
}

/// An entry for `lib/entry.ts`. As JSON, a long list crosses several times faster than as objects.
fn row(entry: sandfork::Entry) -> impl Serialize {
    let sandfork::Entry { name, kind, size, mode, uid, gid, modified, target, .. } = entry;
    let bytes = exact_bytes(&name);
    (text(name), bytes, kind.name(), size, mode, uid, gid, milliseconds(modified), target.map(text))
}

fn json(rows: impl Serialize) -> String {
    serde_json::to_string(&rows).expect("strings and numbers are valid JSON")
}

#[napi(object, object_from_js = false)]
struct FileEvent {
    pub kind: &'static str,
    pub path: String,
    pub from: Option<String>,
    pub is_directory: bool,
}

impl From<sandfork::FileEvent> for FileEvent {
    fn from(
        sandfork::FileEvent { kind, path, from, is_directory, .. }: sandfork::FileEvent,
    ) -> Self {
        Self { kind: kind.name(), path: text(path), from: from.map(text), is_directory }
    }
}

//! Glob and grep. They run inside the sandbox, in a program that is sent there on first use.

use std::io;
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use sandfork_runtime::tree::{as_path, is_name};
use sandfork_search::{Answer, Grep, Line, Query};
use sandfork_wire::{self as wire, FileOperation, NO_SEARCH_PROGRAM};

use super::{Files, bytes};
use crate::error::{Error, Result};
use crate::{Errno, background, connection};

static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sandfork-searcher"));

const DEFAULT_LIMIT: usize = 1000;
const DEFAULT_MAX_LINE_LEN: usize = 500;

// Together, these keep one match within one record.
const MAX_CONTEXT: usize = 100;
const MAX_LINE_LEN: usize = 16 << 10;

const MAX_PATTERN_LEN: usize = 64 << 10;
/// Past this much memory, results are truncated whatever the limit.
const MAX_RESULTS_LEN: usize = 256 << 20;

const MAX_THREADS: u32 = 8;
/// Room for a thread's longest line and its pattern's cache, twice over.
const THREAD_MEMORY_MB: u32 = 128;

/// A search that is ready to run: await it, or call [`run`](Self::run) to block.
///
/// It goes depth first and in name order, follows no link beneath its directory, and passes over
/// what its user may not read. It honours `.gitignore` and `.ignore`, in a repository or not.
#[derive(Debug)]
#[must_use = "a search does nothing until it is awaited or run"]
pub struct Search<'a, T> {
    files: Files<'a>,
    path: PathBuf,
    query: Query,
    item: fn(PathBuf, Option<Line>) -> Option<T>,
}

/// The results of a [`Search`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found<T> {
    /// Their paths start from the directory that was searched.
    pub items: Vec<T>,
    /// Whether there may be more: a limit was reached, or a line was too long to search.
    pub truncated: bool,
}

/// A line that [`Files::grep`] found. Text has no line ending, and what is not UTF-8 is replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Match {
    /// Its file.
    pub path: PathBuf,
    /// Counted from 1.
    pub line_number: u64,
    /// The line, or if it is too long, the part around its first match.
    pub line: String,
    /// Whether it was too long.
    pub shortened: bool,
    /// The lines of context before it.
    pub before: Vec<String>,
    /// The lines of context after it.
    pub after: Vec<String>,
}

impl<'a> Files<'a> {
    /// Prepares to find the paths that match a glob, such as `src/**/*.{c,h}`.
    ///
    /// Only `**` crosses directories. A final `/` asks for directories alone.
    pub fn glob(self, pattern: impl Into<String>) -> Search<'a, PathBuf> {
        Search::new(self, pattern.into(), None, |path, _| Some(path))
    }

    /// Prepares to find the lines that match a regular expression, in ripgrep's syntax. Binary
    /// files are passed over.
    pub fn grep(self, pattern: impl Into<String>) -> Search<'a, Match> {
        let grep = Grep { max_line_len: DEFAULT_MAX_LINE_LEN, ..Grep::default() };
        Search::new(self, pattern.into(), Some(grep), |path, line| {
            let Line { number, text, shortened, before, after } = line?;
            Some(Match { path, line_number: number, line: text, shortened, before, after })
        })
    }
}

impl<'a, T> Search<'a, T> {
    fn new(
        files: Files<'a>,
        pattern: String,
        grep: Option<Grep>,
        item: fn(PathBuf, Option<Line>) -> Option<T>,
    ) -> Self {
        let query = Query { pattern, limit: DEFAULT_LIMIT, grep, ..Query::default() };
        Self { files, path: files.sandbox.env().directory().into(), query, item }
    }

    /// Searches this directory, or for grep this file. The default is the working directory.
    pub fn path(self, path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), ..self }
    }

    /// Takes in all names that start with a dot, not just those whose dot a glob spells out.
    pub fn hidden(mut self, hidden: bool) -> Self {
        self.query.hidden = hidden;
        self
    }

    /// Takes in what ignore files exclude, and with [`hidden`](Self::hidden), `.git` too.
    pub fn ignored(mut self, ignored: bool) -> Self {
        self.query.ignored = ignored;
        self
    }

    /// Stops after this many results, 1,000 by default.
    pub fn limit(mut self, limit: usize) -> Self {
        self.query.limit = limit;
        self
    }

    /// Runs it, blocking the calling thread.
    pub fn run(self) -> Result<Found<T>> {
        background::block_on(self.perform())
    }

    async fn perform(mut self) -> Result<Found<T>> {
        self.check()?;
        self.path = self.files.absolute(&self.path)?;
        self.query.root = bytes(&self.path).to_vec();
        let limits = self.files.sandbox.limits();
        self.query.threads = threads_within(limits.cpus.value, limits.memory_mb.value);
        // The agent is asked first, since a fork or a rollback changes whether it has the program.
        match self.ask().await {
            Err(error) if error.errno() == Some(Errno(NO_SEARCH_PROGRAM)) => {}
            found => return found,
        }
        let install = FileOperation::InstallSearch(PROGRAM.len() as u64);
        let install = self.files.user("0").start("search", &self.path, install).await?;
        install.write(PROGRAM).await?;
        install.end_input();
        install.finish().await?;
        self.ask().await
    }

    fn check(&self) -> Result<()> {
        let at_most = |argument, value, limit, unit| {
            let reason = || format!("it is {value} {unit}, and the most is {limit}");
            if value > limit {
                Err(Error::InvalidArgument { argument, reason: reason() })
            } else {
                Ok(())
            }
        };
        at_most("pattern", self.query.pattern.len(), MAX_PATTERN_LEN, "bytes")?;
        let Some(grep) = &self.query.grep else { return Ok(()) };
        at_most("glob", grep.globs.iter().map(String::len).sum(), MAX_PATTERN_LEN, "bytes")?;
        at_most("context", grep.context, MAX_CONTEXT, "lines")?;
        at_most("max_line_len", grep.max_line_len, MAX_LINE_LEN, "bytes")
    }

    async fn ask(&self) -> Result<Found<T>> {
        let task = self.files.task("search", &self.path, wire::Task::Search).await?;
        task.send(&[&self.query]).await?;
        task.end_input();

        let (mut found, mut len) = (Found { items: Vec::new(), truncated: false }, 0);
        let invalid = |argument, reason| Err(Error::InvalidArgument { argument, reason });
        while let Some(answer) = task.record().await? {
            match answer {
                Answer::Found(path, line) if found.items.len() < self.query.limit => {
                    len += size_of::<T>() + path.len() + line.as_ref().map_or(0, memory);
                    if len > MAX_RESULTS_LEN {
                        return Ok(Found { truncated: true, ..found });
                    }
                    let stays_beneath = path.split(|&byte| byte == b'/').all(is_name);
                    let item = stays_beneath.then(|| (self.item)(as_path(&path).into(), line));
                    let malformed = || connection::unexpected("a malformed result");
                    found.items.push(item.flatten().ok_or_else(malformed)?);
                }
                Answer::Found(..) => return Err(connection::unexpected("too many results")),
                Answer::Truncated if !found.truncated => found.truncated = true,
                Answer::Truncated => return Err(connection::unexpected("a second last word")),
                Answer::BadPattern(reason) => return invalid("pattern", reason),
                Answer::BadGlob(reason) => return invalid("glob", reason),
                Answer::Failed(path, errno) => {
                    let source = io::Error::from_raw_os_error(errno.unwrap_or(libc::EIO));
                    return Err(task.error_at(&path, source));
                }
            }
        }
        Ok(found)
    }
}

impl Search<'_, Match> {
    /// Takes the pattern as plain text.
    pub fn literal(self, literal: bool) -> Self {
        self.with(|grep| grep.literal = literal)
    }

    /// Ignores letter case.
    pub fn ignore_case(self, ignore_case: bool) -> Self {
        self.with(|grep| grep.ignore_case = ignore_case)
    }

    /// Searches only the files that match this or another such glob, in the syntax of
    /// `.gitignore`: `*.rs` matches at any depth. A leading `!` excludes.
    pub fn glob(self, glob: impl Into<String>) -> Self {
        self.with(|grep| grep.globs.push(glob.into()))
    }

    /// Gives this many lines on each side of a match, up to 100. The default is none.
    pub fn context(self, lines: usize) -> Self {
        self.with(|grep| grep.context = lines)
    }

    /// Gives at most this many bytes of a line, up to 16 KiB. The default is 500.
    pub fn max_line_len(self, bytes: usize) -> Self {
        self.with(|grep| grep.max_line_len = bytes)
    }

    fn with(mut self, change: impl FnOnce(&mut Grep)) -> Self {
        change(self.query.grep.get_or_insert_default());
        self
    }
}

impl<'a, T: Send + 'a> IntoFuture for Search<'a, T> {
    type Output = Result<Found<T>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.perform())
    }
}

/// A container sees every CPU of the host, and the watchdog would hold their use against it.
fn threads_within(cpus: Option<u32>, memory_mb: Option<u32>) -> usize {
    let limits = cpus.into_iter().chain(memory_mb.map(|it| it / THREAD_MEMORY_MB));
    limits.fold(MAX_THREADS, u32::min).max(1) as usize
}

fn memory(line: &Line) -> usize {
    let texts = line.before.iter().chain(&line.after).chain([&line.text]);
    texts.map(|text| size_of::<String>() + text.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::threads_within;

    #[test]
    fn a_search_has_no_more_threads_than_its_limits_allow() {
        assert_eq!(threads_within(None, None), 8);
        assert_eq!(threads_within(Some(3), Some(4096)), 3);
        assert_eq!(threads_within(Some(16), Some(256)), 2);
        assert_eq!(threads_within(Some(2), Some(64)), 1);
    }
}

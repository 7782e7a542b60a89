//! Glob and grep, as a static program that runs inside a sandbox.
//!
//! It is apart from the helper because it is as large again, and most sandboxes never search. It
//! reads one [`Query`] frame and writes [`Answer`] frames, each a little-endian `u32` length and
//! that much postcard. Its interface is private to `sandfork` and changes with every version.

#![forbid(unsafe_code)]

mod glob;
mod grep;
mod shift;
#[cfg(test)]
mod tests;
mod walk;

use std::io::{self, BufWriter, Read, Write};

use serde::{Deserialize, Serialize};

/// One search.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    /// The directory to search, or for grep a file.
    pub root: Vec<u8>,
    /// A glob for paths, or with `grep` a pattern for lines.
    pub pattern: String,
    /// Whether to take in names that start with a dot.
    pub hidden: bool,
    /// Whether to take in what ignore files exclude.
    pub ignored: bool,
    /// The most results to give.
    pub limit: usize,
    /// The most threads to use.
    pub threads: usize,
    /// Present to search contents.
    pub grep: Option<Grep>,
}

/// How contents are searched.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Grep {
    /// Whether the pattern is plain text.
    pub literal: bool,
    /// Whether letter case is ignored.
    pub ignore_case: bool,
    /// Which files to search, in the syntax of `.gitignore`. A leading `!` excludes.
    pub globs: Vec<String>,
    /// How many lines to give on each side of a match.
    pub context: usize,
    /// The most bytes to give of one line.
    pub max_line_len: usize,
}

/// One result, or the last word on a search that did not simply end.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// A path from the root, and for grep a line in that file.
    Found(Vec<u8>, Option<Line>),
    /// There is more than was given.
    Truncated,
    /// The pattern cannot be used, for this reason.
    BadPattern(String),
    /// One of grep's file globs cannot be used, for this reason.
    BadGlob(String),
    /// This path from the root could not be read, with this errno.
    Failed(Vec<u8>, Option<i32>),
}

/// A line that matched. Line endings are left out.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// Counted from 1.
    pub number: u64,
    /// The line, or if it is too long, the part around its first match.
    pub text: String,
    /// Whether it was too long.
    pub shortened: bool,
    /// The lines before it.
    pub before: Vec<String>,
    /// The lines after it.
    pub after: Vec<String>,
}

/// Answers the query on standard input, and returns the exit code.
pub fn main() -> i32 {
    let serve = || -> io::Result<()> {
        let mut frame = Vec::new();
        io::stdin().read_to_end(&mut frame)?;
        let query = postcard::from_bytes(frame.get(size_of::<u32>()..).unwrap_or_default());
        let mut output = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        let mut sent = Ok(());
        search(&query.map_err(io::Error::other)?, &mut |answer| {
            sent = std::mem::replace(&mut sent, Ok(())).and_then(|()| send(&mut output, &answer));
        });
        sent.and_then(|()| output.flush())
    };
    serve().is_err().into()
}

fn send(output: &mut impl Write, answer: &Answer) -> io::Result<()> {
    let body = postcard::to_stdvec(answer).map_err(io::Error::other)?;
    output.write_all(&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes())?;
    output.write_all(&body)
}

fn search(query: &Query, give: &mut dyn FnMut(Answer)) {
    let ended = match &query.grep {
        Some(options) => grep::run(query, options, give),
        None => glob::run(query, give),
    };
    ended.unwrap_or_else(give);
}

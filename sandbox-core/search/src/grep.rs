//! Finds lines by their contents.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::io;

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::DirEntry;
use ignore::overrides::{Override, OverrideBuilder};

use crate::shift::Shift;
use crate::walk::Root;
use crate::{Answer, Grep, Line, Query};

/// The most memory for a compiled pattern, and for a line with its context.
const MAX_MEMORY: usize = 32 << 20;

/// About the most matches that wait for their turn to be given.
const MAX_HELD_LINES: usize = 4096;

pub(crate) fn run(query: &Query, grep: &Grep, give: &mut dyn FnMut(Answer)) -> Result<(), Answer> {
    let matcher = RegexMatcherBuilder::new()
        .fixed_strings(grep.literal)
        .case_insensitive(grep.ignore_case)
        .multi_line(true)
        .crlf(true)
        .size_limit(MAX_MEMORY)
        .dfa_size_limit(MAX_MEMORY)
        .build(&query.pattern)
        .map_err(|error| Answer::BadPattern(error.to_string()))?;
    let root = Root::open(query)?;
    let filter = filter(&root, grep).map_err(|error| Answer::BadGlob(error.to_string()))?;
    let wanted = move |entry: &DirEntry| {
        let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
        !filter.matched(entry.path(), is_directory).is_ignore()
    };
    let is_file = |entry: &DirEntry| entry.file_type().is_some_and(|kind| kind.is_file());
    let files = root.walk(query, &grep.globs, None, wanted);
    let mut files = files.filter(|entry| entry.as_ref().map_or(true, is_file)).peekable();

    let (mut room, mut incomplete) = (query.limit, false);
    let (mut is_first, together) = (true, LazyCell::new(|| Shift::together(query.threads)));
    while files.peek().is_some() {
        let shift = if std::mem::take(&mut is_first) { Shift::alone() } else { *together };
        let (root, matcher) = (&root, &matcher);
        let searcher = move || {
            let (mut searcher, matcher) = (searcher(grep), matcher.clone());
            move |entry: Result<DirEntry, Answer>| {
                let found =
                    entry.and_then(|it| search(&mut searcher, &matcher, grep, room, root, &it));
                found.transpose()
            }
        };
        let weigh = |found: &Result<Finding, _>| match found {
            Ok(found) if !found.overflowed => found.lines.len(),
            _ => usize::MAX,
        };
        for found in shift.work(&mut files, searcher, weigh, room.min(MAX_HELD_LINES)) {
            let Finding { name, lines, overflowed, is_partial } = found?;
            let left = room.checked_sub(lines.len()).filter(|_| !overflowed);
            lines
                .into_iter()
                .take(room)
                .for_each(|line| give(Answer::Found(name.clone(), Some(line))));
            (room, incomplete) = (left.ok_or(Answer::Truncated)?, incomplete || is_partial);
        }
    }
    if incomplete { Err(Answer::Truncated) } else { Ok(()) }
}

fn searcher(grep: &Grep) -> Searcher {
    SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(BinaryDetection::quit(0))
        .before_context(grep.context)
        .after_context(grep.context)
        .heap_limit(Some(MAX_MEMORY))
        .build()
}

/// What there is to say of one file.
struct Finding {
    name: Vec<u8>,
    lines: Vec<Line>,
    /// It has more matches than there was room for.
    overflowed: bool,
    /// It has a line that is too long to hold.
    is_partial: bool,
}

fn search(
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    grep: &Grep,
    room: usize,
    root: &Root,
    entry: &DirEntry,
) -> Result<Option<Finding>, Answer> {
    let (lines, recent) = Default::default();
    let mut found = Found { matcher, grep, room, lines, recent, overflowed: false };
    let is_partial = match searcher.search_path(matcher, entry.path(), &mut found) {
        // The searcher's own failure has no errno.
        Err(error) if error.raw_os_error().is_none() => true,
        Err(error) => root.excuse(entry.path(), &error).map(|()| false)?,
        Ok(()) => false,
    };
    let Found { lines, overflowed, .. } = found;
    let has_news = overflowed || is_partial || !lines.is_empty();
    Ok(has_news.then(|| Finding { name: root.name(entry), lines, overflowed, is_partial }))
}

/// It only narrows the search. Handed to the walker, it would overrule ignore files.
fn filter(root: &Root, grep: &Grep) -> Result<Override, ignore::Error> {
    let mut builder = OverrideBuilder::new(&root.path);
    for glob in &grep.globs {
        builder.add(&glob.strip_prefix("./").map_or(glob.clone(), |rest| format!("/{rest}")))?;
    }
    builder.build()
}

/// The matches in one file, which are kept back until it has proved to be text.
struct Found<'a> {
    matcher: &'a RegexMatcher,
    grep: &'a Grep,
    room: usize,
    lines: Vec<Line>,
    /// The searcher gives each line once, though it may be context for several matches.
    recent: VecDeque<String>,
    overflowed: bool,
}

impl Found<'_> {
    /// Says whether to go on.
    fn take(&mut self, number: u64, line: &[u8], is_match: bool) -> bool {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let Grep { context, max_line_len, .. } = *self.grep;
        let opening = excerpt(line, 0, max_line_len);
        let reaches = |earlier: &Line, number| earlier.number + context as u64 >= number;
        for earlier in self.lines.iter_mut().rev().take_while(|it| reaches(it, number)) {
            earlier.after.push(opening.clone());
        }

        self.overflowed |= is_match && self.lines.len() == self.room;
        if is_match && !self.overflowed {
            let shortened = line.len() > max_line_len;
            let place = shortened.then(|| self.matcher.find(line).ok().flatten()).flatten();
            let start = place.filter(|place| place.end() > max_line_len);
            let start = start.map_or(0, |place| place.start().saturating_sub(max_line_len / 4));
            let (text, before) = (excerpt(line, start, max_line_len), self.recent.clone().into());
            self.lines.push(Line { number, text, shortened, before, after: Vec::new() });
        }
        self.recent.push_back(opening);
        if self.recent.len() > context {
            self.recent.pop_front();
        }
        !self.overflowed || self.lines.last().is_some_and(|last| reaches(last, number + 1))
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        Ok(self.take(line.line_number().unwrap_or(0), line.bytes(), true))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        Ok(self.take(line.line_number().unwrap_or(0), line.bytes(), false))
    }

    fn binary_data(&mut self, _: &Searcher, _: u64) -> io::Result<bool> {
        self.lines.clear();
        self.overflowed = false;
        Ok(false)
    }
}

/// At most `len` bytes from about `start`, splitting no character.
fn excerpt(line: &[u8], start: usize, len: usize) -> String {
    let boundary = |at: usize| {
        let begins = |&index: &usize| line.get(index).is_none_or(|byte| byte & 0xc0 != 0x80);
        (at.saturating_sub(3)..=at).rev().find(begins).unwrap_or(at)
    };
    let start = boundary(start);
    let end = boundary(line.len().min(start + len)).max(start);
    String::from_utf8_lossy(&line[start..end]).into()
}

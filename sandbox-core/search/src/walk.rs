//! The entries that a search looks at.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use globset::{Glob, GlobSet};
use ignore::{DirEntry, WalkBuilder};

use crate::{Answer, Query};

/// A directory to search, or a single file.
pub(crate) struct Root {
    pub(crate) path: PathBuf,
    pub(crate) is_directory: bool,
}

impl Root {
    /// Fails unless the root can be read. Beneath it, what is shut to the user is passed over.
    pub(crate) fn open(query: &Query) -> Result<Self, Answer> {
        let open = || {
            let path = Path::new(OsStr::from_bytes(&query.root)).canonicalize()?;
            let is_directory = query.grep.is_none() || !path.is_file();
            if is_directory {
                path.read_dir()?;
            } else {
                std::fs::File::open(&path)?;
            }
            io::Result::Ok(Self { path, is_directory })
        };
        open().map_err(|error| Answer::Failed(Vec::new(), error.raw_os_error()))
    }

    /// Walks depth first, in name order, following no link. A hidden name is taken in if one of
    /// `globs` spells out its dot, and nothing is unless `wanted` agrees.
    pub(crate) fn walk<'a>(
        &'a self,
        query: &Query,
        globs: &[String],
        max_depth: Option<usize>,
        wanted: impl Fn(&DirEntry) -> bool + Send + Sync + 'static,
    ) -> impl Iterator<Item = Result<DirEntry, Answer>> + Send + 'a {
        let (spelled, hidden, ignored) = (dotted_names(globs), query.hidden, query.ignored);
        let is_shown = move |name: &OsStr| match name.as_bytes() {
            b".git" if !ignored => spelled.is_match(name),
            [b'.', ..] => hidden || spelled.is_match(name),
            _ => true,
        };
        let mut walk = WalkBuilder::new(&self.path);
        walk.standard_filters(!ignored).hidden(false).git_global(false);
        // Only a repository says where the rules of outer directories stop applying.
        walk.require_git(self.path.ancestors().any(|it| it.join(".git").exists()));
        // Siblings' paths sort as their names do, and need not be taken apart for it.
        walk.max_depth(max_depth).sort_by_file_path(|a, b| a.as_os_str().cmp(b.as_os_str()));
        walk.filter_entry(move |entry| {
            let is_kernel_view = matches!(entry.path().as_os_str().as_bytes(), b"/proc" | b"/sys");
            is_shown(entry.file_name()) && !is_kernel_view && wanted(entry)
        });
        walk.build().filter_map(|entry| match entry {
            Ok(entry) => (entry.depth() > 0 || !self.is_directory).then_some(Ok(entry)),
            // Without a cause from the kernel, it is a line of an ignore file that git skips too.
            Err(error) => {
                let path = if let ignore::Error::WithPath { path, .. } = &error {
                    path
                } else {
                    &self.path
                };
                self.excuse(path, error.io_error()?).err().map(Err)
            }
        })
    }

    /// Passes over what has gone or is shut to the user.
    pub(crate) fn excuse(&self, path: &Path, error: &io::Error) -> Result<(), Answer> {
        match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied => Ok(()),
            _ => {
                let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref());
                let errno = cause.unwrap_or(error).raw_os_error();
                Err(Answer::Failed(self.beneath(path).as_os_str().as_bytes().into(), errno))
            }
        }
    }

    /// The path to report: from the root, or the file's own name.
    pub(crate) fn name(&self, entry: &DirEntry) -> Vec<u8> {
        let path = self.beneath(entry.path()).as_os_str();
        if self.is_directory { path } else { entry.file_name() }.as_bytes().into()
    }

    pub(crate) fn beneath<'a>(&self, path: &'a Path) -> &'a Path {
        within(path, &self.path).unwrap_or(path)
    }
}

/// Like [`Path::strip_prefix`] at a fraction of its cost, for paths in their plainest form.
pub(crate) fn within<'a>(path: &'a Path, directory: &Path) -> Option<&'a Path> {
    let directory = directory.as_os_str().as_bytes();
    match path
        .as_os_str()
        .as_bytes()
        .strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory))?
    {
        [b'/', rest @ ..] | rest @ [] => Some(Path::new(OsStr::from_bytes(rest))),
        _ => None,
    }
}

/// The components of `globs` that start with a dot.
fn dotted_names(globs: &[String]) -> GlobSet {
    let components = globs.iter().filter(|glob| !glob.starts_with('!'));
    let components = components.flat_map(|glob| glob.split('/'));
    // Those in braces count too: `{.env,.github}`.
    let names = components.flat_map(|name| match name.strip_prefix('{') {
        Some(choices) => choices.split([',', '}']).collect(),
        None => vec![name],
    });
    let mut set = GlobSet::builder();
    for glob in names.filter(|name| name.starts_with('.')).flat_map(Glob::new) {
        set.add(glob);
    }
    set.build().unwrap_or_default()
}

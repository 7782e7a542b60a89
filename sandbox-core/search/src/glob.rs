//! Finds paths by their names.

use std::path::PathBuf;

use globset::{GlobBuilder, GlobSet};

use crate::walk::{Root, within};
use crate::{Answer, Query};

pub(crate) fn run(query: &Query, give: &mut dyn FnMut(Answer)) -> Result<(), Answer> {
    let pattern = query.pattern.trim_start_matches("./");
    if pattern.is_empty() || pattern.starts_with('/') || pattern.split('/').any(|it| it == "..") {
        let reason = "it must be a path beneath the directory that is searched";
        return Err(Answer::BadPattern(reason.into()));
    }
    let only_directories = pattern.ends_with('/');
    let pattern = pattern.trim_end_matches('/');
    let glob = GlobBuilder::new(pattern).literal_separator(true).empty_alternates(true).build();
    // Unlike a single matcher, a set reports a glob that is too large and does not panic.
    let matcher = glob.and_then(|glob| GlobSet::builder().add(glob).build());
    let matcher = matcher.map_err(|error| Answer::BadPattern(error.to_string()))?;

    let root = Root::open(query)?;
    let max_depth = (!pattern.contains("**")).then(|| pattern.split('/').count());
    // Nothing that strays from the pattern's plain first components can match.
    let is_plain = |name: &&str| !name.contains(['*', '?', '[', '{', '\\']);
    let stem: PathBuf = root
        .path
        .iter()
        .chain(pattern.split('/').take_while(is_plain).map(AsRef::as_ref))
        .collect();
    let near = move |entry: &ignore::DirEntry| {
        within(entry.path(), &stem).or_else(|| within(&stem, entry.path())).is_some()
    };

    let mut room = query.limit;
    for entry in root.walk(query, &[pattern.into()], max_depth, near) {
        let entry = entry?;
        let fits = !only_directories || entry.file_type().is_some_and(|kind| kind.is_dir());
        if fits && matcher.is_match(root.beneath(entry.path())) {
            room = room.checked_sub(1).ok_or(Answer::Truncated)?;
            give(Answer::Found(root.name(&entry), None));
        }
    }
    Ok(())
}

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use super::*;

fn file(text: &str) -> State {
    State::File {
        mode: 0o644,
        size: text.len() as u64,
        digest: blake3::hash(text.as_bytes()).into(),
    }
}

fn write(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o644)).unwrap();
}

fn take(root: &Path, path: &str, old: State, new: State, content: impl Read) -> Verdict {
    Step { path: path.into(), old, new }.take(File::open(root).unwrap().as_fd(), content, true)
}

/// Each file of a directory, as `name=text`.
fn listing(root: &Path) -> Vec<String> {
    let show = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        format!("{}={}", entry.file_name().display(), fs::read_to_string(entry.path()).unwrap())
    };
    fs::read_dir(root).unwrap().map(show).collect()
}

/// Runs its function when it is read, and is then at its end.
struct Meanwhile<F>(F);

impl<F: FnMut()> Read for Meanwhile<F> {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        (self.0)();
        Ok(0)
    }
}

#[test]
fn a_file_that_is_not_as_expected_is_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let (root, path) = (root.path(), root.path().join("a"));
    write(&path, "old");
    assert_eq!(take(root, "a", file("odd"), file("new"), &b"new"[..]), Verdict::Stale);
    assert_eq!(take(root, "a", file("odd"), State::Absent, io::empty()), Verdict::Stale);
    assert_eq!(take(root, "a", State::Absent, file("new"), &b"new"[..]), Verdict::Stale);
    assert_eq!(take(root, "a", file("old"), file("new"), &b"ne"[..]), Verdict::Stale);
    assert_eq!(listing(root), ["a=old"]);

    let edited = Meanwhile(|| write(&path, "own")).chain(&b"new"[..]);
    assert_eq!(take(root, "a", file("old"), file("new"), edited), Verdict::Stale);
    assert_eq!(listing(root), ["a=own"]);

    let writer = File::options().append(true).open(&path).unwrap();
    assert_eq!(take(root, "a", file("own"), file("new"), &b"new"[..]), Verdict::Stale);
    assert_eq!(take(root, "a", file("own"), State::Absent, io::empty()), Verdict::Stale);
    assert_eq!(listing(root), ["a=own"]);
    drop(writer);
}

#[test]
fn a_draft_shows_only_once_it_is_finished_and_only_in_place_of_the_old() {
    let directory = tempfile::tempdir().unwrap();
    let (root, path) = (File::open(directory.path()).unwrap(), directory.path().join("a"));
    write(&path, "old");
    let step = Step { path: "a".into(), old: file("old"), new: file("new") };
    let [dropped, overtaken, kept, late] =
        [(); 4].map(|()| match step.begin(root.as_fd(), &b"new"[..], true) {
            Progress::Drafted(draft) => draft,
            Progress::Ended(verdict) => panic!("{verdict:?}"),
        });
    drop(dropped);
    assert_eq!(listing(directory.path()), ["a=old"]);

    write(&path, "own");
    assert_eq!(step.finish(root.as_fd(), overtaken), Verdict::Stale);
    assert_eq!(listing(directory.path()), ["a=own"]);

    write(&path, "old");
    for draft in [kept, late] {
        assert_eq!(step.finish(root.as_fd(), draft), Verdict::Done);
        assert_eq!(listing(directory.path()), ["a=new"]);
    }
}

#[test]
fn what_changes_after_the_first_check_is_put_back() {
    let root = tempfile::tempdir().unwrap();
    write(&root.path().join("a"), "own");
    let parent = Parent::open(File::open(root.path()).unwrap().as_fd(), b"").unwrap();
    assert!(!parent.remove(b"a", &file("old")).unwrap());
    assert_eq!(listing(root.path()), ["a=own"]);
}

#[test]
fn nothing_is_written_through_a_link_or_made_setuid() {
    let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let root = root.path();
    symlink(outside.path(), root.join("out")).unwrap();
    assert_eq!(take(root, "out/a", State::Absent, file("x"), &b"x"[..]), Verdict::Stale);
    assert_ne!(take(root, "../a", State::Absent, file("x"), &b"x"[..]), Verdict::Done);
    let (old, new) = (State::Directory(0o700), State::Directory(0o777));
    assert_eq!(take(root, "out", old, new, io::empty()), Verdict::Stale);
    assert_eq!(listing(outside.path()), [""; 0]);

    let setuid = State::File { mode: 0o6755, size: 0, digest: blake3::hash(b"").into() };
    assert_eq!(take(root, "a", State::Absent, setuid, io::empty()), Verdict::Done);
    assert_eq!(fs::metadata(root.join("a")).unwrap().mode() & 0o7777, 0o755);
}

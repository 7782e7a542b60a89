//! The task that watches a path with inotify.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sandfork_wire::{Change, Watched};

use crate::tree::{At, Error, as_path, join, write_record};

const INTEREST: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);

/// How many events may come between the halves of a rename. Past that, it is reported as a removal
/// and a creation.
const LOOK_AHEAD: usize = 1024;

struct Event {
    watch: i32,
    flags: ReadFlags,
    cookie: u32,
    name: Vec<u8>,
}

struct Watcher<W> {
    inotify: OwnedFd,
    root: PathBuf,
    /// For a single file, its name in the root. An editor saves by replacing the inode.
    only: Option<Vec<u8>>,
    recursive: bool,
    paths: Paths,
    queue: VecDeque<Event>,
    output: W,
}

/// The path from the root of each watched directory.
#[derive(Default)]
struct Paths {
    by_watch: BTreeMap<i32, Vec<u8>>,
    /// A directory and the one that replaces it share a path, until the old one's watch ends.
    by_path: BTreeSet<(Vec<u8>, i32)>,
}

impl Paths {
    fn get(&self, watch: i32) -> Option<&[u8]> {
        self.by_watch.get(&watch).map(Vec::as_slice)
    }

    /// Says whether the watch is new, or had another path.
    fn insert(&mut self, watch: i32, path: &[u8]) -> bool {
        if self.get(watch) == Some(path) {
            return false;
        }
        self.remove(watch);
        self.by_watch.insert(watch, path.to_vec());
        self.by_path.insert((path.to_vec(), watch));
        true
    }

    fn remove(&mut self, watch: i32) {
        if let Some(path) = self.by_watch.remove(&watch) {
            self.by_path.remove(&(path, watch));
        }
    }

    /// Those at and beneath `top`, which is not the root.
    fn within(&self, top: &[u8]) -> Vec<(Vec<u8>, i32)> {
        let bound = |suffix: &[u8]| ([top, suffix].concat(), i32::MIN);
        // Names such as `top.old` sort between the two. The byte after `/` is `0`.
        let at = self.by_path.range(bound(b"")..bound(b"\0"));
        let beneath = self.by_path.range(bound(b"/")..bound(b"0"));
        at.chain(beneath).cloned().collect()
    }
}

/// Runs until the directory goes or the task's input ends, as it does in a clone of the sandbox.
pub(super) fn run(path: &Path, recursive: bool, output: impl Write) -> Result<(), Error> {
    let mut root = path.canonicalize().at("")?;
    let only = root.file_name().filter(|_| !root.is_dir()).map(|name| name.as_bytes().to_vec());
    if only.is_some() {
        root.pop();
    }
    let inotify = inotify::init(CreateFlags::NONBLOCK).at("")?;
    let mut paths = Paths::default();
    paths.insert(inotify::add_watch(&inotify, &root, INTEREST).at("")?, b"");
    let recursive = recursive && only.is_none();
    let queue = VecDeque::new();
    let mut watcher = Watcher { inotify, root, only, recursive, paths, queue, output };
    watcher.cover(b"", false)?;
    write_record(&mut watcher.output, &()).at("")?;

    while watcher.wait().at("")? {
        while let Some(event) = watcher.queue.pop_front() {
            if !watcher.handle(&event)? {
                return Ok(());
            }
        }
    }
    Ok(())
}

impl<W: Write> Watcher<W> {
    /// Says whether anyone still listens.
    fn wait(&mut self) -> io::Result<bool> {
        self.output.flush()?;
        let input = PollFd::from_borrowed_fd(rustix::stdio::stdin(), PollFlags::IN);
        let mut fds = [input, PollFd::new(&self.inotify, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None))?;
        let listens = fds[0].revents().is_empty();
        self.fetch().map(|()| listens)
    }

    /// Takes at least [`LOOK_AHEAD`] events, if there are so many.
    fn fetch(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while self.queue.len() < LOOK_AHEAD || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(Errno::AGAIN) => break,
                event => event?,
            };
            let name = event.file_name().map_or(Vec::new(), |name| name.to_bytes().into());
            let (watch, flags, cookie) = (event.wd(), event.events(), event.cookie());
            self.queue.push_back(Event { watch, flags, cookie, name });
        }
        Ok(())
    }

    /// Says whether the root is still there.
    fn handle(&mut self, event: &Event) -> Result<bool, Error> {
        let has = |flags| event.flags.intersects(flags);
        if has(ReadFlags::QUEUE_OVERFLOW) {
            // The report comes second, so that whoever then looks afresh misses nothing.
            let there = self.renew()?;
            return self.report(Change::Overflow, b"", self.only.is_none()).map(|()| there);
        }
        let Some(directory) = self.paths.get(event.watch) else { return Ok(true) };
        let is_directory = has(ReadFlags::ISDIR);
        if event.name.is_empty() {
            // Any other directory is reported by its parent.
            let is_root = directory.is_empty();
            if is_root && has(ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF | ReadFlags::UNMOUNT) {
                return self.report(Change::Removed, b"", self.only.is_none()).map(|()| false);
            }
            if has(ReadFlags::IGNORED) {
                self.paths.remove(event.watch);
            }
            return Ok(true);
        }
        if self.only.as_ref().is_some_and(|only| *only != event.name) {
            return Ok(true);
        }

        let mut path = join(directory, &event.name);
        let change = if has(ReadFlags::MOVED_FROM) {
            let to = self.destination(event).at(&path)?;
            if is_directory {
                self.moved(&path, to.as_deref());
            }
            to.map_or(Change::Removed, |to| Change::Renamed {
                from: std::mem::replace(&mut path, to),
            })
        } else if has(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            Change::Created
        } else if has(ReadFlags::DELETE) {
            Change::Removed
        } else if has(ReadFlags::ATTRIB) {
            Change::Attributes
        } else {
            Change::Modified
        };
        let appeared = matches!(change, Change::Created | Change::Renamed { .. });
        self.report(change, if self.only.is_some() { b"" } else { &path }, is_directory)?;
        // After a rename too: it may have moved before it could be watched under its first name.
        if appeared && is_directory {
            self.cover(&path, true)?;
        }
        Ok(true)
    }

    /// Takes the second half of a rename out of the queue, if that is within the watch.
    fn destination(&mut self, first: &Event) -> io::Result<Option<Vec<u8>>> {
        let find = |queue: &VecDeque<Event>| {
            queue.iter().take(LOOK_AHEAD).position(|event| event.cookie == first.cookie)
        };
        if self.only.is_some() {
            return Ok(None);
        }
        if find(&self.queue).is_none() {
            // The kernel queues both halves under the directory's lock, and listing it takes that.
            let _ = self.list(&self.paths.by_watch[&first.watch]).map(|mut entries| entries.next());
            self.fetch()?;
        }
        let second = find(&self.queue).and_then(|index| self.queue.remove(index));
        Ok(second.and_then(|second| Some(join(self.paths.get(second.watch)?, &second.name))))
    }

    /// Follows a directory to its new path, or lets go of it.
    fn moved(&mut self, from: &[u8], to: Option<&[u8]>) {
        for (path, watch) in self.paths.within(from) {
            if let Some(to) = to {
                self.paths.insert(watch, &[to, &path[from.len()..]].concat());
            } else {
                self.paths.remove(watch);
                // It fails only for a directory that has gone altogether.
                let _ = inotify::remove_watch(&self.inotify, watch);
            }
        }
    }

    /// Catches up with directories after events were lost. Says whether the root is still there.
    fn renew(&mut self) -> Result<bool, Error> {
        let stale = std::mem::take(&mut self.paths).by_watch;
        let root = inotify::add_watch(&self.inotify, &self.root, INTEREST).ok();
        let Some(root) = root.filter(|root| stale.contains_key(root)) else { return Ok(false) };
        self.paths.insert(root, b"");
        self.cover(b"", false)?;
        for watch in stale.keys().filter(|watch| !self.paths.by_watch.contains_key(watch)) {
            // It fails only for a directory that has gone altogether.
            let _ = inotify::remove_watch(&self.inotify, *watch);
        }
        Ok(true)
    }

    /// Watches the directories at and beneath `top`. Each is listed after its watch has begun, so
    /// no entry escapes both; `announce` reports the entries of those that were not watched yet.
    fn cover(&mut self, top: &[u8], announce: bool) -> Result<(), Error> {
        let mut pending = Vec::from_iter(self.recursive.then(|| top.to_vec()));
        while let Some(path) = pending.pop() {
            let watch = inotify::add_watch(&self.inotify, self.root.join(as_path(&path)), INTEREST);
            let Some(watch) = in_reach(watch.map_err(io::Error::from)).at(&path)? else { continue };
            let is_new = self.paths.insert(watch, &path);
            for entry in in_reach(self.list(&path)).at(&path)?.into_iter().flatten() {
                let Some(entry) = in_reach(entry).at(&path)? else { break };
                let child = join(&path, entry.file_name().as_bytes());
                let is_directory = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if announce && is_new {
                    self.report(Change::Created, &child, is_directory)?;
                }
                pending.extend(is_directory.then_some(child));
            }
        }
        Ok(())
    }

    fn list(&self, path: &[u8]) -> io::Result<fs::ReadDir> {
        self.root.join(as_path(path)).read_dir()
    }

    fn report(&mut self, change: Change, path: &[u8], is_directory: bool) -> Result<(), Error> {
        write_record(&mut self.output, &Watched { change, path: path.into(), is_directory }).at("")
    }
}

/// `None` for a directory that has gone since it was seen, or is shut to the user.
fn in_reach<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
    match result {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subtree_has_its_own_watches_and_no_others() {
        let mut paths = Paths::default();
        for (watch, path) in (1..).zip(["", "a", "a.old", "a/b", "a/b/c", "a0", "ab", "a"]) {
            assert!(paths.insert(watch, path.as_bytes()));
        }
        let within_a = |paths: &Paths| Vec::from_iter(paths.within(b"a").iter().map(|it| it.1));
        assert_eq!(within_a(&paths), [2, 8, 4, 5]);

        assert!(!paths.insert(4, b"a/b"));
        assert!(paths.insert(5, b"c"));
        paths.remove(2);
        assert_eq!(within_a(&paths), [8, 4]);
    }
}

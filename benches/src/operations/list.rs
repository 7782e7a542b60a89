//! The operations. In a method, N is the size in the row's name.

use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sandfork::blocking::{Sandbox, snapshot, template};
use sandfork::build::{Event, TemplateBuilder};
use sandfork::network::Restriction;
use sandfork::{FileKind, State, TerminalSize};
use serde_json::Value;

use super::scene::Scene;
use super::{Operation, Peer};
use crate::Options;
use crate::host::settle;
use crate::ours::{Subject, TRUE, answered, run};
use crate::sampling::{at_once, timed};

/// Sizes, and the script that makes an input of each.
type Input = ([&'static [u32]; 2], &'static str);

const NOTHING: Input = ([&[], &[]], "");
const A_FILE: Input = ([&[], &[]], "echo one > file");
const FILES: Input = ([&[100, 10_000], &[10, 100]], FILL);
const CHANGES: Input = ([&[10, 1000], &[2, 20]], FILL);
const KIB: Input = ([&[1, 1024], &[1, 64]], RANDOM);
const SAVED_KIB: Input = ([&[1024, 16_384], &[32, 320]], RANDOM);
const DIRECTORIES: Input = ([&[10, 1000], &[2, 20]], "mkdir tree; cd tree; mkdir $(seq $n)");
const PROCESSES: Input =
    ([&[10, 200], &[2, 20]], "for i in $(seq $n); do sleep 9999999 > /dev/null 2>&1 & done");
const A_SERVER: Input = ([&[], &[]], "echo one > file; /bin/busybox httpd -p 127.0.0.1:8080");
const CALLERS: Input = ([&[4, 64], &[4, 64]], "");
const SANDBOXES: Input = ([&[4, 64], &[2, 20]], "");
const CROWD: Input = ([&[10, 1000], &[2, 20]], "");
const RULES: Input = ([&[10, 1000], &[10, 100]], "");
const SNAPSHOTS: Input = ([&[10, 1000], &[]], "");
const TEMPLATES: Input = ([&[10, 100], &[]], "");
const STEPS: Input = ([&[2, 20], &[2, 20]], "");

/// Makes N files in one directory, or adds a line to each.
const FILL: &str =
    "mkdir -p tree; i=0; while [ $i -lt $n ]; do echo file $i >> tree/$i.txt; i=$((i + 1)); done";
const RANDOM: &str = "head -c $((n * 1024)) /dev/urandom > file";
const LINE_EACH: &str = "test $(wc -l < out) = $n";
const SAVED: &str = "benchmark";
const SIGTERM: i32 = 15;

const COPY: Peer = Peer {
    before: "rm -rf copy",
    command: "cp -r --reflink=never tree copy",
    check: "test $(ls copy | wc -l) = $n",
};
const COMMIT_AND_CHANGE: &str = "test -d .git && exit
    git init -q; git add tree; git -c user.name=A -c user.email=a@example.org commit -qm Files
    for file in tree/*; do echo more >> $file; done";

pub const OPERATIONS: &[Operation] = &[
    op("stat", "of a file", A_FILE, |s| {
        checked(|| s.sandbox.files().stat("file"), |it| it.size == 4)
    }),
    op("list", "a directory of N files; the peer is `ls -ln`", FILES, |s| {
        checked(|| s.sandbox.files().list("tree"), |it| it.len() == s.size)
    })
    .beside("", "ls -ln tree", "test $(grep -c txt out) = $n"),
    op("mkdir", "one directory", NOTHING, |s| {
        let files = s.sandbox.files();
        checked(|| files.mkdir("new"), |()| files.remove("new").is_ok())
    }),
    op("remove", "one file", NOTHING, |s| {
        let files = s.sandbox.files();
        files.write("file", "one")?;
        checked(|| files.remove("file"), |()| is_gone(&s.sandbox, "file"))
    }),
    op("remove-all", "a directory of N files; the peer is `rm -r`", FILES, |s| {
        s.inside(FILL)?;
        checked(|| s.sandbox.files().remove_all("tree"), |()| is_gone(&s.sandbox, "tree"))
    })
    .beside(FILL, "rm -r tree", "test ! -e tree"),
    op("rename", "one file", A_FILE, |s| {
        let files = s.sandbox.files();
        checked(|| files.rename("file", "new"), |()| files.rename("new", "file").is_ok())
    }),
    op("symlink", "one link", NOTHING, |s| {
        let files = s.sandbox.files();
        let is_link = || files.lstat("link").is_ok_and(|it| it.kind == FileKind::Symlink);
        checked(|| files.symlink("file", "link"), |()| is_link() && files.remove("link").is_ok())
    }),
    op("chmod", "one file", A_FILE, |s| {
        let files = s.sandbox.files();
        let mode = (files.stat("file")?.mode & 0o777) ^ 0o100;
        let is_set = || files.stat("file").is_ok_and(|it| it.mode & 0o777 == mode);
        checked(|| files.chmod("file", mode), |()| is_set())
    }),
    op("xattr", "set an extended attribute, and read it", A_FILE, |s| {
        let files = s.sandbox.files();
        let set = || files.set_xattr("file", "user.a", Some(b"b"));
        let unset = || files.set_xattr("file", "user.a", None);
        checked(|| set().and_then(|()| files.xattrs("file")), |it| it.len() == 1 && unset().is_ok())
    }),
    op("read", "a whole file of N KiB", KIB, |s| {
        checked(|| s.sandbox.files().read("file"), |it| it.len() == s.size << 10)
    }),
    op("write", "a new file of N KiB", KIB, |s| {
        let (files, bytes) = (s.sandbox.files(), vec![b'x'; s.size << 10]);
        files.remove("file")?;
        checked(|| files.write("file", &bytes), |()| has_file(&s.sandbox, s.size))
    }),
    op("download", "a directory of N files; the peer is `cp -r`", FILES, |s| {
        s.host.run(COPY.before)?;
        let download = || s.sandbox.files().download("tree", s.host.path("copy"));
        checked(download, |()| s.host.count("copy").is_ok_and(|count| count == s.size))
    })
    .beside(COPY.before, COPY.command, COPY.check),
    op("watch", "watch N directories, make another, and get its event", DIRECTORIES, |s| {
        let files = s.sandbox.files();
        settle()?;
        let first_event = || {
            let watcher = files.watch("tree").recursive(true).run()?;
            files.mkdir("tree/1/new")?;
            watcher.next().map(|event| (event, watcher))
        };
        checked(first_event, |(event, _)| {
            event.as_ref().is_some_and(|it| it.path.ends_with("1/new"))
                && files.remove("tree/1/new").is_ok()
        })
    }),
    op("glob", "match all of N files; the peer is `find`", FILES, |s| {
        let glob = s.sandbox.files().glob("**/*.txt").path("tree").limit(s.size + 1);
        checked(|| glob.run(), |it| it.items.len() == s.size)
    })
    .beside("", "find tree -name *.txt", LINE_EACH),
    op("grep", "find one line in N files; the peer is ripgrep", FILES, |s| {
        checked(|| s.sandbox.files().grep(r"file.7\b").path("tree").run(), |it| it.items.len() == 1)
    })
    .beside("", r"rg file.7\b tree", "test $(wc -l < out) = 1"),
    op("spawn", "spawn `true`, and wait for it", NOTHING, |s| {
        checked(|| s.sandbox.exec([TRUE]).spawn_blocking()?.wait(), |it| it.success())
    })
    .beside("", TRUE, ""),
    op("stdin", "N KiB to a running `cat` and back, 32 at a time", KIB, stdin),
    op("terminal", "run `echo` in a terminal", NOTHING, |s| {
        let echo = s.sandbox.exec(["/bin/echo", "a"]).pty(TerminalSize { rows: 24, columns: 80 });
        checked(|| echo.run(), |it| it.stdout == b"a\r\n")
    }),
    op("processes", "list N processes", PROCESSES, |s| {
        checked(|| s.sandbox.processes(), |it| it.len() >= s.size)
    }),
    op("attach", "to a running `cat`", NOTHING, |s| {
        let pid = s.sandbox.exec(["/bin/cat"]).spawn_blocking()?.pid();
        let attach = || s.sandbox.attach(pid);
        checked(attach, |it| it.close_stdin().and_then(|()| it.wait()).is_ok_and(|it| it.success()))
    }),
    op("signal", "SIGTERM to a running `cat`, until it has ended", NOTHING, |s| {
        let cat = s.sandbox.exec(["/bin/cat"]).spawn_blocking()?;
        settle()?;
        checked(|| cat.signal(SIGTERM).and_then(|()| cat.wait()), |it| it.signal == Some(SIGTERM))
    }),
    op(
        "diff",
        "N files changed since a snapshot; the peer is `git diff --name-status`",
        CHANGES,
        |s| {
            let before = changed_since(s)?;
            checked(|| s.sandbox.diff().since(&before).run(), |it| it.len() == s.size)
        },
    )
    .beside(COMMIT_AND_CHANGE, "git diff --name-status", LINE_EACH),
    op("patch", "the same as a patch; the peer is `git diff`", CHANGES, |s| {
        let before = changed_since(s)?;
        let count = |patch: &[u8]| String::from_utf8_lossy(patch).matches("diff --git").count();
        checked(|| s.sandbox.diff().since(&before).patch().run(), |it| count(it) == s.size)
    })
    .beside(COMMIT_AND_CHANGE, "git diff", "test $(grep -c ^diff out) = $n"),
    op(
        "apply",
        "N changed files of a `copy` mount to the host; the peer is `cp -r`",
        CHANGES,
        |s| {
            s.inside(FILL)?;
            settle()?;
            checked(|| s.sandbox.apply().run(), |it| it.applied.len() == s.size && agree(s))
        },
    )
    .beside(COPY.before, COPY.command, COPY.check)
    .starting(Scene::with_copy),
    op("pull", "the same from the host; the peer is `cp -r`", CHANGES, |s| {
        s.sandbox.apply().run()?;
        s.host.run(FILL)?;
        settle()?;
        checked(|| s.sandbox.pull().run(), |it| it.applied.len() == s.size && agree(s))
    })
    .beside(COPY.before, COPY.command, COPY.check)
    .starting(Scene::with_copy),
    op("keep-unapplied", "N new files of a `copy` mount to an archive, flushed", CHANGES, |s| {
        let keep = || s.sandbox.keep_unapplied()?.context("nothing was kept");
        checked(keep, |path| {
            // Each file has a header and one block.
            path.metadata().is_ok_and(|it| it.len() >> 10 >= s.size as u64)
                && std::fs::remove_file(path).is_ok()
        })
    })
    .starting(Scene::with_copy),
    op("fork-many", "N forks after a write, then `true` in each in turn", SANDBOXES, |s| {
        s.inside("echo changed >> file")?;
        settle()?;
        let forks = || s.sandbox.fork_many(s.size)?.into_iter().map(answered).collect();
        checked::<Vec<_>, anyhow::Error>(forks, |it| it.len() == s.size)
    }),
    op("pause", "pause N processes, resume them, then `true`", PROCESSES, |s| {
        settle()?;
        let there_and_back = || {
            let state = s.sandbox.pause().map(|()| s.sandbox.state())?;
            s.sandbox.resume()?;
            run(&s.sandbox, &[TRUE]).map(|()| state)
        };
        checked(there_and_back, |state| *state == State::Paused)
    }),
    op("metrics", "of a sandbox with N processes", PROCESSES, |s| {
        let counts_all = |count: u32| count as usize >= s.size;
        checked(|| s.sandbox.metrics(), |it| it.processes.is_some_and(counts_all))
    }),
    op("save", "a new sandbox's snapshot with N KiB written, flushed", SAVED_KIB, |s| {
        let sandbox = s.another(RANDOM)?;
        let snapshot = sandbox.snapshot()?;
        settle()?;
        checked(|| snapshot.save(SAVED).run(), |it| it.bytes >> 10 >= s.size as u64)
    }),
    op("export", "the files of a saved snapshot with N KiB written", SAVED_KIB, |s| {
        save_once(s, true)?;
        s.host.run("rm -f parcel")?;
        let export = snapshot::export(SAVED, s.host.path("parcel")).files_only(true);
        let len = || s.host.path("parcel").metadata().map(|it| it.len());
        checked(|| export.run(), |()| len().is_ok_and(|len| len >> 10 >= s.size as u64))
    }),
    op("import", "that file, into a store that lacks its changes", SAVED_KIB, |s| {
        save_once(s, true)?;
        if s.is_first {
            snapshot::export(SAVED, s.host.path("parcel")).files_only(true).run()?;
        }
        snapshot::remove(SAVED)?;
        let import = snapshot::import(s.host.path("parcel"));
        checked(|| import.run(), |it| it.problem.is_none() && it.bytes >> 10 >= s.size as u64)
    }),
    op(
        "create-saved",
        "create from a saved snapshot with N KiB written, then `true`",
        SAVED_KIB,
        |s| {
            save_once(s, false)?;
            let saved = Subject { template: format!("snapshot:{SAVED}"), ..s.subject.clone() };
            settle()?;
            checked(|| saved.start(), |it| has_file(it, s.size))
        },
    ),
    op("allow", "one more name beside N; nothing is sent", RULES, |s| {
        let network = s.sandbox.network();
        if s.is_first {
            (0..s.size).try_for_each(|number| network.allow(format!("{number}.test")))?;
        }
        checked(|| network.allow("new.test"), |()| matches!(network.remove("new.test"), Ok(true)))
    }),
    op("restrict", "block all but N names; nothing is sent", RULES, |s| {
        let network = s.sandbox.network();
        if s.is_first {
            network.allow("0.test")?;
        }
        let except = (0..s.size).map(|number| format!("{number}.test")).collect();
        let restriction = Restriction { block: vec!["*".into()], except };
        let opens_nothing = || network.rules().is_ok_and(|it| it.allow == ["0.test"]);
        checked(|| network.restrict(&restriction), |()| opens_nothing())
    }),
    op("expose", "a web server's port, and fetch a file through it", A_SERVER, |s| {
        let (network, mut reply) = (s.sandbox.network(), String::new());
        network.unexpose(8080)?;
        let fetch = || {
            let mut stream = TcpStream::connect(("127.0.0.1", network.expose(8080)?))?;
            stream.write_all(b"GET /file HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut reply)?;
            anyhow::Ok(reply)
        };
        checked(fetch, |reply| reply.ends_with("one\n"))
    }),
    op("run-code", "print N KiB in a warm interpreter, on `host`", KIB, |s| {
        let code = s.sandbox.run_code(format!("print('x' * {})", (s.size << 10) - 1));
        checked(|| code.run(), |it| it.stdout.len() == s.size << 10)
    })
    .starting(Scene::with_python),
    op("build-cached", "a template of N steps, all in the cache", STEPS, |s| {
        let (steps, hits) = steps(s);
        checked(|| steps.build_blocking(), |_| s.is_first || hits() >= s.size)
    }),
    op("build", "a template of N steps that each write a file, with no cache", STEPS, |s| {
        let (steps, hits) = steps(s);
        let has_last_file = |name: &str| {
            let built = Subject { template: name.into(), pool: Some(0), ..s.subject.clone() };
            built.start().is_ok_and(|it| it.files().stat(format!("/{}", s.size - 1)).is_ok())
        };
        settle()?;
        let build = || steps.no_cache(true).build_blocking();
        checked(build, |it| hits() == 0 && has_last_file(it.name()))
    })
    .namespace_only(),
    op("close", "a sandbox that has written N files", FILES, |s| {
        let sandbox = s.another(FILL)?;
        settle()?;
        let close = || {
            sandbox.close();
            anyhow::Ok(())
        };
        checked(close, |()| run(&sandbox, &[TRUE]).is_err())
    }),
    op("callers", "`true` from N threads at once on one sandbox, until the last", CALLERS, |s| {
        Ok(at_once(s.size.try_into()?, || run(&s.sandbox, &[TRUE]))?.0)
    }),
    op("callers-apart", "the same on N sandboxes", SANDBOXES, |s| {
        start_others(s)?;
        let others = std::sync::Mutex::new(s.others.iter());
        let next = || others.lock().ok().and_then(|mut it| it.next()).context("none is left");
        settle()?;
        Ok(at_once(s.size.try_into()?, || run(next()?, &[TRUE]))?.0)
    }),
    op("create-among", "create from a full pool, then `true`, with N others alive", CROWD, |s| {
        start_others(s)?;
        settle()?;
        checked(|| s.subject.start(), |it| it.state() == State::Running)
    }),
    op("exec-among", "`true` in a running sandbox, with N others alive", CROWD, |s| {
        start_others(s)?;
        checked(|| s.sandbox.exec([TRUE]).run(), |it| it.exit_code == Some(0))
    }),
    op("sandboxes", "list the live sandboxes, with N others alive", CROWD, |s| {
        start_others(s)?;
        checked(sandfork::sandboxes, |it| it.len() > s.size)
    }),
    op("store-saved", "list N saved snapshots", SNAPSHOTS, |s| {
        save_many(s)?;
        checked(snapshot::list, |it| it.len() == s.size)
    })
    .namespace_only(),
    op("store-remove", "remove a saved snapshot from beside N others", SNAPSHOTS, |s| {
        save_many(s)?;
        s.another("echo one > file")?.snapshot()?.save(SAVED).run()?;
        settle()?;
        checked(|| snapshot::remove(SAVED), |_| snapshot::list().is_ok_and(|it| it.len() == s.size))
    })
    .namespace_only(),
    op("store-templates", "list N templates", TEMPLATES, |s| {
        name_many(s)?;
        checked(template::list, |it| it.len() == s.size)
    })
    .namespace_only(),
    op("store-gc", "free an unnamed template from beside N named ones", TEMPLATES, |s| {
        name_many(s)?;
        busybox(s).label("number", "none").build_blocking()?;
        let keeps_named = || template::list().is_ok_and(|it| it.len() == s.size);
        checked(template::gc, |it| it.entries > 0 && keeps_named())
    })
    .namespace_only(),
    op("doctor", "a whole `sandfork doctor`", NOTHING, |s| {
        let mut doctor = Command::new(s.assets.join("sandfork"));
        doctor.args(["doctor", "--json"]);
        let works = |check: &Value| check["name"] == "namespace backend" && check["ok"] == true;
        settle()?;
        checked(
            || doctor.output(),
            |output| {
                serde_json::from_slice::<Vec<Value>>(&output.stdout)
                    .is_ok_and(|it| it.iter().any(works))
            },
        )
    })
    .namespace_only(),
];

const fn op(
    name: &'static str,
    method: &'static str,
    (sizes, input): Input,
    sample: fn(&mut Scene) -> Result<Duration>,
) -> Operation {
    Operation {
        name,
        method,
        sizes,
        input,
        sample,
        peer: None,
        start: Scene::new,
        on_microvm: true,
    }
}

impl Operation {
    const fn beside(
        self,
        before: &'static str,
        command: &'static str,
        check: &'static str,
    ) -> Self {
        Self { peer: Some(Peer { before, command, check }), ..self }
    }

    const fn starting(self, start: fn(&Options) -> Result<Scene>) -> Self {
        Self { start, ..self }
    }

    const fn namespace_only(self) -> Self {
        Self { on_microvm: false, ..self }
    }
}

/// Times `call`, and then checks what it returned.
pub fn checked<T: Debug, E: Into<anyhow::Error>>(
    call: impl FnOnce() -> Result<T, E>,
    is_right: impl FnOnce(&T) -> bool,
) -> Result<Duration> {
    let (elapsed, result) = timed(|| call().map_err(Into::into))?;
    ensure!(is_right(&result), "a wrong result: {:.300}", format!("{result:?}"));
    Ok(elapsed)
}

fn is_gone(sandbox: &Sandbox, path: &str) -> bool {
    matches!(sandbox.files().exists(path), Ok(false))
}

fn has_file(sandbox: &Sandbox, kib: usize) -> bool {
    sandbox.files().stat("file").is_ok_and(|it| it.size == (kib as u64) << 10)
}

/// Whether the host and the sandbox have the same first file.
fn agree(scene: &Scene) -> bool {
    let inside = scene.sandbox.files().read("tree/0.txt").ok();
    inside.is_some() && inside == std::fs::read(scene.host.path("tree/0.txt")).ok()
}

/// A new snapshot, since which every file has changed.
fn changed_since(scene: &Scene) -> Result<sandfork::Snapshot> {
    let before = scene.sandbox.snapshot()?;
    scene.inside(FILL)?;
    settle().map(|()| before)
}

fn start_others(scene: &mut Scene) -> Result<()> {
    if scene.is_first {
        scene.others = (0..scene.size).map(|_| scene.subject.start()).collect::<Result<_>>()?;
        settle()?;
    }
    Ok(())
}

fn save_once(scene: &Scene, files_only: bool) -> Result<()> {
    if scene.is_first {
        scene.sandbox.snapshot()?.save(SAVED).files_only(files_only).run()?;
    }
    Ok(())
}

/// One snapshot under N names, each of which has its own record.
fn save_many(scene: &Scene) -> Result<()> {
    if scene.is_first {
        let snapshot = scene.sandbox.snapshot()?;
        for number in 0..scene.size {
            snapshot.save(format!("{SAVED}-{number}")).run()?;
        }
    }
    Ok(())
}

fn busybox(scene: &Scene) -> TemplateBuilder {
    let base = format!("dir:{}", scene.assets.join("busybox").display());
    // A cached build starts no sandbox, so either backend may fill the cache.
    TemplateBuilder::from_template(base).sandbox(|it| it.backend_named("namespace"))
}

/// A build of N steps, and what counts those that it took from the cache.
fn steps(scene: &Scene) -> (TemplateBuilder, impl Fn() -> usize + use<>) {
    let steps = (0..scene.size).fold(busybox(scene), |it, step| it.run(format!("echo > /{step}")));
    let (sender, events) = std::sync::mpsc::channel();
    let steps = steps.progress(move |event| drop(sender.send(event)));
    (steps, move || events.try_iter().filter(|event| matches!(event, Event::Cached)).count())
}

/// N templates that differ in a label.
fn name_many(scene: &Scene) -> Result<()> {
    if scene.is_first {
        for number in 0..scene.size {
            let labeled = busybox(scene).label("number", number.to_string());
            labeled.name(format!("template-{number}")).build_blocking()?;
        }
    }
    Ok(())
}

fn stdin(scene: &mut Scene) -> Result<Duration> {
    let cat = scene.sandbox.exec(["/bin/cat"]).spawn_blocking()?;
    let output = cat.stdout();
    let echo = |piece: &[u8]| {
        cat.write(piece)?;
        let mut back = Vec::new();
        while back.len() < piece.len() {
            back.extend(output.read()?.context("`cat` has ended")?.data);
        }
        ensure!(back == piece, "other bytes came back");
        Ok(())
    };
    echo(b"started")?;
    let bytes = vec![b'x'; scene.size << 10];
    let (elapsed, ()) = timed(|| bytes.chunks(32 << 10).try_for_each(echo))?;
    cat.close_stdin()?;
    cat.wait()?.check()?;
    Ok(elapsed)
}

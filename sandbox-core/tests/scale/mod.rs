//! What long histories and many sandboxes take from the embedding process, and give back.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandfork::blocking::Sandbox;

use super::{builder, descendants, entries, eventually, home, scratch_entries, settle, warm_up};

pub fn limit_descriptors(count: u64) {
    setrlimit(Resource::Nofile, Rlimit { current: Some(count), ..getrlimit(Resource::Nofile) })
        .unwrap();
}

fn sh(sandbox: &Sandbox, script: &str) -> String {
    sandbox.shell(script).run().unwrap().check().unwrap().text().trim().into()
}

pub fn a_long_history_stays_shallow() {
    const STEPS: usize = 60;
    let sandbox = builder().pool(0).create().unwrap();
    limit_descriptors(64);
    // An ordinary user's container copies the files of a directory to rename it, which parts links.
    let links = if rustix::process::geteuid().is_root() { "%h" } else { "" };
    let describe = |step| format!("cd {step} && stat -c '%n %a {links} %Y' * && cat * | md5sum");
    sh(&sandbox, "mkdir 0; head -c 100000 /dev/urandom > 0/a; ln 0/a 0/b; chmod 604 0/a; sync");
    let (mut history, original) = (vec![sandbox.snapshot().unwrap()], sh(&sandbox, &describe(0)));
    for step in 1..=STEPS {
        sandbox.files().rename((step - 1).to_string(), step.to_string()).unwrap();
        history.push(sandbox.snapshot().unwrap());
    }
    assert!(history[0].size().run().unwrap() >= 100_000);

    // A microVM's layers cannot be seen from inside. There, the limit on descriptors is the check.
    if !history[0].holds_memory() {
        eventually("the layers have been merged", || {
            sandbox.rollback(&history[STEPS]).unwrap();
            let root = sh(&sandbox, "grep -m 1 ^overlay /proc/mounts");
            root.matches(':').count() + root.matches("lowerdir+").count() < STEPS / 2
        });
    }
    for step in [STEPS, 0, 33] {
        sandbox.rollback(&history[step]).unwrap();
        assert_eq!(sh(&sandbox, &format!("ls; {}", describe(step))), format!("{step}\n{original}"));
    }

    // The rest is about a container's directories, and takes too much room for an emulated host.
    if !history[0].holds_memory() && std::env::var_os("SANDFORK_TEST_DISPOSABLE_HOST").is_none() {
        // Layers too uneven to merge, and more than one option of `fsconfig` can name.
        for step in 0..56 {
            let size = if step % 7 == 0 { "17M" } else { "1" };
            sh(&sandbox, &format!("fallocate -l {size} /tmp/{step}"));
            history.push(sandbox.snapshot().unwrap());
        }
        assert_eq!(sh(&sandbox.fork().unwrap(), "ls /tmp | wc -l"), "56");
        sandbox.rollback(&history[33]).unwrap();

        let large = |layer: &std::path::PathBuf| layer.join("workspace/large").is_file();
        sh(&sandbox, "head -c 10000000 /dev/urandom > large");
        let dropped = sandbox.snapshot().unwrap();
        sh(&sandbox, "rm large");
        let kept = sandbox.snapshot().unwrap();
        assert!(scratch_entries(&home()).iter().any(large));
        drop((dropped, sandbox));
        eventually("the file is freed", || !scratch_entries(&home()).iter().any(large));
        assert_eq!(sh(&Sandbox::from_snapshot(&kept).unwrap(), "ls"), "33");
    }
}

pub fn forks_take_no_thread_and_come_all_or_not_at_all() {
    let baseline = warm_up();
    let threads = || {
        let names = entries(Path::new("/proc/self/task")).into_iter().map(|it| it.join("comm"));
        names.filter(|name| fs::read_to_string(name).is_ok_and(|it| it.starts_with("sandfork")))
    };
    let machines = || descendants(std::process::id()).len().saturating_sub(1);

    let parent = builder().pool(0).create().unwrap();
    let forks = parent.fork_many(6).unwrap();
    forks.iter().for_each(|fork| drop(sh(fork, ":")));
    eventually("one thread serves them all", || threads().count() == 1);
    drop(forks);

    limit_descriptors(baseline as u64 + 12);
    let error = parent.fork_many(32).unwrap_err().to_string();
    assert!(error.contains("Too many open files"), "{error}");
    limit_descriptors(256);
    eventually("no fork is left", || machines() == 1);
    drop(parent);
    settle();

    let _pooled = builder().pool(2).create().unwrap();
    eventually("the pool has its size", || machines() == 3);
}

pub fn apply_does_with_few_descriptors() {
    const FILES: usize = 40;
    let project = tempfile::tempdir().unwrap();
    let paths = || (1..=FILES).map(|n| project.path().join(n.to_string()));
    paths().for_each(|path| fs::write(path, "old\n").unwrap());
    let mount = sandfork::Mount::new(project.path(), "/workspace");
    let sandbox = builder().pool(0).mount(mount).create().unwrap();
    sh(&sandbox, "for file in *; do echo new > $file; done");

    // Fewer are left than the 32 that this limit lets it take.
    limit_descriptors(1024);
    let mut taken: Vec<_> = std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect();
    taken.truncate(taken.len() - 20);
    let report = sandbox.apply().run().unwrap();
    assert_eq!((report.applied.len(), report.conflicts.len()), (FILES, 0));
    assert!(paths().all(|path| fs::read(path).unwrap() == b"new\n"));
}

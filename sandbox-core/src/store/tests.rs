use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn store() -> (tempfile::TempDir, Store) {
    let home = tempfile::tempdir().unwrap();
    let store = Store::at(home.path()).unwrap();
    (home, store)
}

fn write(staging: &Path) -> Result<()> {
    fs::write(staging.join("file"), "whole").during("write")
}

fn leftovers(store: &Store) -> usize {
    ["staging", "trash"].iter().map(|dir| store.root().join(dir).read_dir().unwrap().count()).sum()
}

#[test]
fn home_follows_the_first_usable_variable() {
    let home = |set: &[(&str, &str)]| {
        home(|name| set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.into()))
    };
    let all = [("SANDFORK_HOME", "/s"), ("XDG_STATE_HOME", "/x"), ("HOME", "/h")];
    assert_eq!(home(&all), Some("/s".into()));
    assert_eq!(home(&all[1..]), Some("/x/sandfork".into()));
    let unusable = [("SANDFORK_HOME", ""), ("XDG_STATE_HOME", "relative"), ("HOME", "/h")];
    assert_eq!(home(&unusable), Some("/h/.local/state/sandfork".into()));
    assert_eq!(home(&[]), None);
}

#[test]
fn a_store_that_others_can_enter_is_refused() {
    let (home, store) = store();
    assert_eq!(store.root().metadata().unwrap().mode() & 0o777, 0o700);
    fs::set_permissions(store.root(), fs::Permissions::from_mode(0o755)).unwrap();
    let error = Store::at(home.path()).unwrap_err();
    assert!(error.to_string().contains("SANDFORK_HOME"), "{error}");
}

#[test]
fn a_sweep_counts_a_shared_file_when_its_last_link_goes() {
    const LEN: u64 = 1 << 20;
    let (_home, store) = store();
    let fill = |it: &Path| fs::write(it.join("file"), vec![1; 1 << 20]).during("write");
    let file = store.build_once("kind", "first", fill).unwrap().join("file");
    let share = |it: &Path| {
        ["one", "two"]
            .iter()
            .try_for_each(|name| fs::hard_link(&file, it.join(name)))
            .during("link")
    };
    drop(store.build_once("kind", "second", share).unwrap());

    let remove = |key| {
        // A child that another test is spawning may share the lock for a moment.
        assert!((0..100_000).any(|_| store.evict("kind", key).unwrap()));
        store.sweep(|_| ()).unwrap()
    };
    assert!(remove("first") < LEN);
    assert!((LEN..2 * LEN).contains(&remove("second")));
}

#[test]
fn racing_builders_build_each_entry_once() {
    let (_home, store) = store();
    let (builds, start) = (AtomicUsize::new(0), Barrier::new(8));
    let race = || {
        start.wait();
        for key in 0..20 {
            let entry = store.build_once("kind", &key.to_string(), |staging| {
                builds.fetch_add(1, Ordering::Relaxed);
                write(staging)
            });
            assert_eq!(fs::read(entry.unwrap().join("file")).unwrap(), b"whole");
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(race))));
    assert_eq!(builds.into_inner(), 20);
    assert_eq!(leftovers(&store), 0);
}

#[test]
fn a_failed_build_leaves_nothing_and_can_be_retried() {
    let (_home, store) = store();
    let failed = store.build_once("kind", "key", |staging| write(staging).and(Err(Error::Closed)));
    assert!(matches!(failed, Err(Error::Closed)));
    assert_eq!(leftovers(&store), 0);
    assert!(!store.root().join("kind/key").exists());
    assert!(store.build_once("kind", "key", write).unwrap().join("file").exists());
}

#[test]
fn what_a_killed_builder_left_is_swept_and_a_live_one_is_spared() {
    let (_home, store) = store();
    for name in ["kind-key", "kind-other"] {
        fs::create_dir_all(store.root().join("staging").join(name).join("half")).unwrap();
    }
    let entry = store.build_once("kind", "key", |staging| {
        assert_eq!(staging.read_dir().unwrap().count(), 0);
        store.build_once("kind", "nested", write)?;
        write(staging)
    });
    assert!(entry.unwrap().join("file").exists());
    assert_eq!(leftovers(&store), 0);
}

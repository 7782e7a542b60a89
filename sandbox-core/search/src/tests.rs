use std::fs;
use std::os::unix::ffi::OsStrExt;

use tempfile::TempDir;

use super::*;

fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and(fs::write(path, contents)).unwrap();
    }
    root
}

fn glob(root: &TempDir, pattern: &str) -> Query {
    let root = root.path().as_os_str().as_bytes().into();
    Query { root, pattern: pattern.into(), limit: 100, threads: 4, ..Query::default() }
}

fn grep(root: &TempDir, pattern: &str, options: Grep) -> Query {
    Query { grep: Some(Grep { max_line_len: 20, ..options }), ..glob(root, pattern) }
}

fn run(query: &Query) -> Vec<String> {
    let mut answers = Vec::new();
    search(query, &mut |answer| {
        answers.push(match answer {
            Answer::Found(path, None) => String::from_utf8(path).unwrap(),
            Answer::Found(path, Some(Line { number, text, before, after, .. })) => {
                let (path, before, after) = (path.escape_ascii(), before.concat(), after.concat());
                format!("{path}:{number}:{before}[{text}]{after}")
            }
            other => format!("{other:?}"),
        });
    });
    answers
}

#[test]
fn globs_honour_ignore_files_as_people_save_them() {
    let ignore = (".gitignore", "\u{feff}target/\r\n*.log\r\n!keep.log\r\n");
    let names = [".ci/run.rs", ".git/x.rs", "a.log", "a.rs", "keep.log", "src/b.rs", "target/c.rs"];
    let root = tree(&[&[ignore], &names.map(|name| (name, ""))[..]].concat());
    for _ in ["in a repository", "in a plain directory"] {
        assert_eq!(run(&glob(&root, "**")), ["a.rs", "keep.log", "src", "src/b.rs"]);
        assert_eq!(run(&glob(&root, "./*.rs")), ["a.rs"]);
        assert_eq!(run(&glob(&root, "*/")), ["src"]);
        assert_eq!(run(&glob(&root, "{.ci,src}/*.rs")), [".ci/run.rs", "src/b.rs"]);
        let all = glob(&root, "*/*.rs");
        assert_eq!(run(&Query { hidden: true, ..all.clone() }), [".ci/run.rs", "src/b.rs"]);
        assert_eq!(run(&Query { ignored: true, ..all }), ["src/b.rs", "target/c.rs"]);
        let _ = fs::remove_dir_all(root.path().join(".git"));
    }
}

#[test]
fn an_outer_ignore_file_applies_up_to_the_repository() {
    let root = tree(&[(".gitignore", "*.rs"), ("repo/.git/HEAD", ""), ("repo/a.rs", "")]);
    let within = |path: &str| {
        let query = glob(&root, "*.rs");
        run(&Query { root: [&query.root, path.as_bytes()].concat(), ..query })
    };
    assert_eq!(within("/repo"), ["a.rs"]);
    fs::remove_dir_all(root.path().join("repo/.git")).unwrap();
    assert_eq!(within("/repo"), [""; 0]);
}

#[test]
fn each_match_has_its_own_context_even_at_the_limit() {
    let root = tree(&[("f", "a\nb\nX\nX\nc\nd\ne\nf\ng\nX\nX\nh\n")]);
    let query = grep(&root, "X", Grep { context: 2, ..Grep::default() });
    let all = ["f:3:ab[X]Xc", "f:4:bX[X]cd", "f:10:fg[X]Xh", "f:11:gX[X]h"];
    assert_eq!(run(&Query { limit: 4, ..query.clone() }), all);
    assert_eq!(run(&Query { limit: 3, ..query }), [&all[..3], &["Truncated"]].concat());
}

#[test]
fn many_files_give_their_matches_in_order_up_to_any_limit() {
    let names: Vec<_> = (0..900).map(|number| format!("{}/{number:03}", number / 100)).collect();
    let text = "x\n".repeat(6);
    let root = tree(&names.iter().map(|name| (&**name, &*text)).collect::<Vec<_>>());
    let lines = |name| (1..=6).map(move |number| format!("{name}:{number}:[x]"));
    let all: Vec<_> = names.iter().flat_map(lines).collect();
    let query = grep(&root, "x", Grep::default());
    assert_eq!(run(&Query { limit: all.len(), ..query.clone() }), all);
    for limit in [0, 384, 385, 1000, all.len() - 1] {
        let expected = [&all[..limit], &["Truncated".into()]].concat();
        assert_eq!(run(&Query { limit, ..query.clone() }), expected);
    }
}

#[test]
fn text_is_found_in_any_usual_form_and_binary_is_not() {
    let late = format!("key\n{}\0", "\n".repeat(200_000));
    let files = [("binary", "key\n\0"), ("dos", "\u{feff}key\r\nkeys\r\n"), ("late", &late)];
    let root = tree(&[&files[..], &[("unended", "KEY")]].concat());
    fs::write(root.path().join("wide"), b"\xff\xfek\0e\0y\0").unwrap();
    let query = grep(&root, "^key$", Grep { ignore_case: true, ..Grep::default() });
    assert_eq!(run(&query), ["dos:1:[key]", "unended:1:[KEY]", "wide:1:[key]"]);
}

#[test]
fn a_long_line_is_cut_around_its_match() {
    let root = tree(&[("f", &format!("{0}a.b{0}\naxb", "é".repeat(99)))]);
    let query = grep(&root, "a.b", Grep { literal: true, ..Grep::default() });
    assert_eq!(run(&query), ["f:1:[éééa.bééééé]"]);
}

#[test]
fn file_globs_only_narrow() {
    let files = [".env", "a.rs", "b.c", "out.rs", "src/c.rs", "vendor/d.rs"].map(|it| (it, "x"));
    let root = tree(&[&files[..], &[(".gitignore", "out.rs")]].concat());
    let globs = ["*.rs", ".env", "!vendor/"].map(String::from).into();
    let found = run(&grep(&root, "x", Grep { globs, ..Grep::default() }));
    assert_eq!(found, [".env:1:[x]", "a.rs:1:[x]", "src/c.rs:1:[x]"]);
}

#[test]
fn a_bad_pattern_names_its_fault() {
    let root = tree(&[]);
    let globs = vec!["{a".into()];
    for (query, fault) in [
        (glob(&root, "[z-a]"), "invalid range"),
        (glob(&root, "/etc/*"), "beneath the directory"),
        (grep(&root, "[a", Grep::default()), "unclosed character class"),
        (grep(&root, "a\nb", Grep::default()), "not allowed"),
        (grep(&root, r"\w{999}{999}", Grep::default()), "size limit"),
        (grep(&root, "a", Grep { globs, ..Grep::default() }), "BadGlob"),
    ] {
        assert!(run(&query)[0].contains(fault), "{:?}", run(&query));
    }
}

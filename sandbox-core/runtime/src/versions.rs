//! Fails when a type that saved memory depends on changes, and its version does not.
//!
//! A saved guest resumes under any release with the same two versions. Its monitor's state is then
//! decoded, and its agent spoken to, with that release's types.

use std::fs;
use std::path::Path;

/// The digest of each version's types, from version 1. Add to these: a release has used each one.
const MONITOR: &[&str] = &["3532ffe2c3e9a80f"];
const AGENT: &[&str] = &["5946cc65e014b42b"];

#[test]
fn the_monitors_state_changes_only_with_its_version() {
    let sources = [
        "../../sandbox-vmm/src/arch",
        "../../sandbox-vmm/src/devices",
        "../../sandbox-vmm/src/snapshot",
        "src/share/handles.rs",
        "src/share/host.rs",
        "src/share/nodes.rs",
    ];
    check("sandfork_vmm::VERSION", sandfork_vmm::VERSION, MONITOR, &sources);
}

#[test]
fn the_agents_messages_change_only_with_its_version() {
    let sources = ["../search/src", "../wire/src", "src/replace", "src/tree"];
    check("sandfork_wire::VERSION", sandfork_wire::VERSION, AGENT, &sources);
}

#[test]
fn only_what_is_encoded_counts() {
    let source = "/// Why.\n#[derive(Clone, Deserialize)]\npub struct A {\n    /// Why.\n    \
        pub(crate) b: u8, // Why.\n}\n#[derive(Clone)]\nstruct C(u8);\npub type D = u8;\n\
        #[derive(Deserialize)]\nstruct E(u8);\nfn f() {}\n";
    assert_eq!(definitions(source), ["structA{b:u8}", "typeD=u8;", "structE(u8);"]);
}

fn check(name: &str, version: u32, known: &[&str], sources: &[&str]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut all: Vec<_> = sources.iter().flat_map(|path| collect(&root.join(path))).collect();
    all.sort();
    let digest = &blake3::hash(all.join("\n").as_bytes()).to_hex()[..16];
    assert!(
        known.len() == version as usize && known.last() == Some(&digest),
        "the types in {sources:?} are not those of version {version}: raise {name}, and add \
         \"{digest}\" to its list in {}",
        file!()
    );
}

fn collect(path: &Path) -> Vec<String> {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries.flat_map(|entry| collect(&entry.unwrap().path())).collect();
    }
    definitions(&fs::read_to_string(path).unwrap())
}

/// Each type that derives `Deserialize`, and each public alias, without comments, visibility or
/// layout. It relies on rustfmt, which ends an item in the first column.
fn definitions(source: &str) -> Vec<String> {
    let mut lines = source.lines().map(|line| line.split("//").next().unwrap_or(line).trim_end());
    let mut found = Vec::new();
    while let Some(first) = lines.next() {
        let mut text = String::new();
        if first.starts_with("pub type ") {
            text += first;
        } else if first.starts_with("#[derive(") && first.contains("Deserialize") {
            for line in lines.by_ref() {
                text.extend([line, " "]);
                if !line.starts_with(' ') && line.ends_with(['}', ';']) {
                    break;
                }
            }
        } else {
            continue;
        }
        let text = text.replace("pub(in ", "pub(");
        let words = text.split_whitespace().filter(|it| *it != "pub" && !it.starts_with("pub("));
        found.push(words.collect::<String>().replace(",}", "}"));
    }
    found
}

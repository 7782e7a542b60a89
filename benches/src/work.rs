//! Real work in the sandbox's own filesystem, beside the same script on the host.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::Options;
use crate::ours::run;
use crate::report::Measurement;
use crate::sampling::{latency, timed};
use crate::tables::{Row, Target};

/// The sandbox's, so that both sides run the same programs.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The pause ages the files past the index, or git would read them all on every run.
const REPOSITORY: &str = "
    git init -q .
    for d in $(seq 200); do
        mkdir $d
        for f in $(seq 100); do echo $d $f > $d/$f; done
    done
    sleep 1
    git add .
    git -c user.name=bench -c user.email=bench@localhost -c gc.auto=0 commit -qm Files";

const TEST_SUITE: &str = r#"
    for n in $(seq 200); do cat > test_$n.py << END
import json, pathlib, tempfile, unittest

class Test(unittest.TestCase):
    def test_round_trip(self):
        value = {str(i): [i, $n] for i in range(500)}
        with tempfile.TemporaryDirectory(dir=".") as directory:
            file = pathlib.Path(directory, "value.json")
            file.write_text(json.dumps(value))
            self.assertEqual(json.loads(file.read_text()), value)
END
    done"#;

const C_PROJECT: &str = r#"
    echo 'int main(void) { return 0; }' > main.c
    for n in $(seq 20); do cat > part_$n.c << END
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }

void print_sorted_$n(char **words, size_t count) {
    qsort(words, count, sizeof *words, compare);
    for (size_t i = 0; i < count; i++) printf("%zu %s\n", i, words[i]);
}
END
    done"#;

pub fn rows() -> [Row; 3] {
    let row = |name, method, measure| Row { name, method, target: Target::TimesPeer(1.1), measure };
    [
        row("git-status", "`git status` of 20,000 files; the peer is the host", |options| {
            compare(options, REPOSITORY, r#"changes=$(git status --porcelain); test -z "$changes""#)
        }),
        row(
            "unittest",
            "200 Python test modules that write files; the peer is the host",
            |options| compare(options, TEST_SUITE, "python3 -m unittest -q 2> /dev/null"),
        ),
        row("c-build", "`cc -O2` on 21 files, and the link; the peer is the host", |options| {
            compare(options, C_PROJECT, "for file in *.c; do cc -O2 -c $file; done; cc *.o")
        }),
    ]
}

/// The microVM's template has busybox alone.
pub fn microvm_rows() -> [Row; 2] {
    let row = |name, method, measure| Row { name, method, target: Target::Unset, measure };
    [
        row("walk", "`du` of 1,000 files; the peer is the host", |options| {
            compare(options, "for f in $(seq 1000); do echo $f > $f; done", "du > /dev/null")
        }),
        row("compress", "`gzip` of 100 KiB to a file, 20 times; the peer is the host", |options| {
            let work = "for n in $(seq 20); do gzip < numbers > $n.gz; done";
            compare(options, "seq 19000 > numbers", work)
        }),
    ]
}

fn compare(options: &Options, prepare: &str, work: &'static str) -> Result<Measurement> {
    let sandbox = options.subject().start()?;
    let inside = move |script: &str| run(&sandbox, &["/bin/sh", "-ec", script]);
    let directory = tempfile::tempdir()?;
    let busybox = options.assets.join("busybox/bin");
    let path = if options.table.is_microvm() { busybox } else { PATH.into() };
    let outside = move |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(&directory).env_clear();
        let status = shell.env("PATH", &path).env("LANG", "C.UTF-8").status()?;
        ensure!(status.success(), "{script} failed on the host: {status}");
        Ok(())
    };
    inside(prepare)?;
    outside(prepare)?;
    let ours = Box::new(move || Ok(timed(|| inside(work))?.0));
    latency(options.count(20), ours, Some(Box::new(move || Ok(timed(|| outside(work))?.0))))
}

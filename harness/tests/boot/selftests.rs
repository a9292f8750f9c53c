//! A collection of selftests that only partly builds or runs, and a test after each patch.

mod source;

use std::fs;

use tempfile::TempDir;

use crate::driver::{bare, copy_the_series, finish, text};

const TOY: &str = "tools/testing/selftests/toy";

/// A patch that adds these files to the collection.
fn patch(subject: &str, files: &[(&str, &str)]) -> String {
    let diff = |(name, content): &(&str, &str)| {
        let added = String::from_iter(content.lines().map(|line| format!("+{line}\n")));
        format!(
            "--- /dev/null\n+++ b/{TOY}/{name}\n@@ -0,0 +1,{} @@\n{added}",
            content.lines().count()
        )
    };
    format!(
        "Subject: [PATCH] {subject}\n\n---\n{}",
        String::from_iter(files.iter().map(diff))
    )
}

fn collection() -> String {
    let makefile = "TEST_GEN_PROGS := $(basename $(wildcard *.c))\nTEST_PROGS := $(wildcard *.sh)\ninclude ../lib.mk";
    // With a full buffer, its child would print the line again.
    let counts = "#include <stdio.h>\n#include <sys/wait.h>\n#include <unistd.h>
        int main(int count, char **words) {
            puts(\"ok 1 once\"); if (fork()) wait(0); return count == 1 ? 0 : count + 10;
        }";
    patch(
        "Add a collection",
        &[("Makefile", makefile), ("counts.c", counts)],
    )
}

fn directory(patches: &[String]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (number, patch) in (9001..).zip(patches) {
        fs::write(dir.path().join(format!("{number}.patch")), patch).unwrap();
    }
    dir
}

#[test]
fn a_program_that_does_not_build_has_no_verdict_and_the_others_run() {
    let dir = directory(&[
        collection(),
        patch("Break one", &[("broken.c", "#include <none-such.h>")]),
    ]);
    // On top of the series, which leaves the default kernel as it is.
    copy_the_series(dir.path());
    let test = |wanted| {
        finish(bare(&[
            "test",
            "--json",
            "--patches",
            text(dir.path()),
            "--kselftest",
            wanted,
        ]))
    };
    let finished = test("toy").exits(2);
    assert_eq!(
        finished.verdicts(),
        ["error toy::broken", "pass toy::counts / once"]
    );
    finished.prints("broken.c:1:10: fatal error: none-such.h");
    test("toy:counts 'one word' -x")
        .exits(1)
        .prints("status 13");
    test("toy:none-such").exits(2).complains("has no none-such");
}

#[test]
fn a_script_loses_only_the_verdicts_that_a_missing_program_decides() {
    let cases = "#!/bin/sh\necho TAP version 13; echo 1..3
        ./counts >/dev/null && echo ok 1 counts
        ./broken || echo not ok 2 broken
        echo not ok 3 other";
    let files = [
        ("broken.c", "#include <none-such.h>"),
        ("cases.sh", cases),
        (
            "gnu.sh",
            "#!/bin/sh\n/usr/bin/true && sed --version | grep -qP 'GNU sed\\)'",
        ),
        ("lacks.sh", "#!/bin/sh\nnone-such-tool || exit 1"),
        ("whole.sh", "#!/bin/sh\n./broken; true"),
    ];
    let dir = directory(&[collection(), patch("Add scripts", &files)]);
    copy_the_series(dir.path());
    let flags = ["--patches", text(dir.path()), "--kselftest=toy", ".sh"];
    let finished = finish(bare(&[&["test", "--json"], &flags[..]].concat())).exits(1);
    assert_eq!(
        finished.verdicts(),
        [
            "pass toy::cases.sh / counts",
            "error toy::cases.sh / broken",
            "fail toy::cases.sh / other",
            "pass toy::gnu.sh",
            "error toy::lacks.sh",
            "error toy::whole.sh",
        ]
    );
    finished
        .prints("it runs broken, which does not build")
        .prints("it calls none-such-tool, which the guest lacks");
}

#[test]
#[ignore = "builds a kernel"]
fn each_patch_names_the_first_that_fails() {
    let add = |name: &str, status| {
        patch(
            &format!("Add {name}"),
            &[(
                &format!("{name}.c"),
                &format!("int main() {{ return {status}; }}"),
            )],
        )
    };
    let dir = directory(&[collection(), add("good", 0), add("bad", 1), add("worse", 1)]);
    let test = |flag| {
        finish(bare(&[
            "test",
            "--target=7.3",
            "--patches",
            text(dir.path()),
            "--kselftest=toy",
            flag,
        ]))
    };
    let finished = test("--each-patch").exits(1);
    assert!(!finished.stdout.contains("worse"), "{}", finished.stdout);
    finished
        .prints("The first that fails is 3/4 Add bad")
        .prints("--up-to-patch=3");
    // The steps before the one that adds it only have to boot.
    let only_bad = [
        "test",
        "--target=7.3",
        "--patches",
        text(dir.path()),
        "--kselftest=toy:bad",
        "--each-patch",
    ];
    finish(bare(&only_bad))
        .exits(1)
        .prints("The first that fails is 3/4");
    test("--up-to-patch=2").exits(0).prints("2 passed");
}

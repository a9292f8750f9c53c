//! A collection of selftests that only partly builds, and a test after each patch.

use std::{fs, path::Path};

use tempfile::TempDir;

use crate::driver::{bare, finish, text};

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
    let makefile = "TEST_GEN_PROGS := $(basename $(wildcard *.c))\ninclude ../lib.mk";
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
    for patch in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernel-patches/6.12")).unwrap()
    {
        let patch = patch.unwrap();
        fs::copy(patch.path(), dir.path().join(patch.file_name())).unwrap();
    }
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

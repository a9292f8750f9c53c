//! `series apply`, `export` and `check`.

use crate::sandbox::{FIRST, Ran, SECOND, Sandbox};

const APPLY: &str = "series apply linux --patches series";
const EXPORT: &str = "series export linux --to series";
const STATE: &str = "cd linux; git branch -v; git status --short; ls .git";

#[test]
fn the_round_trip_changes_nothing_even_on_another_base() {
    let sandbox = Sandbox::new();
    sandbox.sh("cp -r series before; cd linux
        sed -i '10a int upstream;' kernel/events/core.c; git commit -qam Upstream");
    sandbox.run(APPLY).exits(0, &["2 patches", "perfclock"]);
    let log = "git -C linux log -2 --format='%an %ae %ad%n%B'";
    assert_eq!(sandbox.sh(log), sandbox.sh(&format!("{log} work")));
    assert_eq!(sandbox.sh("git -C linux status --short"), "");
    sandbox.run(EXPORT).exits(0, &["0 files changed"]);
    sandbox.sh("diff -r before series");
}

#[test]
fn export_writes_new_work_and_keeps_the_cover_letters_prose() {
    let sandbox = Sandbox::new();
    let cover = "series/0000-cover-letter.patch";
    sandbox.edit_unseen(
        cover,
        "*** BLURB HERE ***",
        "Reasons (2):\n  many\n\nOur prose.",
    );
    sandbox.write("series/notes.patch.txt", "");
    sandbox.run(APPLY).succeeds();
    sandbox.sh("cd linux; git commit -q --amend -m 'Add a PMU'
        echo 'int third;' >> kernel/fork.c; git commit -qam Third");
    sandbox.run(EXPORT).exits(0, &["3 patches"]);

    let letter = sandbox.read(cover);
    for text in [
        "[PATCH 0/3]",
        "Our prose.\n\nTest (3):",
        "  Third\n",
        "kernel/fork.c",
    ] {
        assert!(letter.contains(text), "expected `{text}` in:\n{letter}");
    }
    assert!(!letter.contains("Add wallclock"));
    assert!(!sandbox.path(SECOND).exists() && sandbox.path("series/notes.patch.txt").exists());
    assert!(
        sandbox
            .run("build --source linux.tar --patches series")
            .has_symbol("third")
    );
}

#[test]
fn an_apply_that_fails_leaves_the_tree_as_it_was() {
    let sandbox = Sandbox::new();
    sandbox.sh("echo mine > linux/kernel/events/wallclock.c");
    let before = sandbox.sh(STATE);
    sandbox.run(APPLY).exits(2, &["wallclock.c"]);
    sandbox
        .run(&format!("{APPLY} --branch work"))
        .exits(2, &["exists already"]);
    sandbox.edit_unseen(SECOND, " obj-y += core.o", " obj-y += other.o");
    sandbox
        .run(APPLY)
        .exits(2, &["0002-Add-wallclock.patch", "kernel/events/Makefile:1"]);
    assert_eq!(sandbox.sh(STATE), before);
    assert_eq!(sandbox.read("linux/kernel/events/wallclock.c"), "mine\n");
}

#[test]
fn export_needs_to_know_the_base() {
    let sandbox = Sandbox::new();
    sandbox.run(EXPORT).exits(2, &["--base"]);
    sandbox
        .run(&format!("{EXPORT} --base main"))
        .exits(2, &["no commit after main"]);
    sandbox.run("series export series").exits(2, &["git"]);
}

fn check(sandbox: &Sandbox, flags: &str) -> Ran {
    // Without a cross compiler, the one configuration that needs it is skipped on every host.
    let words = format!("series check --source linux.tar --patches series {flags}");
    Ran::from(sandbox.harness(&words).env("CROSS_COMPILE", "absent-"))
}

#[test]
fn check_passes_a_sound_series_despite_old_warnings_and_remembers_it() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "cd linux; sed -i '1i int moves_the_old_warning;' kernel/fork.c
        git diff > ../series/0003.diff",
    );
    check(&sandbox, "--link").exits(0, &["9 passed, 0 failed, 1 skipped"]);
    assert!(sandbox.work_done().contains(&"link".into()));
    check(&sandbox, "--link").succeeds();
    assert_eq!(sandbox.work_done(), [""; 0]);
}

#[test]
fn check_skips_a_sparse_that_the_kernel_refuses_until_it_is_upgraded() {
    let sandbox = Sandbox::new();
    let path = format!("{}:{}", sandbox.path("bin").display(), env!("PATH"));
    for (version, findings) in [
        ("old", ["SKIP sparse", "ok   builds, W=1: Add wallclock"]),
        (
            "new",
            ["1 skipped", "ok   builds, W=1, sparse: Add wallclock"],
        ),
    ] {
        sandbox.sh(&format!(
            "mkdir -p bin; printf '#!/bin/sh\\necho {version}' > bin/sparse; chmod +x bin/sparse"
        ));
        let mut check = sandbox.harness("series check --source linux.tar --patches series");
        check.env("CROSS_COMPILE", "absent-").env("PATH", &path);
        Ran::from(&mut check).exits(0, &findings);
    }
}

#[test]
fn check_without_building_still_runs_checkpatch() {
    let sandbox = Sandbox::new();
    sandbox.edit_unseen(SECOND, "int wallclock_one;", "int spaced; ");
    check(&sandbox, "--no-build").exits(1, &["1 passed, 1 failed"]);
    assert_eq!(sandbox.work_done(), [""; 0]);
}

#[test]
fn check_finds_each_kind_of_flaw() {
    for (patch, line, code, findings) in [
        (
            SECOND,
            "int wallclock_one;",
            "int spaced; ",
            &["FAIL checkpatch: Add wallclock"][..],
        ),
        (
            SECOND,
            "int wallclock_one;",
            "void f(void) {}",
            &["FAIL builds, W=1", "for 'f'"],
        ),
        (
            SECOND,
            "int wallclock_one;",
            "int smp = CONFIG_SMP;",
            &["FAIL builds with SMP=n", "ok   builds with 32-bit"],
        ),
        (
            FIRST,
            "int patched_2;",
            "extern int wallclock_one; int *early = &wallclock_one;",
            &[
                "FAIL builds, W=1, sparse: Change the core",
                "ok   builds, W=1, sparse: Add wallclock",
                "FAIL builds with PERF_WALLCLOCK=n",
                "undefined reference to `wallclock_one'",
            ],
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.edit_unseen(patch, line, code);
        check(&sandbox, "").exits(1, findings);
    }
}

#[test]
fn check_spares_a_strangers_patch_our_options() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "cd linux; echo 'int stranger;' >> kernel/fork.c; git commit -qam Other
        git format-patch -q -1 -o ../other",
    );
    let said = sandbox
        .run("series check --source linux.tar --patches other")
        .succeeds();
    assert!(said.contains("SMP=n") && !said.contains("PERF_"), "{said}");
}

//! The tutorial of `docs/races.md`, and a report that comes late. Their bugs go on top of the
//! series, so that the workbench's kernel only has to be linked again.

use std::{fs, path::Path, process::Command, sync::LazyLock};

use serde_json::Value;
use tempfile::TempDir;

use crate::driver::{copy_the_series, debug, finish, text, wait};

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/motd.sh");

static PATCHES: LazyLock<TempDir> = LazyLock::new(|| {
    let (dir, here) = (
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        Path::new(HERE),
    );
    copy_the_series(dir.path());
    for (from, to) in [
        ("examples/motd.patch", "9001-motd.patch"),
        ("tests/boot/workbench/late-warning.patch", "9002-late.patch"),
    ] {
        fs::copy(here.join(from), dir.path().join(to)).unwrap();
    }
    dir
});

fn test(args: &[&str]) -> Command {
    let mut command = super::harness(&["test", "--patches", text(PATCHES.path())]);
    command.args(args);
    command
}

fn race(args: &[&str]) -> Command {
    test(&[&["--icount", "--add", SCRIPT, "--exec", SCRIPT], args].concat())
}

/// The first result that fails.
fn hunt(cpus: &str) -> Value {
    let flags = ["--cpus", cpus, "--repeat=200", "--fail-fast", "--json"];
    let failure = finish(race(&flags)).exits(1).results().pop().unwrap();
    let log = failure["kernel_log"].to_string();
    assert!(log.contains("NULL pointer dereference"), "{failure}");
    failure
}

#[test]
#[ignore = "builds a kernel"]
fn a_seed_that_hits_the_race_between_two_cpus_gives_the_same_report_again() {
    let found = hunt("2");
    let seed = found["seed"].to_string();
    for _ in 0..3 {
        let again = finish(race(&["--cpus", "2", "--seed", &seed, "--json"])).exits(1);
        assert_eq!(again.results()[0]["kernel_log"], found["kernel_log"]);
    }
}

#[test]
#[ignore = "builds a kernel"]
fn gdb_goes_back_from_the_oops_to_the_writer_that_freed_the_message() {
    let seed = hunt("1")["seed"].to_string();
    let mut child = race(&["--gdb", "--seed", &seed]).spawn().unwrap();
    let commands = [
        "hbreak oops_begin",
        "continue",
        "hbreak motd.c:23",
        "reverse-continue",
        "delete",
        "watch -l m->text",
        "reverse-continue",
        "bt 5",
    ];
    let said = debug(&mut child, &commands);
    assert!(
        said.contains("kfree_sensitive") && said.contains("motd_write"),
        "{said}"
    );
    wait(child).exits(1);
}

#[test]
#[ignore = "builds a kernel"]
fn a_warning_half_a_second_after_a_test_fails_that_test_and_not_the_next() {
    let tests = [
        "--exec=cat /proc/late",
        "--exec=sleep 1",
        "--jobs=1",
        "--json",
    ];
    let finished = finish(test(&tests)).exits(1);
    assert_eq!(
        finished.verdicts(),
        ["fail exec::cat /proc/late", "pass exec::sleep 1"]
    );
    finished.complains("late_warn");
}

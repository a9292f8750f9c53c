//! The user's own tests: `--exec` and `--kselftest`.

use std::process::Command;

use nix::sys::signal::{Signal, kill};

use crate::driver::{IMAGE, finish, harness, pid, read_until, text, wait};

fn test(commands: &[&str], flags: &[&str]) -> Command {
    let mut command = harness(&["test", "--json"]);
    command
        .args(commands.iter().flat_map(|line| ["--exec", line]))
        .args(flags);
    command
}

#[test]
fn the_status_decides_and_each_line_of_tap_is_a_result() {
    let commands = [
        "true",
        "exit 4",
        "exit 2",
        "printf '1..2\\nok 1 a\\nnot ok 2 b'",
        "printf '1..2\\nok 1 a'",
    ];
    let expected = [
        "pass exec::true",
        "skip exec::exit 4",
        "fail exec::exit 2",
        "pass exec::printf '1..2\\nok 1 a\\nnot ok 2 b' / a",
        "fail exec::printf '1..2\\nok 1 a\\nnot ok 2 b' / b",
        "pass exec::printf '1..2\\nok 1 a' / a",
        "fail exec::printf '1..2\\nok 1 a'",
    ];
    assert_eq!(finish(test(&commands, &[])).exits(1).verdicts(), expected);
}

#[test]
fn a_hang_a_flood_or_a_report_fails_one_test_and_the_next_still_runs() {
    let commands = [
        "echo ok 1 a; sleep 99",
        "yes",
        "echo 512 >/proc/sys/kernel/tainted",
        "true",
    ];
    let finished = finish(test(&commands, &["--timeout", "3"])).exits(1);
    let verdicts: Vec<_> = finished
        .verdicts()
        .iter()
        .map(|line| line[..4].to_owned())
        .collect();
    assert_eq!(verdicts, ["pass", "fail", "fail", "fail", "pass"]);
    finished
        .complains("nanosleep")
        .complains("the kernel reported");
}

#[test]
fn too_much_tap_is_one_failure_and_the_next_test_gets_a_new_boot() {
    let commands = [
        "touch /tmp/used; yes ok 1 a | head -n 100001; sleep 99",
        "test ! -e /tmp/used",
    ];
    let finished = finish(test(&commands, &["--timeout", "60"])).exits(1);
    let results = finished.results();
    let verdicts: Vec<_> = results.iter().take(3).map(|it| &it["verdict"]).collect();
    assert_eq!(verdicts, ["fail", "pass"]);
    assert!(results[0]["post_mortem"].is_null());
    finished.complains("more than 100000 results");
}

#[test]
fn the_line_that_reruns_a_failure_runs_it_alone() {
    let finished = finish(test(&["true", "echo 'not ok 1 $a # b'"], &[])).exits(1);
    let rerun = finished
        .stderr
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: "));
    let again = Command::new("sh")
        .args(["-c", rerun.unwrap()])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&again.stdout).contains("0 passed, 1 failed"));
}

#[test]
fn a_test_that_passes_on_both_kernels_shows_no_fix() {
    for (expectation, status) in [("fix", 1), ("same", 0)] {
        let flags = [
            "compare",
            "--exec",
            "true",
            "--unpatched-image",
            text(&IMAGE),
            "--expect",
            expectation,
        ];
        finish(harness(&flags))
            .exits(status)
            .prints("No verdict changed");
    }
}

#[test]
fn a_collection_of_selftests_is_built_and_its_cases_are_results() {
    let finished = finish(harness(&[
        "test",
        "close_range",
        "--kselftest",
        "core",
        "--json",
    ]))
    .exits(0);
    let wanted = "pass core::close_range_test / global.close_range_bitmap_corruption";
    assert!(
        finished.verdicts().iter().any(|line| line == wanted),
        "{}",
        finished.stderr
    );
    finish(harness(&["test", "--kselftest", "none-such"]))
        .exits(2)
        .complains("selftests/none-such");
}

#[test]
fn an_endless_test_passes_if_the_kernel_survives_and_ends_at_a_report() {
    let commands = ["printf '1..2\\nok 1 a\\n'; while :; do :; done", "false"];
    let finished = finish(test(&commands, &["--survive", "2"])).exits(1);
    let verdicts: Vec<_> = finished
        .results()
        .iter()
        .map(|it| it["verdict"].clone())
        .collect();
    assert_eq!(verdicts, ["pass", "fail"]);
    finished
        .complains("still running after 2s")
        .complains("--survive 2");

    let report = "echo 512 >/proc/sys/kernel/tainted; echo news >/dev/kmsg; while :; do :; done";
    finish(test(&[report], &["--survive", "9999"]))
        .exits(1)
        .complains("the kernel reported");
}

#[test]
fn a_long_tests_cases_appear_as_they_come_and_with_live_all_its_output() {
    let line = "echo pro\\se; echo ok 1 ear\\ly; sleep 9999";
    for (flags, first) in [(&[][..], "| ok 1 early"), (&["--live"], "| prose")] {
        let mut child = test(&[line], flags).spawn().unwrap();
        let shown = read_until(child.stderr.as_mut().unwrap(), " | ");
        kill(pid(&child), Signal::SIGTERM).unwrap();
        wait(child);
        assert!(shown.ends_with(first), "{shown}");
    }
}

#[test]
fn a_shard_runs_its_part_of_the_tests() {
    let finished = finish(test(&[": a", ": b", ": c"], &["--shard", "1/2"])).exits(0);
    assert_eq!(finished.verdicts(), ["pass exec::: a", "pass exec::: c"]);
}

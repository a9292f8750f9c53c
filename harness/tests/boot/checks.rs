//! Checks that misbehave, from the guest's `drill::` group.

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use crate::driver::{finish, harness, qemu_of, read_until, wait};

fn drill(names: &[&str], flags: &[&str], status: i32) -> Vec<Value> {
    let mut command = harness(&["test"]);
    command.args(names.iter().map(|name| format!("drill::{name}")));
    command.args(flags).arg("--json");
    finish(command).exits(status).results()
}

fn verdicts(results: &[Value]) -> Vec<&str> {
    results
        .iter()
        .map(|result| result["verdict"].as_str().unwrap())
        .collect()
}

#[track_caller]
fn assert_fails(result: &Value, text: &str) {
    let message = result["reason"]["message"].as_str().unwrap_or_default();
    assert!(message.contains(text), "no `{text}` in {result:#}");
}

fn some_cpu_is_in(result: &Value, function: &str) -> bool {
    let cpus = result["post_mortem"]["cpus"].as_array().unwrap();
    let mut frames = cpus
        .iter()
        .flat_map(|cpu| cpu["frames"].as_array().unwrap());
    frames.any(|frame| frame["symbol"] == function)
}

#[test]
fn a_pattern_of_the_users_makes_a_report_of_the_kernels_lines_alone() {
    let test = |line| {
        finish(harness(&[
            "test",
            "--report-pattern",
            "drop_caches",
            "--exec",
            line,
        ]))
    };
    test("echo drop_caches >/dev/kmsg").exits(0);
    test("echo 1 >/proc/sys/vm/drop_caches")
        .exits(1)
        .prints("the kernel reported: sh (");
}

#[test]
fn a_panic_in_the_second_of_three_checks_fails_that_one() {
    let results = drill(
        &["a_passes", "b_panics_the_kernel", "c_passes_with_a_note"],
        &[],
        1,
    );
    assert_eq!(verdicts(&results), ["pass", "fail", "pass"]);
    assert_fails(&results[1], "panicked");
    assert!(some_cpu_is_in(&results[1], "sysrq_handle_crash"));
    let console = results[1]["post_mortem"]["console"].as_str().unwrap();
    assert!(console.contains("Kernel panic"));
}

#[test]
fn a_hung_kernel_is_examined_from_outside() {
    // With panic=0 the kernel spins for ever.
    let flags = ["--append", "panic=0", "--timeout", "3"];
    let results = drill(&["b_panics_the_kernel"], &flags, 1);
    assert_fails(&results[0], "the guest hung");
    assert!(some_cpu_is_in(&results[0], "sysrq_handle_crash"));
}

#[test]
fn each_way_to_die_is_a_failure_that_says_which() {
    let deaths = [
        ("exits_0_without_a_verdict", "exit status: 0"),
        ("exits_7", "exit status: 7"),
        ("panics_in_a_thread", "panicked: on purpose"),
        ("powers_off", "powered off"),
        ("segfaults", "SIGSEGV"),
        ("sleeps_for_ever", "did not end within 2s"),
        ("taints_the_kernel", "a WARN"),
    ];
    let results = drill(&deaths.map(|(name, _)| name), &[], 1);
    assert_eq!(results.len(), deaths.len());
    for (result, (_, text)) in results.iter().zip(deaths) {
        assert_fails(result, text);
    }
    assert!(
        results[5]["post_mortem"]["tasks"]
            .as_str()
            .unwrap()
            .contains("futex")
    );
}

#[test]
fn a_flood_of_forgeries_changes_no_verdict() {
    let results = drill(
        &[
            "fails_a_comparison",
            "floods_and_forges",
            "has_a_fine_clock",
        ],
        &[],
        1,
    );
    assert_eq!(verdicts(&results), ["fail", "pass", "pass"]);
}

#[test]
fn a_warn_while_booting_fails_the_run() {
    // RCU meets this value with WARN_ON(1).
    let warn = ["--append", "rcutree.rcu_fanout_leaf=1"];
    let results = drill(&["a_passes"], &warn, 1);
    assert_eq!(verdicts(&results), ["pass", "fail"]);
    assert_fails(&results[1], "WARNING: ");
    finish(harness(&["run", warn[0], warn[1], "true"]))
        .exits(1)
        .complains("WARNING: ");
}

#[test]
fn each_check_gets_the_boot_it_needs_and_no_leftovers() {
    let names = ["counts_instructions", "leaves_a_daemon", "meets_no_daemon"];
    assert_eq!(verdicts(&drill(&names, &[], 0)), ["pass"; 3]);
}

#[test]
fn repeats_get_consecutive_seeds() {
    let results = drill(
        &["c_passes_with_a_note"],
        &["--seed", "7", "--repeat", "2"],
        0,
    );
    let notes: Vec<_> = results.iter().map(|result| &result["notes"][0]).collect();
    assert_eq!(notes, ["the seed is 7", "the seed is 8"]);
    assert_eq!(results[0]["metrics"]["answer"], 42.0);
}

#[test]
fn a_run_of_nothing_but_skips_is_not_green() {
    assert_eq!(verdicts(&drill(&["needs_a_missing_kit"], &[], 2)), ["skip"]);
}

#[test]
fn a_pause_in_mid_check_is_no_failure() {
    let mut command = harness(&["test", "drill::minds_a_pause", "--console", "--json"]);
    let mut child = command.spawn().unwrap();
    let qemu = qemu_of(&child);
    read_until(child.stderr.as_mut().unwrap(), "pause me");
    kill(qemu, Signal::SIGSTOP).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(2));
    kill(qemu, Signal::SIGCONT).unwrap();
    let finished = wait(child).exits(0).complains("the host stalled");
    assert_eq!(verdicts(&finished.results()), ["pass"]);
}

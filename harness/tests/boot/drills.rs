//! Each kind of kernel report fails the check that provokes it. This takes the debug kernel, so
//! it runs only with `--ignored`.

use crate::driver::{bare, finish};

const DRILLS: [(&str, &str); 10] = [
    ("drill::provokes_a_bug", "kernel BUG at"),
    (
        "drill::provokes_a_call_of_user_memory",
        "unable to handle page fault",
    ),
    ("drill::provokes_a_hung_task", "INFO: task "),
    ("drill::provokes_a_storm", "WARNING: "),
    ("drill::provokes_a_warn", "WARNING: "),
    ("drill::provokes_an_oops", "NULL pointer dereference"),
    ("drill::provokes_an_rcu_stall", "INFO: rcu"),
    ("drill::provokes_kasan", "KASAN: slab-use-after-free"),
    (
        "drill::provokes_lockdep",
        "lock held when returning to user space",
    ),
    ("drill::provokes_ubsan", "UBSAN: array-index-out-of-bounds"),
];

#[test]
#[ignore = "builds the debug kernel"]
fn each_kind_of_report_is_a_failure() {
    let command = bare(&["test", "drill::provokes", "--target", "debug", "--json"]);
    let results = finish(command).exits(1).results();
    assert_eq!(results.len(), DRILLS.len());
    for (result, (name, report)) in results.iter().zip(DRILLS) {
        let message = result["reason"]["message"].as_str().unwrap_or_default();
        let first = message.lines().next().unwrap_or_default();
        assert_eq!(result["name"], name);
        assert!(
            first.starts_with("the kernel reported") && first.contains(report),
            "{name}: {message}"
        );
        let is_storm = message.contains("the kernel made 50 reports");
        assert_eq!(is_storm, name.ends_with("storm"), "{name}: {message}");
    }
}

#[test]
#[ignore = "builds the debug kernel"]
fn an_accepted_report_is_listed_and_excuses_no_other() {
    let mut command = bare(&[
        "test",
        "provokes_a_warn",
        "provokes_ubsan",
        "--target",
        "debug",
    ]);
    command.args(["--accept-report", "lkdtm_WARNING"]);
    let finished = finish(command)
        .exits(1)
        .prints("PASS  drill::provokes_a_warn");
    finished
        .prints("\naccepted: WARNING: ")
        .prints("FAIL  drill::provokes_ubsan");
}

/// No interface stops lockdep without a report, so a file stands in for its statistics.
#[test]
#[ignore = "builds the debug kernel"]
fn lockdep_that_has_switched_itself_off_is_a_failure() {
    let line = "echo ' debug_locks:  0' >/tmp/stats; mount --bind /tmp/stats /proc/lockdep_stats";
    let is_there = "grep -q '^ debug_locks: *1$' /proc/lockdep_stats";
    let command = bare(&[
        "test", "--target", "debug", "--exec", is_there, "--exec", line, "--json",
    ]);
    let results = finish(command).exits(1).results();
    assert_eq!(results[0]["verdict"], "pass");
    assert_eq!(
        results[1]["reason"]["message"],
        "the kernel reported: lockdep has switched itself off"
    );
}

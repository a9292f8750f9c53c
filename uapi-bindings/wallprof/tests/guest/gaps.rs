//! Time whose stack the kernel could not give is still there, under a frame that says why.

use crate::vm::{self, assert_has, assert_in, folded_ms};

#[test]
#[ignore = "boots a guest"]
fn a_shed_stack_is_marked_and_keeps_its_time() {
    let files = vm::run(
        "echo 1 >/proc/sys/kernel/perf_cpu_time_max_percent
         wallprof record -F 10000 -o data -- known restless
         wallprof folded data >folded 2>warning",
    );
    let folded = files.text("folded");
    assert_has(&folded, "known;[shed]");
    assert_in(folded_ms(&folded, &["known;"]), 499.0..=510.0, &folded);
    assert_has(&files.text("warning"), "lower -F");
}

#[test]
#[ignore = "boots a guest"]
fn an_unreadable_stack_is_marked() {
    let files =
        vm::run("wallprof record -o data -- known fenced; wallprof folded data >folded 2>warning");
    let folded = files.text("folded");
    let marked = folded_ms(&folded, &["known;[unreadable];", "fenced;doze"]);
    assert_in(marked, 180.0..=220.0, &folded);
    assert_has(&files.text("warning"), "swapped out or protected");
}

#[test]
#[ignore = "boots a guest"]
fn under_yama_a_withheld_stack_is_marked_and_the_remedy_works() {
    let files = vm::run_on(
        "WALLPROF_DISTRO_KERNEL",
        "--target debug",
        &["--icount"],
        "start known as-user known deadlock
         for scope in 1 0; do
             echo $scope >/proc/sys/kernel/yama/ptrace_scope
             user wallprof record -p $pid --duration 1 -o data
             wallprof folded data >folded$scope 2>warning$scope
             wallprof locks data >locks$scope 2>/dev/null
         done",
    );
    let folded = files.text("folded1");
    assert_in(
        folded_ms(&folded, &["[withheld]"]),
        2000.0..=4000.0,
        &folded,
    );
    assert_has(&files.text("warning1"), "kernel.yama.ptrace_scope=0");
    assert_has(
        &files.text("locks1"),
        "Threads that never woke from their last wait (3 of 3)",
    );
    assert_has(&files.text("locks0"), "Found a deadlock of 2 threads");
    assert_has(&files.text("folded0"), ";main;");
    assert_eq!(files.text("warning0"), "");
}

//! Recording without the series: beside a recording with it, and at each level of privilege.

use crate::vm::{self, Files, Kernel, WALLPROF, assert_has, assert_in, folded_ms, on_each_kernel};

on_each_kernel! {
    a_recording_holds_neither_the_heap_nor_the_environment,
}

/// The kernel with the series and tracepoints. Virtual CPUs would take turns, and the timer of the one
/// that waits would be late.
fn with_tracepoints(script: &str) -> Files {
    vm::run_on(
        "WALLPROF_DISTRO_KERNEL",
        "--target debug",
        &["--icount", "--cpus", "1"],
        script,
    )
}

/// Each is the other's judge. The two count the same expiries, so only their edges and their
/// running stacks are a matter of chance.
#[test]
#[ignore = "boots a guest"]
fn one_workload_recorded_both_ways_at_once_reads_the_same() {
    let files = with_tracepoints(
        "wallprof record -F 200 --no-kernel -o series -- \
             wallprof record -F 200 --no-kernel --without-series -o mainline -- \
             sh -c 'known locks & known split; loads halves; wait'",
    );
    for (view, parts) in [
        ("--thread known", &["[running]"][..]),
        ("--thread known", &["[runnable]"]),
        ("--thread known", &[";split;doze;", "[sleep]"]),
        ("--thread known", &[";split;spin;"]),
        ("--thread loads", &[";in_the_kernel;"]),
        ("--thread loads", &[";halves;spin;"]),
        ("--thread contender", &[";take_hot;"]),
        ("--thread idle", &[";await_work;", "[sleep]"]),
        (
            "--critical-path contender",
            &["[waits for known]", "[waits for a timer]"],
        ),
    ] {
        let [series, mainline] = ["series", "mainline"].map(|name| {
            let folded = files.host(WALLPROF, &format!("folded {name} {view}")).1;
            (
                100.0 * folded_ms(&folded, parts) / folded_ms(&folded, &[]),
                folded,
            )
        });
        println!("{view} {parts:?}: {:.1}% and {:.1}%", series.0, mainline.0);
        assert!(series.0 > 0.0, "{parts:?}\n{}", series.1);
        let context = format!("{parts:?}\n{}\n{}", series.1, mainline.1);
        assert_in(mainline.0 - series.0, -3.0..=3.0, &context);
    }
}

#[test]
#[ignore = "boots a guest"]
fn with_less_privilege_it_says_what_is_missing_and_keeps_all_time() {
    let files = vm::run(
        "for level in 2 1; do
             echo $level >/proc/sys/kernel/perf_event_paranoid
             for job in 'known split' 'loads halves' 'known restless'; do
                 user wallprof record --without-series -F 500 -o ${job#* }$level -- $job 2>said$level
             done
         done",
    );
    assert_has(
        &files.text("said2"),
        "without wakers, exact states or the stacks of",
    );
    assert_has(
        &files.text("said1"),
        "without wakers or exact states; they need root",
    );
    let folded = |name| files.host(WALLPROF, &format!("folded {name}"));
    for name in ["split1", "split2"] {
        let (_, folded, warnings) = folded(name);
        assert_in(
            folded_ms(&folded, &[";split;doze;", "[sleep]"]),
            690.0..=730.0,
            &folded,
        );
        assert_in(
            folded_ms(&folded, &[";split;spin;"]),
            240.0..=310.0,
            &folded,
        );
        assert_has(&warnings, "as sleep");
    }
    // Time in the kernel is not given to the code around it.
    for (name, kernel) in [
        ("halves1", ";in_the_kernel;"),
        ("halves2", "[no stack];[running]"),
    ] {
        let folded = folded(name).1;
        let running = folded_ms(&folded, &["[running]"]);
        let shares = [";spin;", kernel].map(|it| folded_ms(&folded, &[it, "[running]"]) / running);
        shares
            .into_iter()
            .for_each(|it| assert_in(it, 0.45..=0.55, &folded));
    }
    let (_, restless, warnings) = folded("restless2");
    assert_in(folded_ms(&restless, &[]), 498.0..=520.0, &restless);
    assert_has(&warnings, "marked [no stack]");
}

#[test]
#[ignore = "boots a guest"]
fn runs_that_are_shorter_than_a_tick_get_their_own_stacks() {
    let files = vm::run("wallprof record --without-series -F 1000 -o data -- loads runs 60 >truth");
    let folded = files.host(WALLPROF, "folded data --state running").1;
    let share = folded_ms(&folded, &[";in_short_runs;"]) / folded_ms(&folded, &[]);
    let truth: f64 = files.text("truth").trim().parse().unwrap();
    assert_in(share - truth, -0.03..=0.03, &folded);
}

/// `/proc` does not give the frame pointer, which the unwind tables of such code start from.
#[test]
#[ignore = "boots a guest"]
#[cfg(target_arch = "x86_64")]
fn a_thread_that_never_wakes_has_a_whole_stack_through_code_with_frame_pointers() {
    let files = vm::run(
        "cp $0/plugin.so .; start loads plugin ./plugin.so
         wallprof record --without-series -p $pid --duration 0.5 -o data",
    );
    let folded = files.host(WALLPROF, "folded data").1;
    let whole = [
        "loads;_start;",
        ";main;load_and_delete;plugin_waits;",
        "nanosleep_[k];",
    ];
    assert_in(folded_ms(&folded, &whole), 490.0..=700.0, &folded);
}

fn a_recording_holds_neither_the_heap_nor_the_environment(kernel: Kernel) {
    let files = kernel.run(
        "export SECRET=hunter$((1 + 1))
         for who in user ''; do $who wallprof record -o by$who -- loads neighbours; done
         wallprof record -o coroutine -- loads coroutine
         env -i $(seq -f \"S%g=$SECRET\" 100) $0/wallprof record -o retitled -- $0/loads retitle
         start loads keyed; wallprof record -p $pid --duration 0.1 -o split
         start known deadlock; wallprof record -p $pid --duration 0.1 -o attached",
    );
    for (name, function) in [
        ("byuser", ";sleep_below_a_secret;"),
        ("by", ";sleep_below_a_secret;"),
        ("attached", ";main;"),
        ("retitled", ";main;retitle_then_exec;doze;"),
        ("split", ";main;keyed;doze;"),
        ("coroutine", ";coroutine;spin"),
        ("coroutine", ";coroutine;doze;"),
        ("coroutine", ";start_thread;switch_stacks;doze;"),
    ] {
        assert_has(&files.host(WALLPROF, &format!("folded {name}")).1, function);
        assert!(!files.holds(name, "hunter2"), "{name}");
    }
}

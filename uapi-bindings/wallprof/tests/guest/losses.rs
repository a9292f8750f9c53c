//! All of a program's time is recorded, and time that cannot be is counted and charged to nobody.

use crate::vm::{Files, Kernel, WALLPROF, assert_has, assert_in, folded_ms, on_each_kernel, table};

on_each_kernel! {
    ten_thousand_threads_that_exit_together_keep_their_time,
    a_storm_of_short_processes_keeps_its_time,
    lost_time_is_counted_for_each_thread,
    a_lost_exec_gives_no_time_to_the_program_before_it,
}

/// The milliseconds that the workload says its threads lived, and those in its recording.
fn truth_and_recorded(files: &Files, name: &str) -> (f64, f64) {
    let truth: f64 = files.text(&format!("{name}.truth")).trim().parse().unwrap();
    let folded = files.host(WALLPROF, &format!("folded {name}")).1;
    (truth / 1e6, folded_ms(&folded, &[]))
}

/// The first figure of a thread's row.
fn seconds(row: &str) -> f64 {
    row.split_whitespace().nth(2).unwrap().parse().unwrap()
}

/// Records the workload as root and as a user.
fn record_as_both(kernel: Kernel, machine: &[&str], workload: &str) -> Files {
    let script = format!(
        "ulimit -u 20000 || ulimit -p 20000
         wallprof record -o root -- {workload} >root.truth 2>root.said
         user wallprof record -o user -- {workload} >user.truth 2>user.said"
    );
    let machine = [&["--icount", "--memory", "4096"], machine].concat();
    kernel.run_in(&machine, &script)
}

/// The truth ends as the threads begin to exit, so a recording may have more. With `may_overflow`
/// it may warn that it lacks some of that more.
#[track_caller]
fn assert_all_kept(files: &Files, who: &str, may_overflow: bool) {
    let (truth, recorded) = truth_and_recorded(files, who);
    let said = files.text(&format!("{who}.said"));
    assert!(
        recorded >= 0.99 * truth,
        "{who}: {recorded} of {truth} ms\n{said}"
    );
    assert!(may_overflow || !said.contains("warning"), "{who}: {said}");
}

/// The members' seconds in one of the report's tables. Each slept for 2 s.
fn members(report: &str, title: &str) -> Vec<f64> {
    let table = report.split("\n\n").find(|table| table.starts_with(title));
    let rows = table.unwrap_or_default().lines();
    rows.filter(|row| row.ends_with("  member"))
        .map(seconds)
        .collect()
}

fn ten_thousand_threads_that_exit_together_keep_their_time(kernel: Kernel) {
    for cpus in ["1", "8"] {
        let files = record_as_both(kernel, &["--cpus", cpus], "loads pool 10000 2000");
        for who in ["root", "user"] {
            let report = files.host(WALLPROF, &format!("report --full {who}")).1;
            let kept = members(&report, "Seconds in each state");
            let whole = kept.iter().filter(|&&seconds| seconds >= 1.98).count();
            let share = kept.iter().map(|it| it.min(2.0)).sum::<f64>() / 200.0;
            println!("{cpus} CPUs, {who}: {share:.1}% of the sleep, {whole} whole threads");
            // A user's reader queues behind all those threads, and eight rings share what a user
            // may lock. So their last waits for a CPU may be lost.
            let may_overflow = (kernel, cpus, who) == (Kernel::Series, "8", "user");
            assert_all_kept(&files, who, may_overflow);
            assert_eq!(whole, 10_000, "{who}");
        }
    }
}

fn a_storm_of_short_processes_keeps_its_time(kernel: Kernel) {
    let files = record_as_both(kernel, &[], "loads storm 1000");
    assert_all_kept(&files, "root", false);
    assert_all_kept(&files, "user", false);
}

fn lost_time_is_counted_for_each_thread(kernel: Kernel) {
    let files = kernel.run(
        "wallprof record -F 1000 --buffer 128K -o data -- loads pollers 20 3000 >data.truth 2>said &
         sleep 1; kill -STOP $!; sleep 1.5; kill -CONT $!; wait",
    );
    let (truth, recorded) = truth_and_recorded(&files, "data");
    let (_, report, warnings) = files.host(WALLPROF, "report data");
    let rows = table(&report, "Seconds that were lost").lines().skip(2);
    let rows = Vec::from_iter(rows.filter(|row| row.ends_with("  member")));
    assert_eq!(rows.len(), 20, "{report}");
    for row in &rows {
        assert_in(seconds(row), 0.5..=1.6, &report);
    }
    let total = warnings
        .split_once("at least ")
        .unwrap()
        .1
        .split_once(' ')
        .unwrap()
        .0;
    let lost = 1e3 * total.parse::<f64>().unwrap();
    assert_in((recorded + lost) / truth, 0.995..=1.01, &warnings);
    for text in [files.text("said"), warnings] {
        assert_has(&text, "s of member (TID ");
        assert_has(&text, "larger --buffer");
    }
}

fn a_lost_exec_gives_no_time_to_the_program_before_it(kernel: Kernel) {
    let files = kernel.run(
        "for name in alive gone; do
             [ $name = alive ] && nap=5000 || nap=200
             wallprof record --buffer 128K -o $name -- sh -c \
                 \"sleep 0.2; kill -STOP \\$PPID; loads pool 2000 100; exec loads doze $nap\" &
             sleep 1.5; kill -CONT $!; wait
         done",
    );
    for name in ["alive", "gone"] {
        let (_, folded, warnings) = files.host(WALLPROF, &format!("folded {name}"));
        assert_has(&warnings, " is lost");
        let shell = Vec::from_iter(folded.lines().filter(|line| line.starts_with("sh;")));
        assert_in(folded_ms(&shell.join("\n"), &[]), 180.0..=700.0, &folded);
    }
    let folded = files.host(WALLPROF, "folded alive").1;
    assert!(
        folded_ms(&folded, &["loads;_start;", ";main;doze;"]) > 500.0,
        "{folded}"
    );
}

#[test]
#[ignore = "boots a guest"]
fn a_long_wait_whose_last_sample_is_lost_is_kept_until_the_overflow() {
    let files = Kernel::Series.run(
        "wallprof record --buffer 128K -o data -- loads pool 1000 2500 >data.truth 2>said &
         sleep 2.3; kill -STOP $!; sleep 1.5; kill -CONT $!; wait",
    );
    assert_has(&files.text("said"), "a buffer was full");
    let (truth, _) = truth_and_recorded(&files, "data");
    let folded = files.host(WALLPROF, "folded data").1;
    let asleep = folded_ms(&folded, &["[sleep]"]);
    assert_in(asleep / truth, 0.99..=1.01, &folded);
    let report = files.host(WALLPROF, "report data").1;
    assert!(!report.contains("never woke"), "{report}");
}

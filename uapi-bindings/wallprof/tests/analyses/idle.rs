//! What opens a report, and which waits `report` and `flame` leave out.

use crate::made_up::{Recording, Running, Sleep};
use crate::{MAIN, assert_has, server, sorted_lines, table};

fn left_out(recording: &Recording) -> Option<String> {
    let report = recording.output("report");
    let mut lines = report.lines();
    Some(
        lines
            .find_map(|it| it.strip_prefix("Left out (--idle): "))?
            .into(),
    )
}

#[test]
fn waiting_for_work_is_summed_up_and_can_be_shown() {
    let mut recording = server();
    for (tid, name, wait) in [
        (2, "pool", "serve pthread_cond_wait"),
        (3, "pool", "serve pthread_cond_wait"),
        (4, "reaper", "wait4"),
    ] {
        let thread = recording.thread(tid, name);
        recording.spend(thread, 0..1000, Sleep, wait);
    }
    assert_eq!(
        left_out(&recording).unwrap(),
        "3.000 s of waiting for work by 2 × pool, reaper; \
         most in pthread_cond_wait <- serve (program.c:18)"
    );
    assert_eq!(
        table(&recording.output("report"), "Seconds in each state")[1..],
        [
            "idle 3.000 0.000 0.000 3.000 0.000 0.000 3 threads (--idle)",
            "all 4.000 0.400 0.000 3.400 0.000 0.200 4 threads",
        ]
    );
    for (command, shown) in [
        ("report", false),
        ("flame", false),
        ("folded --no-idle", false),
        ("export --format firefox --no-idle", false),
        ("report --idle", true),
        ("flame --idle", true),
        ("report --thread r* --thread app", true),
        ("folded", true),
    ] {
        let output = recording.output(command);
        assert_eq!(output.contains("wait4"), shown, "{command}");
    }
}

#[test]
fn a_worker_s_parked_time_is_left_out_and_its_wait_inside_the_work_is_not() {
    let mut recording = Recording::new();
    let [busy, stuck] = [2, 3].map(|tid| recording.thread(tid, &format!("pool-{tid}")));
    recording.spend(busy, 0..100, Running, "serve compress");
    recording.spend(busy, 100..300, Sleep, "serve fetch pthread_cond_wait");
    recording.spend(busy, 300..1000, Sleep, "serve pthread_cond_wait");
    recording.spend(stuck, 0..1000, Sleep, "serve fetch pthread_cond_wait");
    assert_eq!(
        sorted_lines(&recording.output("folded --no-idle")),
        [
            "pool-2;_start;serve;compress;[running] 100000000",
            "pool-2;_start;serve;fetch;pthread_cond_wait;[sleep] 200000000",
            "pool-3;_start;serve;fetch;pthread_cond_wait;[sleep] 1000000000",
        ]
    );
}

#[test]
fn a_pool_that_is_never_idle_shows_its_wait_inside_the_work() {
    for (other, ms) in [
        ("serve fetch compress", 100),
        ("serve fetch", 100),
        ("serve", 100),
        ("serve compress", 10),
    ] {
        let mut recording = server();
        let worker = recording.thread(2, "pool");
        recording.spend(worker, 0..ms, Running, other);
        recording.spend(worker, ms..1000, Sleep, "serve fetch pthread_cond_wait");
        assert_eq!(left_out(&recording), None, "{other}");
    }
}

#[test]
fn a_loop_that_waits_at_two_places_may_be_in_a_job_at_either() {
    for (second, is_left_out) in [("loop", true), ("loop+1", false)] {
        let mut recording = server();
        let worker = recording.thread(2, "pool");
        recording.spend(worker, 0..300, Sleep, "loop pthread_cond_wait");
        let stack = format!("{second} pthread_cond_wait");
        recording.spend(worker, 300..1000, Sleep, &stack);
        assert_eq!(left_out(&recording).is_some(), is_left_out, "{second}");
    }
}

#[test]
fn a_wait_in_a_call_beside_the_work_is_for_work() {
    let mut recording = server();
    let worker = recording.thread(2, "pool");
    recording.spend(worker, 0..50, Running, "serve compress");
    recording.spend(worker, 50..1000, Sleep, "serve fetch pthread_cond_wait");
    assert_has(&left_out(&recording).unwrap(), "0.950 s");
}

#[test]
fn a_moment_s_sleep_at_a_shallower_stack_changes_nothing() {
    for (moment, is_left_out) in [(10, true), (200, false)] {
        let mut recording = server();
        let worker = recording.thread(2, "worker");
        recording.spend(worker, 0..moment, Sleep, "serve read");
        recording.spend(worker, moment..1000, Sleep, "serve fetch pthread_cond_wait");
        recording.spend(worker, 1000..1100, Running, "serve compress");
        assert_eq!(left_out(&recording).is_some(), is_left_out, "{moment} ms");
    }
}

#[test]
fn when_in_doubt_a_wait_is_shown() {
    for stack in [
        "serve read",
        "serve nanosleep",
        "serve pthread_mutex_lock",
        "serve epoll_wait",
        "serve queue_push pthread_cond_wait",
        "… serve pthread_cond_wait",
    ] {
        let mut recording = server();
        let other = recording.thread(2, "other");
        recording.spend(other, 0..50, Running, "serve compress");
        recording.spend(other, 50..1000, Sleep, stack);
        assert!(!recording.run("report").0.contains("Left out"), "{stack}");
    }
}

#[test]
fn a_program_that_only_waits_shows_its_waiting() {
    let mut recording = Recording::new();
    recording.spend(MAIN, 0..1000, Sleep, "main pthread_cond_wait");
    assert_eq!(left_out(&recording), None);
}

#[test]
fn threads_that_never_woke_open_the_report_by_stack_with_locks_first() {
    let mut recording = server();
    for (tid, name, stack) in [
        (2, "pool", "pthread_cond_wait"),
        (3, "worker", "serve fetch read"),
        (4, "worker", "serve fetch read"),
        (5, "writer", "serve pthread_mutex_lock"),
    ] {
        let thread = recording.thread(tid, name);
        recording.hang(thread, 0..400, stack);
        recording.hang(thread, 400..1000, stack);
    }
    let late = recording.thread(6, "late");
    recording.spend(late, 0..500, Running, "compress");
    recording.hang(late, 500..1000, "main read");
    let report = recording.output("report");
    assert_eq!(
        Vec::from_iter(report.lines().skip(2).take(4)),
        [
            "4 threads never woke",
            "  writer: on mutex, in pthread_mutex_lock <- serve (program.c:18)",
            "  2 × worker: in read <- fetch (program.c:19) <- serve",
            "  pool: in pthread_cond_wait (program.c:24) <- _start",
        ]
    );
    assert_has(
        &table(&report, "Functions by self")[0],
        "fetch (program.c:19) in read",
    );
}

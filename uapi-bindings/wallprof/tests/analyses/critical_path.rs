//! `--critical-path`, and the timeline's arrows.

use serde_json::Value;

use crate::made_up::{Iowait, Recording, Runnable, Running, TIMER, by};
use crate::{MAIN, assert_has, sorted_lines};

/// Sorted, in milliseconds, and without `_start`.
#[track_caller]
fn path(recording: &Recording, options: &str) -> Vec<String> {
    let folded = recording.output(&format!("folded --critical-path {options}"));
    let folded = folded.replace("_start;", "").replace("000000\n", "\n");
    sorted_lines(&folded).into_iter().map(Into::into).collect()
}

/// The main thread waits for a proxy, which waits for a backend in another process.
fn three_tiers() -> Recording {
    let mut recording = Recording::with_wakers();
    let (proxy, backend) = (recording.thread(2, "proxy"), (3, 3));
    recording.fork(1, backend, 0);
    recording.exec(3, "backend", 0);
    recording.spend(MAIN, 0..100, Running, "main");
    recording.wait(MAIN, 100..1000, "main read", by(proxy));
    recording.spend(proxy, 0..300, Running, "serve");
    recording.wait(proxy, 300..900, "fetch read", by(backend));
    recording.spend(proxy, 900..1000, Runnable, "fetch read");
    recording.wait(backend, 0..500, "main nanosleep", TIMER);
    recording.spend(backend, 500..1000, Running, "main compress");
    recording
}

#[test]
fn each_wait_is_replaced_by_what_its_waker_did_to_any_depth() {
    let to_backend = "app;main;read;[waits for proxy];fetch;read;[waits for backend];main";
    assert_eq!(
        path(&three_tiers(), "app"),
        [
            "app;main;[running] 100",
            "app;main;read;[waits for proxy];fetch;read;[runnable] 100",
            &format!("{to_backend};compress;[running] 400"),
            &format!("{to_backend};nanosleep;[waits for a timer];[sleep] 200"),
            "app;main;read;[waits for proxy];serve;[running] 200",
        ]
    );
}

#[test]
fn the_report_opens_with_the_causes() {
    let report = three_tiers().output("report --critical-path 1 --top 1");
    let lines = report
        .lines()
        .map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
    assert_eq!(
        Vec::from_iter(lines.skip(2).take(6)),
        [
            "Critical path of app (TID 1): 1.000 s",
            "40.0% 0.400 s backend runs",
            "command: backend",
            "in: compress (program.c:20) <- main",
            "via: app (read) → proxy (read) → backend",
            "60.0% 0.600 s 4 smaller causes (--full)",
        ]
    );
}

#[test]
fn a_selection_cuts_the_chosen_thread_and_hides_no_waker() {
    let recording = three_tiers();
    assert_eq!(
        path(
            &recording,
            "app --thread app --from 0.25 --to 0.95 --state running,runnable"
        ),
        [
            "app;main;read;[waits for proxy];fetch;read;[runnable] 50",
            "app;main;read;[waits for proxy];fetch;read;[waits for backend];main;compress;[running] 400",
            "app;main;read;[waits for proxy];serve;[running] 50",
        ]
    );
    let refused = recording.try_run("report --critical-path app --pid 3");
    assert_eq!(refused.status.code(), Some(1));
    assert_has(&String::from_utf8_lossy(&refused.stderr), "no such thread");
}

#[test]
fn every_view_carries_the_path() {
    let recording = three_tiers();
    for command in ["flame", "export --format firefox"] {
        let out = recording.output(&format!("{command} --critical-path app"));
        assert_has(&out, "[waits for backend]");
    }
    let pprof = recording
        .try_run("export --format pprof --critical-path app")
        .stdout;
    let mut bytes = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&pprof[..]), &mut bytes).unwrap();
    assert_has(&String::from_utf8_lossy(&bytes), "[waits for backend]");
}

#[test]
fn the_pieces_of_a_long_wait_share_its_waker_unless_its_end_is_lost() {
    let mut recording = Recording::with_wakers();
    let job = recording.thread(2, "job");
    recording.spend(job, 0..900, Running, "compress");
    recording.hang(MAIN, 0..100, "main read");
    recording.hang(MAIN, 100..300, "main read");
    recording.wait(MAIN, 300..300, "main read", by(job));
    recording.hang(MAIN, 300..400, "main fetch");
    recording.wait(MAIN, 500..700, "main read", by(job));
    recording.hang(MAIN, 700..900, "main serve");
    assert_eq!(
        path(&recording, "app"),
        [
            "app;main;fetch;[not followed: no waker is known];[sleep] 100",
            "app;main;read;[waits for job];compress;[running] 500",
            "app;main;serve;[not followed: never woken];[sleep] 200",
        ]
    );
}

#[test]
fn a_waker_is_followed_from_before_its_birth_through_exec_to_its_exit() {
    let mut recording = Recording::with_wakers();
    let (reader, child) = (recording.thread(2, "reader"), (3, 3));
    recording.spend(MAIN, 0..1000, Running, "main");
    recording.fork(1, child, 200);
    recording.spend(child, 200..300, Running, "serve");
    recording.exec(3, "tool", 300);
    recording.spend(child, 300..500, Iowait, "read");
    recording.spend(child, 600..800, Running, "compress");
    recording.exit(child, 800);
    recording.wait(reader, 0..900, "read", by(child));
    recording.wait(reader, 900..1000, "read", by((9, 9)));
    assert_eq!(
        path(&recording, "reader"),
        [
            "reader;read;[not followed: a process, pid 9, is not recorded];[sleep] 100",
            "reader;read;[not followed: no sample of tool];[sleep] 100",
            "reader;read;[not followed: tool exits];[sleep] 100",
            "reader;read;[waits for app];main;[running] 200",
            "reader;read;[waits for app];serve;[running] 100",
            "reader;read;[waits for tool];compress;[running] 200",
            "reader;read;[waits for tool];read;[not followed: no waker is known];[iowait] 200",
        ]
    );
}

#[test]
fn timeouts_are_followed_only_if_nothing_came_of_them() {
    let mut recording = Recording::with_wakers();
    let [poller, job] = [(2, "poller"), (3, "job")].map(|(tid, name)| recording.thread(tid, name));
    recording.spend(job, 0..600, Running, "compress");
    recording.wait(poller, 0..200, "pthread_cond_wait", TIMER);
    recording.wait(poller, 200..400, "pthread_cond_wait", TIMER);
    recording.wait(poller, 400..500, "pthread_cond_wait", by(job));
    recording.wait(MAIN, 0..210, "main read", by(poller));
    assert_eq!(
        path(&recording, "poller"),
        [
            "poller;pthread_cond_wait;[waits for job, after timeouts];compress;[running] 400",
            "poller;pthread_cond_wait;[waits for job];compress;[running] 100",
        ]
    );
    assert_has(
        &path(&recording, "app").join("\n"),
        "[waits for poller];pthread_cond_wait;[times out];[sleep] 200",
    );
}

#[test]
fn without_wakers_the_time_is_whole_and_says_what_is_missing() {
    let (out, err) = crate::server().run("folded --critical-path app --no-kernel");
    assert_has(
        &out,
        "read;[not followed: no waker is known];[sleep] 400000000",
    );
    assert_has(&err, "does not say who ended each wait");
}

/// Random wakers contradict each other, with cycles and gaps. There is enough to need the file.
#[test]
fn whatever_the_wakers_say_the_total_is_the_thread_s() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut recording = Recording::with_wakers();
    let threads = [2, 3, 4, 5].map(|tid| recording.thread(tid, &format!("t{tid}")));
    let mut totals = [0; 4];
    for (thread, total) in threads.into_iter().zip(&mut totals) {
        let mut now = 0;
        for _ in 0..1500 {
            let ms = now..now + 10 * random.u64(..6);
            now = ms.end;
            *total += ms.end - ms.start;
            let waker = by(threads[random.usize(..4)]);
            match random.u8(..8) {
                0 => *total -= ms.end - ms.start,
                1 => recording.hang(thread, ms, "read"),
                2 | 3 => recording.spend(thread, ms, Running, "serve"),
                4 => recording.wait(thread, ms, "pthread_mutex_lock", TIMER),
                5 => recording.wait(thread, ms, "pthread_mutex_lock", waker),
                _ => recording.wait(thread, ms, "read", waker),
            }
        }
    }
    for ((_, tid), total) in threads.into_iter().zip(totals) {
        let lines = path(&recording, &tid.to_string());
        let ms = lines
            .iter()
            .map(|it| it.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
        assert_eq!(ms.sum::<u64>(), total);
    }
    assert_has(
        &recording.output("locks --top 20"),
        "held by t3: running in serve",
    );
}

#[test]
fn the_timeline_has_an_arrow_for_each_wake_up_between_selected_threads() {
    let arrows = |options: &str| {
        let trace = three_tiers().run(&format!("timeline{options}")).0;
        let trace: Value = serde_json::from_str(&trace).unwrap();
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let ends = events.filter(|it| it["name"] == "wake-up");
        Vec::from_iter(
            ends.map(|it| format!("{} {} {} {}", it["id"], it["ph"], it["tid"], it["ts"])),
        )
    };
    let first = [r#"1 "s" 3 1900000.0"#, r#"1 "f" 2 1900000.0"#];
    let second = [r#"2 "s" 2 2000000.0"#, r#"2 "f" 1 2000000.0"#];
    assert_eq!(arrows(""), [first, second].concat());
    assert_eq!(arrows(" --to 0.95"), first);
    assert_eq!(arrows(" --exclude-thread app"), first);
}

#[test]
fn the_sleeps_of_a_periodic_worker_are_not_the_fault_of_whoever_stops_it() {
    let mut recording = Recording::with_wakers();
    let worker = recording.thread(2, "worker");
    recording.spend(MAIN, 0..1000, Running, "main");
    recording.wait(worker, 0..400, "pthread_cond_wait", TIMER);
    recording.spend(worker, 400..900, Running, "compress");
    recording.wait(worker, 900..1000, "pthread_cond_wait", by(MAIN));
    assert_has(
        &path(&recording, "worker").join("\n"),
        "[times out];[sleep] 400",
    );
}

#[test]
fn a_tid_that_is_used_again_is_not_the_dead_thread() {
    let mut recording = Recording::with_wakers();
    recording.fork(1, (3, 3), 0);
    recording.exit((3, 3), 100);
    recording.wait(MAIN, 60_000..61_000, "read", by((3, 3)));
    assert_eq!(
        path(&recording, "1"),
        ["app;read;[not followed: a process, pid 3, is not recorded];[sleep] 1000"]
    );
}

#[test]
fn an_exec_goes_on_from_the_thread_that_made_it() {
    let mut recording = Recording::with_wakers();
    let (leader, other) = ((3, 3), (3, 4));
    recording.fork(1, leader, 0);
    recording.fork(3, other, 0);
    recording.spend(leader, 0..400, Iowait, "epoll_wait");
    recording.spend(other, 0..400, Running, "serve");
    recording.exit(leader, 400);
    recording.exec(3, "tool", 400);
    recording.spend(leader, 400..1000, Running, "compress");
    recording.wait(MAIN, 0..1000, "read", by(leader));
    assert_eq!(
        path(&recording, "1"),
        [
            "app;read;[waits for app];serve;[running] 400",
            "app;read;[waits for tool];compress;[running] 600"
        ]
    );
}

#[test]
fn any_wait_is_followed_through_its_timeouts_but_a_sleep_is_not() {
    for (call, expected) in [
        (
            "poll",
            "poll;[waits for job, after timeouts];compress;[running] 400",
        ),
        ("nanosleep", "nanosleep;[waits for a timer];[sleep] 400"),
    ] {
        let mut recording = Recording::with_wakers();
        let job = recording.thread(2, "job");
        recording.spend(job, 0..500, Running, "compress");
        recording.wait(MAIN, 0..200, call, TIMER);
        recording.wait(MAIN, 200..400, call, TIMER);
        recording.wait(MAIN, 400..500, call, by(job));
        assert_has(&path(&recording, "app").join("\n"), expected);
    }
}

#[test]
fn namesakes_carry_their_pids_and_a_row_stays_in_one_thread() {
    let mut recording = Recording::with_wakers();
    recording.fork(1, (7, 7), 0);
    recording.wait(MAIN, 0..100, "main fetch wait4", by((7, 7)));
    recording.spend((7, 7), 0..100, Running, "__brk");
    let report = recording.output("report --critical-path 1");
    assert_has(&report, "s  app[7] runs\n");
    assert_has(&report, "via:     app[1] (wait4) → app[7]\n");
    assert_eq!(
        crate::table(&report, "Functions by self"),
        ["100.0% 0.100 0.100 0.100 __brk (program.c:27)"]
    );
}

#[test]
fn unrecorded_wakers_are_grouped_by_process() {
    let mut recording = Recording::with_wakers();
    recording.wait(MAIN, 0..100, "read", by((9, 10)));
    recording.wait(MAIN, 100..200, "read", by((9, 11)));
    assert_eq!(
        path(&recording, "1"),
        ["app;read;[not followed: a process, pid 9, is not recorded];[sleep] 200"]
    );
}

#[test]
fn waits_for_any_child_are_followed_to_the_child_that_ended_the_last() {
    let mut recording = Recording::with_wakers();
    for (pid, name, life) in [
        (2, "quick", 0..300),
        (3, "slow", 0..600),
        (4, "next", 600..1000),
    ] {
        recording.fork(1, (pid, pid), life.start);
        recording.rename((pid, pid), name, life.start);
        recording.spend((pid, pid), life, Running, "compress");
    }
    recording.hang(MAIN, 0..100, "main wait4");
    for (ms, pid) in [(100..300, 2), (300..600, 3), (600..1000, 4)] {
        recording.wait(MAIN, ms, "main wait4", by((pid, pid)));
    }
    assert_eq!(
        path(&recording, "1"),
        [
            "app;main;wait4;[waits for next];compress;[running] 400",
            "app;main;wait4;[waits for slow];compress;[running] 600",
        ]
    );
}

//! Who held a lock.

use crate::made_up::{Iowait, Recording, Running, by};
use crate::{MAIN, assert_has};

/// The lock goes from the writer to the rival, and then to the main thread.
fn queue() -> Recording {
    let mut recording = Recording::with_wakers();
    let [writer, rival] =
        [(2, "writer"), (3, "rival")].map(|(tid, name)| recording.thread(tid, name));
    recording.spend(writer, 0..550, Iowait, "fetch");
    recording.spend(writer, 550..1000, Running, "main");
    recording.wait(rival, 100..600, "serve pthread_mutex_lock", by(writer));
    recording.spend(rival, 600..800, Running, "compress");
    recording.hang(MAIN, 200..400, "main pthread_mutex_lock");
    recording.wait(MAIN, 400..800, "main pthread_mutex_lock", by(rival));
    recording
}

fn holders(text: &str) -> Vec<&str> {
    let lines = text.lines().filter(|line| line.contains("held by"));
    lines
        .map(|line| line.trim().split(" (").next().unwrap())
        .collect()
}

#[test]
fn the_holder_is_who_ends_the_first_wait_in_the_queue() {
    let recording = queue();
    assert_eq!(
        holders(&recording.output("locks")),
        [
            "0.450 s    held by writer: iowait in fetch",
            "0.200 s    held by rival: running in compress",
            "0.050 s    held by writer: running in main",
        ]
    );
    assert_eq!(
        holders(&recording.output("locks --thread app --to 0.7")),
        [
            "0.350 s    held by writer: iowait in fetch",
            "0.100 s    held by rival: running in compress",
            "0.050 s    held by writer: running in main",
        ]
    );
}

#[test]
fn those_ahead_in_the_queue_are_not_on_the_path() {
    assert_has(
        &queue().output("folded --critical-path app"),
        ";main;pthread_mutex_lock;[waits for writer];_start;fetch;",
    );
}

#[test]
fn an_old_recording_says_why_it_has_no_holders_or_owners() {
    let mut recording = Recording::new();
    recording.hang(MAIN, 0..200, "main pthread_mutex_lock");
    let text = recording.output("locks");
    assert_has(&text, "wants mutex at 0x5000, whose owner was not read");
    assert_has(
        &text,
        "Holders are not shown: the recording does not say who",
    );
}

#[test]
fn a_thread_that_waits_for_a_lock_does_not_hold_it() {
    let mut recording = Recording::with_wakers();
    let rival = recording.thread(2, "rival");
    recording.wait(rival, 0..900, "pthread_mutex_lock", by((9, 9)));
    recording.spend(rival, 900..950, Running, "compress");
    recording.wait(MAIN, 0..950, "pthread_mutex_lock", by(rival));
    assert_eq!(
        holders(&recording.output("locks")),
        ["0.050 s    held by rival: running in compress"]
    );
}

#[test]
fn a_wait_whose_end_is_lost_does_not_go_on() {
    let mut recording = Recording::with_wakers();
    recording.hang(MAIN, 0..1000, "pthread_mutex_lock");
    recording.hang(MAIN, 5000..7000, "epoll_wait");
    let text = recording.output("locks");
    assert_has(&text, "app (TID 1), for 2.000 s\n        epoll_wait");
}

#[test]
fn a_file_s_lock_is_a_lock_among_processes() {
    for stack in ["main flock", "main fcntl"] {
        let mut recording = Recording::with_wakers();
        let [rival, holder] = [(2, "rival"), (3, "holder")].map(|(pid, name)| {
            recording.fork(1, (pid, pid), 0);
            recording.rename((pid, pid), name, 0);
            (pid, pid)
        });
        recording.spend(holder, 0..600, Running, "compress");
        recording.wait(rival, 0..600, stack, by(holder));
        recording.spend(rival, 600..800, Running, "fetch");
        recording.wait(MAIN, 0..800, stack, by(rival));
        let text = recording.output("locks");
        assert_has(&text, "1.400 s  file lock, told by its caller, 2 processes");
        assert_eq!(
            holders(&text),
            [
                "0.600 s    held by holder: running in compress",
                "0.200 s    held by rival: running in fetch",
            ]
        );
    }
}

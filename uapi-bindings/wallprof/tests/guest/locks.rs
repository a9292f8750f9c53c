//! `locks`, on each kind of wait and on deadlocks. It runs in the guest, whose glibc is stripped.

use crate::stacks_common::{need, record, record_on, scratch, shell, with_planted};
use crate::vm::{Files, Kernel, WALLPROF, assert_has, on_each_kernel};

on_each_kernel! {
    each_kind_of_wait_is_told_with_and_without_symbols_and_kernel_frames,
    a_cycle_of_owners_is_a_deadlock_unless_one_wait_can_time_out,
    a_file_s_lock_has_its_file_its_waiters_and_its_holders,
}

fn a_file_s_lock_has_its_file_its_waiters_and_its_holders(kernel: Kernel) {
    let files = record_on(
        kernel,
        &with_planted(&format!("turns-{}", kernel as u8)),
        "for call in flock fcntl; do able wallprof record -o $call.data -- planted turns $call; done",
    );
    for call in ["flock", "fcntl"] {
        let text = files.host(WALLPROF, &format!("locks {call}.data")).1;
        assert_has(
            &text,
            &format!("file lock on /tmp/test/{call}, 2 processes"),
        );
        assert_has(&text, &format!("from with_{call} "));
        let holder = text.lines().find(|line| line.contains("held by"));
        assert_has(holder.unwrap_or(&text), "<- query_inventory");
    }
}

fn with_futexes(kernel: Kernel, name: &str, script: &str) -> Files {
    let programs = scratch(&format!("{name}-{}", kernel as u8));
    shell(
        &programs,
        "cc -O2 -pthread -fno-ipa-icf $SOURCES/futexes.c -o futexes",
    );
    let look = "look() {
        name=$1; shift; start \"$@\"
        $who wallprof record -p $pid --duration 0.2 -o $name.data; wallprof locks $name.data >$name
    }";
    record_on(kernel, &programs, &format!("{look}\n{script}"))
}

/// The lines without the frames, and without the numbers that change from run to run.
fn outline(text: &str) -> Vec<String> {
    let numbers = regex_lite::Regex::new(r" at 0x\w+| \(TID \d+\)|, for .* s|, pid \d+").unwrap();
    let lines = text.lines().filter(|line| !line.starts_with("        "));
    lines
        .map(|line| numbers.replace_all(line, "").trim().into())
        .collect()
}

fn each_kind_of_wait_is_told_with_and_without_symbols_and_kernel_frames(kernel: Kernel) {
    let files = with_futexes(
        kernel,
        "kinds",
        "who=user look user known as-user futexes kinds; look root futexes kinds",
    );
    let here = files.host(WALLPROF, "locks user.data").1;
    for text in [files.text("user"), files.text("root"), here] {
        let lines = outline(&text);
        let rows = lines
            .iter()
            .filter(|line| line.ends_with("thread") || line.ends_with("threads"));
        let mut rows = Vec::from_iter(rows.map(|row| row.split_once(" s  ").unwrap().1));
        rows.sort_unstable();
        let expected = [
            "futex_waitv first_word, 1 thread",
            "mutex plain, 1 thread",
            "mutex robust, 1 thread",
            "rwlock table, 2 threads",
            "semaphore shared_slots, 1 thread",
            "semaphore slots, 2 threads",
        ];
        assert_eq!(rows, expected, "{text}");
        for line in [
            "wants mutex plain, held by futexes",
            "wants mutex robust, held by futexes",
            "wants rwlock table, held by futexes",
            "wants semaphore slots, which has no owner to read",
        ] {
            assert!(lines.iter().any(|it| it == line), "{line}\n{text}");
        }
        assert!(!text.contains("deadlock"), "{text}");
    }
}

fn a_cycle_of_owners_is_a_deadlock_unless_one_wait_can_time_out(kernel: Kernel) {
    let files = with_futexes(
        kernel,
        "cycles",
        "who=user look attached known as-user futexes cycle
         look nested unshare -pf --mount-proc futexes cycle
         look namesakes unshare -pf --mount-proc futexes namesakes
         user wallprof record --duration 0.5 -o data -- futexes cycle; wallprof locks data >launched
         for name in timed-cycle join abandoned; do look $name futexes $name; done",
    );
    let cycle = [
        "Found a deadlock of 4 threads",
        "first",
        "holds mutex plain",
        "wants rwlock table, held by second",
        "second",
        "holds rwlock table",
        "wants mutex robust, held by third",
        "third",
        "holds mutex robust",
        "wants mutex inheriting, held by fourth",
        "fourth",
        "holds mutex inheriting",
        "wants mutex plain, held by first",
        "",
    ];
    for name in ["attached", "nested", "launched"] {
        let text = files.text(name);
        assert_eq!(outline(&text)[..cycle.len()], cycle, "{name}:\n{text}");
        let stack = regex_lite::Regex::new(r"  pthread_rwlock_rdlock.*\n +first\n").unwrap();
        assert!(stack.is_match(&text), "{text}");
    }
    assert_has(&files.text("attached"), "  bystander (TID");

    let join = [
        "Found a deadlock of 2 threads",
        "joiner",
        "holds mutex plain",
        "waits for joined to end",
        "joined",
        "wants mutex plain, held by joiner",
    ];
    assert_eq!(outline(&files.text("join"))[..join.len()], join);
    for (name, part) in [
        ("timed-cycle", "held by patient"),
        ("abandoned", "whose owner has exited"),
        ("namesakes", "is in another PID namespace"),
    ] {
        let text = files.text(name);
        assert_has(&text, part);
        assert!(!text.contains("deadlock"), "{text}");
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_lambda_that_was_inlined_into_std_thread_is_the_caller() {
    need(&["g++"]);
    let programs = scratch("lambda");
    shell(&programs, "g++ -O2 -pthread $SOURCES/lambda.cpp -o lambda");
    let files = record(&programs, "user wallprof record -o data -- lambda");
    let text = files.host(WALLPROF, "locks data").1;
    let caller = text
        .lines()
        .find(|line| line.contains(" s    from "))
        .unwrap();
    assert_has(caller.split(" <- ").next().unwrap(), "{lambda()#1}");
    assert_has(&text, "held by lambda: sleep in ");
}

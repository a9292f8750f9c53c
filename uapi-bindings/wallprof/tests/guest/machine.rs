//! `record --all`. These run only in guests, since on the host they would record everyone's programs.

use crate::vm::{self, Files, Kernel, WALLPROF, assert_has, assert_in, first_screen, folded_ms};

fn folded(files: &Files, flags: &str) -> String {
    let (code, out, err) = files.host(WALLPROF, format!("folded data {flags}").trim_end());
    assert_eq!(code, Some(0), "{err}");
    out
}

/// On one CPU, a neighbour that was there before takes half of it from a job that comes and goes.
fn a_machines_time_adds_up_and_its_first_screen_names_the_neighbour(kernel: Kernel) {
    let files = kernel.run(
        r#"cp $0/loads /tmp/neighbour; /tmp/neighbour spin 60000 &
         ticks="cut -d' ' -f14,15 /proc/$!/stat >>ticks"
         start known deadlock
         loads now >times
         wallprof record -a -o data -- sh -c "$ticks; loads doze 300; loads work 1000; loads doze 1000; $ticks" 2>said
         loads now >>times"#,
    );
    assert!(
        !files.text("said").contains("warning"),
        "{}",
        files.text("said")
    );
    let all = folded(&files, "");
    let times = Vec::from_iter(
        files
            .text("times")
            .lines()
            .map(|it| it.parse::<f64>().unwrap() / 1e6),
    );
    let length = folded_ms(&all, &["kthreadd;"]);
    assert_in(length, 2250.0..=times[1] - times[0], &all);
    for thread in ["neighbour;", "left;", "ksoftirqd/0;"] {
        assert_in(
            folded_ms(&all, &[thread]),
            length - 20.0..=length + 20.0,
            &all,
        );
    }
    assert_has(&all, ";kthreadd_[k];");
    // It has 1,000 million instructions, and after its exit it has no time.
    let running = folded(&files, "--state running");
    assert_in(folded_ms(&running, &[";work"]), 790.0..=1210.0, &running);
    assert_in(folded_ms(&all, &["loads;"]), length - 150.0..=length, &all);
    // By the kernel's own count. Sampling half of 200 periods is off by 70 ms, as a standard deviation.
    let sum = |line: &str| {
        line.split(' ')
            .map(|it| it.parse::<f64>().unwrap() * 10.0)
            .sum::<f64>()
    };
    let used = Vec::from_iter(files.text("ticks").lines().map(sum));
    let error = folded_ms(&running, &["neighbour;"]) - (used[1] - used[0]);
    assert_in(error, -210.0..=210.0, &running);
    assert!(folded_ms(&running, &[]) <= length + 10.0, "{running}");
    // The CPU is never idle, so all of it is somebody's, the recorder included.
    assert!(folded_ms(&running, &[]) >= length - 50.0, "{running}");

    let screen = first_screen(&files, "report data");
    assert_has(&screen, "2 threads never woke");
    assert_has(&screen, "  neighbour (pid ");
    assert!(!screen.contains("kthreadd"), "{screen}");
}

#[test]
#[ignore = "boots a guest"]
fn adds_up_with_the_series() {
    a_machines_time_adds_up_and_its_first_screen_names_the_neighbour(Kernel::Series);
}

#[test]
#[ignore = "boots a guest"]
fn adds_up_unpatched() {
    a_machines_time_adds_up_and_its_first_screen_names_the_neighbour(Kernel::Unpatched);
}

/// perf writes an exit at such an exec.
fn a_set_uid_program_is_recorded_like_any_other(kernel: Kernel) {
    let files = kernel.run(
        "cp $0/loads /tmp/helper; chown 1001 /tmp/helper; chmod 4755 /tmp/helper
         wallprof record -a -o data -- known as-user sh -c '/tmp/helper doze 1000; :'
         wallprof folded data >folded",
    );
    let all = files.text("folded");
    let asleep = folded_ms(&all, &["helper;_start;", ";main;doze;"]);
    assert_in(asleep, 980.0..=1020.0, &all);
}

#[test]
#[ignore = "boots a guest"]
fn set_uid_with_the_series() {
    a_set_uid_program_is_recorded_like_any_other(Kernel::Series);
}

#[test]
#[ignore = "boots a guest"]
fn set_uid_unpatched() {
    a_set_uid_program_is_recorded_like_any_other(Kernel::Unpatched);
}

#[test]
#[ignore = "boots a guest"]
fn a_flight_recorder_of_the_machine_has_its_last_second_and_a_user_is_refused() {
    let files = vm::run(
        "! user wallprof record -a -o users -- true 2>said
         wallprof record -a --keep 1 -o data -- sh -c 'loads spin 300; loads doze 3000'",
    );
    assert_has(&files.text("said"), "--all needs root");
    let all = folded(&files, "");
    for parts in [&["kthreadd;"][..], &["loads;", ";main;doze;"]] {
        assert_in(folded_ms(&all, parts), 950.0..=1010.0, &all);
    }
    assert!(!all.contains(";spin"), "{all}");
}

/// A wake-up whose switch was missed would leave its thread waiting for a CPU to the end. The
/// threads outrank the recorder, which could otherwise really keep them waiting.
#[test]
#[ignore = "boots a guest"]
fn on_an_idle_unpatched_machine_older_threads_wake_and_run() {
    let files = Kernel::Unpatched.run_in(
        &["--icount", "--cpus", "2"],
        "loads real-time pollers 4 60000 & sleep 1
         wallprof record -a -o data -- sh -c 'for i in 1 2 3 4; do echo for init; sleep 0.5; done'",
    );
    let (all, queued) = (folded(&files, ""), folded(&files, "--state runnable"));
    assert_in(folded_ms(&all, &["member;"]), 8000.0..=9000.0, &all);
    for thread in ["member;", "perfclock-guest;"] {
        let whole = folded_ms(&all, &[thread]);
        assert_in(folded_ms(&queued, &[thread]) / whole, 0.0..=0.05, &queued);
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_cpu_that_comes_online_is_recorded_and_sigusr2_does_no_harm() {
    let files = Kernel::Series.run_in(
        &["--icount", "--cpus", "2"],
        "cpu=/sys/devices/system/cpu/cpu1/online; echo 0 >$cpu; ln -s $0/loads /tmp/late
         wallprof record -a -o data 2>said & sleep 1; kill -USR2 $!
         echo 1 >$cpu; taskset 2 /tmp/late doze 2000; kill $!; wait $!",
    );
    assert_has(&files.text("said"), "CPU 1 has come online");
    assert_has(&files.text("said"), "only with --keep");
    let all = folded(&files, "");
    let asleep = folded_ms(&all, &["late;_start;", ";main;doze;"]);
    assert_in(asleep, 1700.0..=2020.0, &all);
}

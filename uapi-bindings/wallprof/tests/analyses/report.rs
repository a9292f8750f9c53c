//! `report`, `folded`, `locks` and `diff`.

use crate::made_up::{Recording, Runnable, Running, Sleep};
use crate::{MAIN, assert_has, server, sorted_lines, table};

#[test]
fn the_report_opens_with_self_time_by_state_and_line() {
    let report = server().output("report");
    assert!(
        report
            .lines()
            .nth(2)
            .unwrap()
            .starts_with("Functions by self time"),
        "{report}"
    );
    assert_eq!(
        table(&report, "Functions by self time"),
        [
            "40.0% 0.400 0.000 0.400 0.000 0.400 fetch (program.c:19) in read",
            "from: serve <- main",
            "30.0% 0.300 0.300 0.000 0.000 0.300 checksum (program.c:8)",
            "20.0% 0.200 0.000 0.000 0.200 1.000 serve (program.c:18) in read",
            "from: serve <- main",
            "10.0% 0.100 0.100 0.000 0.000 1.000 serve (program.c:18)",
        ]
    );
}

#[test]
fn total_time_counts_a_recursion_once_and_leaves_out_the_runtime() {
    let recording = server();
    assert_eq!(
        table(
            &recording.output("report --top 3"),
            "Functions by total time"
        ),
        [
            "100.0% 1.000 0.400 0.400 0.200 0.300 serve (program.c:18)",
            "100.0% 1.000 0.400 0.400 0.200 0.000 main (program.c:17)",
            "60.0% 0.600 0.000 0.400 0.200 0.600 read (program.c:21)",
        ]
    );
    let full = table(
        &recording.output("report --full"),
        "Functions by total time",
    );
    assert_has(
        &full.join("\n"),
        "100.0% 1.000 0.400 0.400 0.200 0.000 _start",
    );
}

#[test]
fn the_runtime_s_time_goes_to_the_program_s_call() {
    let mut recording = Recording::new();
    recording.spend(MAIN, 0..300, Running, "fetch __libc_malloc __brk");
    recording.spend(MAIN, 300..400, Running, "serve __libc_malloc __brk");
    let report = recording.output("report");
    assert_eq!(
        table(&report, "Functions by self time"),
        [
            "75.0% 0.300 0.300 0.300 fetch (program.c:19) in __libc_malloc",
            "25.0% 0.100 0.100 0.100 serve (program.c:18) in __libc_malloc",
        ]
    );
    assert_has(
        &recording.output("report --full"),
        "fetch (program.c:19) in __brk",
    );
    let totals = table(&report, "Functions by total time").join("\n");
    assert!(
        totals.contains("__libc_malloc") && !totals.contains("__brk"),
        "{totals}"
    );
}

#[test]
fn stacks_show_inlined_frames_and_lines() {
    let frames = "checksum (inlined)  program.c:8\n         parse  program.c:14\n";
    assert_has(&server().output("report"), frames);
}

#[test]
fn kernel_frames_are_shown_on_request_with_the_caller_of_their_time() {
    let recording = server();
    assert!(!recording.output("report").contains("schedule"));
    assert_eq!(
        table(
            &recording.output("report --kernel"),
            "Functions by self time"
        )[0],
        "40.0% 0.400 0.000 0.400 0.000 0.400 fetch (program.c:19) in schedule_[k]"
    );
}

#[test]
fn folded_hides_nothing_and_has_lines_on_request() {
    let recording = server();
    assert_eq!(
        sorted_lines(&recording.output("folded")),
        [
            "app;_start;main;serve;[running] 100000000",
            "app;_start;main;serve;fetch;read;schedule_[k];[sleep] 400000000",
            "app;_start;main;serve;parse;checksum;[running] 300000000",
            "app;_start;main;serve;serve;read;schedule_[k];[iowait] 200000000",
        ]
    );
    assert_has(
        &recording.output("folded --no-kernel"),
        ";fetch;read;[sleep] 400000000",
    );
    assert_has(
        &recording.output("folded --lines"),
        ";parse (program.c:14);checksum (program.c:8);[running] 300000000",
    );
}

#[test]
fn a_lock_s_callers_have_their_lines() {
    let mut recording = Recording::new();
    recording.spend(MAIN, 0..200, Sleep, "main parse pthread_mutex_lock");
    assert_has(
        &recording.output("locks"),
        "0.200 s    from checksum (program.c:8) <- parse (program.c:14) <- main (program.c:17)",
    );
}

#[test]
fn time_before_an_exec_stays_with_the_program_that_spent_it() {
    // BusyBox's shell only takes its last command's name.
    for really_execs in [true, false] {
        let mut recording = Recording::new();
        recording.fork(1, (2, 2), 0);
        recording.spend((2, 2), 0..10, Running, "main");
        recording.exec(2, "sh", 10);
        recording.fork(2, (3, 3), 10);
        recording.exec(3, "sleep", 10);
        recording.spend((3, 3), 10..1010, Sleep, "main read");
        recording.spend((2, 2), 10..1010, Sleep, "main wait4");
        if really_execs {
            recording.exec(2, "touch", 1010);
        } else {
            recording.rename((2, 2), "touch", 1010);
        }
        recording.spend((2, 2), 1010..1030, Running, "main");

        assert_eq!(
            table(&recording.output("report"), "Processes"),
            [
                "1 0.010 0.010 0.000 app",
                "2 1.000 0.000 1.000 \\_ sh",
                "3 1.000 0.000 1.000 \\_ sleep",
                "2 0.020 0.020 0.000 \\_ exec touch",
            ]
        );
        assert_eq!(
            recording.output("folded --thread touch"),
            "touch;_start;main;[running] 20000000\n"
        );
        assert_has(&recording.run("timeline").0, "app → sh → touch");
    }
}

#[test]
fn a_sample_inside_the_first_exec_goes_by_the_program_s_name() {
    let mut recording = Recording::new();
    recording.spend((2, 2), 0..10, Running, "main");
    recording.exec(2, "first", 20);
    assert!(recording.run("folded").0.starts_with("first;"));
}

#[test]
fn many_processes_are_cut_to_the_heaviest_and_still_add_up() {
    let mut recording = Recording::new();
    for pid in 2..=6 {
        recording.fork(1, (pid, pid), 0);
        recording.exec(pid, "cc", 0);
        recording.spend((pid, pid), 0..100 * u64::from(pid), Running, "main");
    }
    let report = recording.output("report --top 1");
    assert_eq!(
        table(&report, "Processes"),
        [
            "1 0.000 0.000 app",
            "4 0.400 0.400 \\_ cc",
            "5 0.500 0.500 \\_ cc",
            "6 0.600 0.600 \\_ cc",
            "others 0.500 0.500 2 more (--full)",
        ]
    );
    assert_has(
        &table(&report, "Seconds in each state")[4],
        "all 2.000 2.000",
    );
    assert_eq!(
        table(&recording.output("report --top 1 --full"), "Processes").len(),
        6
    );
}

#[test]
fn diff_ranks_what_changed_even_if_only_in_state() {
    let mut before = Recording::new();
    before.spend(MAIN, 0..100, Running, "main serve");
    before.spend(MAIN, 100..200, Running, "main compress");
    before.spend(MAIN, 200..300, Sleep, "main fetch");
    let mut after = Recording::new();
    after.spend(MAIN, 0..100, Running, "main serve");
    after.spend(MAIN, 100..200, Runnable, "main compress");
    after.spend(MAIN, 200..800, Sleep, "main fetch");

    let diff = after.output(&format!("diff {}", before.save().display()));
    assert_eq!(
        table(&diff, "Functions by change in self time"),
        [
            "+0.500 0.100 0.600 +0.000 +0.000 +0.500 fetch",
            "+0.000 0.100 0.100 -0.100 +0.100 +0.000 compress",
        ]
    );
    assert_eq!(
        table(&diff, "Threads by change"),
        ["+0.500 0.300 0.800 -0.100 +0.100 +0.500 app"]
    );
}

#[test]
fn diff_keeps_a_wait_that_is_idle_on_one_side_only() {
    let [before, after] = [0, 400].map(|work| {
        let mut recording = server();
        let worker = recording.thread(2, "worker");
        recording.spend(worker, 0..work, Sleep, "serve nanosleep");
        recording.spend(worker, work..1000, Sleep, "serve fetch pthread_cond_wait");
        recording.spend(worker, 1000..1100, Running, "serve compress");
        recording
    });
    assert_eq!(
        table(
            &after.output(&format!("diff {}", before.save().display())),
            "Functions by change in self time"
        ),
        [
            "-0.400 1.000 0.600 +0.000 -0.400 +0.000 fetch in pthread_cond_wait",
            "+0.400 0.000 0.400 +0.000 +0.400 +0.000 serve in nanosleep",
        ]
    );
}

#[test]
fn the_man_page_and_the_completions_have_each_command_that_is_not_hidden() {
    for arguments in [
        &["man"][..],
        &["completions", "bash"],
        &["completions", "zsh"],
    ] {
        let mut wallprof = std::process::Command::new(env!("CARGO_BIN_EXE_wallprof"));
        let text = String::from_utf8(wallprof.args(arguments).output().unwrap().stdout).unwrap();
        let text = text.replace("\\-", "-");
        for part in ["waits", "--critical-path", "--without-series"] {
            assert_has(&text, part);
        }
        assert!(!text.contains("held-exec"));
    }
}

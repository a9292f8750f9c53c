//! Under `--icount` one seed gives one run, and `--repeat` hunts for the seeds that fail.

use std::{fs, io::Write, process::Stdio, thread, time::Duration};

use nix::sys::signal::{Signal, kill};

use crate::driver::{finish, harness, pid, read_until, script, wait};

/// Prints an interleaving, random numbers, addresses, the date, and the time to the nanosecond.
const FINGERPRINT: &str = "for i in 1 2 3; do
        (for j in 1 2 3 4; do cat /proc/stat >/dev/null; usleep 300; echo -n $i; done) &
    done; wait; echo
    head -c 8 /dev/urandom | md5sum; grep stack /proc/self/maps; grep -m1 'now at' /proc/timer_list
    date; echo $PERFCLOCK_SEED";

#[test]
fn one_seed_gives_one_run_however_slowly_its_output_is_read() {
    for (cpus, seed) in [("1", "1"), ("2", "4")] {
        // More than the sockets and the pipe hold.
        let line = format!("echo up; head -c 2000000 /dev/zero; echo; {FINGERPRINT}");
        let run = |seed, pause, term| {
            let mut command = script(&["--icount", "--cpus", cpus, "--seed", seed], &line);
            let mut child = command.env("TERM", term).spawn().unwrap();
            read_until(child.stdout.as_mut().unwrap(), "up");
            thread::sleep(Duration::from_secs(pause));
            let finished = wait(child).exits(0);
            assert!(!finished.stderr.contains("warning"), "{}", finished.stderr);
            finished.stdout.replace('\0', "")
        };
        let first = run(seed, 0, "vt100");
        assert_eq!(run(seed, 2, "xterm-256color"), first);
        assert!(first.ends_with(&format!("2035\n{seed}\n")), "{first}");
        let other = run("7", 0, "vt100");
        let mut pairs = first.lines().zip(other.lines()).skip(2).take(3);
        assert!(pairs.all(|(a, b)| a != b), "{first}{other}");
    }
}

#[test]
fn checks_in_virtual_time_measure_the_same_twice() {
    let measure = || {
        let results = finish(harness(&[
            "test",
            "wallclock::switch_costs_a_third_of_what_task_clock_adds",
            "--json",
        ]))
        .exits(0)
        .results();
        assert_ne!(results[0]["notes"], serde_json::json!([]));
        results[0]["notes"].clone()
    };
    assert_eq!(measure(), measure());
}

#[test]
fn what_comes_in_the_hosts_time_is_named() {
    let warning = "depends on the host's timing";
    finish(script(&["--icount", "--disk", "8M"], "true"))
        .exits(0)
        .complains(&format!("--disk {warning}"));
    let mut command = script(&["--icount"], "cat");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"typed").unwrap();
    wait(child)
        .exits(0)
        .prints("typed")
        .complains(&format!("standard input {warning}"));
}

#[test]
fn repeats_are_summed_up_with_the_seeds_that_fail() {
    let tests = ["--exec=true", "--exec=exit $((PERFCLOCK_SEED % 3 == 0))"];
    let finished = finish(harness(&["test", "--repeat=7", tests[0], tests[1]])).exits(1);
    let lines = finished.stdout.lines();
    let verdicts: Vec<_> = lines
        .filter(|line| line.contains(" exec::") && !line.starts_with(' '))
        .collect();
    assert_eq!(
        verdicts,
        [
            "PASS  exec::true: 7 of 7 runs",
            "FAIL  exec::exit $((PERFCLOCK_SEED % 3 == 0))",
            "FAIL  exec::exit $((PERFCLOCK_SEED % 3 == 0)): 2 of 7 runs, with seeds 3, 6",
            "failed: exec::exit $((PERFCLOCK_SEED % 3 == 0))",
        ]
    );
    finished.prints("--seed 3 ").prints("12 passed, 2 failed");
}

#[test]
fn a_hunt_can_stop_at_the_first_seed_that_fails() {
    // The later seed fails sooner.
    let test = "--exec=case $PERFCLOCK_SEED in 2) sleep 2; false;; 3) false;; esac";
    let flags = ["test", "--json", "--repeat=10000", "--fail-fast", test];
    let results = finish(harness(&flags)).exits(1).results();
    let verdicts: Vec<_> = results.iter().map(|result| &result["verdict"]).collect();
    assert_eq!(verdicts, ["pass", "fail"]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn gdb_goes_back_from_a_panic_to_the_write_before_it() {
    let line = "echo 77 >/proc/sys/kernel/panic_print; echo c >/proc/sysrq-trigger";
    let mut child = script(&["--icount", "--gdb"], line).spawn().unwrap();
    let watch = "watch *(long *)&panic_print";
    let said = crate::driver::debug(
        &mut child,
        &[
            "hbreak panic",
            "continue",
            watch,
            "reverse-continue",
            "bt 4",
        ],
    );
    assert!(said.contains(" in proc_doulongvec_minmax"), "{said}");
    wait(child).exits(1).complains("the kernel panicked");
}

#[test]
fn no_date_of_the_hosts_gets_in_and_none_of_the_guests_gets_out() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("old"), "").unwrap();
    let flags = ["--icount", "--add", "old", "--fetch", "new"];
    let mut command = script(&flags, "date -r old +%Y; touch new");
    command.current_dir(&dir);
    assert_eq!(finish(command).exits(0).stdout, "2035\n");
    let fetched = dir.path().join("new").metadata().unwrap();
    assert!(fetched.modified().unwrap().elapsed().is_ok());
}

#[test]
fn a_hunt_stops_at_a_report_of_the_boot_and_names_its_seed() {
    let flags = [
        "--report-pattern=Linux version",
        "--seed=5",
        "--repeat=9",
        "--fail-fast",
    ];
    let command = harness(&[&["test", "--json", "--exec=true"], &flags[..]].concat());
    let finished = finish(command).exits(1);
    assert_eq!(
        finished.verdicts(),
        ["pass exec::true", "fail boot::kernel_log_is_clean"]
    );
    finished.complains("test --seed 5 ");
}

#[test]
fn a_hunt_that_is_interrupted_prints_the_seeds_so_far() {
    let test = "--exec=case $PERFCLOCK_SEED in 4) echo LA\\ST >/dev/console; sleep 999;; [13]) false;; esac";
    let flags = ["test", "--console", "--repeat=9", test];
    let mut child = harness(&flags).spawn().unwrap();
    read_until(child.stderr.as_mut().unwrap(), "LAST");
    kill(pid(&child), Signal::SIGINT).unwrap();
    wait(child).complains("2 of 3 runs, with seeds 1, 3");
}

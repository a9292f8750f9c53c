//! Ending the harness early leaves no QEMU.

use std::{fs, os::unix::process::ExitStatusExt};

use nix::sys::signal::{Signal, kill};

use crate::driver::{eventually, harness, pid, qemu_of, read_until, status, wait};

#[test]
fn no_signal_leaves_qemu_behind() {
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        for args in [
            ["run", "sleep", "999"],
            ["test", "drill::sleeps_for_ever", "--timeout=999"],
        ] {
            let mut child = harness(&args).spawn().unwrap();
            let qemu = qemu_of(&child);
            kill(pid(&child), signal).unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(signal as i32));
            if signal == Signal::SIGKILL {
                // Reaping it is then up to init.
                let is_dead = || status(qemu).is_none_or(|(state, _)| state == 'Z');
                eventually("QEMU to die", || is_dead().then_some(()));
            } else {
                assert_eq!(status(qemu), None);
            }
        }
    }
}

#[test]
fn a_run_that_is_cut_short_keeps_its_results() {
    for victim in ["the harness", "QEMU"] {
        let dir = tempfile::tempdir().unwrap();
        let mut command = harness(&["test", "drill::a_passes", "drill::sleeps_for_ever"]);
        command
            .args(["--timeout=999", "--artifacts"])
            .arg(dir.path());
        let mut child = command.spawn().unwrap();
        read_until(child.stdout.as_mut().unwrap(), "PASS");
        match victim {
            "QEMU" => kill(qemu_of(&child), Signal::SIGKILL).unwrap(),
            _ => kill(pid(&child), Signal::SIGTERM).unwrap(),
        }
        child.wait().unwrap();
        for (report, kept, marked) in [
            ("json", "\"passed\": 1", "harness::run_is_complete"),
            ("ktap", "    ok 1 a_passes", "not ok 1 run_is_complete"),
            ("xml", "name=\"a_passes\"", "<failure"),
        ] {
            let text =
                fs::read_to_string(dir.path().join("results").with_extension(report)).unwrap();
            assert!(
                text.contains(kept) && text.contains(marked),
                "{victim}: {text}"
            );
        }
    }
}

#[test]
fn a_test_that_is_cancelled_keeps_the_cases_that_it_printed() {
    // The pipe to the host holds far less than this, so the case has been read when it is through.
    let line = "echo ok 1 early; head -c 9000000 /dev/zero; echo SE\\NT >/dev/console; sleep 999";
    let mut child = harness(&["test", "--console", "--exec", line, "--json"])
        .spawn()
        .unwrap();
    read_until(child.stderr.as_mut().unwrap(), "SENT");
    kill(pid(&child), Signal::SIGTERM).unwrap();
    let verdicts = wait(child).prints("... was running").verdicts();
    assert!(
        verdicts[0].starts_with("pass") && verdicts[0].ends_with(" / early"),
        "{verdicts:?}"
    );
    assert_eq!(verdicts[1..], ["fail harness::run_is_complete"]);
}

#[test]
fn a_reader_that_stops_after_one_line_ends_the_run_quietly() {
    let endless = [
        (&["run", "--quiet", "yes"][..], "y"),
        (
            &[
                "test",
                "--quiet",
                "--exec=true",
                "--exec=sleep 5",
                "--exec=sleep 999",
            ],
            "PASS",
        ),
    ];
    for (args, first_line) in endless {
        let mut child = harness(args).spawn().unwrap();
        let qemu = qemu_of(&child);
        read_until(child.stdout.take().unwrap(), first_line);
        assert_eq!(wait(child).exits(141).stderr, "");
        assert_eq!(status(qemu), None);
    }
}

#[test]
fn a_qemu_that_is_killed_is_host_trouble() {
    let mut child = harness(&["run", "sh", "-c", "echo up; sleep 999"])
        .spawn()
        .unwrap();
    read_until(child.stdout.as_mut().unwrap(), "up");
    kill(qemu_of(&child), Signal::SIGKILL).unwrap();
    wait(child).exits(2).complains("SIGKILL");
}

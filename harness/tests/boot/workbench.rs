//! What a kernel developer turns on. That takes a kernel of its own, so this runs only with
//! `--ignored`.

mod races;

use std::process::Command;

use crate::driver::{bare, debug, finish, wait};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/boot/workbench.config");
const PROVOKE: &str = "modprobe lkdtm; cd /sys/kernel/debug/provoke-crash; echo";

fn harness(args: &[&str]) -> Command {
    let mut command = bare(&args[..1]);
    command.args([
        "--llvm",
        "--debug-info",
        "--profile",
        "trace",
        "--config",
        CONFIG,
    ]);
    command.args(&args[1..]);
    command
}

fn script(flags: &[&str], line: &str) -> Command {
    let mut command = harness(&["run"]);
    command.args(flags).args(["--", "sh", "-c", line]);
    command
}

#[test]
#[ignore = "builds a kernel"]
fn clang_ftrace_kprobes_and_numa_are_there() {
    let line = "cd /sys/kernel/tracing; grep -o 'clang version' /proc/version
        echo 'p:probe do_exit' >kprobe_events; echo 1 >events/kprobes/enable; /bin/true; grep -om1 probe: trace
        grep -o function_graph available_tracers; cat /sys/devices/system/node/node*/cpulist";
    let finished = finish(script(&["--cpus", "4", "--numa", "2"], line)).exits(0);
    assert_eq!(
        finished.stdout,
        "clang version\nprobe:\nfunction_graph\n0-1\n2-3\n"
    );
}

#[test]
#[ignore = "builds a kernel"]
fn a_report_has_files_lines_and_inlined_frames() {
    let finished = finish(script(&[], &format!("{PROVOKE} WARNING >DIRECT"))).exits(1);
    finished
        .complains(" fs/read_write.c:")
        .complains("do_syscall_x64 arch/x86/entry/common.c:")
        .complains("[inline]");
}

#[test]
#[ignore = "builds a kernel"]
fn a_post_mortem_follows_orc_to_the_system_call() {
    let mut command = harness(&["test", "--cpus", "1", "--json"]);
    command.args(["--exec", "echo c >/proc/sysrq-trigger"]);
    let results = finish(command).exits(1).results();
    let frames = results[0]["post_mortem"]["cpus"][0]["frames"]
        .as_array()
        .unwrap();
    assert!(frames.iter().all(|frame| frame["guessed"] == false));
    let place = |name: &str| {
        frames
            .iter()
            .position(|frame| frame["symbol"] == name)
            .unwrap()
    };
    assert_eq!(place("panic") + 1, place("sysrq_handle_crash"));
    assert!(place("vfs_write") < place("entry_SYSCALL_64_after_hwframe"));
    assert_eq!(
        frames[place("sysrq_handle_crash")]["source"][0]["file"],
        "drivers/tty/sysrq.c"
    );
}

#[test]
#[ignore = "builds a kernel"]
fn kunit_cases_are_results() {
    let finished = finish(harness(&[
        "test",
        "--kunit",
        "hlist.*_init",
        "--kunit",
        "bits-test",
        "--json",
    ]))
    .exits(0);
    let verdicts = finished.verdicts();
    assert!(
        verdicts.contains(&"pass kunit::hlist / hlist_test_init".into()),
        "{verdicts:?}"
    );
    assert!(
        verdicts.contains(&"pass kunit::bits-test / genmask_test".into()),
        "{verdicts:?}"
    );
    assert!(!verdicts.iter().any(|line| line.ends_with("hlist_test_del")));
    finish(harness(&["test", "--kunit", "none-such"]))
        .exits(2)
        .complains("no KUnit test");
}

#[test]
#[ignore = "builds a kernel"]
fn a_kunit_suite_that_oopses_fails_and_the_next_one_runs() {
    let suites = ["--kunit", "kunit_fault", "--kunit", "bits-test"];
    let finished = finish(harness(&[&["test", "--json"], &suites[..]].concat())).exits(1);
    let (crashed, others): (Vec<_>, Vec<_>) =
        (finished.results().into_iter()).partition(|result| result["verdict"] == "fail");
    let [crashed] = &crashed[..] else {
        panic!("{crashed:?}")
    };
    assert_eq!(crashed["name"], "kunit::kunit_fault");
    let evidence = crashed.to_string();
    assert!(
        evidence.contains("NULL pointer dereference") && evidence.contains("kunit-test.c:"),
        "{evidence}"
    );
    assert!(others.iter().any(|result| {
        result["name"] == "kunit::bits-test / genmask_test" && result["verdict"] == "pass"
    }));
}

#[test]
#[ignore = "builds a kernel"]
fn gdb_has_the_source_and_the_lx_commands() {
    let mut child = script(&["--gdb"], "sync").spawn().unwrap();
    let said = debug(
        &mut child,
        &["hbreak ksys_sync", "continue", "lx-ps", "list", "detach"],
    );
    assert!(
        said.contains("kthreadd") && said.contains("void ksys_sync(void)"),
        "{said}"
    );
    wait(child).exits(0);
}

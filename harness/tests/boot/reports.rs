//! The terminal's report, KTAP, JUnit, JSON, the artifacts and `compare`.

use std::{fs, process::Command};

use quick_xml::events::Event;

use crate::driver::{IMAGE, bare, finish, harness, text};

#[test]
fn a_mistake_in_the_flags_leaves_no_earlier_report_standing() {
    let report = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&report, "an earlier pass").unwrap();
    let mut command = harness(&["test", "--target", "none-such", "--json"]);
    command.arg(report.path());
    finish(command).exits(2);
    let written = std::fs::read_to_string(&report).unwrap();
    assert!(written.contains("there is no target"), "{written}");
}

#[test]
fn every_format_tells_the_same_story() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = harness(&[
        "test",
        "drill::a_passes",
        "drill::fails_a_comparison",
        "drill::skips",
    ]);
    command.args(["--cpus", "1", "--artifacts", text(dir.path()), "--ktap"]);
    let finished = finish(command)
        .exits(1)
        .complains("expected: 5")
        .complains("observed: 4");
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();

    assert_eq!(finished.stdout, read("results.ktap"));
    let ktap = finished
        .stdout
        .lines()
        .filter(|line| !line.starts_with("    # | "));
    let expected = [
        "KTAP version 1",
        "1..1",
        "    KTAP version 1",
        "    # Subtest: drill",
        "    1..3",
        "    ok 1 a_passes",
        "    not ok 2 fails_a_comparison",
        "    ok 3 skips # SKIP on purpose",
        "not ok 1 drill",
    ];
    assert_eq!(ktap.collect::<Vec<_>>(), expected);

    // The failing check attaches markup and an escape character, which must stay text.
    let xml = read("results.xml");
    assert!(!xml.contains('\x1b'));
    let expected = "testsuites testsuite testcase system-out testcase failure testcase skipped";
    assert_eq!(elements(&xml).join(" "), expected);

    let json: serde_json::Value = serde_json::from_str(&read("results.json")).unwrap();
    let totals =
        serde_json::json!({ "passed": 1, "failed": 1, "skipped": 1, "stalled": 0, "errors": 0 });
    assert_eq!((&json["version"], &json["totals"]), (&1.into(), &totals));
    assert!(read("boot-1.kernel.log").contains("Linux version"));
    assert!(read("versions.txt").contains("QEMU emulator version"));

    let rerun = finished
        .stderr
        .lines()
        .find_map(|line| line.trim().strip_prefix("rerun: "))
        .unwrap();
    assert!(rerun.contains("--cpus 1"));
    let again = Command::new("sh").args(["-c", rerun]).output().unwrap();
    assert!(String::from_utf8_lossy(&again.stdout).contains("0 passed, 1 failed, 0 skipped"));
}

fn elements(xml: &str) -> Vec<String> {
    let mut reader = quick_xml::Reader::from_str(xml);
    let mut names = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) => names.push(String::from_utf8_lossy(tag.name().0).into()),
            Event::Eof => return names,
            _ => {}
        }
    }
}

#[test]
fn compare_tells_two_kernels_apart() {
    // With its PMU under another name, a kernel is as good as unpatched, and costs no build.
    let mut bytes = fs::read(&*IMAGE).unwrap();
    let names = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"wallclock\0"));
    Vec::from_iter(names)
        .into_iter()
        .for_each(|at| bytes[at] = b'h');
    let dir = tempfile::tempdir().unwrap();
    let without = dir.path().join("without");
    fs::write(&without, bytes).unwrap();

    let compare = |before, after, expect| {
        let mut command = bare(&["compare", "drill::a_passes", "wallclock::full_ring_reports"]);
        command.args([
            "--unpatched-image",
            text(before),
            "--image",
            text(after),
            "--expect",
            expect,
        ]);
        finish(command)
    };
    compare(&without, &IMAGE, "fix")
        .exits(0)
        .prints("\nPASS   PASS    a_passes\n")
        .prints("\nFAIL   PASS    full_ring_reports_its_loss");
    compare(&IMAGE, &without, "fix")
        .exits(1)
        .prints("\nPASS   FAIL    full_ring_reports_its_loss");
}

#[test]
fn bench_counts_the_same_on_both_sides_and_more_with_a_clock() {
    let command = harness(&["bench", "clock", "--unpatched-image", text(&IMAGE)]);
    let table = finish(command).exits(0).stdout;
    let figure = |label: &str| -> i32 {
        let rest = table
            .lines()
            .find_map(|line| line.trim().strip_prefix(label));
        rest.unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap()
    };
    assert_eq!(figure("unused"), 0, "{table}");
    assert!(
        0 < figure("TAI") && figure("TAI") < figure("a whole sample, unpatched"),
        "{table}"
    );
}

#[test]
fn the_list_is_the_default_suite_and_needs_no_kernel() {
    let list = finish(bare(&["test", "--list", "--image", "/none-such"]))
        .exits(0)
        .stdout;
    assert!(list.contains("layout::") && !list.contains("drill::"));
}

#[test]
fn bash_accepts_the_completions() {
    let script = finish(bare(&["completions", "bash"])).exits(0).stdout;
    assert!(script.contains("--unpatched"));
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("completions");
    fs::write(&path, script).unwrap();
    assert!(Command::new("bash").arg(path).status().unwrap().success());
}

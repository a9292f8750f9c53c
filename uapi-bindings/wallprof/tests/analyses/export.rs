//! `export`, and the timeline's stacks.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::made_up::{Recording, Running, Sleep};
use crate::{MAIN, assert_has, table};

/// 50 ms of CPU in five samples, beside 9.6 s of waiting in one.
fn lopsided() -> Recording {
    let mut recording = Recording::new();
    for start in (0..50).step_by(10) {
        recording.spend(MAIN, start..start + 10, Running, "main parse");
    }
    recording.spend(MAIN, 50..9650, Sleep, "main read");
    recording
}

#[test]
fn go_tool_pprof_finds_the_report_s_totals_with_inlining_and_lines() {
    let go = Command::new("go").arg("version").output();
    assert!(go.is_ok(), "SKIP: go is not installed");
    let mut recording = lopsided();
    let idler = recording.thread(2, "idler");
    recording.spend(idler, 0..9650, Sleep, "pthread_cond_wait");
    let path = recording.path("profile.pb.gz");
    fs::write(&path, recording.try_run("export --format pprof").stdout).unwrap();
    let pprof = |arguments: &str| {
        let mut go = Command::new("go");
        go.args("tool pprof -top -unit=ms -nodefraction=0".split(' '));
        let output = go.args(arguments.split(' ')).arg(&path).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        Vec::from_iter(String::from_utf8(output.stdout).unwrap().split_whitespace()).join(" ")
    };

    assert_has(
        &table(&recording.output("report"), "Seconds in each state")[2],
        "all 19.300 0.050",
    );
    let top = pprof("-functions");
    assert_has(&top, "of 19300ms total");
    assert_has(&top, "9600ms 49.74% read");
    assert_has(&top, "50ms 0.26% checksum (inline)");
    assert_has(&pprof("-sample_index=running"), "of 50ms total");
    assert_has(&pprof("-tagfocus=thread=idler"), "accounting for 9650ms");
    assert_has(&pprof("-lines"), "program.c:8 (inline)");
}

/// The milliseconds of each stack, written as `[category] function file:line depth < ...`.
fn firefox_stacks(profile: &Value) -> BTreeMap<String, f64> {
    let thread = &profile["threads"][0];
    let at = |table: &str, column: &str, row: &Value| {
        thread[table][column][row.as_u64().unwrap() as usize].clone()
    };
    let text = |index: Value| {
        index
            .as_u64()
            .and_then(|it| thread["stringArray"][it as usize].as_str())
    };
    let mut stacks = BTreeMap::new();
    for row in (0..thread["samples"]["length"].as_u64().unwrap()).map(Value::from) {
        let mut stack = at("samples", "stack", &row);
        let category = at("frameTable", "category", &at("stackTable", "frame", &stack));
        let category = &profile["meta"]["categories"][category.as_u64().unwrap() as usize];
        let mut key = format!("[{}]", category["name"].as_str().unwrap());
        while !stack.is_null() {
            let frame = at("stackTable", "frame", &stack);
            let function = at("frameTable", "func", &frame);
            if let Some(file) = text(at("funcTable", "fileName", &function)) {
                let name = text(at("funcTable", "name", &function)).unwrap();
                let [line, depth] = ["line", "inlineDepth"].map(|it| at("frameTable", it, &frame));
                key += &format!(" {name} {file}:{line} {depth} <");
            }
            stack = at("stackTable", "prefix", &stack);
        }
        let weight = at("samples", "weight", &row).as_f64().unwrap();
        *stacks.entry(key).or_default() += weight * profile["meta"]["interval"].as_f64().unwrap();
    }
    stacks
}

#[test]
fn the_firefox_profile_keeps_weights_states_inlining_and_lines() {
    let profile = serde_json::from_str(&lopsided().output("export --format firefox")).unwrap();
    assert_eq!(
        json!(firefox_stacks(&profile)),
        json!({
            "[running] checksum program.c:8 1 < parse program.c:14 0 < main program.c:17 0 <": 50.0,
            "[sleep] read program.c:21 0 < main program.c:17 0 <": 9600.0,
        })
    );
}

#[test]
fn the_timeline_keeps_durations_inlining_and_lines() {
    let trace: Value = serde_json::from_str(&lopsided().run("timeline").0).unwrap();
    let [running, asleep] = [0, 1].map(|index| &trace["traceEvents"][index]);
    assert_eq!([&running["dur"], &asleep["dur"]], [50e3, 9600e3]);
    assert_eq!(
        running["args"]["stack"],
        json!(["checksum", "parse", "main", "_start"])
    );
    assert_eq!(running["args"]["source"][1], "program.c:14");
}

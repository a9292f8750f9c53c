//! `report`, `folded`, `flame` and `locks`.
//!
//! A stretch of time is measured to within two periods, which is where the ranges come from.

use std::fs;

use crate::vm::{
    self, Kernel, PROGRAMS, WALLPROF, assert_has, assert_in, folded_ms, on_each_kernel, table,
};

on_each_kernel! {
    spinning_and_sleeping_read_30_70,
    mutexes_contended_9_to_1_rank_so_and_a_condition_variable_stands_apart,
    a_rust_mutex_is_named_and_demangled,
    a_truncated_stack_is_flagged_and_the_remedy_works,
}

fn number(line: &str, column: usize) -> f64 {
    line.split_whitespace()
        .nth(column)
        .unwrap()
        .trim_end_matches('%')
        .parse()
        .unwrap()
}

#[track_caller]
fn line_with<'a>(text: &'a str, part: &str) -> &'a str {
    text.lines()
        .find(|line| line.contains(part))
        .unwrap_or_else(|| panic!("no {part:?} in\n{text}"))
}

fn spinning_and_sleeping_read_30_70(kernel: Kernel) {
    let files = kernel.run(
        "able wallprof record -F 1000 --no-kernel -o data -- known split
         for view in report folded flame; do able wallprof $view data >$view 2>>warnings; done",
    );
    assert_eq!(files.text("warnings"), "");

    let report = files.text("report");
    let row = line_with(&report, "  known");
    assert_in(number(row, 3) + number(row, 4), 0.28..=0.35, &report);
    assert_in(number(row, 5), 0.68..=0.72, &report);

    // Neither libc nor the workload has frame pointers, and the spinning is partly in the vDSO.
    let folded = files.text("folded");
    assert_in(
        folded_ms(&folded, &["known;_start;", ";main;split;doze;", "[sleep]"]),
        680.0..=720.0,
        &folded,
    );
    assert_in(
        folded_ms(&folded, &["known;_start;", ";main;split;spin;"]),
        280.0..=330.0,
        &folded,
    );
    assert!(!folded.contains("_[k]"), "{folded}");

    let svg = files.text("flame");
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let title = |node: &roxmltree::Node| {
        node.first_element_child()
            .and_then(|title| title.text())
            .map(str::to_owned)
    };
    let frame = |name: &str| {
        svg.descendants()
            .find(|node| title(node).is_some_and(|title| title.starts_with(name)))
            .unwrap()
    };
    let width = |name| {
        frame(name)
            .attribute("width")
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    assert_in(
        width("doze\n") / width("split\n"),
        0.67..=0.73,
        "the flame graph",
    );
    let asleep = frame("split\n")
        .children()
        .find(|band| band.attribute("class") == Some("sleep"))
        .unwrap();
    assert_in(
        number(asleep.attribute("x").unwrap(), 0),
        27.0..=33.0,
        "where the sleep band starts",
    );

    // This kernel is not the guest's.
    let (_, here, _) = files.host(WALLPROF, "folded data --state SLEEP --thread known");
    assert_eq!(folded_ms(&here, &[]), folded_ms(&folded, &["[sleep]"]));
}

fn mutexes_contended_9_to_1_rank_so_and_a_condition_variable_stands_apart(kernel: Kernel) {
    let files = kernel.run(
        "able wallprof record -F 1000 -o user -- known locks
         wallprof record -F 1000 -o root -- known locks
         for who in user root; do wallprof locks $who >$who.txt; done",
    );
    for text in [files.text("user.txt"), files.text("root.txt")] {
        let [locks, apart] = ["Contended locks", "Waits for an event"].map(|it| table(&text, it));
        let ranked: Vec<_> = locks
            .lines()
            .filter(|line| line.contains(" at 0x"))
            .collect();
        assert_eq!(ranked.len(), 2, "{text}");
        assert_has(ranked[0], "mutex hot_lock at");
        assert_has(ranked[1], "mutex cold_lock at");
        assert_in(number(ranked[0], 0), 89.0..=91.0, &text);
        assert_in(
            number(
                line_with(table(&text, "Callers"), "s  take_hot <- contend"),
                1,
            ),
            0.89..=0.91,
            &text,
        );
        assert_in(
            number(line_with(apart, "condvar queue_filled+"), 1),
            0.99..=1.03,
            &text,
        );
        assert_has(apart, "from await_work");
    }
}

fn a_rust_mutex_is_named_and_demangled(kernel: Kernel) {
    let files =
        kernel.run("able wallprof record -F 1000 -o data -- mutex; wallprof locks data >locks");
    let text = files.text("locks");
    let [locks, apart] = ["Contended locks", "Waits for an event"].map(|it| table(&text, it));
    assert_in(
        number(line_with(locks, "mutex mutex::LEDGER"), 1),
        0.29..=0.31,
        &text,
    );
    assert_has(locks, "from mutex::post_entry");
    assert_has(apart, "condvar mutex::FILLED");
}

fn a_truncated_stack_is_flagged_and_the_remedy_works(kernel: Kernel) {
    let files = kernel.run(
        "timed='loads now; known deep; loads now'
         wallprof record --stack-size 8K -o small -- sh -c \"$timed\" >small.times; wallprof folded small >small.txt 2>small.err
         wallprof record --stack-size 64K -o large -- sh -c \"$timed\" >large.times; wallprof folded large >large.txt 2>large.err",
    );
    // It asks for 200 ms, and on a busy host it gets more.
    let slept = |name: &str| {
        let times = Vec::from_iter(
            files
                .text(name)
                .lines()
                .map(|it| it.parse::<f64>().unwrap() / 1e6),
        );
        180.0..=times[1] - times[0] + 20.0
    };
    assert_has(&files.text("small.err"), "larger --stack-size");
    let small = files.text("small.txt");
    assert_in(
        folded_ms(&small, &["known;[truncated];descend;", "doze"]),
        slept("small.times"),
        &small,
    );

    assert!(!files.text("large.err").contains("truncated"));
    let large = files.text("large.txt");
    let whole = format!(";main;{}doze;", "descend;".repeat(20));
    assert_in(
        folded_ms(&large, &[&whole, "nanosleep_[k];"]),
        slept("large.times"),
        &large,
    );
}

#[test]
#[ignore = "boots a guest"]
fn stacks_follow_fork_and_exec() {
    let folded =
        vm::run("user wallprof record -o data -- known family; wallprof folded data >folded")
            .text("folded");
    assert_in(
        folded_ms(&folded, &["forked;_start;", ";main;family;doze;"]),
        180.0..=220.0,
        &folded,
    );
    let after_exec: Vec<_> = folded
        .lines()
        .filter(|line| line.starts_with("sleep;"))
        .collect();
    assert_in(
        folded_ms(&after_exec.join("\n"), &["[busybox+0x", "[sleep]"]),
        980.0..=1020.0,
        &folded,
    );
}

#[test]
#[ignore = "boots a guest"]
fn a_shell_s_wait_is_not_charged_to_the_command_that_it_becomes() {
    let files = vm::run(
        "wallprof record -o data -- sh -c 'sleep 1; touch x'
         wallprof report data >report; wallprof folded data >folded",
    );
    let folded = files.text("folded");
    let of = |thread: &str| {
        let lines = folded.lines().filter(|line| line.starts_with(thread));
        folded_ms(&Vec::from_iter(lines).join("\n"), &["[sleep]"])
    };
    assert_in(of("sh;"), 980.0..=1020.0, &folded);
    assert_eq!(of("touch;"), 0.0, "{folded}");
    let report = files.text("report");
    let tree = &report[report.find("Processes").unwrap()..];
    assert_has(tree, "  sh -c 'sleep 1; touch x'\n");
    assert_has(tree, "  \\_ sleep");
}

#[test]
#[ignore = "boots a guest"]
fn names_stay_text() {
    const THREAD: &str = "<b>\"&;\\\\n\\u{1b}\u{fffd}";
    const FUNCTION: &str = "</svg><script>a&b;]]>";
    let files = vm::run(
        "user wallprof record -o data -- known markup '</text>&'
         for view in folded flame timeline; do wallprof $view data >$view; done",
    );
    let folded = files.text("folded");
    assert_has(&folded, &format!("{};_start;", THREAD.replace(';', ":")));
    assert_has(
        &folded,
        ";</svg><script>a&b:]]>;db::Table<int>::insert;doze;",
    );

    let svg = files.text("flame");
    let svg = roxmltree::Document::parse(&svg).unwrap();
    assert_eq!(
        svg.descendants()
            .filter(|node| node.has_tag_name("script"))
            .count(),
        1
    );
    for name in [THREAD, FUNCTION, "Wall time of known markup </text>&"] {
        assert!(
            svg.descendants()
                .any(|node| node.is_text() && node.text() == Some(name)),
            "{name}"
        );
    }

    let trace: serde_json::Value = serde_json::from_str(&files.text("timeline")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(events.iter().any(|event| event["args"]["name"] == THREAD));
    let stacks = events
        .iter()
        .filter_map(|event| event["args"]["stack"].as_array());
    assert!(stacks.flatten().any(|frame| frame == FUNCTION));
}

#[test]
#[ignore = "boots a guest"]
fn binaries_are_found_elsewhere_and_wrong_ones_are_not_used() {
    let files = vm::run(
        "cp \"$0/known\" /tmp/test/app; user wallprof record --duration 1 -o data -- ./app deadlock; rm app",
    );
    let folded = |arguments| files.host(WALLPROF, arguments);
    let (_, out, err) = folded("folded data");
    assert_has(&err, "/tmp/test/app: not found");
    assert_has(&out, "[incomplete];[app];");

    fs::copy(PROGRAMS.join("mutex"), files.path("app")).unwrap();
    assert_has(&folded("folded data --binaries .").2, "build id differs");
    fs::copy(PROGRAMS.join("known"), files.path("app")).unwrap();
    let (_, out, err) = folded("folded data --binaries .");
    assert_eq!(err, "");
    assert_has(&out, ";hot_then_cold;take_cold;");
}

#[test]
#[ignore = "boots a guest"]
fn a_damaged_recording_gives_a_warning_or_an_error_and_never_a_crash() {
    let files =
        vm::run("wallprof record -F 1000 --switches --stack-size 512 -o data -- known ticker");
    let whole = fs::read(files.path("data")).unwrap();
    let all = folded_ms(&files.host(WALLPROF, "folded data").1, &["ticker;"]);

    let word = |at: usize| usize::from_le_bytes(*whole[at..].first_chunk().unwrap());
    let in_the_last_block = word(40) + word(48) - 16;
    fs::write(files.path("cut"), &whole[..in_the_last_block]).unwrap();
    let (code, out, err) = files.host(WALLPROF, "folded cut");
    assert_eq!(code, Some(0));
    assert_has(&err, "cut is truncated");
    assert_in(folded_ms(&out, &["ticker;"]), all / 4.0..=all - 1.0, &out);

    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for view in ["report", "flame", "locks", "timeline"].repeat(20) {
        let mut damaged = whole.clone();
        for _ in 0..8 {
            let word = random.usize(..whole.len() / 8) * 8;
            let value = [0, u64::MAX, random.u64(..)][random.usize(..3)];
            damaged[word..word + 8].copy_from_slice(&value.to_le_bytes());
        }
        fs::write(files.path("damaged"), damaged).unwrap();
        let (code, _, err) = files.host(WALLPROF, &format!("{view} damaged"));
        assert!(matches!(code, Some(0 | 1)), "{view}: {code:?}\n{err}");
        refused += usize::from(code == Some(1) && err.contains("corrupt"));
    }
    assert!(refused > 0);
}

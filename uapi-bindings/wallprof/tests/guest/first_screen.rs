//! What a report says that waits are on, and how it names functions.

use crate::stacks_common::{need, record, record_on, scratch, shell, with_planted};
use crate::vm::{Kernel, WALLPROF, assert_has, first_screen, folded_ms, on_each_kernel, table};

on_each_kernel! {
    each_wait_names_what_its_descriptor_was_then,
    threads_that_hang_open_the_report_and_a_reused_descriptor_is_not_named,
    a_wait_is_not_said_to_be_on_the_like_thing_that_got_its_descriptor,
    a_wait_for_any_child_is_for_all_and_leads_to_the_last,
}

fn a_wait_is_not_said_to_be_on_the_like_thing_that_got_its_descriptor(kernel: Kernel) {
    let files = record_on(
        kernel,
        &with_planted(&format!("swapped-{}", kernel as u8)),
        "mkfifo fifo-1 fifo-2 fifo-3
         for kind in tcp-new pipe-new fifo-new tcp-older pipe-older; do
             wallprof record -o $kind -- planted swapped $kind ${kind#*-} >$kind.names
         done",
    );
    for kind in ["tcp-new", "pipe-new", "fifo-new", "tcp-older", "pipe-older"] {
        let report = files.host(WALLPROF, &format!("report --full {kind}")).1;
        let names = files.text(&format!("{kind}.names"));
        let [kept, _, innocent] = Vec::from_iter(names.lines())[..] else {
            panic!("{names}");
        };
        assert_has(&report, kept);
        // Nothing tells when a FIFO was opened, so the most that is true is what it is now.
        let is_younger = kind.ends_with("new") && kind != "fifo-new";
        assert_eq!(report.contains(innocent), !is_younger, "{report}");
        let claims = report.replace(&format!("a descriptor, now {innocent}"), "");
        assert!(!claims.contains(innocent), "{report}");
    }
}

fn a_wait_for_any_child_is_for_all_and_leads_to_the_last(kernel: Kernel) {
    let files = kernel.run(
        "cp $0/loads quick; cp $0/loads slow
         able wallprof record -o data -- sh -c './quick doze 700 & ./slow doze 1400; :'
         wallprof folded --critical-path sh data >path; rm quick slow",
    );
    let path = files.text("path");
    assert_eq!(folded_ms(&path, &["[waits for quick]"]), 0.0, "{path}");
    assert!(folded_ms(&path, &["[waits for slow]"]) >= 1380.0, "{path}");
}

fn each_wait_names_what_its_descriptor_was_then(kernel: Kernel) {
    let script = "user wallprof record -o data -- planted things >port";
    let files = record_on(
        kernel,
        &with_planted(&format!("things-{}", kernel as u8)),
        script,
    );
    let waits = files.host(WALLPROF, "waits --idle data").1;
    let peer = format!("TCP 127.0.0.1:{}", files.text("port").trim());
    for (function, thing) in [
        ("with_read", "FIFO /tmp/test/settings"),
        ("with_poll", &peer),
        ("with_epoll", &peer),
        ("with_wait", "child helper (pid "),
    ] {
        let mut lines = waits.lines().skip_while(|line| !line.contains(function));
        let on = lines.nth(1).unwrap_or_default().trim_start();
        assert!(
            on.starts_with(&format!("on:    {thing}")),
            "{function}:\n{waits}"
        );
    }
}

fn threads_that_hang_open_the_report_and_a_reused_descriptor_is_not_named(kernel: Kernel) {
    let files = record_on(
        kernel,
        &with_planted(&format!("reused-{}", kernel as u8)),
        "touch innocent; start planted reused innocent
         wallprof record -o data -p $pid --duration 0.5; kill $pid",
    );
    let screen = first_screen(&files, "report data");
    let opening = Vec::from_iter(screen.lines().skip(2).take(2));
    assert_eq!(opening[0], "9 threads never woke", "{screen}");
    assert_has(opening[1], "  8 × planted: in ");
    assert_has(opening[1], " <- with_read <- hang");
    assert!(!screen.contains("innocent"), "{screen}");
}

#[test]
#[ignore = "boots a guest"]
fn a_function_is_one_function_with_its_scope_and_a_name_that_fits() {
    need(&["g++"]);
    let programs = scratch("namesakes");
    shell(
        &programs,
        "cp $SOURCES/namesakes.cpp first.cpp; cp first.cpp second.cpp
         flags='-O2 -fno-optimize-sibling-calls'
         g++ $flags -g -c first.cpp; g++ $flags -g -DSECOND -c second.cpp
         g++ first.o second.o -o debug; strip --strip-debug --keep-file-symbols debug -o plain; rm *.o",
    );
    let script = "for name in debug plain; do wallprof record -o $name -- $name; done";
    let files = record(&programs, script);
    let leads = |name| {
        let report = files
            .host(WALLPROF, &format!("report --top 20 --state sleep {name}"))
            .1;
        assert!(report.lines().all(|line| line.len() < 400), "{report}");
        let rows = table(&report, "Functions by self").lines();
        let rows = rows.filter_map(|row| row.rsplit_once("  ")?.1.strip_suffix(" in usleep"));
        let bare = |row: &str| row.rsplit_once(" (").map_or(row, |it| it.0).to_owned();
        let (huge, mut others): (Vec<_>, Vec<_>) =
            rows.map(bare).partition(|it| it.starts_with("huge<"));
        assert!(huge.len() == 2 && huge[0] != huge[1], "{report}");
        others.sort();
        others
    };
    let expected = [
        "(anonymous namespace)::Runner::step",
        "(anonymous namespace)::Walker::step",
        "convert(double)",
        "convert(int)",
        "main::{lambda}::operator() [first.cpp:37]",
        "main::{lambda}::operator() [first.cpp:38]",
        "parse [first.cpp:12]",
        "parse [second.cpp:12]",
    ];
    assert_eq!(leads("debug"), expected);
    let expected = [
        "convert(double)",
        "convert(int)",
        "main",
        "parse [first.cpp]",
        "parse [second.cpp]",
    ];
    assert_eq!(leads("plain"), expected);
}

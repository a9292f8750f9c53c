use super::*;

/// A letter for each outcome, and the path. The text arrives a byte at a time.
fn read(text: &str) -> Vec<String> {
    let mut parser = Parser::default();
    text.bytes().for_each(|byte| parser.feed(&[byte]));
    let shown = parser.finish().into_iter().map(|case| {
        format!(
            "{:.2} {}",
            format!("{:?}", case.outcome),
            case.path.join("/")
        )
        .trim_end()
        .into()
    });
    shown.collect()
}

/// Each text must be read as the results beside it.
#[track_caller]
fn check(table: &[(&str, &str)]) {
    let wrong: String = (table.iter())
        .map(|(text, expected)| (text, expected, read(text).join(", ")))
        .filter(|(_, expected, observed)| *expected != observed)
        .map(|(text, expected, observed)| format!("{text:?}: `{observed}`, not `{expected}`\n"))
        .collect();
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn directives_decide_and_are_no_part_of_the_name() {
    let text = "1..7\r\nok 1 - a\r\nnot ok 2 b # exit=1\nok 3 c # skip no disk\nnot ok 4 d # TODO\n\
                ok 5 # SKIP e\nok 6 bug #7\nok";
    assert_eq!(
        read(text),
        ["Pa a", "Fa b", "Sk c", "Pa d", "Sk e", "Pa bug #7", "Pa 7"]
    );
}

#[test]
fn a_plan_must_be_met_exactly_wherever_it_stands() {
    assert_eq!(read("1..2\nok 1 a\n"), ["Pa a", "Of"]);
    assert_eq!(read("ok 1 a\nok 2 b\n1..1\n"), ["Pa a", "Pa b", "Of"]);
    assert_eq!(read("1..1\n  1..2\n  ok 1 a\nok 1 s\n"), ["Pa s/a", "Of s"]);
    assert_eq!(read("1..0 # SKIP no disk\n"), ["Sk"]);
}

#[test]
fn kselftests_runner_nests_in_comments() {
    let text = "TAP version 13\n1..3\n# selftests: t: x\n# TAP version 13\n# 1..2\n# ok 1 a\n\
                # # ok 9 only a remark\n# not ok 2 b\nnot ok 1 x # exit=1\n\
                # 1..1\n# ok 1 c\nnot ok 2 y # TIMEOUT 45 seconds\n# 1..5\nok 3 z # SKIP\n";
    assert_eq!(read(text), ["Pa x/a", "Fa x/b", "Pa y/c", "Fa y", "Sk z"]);
}

#[test]
fn kunit_that_is_cut_off_keeps_its_names() {
    let text = "[    0.1] KTAP version 1\n[    0.1] 1..1\n[    0.1]     KTAP version 1\n\
                [    0.1]     # Subtest: s\n[    0.1]     1..3\n[    0.2]         KTAP version 1\n\
                [    0.2]         ok 1 p\n[    0.2]     ok 1 a\n[    0.2]     ok 2 b\n";
    assert_eq!(read(text), ["Pa s/a/p", "Pa s/b", "Of s", "Of"]);
}

#[test]
fn several_documents_follow_one_another() {
    let text = "TAP version 13\n1..1\nok 1 a\nTAP version 13\n1..1\nok 1 b\n1..1\nok 1 c\n";
    assert_eq!(read(text), ["Pa a", "Pa b", "Pa c"]);
}

#[test]
fn other_text_is_no_result() {
    assert_eq!(read("ok\nok then\nokay 1\n# not ok 1 a\n"), [""; 0]);
    assert_eq!(
        read("1..1\nok 1 a\n  ---\n  not ok 1 quoted\n  ...\n"),
        ["Pa a"]
    );
}

#[test]
fn a_failure_needs_no_plan_and_no_number() {
    check(&[
        ("ok - a\nnot ok - b\n", "Pa a, Fa b"),
        ("not ok\n", "Fa 1"),
        ("not ok b\n", "Fa b"),
        ("not ok: b\n", "Fa b"),
        ("    not ok - a\nok - s\n", "Fa s/a"),
    ]);
}

#[test]
fn bailing_out_fails_wherever_it_stands() {
    check(&[
        ("TAP version 13\nBail out! no disk\n", "Ba"),
        ("ok 1 a\nBail out! no disk\n", "Pa a, Ba"),
        ("BAIL OUT!\n", "Ba"),
        ("    Bail out!\nok 1 s # SKIP\n", "Ba s"),
        ("    Bail out!\nnot ok 1 s # TODO\n", "Ba s"),
    ]);
}

#[test]
fn marks_colours_and_line_ends_hide_nothing() {
    check(&[
        ("\u{feff}not ok 1 a\nok 2 b\n", "Fa a, Pa b"),
        ("\u{feff}1..2\nok 1 a\n", "Pa a, Of"),
        (
            "\x1b[32mok\x1b[0m 1 a\n\x1b[1;31mnot ok\x1b(B\x1b[m 2 b\n",
            "Pa a, Fa b",
        ),
        ("ok 1 a \x1b[33m# SKIP\x1b[0m\n", "Sk a"),
        ("1..2\rok 1 a\rnot ok 2 b\r", "Pa a, Fa b"),
        ("50%\r\x1b[Knot ok 1 a\n", "Fa a"),
        ("\0not ok\t1\ta\n", "Fa a"),
        ("not\u{a0}ok\u{a0}1 a\n", "Fa a"),
        (
            "[    0.1][    T1] not ok 1 a\n[   T22] not ok 2 b\n",
            "Fa a, Fa b",
        ),
    ]);
}

#[test]
fn results_without_numbers_meet_a_plan_at_either_end() {
    check(&[
        ("ok - a\nok - b\n1..2\n", "Pa a, Pa b"),
        ("ok\nok b\nok 3 c\n1..3\n", "Pa 1, Pa b, Pa c"),
        ("1..3\nok\nnot ok\nok\n", "Pa 1, Fa 2, Pa 3"),
        ("1..1\nok\nok\n", "Pa 1, Pa 2, Of"),
        ("ok\nok\n1..3\n", "Of"),
        ("    ok\n    1..1\nok\n1..1\n", "Pa 1/1"),
        ("ok a\n1..1\nok b\n1..1\n", "Pa a, Pa b"),
    ]);
}

#[test]
fn an_ok_that_no_plan_needs_is_prose() {
    check(&[
        ("ok then\n1..2\nok\nok\n", "Pa 1, Pa 2"),
        ("1..2\nok 1 a\nok then\nok 2 b\nok\n", "Pa a, Pa b"),
        (
            "  1..2\n  ok 1 a\nok then\n  ok 2 b\nok 1 s\n",
            "Pa s/a, Pa s/b",
        ),
        (
            "1..1\n  KTAP version 1\n  ok 1 a\nok then\nok 1 s\n",
            "Pa s/a",
        ),
        (
            "not okay\nit is not ok\nnot ok, says who\nbail out now\n",
            "",
        ),
    ]);
}

#[test]
fn a_plan_ends_its_document() {
    check(&[
        ("ok 1 a\n1..1\nok 1 b\n1..1\n", "Pa a, Pa b"),
        ("1..1\nok 1 a\nok 1 b\n1..1\n", "Pa a, Pa b"),
        ("1..1\nok 1 a\n1..1\nok 2 b\n", "Pa a, Pa b"),
        ("1..1\nok 1 a\nok 2 b\n", "Pa a, Pa b, Of"),
        ("1..0\nok 1 a\n", "Sk, Pa a, Of"),
    ]);
}

#[test]
fn only_an_expected_failure_excuses_its_subtests() {
    let under = |parent| read(&format!("    ok 1 a\n    not ok 2 b\n    1..2\n{parent}\n"));
    for parent in ["not ok 1 s # TODO", "ok 1 s # todo", "ok 1 s # XFAIL"] {
        assert_eq!(under(parent), ["Pa s/a", "Pa s/b"], "{parent}");
    }
    for parent in ["ok 1 s", "not ok 1 s", "ok 1 s # SKIP"] {
        assert_eq!(under(parent), ["Pa s/a", "Fa s/b"], "{parent}");
    }
    check(&[
        ("    1..2\n    ok 1 a\nnot ok 1 s # TODO\n", "Pa s/a, Pa s"),
        ("    1..0\nnot ok 1 s\n", "Fa s"),
    ]);
}

#[test]
fn tap_14_wants_a_plan_and_each_number_in_it() {
    check(&[
        ("TAP version 14\nok 1 a\n", "Pa a, Of"),
        (
            "TAP version 14\n1..3\nok 3\nok 1\nok 2\n",
            "Pa 3, Pa 1, Pa 2",
        ),
        ("TAP version 14\n1..2\nok 1 a\nok 1 b\n", "Pa a, Pa b, Of"),
        ("TAP version 14\n1..1\nok 0 a\n", "Pa a, Of"),
        ("1..2\nok 1 a\nok 3 b\n", "Pa a, Pa b, Of"),
        ("TAP version 14\n1..0 # no modem\n", "Sk"),
        ("TAP version 14\n1..1 # one modem\nok\n", "Pa 1"),
        // The kernel's selftests print this version, and count anew after a fork.
        ("TAP version 13\n1..2\nok 1 a\nok 1 b\n", "Pa a, Pa b"),
        ("TAP version 13\n1..2\nok 1 a\nok 1 a\n", "Pa a, Pa a, Of"),
        ("1..3\nok 1\nok 1\nok 3\n", "Pa 1, Pa 1, Pa 3, Of"),
        ("TAP version 13\nok 1 a\n", "Pa a"),
    ]);
}

#[test]
fn tap_14_directives_and_escapes() {
    check(&[
        ("not ok 1 - a # sKiP", "Sk a"),
        ("ok 1 - a # Skipped: no modem", "Sk a"),
        ("ok 1 - #skip no modem", "Sk no modem"),
        ("not ok 1 - a # ToDo: see \\#4 # and more", "Pa a"),
        ("not ok 1 - a \\# TODO", "Fa a # TODO"),
        ("not ok 1 - a \\\\# TODO", "Pa a \\"),
        ("not ok 1 - a \\\\\\# TODO", "Fa a \\# TODO"),
        ("not ok 1 - a # b # TODO", "Fa a # b # TODO"),
        ("not ok 1 - page#todo", "Fa page#todo"),
        ("not ok 1 - bug #7 # TODO", "Pa bug #7"),
        ("ok 1 - a # b # SKIP", "Sk a # b"),
        ("ok 1 - c:\\dos # error handling", "Pa c:\\dos"),
        ("ok - 7 dwarfs", "Pa 7 dwarfs"),
    ]);
}

#[test]
fn tap_14_subtests_pragmas_and_comments() {
    let text = "TAP version 14\npragma +strict\n\n# 1..9\n# Bail out!\nchatter\n\
        # Subtest: outer\n    # Subtest: inner\n        ok 1 - a\n        1..1\n\
        \x20   pragma -strict\n    ok 1 - inner\n    1..1\nok 1 - outer\n\
        # Subtest: hollow\n    1..0\nok 2 - hollow\n\
        # Subtest\n    1..1\n    not ok 1 - b\nnot ok 3\n1..3\n";
    assert_eq!(read(text), ["Pa outer/inner/a", "Sk hollow", "Fa 3/b"]);
}

#[test]
fn yaml_follows_a_result_and_has_an_end() {
    check(&[
        (
            "ok 1 a\n# c\n\n  ---\n  e: |\n    ...\n\n    not ok 7\n    1..9\n  ...\n",
            "Pa a",
        ),
        ("1..1\n  ---\n  not ok 1 a\n  ...\nok 1 s\n", "Fa s/a"),
        ("ok 1 a\n  ---\n    not ok 1 b\nok 2 s\n", "Pa a, Fa s/b"),
        ("ok 1 a\n  ---\n  not ok 1 b", "Pa a, Fa b"),
        (
            "# 1..1\n# ok 1 a\n#   ---\n#\n#   not ok 2\n#   ...\nok 1 s\n",
            "Pa s/a",
        ),
    ]);
}

#[test]
fn ktap_directives_and_data() {
    let text = "KTAP version 1\nok 1 a # took=3\nnot ok 2 b # SKIP no disk\nnot ok 3 c # XFAIL\n\
        not ok 4 d # TIMEOUT 9 seconds\nok 5 e # ERROR no memory\nnot ok 6 f # FLAKY\nok 7\n";
    assert_eq!(
        read(text),
        ["Pa a", "Sk b", "Pa c", "Fa d", "Fa e", "Fa f", "Pa 7"]
    );
}

#[test]
fn ktap_nests_by_two_spaces_among_unknown_lines() {
    let text = "KTAP version 1\n1..2\n  KTAP version 1\n  1..2\n    KTAP version 1\n    1..2\n\
        eth0: link up\n    # a: starting\n    ok 1 a\n    not ok 2 b\n  not ok 1 s\n\
        \x20   KTAP version 1\n    ok 1 a # SKIP\n  ok 2 t\n# x failed\nnot ok 1 x\nok 2 y\n";
    assert_eq!(read(text), ["Pa x/s/a", "Fa x/s/b", "Sk x/t/a", "Pa y"]);
}

#[test]
fn the_runner_changes_no_verdict_of_a_program() {
    let run = |printed: &str, directive| {
        let printed = crate::text::prefixed("# ", printed);
        read(&format!(
            "1..1\n# selftests: t: x\n{printed}ok 1 selftests: t: x{directive}\n"
        ))
        .join(", ")
        .replace("selftests: t: ", "")
    };
    assert_eq!(run("not ok 1 a\n", ""), "Fa x/a");
    assert_eq!(run("Bail out!  no disk\n", ""), "Ba x");
    assert_eq!(run("ok - a\nok\n1..2\n", ""), "Pa x/a, Pa x/2");
    assert_eq!(run("ok then\n# not ok 1 a\n", ""), "Pa x");
    assert_eq!(run("1..1\nnot ok 1 a\n", " # XFAIL"), "Fa x/a");
    check(&[("# ok 1 a\n# not ok 2 b\n# 1..2\nok 1 x\n", "Pa x/a, Fa x/b")]);
}

#[test]
fn proves_own_ok_after_each_file_is_no_result() {
    let text = "a.t .. \nok 1 - a\n1..1\nok\nb.t .. \n1..1\nok 1 - b\nok\n\
        c.t .. \nok 1 - c\n1..1\nok\nAll tests successful.\nResult: PASS\n";
    assert_eq!(read(text), ["Pa a", "Pa b", "Pa c"]);
}

/// Feeds each text until the parser refuses more, and returns why it did.
fn refusal(texts: impl Iterator<Item = String>) -> String {
    let mut parser = Parser::default();
    let mut texts = texts.take(budget::MAX_RESULTS + 2);
    while !parser.is_flooded() {
        parser.feed(texts.next().expect("no limit was passed").as_bytes());
    }
    let [Case { outcome, .. }] = &parser.finish()[..] else {
        panic!("a flood has one result")
    };
    format!("{outcome:?}")
}

#[test]
fn each_kind_of_flood_meets_a_limit() {
    let endless = |text: &str| std::iter::repeat(text.to_owned());
    let long = "x".repeat(9000);
    for text in [
        "ok 1 a\n",
        "1..1\n",
        "1..0\n",
        "Bail out!\n",
        "TAP version 14\n",
    ] {
        assert!(refusal(endless(text)).contains("100000 results"), "{text}");
    }
    let bare = ["1..1\n".into()].into_iter().chain(endless("ok\n"));
    assert!(refusal(bare).contains("100000 results"));
    for text in [format!("ok 1 {long}\n"), format!("ok 1 a # SKIP {long}\n")] {
        assert!(refusal(endless(&text)).contains("32 MiB"));
    }
    let one_name_for_many = endless("  ok 1\n")
        .take(9000)
        .chain([format!("ok 1 {long}\n")]);
    assert!(refusal(one_name_for_many).contains("32 MiB"));
    let stairs = (0..).map(|depth| " ".repeat(depth) + "ok 1\n");
    assert!(refusal(stairs).contains("64 levels"));
}

#[test]
fn a_big_test_fits_and_so_does_any_amount_of_prose() {
    let many = |text: &str, count, last: &str| {
        let mut parser = Parser::default();
        (0..count).for_each(|_| parser.feed(text.as_bytes()));
        parser.feed(last.as_bytes());
        parser.finish()
    };
    let most = budget::MAX_RESULTS;
    assert_eq!(many("ok - a\n", most, "").len(), most);
    assert_eq!(many("ok\n", most + 1, "ok 1 a\n").len(), 1);
    let planned = many("ok\n", most + 1, "1..100001\n");
    assert!(planned.len() == 1 && planned[0].outcome.is_failure());
}

#[test]
fn passes_give_up_their_output_before_failures_do() {
    let mut parser = Parser::default();
    for result in ["ok - a\n", "not ok - b\n"] {
        for _ in 0..2 * budget::LOG_BYTES / KEPT_BYTES {
            parser.remark(&[b'x'; KEPT_BYTES]);
            parser.feed(result.as_bytes());
        }
    }
    let cases = parser.finish();
    let kept = |of_failures| -> usize {
        let cases = cases
            .iter()
            .filter(|case| case.outcome.is_failure() == of_failures);
        cases.map(|case| case.log.capacity()).sum()
    };
    assert_eq!(kept(false) >> 20, 16);
    assert_eq!((kept(false) + kept(true)) >> 20, 32);
}

#[test]
fn only_a_whole_word_excuses_a_failure() {
    check(&[
        ("not ok 1 a #todolist", "Fa a #todolist"),
        ("not ok 1 a #xfailure", "Fa a #xfailure"),
        ("not ok 1 a # skip_list", "Fa a # skip_list"),
        ("not ok 1 a # TODO: later", "Pa a"),
        ("not ok 1 a # Skipped: no disk", "Sk a"),
    ]);
}

#[test]
fn the_time_that_prove_prints_is_no_result() {
    check(&[(
        "1..1\nok 1 a\nok      653 ms ( 0.00 usr  0.00 sys)\n",
        "Pa a",
    )]);
}

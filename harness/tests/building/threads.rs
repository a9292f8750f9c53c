//! Which mails of a mailbox are applied.

use crate::sandbox::{Ran, Sandbox};

/// Mails as lore.kernel.org saves them, one a line: `ID PARENT SENDER SUBJECT`.
///
/// They are dated in that order. A mail adds the file `ID`, unless it is a cover letter.
fn mails(table: &str) -> Vec<String> {
    let mail = |(minute, line): (usize, &str)| {
        let [id, parent, sender, subject] = line.trim().splitn(4, ' ').collect::<Vec<_>>()[..]
        else {
            panic!("{line}");
        };
        let mut mail = format!(
            "From mboxrd@z Thu Jan  1 00:00:00 1970\nFrom: {sender} <{sender}@example.org>\n\
             Subject: {subject}\nDate: Mon, 2 Mar 2026 10:{minute:02}:00 +0000\n\
             Message-ID:\n <{id}@example.org>\n"
        );
        if parent != "-" {
            mail += &format!("In-Reply-To: <{parent}@example.org>\n");
        }
        mail += "\nWhy.\n>From now on.\n>>From a quote.\n";
        if !subject.contains(" 0/") {
            mail += &format!("---\n--- /dev/null\n+++ b/{id}\n@@ -0,0 +1 @@\n+text\n");
        }
        mail + "\n"
    };
    let lines = table.lines().filter(|line| !line.trim().is_empty());
    lines.enumerate().map(mail).collect()
}

const V1: &str = "
    a0 - author [PATCH 0/3] Work
    a1 a0 author [PATCH 1/3] One
    a2 a0 author [PATCH 2/3] Two
    a3 a0 author [PATCH 3/3] Three
";

fn apply(sandbox: &Sandbox, patches: &str) -> Ran {
    sandbox.sh("cd linux; git switch -q main; git branch -qD perfclock || true");
    sandbox.run(&format!("series apply linux --patches {patches}"))
}

#[track_caller]
fn applied(sandbox: &Sandbox, patches: &str) -> String {
    apply(sandbox, patches).succeeds();
    let files = sandbox.sh("git -C linux log --reverse --format= --name-only main..");
    files.replace('\n', " ")
}

/// Each case is the mails that follow `start`, and what must apply, in whichever order they came.
#[track_caller]
fn expect_after(start: &str, cases: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    for (more, expected) in cases {
        let mut mails = mails(&format!("{start}\n{more}"));
        for _ in 0..2 {
            sandbox.write("t.mbox", mails.concat());
            assert_eq!(applied(&sandbox, "t.mbox"), *expected, "{more}");
            mails.reverse();
        }
    }
}

#[test]
fn a_missing_patch_is_named() {
    let sandbox = Sandbox::new();
    let v2 = "b0 a0 author [PATCH v2 0/3] Work\nb1 b0 author [PATCH v2 1/3] One";
    for (table, complaint) in [
        (
            "a1 - author [PATCH 1/3] One\na3 a1 author [PATCH 3/3] Three".into(),
            "lacks patch 2/3 of",
        ),
        (v2.into(), "lacks patches 2/3, 3/3 of"),
        (format!("{V1}{v2}"), "2/3, 3/3 of \"[PATCH v2 0/3] Work\""),
        (
            format!("{V1}b2 a0 author [PATCH v2 2/3] Two"),
            "lacks patches 1/3, 3/3 of",
        ),
        (
            "a1 - author [PATCH 1/4000000000] One\na2 a1 author [PATCH 2/4000000000] Two".into(),
            "lacks patches 3/4000000000, ",
        ),
    ] {
        sandbox.write("t.mbox", mails(&table).concat());
        let ran = sandbox.run("build --source linux.tar --patches t.mbox");
        ran.exits(2, &["t.mbox", complaint]);
    }
}

#[test]
fn patch_files_count_as_they_are_and_can_complete_a_mailbox() {
    let (sandbox, v1) = (Sandbox::new(), mails(V1));
    sandbox.sh("mkdir dir");
    sandbox.write("dir/b.eml", &v1[2]);
    assert_eq!(applied(&sandbox, "dir/b.eml"), "a2");
    sandbox.write("dir/a.mbox", format!("{}{}", v1[1], v1[3]));
    assert_eq!(applied(&sandbox, "dir"), "a1 a2 a3");
    sandbox.write("dir/b.eml", &mails("t a2 bot [tip: perf/core] Two")[0]);
    assert_eq!(applied(&sandbox, "dir/b.eml"), "t");
    apply(&sandbox, "dir").exits(2, &["a.mbox lacks patch 2/3"]);
}

#[test]
fn only_the_latest_version_applies() {
    let v2 = "b0 a0 author [PATCH v2 0/2] Rework
        b1 b0 author [PATCH v2 1/2] First
        b2 b0 author [PATCH v2 2/2] Second";
    let apart = v2.replace("b0 a0", "b0 -").replace("Rework", "Work");
    let cover_only = v2.replace("v2 1", "1").replace("v2 2", "2");
    let cases = [
        (v2, "b1 b2"),
        (&apart, "b1 b2"),
        (&cover_only, "b1 b2"),
        ("b a0 author [PATCHv2] All in one", "b"),
    ];
    expect_after(V1, &cases);
    let cases = [
        ("b a author [PATCH v10] Fix", "b"),
        ("b - author [PATCH] Fix", "b"),
        ("b a author [RFC PATCH v2] Fix", "a"),
    ];
    expect_after("a - author [RFC PATCH v9] Fix", &cases);
}

#[test]
fn a_patch_that_was_resent_alone_takes_its_place() {
    let cases = [
        ("b2 a2 author [PATCH v2 2/3] Two", "a1 b2 a3"),
        ("b2 a2 author [PATCH v1.1 2/3] Second", "a1 b2 a3"),
        ("b2 a2 author [PATCH 2/3] Second", "a1 b2 a3"),
        ("b2 a2 author [PATCH v2] Two", "a1 b2 a3"),
        ("b2 - author [PATCH RESEND 2/3] Two", "a1 b2 a3"),
        ("b0 - author [PATCH RESEND 0/3] Work", "a1 a2 a3"),
        (
            "b2 a2 author [PATCH v2 2/3] Two\nc2 a2 author [PATCH v3 2/3] Two",
            "a1 c2 a3",
        ),
        ("a4 a3 author [PATCH 4/3] Four", "a1 a2 a3 a4"),
        (
            "r a2 reader Re: [PATCH 2/3] Two
            b2 r author [PATCH v2 2/3] Two
            c3 a3 author [PATCH v3 3/3] Three",
            "a1 b2 c3",
        ),
    ];
    expect_after(V1, &cases);
}

#[test]
fn notices_copies_and_proposals_are_left_out() {
    let resend = V1.replace("PATCH", "PATCH RESEND");
    let resend = resend.replace(" a0", " b0").replace("  a", "  b");
    let cases = [
        ("t a2 bot [tip: perf/core] Two", "a1 a2 a3"),
        ("a2 a0 author [list] [PATCH 2/3] Two", "a1 a2 a3"),
        ("../outside a2 reader Re: [PATCH 2/3] Two", "a1 a2 a3"),
        ("p a2 reader [PATCH 2/3] Two", "a1 a2 a3"),
        ("p a2 author [PATCH] Fix up two", "a1 a2 a3"),
        (
            "p a2 reader [PATCH] Better\nq p reader [PATCH v2] Better",
            "a1 a2 a3",
        ),
        (&resend, "b1 b2 b3"),
    ];
    expect_after(V1, &cases);
    expect_after(
        "r - reader [BUG] It hangs",
        &[("a r author [PATCH] Fix", "a")],
    );
}

#[test]
fn every_run_says_what_was_left_out() {
    let sandbox = Sandbox::new();
    let more = "a1 a0 author [PATCH 1/3] One
        r a2 reader Re: [PATCH 2/3] Two
        b2 r author [PATCH v2 2/3] Two
        t b2 bot [tip: perf/core] Two
        u a3 bot [tip: perf/core] Three";
    sandbox.write("t.mbox", mails(&format!("{V1}{more}")).concat());
    let line = "Taking 3 patches from t.mbox, up to v2; leaving out 1 superseded patch, \
                1 duplicate, 2 notices, 1 reply\n";
    for _ in 0..2 {
        let ran = sandbox.run("build --source linux.tar --patches t.mbox");
        ran.exits(0, &[line]);
        assert_eq!(ran.stderr.matches("leaving out").count(), 1);
    }
}

#[test]
fn unrelated_series_all_apply_in_the_order_of_the_file() {
    let sandbox = Sandbox::new();
    let more = "b1 - author [PATCH v4 1/3] Red
        b2 b1 author [PATCH v4 2/3] Green
        b3 b1 author [PATCH v4 3/3] Blue
        c - author [PATCH] Up
        d c author [PATCH] Down";
    let mails = mails(&format!("{more}{V1}"));
    sandbox.write("t.mbox", [&mails[5..], &mails[..5]].concat().concat());
    assert_eq!(applied(&sandbox, "t.mbox"), "a1 a2 a3 b1 b2 b3 c d");

    sandbox.sh("cd linux; git switch -q main; for n in 1 2 3; do
            echo $n > file; git add file; git commit -qm wip; done
        git format-patch -N --stdout -3 > ../t.mbox; git reset -q --hard HEAD~3");
    assert_eq!(applied(&sandbox, "t.mbox"), "file file file");
}

#[test]
fn two_series_of_one_version_in_one_thread_are_refused() {
    let sandbox = Sandbox::new();
    let more = "b1 a0 author [PATCH 1/2] Red\nb2 b1 author [PATCH 2/2] Green";
    sandbox.write("t.mbox", mails(&format!("{V1}{more}")).concat());
    apply(&sandbox, "t.mbox").exits(2, &["0/3] Work", "1/2] Red", "directory"]);
}

#[test]
fn a_thread_with_text_before_it_is_not_taken_for_one_patch() {
    let sandbox = Sandbox::new();
    sandbox.write("t.mbox", format!("To test:\n{}", mails(V1).concat()));
    apply(&sandbox, "t.mbox").exits(2, &["first line"]);
}

#[test]
fn a_reply_that_git_cannot_decode_does_no_harm() {
    let sandbox = Sandbox::new();
    let mut mails = mails(&format!("{V1}r a2 reader Re: [PATCH 2/3] Two"));
    mails[4] = mails[4].replace("Date:", "Content-Type: text/plain; charset=none\nDate:");
    sandbox.write("t.mbox", mails.concat());
    assert_eq!(applied(&sandbox, "t.mbox"), "a1 a2 a3");
}

#[test]
fn from_is_unescaped_except_in_what_git_wrote() {
    let sandbox = Sandbox::new();
    let message = || sandbox.sh("git -C linux log -1 --format=%b");
    sandbox.write("t.mbox", mails(V1).concat());
    apply(&sandbox, "t.mbox").succeeds();
    assert_eq!(message(), "Why.\nFrom now on.\n>From a quote.");
    sandbox.sh("git -C linux format-patch -1 --stdout > git.patch");
    apply(&sandbox, "git.patch").succeeds();
    assert_eq!(message(), "Why.\nFrom now on.\n>From a quote.");
}

#[test]
fn a_gzipped_mailbox_is_read_alone_and_in_a_directory() {
    let sandbox = Sandbox::new();
    sandbox.write("t.mbox", mails(V1).concat());
    sandbox.write("z.patch", &mails("z - author [PATCH] Last")[0]);
    sandbox.sh("mkdir dir; cp z.patch dir; gzip < t.mbox > dir/t.mbox.gz");
    assert_eq!(applied(&sandbox, "dir"), "a1 a2 a3 z");
    assert_eq!(applied(&sandbox, "dir/t.mbox.gz"), "a1 a2 a3");
    sandbox.sh("cp t.mbox dir");
    assert_eq!(applied(&sandbox, "dir"), "a1 a2 a3 z");

    for (script, complaint) in [
        (
            "gzip < t.mbox | head -c 99 > dir/u.mbox.gz",
            "cannot unpack",
        ),
        ("head -c 65M /dev/zero | gzip -1 > dir/u.mbox.gz", "64 MiB"),
        ("xz < t.mbox > dir/u.mbox.xz", "unpack it"),
    ] {
        sandbox.sh(&format!("rm -f dir/u.*; {script}"));
        apply(&sandbox, "dir").exits(2, &["u.mbox", complaint]);
    }
}

#[test]
fn a_strangers_reply_replaces_nothing_whatever_its_version() {
    expect_after(
        V1,
        &[("s a1 stranger [PATCH v3] Something else", "a1 a2 a3")],
    );
    expect_after(
        "a - author [PATCH] One",
        &[("s a stranger [PATCH v6.12] One", "a")],
    );
}

#[test]
fn a_retitled_reply_that_may_replace_one_patch_or_all_stops_the_run() {
    let sandbox = Sandbox::new();
    let reply = "r a2 reviewer Re: [PATCH 2/3] Two\nb r author [PATCH v2] Better";
    sandbox.write("t.mbox", mails(&format!("{V1}{reply}")).concat());
    apply(&sandbox, "t.mbox").exits(2, &["Better\" may replace one patch of", "in a directory"]);
}

//! Reading, choosing and applying a series.

use crate::sandbox::{BUILD, FIRST, SECOND, Sandbox};

#[test]
fn a_patch_that_does_not_apply_is_named_with_its_hunk() {
    let sandbox = Sandbox::new();
    sandbox.edit_unseen(FIRST, " int core_20;", " int something_else;");
    let said = [
        "0001-Change-the-core.patch",
        "hunk #2 of kernel/events/core.c",
        "something_else",
    ];
    sandbox.run(BUILD).exits(2, &said);
    sandbox.run(&format!("{BUILD} --bisect")).exits(125, &said);
}

#[test]
fn a_compile_error_is_shown_and_the_fix_builds() {
    let sandbox = Sandbox::new();
    sandbox.edit_unseen(SECOND, "int wallclock_one", "oops wallclock_one");
    sandbox
        .run(BUILD)
        .exits(2, &["\nkernel/events/wallclock.c:1:1: error", "oops"]);
    sandbox.run(&format!("{BUILD} --bisect")).exits(125, &[]);
    sandbox.edit_unseen(SECOND, "oops", "int");
    assert!(sandbox.run(BUILD).has_symbol("wallclock_one"));
}

#[test]
fn patches_saved_from_a_mail_client_give_the_same_kernel() {
    let sandbox = Sandbox::new();
    let image = sandbox.run(BUILD).succeeds();
    let encode = r"encode() { sed '/^$/,$d; /^Content-Transfer/d' $1;
        printf 'Content-Transfer-Encoding: base64\n\n'; sed '1,/^$/d; s/$/\r/' $1 | base64; }";
    for (form, script) in [
        ("mailbox", "cat series/* > $saved"),
        ("crlf", r"cat series/* | sed 's/$/\r/' > $saved"),
        (
            "shuffled",
            "cat series/0002* series/0000* series/0001* > $saved",
        ),
        (
            "bom",
            r"{ printf '\357\273\277\n\n'; cat series/*; } > $saved",
        ),
        ("diff", "git -C linux diff main work > $saved"),
        ("stripped", "cat series/* | sed 's/ *$//' > $saved"),
        (
            "base64",
            "mkdir $saved; encode series/0001* > $saved/b.EML; encode series/0002* > $saved/a.eml",
        ),
    ] {
        sandbox.sh(&format!("{encode}; saved={form}; {script}"));
        let ran = sandbox.run(&format!("build --source linux.tar --patches {form}"));
        assert_eq!(ran.succeeds(), image, "{form}");
    }
}

#[test]
fn what_is_not_a_usable_patch_is_refused() {
    let sandbox = Sandbox::new();
    for (script, complaint) in [
        (": > bad", "bad holds no unified diff"),
        ("echo Dear maintainer > bad", "bad holds no unified diff"),
        ("cat series/0000* > bad", "only a cover letter"),
        ("xz < series/0001* > bad", "not plain text"),
        ("sed /patched_18/q series/0001* > bad", "bad does not apply"),
        (
            "sed s,1/2,2/2, series/0001* | cat series/0001* - > bad",
            "has its change already",
        ),
        (
            "sed s,/kernel/,/../, series/0001* > bad",
            "not a path inside the tree",
        ),
    ] {
        sandbox.sh(&script.replace("< series/0001*", &format!("< {FIRST}")));
        sandbox
            .run("build --source linux.tar --patches bad")
            .exits(2, &[complaint]);
    }
}

#[test]
fn the_series_is_chosen_by_version_and_a_near_miss_is_announced() {
    let sandbox = Sandbox::new();
    let build = "build --source linux.tar --patches all";
    sandbox.sh("mkdir all; for v in 6.1 6.12 6.14; do
        cp -r series all/$v; sed -i s/wallclock_one/for_${v#6.}/ all/$v/*; done");
    let exact = sandbox.run(build);
    assert!(exact.has_symbol("for_12") && !exact.stderr.contains("nearest"));

    sandbox.sh("rm -r all/6.12");
    for _ in 0..2 {
        let near = sandbox.run(build);
        near.exits(
            0,
            &["no series for Linux 6.12; trying the nearest, for 6.14"],
        );
        assert!(near.has_symbol("for_14"));
    }
}

#[test]
fn a_mutant_that_is_malformed_or_does_not_apply_is_an_error_and_no_catch() {
    let sandbox = Sandbox::new();
    let mutants = "mutants --source linux.tar --patches series --from mutants";
    sandbox.sh(&format!("mkdir mutants; cp {FIRST} mutants/twice.patch"));
    sandbox
        .run(mutants)
        .exits(2, &["twice.patch has no `Caught-by: CHECK` line"]);
    sandbox.edit_unseen("mutants/twice.patch", "Because", "Caught-by: a::b\nBecause");
    sandbox
        .run(mutants)
        .exits(2, &["twice.patch does not apply"]);
    sandbox
        .run(&format!("{mutants} other"))
        .exits(2, &["no mutant", "`other`"]);
}

//! A patch whose fix has reached the source by another route.

use crate::sandbox::{BUILD, Sandbox};

const COVER: &str = "series/0000-cover-letter.patch";
const NOTE: &str = "[ 6.12: drop \"Change the\n  core\" if the source has \"int\n  theirs;\": \
                    It was fixed upstream. ]";

/// Adds `fixed.tar`, whose own change conflicts with the first patch. The git tree has it too.
fn with_their_fix() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh("sed -i 's/core_2;/theirs;/' linux/kernel/events/core.c
        git -C linux commit -qam Theirs
        tar cf fixed.tar --exclude=.git linux");
    sandbox
}

#[test]
fn a_patch_is_left_out_only_where_its_note_says_so() {
    let sandbox = with_their_fix();
    let fixed = "build --source fixed.tar --patches series";
    sandbox.run(fixed).exits(2, &["does not apply"]);

    sandbox.edit_unseen(COVER, "*** BLURB HERE ***", NOTE);
    let built = sandbox.run(fixed);
    built.exits(0, &["Leaving out 0001-Change-the-core.patch"]);
    assert!(built.has_symbol("wallclock_one") && !built.has_symbol("patched_18"));
    assert!(sandbox.run(BUILD).has_symbol("patched_18"));
}

#[test]
fn apply_leaves_it_out_and_export_does_not_lose_it() {
    let sandbox = with_their_fix();
    sandbox.edit_unseen(COVER, "*** BLURB HERE ***", NOTE);
    sandbox.sh("cp -r series before");
    sandbox
        .run("series apply linux --patches series")
        .exits(0, &["Leaving out 0001", "1 patches"]);
    sandbox
        .run("series export linux --to series")
        .exits(2, &["0001-Change-the-core.patch", "older"]);
    sandbox.sh("diff -r before series");
}

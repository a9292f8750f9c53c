//! `--kselftest-source`, with a ready kernel and a tree that has little more than one selftest.

use std::fs;

use crate::driver::{Finished, finish, harness, text};

const TOP_MAKEFILE: &str = "VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 0\nheaders_install:\n";
const SELFTESTS_MAKEFILE: &str = "all:
install:
\tcp -r $(TARGETS) $(INSTALL_PATH)/
\techo $(TARGETS):mine.sh >$(INSTALL_PATH)/kselftest-list.txt
";

/// Runs a collection whose only test is `script`.
fn test(collection: &str, makefile: &str, script: &str) -> Finished {
    let tree = tempfile::tempdir().unwrap();
    let selftests = tree.path().join("tools/testing/selftests");
    let own = selftests.join(collection);
    fs::create_dir_all(&own).unwrap();
    for (path, content) in [
        (tree.path().join("Makefile"), TOP_MAKEFILE),
        (tree.path().join("Kconfig"), ""),
        (selftests.join("Makefile"), SELFTESTS_MAKEFILE),
        (own.join("Makefile"), makefile),
        (own.join("mine.sh"), &format!("#!/bin/sh\n{script}\n")),
    ] {
        fs::write(path, content).unwrap();
    }
    let mut command = harness(&["test", "--json", "--kselftest", collection]);
    command.args(["--kselftest-source", text(tree.path())]);
    finish(command)
}

#[test]
fn the_tests_come_from_that_tree_and_not_from_the_kernels() {
    let finished = test("mine", "", "echo ok 1 from my tree").exits(0);
    assert_eq!(finished.verdicts(), ["pass mine::mine.sh / from my tree"]);
}

#[test]
fn the_cgroup_tests_have_their_root_and_their_directory_on_a_disk() {
    let script = "echo ok 1 $(stat -f -c %t / . /sys/fs/cgroup)";
    let finished = test("cgroup", "", script).exits(0);
    let (ext4, cgroup2) = ("ef53", "63677270");
    let expected = format!("pass cgroup::mine.sh / {ext4} {ext4} {cgroup2}");
    assert_eq!(finished.verdicts(), [expected]);
}

#[test]
#[ignore = "needs Clang"]
fn bpf_programs_are_not_built_for_the_hosts_btf_if_the_kernel_has_none() {
    test("bpf", "VMLINUX_BTF ?= /sys/kernel/btf/vmlinux", "true")
        .exits(2)
        .complains("this kernel lacks CONFIG_DEBUG_INFO_BTF");
}

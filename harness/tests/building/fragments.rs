//! `--config`.

use crate::sandbox::{BUILD, Ran, Sandbox};

fn build_with(sandbox: &Sandbox, fragment: impl AsRef<[u8]>) -> Ran {
    sandbox.write("extra.config", fragment);
    sandbox.run(&format!("{BUILD} --config extra.config"))
}

#[test]
fn crlf_comments_and_a_byte_order_mark_change_nothing() {
    let sandbox = Sandbox::new();
    let plain = build_with(&sandbox, "CONFIG_A=y\n# CONFIG_KALLSYMS_ALL is not set\n");
    let config = plain.built(".config");
    assert!(config.contains("CONFIG_A=y") && !config.contains("KALLSYMS_ALL=y"));
    let untidy = "\u{feff}# Why\r\n\r\n CONFIG_A=y # this\r\n# CONFIG_KALLSYMS_ALL is not set\r\n";
    assert_eq!(build_with(&sandbox, untidy).succeeds(), plain.succeeds());
}

#[test]
fn a_fragment_edited_with_its_mtime_unchanged_is_rebuilt() {
    let sandbox = Sandbox::new();
    build_with(&sandbox, "CONFIG_A=y").succeeds();
    sandbox.edit_unseen("extra.config", "_A", "_B");
    let config = sandbox
        .run(&format!("{BUILD} --config extra.config"))
        .built(".config");
    assert!(config.contains("CONFIG_B=y") && !config.contains("CONFIG_A=y"));
}

#[test]
fn a_first_fragment_starts_from_the_objects_of_the_plain_build() {
    let sandbox = Sandbox::new();
    sandbox.run(BUILD).succeeds();
    sandbox.work_done();
    build_with(&sandbox, "CONFIG_A=y").succeeds();
    assert_eq!(sandbox.work_done(), ["configure", "link"]);
}

#[test]
fn a_dropped_option_is_named_every_time() {
    let sandbox = Sandbox::new();
    for _ in 0..2 {
        build_with(&sandbox, "\nCONFIG_UNKNOWN=y").exits(2, &["CONFIG_UNKNOWN=y (extra.config:2)"]);
    }
}

#[test]
fn a_config_is_whole_if_kconfigs_header_precedes_its_options() {
    let sandbox = Sandbox::new();
    let header = "#\n# Automatically generated file; DO NOT EDIT. \n#\n";
    let whole = format!("# Made by a fuzzer\n# Kernel: next\n\n{header}CONFIG_UNKNOWN=y\n");
    let lost = ["of the whole .config came out otherwise"];
    build_with(&sandbox, whole).exits(0, &lost);
    sandbox.sh("gzip extra.config");
    let gzipped = format!("{BUILD} --config extra.config.gz --config extra.config");
    sandbox.write("extra.config", "CONFIG_A=y");
    sandbox.run(&gzipped).exits(0, &lost);
    build_with(&sandbox, format!("CONFIG_UNKNOWN=m\n{header}")).exits(2, &["dropped"]);
}

#[test]
fn a_fragment_may_displace_our_options_with_a_warning() {
    let ran = build_with(&Sandbox::new(), "CONFIG_SMP=n");
    ran.exits(0, &["displaced CONFIG_HOTPLUG_CPU=y"]);
}

#[test]
fn what_is_not_a_fragment_is_refused_before_any_work() {
    let sandbox = Sandbox::new();
    build_with(&sandbox, "CONFIG_A=y\nKASAN on").exits(2, &["extra.config:2", "KASAN on"]);
    build_with(&sandbox, b"\xff\xfeC\0O\0").exits(2, &["UTF-8"]);
    sandbox
        .run(&format!("{BUILD} --config /dev/zero"))
        .exits(2, &["limit"]);
    sandbox
        .run(&format!("{BUILD} --config absent"))
        .exits(2, &["cannot read absent"]);
    assert_eq!(sandbox.work_done(), [""; 0]);
}

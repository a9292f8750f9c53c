//! Disks that are kept, and commands that reboot.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
};

use nix::sys::signal::{Signal, kill};
use tempfile::NamedTempFile;

use crate::driver::{finish, harness, pid, read_until, script, text, wait};

const CRASH: &str = "echo b >/proc/sysrq-trigger";

fn image() -> NamedTempFile {
    let image = NamedTempFile::new().unwrap();
    image.as_file().set_len(16 << 20).unwrap();
    image
}

fn test(flags: &[&str], line: &str) -> Command {
    harness(&[&["test", "--json", "--exec", line], flags].concat())
}

#[test]
fn an_image_keeps_what_was_never_synced_and_its_file_system_is_clean() {
    let image = image();
    let disk = ["--disk", text(image.path())];
    let mount = "mkdir /m; mount -t ext4 /dev/vda /m";
    finish(script(
        &disk,
        &format!("mke2fs /dev/vda; {mount}; echo kept >/m/file"),
    ))
    .exits(0);
    // `s_state` in the superblock, which is 1 for a file system that was unmounted.
    let mut state = [0];
    image
        .as_file()
        .read_exact_at(&mut state, 1024 + 58)
        .unwrap();
    assert_eq!(state, [1]);
    assert_eq!(
        finish(script(&disk, &format!("{mount}; cat /m/file")))
            .exits(0)
            .stdout,
        "kept\n"
    );
}

#[test]
fn tests_take_turns_on_an_image() {
    let image = image();
    let line = "n=$(head -c1 /dev/vda | tr -d '\\0'); printf $((n + 1)) >/dev/vda";
    finish(test(
        &["--disk", text(image.path()), "--repeat=3", "--jobs=2"],
        line,
    ))
    .exits(0);
    assert_eq!(fs::read(&image).unwrap()[0], b'3');
}

#[test]
fn an_image_that_cannot_be_used_is_refused_untouched() {
    let image = image();
    let refused = |name: &str, why| {
        finish(script(&["--disk", name], "true"))
            .exits(2)
            .complains(why)
    };
    refused("none-such.img", "truncate -s");
    let held = File::open(&image).unwrap();
    held.lock().unwrap();
    refused(text(image.path()), "another guest has it");
    held.unlock().unwrap();
    image.as_file().write_all_at(b"QFI\xfb", 0).unwrap();
    refused(text(image.path()), "qemu-img convert");
}

#[test]
fn a_crash_loses_only_what_was_not_synced_and_the_test_goes_on() {
    let line = format!(
        "mkdir /m; case $PERFCLOCK_BOOT in
        1) mke2fs /dev/vda >&2; mount /dev/vda /m; echo 1 >/m/synced; sync; echo 1 >/m/late; {CRASH};;
        2) mount /dev/vda /m; cat /m/synced; [ ! -s /m/late ] || echo late; echo 2 >/m/synced; reboot; exit 1;;
        3) mount /dev/vda /m; cat /m/synced; [ ! -s /m/late ] || echo late;;
        esac"
    );
    let finished = finish(script(&["--disk=16M", "--reboots=2"], &line)).exits(0);
    assert_eq!(finished.stdout, "1\n2\n");
}

#[test]
fn a_failure_just_before_a_crash_counts() {
    let line = format!("[ $PERFCLOCK_BOOT = 2 ] || {{ echo 'not ok 1 last'; {CRASH}; }}");
    let results = finish(test(&["--reboots=1", "--repeat=3"], &line))
        .exits(1)
        .results();
    assert_eq!(
        results.iter().filter(|it| it["verdict"] == "fail").count(),
        3
    );

    // Only the console gets this line out.
    let line = format!("[ $PERFCLOCK_BOOT = 2 ] || {CRASH}");
    let flags = ["--reboots=1", "--report-pattern=sysrq: Resetting"];
    finish(test(&flags, &line))
        .exits(1)
        .prints("the kernel reported: sysrq: Resetting");
}

#[test]
fn a_panic_is_no_reboot_and_there_are_only_so_many() {
    let panic = "[ $PERFCLOCK_BOOT = 2 ] || echo c >/proc/sysrq-trigger";
    finish(test(&["--reboots=1"], panic))
        .exits(1)
        .prints("panicked");
    finish(test(&["--reboots=1"], CRASH))
        .exits(1)
        .prints("more often than --reboots allows");
}

#[test]
fn busyboxs_reboot_and_poweroff_never_pass_unnoticed() {
    finish(test(&[], "reboot")).exits(1).prints("--reboots");
    finish(test(&["--reboots=1"], "poweroff"))
        .exits(1)
        .prints("powered off");
}

#[test]
fn an_image_keeps_the_writes_of_a_command_that_is_cut_short() {
    // While the device is open, its writes stay in the guest's memory.
    let line = "exec 3>/dev/vda; printf kept >&3; echo ready; sleep 600";
    let (timed_out, interrupted) = (image(), image());
    finish(script(
        &["--disk", text(timed_out.path()), "--timeout=2"],
        line,
    ))
    .exits(1);
    let mut child = script(&["--disk", text(interrupted.path())], line)
        .spawn()
        .unwrap();
    read_until(child.stdout.as_mut().unwrap(), "ready");
    kill(pid(&child), Signal::SIGINT).unwrap();
    wait(child);
    for image in [timed_out, interrupted] {
        assert_eq!(fs::read(image).unwrap()[..4], *b"kept");
    }
}

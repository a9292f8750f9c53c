//! Each of the user's tests gets a guest that no test has touched, restored from a snapshot.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::{FileExt, PermissionsExt},
    path::PathBuf,
    process::Stdio,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use crate::driver::{
    Finished, eventually, finish, harness, qemu_of, read_until, script, text, wait,
};

/// What marks the command line of a QEMU that restores a guest.
const RESTORED: &str = "-incoming defer";

/// Runs `line` until it gets a restored guest. A file that has only just changed is never saved.
fn restored(flags: &[&str], line: &str) -> Finished {
    let flags = [flags, &["--print-qemu"]].concat();
    eventually("a restored guest", || {
        let finished = finish(script(&flags, line)).exits(0);
        assert!(!finished.stderr.contains("has to boot"), "{finished:?}");
        finished.stderr.contains(RESTORED).then_some(finished)
    })
}

/// The file that QEMU maps as the memory of such a guest.
fn saved_memory(flags: &[&str]) -> PathBuf {
    eventually("a restored guest", || {
        let mut command = script(flags, "echo up; cat");
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        read_until(child.stdout.as_mut().unwrap(), "up");
        let maps = fs::read_to_string(format!("/proc/{}/maps", qemu_of(&child))).unwrap();
        wait(child).exits(0);
        let line = maps.lines().find(|line| line.ends_with("/memory"))?;
        Some(line[line.find('/')?..].into())
    })
}

#[test]
fn no_test_and_no_repeat_meets_what_another_left() {
    let tests = [
        "--exec=: a; cat /dev/zero >/tmp/full",
        "--exec=: b; head -c 30000000 /dev/zero >/tmp/mine",
        "--exec=: c; mkdir /tmp/once",
    ];
    let flags = ["test", "--json", "--jobs=1", "--memory=256", "--repeat=2"];
    let results = finish(harness(&[&flags[..], &tests].concat())).results();
    let verdicts: Vec<_> = results.iter().map(|result| &result["verdict"]).collect();
    assert_eq!(verdicts, ["fail", "fail", "pass", "pass", "pass", "pass"]);
}

#[test]
fn a_restored_guest_has_the_time_of_day_and_its_own_random_numbers() {
    let line = "date +%s; head -c 16 /dev/urandom | md5sum; cat /proc/sys/kernel/random/boot_id
        grep stack /proc/self/maps";
    let first = restored(&[], line).stdout;
    thread::sleep(Duration::from_secs(3));
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, second, after) = (now(), restored(&[], line).stdout, now());
    // The guest's clock is set to the moment at which its job was sent.
    let date: u64 = second.lines().next().unwrap().parse().unwrap();
    assert!((before..=after).contains(&date), "{before} {date} {after}");
    let lines: BTreeSet<_> = first.lines().chain(second.lines()).collect();
    assert_eq!(lines.len(), 8, "{first}{second}");
}

#[test]
fn a_snapshot_is_not_used_once_a_file_has_changed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (flags, line) = (
        ["--add", text(file.path())],
        format!("cat {}", text(file.path())),
    );
    fs::write(&file, "old").unwrap();
    assert_eq!(restored(&flags, &line).stdout, "old");
    let modified = file.as_file().metadata().unwrap().modified().unwrap();
    fs::write(&file, "new").unwrap();
    file.as_file().set_modified(modified).unwrap();
    assert_eq!(finish(script(&flags, &line)).exits(0).stdout, "new");
    assert_eq!(restored(&flags, &line).stdout, "new");
}

#[test]
fn a_damaged_snapshot_is_replaced_and_only_its_owner_can_read_it() {
    let memory = saved_memory(&["--memory=999"]);
    let dir = memory.parent().unwrap().metadata().unwrap();
    assert_eq!(dir.permissions().mode() & 0o777, 0o700);
    let file = File::options().write(true).open(&memory).unwrap();
    file.write_all_at(b"rot", 500 << 20).unwrap();
    let booted = finish(script(&["--memory=999", "--print-qemu"], "true")).exits(0);
    assert!(!booted.stderr.contains(RESTORED));
    assert_eq!(saved_memory(&["--memory=999"]), memory);
}

#[test]
fn a_restored_guest_gets_an_empty_disk() {
    let line = "head -c 4 /dev/vda | tr '\\0' 0; echo used >/dev/vda; sync";
    for _ in 0..2 {
        assert_eq!(restored(&["--disk", "8M"], line).stdout, "0000");
    }
}

#[test]
fn a_guest_boots_if_asked_to_or_if_it_cannot_be_saved() {
    restored(&[], "true");
    for flag in [
        "--cold-boot",
        "--append=kaslr",
        "--qemu-arg=-no-user-config",
    ] {
        for _ in 0..2 {
            let finished = finish(script(&[flag, "--print-qemu"], "true")).exits(0);
            assert!(!finished.stderr.contains(RESTORED), "{flag}");
        }
    }
}

#[test]
fn a_snapshot_that_qemu_refuses_costs_no_verdict() {
    let dir = tempfile::tempdir().unwrap();
    let (qemu, arch) = (dir.path().join("qemu"), std::env::consts::ARCH);
    let wrapper = format!(
        "#!/bin/sh\ncase \"$*\" in *-incoming*) exit 9; esac\nexec qemu-system-{arch} \"$@\"\n"
    );
    fs::write(&qemu, wrapper).unwrap();
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    eventually("an attempt to restore", || {
        let finished = finish(script(&["--qemu", text(&qemu)], "echo ran")).exits(0);
        assert_eq!(finished.stdout, "ran\n");
        finished.stderr.contains("has to boot").then_some(())
    });
}

//! `--add` and `--fetch`: files arrive and leave whole.

use std::{
    fs::{self, File, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, symlink},
        process::ExitStatusExt,
    },
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use nix::sys::signal::{Signal, kill};

use crate::driver::{finish, pid, read_until, script, text};

const DATE: u64 = 1_500_000_000;

#[test]
fn links_and_dates_make_the_round_trip() {
    let top = tempfile::tempdir().unwrap();
    let path = |name| top.path().join(name);
    fs::create_dir_all(path("tree/empty")).unwrap();
    fs::write(path("outside"), "outside\n").unwrap();
    let file = File::create(path("tree/program")).unwrap();
    file.set_permissions(Permissions::from_mode(0o755)).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(DATE))
        .unwrap();
    let links = [
        ("loop", "."),
        ("dangling", "nowhere"),
        ("out", "../outside"),
    ];
    for (name, target) in links {
        symlink(target, path("tree").join(name)).unwrap();
    }
    fs::create_dir(path("back")).unwrap();
    fs::write(path("back/mine"), "").unwrap();

    let mut command = script(
        &["--add", "tree", "--fetch", "/tmp/back"],
        "cat tree/out; mv tree /tmp/back",
    );
    command.current_dir(&top);
    assert_eq!(finish(command).exits(0).stdout, "outside\n");
    for (name, target) in links {
        assert_eq!(
            path("back").join(name).read_link().unwrap(),
            Path::new(target)
        );
    }
    let program = path("back/program").metadata().unwrap();
    assert_eq!(
        (program.mode() & 0o777, program.mtime().unsigned_abs()),
        (0o755, DATE)
    );
    assert!(path("back/empty").is_dir() && path("back/mine").exists());
}

#[test]
fn a_program_is_found_on_path_and_a_script_brings_its_interpreter() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("script");
    fs::write(
        &path,
        "#!/usr/bin/env perl\nuse List::Util 'sum'; print sum(1, 2)",
    )
    .unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
    let line = format!("{}; make --version | head -c 8", text(&path));
    let finished = finish(script(&["--add", text(&path), "--add", "make"], &line));
    assert_eq!(finished.exits(0).stdout, "3GNU Make");
}

#[test]
fn a_command_that_hangs_still_leaves_its_log() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = script(
        &["--timeout", "3", "--fetch", "log"],
        "echo so far >log; sleep 999",
    );
    command.current_dir(&dir);
    finish(command).exits(1).complains("timed out");
    assert_eq!(
        fs::read_to_string(dir.path().join("log")).unwrap(),
        "so far\n"
    );
}

#[test]
fn a_command_that_is_cancelled_still_leaves_its_log() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let dir = tempfile::tempdir().unwrap();
        let line = "echo so far >log; echo written; sleep 999";
        let mut command = script(&["--fetch", "log"], line);
        let mut child = command.current_dir(&dir).spawn().unwrap();
        read_until(child.stdout.as_mut().unwrap(), "written");
        kill(pid(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal as i32));
        let log = fs::read_to_string(dir.path().join("log"));
        assert_eq!(log.ok().as_deref(), Some("so far\n"), "after {signal}");
    }
}

#[test]
fn a_guest_that_dies_says_that_nothing_was_fetched() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = script(&["--fetch", "/etc/passwd"], "echo c >/proc/sysrq-trigger");
    command.current_dir(&dir);
    finish(command).exits(1).complains("nothing was fetched");
}

#[test]
fn a_fetched_directory_brings_what_is_mounted_in_it_or_names_it() {
    let dir = tempfile::tempdir().unwrap();
    let line = "set -e; mkdir /tmp/out; cd /tmp/out; mkdir memory itself proc sys dev
        echo top >top; touch log; mount --bind /proc/kmsg log; mount --bind . itself
        mount -t tmpfs none memory; echo inner >memory/inner
        mount -t proc none proc; mount -t sysfs none sys; mount -t devtmpfs none dev";
    let mut command = script(&["--fetch", "/tmp/out"], line);
    command.current_dir(&dir);
    let finished = finish(command).exits(0);
    let read = |name| fs::read_to_string(dir.path().join("out").join(name)).ok();
    assert_eq!(read("memory/inner").as_deref(), Some("inner\n"));
    assert_eq!(read("itself/top").as_deref(), Some("top\n"));
    ["proc", "sys", "dev/", "log"]
        .iter()
        .fold(finished, |finished, name| {
            finished.complains(&format!("/tmp/out/{name}"))
        });
}

#[test]
fn a_fetched_share_does_not_bring_its_own_copy() {
    let top = tempfile::tempdir().unwrap();
    let share = top.path().join("out/share");
    fs::create_dir_all(&share).unwrap();
    let mut command = script(
        &["--share", ".", "--fetch", text(share.parent().unwrap())],
        "echo shared >file",
    );
    command.current_dir(&share);
    finish(command).exits(0);
    let fetched: Vec<_> = fs::read_dir(share.join("out/share"))
        .unwrap()
        .map(|file| file.unwrap().file_name())
        .collect();
    assert_eq!(fetched, ["file"]);
}

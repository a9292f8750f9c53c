//! `run`: streams, arguments, files and exit statuses.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
};

use crate::driver::{IMAGE, bare, finish, harness, script, text, wait};

#[test]
fn the_streams_and_the_status_are_the_commands() {
    let noisy = "echo out; echo err >&2; echo 'ok 1' >/dev/console; sleep 999 & exit 7";
    let finished = finish(script(&[], noisy)).exits(7).complains("err\n");
    assert_eq!(finished.stdout, "out\n");
}

#[test]
fn a_signal_or_a_missing_program_gives_a_shells_status() {
    finish(script(&[], "kill -SEGV $$")).exits(139);
    finish(harness(&["run", "none-such"]))
        .exits(127)
        .complains("--add");
}

#[test]
fn a_megabyte_of_any_bytes_makes_the_round_trip() {
    let dir = tempfile::tempdir().unwrap();
    let bytes: Vec<u8> = (0..1_u32 << 20).map(|index| (index % 257) as u8).collect();
    fs::write(dir.path().join("input"), &bytes).unwrap();
    let input = File::open(dir.path().join("input")).unwrap();
    let output = harness(&["run", "cat"]).stdin(input).output().unwrap();
    assert!(output.status.success());
    assert!(
        output.stdout == bytes,
        "{} bytes came back",
        output.stdout.len()
    );
}

#[test]
fn arguments_arrive_as_they_were_given() {
    let long = "x".repeat(100_000);
    let words = [
        "a b",
        "",
        "\"quoted\" 'twice'",
        "$HOME;`id`",
        "--cpus",
        "line\nbreak",
        &long,
    ];
    let mut command = harness(&["run", "--", "printf", "[%s]"]);
    command.args(words);
    assert_eq!(
        finish(command).exits(0).stdout,
        format!("[{}]", words.join("]["))
    );
}

#[test]
fn awkward_paths_work_for_any_user_in_both_directions() {
    let top = tempfile::tempdir().unwrap();
    let dir = top.path().join("a b,c=d").join("deep".repeat(40));
    fs::create_dir_all(&dir).unwrap();
    let (image, program) = (dir.join("kernel, too"), dir.join("my env"));
    fs::copy(&*IMAGE, &image).unwrap();
    fs::copy("/usr/bin/env", &program).unwrap();
    fs::set_permissions(&program, Permissions::from_mode(0o700)).unwrap();
    let mut command = bare(&[
        "run",
        "--image",
        text(&image),
        "--add",
        "my env",
        "--fetch",
        "/tmp/uid",
    ]);
    command.args(["--", "su", "user", "-c", "'./my env' id -u >/tmp/uid"]);
    command.current_dir(&dir).env("TMPDIR", &dir);
    finish(command).exits(0);
    assert_eq!(fs::read_to_string(dir.join("uid")).unwrap(), "1000\n");
}

#[test]
fn a_file_that_cannot_be_fetched_is_an_error_and_replaces_nothing() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("absent"), "mine").unwrap();
    let mut command = script(&["--fetch", "/absent"], "true");
    command.current_dir(&dir);
    finish(command).exits(2).complains("cannot fetch /absent");
    assert_eq!(
        fs::read_to_string(dir.path().join("absent")).unwrap(),
        "mine"
    );
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[test]
fn a_guest_that_powers_off_midway_is_a_failure() {
    finish(script(&[], "poweroff -f"))
        .exits(1)
        .complains("powered off");
}

#[test]
fn a_command_past_its_timeout_is_stopped() {
    let finished = finish(script(&["--timeout", "1"], "sleep 999"));
    finished
        .exits(1)
        .complains("timed out")
        .complains("nanosleep");
}

#[test]
fn the_machine_has_the_size_asked_for() {
    let sizes = "nproc; awk '/MemTotal/ { print int($2 / 102400) }' /proc/meminfo";
    let finished = finish(script(&["--cpus", "3", "--memory", "200"], sizes)).exits(0);
    assert_eq!(finished.stdout, "3\n1\n");
}

#[test]
fn two_runs_share_one_cache() {
    let children = ["echo one", "echo two"].map(|line| script(&[], line).spawn().unwrap());
    assert_eq!(
        children.map(|child| wait(child).exits(0).stdout),
        ["one\n", "two\n"]
    );
}

#[test]
fn a_guest_with_fewer_cpus_than_were_asked_for_is_an_error() {
    let flags = ["--cpus", "3", "--append", "possible_cpus=2"];
    finish(script(&flags, "true"))
        .exits(2)
        .complains("has 2 of its 3 CPUs");
}

#[test]
fn disks_variables_and_qemus_arguments_reach_the_guest() {
    let flags = [
        "--disk",
        "3M",
        "--env",
        "GIVEN=a b=c",
        "--env",
        "HOSTS",
        "--qemu-arg",
        "-m",
        "--qemu-arg",
        "300",
    ];
    let line =
        "echo kept >/dev/vda; sync; head -1 /dev/vda; cat /sys/block/vda/size; echo $GIVEN $HOSTS
        awk '/MemTotal/ { print int($2 / 102400) }' /proc/meminfo";
    let mut command = script(&flags, line);
    command.env("HOSTS", "own");
    assert_eq!(
        finish(command).exits(0).stdout,
        "kept\n6144\na b=c own\n2\n"
    );
}

#[test]
fn the_guest_is_an_ordinary_linux() {
    let line = "set -e; su user -c 'echo out >/dev/stdout; echo err >/dev/stderr'
        ping -c 1 127.0.0.1 >/dev/null
        /usr/bin/timeout --foreground 60 /usr/bin/timeout 60 sh -c 'exit 4' || echo $?
        /usr/bin/timeout -s INT 0.1s sleep 99 || echo $?
        /usr/bin/timeout -k .1 1 sh -c 'trap \"\" TERM; sleep 99' || echo $?";
    let finished = finish(script(&[], line)).exits(0).complains("err\n");
    assert_eq!(finished.stdout, "out\n4\n124\n137\n");
}

#[test]
fn a_command_can_make_a_container() {
    // Entering a mount namespace leaves a chroot, in which user namespaces would be refused.
    let line = "set -e; mounts='cat /proc/self/mountinfo'
        test \"$($mounts)\" = \"$(nsenter --mount=/proc/self/ns/mnt $mounts)\"
        box=$(mktemp -d); mount -t tmpfs box $box; mkdir $box/old
        unshare -m pivot_root $box $box/old";
    for flags in [&[][..], &["--host-root"]] {
        finish(script(flags, line)).exits(0);
    }
}

#[test]
fn the_kernels_config_is_in_boot() {
    let dir = tempfile::tempdir().unwrap();
    let image = dir.path().join("image");
    fs::copy(&*IMAGE, &image).unwrap();
    let config = "CONFIG_VIRTIO_FS=y\nCONFIG_9P_FS=y\nCONFIG_OVERLAY_FS=y\n";
    fs::write(dir.path().join(".config"), config).unwrap();
    for flags in [&[][..], &["--host-root"]] {
        let mut command = bare(&["run", "--image", text(&image)]);
        command.args(flags);
        command.args(["--", "sh", "-c", "cat /boot/config-$(uname -r)"]);
        assert_eq!(finish(command).exits(0).stdout, config);
    }
}

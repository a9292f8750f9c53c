//! `--share` and `--host-root`, over what the host has and over 9p.

use std::{
    env,
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink},
    path::Path,
    process::{Command, Stdio},
};

use nix::unistd::geteuid;

use crate::driver::{finish, read_until, script, text, wait};

/// Calls `test` with an awkward directory, once as the host is and once with a broken virtiofsd.
fn both_ways(test: impl Fn(&Path, &dyn Fn(&[&str], &str) -> Command)) {
    for broken in [false, true] {
        let top = tempfile::tempdir().unwrap();
        let dir = top.path().join("a b,c=\\d'é");
        fs::create_dir(&dir).unwrap();
        let mut path = env::var("PATH").unwrap();
        if broken {
            symlink("/bin/false", top.path().join("virtiofsd")).unwrap();
            path = format!("{}:{path}", text(top.path()));
        }
        test(&dir, &|flags, line| {
            let mut command = script(flags, line);
            command.current_dir(&dir).env("PATH", &path);
            command
        });
    }
}

/// `command` as the last arguments of `wrapper`.
fn under(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program());
    outer.args(command.get_args()).stdin(Stdio::null());
    outer.stdout(Stdio::piped()).stderr(Stdio::piped());
    outer.current_dir(command.get_current_dir().unwrap());
    outer.envs(
        command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    outer
}

/// As an ordinary user, or root in a container, would run it.
fn unable_to_mount(command: Command) -> Command {
    match geteuid().is_root() {
        true => under(&["setpriv", "--bounding-set=-sys_admin"], &command),
        false => command,
    }
}

#[test]
fn a_share_is_live_in_both_directions() {
    both_ways(|dir, script| {
        // Nothing is written unless this is the right directory.
        fs::write(dir.join("marker"), "").unwrap();
        let line = "set -e; rm marker; echo guest >up; echo written; read go; cat down";
        let mut child = script(&["--share", "."], line)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        read_until(child.stdout.as_mut().unwrap(), "written");
        assert_eq!(fs::read_to_string(dir.join("up")).unwrap(), "guest\n");
        fs::write(dir.join("down"), "host\n").unwrap();
        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert_eq!(wait(child).exits(0).stdout, "host\n");
    });
}

#[test]
fn the_hosts_compiler_works_and_leaves_the_host_alone() {
    both_ways(|dir, script| {
        fs::write(dir.join("a.c"), "int main(void) { return 42; }").unwrap();
        finish(script(&["--host-root"], "gcc a.c && rm a.c && ./a.out")).exits(42);
        let left: Vec<_> = fs::read_dir(dir)
            .unwrap()
            .map(|file| file.unwrap().file_name())
            .collect();
        assert_eq!(left, ["a.c"]);
    });
}

#[test]
fn root_in_the_guest_cannot_write_to_the_hosts_root() {
    both_ways(|dir, script| {
        let line = "mkdir /tmp/again; cd /tmp/again; mount -t virtiofs share0 . || exit 9
            mount -o remount,rw /tmp/again; touch \"/tmp/again$OLDPWD/file\"";
        let finished = finish(script(&["--host-root", "--print-qemu"], line));
        // A 9p export can be mounted only once, so there the guard can only be read.
        match finished.stderr.contains("virtio-9p") {
            true => finished.exits(9).complains("readonly=on"),
            false => finished.exits(1).complains("Read-only"),
        };
        assert!(!dir.join("file").exists());
    });
}

#[test]
fn a_guest_leaves_nothing_privileged_in_a_share() {
    both_ways(|dir, script| {
        for (name, mode) in [("written", 0o4755), ("cut", 0o6755), ("group", 0o2755)] {
            fs::write(dir.join(name), "old").unwrap();
            fs::set_permissions(dir.join(name), Permissions::from_mode(mode)).unwrap();
        }
        let line = "touch uid gid; chmod 4755 uid; chmod 2755 gid
            perl -e 'sysopen F, q(created), 0101, 06755'
            mknod char c 1 3; mknod block b 7 0; mknod whiteout c 0 0
            cp /bin/true capable; setcap cap_chown+ep capable
            echo new >>written && echo new >>group && truncate -s 1 cut && echo done; read go";
        let mut child = script(&["--host-root", "--share", "."], line)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        read_until(child.stdout.as_mut().unwrap(), "done");
        child.kill().unwrap();
        let stderr = wait(child).stderr;
        assert!(!stderr.contains("not found"), "{stderr}");
        let privileged: Vec<_> = fs::read_dir(dir)
            .unwrap()
            .map(Result::unwrap)
            .filter(|file| {
                let found = file.metadata().unwrap();
                !found.is_file() || found.mode() & 0o6000 != 0
            })
            .map(|file| file.file_name())
            .collect();
        assert!(privileged.is_empty(), "{privileged:?}");
        let capabilities = Command::new("/sbin/getcap").arg("-r").arg(dir).output();
        assert_eq!(capabilities.expect("getcap (libcap2-bin)").stdout, b"");
    });
}

#[test]
fn ordinary_work_in_a_share_is_not_hindered() {
    both_ways(|dir, script| {
        let line = "set -e; mkdir team; chmod 2775 team; mkdir team/inner
            touch program; chmod 755 program; ln program link; mv link team/; mkfifo pipe || :";
        for flags in [&["--share", "."][..], &["--share", ".", "--host-root"]] {
            let finished = finish(unable_to_mount(script(flags, line))).exits(0);
            let found = |name| dir.join(name).metadata().unwrap();
            assert_eq!(found("team").mode() & 0o7777, 0o2775);
            assert_eq!(found("team/inner").mode() & 0o2000, 0o2000);
            assert_eq!(found("team/link").mode() & 0o7777, 0o755);
            // QEMU's own server makes none.
            assert!(finished.stderr.contains("Using 9p") || found("pipe").file_type().is_fifo());
            fs::remove_dir_all(dir).unwrap();
            fs::create_dir(dir).unwrap();
        }
    });
}

#[test]
fn the_hosts_root_comes_without_its_kernels_files() {
    both_ways(|_, script| {
        // A bind mount shows what the guest's own /proc and /sys cover.
        let line =
            "cd $(mktemp -d); mount -t virtiofs share0 . || mount --bind / . || exit; cd $PWD
            for file in etc/passwd proc/version sys/kernel/uevent_seqnum; do
                true <$file && echo $file
            done";
        let listed = format!("{line}; find proc sys dev -mindepth 1 -maxdepth 1");
        let mut commands = vec![unable_to_mount(script(&["--host-root"], line))];
        commands.extend((geteuid().is_root()).then(|| script(&["--host-root"], &listed)));
        for command in commands {
            assert_eq!(finish(command).stdout, "etc/passwd\n");
        }
    });
}

#[test]
fn a_share_comes_without_the_kernels_files_that_are_mounted_in_it() {
    both_ways(|dir, script| {
        fs::create_dir(dir.join("the proc")).unwrap();
        let mount = "mount --rbind /proc 'the proc' && exec \"$@\"";
        let user = if geteuid().is_root() { "-m" } else { "-rm" };
        let with_proc = ["unshare", user, "sh", "-c", mount, "sh"];
        let command = script(&["--share", "."], "find . -maxdepth 2");
        let finished = finish(under(&with_proc, &command)).exits(0);
        assert_eq!(finished.stdout, ".\n./the proc\n");

        let powerless = [&with_proc[..], &["setpriv", "--bounding-set=-sys_admin"]].concat();
        finish(under(&powerless, &command))
            .exits(2)
            .complains("the proc; unmount it");
    });
}

#[test]
fn a_link_to_the_kernels_files_is_not_shared() {
    both_ways(|dir, script| {
        symlink("/proc/sys", dir.join("link")).unwrap();
        finish(script(&["--share", "link"], "true"))
            .exits(2)
            .complains("the host kernel's own");
    });
}

#[test]
fn what_cannot_be_shared_is_refused() {
    for (path, complaint) in [
        ("/none-such", "No such"),
        ("/etc/passwd", "--add"),
        ("/", "--host-root"),
        ("/proc", "its own"),
    ] {
        finish(script(&["--share", path], "true"))
            .exits(2)
            .complains(complaint);
    }
}

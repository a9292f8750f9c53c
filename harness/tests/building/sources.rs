//! `--source`.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::PathBuf,
    thread,
    time::Duration,
};

use crate::sandbox::{CORE, Ran, Sandbox};

const FINGERPRINT: &str = "find linux -printf '%p %s %T@ %C@\n' | sort";

#[test]
fn inside_a_kernel_tree_a_flag_must_say_which_kernel_is_meant() {
    let sandbox = Sandbox::new();
    let top = format!("--source {}", sandbox.path("linux").display());
    for (dir, words, remedy) in [
        ("linux", "test --exec true", "--source . "),
        ("linux/kernel/events", "run true", &top),
    ] {
        let line = format!("cd {dir}; $HARNESS {words}");
        let ran = crate::sandbox::Ran::from(sandbox.command("sh").args(["-c", &line]));
        ran.exits(2, &["this is a kernel tree", remedy, "--target 6.12"]);
    }
    sandbox.sh("cd linux; $HARNESS build --source .");
}

#[test]
fn a_directory_is_built_as_it_stands_incrementally_and_left_untouched() {
    let sandbox = Sandbox::new();
    sandbox.sh("cd linux; git switch -q work; echo 'int uncommitted;' >> kernel/fork.c");
    // Old enough for the harness to trust what `stat` says.
    thread::sleep(Duration::from_secs(3));
    let before = sandbox.sh(FINGERPRINT);
    let first = sandbox.run("build --source linux");
    assert!(first.has_symbol("uncommitted") && first.has_symbol("wallclock_one"));
    assert_eq!(sandbox.sh(FINGERPRINT), before);
    sandbox.work_done();
    assert_eq!(
        sandbox.run("build --source linux/").succeeds(),
        first.succeeds()
    );
    assert_eq!(sandbox.work_done(), [""; 0]);

    sandbox.edit_unseen(&format!("linux/{CORE}"), "core_5", "edit_5");
    thread::sleep(Duration::from_secs(3));
    assert!(sandbox.run("build --source linux").has_symbol("edit_5"));
    assert_eq!(sandbox.work_done(), ["kernel/events/core.o", "link"]);
}

#[test]
fn files_added_to_and_deleted_from_a_directory_count() {
    let sandbox = Sandbox::new();
    sandbox.run("build --source linux").succeeds();
    sandbox.sh("git -C linux switch -q work");
    assert!(
        sandbox
            .run("build --source linux")
            .has_symbol("wallclock_one")
    );
    sandbox
        .run("build --source linux --unpatched")
        .exits(2, &["has the series in it"]);
    sandbox.sh("rm linux/kernel/Makefile");
    sandbox
        .run("build --source linux")
        .exits(2, &["kernel/Makefile: No such file"]);
}

#[test]
fn the_users_own_builds_are_not_taken_for_source() {
    let sandbox = Sandbox::new();
    sandbox.sh(r"printf '*.o\n/include/config/\n' > linux/.gitignore");
    let image = sandbox.run("build --source linux").succeeds();
    sandbox.sh("cd linux; mkdir -p include/config out; ln -s .. out/source
        touch .config include/config/auto.conf kernel/fork.o kernel/fork.c~ out/Makefile");
    assert_eq!(sandbox.run("build --source linux").succeeds(), image);
    sandbox.sh("rm -rf linux/.git");
    sandbox
        .run("build --source linux")
        .exits(2, &["make mrproper"]);
}

#[test]
fn a_space_is_refused_early_where_kbuild_forbids_it_and_works_elsewhere() {
    let sandbox = Sandbox::new();
    sandbox.sh("cp -r linux 'a tree'; cp linux.tar 'a, b:c.tar'; cp -r series 'a, b'");
    let build = |source: &str| {
        let mut harness = sandbox.harness("build");
        harness.args(["--source", source, "--patches", "a, b"]);
        harness
    };
    Ran::from(&mut build("a tree")).exits(2, &["Kbuild forbids spaces"]);
    let cache = sandbox.path("a cache");
    Ran::from(build("linux.tar").env("PERFCLOCK_CACHE", cache)).exits(2, &["PERFCLOCK_CACHE"]);
    assert_eq!(sandbox.work_done(), [""; 0]);
    let temporary = sandbox.path("a, b");
    assert!(Ran::from(build("a, b:c.tar").env("TMPDIR", temporary)).has_symbol("patched_2"));
}

#[test]
fn what_is_not_a_kernel_source_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.sh("xz < linux.tar | head -c 900 > cut.tar.xz; tar cf other.tar series; : > empty");
    for (source, complaint) in [
        ("cut.tar.xz", "cannot unpack"),
        ("other.tar", "holds no Linux source"),
        ("empty", "empty"),
        ("series", "not the top of a Linux source tree"),
        ("absent", "no such directory or tarball"),
    ] {
        let ran = sandbox.run(&format!("build --unpatched --source {source}"));
        ran.exits(2, &[complaint]);
    }
    assert_eq!(sandbox.sh("find cache/v1/sources -mindepth 1 -type d"), "");
}

/// Serves the files below `root` on the loopback interface, and returns the URL.
fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request[0].split(' ').nth(1).unwrap();
            let (status, body) = match fs::read(root.join(&path[1..])) {
                Ok(body) => ("200 OK", body),
                Err(_) => ("404 Not Found", Vec::new()),
            };
            write!(stream, "HTTP/1.0 {status}\r\n\r\n").unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

#[test]
fn a_release_is_downloaded_once_and_only_with_the_right_checksum() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir -p mirror/v6.x; cd mirror/v6.x
        xz < ../../linux.tar > linux-6.12.3.tar.xz; cp linux-6.12.3.tar.xz linux-6.12.4.tar.xz
        { echo '-----BEGIN PGP SIGNED MESSAGE-----'; sha256sum *.xz; } > sha256sums.asc
        echo tampered >> linux-6.12.4.tar.xz");
    let url = serve(sandbox.path("mirror"));
    let build = |release: &str| {
        let mut harness = sandbox.harness(&format!("build --patches series --source {release}"));
        Ran::from(
            harness
                .env("PERFCLOCK_KERNEL_MIRROR", &url)
                .env("no_proxy", "*"),
        )
    };
    build("6.12.4").exits(2, &["fails its checksum"]);
    build("6.12.5").exits(2, &["no such release"]);
    build("9.1").exits(2, &["cannot download", "404"]);
    assert_eq!(sandbox.sh("find cache -name '*.xz'"), "");

    assert!(build("6.12.3").has_symbol("wallclock_one"));
    sandbox.sh("rm -r mirror");
    assert!(build("v6.12.3").has_symbol("wallclock_one"));
}

#[test]
fn a_commit_is_built_without_being_checked_out() {
    let sandbox = Sandbox::new();
    sandbox.sh("cd linux; git switch -q work; echo 'int unsaved;' >> kernel/fork.c");
    let symbols = |commit: &str| {
        let ran = sandbox.run(&format!("build --source linux --at-commit {commit}"));
        ["patched_2", "wallclock_one", "unsaved"].map(|name| ran.has_symbol(name))
    };
    assert_eq!(symbols("main"), [false, false, false]);
    assert_eq!(symbols("HEAD~"), [true, false, false]);
    assert_eq!(symbols("HEAD"), [true, true, false]);
    assert_eq!(
        sandbox.sh("git -C linux status --short"),
        " M kernel/fork.c"
    );
}

#[test]
fn a_file_whose_date_alone_has_changed_is_no_part_of_a_commit() {
    let sandbox = Sandbox::new();
    let build = || {
        sandbox
            .run("build --source linux --at-commit HEAD")
            .succeeds()
    };
    let before = build();
    sandbox.sh("touch -d 2001-01-01 linux/Kconfig");
    assert_eq!(build(), before);
}

#[test]
fn a_commit_that_forgot_a_file_does_not_build() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        r#"cd linux; echo 'int new;' > kernel/new.h; echo '#include "new.h"' >> kernel/fork.c
        git commit -qam Forget"#,
    );
    sandbox
        .run("build --source linux --at-commit HEAD")
        .exits(2, &["new.h"]);
    sandbox.run("build --source linux").succeeds();
}

#[test]
fn a_commit_that_does_not_build_is_the_first_that_fails() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "cd linux; echo 'int broken = ;' >> kernel/fork.c; git commit -qam Break
        git revert --no-edit HEAD",
    );
    let ran = sandbox.run("test --source linux --each-commit HEAD~2..");
    ran.exits(1, &["The first that fails is 1/2", " Break\n", "fork.c:4"]);
    sandbox
        .run("test --source linux --each-commit HEAD")
        .exits(2, &["give HEAD.."]);
}

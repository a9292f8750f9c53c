//! `--target`, where its source comes from, and the releases that a series is known for.

use crate::sandbox::{BUILD, Ran, Sandbox};

/// A pinned source, so that none that the host has installed is taken.
const BUILD_TARGET: &str = "build --target 6.12.95 --patches series";

/// Runs the harness with this script as `apt-get`, and with `mirror/` as kernel.org.
fn with_apt(sandbox: &Sandbox, script: &str, words: &str) -> Ran {
    sandbox.sh("mkdir -p bin; touch bin/apt-get; chmod +x bin/apt-get");
    sandbox.write("bin/apt-get", format!("#!/bin/sh\n{script}\n"));
    let line =
        format!("PATH=$PWD/bin:$PATH PERFCLOCK_KERNEL_MIRROR=file://$PWD/mirror $HARNESS {words}");
    Ran::from(sandbox.command("sh").args(["-c", &line]))
}

#[test]
fn debians_package_is_fetched_once_and_gives_the_kernel_of_its_tarball() {
    let sandbox = Sandbox::new();
    sandbox.sh(r"mkdir -p deb/DEBIAN deb/usr/src; chmod 755 deb/DEBIAN
        xz < linux.tar > deb/usr/src/linux-source-6.12.tar.xz
        printf 'Package: linux\nVersion: 1\nArchitecture: all\n' > deb/DEBIAN/control
        dpkg-deb --build deb linux.deb");
    let apt = format!(
        r#"case "$*" in
            indextargets*) echo file:/mirror ;;
            *Dir::State::Lists=$PWD/*update) grep -q 'file:/mirror bookworm-backports' sources.list ;;
            *"download linux-source-6.12=6.12.95-*") cp {} . ;;
            *) exit 1 ;;
        esac"#,
        sandbox.path("linux.deb").display()
    );
    let image = with_apt(&sandbox, &apt, BUILD_TARGET).succeeds();
    assert_eq!(with_apt(&sandbox, "exit 1", BUILD_TARGET).succeeds(), image);
    let by_path = "build --source deb/usr/src/linux-source-6.12.tar.xz --patches series";
    assert_eq!(sandbox.run(by_path).succeeds(), image);
}

#[test]
fn kernel_org_stands_in_where_debian_is_absent_or_lacks_the_package() {
    let sandbox = Sandbox::new();
    let fails = r#"[ "$1" = indextargets ] && echo file:/mirror || { echo 'E: gone'; exit 100; }"#;
    let said = ["E: gone", "cannot download", "v6.x"];
    with_apt(&sandbox, fails, BUILD_TARGET).exits(2, &said);
    assert_eq!(
        sandbox.sh("find cache/v1/downloads -mindepth 1 -type d"),
        ""
    );

    sandbox.sh("mkdir -p mirror/v6.x; cd mirror/v6.x
        xz < ../../linux.tar > linux-6.12.95.tar.xz; sha256sum *.xz > sha256sums.asc");
    let no_mirror_of_debian = with_apt(&sandbox, "", BUILD_TARGET);
    assert!(no_mirror_of_debian.has_symbol("wallclock_one"));
    assert!(!no_mirror_of_debian.stderr.contains("warning"));
}

#[test]
fn flags_add_to_a_target() {
    let sandbox = Sandbox::new();
    // The stand-in kernel makes no bzImage.
    sandbox.write("elf", "CONFIG_PVH=y");
    let ran = sandbox.run(&format!(
        "{BUILD} --target rt --profile distro --config elf"
    ));
    for option in ["PREEMPT_RT", "KASAN", "SECURITY_YAMA"] {
        assert!(ran.built(".config").contains(&format!("CONFIG_{option}=y")));
    }
    let unpatched = "build --target unpatched --source linux.tar";
    assert!(!sandbox.run(unpatched).has_symbol("wallclock_one"));
    sandbox
        .run(&format!("{unpatched} --patches series"))
        .exits(2, &["drop --patches"]);
    sandbox
        .run("build --target 5.4")
        .exits(2, &["no target `5.4`", "6.1, 7.3"]);
}

#[test]
fn a_release_outside_the_known_range_is_announced_before_any_download() {
    let sandbox = Sandbox::new();
    for command in ["build", "series check --no-build"] {
        let old = sandbox.run(&format!("{command} --source 6.12.50"));
        old.exits(2, &["6.12.50 is older", "6.12.95 to ", "--patches"]);
    }
    sandbox
        .run("build --source 6.12.50 --bisect")
        .exits(125, &[]);
    assert!(!sandbox.path("cache/v1/downloads").exists());

    for (words, doubt) in [
        ("6.12.999", Some("6.12.999 is newer")),
        ("6.6.1", Some("no series for Linux 6.6")),
        ("6.12.100", None),
        ("6.12.50 --unpatched", None),
        ("6.12.50 --patches series", None),
    ] {
        let ran = sandbox.run(&format!("build --source {words}"));
        let (before, _) = ran.stderr.split_once("Downloading").expect(&ran.stderr);
        assert!(
            doubt.map_or(before.is_empty(), |doubt| before.contains(doubt)),
            "{words}: {before}"
        );
    }
    sandbox
        .run("build --source linux.tar")
        .exits(2, &["warning: Linux 6.12.3 is older"]);
}

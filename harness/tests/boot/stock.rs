//! Debian's own kernels. They are downloaded, so this runs only with `--ignored`.

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use crate::driver::{bare, finish, text};

/// Unpacks the kernel's packages that the metapackages `$@` lead to. Headers expect to be in `/usr`.
const UNPACK: &str = r#"set -e
    needed() { apt-cache depends "$@" | sed -En 's/.*Depends: (linux-(image|headers|kbuild)-.*)/\1/p'; }
    direct=$(needed "$@")
    apt-get download $direct $(needed $direct)
    for package in *.deb; do dpkg -x $package .; done
    find . -lname '/*' | while read link; do ln -sfn "$PWD$(readlink $link)" $link; done
    find . -path './usr/src/*-amd64/Makefile' -exec sed -i "s| /usr/| $PWD/usr/|" {} +"#;

/// Also returns the image.
fn unpack(metapackages: &[&str]) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let unpacked = Command::new("sh")
        .args(["-c", UNPACK, "sh"])
        .args(metapackages)
        .current_dir(&dir)
        .status();
    assert!(unpacked.unwrap().success(), "cannot fetch {metapackages:?}");
    let mut files = fs::read_dir(dir.path().join("boot"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let image = files.find(|path| text(path).contains("/vmlinuz-")).unwrap();
    (dir, image)
}

#[test]
#[ignore = "downloads Debian's kernels"]
fn debians_kernels_boot_with_all_cpus_and_their_modules() {
    for flavour in ["linux-image-amd64", "linux-image-cloud-amd64"] {
        let (_dir, image) = unpack(&[flavour]);
        let line = "nproc; modprobe dummy && cat /sys/module/dummy/initstate";
        let command = bare(&[
            "run",
            "--image",
            text(&image),
            "--cpus",
            "4",
            "sh",
            "-c",
            line,
        ]);
        assert_eq!(finish(command).exits(0).stdout, "4\nlive\n");
    }
}

#[test]
#[ignore = "downloads Debian's kernels"]
fn a_module_is_built_against_the_headers_of_debians_kernel() {
    let (_dir, image) = unpack(&["linux-image-cloud-amd64", "linux-headers-cloud-amd64"]);
    let counter = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/counter");
    let mut command = bare(&["test", "--image", text(&image), "--module", counter]);
    command.arg("--exec=modprobe counter; echo bump >/sys/module/counter/parameters/action");
    finish(command)
        .exits(1)
        .prints(&format!("[counter] {counter}/counter.c:10"));
}

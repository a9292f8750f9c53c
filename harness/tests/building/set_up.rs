//! What `doctor` finds missing, and what the scripts install.

use crate::sandbox::{Ran, Sandbox};

/// Runs the harness with nothing on `PATH` but a gcc that finds no library, and an apt-get that
/// installs nothing.
fn on_a_bare_host(sandbox: &Sandbox, words: &str) -> Ran {
    sandbox.sh(r#"mkdir -p bin; cd bin; ln -sf "$(command -v env)" env
        printf '#!/bin/sh\n' >apt-get
        printf '#!/bin/sh\nexec "$@"\n' >sudo
        printf '#!/bin/sh\necho "${1#*=}"\n' >gcc
        chmod +x apt-get sudo gcc"#);
    let line = format!("PATH=$PWD/bin $HARNESS {words} 2>&1 || :");
    Ran::from(sandbox.command("sh").args(["-c", &line]))
}

#[test]
fn doctor_misses_the_static_c_library() {
    let said = on_a_bare_host(&Sandbox::new(), "doctor").succeeds();
    let row = said
        .lines()
        .find(|row| row.contains("tools (rust)"))
        .unwrap();
    assert!(
        row.starts_with("FAIL") && row.contains("libc.a is in glibc-static"),
        "{row}"
    );
}

#[test]
fn a_command_gets_the_packages_that_it_needs_and_no_others() {
    let sandbox = Sandbox::new();
    for (words, wanted, unwanted) in [
        (
            "test --target arm64 --source linux",
            "qemu-system-arm",
            "curl",
        ),
        (
            "run --arch=AArch64 --image x -- y --arch x86_64",
            "qemu-system-arm",
            "qemu-system-x86",
        ),
        ("build --target 6.12.95 --headers", "curl rsync", "qemu"),
        ("series apply", "flex", "sparse"),
        ("clean --all", "Removed", "apt-get"),
    ] {
        let said = on_a_bare_host(&sandbox, &format!("--set-up {words}")).succeeds();
        let first = said.lines().next().unwrap();
        assert!(
            first.contains(wanted) && !first.contains(unwanted),
            "{words}: {said}"
        );
    }
}

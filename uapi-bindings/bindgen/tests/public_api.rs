//! Every public item of the two libraries. A line that leaves a snapshot breaks someone's program.

use std::{path::Path, process::Command};

/// The snapshots hold this compiler's names for std's items, and are read from its rustdoc's JSON.
const COMPILER: &str = "1.95";

fn cargo() -> Command {
    let candidates = [&[env!("CARGO")][..], &["rustup", "run", COMPILER, "cargo"]];
    let command = |words: &[&str]| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command
    };
    let is_right = |words: &&[&str]| {
        let version = command(words).arg("--version").output();
        version.is_ok_and(|said| {
            said.stdout
                .starts_with(format!("cargo {COMPILER}.").as_bytes())
        })
    };
    command(candidates.into_iter().find(is_right).unwrap_or_else(|| {
        panic!("SKIP: the snapshot needs `rustup toolchain install {COMPILER}`")
    }))
}

fn check(package: &str) {
    let arch = std::env::consts::ARCH;
    assert!(
        arch == "x86_64",
        "SKIP: the snapshot holds x86-64's registers"
    );
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("public-api");
    let documented = cargo()
        .args([
            "rustdoc",
            "--locked",
            "--lib",
            "--package",
            package,
            "--target-dir",
        ])
        .arg(&target)
        .args(["-Zunstable-options", "--output-format=json"])
        .env("RUSTC_BOOTSTRAP", "1")
        .output()
        .unwrap();
    assert!(
        documented.status.success(),
        "{}",
        String::from_utf8_lossy(&documented.stderr)
    );

    let json = target.join(format!("doc/{}.json", package.replace('-', "_")));
    let api = public_api::Builder::from_rustdoc_json(json)
        .omit_blanket_impls(true)
        .build();
    let lines = api.unwrap().into_items().map(|item| format!("{item}\n"));
    // These auto traits say nothing that a program could depend on.
    let lines =
        lines.filter(|line| !line.contains("::Freeze for") && !line.contains("::UnsafeUnpin for"));
    insta::assert_snapshot!(package, String::from_iter(lines));
}

#[test]
fn perfclock_is_as_reviewed() {
    check("perfclock");
}

#[test]
fn perfclock_sys_is_as_reviewed() {
    check("perfclock-sys");
}

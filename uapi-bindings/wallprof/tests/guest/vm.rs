//! Runs a shell script in the guest and brings back the files that it made.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

use tempfile::TempDir;

pub(crate) const WALLPROF: &str = env!("CARGO_BIN_EXE_wallprof");
const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// A directory with the workloads and wallprof, which any user of the guest can run.
pub(crate) static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("wallprof-programs");
    fs::create_dir_all(&directory).unwrap();
    let sources = Path::new(PACKAGE).join("tests/workloads");
    let c = [
        "-O2",
        "-pthread",
        "-fomit-frame-pointer",
        "-fno-optimize-sibling-calls",
        "-fno-ipa-cp",
        "-Wl,--build-id",
    ];
    succeed(
        Command::new("cc")
            .args(c)
            .arg(sources.join("known.c"))
            .arg("-o")
            .arg(directory.join("known")),
    );
    let rust = ["-O", "--edition=2024", "-Cstrip=debuginfo", "--out-dir"];
    succeed(
        Command::new("rustc")
            .args(rust)
            .arg(&directory)
            .arg(sources.join("mutex.rs")),
    );
    succeed(
        Command::new("strip")
            .args(["--strip-debug", WALLPROF, "-o"])
            .arg(directory.join("wallprof")),
    );
    directory
});

/// The script's working directory, as it was left.
pub(crate) struct Files(TempDir);

/// Runs `script` as root under virtual time, where the host's load changes no answer.
pub(crate) fn run(script: &str) -> Files {
    run_on("WALLPROF_KERNEL", "", &["--icount"], script)
}

/// Runs `script` on the kernel that the harness options in `variable`, or else `default`, choose.
///
/// The script can use `user CMD` to drop privilege, and `start CMD` to put a workload in the
/// background and wait until it is ready, with its id in `$pid`.
pub(crate) fn run_on(variable: &str, default: &str, machine: &[&str], script: &str) -> Files {
    let script = format!(
        r#"set -e
        export PATH="$0:$PATH"
        echo 2 >/proc/sys/kernel/perf_event_paranoid
        user() {{ known as-user "$@"; }}
        start() {{ mkfifo /tmp/ready; "$@" >/tmp/ready & pid=$!; read -r _ </tmp/ready; rm /tmp/ready; }}
        mkdir -m 777 /tmp/test; cd /tmp/test
        {{ {script}
        }} >&2
        tar c ."#
    );
    let mut harness = env::var_os("PERFCLOCK_HARNESS")
        .map(Command::new)
        .unwrap_or_else(|| {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.current_dir(PACKAGE).args([
                "run",
                "--quiet",
                "--package",
                "perfclock-harness",
                "--",
            ]);
            cargo
        });
    harness.arg("run").args(machine);
    if !machine.contains(&"--timeout") {
        harness.args(["--timeout", "300"]);
    }
    harness.args(
        env::var(variable)
            .unwrap_or(default.into())
            .split_whitespace(),
    );
    for program in ["wallprof", "known", "mutex"] {
        harness.arg("--add").arg(PROGRAMS.join(program));
    }
    let archive = succeed(harness.args(["--", "sh", "-c", &script]).arg(&*PROGRAMS)).stdout;

    let files = Files(TempDir::new().unwrap());
    fs::write(files.path("archive.tar"), archive).unwrap();
    succeed(
        Command::new("tar")
            .args(["xf", "archive.tar", "--no-same-owner"])
            .current_dir(&files.0),
    );
    files
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> Output {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{:?}: {}\n{}",
        command.get_program(),
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    output
}

impl Files {
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    pub(crate) fn text(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs a program on the host, among the files: its exit code, output and errors.
    pub(crate) fn host(&self, program: &str, arguments: &str) -> (Option<i32>, String, String) {
        let output = Command::new(program)
            .args(arguments.split(' '))
            .current_dir(&self.0)
            .output();
        let output = output.unwrap_or_else(|error| panic!("{program}: {error}"));
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        (output.status.code(), out, err)
    }
}

/// The milliseconds on those lines of folded output that contain all of `parts`.
pub(crate) fn folded_ms(folded: &str, parts: &[&str]) -> f64 {
    let lines = folded
        .lines()
        .filter(|line| parts.iter().all(|part| line.contains(part)));
    lines
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap() / 1e6)
        .sum()
}

#[track_caller]
pub(crate) fn assert_in(observed: f64, expected: RangeInclusive<f64>, context: &str) {
    assert!(
        expected.contains(&observed),
        "expected {expected:?}, observed {observed} in\n{context}"
    );
}

/// The table with this title, up to the next blank line. Which others there are depends on where
/// the samples fell: a wait shorter than a period is in one run and not in the next.
#[track_caller]
pub(crate) fn table<'a>(text: &'a str, title: &str) -> &'a str {
    text.split("\n\n")
        .find(|table| table.starts_with(title))
        .unwrap_or_else(|| panic!("no table {title:?} in\n{text}"))
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in\n{text}");
}

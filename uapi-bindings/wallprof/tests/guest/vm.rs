//! Runs a shell script in a guest, or on the host, and brings back the files that it made.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use tempfile::TempDir;

pub(crate) const WALLPROF: &str = env!("CARGO_BIN_EXE_wallprof");
const PACKAGE: &str = env!("CARGO_MANIFEST_DIR");

/// A directory with the workloads and wallprof, which any user of the guest can run.
pub(crate) static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    // Or a test would put its slower wallprof in the place of a running benchmark's.
    let name = match cfg!(debug_assertions) {
        true => "wallprof-programs",
        false => "wallprof-release-programs",
    };
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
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
    for (source, name, flags) in [
        ("known.c", "known", &[][..]),
        ("loads.c", "loads", &[]),
        (
            "loads.c",
            "plugin.so",
            &["-shared", "-fPIC", "-fno-omit-frame-pointer"],
        ),
    ] {
        let mut cc = Command::new("cc");
        cc.args(c).args(flags).arg(sources.join(source));
        succeed(cc.arg("-o").arg(directory.join(name)));
    }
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

/// Where a test runs whose answer is the same with the series and without.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kernel {
    Series,
    Unpatched,
    Host,
}

/// Makes a test for each kernel of a function that takes one.
#[allow(unused_macros, reason = "the benchmarks have no tests")]
macro_rules! on_each_kernel {
    ($($name:ident,)*) => {$(
        mod $name {
            use crate::vm::Kernel;

            #[test]
            #[ignore = "boots a guest"]
            fn series() {
                super::$name(Kernel::Series);
            }

            #[test]
            #[ignore = "boots a guest"]
            fn unpatched() {
                super::$name(Kernel::Unpatched);
            }

            #[test]
            #[ignore = "takes root"]
            fn host() {
                super::$name(Kernel::Host);
            }
        }
    )*};
}
#[allow(unused_imports)]
pub(crate) use on_each_kernel;

impl Kernel {
    /// In the script, `able CMD` has as little privilege as gives all answers on this kernel.
    pub(crate) fn run(self, script: &str) -> Files {
        self.run_in(&["--icount"], script)
    }

    /// `machine` is for the guests.
    pub(crate) fn run_in(self, machine: &[&str], script: &str) -> Files {
        let privilege = if self == Self::Series { "user" } else { "" };
        let script = format!("able() {{ {privilege} \"$@\"; }}\n{script}");
        let unpatched = "--target unpatched --profile trace";
        match self {
            Self::Series => run_on("WALLPROF_KERNEL", "", machine, &script),
            Self::Unpatched => run_on("WALLPROF_UNPATCHED_KERNEL", unpatched, machine, &script),
            Self::Host => run_on_host(&script),
        }
    }
}

/// Runs `script` as root under virtual time, where the host's load changes no answer.
pub(crate) fn run(script: &str) -> Files {
    Kernel::Series.run(script)
}

/// The script can use `user CMD` to drop privilege, and `start CMD` to put a workload in the
/// background and wait until it is ready, with its id in `$pid`.
fn framed(set_up: &str, script: &str) -> String {
    format!(
        r#"set -e
        export PATH="$0:$PATH"
        {set_up}
        user() {{ known as-user "$@"; }}
        start() {{ mkfifo /tmp/ready; "$@" >/tmp/ready & pid=$!; read -r _ </tmp/ready; rm /tmp/ready; }}
        mkdir -m 777 /tmp/test; cd /tmp/test
        {{ {script}
        }} >&2
        tar c ."#
    )
}

const NAMESPACES: [&str; 4] = ["--pid", "--kill-child", "--mount", "--mount-proc"];

/// Whether this user may trace the host's kernel, run in real time and make namespaces.
pub(crate) fn can_use_the_host() -> bool {
    let mut probe = Command::new("unshare");
    probe.args(NAMESPACES).args(["chrt", "--fifo", "3", "true"]);
    probe.output().is_ok_and(|it| it.status.success())
        && perfclock::Support::probe().is_ok_and(|it| it.kernel_access)
}

/// In real time, one at a time and ahead of the host's other work. Neither a process nor a file in `/tmp` outlasts it.
fn run_on_host(script: &str) -> Files {
    static TURN: Mutex<()> = Mutex::new(());
    assert!(can_use_the_host(), "SKIP: tracing the host takes root");
    let (programs, layers) = (&*PROGRAMS, TempDir::new().unwrap());
    let set_up = r#"[ ! -e /proc/self/autogroup ] || echo -20 >/proc/self/autogroup
        mount -t tmpfs none "$1"; mkdir -m 1777 "$1/upper" "$1/work"
        mount -t overlay -o "lowerdir=/tmp,upperdir=$1/upper,workdir=$1/work" none /tmp
        rm -rf /tmp/test /tmp/ready /tmp/pipe /tmp/perf-*.map"#;
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut shell = Command::new("setsid");
    shell.args(["--wait", "nice", "-n", "-20", "unshare"]);
    shell
        .args(NAMESPACES)
        .args(["sh", "-c", &framed(set_up, script)]);
    unpack(&succeed(shell.arg(programs).arg(layers.path())).stdout)
}

/// Runs `script` on the kernel that the harness options in `variable`, or else `default`, choose.
pub(crate) fn run_on(variable: &str, default: &str, machine: &[&str], script: &str) -> Files {
    let script = framed("echo 2 >/proc/sys/kernel/perf_event_paranoid", script);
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
    for program in ["wallprof", "known", "loads", "plugin.so", "mutex"] {
        harness.arg("--add").arg(PROGRAMS.join(program));
    }
    unpack(&succeed(harness.args(["--", "sh", "-c", &script]).arg(&*PROGRAMS)).stdout)
}

fn unpack(archive: &[u8]) -> Files {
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

    /// Whether a recording holds these bytes, compressed or not.
    pub(crate) fn holds(&self, name: &str, secret: &str) -> bool {
        let file = fs::read(self.path(name)).unwrap();
        let all = [inflated(&file), file].concat();
        all.windows(secret.len()).any(|it| it == secret.as_bytes())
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

/// A recording's records, with the compressed ones unpacked.
pub(crate) fn inflated(file: &[u8]) -> Vec<u8> {
    const COMPRESSED: u32 = 81;
    let word = |at: usize| usize::from_le_bytes(*file[at..].first_chunk().unwrap());
    let mut rest = &file[word(40)..][..word(48)];
    let mut out = zstd::stream::write::Decoder::new(Vec::new()).unwrap();
    while let Ok((record, after)) = perfclock::record::RawRecord::split(rest) {
        if record.kind() == COMPRESSED {
            out.write_all(&record.bytes()[8..]).unwrap();
            out.flush().unwrap();
        } else {
            out.get_mut().extend(record.bytes());
        }
        rest = after;
    }
    out.into_inner()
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

/// The first 15 lines that an analysis writes.
#[track_caller]
pub(crate) fn first_screen(files: &Files, command: &str) -> String {
    let (code, out, err) = files.host(WALLPROF, command);
    assert_eq!(code, Some(0), "{command}: {err}");
    String::from_iter(out.split_inclusive('\n').take(15))
}

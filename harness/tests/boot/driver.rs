//! Starts the harness and looks at what it did.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use nix::unistd::Pid;
use serde_json::Value;

pub(crate) const HARNESS: &str = env!("CARGO_BIN_EXE_perfclock-harness");

pub(crate) static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    env::var_os("PERFCLOCK_TEST_IMAGE").map_or_else(
        || finish(bare(&["build"])).exits(0).stdout.trim_end().into(),
        PathBuf::from,
    )
});

/// The harness with these arguments and no terminal.
pub(crate) fn bare(args: &[&str]) -> Command {
    let mut command = Command::new(HARNESS);
    command.args(args).stdin(Stdio::null());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The same with the test kernel. The first argument is the harness's command.
pub(crate) fn harness(args: &[&str]) -> Command {
    let mut command = bare(&args[..1]);
    command.arg("--image").arg(&*IMAGE).args(&args[1..]);
    command
}

/// `run` with these flags, and a line for the guest's shell.
pub(crate) fn script(flags: &[&str], script: &str) -> Command {
    let mut command = harness(&["run"]);
    command.args(flags).args(["--", "sh", "-c", script]);
    command
}

#[derive(Debug)]
pub(crate) struct Finished {
    code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub(crate) fn finish(mut command: Command) -> Finished {
    wait(command.spawn().unwrap())
}

pub(crate) fn wait(child: Child) -> Finished {
    let output = child.wait_with_output().unwrap();
    Finished {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "{:.4000}\n{:.4000}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn complains(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no `{text}` in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text),
            "no `{text}` in:\n{}",
            self.stdout
        );
        self
    }

    /// The verdict and name of each result, if the run had `--json`.
    pub(crate) fn verdicts(&self) -> Vec<String> {
        let shown = |result: &Value| {
            ["verdict", "name"]
                .map(|key| result[key].as_str().unwrap())
                .join(" ")
        };
        self.results().iter().map(shown).collect()
    }

    /// The results, if the run had `--json`.
    pub(crate) fn results(&self) -> Vec<Value> {
        let report: Value = serde_json::from_str(&self.stdout).unwrap();
        report["results"].as_array().unwrap().clone()
    }
}

/// Puts the default kernel's patches in `dir`, for others to go on top.
pub(crate) fn copy_the_series(dir: &Path) {
    let series = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernel-patches/6.12");
    for patch in fs::read_dir(series).unwrap() {
        let patch = patch.unwrap();
        fs::copy(patch.path(), dir.join(patch.file_name())).unwrap();
    }
}

pub(crate) fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Reads until a line has `text`, and returns that line. Nothing after it is consumed.
pub(crate) fn read_until(stream: impl Read, text: &str) -> String {
    let mut seen = String::new();
    for line in BufReader::with_capacity(1, stream)
        .lines()
        .map_while(Result::ok)
    {
        if line.contains(text) {
            return line;
        }
        seen += &(line + "\n");
    }
    panic!("no `{text}` in:\n{seen}");
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(600);
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "gave up waiting for {what}"),
        }
        thread::sleep(Duration::from_millis(50));
    }
}

pub(crate) fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// The state and parent of a process that exists.
pub(crate) fn status(pid: Pid) -> Option<(char, Pid)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, rest) = stat.rsplit_once(") ")?;
    let parent = Pid::from_raw(rest.split(' ').nth(1)?.parse().ok()?);
    Some((rest.chars().next()?, parent))
}

/// Not the QEMU that is only asked for its version.
fn runs_a_guest(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/cmdline"))
        .is_ok_and(|line| line.split('\0').any(|word| word == "-kernel"))
}

/// Waits for the QEMU in which this harness boots its guest.
pub(crate) fn qemu_of(harness: &Child) -> Pid {
    eventually("QEMU", || {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries
            .filter_map(|entry| Some(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)))
            .find(|&each| {
                status(each).is_some_and(|(_, parent)| parent == pid(harness)) && runs_a_guest(each)
            })
    })
}

/// Gives these commands to the gdb that the harness waits for, and returns all that gdb printed.
pub(crate) fn debug(harness: &mut Child, commands: &[&str]) -> String {
    let line = read_until(harness.stderr.as_mut().unwrap(), "Waiting for: gdb");
    let words = shell_words::split(line.strip_prefix("Waiting for: ").unwrap()).unwrap();
    // A replay that has lost its way never stops.
    let mut gdb = Command::new("timeout");
    gdb.args(["--signal=KILL", "400"])
        .args(&words)
        .arg("-batch");
    gdb.args(commands.iter().flat_map(|command| ["-ex", command]));
    let said = gdb.output().unwrap();
    String::from_utf8_lossy(&[said.stdout, said.stderr].concat()).into()
}

//! Running other programs so that none outlives the harness.

use std::{
    ffi::OsStr,
    io::{self, BufRead, BufReader},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};

use super::{cache::WriteLock, interrupt};

/// Leads a job's process group, and ends the group once its standard input closes, which is the
/// only notice there is of a SIGKILL to the harness. TERM comes first so that make can delete
/// the targets it was writing.
const WATCHDOG: &str = "trap '' TERM; read -r _; kill -TERM 0; sleep 1; kill -KILL 0";

/// How long a job has between TERM and KILL when the harness is interrupted.
const GRACE: Duration = Duration::from_millis(300);

/// A job that ran to its end.
pub(crate) struct Finished {
    pub succeeded: bool,
    /// Standard output and standard error, interleaved.
    pub output: String,
}

/// Runs a long command that writes to the entry that `lock` guards, and shows `watch` each line.
///
/// The lock stays held until the command's processes are gone, even if the harness dies first.
/// A command that fails for want of disk space is an error, not a `Finished`.
pub(crate) fn run(
    mut command: Command,
    lock: &WriteLock,
    mut watch: impl FnMut(&str),
) -> Result<Finished> {
    let group = Group::start(lock)?;
    let (reader, writer) = io::pipe()?;
    let mut child = command
        .env("LC_ALL", "C")
        .process_group(group.id().as_raw())
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .map_err(|error| not_started(command.get_program(), error))?;
    // It holds the pipe's other end, and reading stops only when that is closed.
    drop(command);

    let id = group.id();
    let guard = interrupt::on_signal(move || {
        let _ = killpg(id, Signal::SIGTERM);
        thread::sleep(GRACE);
        let _ = killpg(id, Signal::SIGKILL);
    });
    let mut output = String::new();
    for line in BufReader::new(reader).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        watch(&line);
        output.extend([&line, "\n"]);
    }
    let succeeded = child.wait()?.success();
    drop(guard);

    let complaint = output.lines().find(|line| tells_of_a_full_disk(line));
    if !succeeded && let Some(line) = complaint {
        return Err(io::Error::new(io::ErrorKind::StorageFull, line).into());
    }
    Ok(Finished { succeeded, output })
}

/// Copies a tree into the entry that `lock` guards. `how` is a flag of cp, such as `--link`.
pub(crate) fn copy(how: &str, from: &Path, to: &Path, lock: &WriteLock) -> Result<()> {
    let mut cp = Command::new("cp");
    cp.args(["--archive", "--no-target-directory", how]);
    cp.arg(from).arg(to);
    let cp = run(cp, lock, |_| ())?;
    let complaint = cp.output.lines().next().unwrap_or_default();
    ensure!(cp.succeeded, "cannot copy {}: {complaint}", from.display());
    Ok(())
}

pub(crate) fn tells_of_a_full_disk(line: &str) -> bool {
    line.contains("No space left on device") || line.contains("Disk quota exceeded")
}

/// A process group that is killed when this is dropped or the harness dies.
struct Group(Child);

impl Group {
    fn start(lock: &WriteLock) -> Result<Self> {
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(lock.0.try_clone()?)
            .stderr(Stdio::null())
            .spawn()
            .context("cannot run /bin/sh")?;
        Ok(Self(watchdog))
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = killpg(self.id(), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

/// Runs a command that ends at once, and returns its standard output.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command
        .env("LC_ALL", "C")
        .output()
        .map_err(|error| not_started(command.get_program(), error))?;
    if !output.status.success() {
        let program = command.get_program().display();
        let complaint = String::from_utf8_lossy(&output.stderr);
        bail!("{program} failed ({}): {}", output.status, complaint.trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Fails unless every one of the programs is on `PATH`.
pub(crate) fn require<'a>(programs: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let missing: Vec<_> = programs
        .into_iter()
        .filter(|program| find(program).is_none())
        .collect();
    if missing.is_empty() {
        Ok(())
    } else {
        Err(not_installed(&missing.join(", ")))
    }
}

pub(crate) fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|dir| dir.join(program))
        .find(|path| is_executable(path))
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

pub(crate) fn not_started(program: &OsStr, error: io::Error) -> anyhow::Error {
    if error.kind() == io::ErrorKind::NotFound {
        not_installed(&program.to_string_lossy())
    } else {
        anyhow::Error::new(error).context(format!("cannot run {}", program.display()))
    }
}

fn not_installed(programs: &str) -> anyhow::Error {
    anyhow::anyhow!("not installed: {programs}; `perfclock-harness doctor` names the packages")
}

//! Child processes and credentials.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Gid, Pid, Uid};

use super::sysctl::Override;
use crate::framework::{Skipped, note, report_failure, skip};

/// The uid and gid of the guest's account without privilege.
pub(crate) const USER: u32 = 1000;

/// The exit status of a child whose body could not run here.
const SKIPPED: i32 = 4;

/// A forked copy of this process, killed and reaped on drop.
pub(crate) struct Child {
    pid: Pid,
    reaped: bool,
}

impl Child {
    /// Runs `body` in a new process. The caller must have no other thread.
    pub(crate) fn fork(body: impl FnOnce() -> Result<()>) -> Result<Self> {
        let threads = std::fs::read_dir("/proc/self/task")?.count();
        ensure!(threads == 1, "cannot fork a process with {threads} threads");
        // SAFETY: there is no other thread, so the child inherits no held lock.
        match unsafe { unistd::fork() }.context("fork")? {
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                reaped: false,
            }),
            ForkResult::Child => {
                let status = match catch_unwind(AssertUnwindSafe(body)) {
                    Ok(Ok(())) => 0,
                    Ok(Err(error)) if error.is::<Skipped>() => {
                        note!("{error:#}");
                        SKIPPED
                    }
                    Ok(Err(error)) => {
                        report_failure(error);
                        1
                    }
                    Err(_) => 1,
                };
                // SAFETY: `_exit` has no precondition. It skips the parent's destructors.
                unsafe { libc::_exit(status) }
            }
        }
    }

    pub(crate) fn pid(&self) -> i32 {
        self.pid.as_raw()
    }

    /// Waits for the child to end, and passes, skips or fails as its body did.
    pub(crate) fn wait(mut self) -> Result<()> {
        let status = waitpid(self.pid, None).context("waiting for a child")?;
        self.reaped = true;
        match status {
            WaitStatus::Exited(_, 0) => Ok(()),
            WaitStatus::Exited(_, SKIPPED) => skip!("a child process could not do its part"),
            other => bail!("a child process failed: {other:?}"),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = kill(self.pid, Signal::SIGKILL);
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Runs `body` in a process of [`USER`]'s, at `perf_event_paranoid` 2.
pub(crate) fn as_ordinary_user(body: impl FnOnce() -> Result<()>) -> Result<()> {
    as_user_at_paranoia(2, body)
}

pub(crate) fn as_user_at_paranoia(level: i32, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let _paranoid = Override::set("kernel/perf_event_paranoid", level)?;
    Child::fork(|| give_up_root().and_then(|()| body()))?.wait()
}

fn give_up_root() -> Result<()> {
    unistd::setgroups(&[])
        .and_then(|()| unistd::setgid(Gid::from_raw(USER)))
        .and_then(|()| unistd::setuid(Uid::from_raw(USER)))
        // Changing uid clears this, which would hide the process from its own user.
        .and_then(|()| prctl::set_dumpable(true))
        .with_context(|| format!("becoming user {USER}"))
}

/// Runs a line in busybox's shell, and fails if that does.
pub(crate) fn shell(line: &str) -> Result<()> {
    let status = Command::new("sh").args(["-c", line]).status();
    ensure!(status.context("running sh")?.success(), "`{line}` failed");
    Ok(())
}

/// A field of `/proc/PID/stat` after the state, by its number in proc(5).
pub(crate) fn stat_field(pid: i32, number: usize) -> Result<i64> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, from_state) = stat.rsplit_once(") ").context("no name")?;
    let field = from_state.split(' ').nth(number - 3);
    Ok(field.context("too few fields")?.parse()?)
}

pub(crate) struct Mapping {
    pub(crate) addresses: Range<usize>,
    pub(crate) file_offset: usize,
}

/// The process's first mapping with this name and these permissions, such as `r-x`.
pub(crate) fn mapping(pid: i32, name: &str, permissions: &str) -> Result<Mapping> {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let line = (maps.lines())
        .find(|line| line.ends_with(name) && line.contains(permissions))
        .with_context(|| format!("no {name}"))?;
    let fields: Vec<_> = line.split(' ').collect();
    let (start, end) = fields[0].split_once('-').context("no range")?;
    let hex = |text| usize::from_str_radix(text, 16);
    Ok(Mapping {
        addresses: hex(start)?..hex(end)?,
        file_offset: hex(fields[2])?,
    })
}

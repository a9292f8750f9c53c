//! Starts the command, holding it before its `exec` until the events are open.
//!
//! The child waits for a byte on one pipe, so it ends by itself if the recorder dies first. On
//! another it sends a byte when it is waiting, and a second if its `exec` fails.

use std::ffi::{OsStr, OsString};
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitCode};

use anyhow::{Context, Result};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::close;

use super::family;
use crate::text::note;

/// The hidden subcommand that waits, and once released becomes the user's command.
pub(crate) const HELD_EXEC: &str = "held-exec";

/// `words` are the descriptors of the two pipes, then the command.
pub(crate) fn held_exec(words: &[OsString]) -> ExitCode {
    let [release, status, program, arguments @ ..] = words else {
        return ExitCode::FAILURE;
    };
    let wait = || {
        let mut release = adopt(release, File::options().read(true))?;
        let mut status = adopt(status, File::options().write(true))?;
        status.write_all(&[0])?;
        release.read_exact(&mut [0]).map(|()| status)
    };
    let Ok(mut status) = wait() else {
        return ExitCode::FAILURE;
    };
    let error = Command::new(program).args(arguments).exec();
    note(format_args!("cannot run {}: {error}", program.display()));
    let _ = status.write_all(&[0]);
    ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    })
}

/// Swaps an inherited descriptor for one that `exec` closes.
fn adopt(number: &OsStr, access: &OpenOptions) -> io::Result<File> {
    let number: RawFd = number.to_string_lossy().parse().map_err(io::Error::other)?;
    let file = access.open(format!("/proc/self/fd/{number}"))?;
    close(number)?;
    Ok(file)
}

/// Ends the process and its descendants when dropped, unless it has ended by itself.
pub(super) struct Child {
    process: process::Child,
    release: io::PipeWriter,
    status: io::PipeReader,
    /// Processes that are known to descend from it, though perhaps through one that has gone.
    pub(super) recorded: Vec<u32>,
}

impl Child {
    pub(super) fn hold(command: &[OsString]) -> Result<Self> {
        let start = || {
            let (its_release, release) = io::pipe()?;
            let (status, its_status) = io::pipe()?;
            fcntl(&its_release, FcntlArg::F_SETFD(FdFlag::empty()))?;
            fcntl(&its_status, FcntlArg::F_SETFD(FdFlag::empty()))?;
            let process = Command::new("/proc/self/exe")
                .args([HELD_EXEC, "--"])
                .args([its_release.as_raw_fd(), its_status.as_raw_fd()].map(|fd| fd.to_string()))
                .args(command)
                .spawn()?;
            drop(its_status);
            (&status).read_exact(&mut [0])?;
            io::Result::Ok(Self {
                process,
                release,
                status,
                recorded: Vec::new(),
            })
        };
        start().context("cannot start a process")
    }

    pub(super) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Whether the command could be run. If not, the child has said why and exited.
    pub(super) fn release(&mut self) -> Result<bool> {
        let released = self.release.write_all(&[0]);
        released.map_err(|_| anyhow::anyhow!("the command was killed before it started"))?;
        let failed = self.status.read_to_end(&mut Vec::new())? > 0;
        if failed {
            self.process.wait()?;
        }
        Ok(!failed)
    }

    pub(super) fn has_exited(&mut self) -> bool {
        !matches!(self.process.try_wait(), Ok(None))
    }

    /// The command's exit status, if it has ended, and not of the signal that ended the recording.
    pub(super) fn status(&mut self, shared: Option<i32>) -> Option<ExitCode> {
        let status = self.process.try_wait().ok()??;
        let signal = status.signal().filter(|&signal| Some(signal) != shared);
        let code = status.code().or(signal.map(|signal| 128 + signal))?;
        Some(ExitCode::from(code as u8))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.has_exited() {
            family::end(self.pid(), &self.recorded);
            let _ = self.process.try_wait();
        }
    }
}

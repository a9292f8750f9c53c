//! Exit statuses, and which errors lead to which.

use std::{fmt, io, process::ExitCode};

use crate::progress;

/// The status of a command that ran to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Exit {
    plain: u8,
    /// What it is under `--bisect`.
    for_git: u8,
}

/// What `git bisect run` takes for "this commit is bad", "skip it" and "stop".
const BAD: u8 = 1;
const SKIP: u8 = 125;
const ABORT: u8 = 255;

impl Exit {
    pub(crate) const PASSED: Self = Self::new(0, 0);
    /// A check or the kernel failed.
    pub(crate) const FAILED: Self = Self::new(1, BAD);
    /// A test failed, but only because its command could not be run.
    pub(crate) const NOT_STARTED: Self = Self::new(1, ABORT);
    /// There is no verdict on this kernel, though there may be on another.
    pub(crate) const UNTESTED: Self = Self::new(2, SKIP);
    /// Usage or host trouble, which no other kernel would cure.
    pub(crate) const TROUBLE: Self = Self::new(2, ABORT);
    /// What a shell reports for a death by SIGPIPE.
    const OUTPUT_CLOSED: Self = Self::new(128 + libc::SIGPIPE as u8, ABORT);

    const fn new(plain: u8, for_git: u8) -> Self {
        Self { plain, for_git }
    }

    /// For a command in the guest that ended with `status`.
    pub(crate) fn of_command(status: u8, kernel_reported: bool) -> Self {
        match status {
            _ if kernel_reported => Self::new(status.max(1), BAD),
            // It could not be run.
            126 | 127 => Self::new(status, ABORT),
            128.. => Self::new(status, BAD),
            _ => Self::new(status, status),
        }
    }

    pub(crate) fn code(self, bisect: bool) -> ExitCode {
        ExitCode::from(if bisect { self.for_git } else { self.plain })
    }
}

/// Marks an error as the kernel's fault, as in `error.context(Fault::Unbuildable)`.
/// An error without a mark is usage or host trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A patch does not apply, or the kernel does not configure or compile.
    Unbuildable,
    UnbuildableModule,
    /// The guest panicked, hung or powered off.
    Guest,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unbuildable => "cannot build the kernel",
            Self::UnbuildableModule => "cannot build the module",
            Self::Guest => "the guest failed",
        })
    }
}

/// Reports the error, and picks its status.
pub(crate) fn of_error(error: &anyhow::Error) -> Exit {
    let io_kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if io_kind == Some(io::ErrorKind::BrokenPipe) {
        return Exit::OUTPUT_CLOSED;
    }
    progress::error(format_args!("{error:#}"));
    match error.downcast_ref::<Fault>() {
        Some(Fault::Unbuildable | Fault::UnbuildableModule) => Exit::UNTESTED,
        Some(Fault::Guest) => Exit::FAILED,
        None => Exit::TROUBLE,
    }
}

/// Reports the error, if there is one, and picks the process's status.
pub(crate) fn finish(result: anyhow::Result<Exit>, bisect: bool) -> ExitCode {
    result.unwrap_or_else(|error| of_error(&error)).code(bisect)
}

//! What to record, and how.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::expiries::Expiries;

#[derive(Debug)]
pub(crate) struct Options {
    pub(crate) pid: Vec<u32>,
    pub(crate) all: bool,
    pub(crate) cgroup: Option<PathBuf>,
    pub(crate) no_existing_children: bool,
    pub(crate) duration: Option<Duration>,
    pub(crate) keep: Option<Duration>,
    pub(crate) frequency: u32,
    pub(crate) output: PathBuf,
    pub(crate) switches: bool,
    pub(crate) stack_size: Option<u16>,
    pub(crate) buffer: Option<usize>,
    pub(crate) no_kernel: bool,
    pub(crate) without_series: bool,
    pub(crate) command: Vec<OsString>,
}

impl Options {
    /// Otherwise the command, if there is one, only says for how long to record.
    pub(super) fn records_the_command(&self) -> bool {
        self.pid.is_empty() && !self.is_by_cpu()
    }

    /// Whether the events are on each CPU, and not on each thread.
    pub(super) fn is_by_cpu(&self) -> bool {
        self.all || self.cgroup.is_some()
    }

    pub(super) fn period(&self) -> Duration {
        Duration::from_secs(1) / self.frequency
    }

    pub(super) fn expiries(&self) -> Expiries {
        let period = self.period().as_nanos() as u64;
        Expiries { period }
    }
}

//! A sample as the analyses get it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::state::State;
use super::{StackId, ThreadId};
use crate::arch::Syscall;

/// The selected part of a sample.
#[derive(Debug)]
pub(crate) struct Sample {
    pub(crate) thread: ThreadId,
    pub(crate) state: State,
    /// The nanoseconds that the sample stands for. All weights together fit in a `u64`.
    pub(crate) weight: u64,
    pub(crate) interval: Range<u64>,
    /// When the sample was taken, and CLOCK_REALTIME at that instant.
    pub(crate) clocks: Option<(u64, u64)>,
    pub(crate) stack: StackId,
}

/// What relates a sample to those of other threads. No selection cuts it.
#[derive(Debug)]
pub(crate) struct Context {
    /// Expiries times their period. At one position, all threads were seen at the same instant.
    pub(crate) positions: Range<u64>,
    /// The position at which the selected part starts.
    pub(crate) selected_from: u64,
    pub(crate) interval: Range<u64>,
    /// When the wait began that this is a piece of, or as early as is known.
    pub(crate) began: u64,
    pub(crate) ending: Ending,
    pub(crate) syscall: Option<Syscall>,
    /// What the recorder saw it wait on, as an index into the summary's things.
    pub(crate) awaited: Option<u32>,
    /// It is the sum of shorter intervals.
    pub(crate) is_merged: bool,
    /// The one that it ran on. After a wait for one, the one that it got.
    pub(crate) cpu: u32,
    pub(crate) throttled: Throttled,
}

/// Whether its cgroup's quota kept a thread from a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Throttled {
    #[default]
    No,
    /// The cgroup was throttled at about that time.
    Perhaps,
    Yes,
}

/// How a wait ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Ending {
    Ongoing,
    Thread(ThreadId),
    /// By the thread with this PID and TID, which is not in the recording.
    Stranger(u32, u32),
    Hidden,
    Timer,
    Interrupt,
    /// The kernel did not say, or it is no wait.
    Unknown,
}

//! What one look at a thread through `/proc` finds.

use perfclock::wallclock::State;

use super::stack::Stack;

/// What `/proc` said of a thread. It holds if the thread did not run from `began` to the look's end.
pub(super) struct Look {
    pub(super) began: u64,
    pub(super) found: Found,
    /// The one that it is on or waits for.
    pub(super) cpu: Option<u32>,
    pub(super) stack: Option<Stack>,
    /// The text of its `stack` file, which only root may read.
    pub(super) kernel_frames: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    NotAsked,
    Gone,
    /// On a CPU, or waiting for one.
    Awake,
    Blocked(State),
}

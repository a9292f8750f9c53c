//! Finds the threads that have entered or left a cgroup, where no tracepoint has told of that.

use perfclock::Clock;
use rustc_hash::FxHashSet;

use crate::machine::cgroup::Cgroup;

const INTERVAL: u64 = 200_000_000;

pub(super) struct Roster {
    pub(super) cgroup: Cgroup,
    last_began: u64,
}

/// Who was in the cgroup.
pub(super) struct RollCall {
    /// When this one began, and the one before it.
    pub(super) began: u64,
    pub(super) previous: u64,
    pub(super) tids: FxHashSet<u32>,
}

impl Roster {
    pub(super) fn new(cgroup: Cgroup) -> Self {
        let last_began = Clock::Monotonic.now();
        Self { cgroup, last_began }
    }

    pub(super) fn is_due(&self) -> bool {
        Clock::Monotonic.now() >= self.last_began + INTERVAL
    }

    pub(super) fn call(&mut self) -> RollCall {
        let began = Clock::Monotonic.now();
        let mut tids = self.cgroup.tids();
        // One that moves between two of its cgroups can be missed once.
        tids.extend(self.cgroup.tids());
        RollCall {
            began,
            previous: std::mem::replace(&mut self.last_began, began),
            tids,
        }
    }
}

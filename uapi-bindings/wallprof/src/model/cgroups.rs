//! What the recorder noted of cgroups.

use std::ops::Range;
use std::path::Path;

use rustc_hash::FxHashSet;

use crate::format::Cgroups;
use crate::machine::cgroup::from_the_root;

impl Cgroups {
    /// The cgroup that a process was in at that time.
    pub(super) fn of(&self, pid: u32, time: u64) -> Option<u32> {
        let moves = self.members.get(&pid)?;
        let past = moves.partition_point(|&(since, _)| since <= time);
        Some(moves.get(past.saturating_sub(1))?.1)
    }

    /// Those at or below a path.
    pub(super) fn below(&self, typed: &str) -> FxHashSet<u32> {
        let top = from_the_root(typed.as_ref());
        let all = (0..).zip(&self.paths);
        let below = all.filter(|(_, path)| Path::new(path).starts_with(&top));
        below.map(|(number, _)| number).collect()
    }

    /// Whether its quota, or that of a cgroup above it, can have held a process back then.
    pub(super) fn may_throttle(&self, pid: u32, times: &Range<u64>) -> bool {
        let own = self.of(pid, times.end);
        let Some(own) = own.and_then(|number| self.paths.get(number as usize)) else {
            return false;
        };
        let overlap = |all: &[Range<u64>]| {
            let next = all.get(all.partition_point(|it| it.end <= times.start));
            next.is_some_and(|it| it.start < times.end)
        };
        let mut all = self.paths.iter().zip(&self.throttled);
        all.any(|(path, throttled)| overlap(throttled) && Path::new(own).starts_with(path))
    }
}

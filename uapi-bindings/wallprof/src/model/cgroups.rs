//! What the recorder noted of cgroups.

use std::ops::Range;
use std::path::Path;

use rustc_hash::FxHashSet;

use crate::format::Cgroups;

impl Cgroups {
    /// The cgroup that a process was in at that time.
    pub(super) fn of(&self, pid: u32, time: u64) -> Option<u32> {
        let moves = self.members.get(&pid)?;
        let past = moves.partition_point(|&(since, _)| since <= time);
        Some(moves.get(past.saturating_sub(1))?.1)
    }

    /// Those at or below any of these paths, which may begin with their mount.
    pub(super) fn below(&self, tops: &[String]) -> FxHashSet<u32> {
        let is_below = |path: &Path, top: &str| {
            let top = Path::new(top);
            let top = top.strip_prefix("/sys/fs/cgroup").unwrap_or(top);
            path.starts_with(Path::new("/").join(top))
        };
        let all = (0..).zip(&self.paths);
        all.filter(|(_, path)| tops.iter().any(|top| is_below(path.as_ref(), top)))
            .map(|(number, _)| number)
            .collect()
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

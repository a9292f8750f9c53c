//! Notes which cgroup each process is in, and when a CPU quota has held a cgroup back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use perfclock::{Clock, Record};
use rustc_hash::{FxHashMap, FxHashSet};

use super::budget::{Budget, cpu_time};
use super::relevant::Relevant;
use crate::format::Cgroups;
use crate::machine::cgroup;

/// No quota has a longer period. So often, too, a move or a new quota is looked for.
const SECOND: u64 = 1_000_000_000;
/// Looks may take one part in this many of a CPU's time.
const SHARE: u64 = 400;
const SAVINGS: u64 = 20_000_000;

#[derive(Default)]
struct Member {
    /// Each cgroup, after the time from which on the process is in it.
    moves: Vec<(u64, Rc<str>)>,
    /// When it was last known to be in the last of them.
    checked: u64,
    next_look: u64,
    /// When a look found the last move, if it was one. Looks are ahead of the records.
    found_at: Option<u64>,
}

#[derive(Default)]
struct Quota {
    read_at: u64,
    /// `None` while the cgroup has no quota.
    total: Option<u64>,
    throttled: Vec<Range<u64>>,
}

pub(super) struct Registry {
    mount: PathBuf,
    members: FxHashMap<u32, Member>,
    /// Of the members' cgroups, and of all above them.
    quotas: BTreeMap<Rc<str>, Quota>,
    budget: Budget,
}

impl Registry {
    pub(super) fn new() -> Option<Self> {
        Some(Self {
            mount: cgroup::mount()?,
            members: FxHashMap::default(),
            quotas: BTreeMap::new(),
            budget: Budget::new(SHARE, SAVINGS),
        })
    }

    /// A child that is gone before it can be looked up stays in its parent's cgroup.
    pub(super) fn follow(&mut self, record: &Record, time: u64) {
        match record {
            Record::Fork(task) if task.thread.pid != task.parent.pid => {
                let parent = self.members.get(&task.parent.pid);
                let inherited = parent.and_then(|it| Some(Rc::clone(&it.moves.last()?.1)));
                let child = self.members.entry(task.thread.pid).or_default();
                child.moves.extend(inherited.map(|path| (time, path)));
                (child.checked, child.next_look) = (time, 0);
            }
            Record::Comm(comm) => {
                let member = self.members.entry(comm.thread.pid).or_default();
                if comm.exec || member.moves.is_empty() {
                    member.checked = time;
                    self.look_up(comm.thread.pid);
                }
            }
            _ => {}
        }
    }

    pub(super) fn sampled(&mut self, pid: u32, time: u64) {
        let is_due = self.members.get(&pid).is_none_or(|it| it.next_look <= time);
        if is_due && self.budget.has_room(time) {
            let used = cpu_time();
            self.look_up(pid);
            self.budget.charge(used);
        }
    }

    fn look_up(&mut self, pid: u32) {
        let (member, now) = (self.members.entry(pid).or_default(), Clock::Monotonic.now());
        let since = std::mem::replace(&mut member.checked, now);
        member.next_look = now + SECOND;
        if let Some(path) = cgroup::of(pid) {
            self.add_move(pid, &path, since, Some(now));
        }
    }

    /// A look that has seen this move already had to guess its time.
    pub(super) fn moved(&mut self, pid: u32, path: &str, time: u64) {
        if let Some(member) = self.members.get_mut(&pid)
            && member.found_at.take() > Some(time)
            && member.moves.len() > 1
        {
            member.moves.pop();
        }
        self.add_move(pid, path, time, None);
    }

    fn add_move(&mut self, pid: u32, path: &str, time: u64, found_at: Option<u64>) {
        let is_news = |it: &&mut Member| it.moves.last().is_none_or(|last| *last.1 != *path);
        let Some(member) = self.members.get_mut(&pid).filter(is_news) else {
            return;
        };
        for above in Path::new(path).ancestors().filter_map(Path::to_str) {
            self.quotas.entry(above.into()).or_default();
        }
        let last = member.moves.last().map_or(0, |it| it.0);
        member.moves.push((time.max(last), path.into()));
        member.found_at = found_at;
    }

    pub(super) fn read_quotas(&mut self) {
        let now = Clock::Monotonic.now();
        if !self.budget.has_room(now) {
            return;
        }
        let used = cpu_time();
        for (path, quota) in &mut self.quotas {
            if quota.total.is_some() || now >= quota.read_at + SECOND || quota.read_at == 0 {
                quota.take(cgroup::throttled(&self.mount, path), now);
            }
        }
        self.budget.charge(used);
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.members.retain(|pid, _| relevant.pids.contains(pid));
        for member in self.members.values_mut() {
            let past = member.moves.partition_point(|it| it.0 <= relevant.since);
            member.moves.drain(..past.saturating_sub(1));
        }
        let paths = self.members.values().flat_map(|it| &it.moves);
        let needed = FxHashSet::from_iter(paths.flat_map(|it| Path::new(&*it.1).ancestors()));
        self.quotas.retain(|path, quota| {
            quota.throttled.retain(|times| times.end >= relevant.since);
            needed.contains(Path::new(&**path))
        });
    }

    pub(super) fn all(&self) -> Cgroups {
        let mut all = Cgroups::default();
        let mut numbers = FxHashMap::default();
        for (path, quota) in &self.quotas {
            numbers.insert(path, all.paths.len() as u32);
            all.paths.push(path.to_string());
            all.throttled.push(quota.so_far());
        }
        for (&pid, member) in &self.members {
            let number = |(time, path): &(u64, _)| Some((*time, *numbers.get(path)?));
            let moves = member.moves.iter().filter_map(number);
            all.members.insert(pid, moves.collect());
        }
        all
    }
}

impl Quota {
    /// The kernel counts a throttling as it ends, so it can have begun before the last reading.
    fn take(&mut self, total: Option<u64>, now: u64) {
        let before = std::mem::replace(&mut self.total, total).unwrap_or(0);
        // Before the first, that is any time.
        let last_reading = std::mem::replace(&mut self.read_at, now);
        let length = total.unwrap_or(0).saturating_sub(before);
        if length == 0 {
            return;
        }
        let start = last_reading.saturating_sub(length.min(SECOND));
        match self.throttled.last_mut() {
            Some(last) if start <= last.end => *last = last.start.min(start)..now,
            _ => self.throttled.push(start..now),
        }
    }

    /// One that has just been throttled may be so now.
    fn so_far(&self) -> Vec<Range<u64>> {
        let (mut all, now) = (self.throttled.clone(), Clock::Monotonic.now());
        if let Some(last) = all.last_mut().filter(|last| last.end + SECOND > now) {
            last.end = now;
        }
        all
    }
}

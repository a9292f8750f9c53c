//! Finds the paths of the cgroups that samples name by their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::rc::Rc;

use perfclock::record::RawRecord;
use perfclock::sys::bindings::{PERF_RECORD_CGROUP, perf_event_header};
use rustc_hash::FxHashMap;

use super::relevant::Relevant;
use crate::format::Cgroups;
use crate::machine::{self, cgroup};

/// Longer than the time between two samples of a thread.
const GENERATION: u64 = 60_000_000_000;

/// A path that is not asked for in two generations is forgotten. `None` stands for a cgroup that
/// was gone before it could be found.
#[derive(Default)]
pub(super) struct CgroupPaths {
    recent: FxHashMap<u64, Option<Rc<str>>>,
    older: FxHashMap<u64, Option<Rc<str>>>,
    recent_since: u64,
}

impl CgroupPaths {
    /// Only its record names a cgroup that is removed at once. The path is from the first namespace.
    pub(super) fn follow(&mut self, record: RawRecord) -> Option<Rc<str>> {
        if record.kind() != PERF_RECORD_CGROUP || !machine::is_in_first_cgroup_namespace() {
            return None;
        }
        let (id, path) = record.bytes()[size_of::<perf_event_header>()..].split_first_chunk()?;
        let path = Rc::from(CStr::from_bytes_until_nul(path).ok()?.to_string_lossy());
        (self.recent).insert(u64::from_le_bytes(*id), Some(Rc::clone(&path)));
        Some(path)
    }

    pub(super) fn of(&mut self, id: u64, time: u64) -> Option<Rc<str>> {
        if time > self.recent_since + GENERATION {
            (self.older, self.recent_since) = (std::mem::take(&mut self.recent), time);
        }
        if !self.recent.contains_key(&id) && !self.older.contains_key(&id) {
            (self.recent).extend(cgroup::all().map(|(id, path)| (id, Some(path.into()))));
        }
        let known = || self.older.remove(&id).flatten();
        self.recent.entry(id).or_insert_with(known).clone()
    }
}

#[derive(Default)]
pub(super) struct CgroupIds {
    pub(super) paths: CgroupPaths,
    /// By PID and cgroup.
    sampled: FxHashMap<(u32, u64), Stay>,
}

/// The cgroup's path, and when the last sample ended.
type Stay = (Option<Rc<str>>, u64);

impl CgroupIds {
    pub(super) fn sampled(&mut self, pid: u32, id: u64, time: u64) {
        let entry = self.sampled.entry((pid, id));
        entry.or_insert_with(|| (self.paths.of(id, time), 0)).1 = time;
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        (self.sampled).retain(|_, (_, time)| *time + GENERATION >= relevant.since);
    }

    pub(super) fn all(&self) -> Cgroups {
        let named =
            (self.sampled.iter()).filter_map(|(key, (path, _))| Some((key, path.as_ref()?)));
        let named = BTreeMap::from_iter(named);
        let paths = BTreeSet::from_iter(named.values().copied());
        let numbers = BTreeMap::from_iter(paths.iter().copied().zip(0..));
        let mut all = Cgroups {
            paths: paths.iter().map(|path| path.to_string()).collect(),
            ..Cgroups::default()
        };
        for (&(pid, id), path) in named {
            all.ids.insert(id, numbers[path]);
            all.members.entry(pid).or_default().push((0, numbers[path]));
        }
        all
    }
}

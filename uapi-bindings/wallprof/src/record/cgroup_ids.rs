//! Finds the paths of the cgroups that samples name by their ids.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;

use perfclock::record::RawRecord;
use perfclock::sys::bindings::{PERF_RECORD_CGROUP, perf_event_header};
use rustc_hash::{FxHashMap, FxHashSet};

use super::relevant::Relevant;
use crate::format::Cgroups;
use crate::machine::{self, cgroup};

#[derive(Default)]
pub(super) struct CgroupIds {
    /// `None` for one that was gone before it could be found.
    paths: FxHashMap<u64, Option<String>>,
    /// For each process and cgroup, when the last sample of that pair ended.
    sampled: FxHashMap<(u32, u64), u64>,
}

impl CgroupIds {
    /// Only its record names a cgroup that is removed at once. The path is from the first namespace.
    pub(super) fn follow(&mut self, record: RawRecord) {
        if record.kind() == PERF_RECORD_CGROUP
            && machine::is_in_first_cgroup_namespace()
            && let Some((id, path)) =
                record.bytes()[size_of::<perf_event_header>()..].split_first_chunk()
            && let Ok(path) = CStr::from_bytes_until_nul(path)
        {
            let path = path.to_string_lossy().into();
            self.paths.insert(u64::from_le_bytes(*id), Some(path));
        }
    }

    pub(super) fn sampled(&mut self, pid: u32, id: u64, time: u64) {
        if self.sampled.insert((pid, id), time).is_none() && !self.paths.contains_key(&id) {
            self.paths.insert(id, None);
            (self.paths).extend(cgroup::all().map(|(id, path)| (id, Some(path))));
        }
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        // A sleeper has a sample only now and then, so it keeps its cgroup's path known.
        self.sampled
            .retain(|(pid, _), time| *time >= relevant.since || relevant.pids.contains(pid));
        let needed = FxHashSet::from_iter(self.sampled.keys().map(|&(_, id)| id));
        self.paths.retain(|id, _| needed.contains(id));
    }

    pub(super) fn all(&self) -> Cgroups {
        let path = |id| self.paths.get(id)?.as_ref();
        let paths = BTreeSet::from_iter(self.sampled.keys().filter_map(|(_, id)| path(id)));
        let numbers = BTreeMap::from_iter(paths.iter().copied().zip(0..));
        let mut all = Cgroups {
            paths: paths.into_iter().cloned().collect(),
            ..Cgroups::default()
        };
        for ((pid, id), _) in BTreeMap::from_iter(&self.sampled) {
            if let Some(&number) = path(id).and_then(|path| numbers.get(path)) {
                all.ids.insert(*id, number);
                all.members.entry(*pid).or_default().push((0, number));
            }
        }
        all
    }
}

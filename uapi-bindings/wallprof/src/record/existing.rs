//! Describes live processes from `/proc`, where the kernel has not reported them.

use std::collections::BTreeSet;
use std::fs;

use perfclock::Descendant;
use perfclock::record::Thread;
use rustc_hash::FxHashMap;

use super::binaries::routes;
use super::made_up::At;
use crate::machine::{self, Region, regions, thread};
use crate::symbols::{build_id, open_regular};

/// A process as it is now.
pub(super) struct Live {
    pub(super) pid: u32,
    tids: Vec<u32>,
    /// A thread that shows the mappings. A main thread that has exited does not.
    shown_by: u32,
    maps: Vec<u8>,
}

impl Live {
    /// One that has exited, or that this user may not read, has no mappings.
    pub(super) fn read(pid: u32) -> Self {
        let tids = Vec::from_iter(thread::all_of(pid));
        let maps = |&tid: &u32| Some((tid, fs::read(format!("/proc/{tid}/maps")).ok()?));
        let shown = tids
            .iter()
            .filter_map(maps)
            .find(|(_, maps)| !maps.is_empty());
        let (shown_by, maps) = shown.unwrap_or_default();
        Self {
            pid,
            tids,
            shown_by,
            maps,
        }
    }

    pub(super) fn regions(&self) -> impl Iterator<Item = Region<'_>> {
        regions(&self.maps)
    }

    pub(super) fn name(&self, tid: u32) -> Option<Vec<u8>> {
        let directory = thread::directory(Thread { pid: self.pid, tid });
        let mut name = fs::read(directory + "/comm").ok()?;
        name.pop().map(|_newline| name)
    }
}

#[derive(Default)]
pub(super) struct Existing {
    /// By path and inode, since a server's processes all map the same files.
    build_ids: FxHashMap<(Vec<u8>, u64), Vec<u8>>,
}

impl Existing {
    /// The name of each thread, and the mappings of each binary and of whatever may be a stack.
    pub(super) fn describe(&mut self, live: &Live, at: At) -> Vec<Vec<u8>> {
        let pid = live.pid;
        let named = |&tid: &u32| Some(at.name(Thread { pid, tid }, &live.name(tid)?));
        let mut records = Vec::from_iter(live.tids.iter().filter_map(named));
        let code = live.regions().filter(|region| region.executable);
        let ids = FxHashMap::from_iter(code.map(|it| (it.path, self.build_id(live.shown_by, &it))));
        records.extend(live.regions().filter_map(|region| {
            let id = ids
                .get(region.path)
                .filter(|_| is_needed(region.executable, region.path));
            let id = id.map(Vec::as_slice).or(region.writable.then_some(&[]))?;
            Some(at.user_mapping(pid, &region, id))
        }));
        records
    }

    fn build_id(&mut self, tid: u32, code: &Region) -> Vec<u8> {
        let find = || {
            let files = routes(tid, &code.range, code.path).filter_map(|it| open_regular(&it).ok());
            let mut mapped = files.filter(|file| machine::has_inode(file, code.inode));
            mapped.next().and_then(|file| build_id(&file))
        };
        let known = self.build_ids.entry((code.path.into(), code.inode));
        known.or_insert_with(|| find().unwrap_or_default()).clone()
    }
}

/// Which of these processes started which, with parents ahead of their children.
pub(super) fn descents(pids: &BTreeSet<u32>) -> Vec<Descendant> {
    let descent = |&pid: &u32| {
        let parent = machine::parent(pid)?;
        pids.contains(&parent).then_some((pid, parent))
    };
    let parents = FxHashMap::from_iter(pids.iter().filter_map(descent));
    let mut all = Vec::from_iter(
        parents
            .iter()
            .map(|(&pid, &parent)| Descendant { pid, parent }),
    );
    let ancestors = |pid| std::iter::successors(Some(pid), |it| parents.get(it).copied());
    all.sort_by_cached_key(|it| (ancestors(it.pid).take(pids.len()).count(), it.pid));
    all
}

/// Code, and the files' data too: stock perf reads a binary's unwind tables through its mapping.
pub(super) fn is_needed(executable: bool, path: &[u8]) -> bool {
    executable || (path.starts_with(b"/") && !path.starts_with(b"//"))
}

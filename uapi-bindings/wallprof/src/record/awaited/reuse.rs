//! Judges whether a descriptor meant at a wait's beginning what it did at the look.
//!
//! Another thread can close it and open something else. The wait goes on for the old thing, of
//! which `/proc` then shows no trace.

use perfclock::Record;
use perfclock::record::Thread;
use rustc_hash::FxHashMap;

use super::calls::Sighting;
use crate::format::Thing;
use crate::record::relevant::Relevant;

/// When each descriptor, or set of them, was first seen to mean a thing.
type Seen = FxHashMap<(Option<i32>, Thing), u64>;

/// It has the processes that have had several threads.
#[derive(Default)]
pub(super) struct Reuse(FxHashMap<u32, Seen>);

impl Reuse {
    pub(super) fn follow(&mut self, record: &Record) {
        match record {
            Record::Comm(comm) if comm.exec => _ = self.0.remove(&comm.thread.pid),
            Record::Fork(task) if task.thread.pid == task.thread.tid => {
                self.0.remove(&task.thread.pid);
            }
            Record::Comm(comm) => self.has(comm.thread),
            Record::Fork(task) => self.has(task.thread),
            _ => {}
        }
    }

    pub(super) fn has(&mut self, Thread { pid, tid }: Thread) {
        if pid != tid {
            self.0.entry(pid).or_default();
        }
    }

    /// To forget a descriptor only makes its name less certain.
    pub(super) fn retain(&mut self, relevant: &Relevant) {
        const FEW: usize = 1000;
        self.0.retain(|pid, _| relevant.pids.contains(pid));
        for seen in self.0.values_mut().filter(|seen| seen.len() > FEW) {
            seen.retain(|_, time| *time >= relevant.since);
        }
    }

    /// What can be said of a wait, from a look at `time`. Its `begin` is not always known.
    pub(super) fn judge(
        &mut self,
        pid: u32,
        Sighting { thing, route }: Sighting,
        time: u64,
        begin: Option<u64>,
    ) -> Option<Thing> {
        let Some((route, seen)) = route.zip(self.0.get_mut(&pid)) else {
            return Some(thing);
        };
        let first_seen = *seen.entry((route.number, thing.clone())).or_insert(time);
        match begin {
            Some(begin) if first_seen <= begin => Some(thing),
            Some(begin) if route.not_before > Some(begin) => None,
            _ => {
                let what = route.number.map_or("descriptors", |_| "a descriptor");
                let name = format!("{what}, now {}", thing.name);
                Some(Thing { name, ..thing })
            }
        }
    }
}

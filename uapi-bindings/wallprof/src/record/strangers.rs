//! Names the threads that wake the recorded ones, and are not recorded themselves.

use std::collections::BTreeMap;

use perfclock::Record;
use perfclock::record::Thread;
use perfclock::wallclock::{Interval, Waker};
use rustc_hash::FxHashMap;

use super::relevant::Relevant;
use crate::machine;

#[derive(Default)]
pub(super) struct Strangers {
    /// The recorded threads, and the others that have been looked up, with when each last woke one.
    known: FxHashMap<u32, u64>,
    /// Each with the waker for whose sake it was read.
    names: BTreeMap<u32, (u32, String)>,
}

impl Strangers {
    pub(super) fn follow(&mut self, record: &Record) {
        match record {
            Record::Comm(comm) => _ = self.known.insert(comm.thread.tid, 0),
            Record::Fork(task) => _ = self.known.insert(task.thread.tid, 0),
            _ => {}
        }
    }

    pub(super) fn sampled(&mut self, interval: &Interval) {
        let Some(Waker::Task(waker)) = interval.waker else {
            return;
        };
        if self.known.insert(waker.tid, interval.end).is_some() {
            return;
        }
        for tid in [waker.tid, waker.pid] {
            if let Some(name) = machine::thread::text(Thread { tid, ..waker }, "comm") {
                self.names.insert(tid, (waker.tid, name.trim_end().into()));
            }
        }
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.known.retain(|_, woke| *woke >= relevant.since);
        self.names
            .retain(|_, (waker, _)| self.known.contains_key(waker));
    }

    pub(super) fn all(&self) -> BTreeMap<u32, String> {
        self.names
            .iter()
            .map(|(&tid, (_, name))| (tid, name.clone()))
            .collect()
    }
}

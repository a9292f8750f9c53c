//! The events on the recorded threads.

use std::os::fd::AsFd;

use anyhow::Result;
use perfclock::attach::{Coverage, Duplicates, Outlets};
use perfclock::record::{RawRecord, Thread};
use perfclock::sys::bindings::PERF_RECORD_SAMPLE;
use perfclock::{Attr, Clock, Event, Parser, Record};
use rustc_hash::FxHashSet;

use crate::machine::{self, cgroup::Cgroup};

pub(in crate::record) struct Attached {
    pub(in crate::record) threads: Vec<Thread>,
    /// The descendants that this user may not observe, each with the reason.
    pub(in crate::record) refused: Vec<(u32, perfclock::Error)>,
    /// Where their events start among all.
    first_event: usize,
}

#[derive(Default)]
pub(super) struct Events {
    pub(super) all: Vec<Event>,
    duplicates: Option<Duplicates>,
    /// With events on CPUs: the programs that have mapped nothing yet.
    starting: Option<FxHashSet<u32>>,
}

impl Events {
    pub(super) fn attach(
        &mut self,
        kinds: &[(&Attr, &Outlets)],
        pids: &[u32],
        tree: bool,
    ) -> perfclock::Result<Attached> {
        let coverage = Coverage::of_processes(kinds, pids, tree)?;
        if coverage.may_overlap {
            self.duplicates.get_or_insert_default();
        }
        let first_event = self.all.len();
        self.all.extend(coverage.events);
        Ok(Attached {
            threads: coverage.threads,
            refused: coverage.refused,
            first_event,
        })
    }

    pub(super) fn attach_to_cpus(
        &mut self,
        kinds: &[(&Attr, &Outlets)],
        cgroup: Option<&Cgroup>,
    ) -> perfclock::Result<Attached> {
        self.starting.get_or_insert_default();
        for (attr, outlets) in kinds {
            self.all.extend(match cgroup {
                Some(cgroup) => outlets.open_for_cgroup(attr, cgroup.as_fd())?,
                None => outlets.open_cpu_wide(attr)?,
            });
        }
        let alive = |cgroup: &Cgroup| {
            let tids = cgroup.tids().into_iter();
            tids.filter_map(machine::thread::with_tid).collect()
        };
        Ok(Attached {
            threads: cgroup.map_or_else(machine::thread::all, alive),
            refused: Vec::new(),
            first_event: self.all.len(),
        })
    }

    pub(super) fn enable(&self, attached: &Attached) -> Result<u64> {
        (self.all[attached.first_event..].iter()).try_for_each(Event::enable)?;
        Ok(Clock::Monotonic.now())
    }

    /// Whether this record says what is not so, or what another event has said too.
    pub(super) fn is_spurious(
        &mut self,
        ring: usize,
        record: RawRecord,
        parser: &Parser,
    ) -> Result<bool> {
        if let Some(starting) = &mut self.starting
            && record.kind() != PERF_RECORD_SAMPLE
        {
            // At a set-uid exec perf writes an exit, although only the thread's own events end.
            match parser.parse(record)? {
                Record::Comm(comm) if comm.exec => _ = starting.insert(comm.thread.pid),
                Record::Mmap(mmap) => _ = starting.remove(&mmap.thread.pid),
                Record::Exit(task) => return Ok(starting.remove(&task.thread.pid)),
                _ => {}
            }
        }
        Ok(match &mut self.duplicates {
            Some(duplicates) => duplicates.is_repeat(ring, record.kind(), &parser.origin(record)?),
            None => false,
        })
    }
}

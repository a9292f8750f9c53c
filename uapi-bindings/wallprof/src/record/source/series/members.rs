//! Says who enters and leaves a cgroup. The kernel reports only the time that threads spend in it.

use std::fs;

use anyhow::Result;
use perfclock::record::Thread;
use perfclock::{Clock, Record, Sample};
use rustc_hash::FxHashMap;

use crate::arch::Arch;
use crate::machine::cgroup::{self, Cgroup};
use crate::machine::regions;
use crate::record::source::{Delivery, Sink};

const ROLL_CALL_INTERVAL: u64 = 1_000_000_000;
/// The next heartbeat reports a thread that has moved. This allows for a late one.
const LAST_SAMPLE_DELAY: u64 = 3_000_000_000;

#[derive(Default)]
struct Member {
    /// Where its last sample ended.
    sampled_until: Option<u64>,
    absent_since: Option<u64>,
}

pub(super) struct Members {
    pub(super) cgroup: Cgroup,
    /// Two samples of a thread are never this far apart while it stays.
    longest_gap: u64,
    all: FxHashMap<Thread, Member>,
    last_roll_call: u64,
}

impl Members {
    pub(super) fn new(cgroup: Cgroup, period: u64) -> Self {
        Self {
            cgroup,
            longest_gap: 2 * period,
            all: FxHashMap::default(),
            last_roll_call: Clock::Monotonic.now(),
        }
    }

    pub(super) fn watch(&mut self, threads: &[Thread]) {
        (self.all).extend(threads.iter().map(|&it| (it, Member::default())));
    }

    /// Call it ahead of delivering the record.
    pub(super) fn follow(&mut self, record: &Record, time: u64, sink: Sink) -> Result<()> {
        match record {
            Record::Sample(sample) => return self.sampled(sample, time, sink),
            Record::Fork(task) => {
                self.enter(task.parent, None, time, sink)?;
                self.watch(&[task.thread]);
            }
            Record::Comm(comm) if comm.exec => {
                self.all.retain(|thread, _| thread.pid != comm.thread.pid);
                self.watch(&[comm.thread]);
            }
            Record::Comm(comm) => self.enter(comm.thread, None, time, sink)?,
            Record::Mmap(mmap) => self.enter(mmap.thread, None, time, sink)?,
            Record::Exit(task) => _ = self.all.remove(&task.thread),
            _ => {}
        }
        Ok(())
    }

    fn sampled(&mut self, sample: &Sample, time: u64, sink: Sink) -> Result<()> {
        let Some((thread, interval)) = sample.thread().zip(sample.interval()) else {
            return Ok(());
        };
        let until = self.all.get(&thread).and_then(|it| it.sampled_until);
        if until.is_some_and(|until| interval.start > until + self.longest_gap) {
            // It has been away, and may be another program by now.
            self.leave(|it, _| it.pid == thread.pid, time, sink)?;
        }
        self.enter(thread, Some(sample), time, sink)?;
        self.all.entry(thread).or_default().sampled_until = Some(interval.end);
        Ok(())
    }

    fn enter(
        &mut self,
        thread: Thread,
        sample: Option<&Sample>,
        time: u64,
        sink: Sink,
    ) -> Result<()> {
        if self.all.contains_key(&thread) {
            return Ok(());
        }
        self.watch(&[thread]);
        // What it has gone on to do outside is not ours to record.
        match cgroup::holds(&self.cgroup.path, thread.tid) || sample.is_some_and(is_current) {
            true => sink(Delivery::Entered(thread, time)),
            false => Ok(()),
        }
    }

    fn leave(
        &mut self,
        has_left: impl Fn(&Thread, &Member) -> bool,
        time: u64,
        sink: Sink,
    ) -> Result<()> {
        let mut left = self.all.extract_if(|thread, it| has_left(thread, it));
        left.try_for_each(|(thread, _)| sink(Delivery::Left(thread, time)))
    }

    /// All that is older than `horizon` has been delivered.
    pub(super) fn call_the_roll_if_due(&mut self, horizon: u64, sink: Sink) -> Result<()> {
        if Clock::Monotonic.now() < self.last_roll_call + ROLL_CALL_INTERVAL {
            return Ok(());
        }
        self.call_the_roll();
        self.dismiss(horizon.saturating_sub(LAST_SAMPLE_DELAY), horizon, sink)
    }

    pub(super) fn call_the_roll(&mut self) {
        self.last_roll_call = Clock::Monotonic.now();
        let present = self.cgroup.tids();
        for (thread, member) in &mut self.all {
            // One that moves between two of its cgroups can be missed in the list.
            let is_present = present.contains(&thread.tid)
                || member.absent_since.is_none() && cgroup::holds(&self.cgroup.path, thread.tid);
            let since = member.absent_since.unwrap_or(self.last_roll_call);
            member.absent_since = (!is_present).then_some(since);
        }
    }

    /// Ends, at `time`, those that have been absent since before `absent_by`.
    pub(super) fn dismiss(&mut self, absent_by: u64, time: u64, sink: Sink) -> Result<()> {
        let has_left = |_: &Thread, it: &Member| it.absent_since.is_some_and(|at| at <= absent_by);
        self.leave(has_left, time, sink)
    }
}

/// Whether the thread still has the program of this sample. An `exec` moves both code and stack.
fn is_current(sample: &Sample) -> bool {
    let find = || {
        let registers = sample.user_registers()?;
        let maps = fs::read(format!("/proc/{}/maps", sample.thread()?.tid)).ok()?;
        let (ip, sp) = (Arch::HOST.perf_ip(), Arch::HOST.perf_sp());
        let region = |address| regions(&maps).find(|it| it.range.contains(&address));
        Some(region(registers.get(ip)?)?.executable && region(registers.get(sp)?)?.writable)
    };
    find() == Some(true)
}

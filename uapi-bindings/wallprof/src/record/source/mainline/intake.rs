//! Copies out of the rings what the threads' histories are made from.
//!
//! Each CPU has two rings. The small records that all time is worked out from have one to
//! themselves, so a flood of stacks can cost stacks and nothing else.

use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use perfclock::record::{Origin, ParseError, RawRecord, RecordBuf, Thread};
use perfclock::wallclock::{State, Waker};
use perfclock::{Clock, Parser, Record, Sample};
use rustc_hash::FxHashMap;

use super::look::Look;
use super::roster::RollCall;
use super::stack::Stack;
use super::tracepoints::{Tracepoints, field};
use super::wakers::Cpu;
use crate::record::expiries::Expiries;
use crate::record::source::drain::{Batch, Intake};

pub(super) enum Item {
    /// With the number of its ring.
    SideBand(usize, RecordBuf),
    /// This and the next have their CPU.
    Switch(Thread, u32, Direction, Option<Box<RecordBuf>>),
    /// A sample of a running thread.
    Tick(Thread, u32, Box<Stack>),
    /// A thread is about to leave its CPU.
    Parting(Thread, Box<Parting>),
    /// The woken thread, by its id in the first PID namespace.
    Waking(u32, Waker),
    Look(Thread, Box<Look>),
    RollCall(Box<RollCall>),
    /// A thread, or its whole process, is now in this cgroup.
    Move(u32, String),
    /// How far `CLOCK_REALTIME` is ahead of `CLOCK_MONOTONIC` from now on.
    Realtime(u64),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    In,
    Preempted,
    Blocked,
}

#[derive(Default)]
pub(super) struct Parting {
    pub(super) stack: Stack,
    /// With tracepoints: the thread's id in the first PID namespace, and its state.
    pub(super) traced: Option<(u32, State)>,
}

pub(super) struct Sorter {
    pub(super) expiries: Expiries,
    /// Whether to end a round at each expiry, for the sake of a look at the threads that wait then.
    pub(super) follows_expiries: bool,
    pub(super) keeps_switches: bool,
    pub(super) tracepoints: Option<Tracepoints>,
    /// For the first rings, one for each of `cpus`, and for the rest.
    pub(super) parsers: [Parser; 2],
    pub(super) cpus: Vec<Cpu>,
    /// By thread and by the next expiry. No earlier wait can last until that expiry.
    pub(super) partings: FxHashMap<(Thread, u64), (u64, Box<Parting>)>,
    pub(super) clock_steps: TimerFd,
}

/// A timer that never expires, and becomes readable when the time of day is set.
pub(super) fn watch_clock() -> Result<TimerFd> {
    let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
    let timer = TimerFd::new(ClockId::CLOCK_REALTIME, flags)?;
    let flags = TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
    timer.set(Expiration::OneShot(TimeSpec::new(1 << 33, 0)), flags)?;
    Ok(timer)
}

/// Of a few tries, the one in which this thread was least disturbed.
pub(super) fn realtime_offset() -> u64 {
    let read = |_| {
        let [before, real, after] =
            [Clock::Monotonic, Clock::Realtime, Clock::Monotonic].map(Clock::now);
        (after - before, real.wrapping_sub(before.midpoint(after)))
    };
    (0..3).map(read).min().unwrap_or_default().1
}

impl Intake for Sorter {
    type Item = Item;

    fn is_vital(&self, ring: usize) -> bool {
        ring < self.cpus.len()
    }

    fn patience(&self) -> Duration {
        const USUAL: u64 = 50_000_000;
        const LEAST: u64 = 500_000;
        let now = Clock::Monotonic.now();
        let next = self.expiries.time(self.expiries.next(now + LEAST)) - now;
        Duration::from_nanos(if self.follows_expiries {
            next.min(USUAL)
        } else {
            USUAL
        })
    }

    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        Some(self.clock_steps.as_fd())
    }

    fn take(
        &mut self,
        ring: usize,
        record: RawRecord,
        origin: &Origin,
        batch: &mut Batch<Item>,
    ) -> Result<(), ParseError> {
        let (thread, time) = origin
            .thread
            .zip(origin.time)
            .ok_or(ParseError::Truncated)?;
        let (has_stacks, cpu) = (!self.is_vital(ring), origin.cpu.unwrap_or(0));
        // Events on whole CPUs also see the idle task, other PID namespaces and the reaped.
        let is_nobodys = [0, u32::MAX].contains(&thread.pid) || thread.tid == u32::MAX;
        match self.parsers[usize::from(has_stacks)].parse(record)? {
            Record::Sample(_) if has_stacks && is_nobodys => {}
            Record::Switch(_) | Record::Comm(_) | Record::Mmap(_) | Record::Exit(_)
                if is_nobodys => {}
            Record::Fork(task) if task.thread.pid == 0 => {}
            // A clock's period is in nanoseconds.
            Record::Sample(sample) if has_stacks && sample.period() != Some(1) => {
                let mut stack = Box::<Stack>::default();
                stack.fill(&sample);
                let bytes = stack.bytes.len();
                batch.push(time, Item::Tick(thread, cpu, stack), bytes);
            }
            Record::Sample(sample) if has_stacks => self.part(thread, time, &sample),
            Record::Sample(sample) => {
                let traced = self.tracepoints.as_ref().zip(sample.raw());
                let cpu = &mut self.cpus[ring];
                if let Some((tid, path)) = traced.and_then(|(all, it)| all.as_move(it)) {
                    path.into_iter()
                        .for_each(|it| batch.push(time, Item::Move(tid, it), 0));
                } else if let Some((tid, waker)) =
                    traced.and_then(|(all, it)| cpu.follow(all, thread, it))
                {
                    batch.push(time, Item::Waking(tid, waker), 0);
                }
            }
            Record::Switch(switch) => {
                let direction = match (switch.out, switch.preempted) {
                    (false, _) => Direction::In,
                    (true, true) => Direction::Preempted,
                    (true, false) => Direction::Blocked,
                };
                let record = self.keeps_switches.then(|| Box::new(record.to_buf()));
                batch.push(time, Item::Switch(thread, cpu, direction, record), 0);
            }
            _ if has_stacks => {}
            Record::Throttle(_) | Record::Unthrottle(_) => {}
            parsed => {
                if let Record::Lost(_) = parsed {
                    self.cpus[ring] = Cpu::default();
                }
                batch.push(
                    time,
                    Item::SideBand(ring, record.to_buf()),
                    record.bytes().len(),
                );
            }
        }
        Ok(())
    }

    fn end_round(&mut self, batch: &mut Batch<Item>) {
        for ((thread, _), (time, parting)) in self.partings.drain() {
            let bytes = parting.stack.bytes.capacity();
            batch.push(time, Item::Parting(thread, parting), bytes);
        }
        // nix takes the `ECANCELED` of a step for an expiry.
        if self.clock_steps.wait().is_ok() {
            batch.push(batch.began, Item::Realtime(realtime_offset()), 0);
        }
    }
}

impl Sorter {
    fn part(&mut self, thread: Thread, time: u64, sample: &Sample) {
        let (latest, parting) = match self.partings.entry((thread, self.expiries.next(time))) {
            Entry::Occupied(entry) if entry.get().0 > time => return,
            entry => entry.or_default(),
        };
        *latest = time;
        parting.stack.fill(sample);
        parting.traced = self.tracepoints.as_ref().and_then(|tracepoints| {
            let [tid, state] = tracepoints
                .switch
                .offsets
                .map(|at| field(sample.raw()?, at));
            // Above the states that `ps` shows is the mark of a preemption.
            let state = match state? {
                0 | 0x100.. => State::Runnable,
                2 => State::Dsleep,
                _ => State::Sleep,
            };
            Some((tid?, state))
        });
    }
}

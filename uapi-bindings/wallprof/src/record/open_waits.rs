//! Keeps most of a long wait whose last sample is lost.
//!
//! A wait that has been reported in part gets a sample once its thread runs again. So until a ring
//! overflowed, a thread with no such sample was still at the same stack.

use std::ops::Range;

use perfclock::Sample;
use perfclock::record::Thread;
use perfclock::wallclock::{Interval, State};
use rustc_hash::FxHashMap;

use super::expiries::Expiries;
use super::retimed::Retimed;

/// The latest sample of a wait that goes on.
struct Piece {
    sample: Retimed,
    end: u64,
}

struct Overflow {
    times: Range<u64>,
    /// Since then some thread or other has been waiting for a CPU. So one that has not run may
    /// have been woken as early as that.
    queued_since: u64,
}

pub(super) struct OpenWaits {
    expiries: Expiries,
    pieces: FxHashMap<Thread, Piece>,
    overflows: Vec<Overflow>,
    /// The latest time throughout which threads waited for a CPU.
    queue: Range<u64>,
    /// When the kernel last summed waits up, and so let them end without a sample.
    last_merged: u64,
}

impl OpenWaits {
    pub(super) fn new(expiries: Expiries) -> Self {
        Self {
            expiries,
            pieces: FxHashMap::default(),
            overflows: Vec::new(),
            queue: 0..0,
            last_merged: 0,
        }
    }

    pub(super) fn overflow(&mut self, times: Range<u64>) {
        let queued_since = match self.is_queue_unbroken(times.start) {
            true => self.queue.start.min(times.start),
            false => times.start,
        };
        match self.overflows.last_mut() {
            Some(last) if times.start <= last.times.end => {
                last.times.end = last.times.end.max(times.end);
                last.queued_since = last.queued_since.min(queued_since);
            }
            _ => self.overflows.push(Overflow {
                times,
                queued_since,
            }),
        }
    }

    /// Expiries are at most two periods apart.
    fn is_queue_unbroken(&self, until: u64) -> bool {
        until <= self.queue.end + 2 * self.expiries.period
    }

    /// Returns a sample for what is missing before this one, if anything is.
    pub(super) fn sampled(&mut self, sample: &Sample, interval: &Interval) -> Option<Vec<u8>> {
        if interval.merged {
            self.last_merged = sample.time()?;
        } else if interval.state == State::Runnable {
            self.queued(interval.start..interval.end);
        }
        let is_open = interval.ongoing && interval.state != State::Runnable;
        if !is_open && self.pieces.is_empty() {
            return None;
        }
        let thread = sample.thread()?;
        let before = if is_open {
            let piece = Piece {
                sample: Retimed::copy(sample)?,
                end: interval.end,
            };
            self.pieces.insert(thread, piece)
        } else {
            self.pieces.remove(&thread)
        };
        let goes_on = (interval.wait).is_some_and(|it| it.begin < interval.start);
        self.extend(before?, interval.start, sample.time()?, goes_on)
    }

    fn queued(&mut self, times: Range<u64>) {
        let start = match self.is_queue_unbroken(times.start) {
            true => self.queue.start.min(times.start),
            false => times.start,
        };
        self.queue = start..self.queue.end.max(times.end);
        let overflows = self.overflows.iter_mut().rev();
        for overflow in overflows.take_while(|it| it.times.start > times.start) {
            overflow.queued_since = overflow.queued_since.min(times.start);
        }
    }

    /// The same for a thread that has exited.
    pub(super) fn exited(&mut self, thread: Thread, time: u64) -> Option<Vec<u8>> {
        let piece = self.pieces.remove(&thread)?;
        self.extend(piece, time, time, false)
    }

    /// And for all those of a process that gets another program, or with `None` for all at the end.
    pub(super) fn close(
        &mut self,
        pid: Option<u32>,
        time: u64,
        goes_on: impl Fn(Thread) -> bool,
    ) -> Vec<Vec<u8>> {
        if self.overflows.is_empty() && pid.is_some() {
            return Vec::new();
        }
        let is_over = |thread: &Thread, _: &mut Piece| pid.is_none_or(|pid| pid == thread.pid);
        let mut pieces = Vec::from_iter(self.pieces.extract_if(is_over));
        pieces.retain(|(_, piece)| self.overflow_after(piece).is_some());
        let extend = |(thread, piece)| self.extend(piece, time, time, goes_on(thread));
        pieces.into_iter().filter_map(extend).collect()
    }

    fn overflow_after(&self, piece: &Piece) -> Option<&Overflow> {
        let over = (self.overflows).partition_point(|it| it.times.end <= piece.end);
        (self.overflows.get(over)).filter(|_| self.last_merged < piece.end)
    }

    /// Turns a piece into the next one, which ends by `limit` and is written at `time`.
    fn extend(&self, piece: Piece, limit: u64, time: u64, goes_on: bool) -> Option<Vec<u8>> {
        let end = self.overflow_after(&piece)?.queued_since.min(limit);
        let expiries = self.expiries.within(piece.end..end);
        if expiries.is_empty() {
            return None;
        }
        let mut next = piece.sample;
        next.cover(
            piece.end..end,
            expiries.start,
            self.expiries.weight(&expiries),
        );
        next.write_at(time);
        if !goes_on {
            next.end_the_wait();
        }
        Some(next.record)
    }
}

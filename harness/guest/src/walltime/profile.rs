//! What a recording holds, and the claims that checks make about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Gap, MS, Slice, Span, State};
use crate::prelude::*;

pub(crate) struct Profile {
    pub(crate) period: u64,
    /// From the first ENABLE to the last DISABLE.
    pub(crate) window: Span,
    pub(crate) slices: Vec<Slice>,
    /// The time of each thread's FORK record.
    pub(crate) forks: BTreeMap<i32, u64>,
    /// The time of each thread's EXIT record.
    pub(crate) exits: BTreeMap<i32, u64>,
    /// The events' own count.
    pub(crate) count: u64,
    /// Records lost according to `read`.
    pub(crate) lost: u64,
    /// Records lost according to LOST records.
    pub(crate) announced_lost: u64,
}

/// A stretch of time that a workload is known to spend wholly in one state.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    pub(crate) name: &'static str,
    pub(crate) state: State,
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Phase {
    fn overlaps(&self, slice: &Slice) -> bool {
        slice.start < self.end && self.start < slice.end
    }
}

impl Profile {
    pub(crate) fn of(&self, tid: i32) -> impl Iterator<Item = &Slice> {
        self.slices.iter().filter(move |slice| slice.tid == tid)
    }

    /// All but the running time that the timer was held back for, which has no stack. On a slow
    /// kernel, that happens whenever two expiries lie close together.
    pub(crate) fn seen(&self) -> impl Iterator<Item = &Slice> {
        let missed = |slice: &Slice| (slice.state, slice.gap) == (State::Running, Some(Gap::Shed));
        self.slices.iter().filter(move |slice| !missed(slice))
    }

    pub(crate) fn tids(&self) -> BTreeSet<i32> {
        self.slices.iter().map(|slice| slice.tid).collect()
    }

    pub(crate) fn weight(&self, selected: impl Fn(&Slice) -> bool) -> u64 {
        self.slices
            .iter()
            .filter(|slice| selected(slice))
            .map(|slice| slice.weight)
            .sum()
    }

    pub(crate) fn total(&self, tid: i32) -> u64 {
        self.weight(|slice| slice.tid == tid)
    }

    pub(crate) fn time_in(&self, tid: i32, state: State) -> u64 {
        self.weight(|slice| slice.tid == tid && slice.state == state)
    }

    /// How far chance can take the weight of a state that fills `share` of the window.
    ///
    /// This is five standard deviations for expiries placed at random; a grid does better.
    pub(crate) fn sampling_error(&self, share: f64) -> u64 {
        let expiries = (self.window.length().end() / self.period) as f64;
        (5.0 * (expiries * share * (1.0 - share)).sqrt()).ceil() as u64 * self.period
    }

    pub(crate) fn expect_total(&self, tid: i32, span: Span) -> Outcome {
        expect_in!(
            self.total(tid),
            span.weight(self.period),
            "nanoseconds charged to thread {tid}"
        );
        Ok(())
    }

    pub(crate) fn expect_whole_window(&self, tid: i32) -> Outcome {
        self.expect_total(tid, self.window)
    }

    /// Nothing is missing between a thread's first sample and its last.
    ///
    /// Stretches that hold no expiry get no sample, and expiries are less than two periods apart.
    pub(crate) fn expect_no_gaps(&self) -> Outcome {
        for (first, second) in self.neighbours() {
            expect_in!(
                second.start - first.end,
                ..2 * self.period,
                "nanoseconds between {first} and {second}"
            );
        }
        Ok(())
    }

    /// Each sample with the same thread's next one.
    fn neighbours(&self) -> Vec<(&Slice, &Slice)> {
        let mut slices: Vec<_> = self.slices.iter().collect();
        slices.sort_by_key(|slice| (slice.tid, slice.start, slice.end));
        let pairs = slices.windows(2).map(|pair| (pair[0], pair[1]));
        pairs
            .filter(|(first, second)| first.tid == second.tid)
            .collect()
    }

    /// Samples of another state do not cover any of `phase`.
    pub(crate) fn expect_no_other_state(&self, tid: i32, phase: Phase) -> Outcome {
        for slice in self.of(tid).filter(|slice| phase.overlaps(slice)) {
            // A kernel thread can take the CPU from a running thread for a moment.
            let preempted = (phase.state, slice.state) == (State::Running, State::Runnable)
                && slice.end - slice.start < MS;
            expect!(
                slice.state == phase.state || preempted,
                "expected {} during {}, observed {slice}",
                phase.state,
                phase.name
            );
        }
        Ok(())
    }

    /// All of `phase` is there, in the right state.
    pub(crate) fn expect_phase(&self, tid: i32, phase: Phase) -> Outcome {
        self.expect_no_other_state(tid, phase)?;
        let weight = self.weight(|slice| {
            slice.tid == tid && slice.state == phase.state && phase.overlaps(slice)
        });
        let least = phase.end - phase.start - 2 * self.period;
        expect_in!(
            weight,
            least..,
            "nanoseconds of {} during {}",
            phase.state,
            phase.name
        );
        Ok(())
    }

    /// Each sample weighs what its interval holds, and no time is charged twice.
    pub(crate) fn expect_sound_samples(&self) -> Outcome {
        for slice in &self.slices {
            let ends_a_wait =
                slice.first_expiry.is_some() && slice.state >= State::Sleep && !slice.ongoing;
            expect!(
                slice.start < slice.end || ends_a_wait && slice.start == slice.end,
                "expected {slice} to have a length"
            );
            expect!(
                slice.waker.is_none() || ends_a_wait,
                "expected {slice} to have no waker"
            );
            expect!(
                slice.end <= slice.time,
                "expected {slice} to end by its TIME, {}",
                slice.time
            );
            let length = slice.end - slice.start;
            let least = if ends_a_wait { 0 } else { self.period };
            let possible =
                length.saturating_sub(2 * self.period).max(least)..=length + 2 * self.period;
            expect_in!(slice.weight, possible, "weight of {slice}");
            expect_eq!(
                slice.weight % self.period,
                0,
                "weight of {slice}, modulo the period"
            );
            if let Some(&exit) = self.exits.get(&slice.tid) {
                expect!(
                    slice.time <= exit,
                    "expected no sample after EXIT at {exit}, but got {slice}"
                );
            }
        }
        for (first, second) in self.neighbours() {
            expect!(
                first.end <= second.start,
                "expected no time to be charged twice, but {first} overlaps {second}"
            );
        }
        Ok(())
    }

    pub(super) fn expect_nothing_outside_the_window(&self) -> Outcome {
        let window = self.window.start.earliest..=self.window.end.latest;
        for slice in &self.slices {
            expect_in!(
                slice.start,
                window.clone(),
                "start of {slice}, against the time from ENABLE to DISABLE"
            );
            expect_in!(
                slice.time,
                window.clone(),
                "TIME of {slice}, against the time from ENABLE to DISABLE"
            );
        }
        Ok(())
    }
}

/// The first threads' time by state, for a failure report.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, end) = (self.window.start.range(), self.window.end.range());
        writeln!(f, "enabled at {start:?}, disabled at {end:?}")?;
        write!(
            f,
            "period {}, count {}, {} samples, {} lost",
            self.period,
            self.count,
            self.slices.len(),
            self.lost
        )?;
        for tid in self.tids().into_iter().take(8) {
            write!(f, "\nthread {tid}:")?;
            for state in State::ALL {
                write!(f, " {state} {}", self.time_in(tid, state))?;
            }
        }
        Ok(())
    }
}

//! A copy of a sample, for another stretch of time at the same stack.

use std::ops::Range;

use perfclock::Sample;
use perfclock::sys::bindings as abi;

/// Where our samples have these fields.
const TIME: usize = 32;
const PERIOD: usize = 48;

pub(super) struct Retimed {
    pub(super) record: Vec<u8>,
    /// Where its raw data begins.
    raw: usize,
}

impl Retimed {
    pub(super) fn copy(sample: &Sample) -> Option<Self> {
        let record = sample.record().bytes();
        let raw = sample.raw()?.as_ptr().addr() - record.as_ptr().addr();
        Some(Self {
            record: record.into(),
            raw,
        })
    }

    fn word(&self, at: usize) -> u64 {
        u64::from_le_bytes(*self.record[at..].first_chunk().expect("it has been parsed"))
    }

    fn set(&mut self, at: usize, value: u64) {
        self.record[at..at + 8].copy_from_slice(&value.to_le_bytes());
    }

    pub(super) fn cover(&mut self, interval: Range<u64>, first_expiry: u64, weight: u64) {
        // The state and the flags come first. The interval follows, and then the first expiry.
        self.set(PERIOD, weight);
        self.set(self.raw + 4, interval.start);
        self.set(self.raw + 12, interval.end);
        if self.word(self.raw - 4) as u32 >= 28 {
            self.set(self.raw + 20, first_expiry);
        }
    }

    pub(super) fn write_at(&mut self, time: u64) {
        let clock = self.record.len() - 8;
        self.set(
            clock,
            self.word(clock)
                .wrapping_add(time)
                .wrapping_sub(self.word(TIME)),
        );
        self.set(TIME, time);
    }

    pub(super) fn end_the_wait(&mut self) {
        self.record[self.raw + 2] &= !(abi::PERF_WALLCLOCK_FLAG_ONGOING as u8);
    }
}

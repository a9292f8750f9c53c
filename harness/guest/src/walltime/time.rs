//! Time in nanoseconds of `CLOCK_MONOTONIC`: passing it, and bracketing what happens in it.

use std::arch::asm;
use std::ops::RangeInclusive;
use std::time::Duration;

use perfclock::Clock;

pub(crate) const US: u64 = 1_000;
pub(crate) const MS: u64 = 1_000 * US;
pub(crate) const SECOND: u64 = 1_000 * MS;

pub(crate) fn now() -> u64 {
    Clock::Monotonic.now()
}

pub(crate) fn sleep(length: u64) {
    std::thread::sleep(Duration::from_nanos(length));
}

pub(crate) fn sleep_until(deadline: u64) {
    sleep(deadline.saturating_sub(now()));
}

/// Asks every `step` nanoseconds. Only time asleep counts, so a busy host cannot use the patience up.
pub(crate) fn await_that(
    what: &str,
    step: u64,
    mut holds: impl FnMut() -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    const PATIENCE: u64 = 60 * SECOND;
    for _ in 0..PATIENCE / step {
        if holds()? {
            return Ok(());
        }
        sleep(step);
    }
    anyhow::bail!("it never happened that {what}")
}

/// A distribution's kernel is still testing its ciphers when init starts.
pub(crate) fn await_idle_kernel() -> anyhow::Result<()> {
    await_that("only this thread was runnable", 10 * MS, || {
        Ok(std::fs::read_to_string("/proc/loadavg")?.contains(" 1/"))
    })
}

pub(crate) fn spin(length: u64) {
    spin_until(now() + length);
}

/// Virtual time counts a `nop` but QEMU emits no code for it, so a virtual second of these is cheap.
pub(crate) fn spin_until(deadline: u64) {
    while now() < deadline {
        for _ in 0..100 {
            // SAFETY: these instructions do nothing.
            unsafe {
                asm!(
                    ".rept 400",
                    "nop",
                    ".endr",
                    options(nomem, nostack, preserves_flags)
                )
            }
        }
    }
}

/// An instant known only to lie between two clock readings. A stalled host widens it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) earliest: u64,
    pub(crate) latest: u64,
}

impl Moment {
    pub(crate) fn at(time: u64) -> Self {
        Self {
            earliest: time,
            latest: time,
        }
    }

    /// Some time from `earliest` up to the present.
    pub(crate) fn since(earliest: u64) -> Self {
        Self {
            earliest,
            latest: now(),
        }
    }

    pub(crate) fn range(self) -> RangeInclusive<u64> {
        self.earliest..=self.latest
    }

    pub(crate) fn until(self, end: Self) -> Span {
        Span { start: self, end }
    }
}

/// Runs `action`, and brackets the instant at which it took effect.
pub(crate) fn timed<T, E>(action: impl FnOnce() -> Result<T, E>) -> Result<(T, Moment), E> {
    let earliest = now();
    Ok((action()?, Moment::since(earliest)))
}

/// The time between two moments.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) start: Moment,
    pub(crate) end: Moment,
}

impl Span {
    /// Every length that it can have had.
    pub(crate) fn length(self) -> RangeInclusive<u64> {
        self.end.earliest.saturating_sub(self.start.latest)..=self.end.latest - self.start.earliest
    }

    /// Every weight that samples can give it: the ABI promises an error under two periods.
    pub(crate) fn weight(self, period: u64) -> RangeInclusive<u64> {
        let length = self.length();
        length.start().saturating_sub(2 * period)..=length.end() + 2 * period
    }
}

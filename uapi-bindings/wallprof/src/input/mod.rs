//! Our recordings and stock perf's, as one stream of records in time order.
//!
//! A kind of file is a module with an `open` that returns its [`Contents`].

mod ahead;
mod own;
mod source;
mod stock;
#[cfg(test)]
mod tests;
mod view;

use std::mem::take;
use std::ops::Range;

use anyhow::{Context, Result};
use perfclock::record::Thread;
use perfclock::wallclock::State;
use perfclock::{Attr, Record, Sample};

use crate::format::{Settings, Summary, loss_warning};
use crate::symbols::Recorded;
pub(crate) use source::Source;

/// One of the kernel's records. Times are CLOCK_MONOTONIC nanoseconds.
pub(crate) struct Entry<'a> {
    pub(crate) thread: Thread,
    /// Zero for what existed before the recording.
    pub(crate) time: u64,
    pub(crate) record: Record<'a>,
    /// Every sample has one, and no other record.
    pub(crate) charge: Option<Charge>,
}

/// The time that a sample stands for.
pub(crate) struct Charge {
    /// Stock perf records states only when asked.
    pub(crate) state: Option<State>,
    /// All weights together fit in a `u64`.
    pub(crate) weight: u64,
    pub(crate) interval: Range<u64>,
    /// CLOCK_REALTIME when the sample was taken.
    pub(crate) realtime: Option<u64>,
    /// The first expiry times the period, if wakers were recorded.
    pub(crate) position: Option<u64>,
}

/// In nanoseconds.
fn period(attr: &Attr) -> u64 {
    match attr.period_or_frequency().max(1) {
        hertz if attr.raw().freq() == 1 => (1_000_000_000 / hertz).max(1),
        period => period,
    }
}

fn position(sample: &Sample, period: u64) -> Option<u64> {
    Some(sample.interval()?.first_expiry?.saturating_mul(period))
}

trait Records {
    /// The entry borrows from `buffer`.
    fn next<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<Option<Entry<'a>>>;
}

struct Contents {
    settings: Settings,
    summary: Summary,
    vdso: Vec<u8>,
    /// What the file lacks, and the remedy.
    warnings: Vec<String>,
    records: Box<dyn Records>,
}

pub(crate) struct Recording {
    pub(crate) settings: Settings,
    pub(crate) summary: Summary,
    source: Source,
    vdso: Vec<u8>,
    warnings: Vec<String>,
    records: Box<dyn Records>,
    weight: u64,
    /// What the LOST records say, and the total that stock perf appends.
    lost: [u64; 2],
}

impl Recording {
    fn new(source: Source, contents: Contents) -> Self {
        Self {
            settings: contents.settings,
            summary: contents.summary,
            source,
            vdso: contents.vdso,
            warnings: contents.warnings,
            records: contents.records,
            weight: 0,
            lost: [0; 2],
        }
    }

    /// Hands over what turning addresses into names takes.
    pub(crate) fn take_recorded(&mut self) -> Recorded {
        Recorded {
            stack_size: self.settings.stack_size,
            vdso: take(&mut self.vdso),
            kernel_symbols: take(&mut self.summary.kernel_symbols),
            jit: take(&mut self.summary.jit),
            fingerprints: take(&mut self.summary.fingerprints),
            kept: Some((take(&mut self.summary.binaries), self.source.file())),
            ended: self.source.modified(),
            ..Recorded::new(self.settings.arch)
        }
    }

    /// `buffer` must be the same one each time.
    pub(crate) fn next_entry<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<Option<Entry<'a>>> {
        let next = self.records.next(buffer);
        let entry = next.with_context(|| self.source.name())?;
        if let Some(entry) = &entry {
            self.count(entry).with_context(|| self.source.name())?;
        }
        Ok(entry)
    }

    fn count(&mut self, entry: &Entry) -> Result<()> {
        match entry.record {
            Record::Lost(lost) => self.lost[0] = self.lost[0].saturating_add(lost.count),
            Record::LostSamples(count) => self.lost[1] = self.lost[1].saturating_add(count),
            _ => {}
        }
        let weight = entry.charge.as_ref().map_or(0, |charge| charge.weight);
        let sum = self.weight.checked_add(weight);
        self.weight = sum.context("a sample is corrupt: its weight is impossible")?;
        Ok(())
    }

    /// After the last entry, whatever makes the recording less than whole.
    ///
    /// `excused` of the lost records do not matter to the caller, nor do the threads that are not `shown`.
    pub(crate) fn gaps(
        &self,
        excused: u64,
        shown: impl Fn(u32) -> bool,
    ) -> impl Iterator<Item = String> {
        // Where the recorder could not count the time, the records are all that there is to count.
        let lost = self.lost[0].max(self.lost[1]).max(self.summary.lost);
        let is_uncounted = lost > excused && self.summary.overflowed == 0;
        let loss = is_uncounted.then(|| loss_warning(lost - excused));
        let coarse = self.settings.coarse_states.then(|| COARSE.to_owned());
        let named = |warning| format!("{} {warning}", self.source.name());
        let general = Vec::from_iter(self.warnings.iter().chain(&coarse).map(named));
        general
            .into_iter()
            .chain(loss)
            .chain(self.summary.gaps(shown))
    }
}

const COARSE: &str = "counts waits for a disk, and for a CPU after a wake-up, as sleep; telling them \
                      apart takes root with tracefs, or the series";

//! For `--keep`: the last seconds of records, in memory.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result};
use perfclock::record::RawRecord;
use perfclock::sys::bindings as abi;
use perfclock::{Parser, Record, Sample};
use rustc_hash::FxHashMap;

use super::expiries::Expiries;
use super::identity::Identity;
use super::past::Past;
use super::relevant::Relevant;
use super::retimed::Retimed;
use crate::format::{Bundle, Bundler};

/// Past so many bytes, fewer seconds are kept than were asked for.
pub(super) const MEMORY: usize = 256 << 20;

const OF_PROCESSES: [u32; 5] = [
    abi::PERF_RECORD_COMM,
    abi::PERF_RECORD_FORK,
    abi::PERF_RECORD_EXIT,
    abi::PERF_RECORD_MMAP,
    abi::PERF_RECORD_MMAP2,
];

/// About a second of records, which are dropped together.
struct Stretch {
    all: Bundle,
    /// Those that say what processes there are, once more.
    of_processes: Box<[u8]>,
    /// The time of the last.
    until: u64,
}

impl Stretch {
    fn size(&self) -> usize {
        self.all.size() + self.of_processes.len()
    }

    fn follow(&self, parser: &Parser, mut take: impl FnMut(&Record, RawRecord, u64)) -> Result<()> {
        let mut rest = &self.of_processes[..];
        while !rest.is_empty() {
            let (raw, after) = RawRecord::split(rest)?;
            take(
                &parser.parse(raw)?,
                raw,
                parser.origin(raw)?.time.unwrap_or(0),
            );
            rest = after;
        }
        Ok(())
    }
}

/// The stretch that is being filled.
struct Filling {
    all: Bundler,
    of_processes: Vec<u8>,
    until: u64,
}

impl Filling {
    fn seal(&mut self) -> Result<Stretch> {
        let of_processes = self.of_processes[..].into();
        self.of_processes.clear();
        Ok(Stretch {
            all: self.all.seal()?,
            of_processes,
            until: std::mem::take(&mut self.until),
        })
    }
}

pub(super) struct Window {
    length: u64,
    expiries: Expiries,
    parser: Parser,
    past: Past,
    /// The time of the last record that has been dropped.
    dropped_until: u64,
    sealed: VecDeque<Stretch>,
    open: Filling,
}

/// The window as it is at one moment.
pub(super) struct View<'a> {
    window: &'a Window,
    past: Past,
    pub(super) since: u64,
    pub(super) end: u64,
    /// Whether [`MEMORY`] has made it shorter.
    pub(super) is_cut: bool,
}

impl Window {
    pub(super) fn new(length: Duration, expiries: Expiries, parser: Parser) -> Result<Self> {
        Ok(Self {
            length: length.as_nanos().try_into().unwrap_or(u64::MAX),
            expiries,
            parser,
            past: Past::default(),
            dropped_until: 0,
            sealed: VecDeque::new(),
            open: Filling {
                all: Bundler::new()?,
                of_processes: Vec::new(),
                until: 0,
            },
        })
    }

    pub(super) fn add(&mut self, record: &[u8]) -> Result<()> {
        let raw = RawRecord::new(record)?;
        self.open.until = self
            .open
            .until
            .max(self.parser.origin(raw)?.time.unwrap_or(0));
        if OF_PROCESSES.contains(&raw.kind()) {
            self.open.of_processes.extend(record);
        }
        Ok(self.open.all.add(record)?)
    }

    /// Begins a new stretch, and drops those that are too old at `now`.
    pub(super) fn advance(&mut self, now: u64) -> Result<()> {
        self.sealed.push_back(self.open.seal()?);
        let (mut size, since) = (
            self.sealed.iter().map(Stretch::size).sum::<usize>(),
            now.saturating_sub(self.length),
        );
        while let Some(oldest) = self
            .sealed
            .front()
            .filter(|it| it.until < since || size > MEMORY)
        {
            oldest.follow(&self.parser, |record, raw, time| {
                self.past.follow(record, raw, time)
            })?;
            (size, self.dropped_until) =
                (size - oldest.size(), self.dropped_until.max(oldest.until));
            self.sealed.pop_front();
        }
        Ok(())
    }

    /// What the kept records can still refer to, right after [`Window::advance`].
    pub(super) fn relevant(&self) -> Result<Relevant> {
        let mut relevant = Relevant {
            since: self.dropped_until,
            pids: self.past.programs().map(|(pid, _)| pid).collect(),
            programs: self
                .past
                .programs()
                .filter_map(|(_, program)| program)
                .collect(),
            older_tids: self.past.tids().collect(),
            files: self.past.files().cloned().collect(),
        };
        for stretch in &self.sealed {
            stretch.follow(&self.parser, |record, _, _| match record {
                Record::Comm(comm) => _ = relevant.pids.insert(comm.thread.pid),
                Record::Fork(task) => _ = relevant.pids.insert(task.thread.pid),
                Record::Mmap(mmap) => {
                    _ = relevant
                        .files
                        .insert((mmap.path.into(), Identity::of(mmap)))
                }
                _ => {}
            })?;
        }
        Ok(relevant)
    }

    /// The seconds before `end`, up to which all has been reported.
    pub(super) fn view(&mut self, end: u64) -> Result<View<'_>> {
        self.advance(end)?;
        let wanted = end.saturating_sub(self.length).max(1);
        let (mut past, since) = (self.past.clone(), wanted.max(self.dropped_until + 1));
        for stretch in &self.sealed {
            stretch.follow(&self.parser, |record, raw, time| {
                if time < since {
                    past.follow(record, raw, time);
                }
            })?;
        }
        Ok(View {
            window: self,
            past,
            since,
            end,
            is_cut: since > wanted,
        })
    }
}

impl View<'_> {
    /// For each process from before the window, where its arguments are noted.
    pub(super) fn older_programs(&self) -> FxHashMap<u32, (u32, u64)> {
        self.past
            .programs()
            .filter_map(|(pid, program)| Some((pid, program?)))
            .collect()
    }

    /// Gives the records of a recording that began at [`View::since`].
    pub(super) fn replay(
        &self,
        mut take: impl FnMut(RawRecord, &Parser) -> Result<()>,
    ) -> Result<()> {
        let parser = &self.window.parser;
        let mut take = |raw: RawRecord| take(raw, parser);
        self.past
            .records()
            .try_for_each(|record| take(RawRecord::new(&record)?))?;
        let mut cut = |raw: RawRecord| {
            if parser.origin(raw)?.time.unwrap_or(0) < self.since {
                return Ok(());
            }
            if raw.kind() != abi::PERF_RECORD_SAMPLE {
                return take(raw);
            }
            let sample = parser.sample(raw)?;
            let interval = sample.interval().context("a sample has no interval")?;
            match self.since {
                since if since <= interval.start => take(raw),
                since if since >= interval.end => Ok(()),
                _ => take(RawRecord::new(
                    &self
                        .latter_part(&sample)
                        .context("a sample has no weight")?,
                )?),
            }
        };
        self.window
            .sealed
            .iter()
            .try_for_each(|stretch| stretch.all.for_each(&mut cut))
    }

    fn latter_part(&self, sample: &Sample) -> Option<Vec<u8>> {
        let (interval, whole, expiries) =
            (sample.interval()?, sample.period()?, self.window.expiries);
        let (part, mut copy) = (self.since..interval.end, Retimed::copy(sample)?);
        let within = expiries.within(part.clone());
        // A sum of several waits has only some of its interval's expiries.
        let all = expiries
            .weight(&expiries.within(interval.start..interval.end))
            .max(1);
        let weight = u128::from(whole) * u128::from(expiries.weight(&within)) / u128::from(all);
        copy.cover(part, within.start, weight as u64);
        Some(copy.record)
    }
}

//! Takes each record to the file or to memory, and notes what goes with it.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use perfclock::record::{RawRecord, Thread};
use perfclock::sys::bindings as abi;
use perfclock::wallclock::Interval;
use perfclock::{Clock, Parser, Record, Sample};

use super::Options;
use super::destination::{self, Destination};
use super::dumps::Dumps;
use super::existing::{self, Existing, Live};
use super::file::{Front, Recording};
use super::kernel::KernelSymbols;
use super::made_up::At;
use super::notes::Notes;
use super::open_waits::OpenWaits;
use super::source::{Delivery, Description};
use super::stale::{self, Verdict};
use super::stopped::Stopped;
use super::window::Window;
use crate::machine;

/// A recorder that is killed loses this much. Writing more often would cost compression.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// So often `--keep` drops the notes on what has left its window.
const TIDY_INTERVAL: Duration = Duration::from_secs(10);

const NO_INTERVAL: &str = "a sample has no interval";

enum Store {
    File(Box<Recording>),
    Memory(Box<Window>),
}

pub(super) struct Output {
    path: PathBuf,
    front: Front,
    store: Store,
    flushed: Instant,
    tidied: Instant,
    parser: Parser,
    existing: Existing,
    dumps: Dumps,
    pub(super) notes: Notes,
    open_waits: OpenWaits,
}

impl Store {
    fn add(&mut self, record: &[u8]) -> Result<()> {
        match self {
            Self::File(recording) => recording.add(record),
            Self::Memory(window) => window.add(record),
        }
    }
}

impl Output {
    /// With `--keep` there is no file yet, but one could be made.
    pub(super) fn create(
        options: &Options,
        source: &Description,
        kernel: Option<Rc<KernelSymbols>>,
    ) -> Result<(Self, Option<Destination>)> {
        let (front, parser) = (
            Front::new(options, source, kernel.as_deref()),
            Parser::new(&source.attr)?,
        );
        let (recording, destination) = front.create(&options.output)?;
        let (store, destination) = match options.keep {
            None => (Store::File(recording.into()), Some(destination)),
            Some(length) => (
                Store::Memory(Window::new(length, options.expiries(), parser.clone())?.into()),
                None,
            ),
        };
        let output = Self {
            path: options.output.clone(),
            front,
            store,
            flushed: Instant::now(),
            tidied: Instant::now(),
            parser,
            existing: Existing::default(),
            dumps: Dumps::new(source),
            notes: Notes::new(options, source, kernel),
            open_waits: OpenWaits::new(options.expiries()),
        };
        Ok((output, destination))
    }

    /// Describes the processes that are sampled from `time` on, and counts them.
    pub(super) fn describe_at_start(&mut self, threads: &[Thread], time: u64) -> Result<usize> {
        self.notes.losses.start = time;
        self.describe(threads, 0)
    }

    /// The same for those that join later.
    pub(super) fn describe(&mut self, threads: &[Thread], time: u64) -> Result<usize> {
        let pids = BTreeSet::from_iter(threads.iter().map(|thread| thread.pid));
        // The descents come first, while a parent has no mappings to hand down.
        for descent in existing::descents(&pids) {
            self.append(RawRecord::new(&At(time).descent(descent))?)?;
        }
        for &pid in &pids {
            self.notes.arguments.started(pid, time);
            self.describe_live(&Live::read(pid), time)?;
        }
        Ok(pids.len())
    }

    fn describe_live(&mut self, live: &Live, time: u64) -> Result<()> {
        let records = self.existing.describe(live, At(time));
        (records.iter()).try_for_each(|record| self.append(RawRecord::new(record)?))
    }

    pub(super) fn take(&mut self, delivery: Delivery) -> Result<()> {
        match delivery {
            Delivery::Record(record) => self.append(record),
            // A process is described with all its threads.
            Delivery::Entered(thread, _) if self.notes.spaces.has(thread) => Ok(()),
            Delivery::Entered(thread, time) => self.describe(&[thread], time).map(drop),
            Delivery::Left(thread, time) => self.append(RawRecord::new(&At(time).exit(thread))?),
            Delivery::Moved(pid, path, time) => {
                (self.notes.cgroups.iter_mut()).for_each(|it| it.moved(pid, path, time));
                Ok(())
            }
            Delivery::Overflow(times) => {
                self.open_waits.overflow(times.clone());
                self.notes.losses.overflow(times);
                self.notes.detached.overflow();
                Ok(())
            }
        }
    }

    fn append(&mut self, raw: RawRecord) -> Result<()> {
        if raw.kind() == abi::PERF_RECORD_SAMPLE {
            return self.append_sample(raw);
        }
        let record = self.parser.parse(raw)?;
        let time = self.parser.origin(raw)?.time.unwrap_or(0);
        let pieces = match &record {
            Record::Exit(task) => Vec::from_iter(self.open_waits.exited(task.thread, time)),
            Record::Comm(comm) if comm.exec => {
                (self.open_waits).close(Some(comm.thread.pid), time, |_| false)
            }
            _ => Vec::new(),
        };
        pieces.iter().try_for_each(|it| self.append_piece(it))?;
        self.notes.follow(&record, time);
        if let Record::Mmap(mmap) = record
            && !existing::is_needed(mmap.executable, mmap.path.as_os_str().as_bytes())
        {
            return Ok(());
        }
        self.store.add(raw.bytes())
    }

    fn append_sample(&mut self, raw: RawRecord) -> Result<()> {
        let sample = self.parser.sample(raw)?;
        let interval = sample.interval().context(NO_INTERVAL)?;
        if let Some(piece) = self.open_waits.sampled(&sample, &interval) {
            self.append_piece(&piece)?;
        }
        if self.notes.losses.overflowed_until != 0 && !self.vouch_for(&sample)? {
            return Ok(());
        }
        self.notes.sample(&sample, &interval);
        self.store_sample(&sample, &interval)
    }

    fn store_sample(&mut self, sample: &Sample, interval: &Interval) -> Result<()> {
        let confined = self.dumps.confine(sample, interval, &mut self.notes.spaces);
        self.store.add(confined)
    }

    /// For a sample that stands in for a lost one. Its stack has been noted before.
    fn append_piece(&mut self, record: &[u8]) -> Result<()> {
        let sample = self.parser.sample(RawRecord::new(record)?)?;
        self.notes.losses.follow_sample(&sample);
        self.store_sample(&sample, &sample.interval().context(NO_INTERVAL)?)
    }

    /// Makes up for the lost records of a sample's process, and says whether it can be kept.
    fn vouch_for(&mut self, sample: &Sample) -> Result<bool> {
        let Some((thread @ Thread { pid, .. }, time)) = sample.thread().zip(sample.time()) else {
            return Ok(true);
        };
        let space = self.notes.spaces.of(pid);
        match stale::judge(sample, thread, time, space, &self.notes.losses) {
            Verdict::Sound => {}
            Verdict::Doubtful => return Ok(false),
            Verdict::Outdated(live) => self.describe_live(&live, time)?,
            Verdict::Replaced(live) => {
                let name = live.as_ref().and_then(|live| live.name(pid));
                let exec = At(time).exec(pid, name.as_deref().unwrap_or(b"[unknown]"));
                self.append(RawRecord::new(&exec)?)?;
                self.notes.spaces.of(pid).vouched = self.notes.losses.overflowed_until;
                self.notes.detached.overflow();
                match live {
                    Some(live) => self.describe_live(&live, time)?,
                    None => self.notes.arguments.ended(pid, time),
                }
            }
        }
        Ok(true)
    }

    /// All that is older than `horizon` has been taken.
    pub(super) fn flush_if_due(&mut self, horizon: u64) -> Result<()> {
        if self.flushed.elapsed() < FLUSH_INTERVAL {
            return Ok(());
        }
        self.flushed = Instant::now();
        let window = match &mut self.store {
            Store::File(recording) => return recording.flush(),
            Store::Memory(window) => window,
        };
        window.advance(horizon)?;
        if self.tidied.elapsed() >= TIDY_INTERVAL {
            self.tidied = Instant::now();
            self.notes.retain(&window.relevant()?);
        }
        Ok(())
    }

    /// With `--keep`: writes the seconds before `end` to a file of their own, and goes on.
    pub(super) fn save_a_copy(&mut self, end: u64) -> Result<()> {
        let Store::Memory(window) = &mut self.store else {
            return Ok(());
        };
        let path = destination::dated(&self.path);
        let view = window.view(end)?;
        Stopped::of_window(&view, &self.front, &path, &mut self.notes)?.finish(&mut self.notes)
    }

    /// Call it after the last record, while the threads are still there.
    pub(super) fn stop(mut self, time: u64, lost: u64) -> Result<(Stopped, Notes)> {
        let now = Clock::Monotonic.now();
        let pieces = self.open_waits.close(None, now, machine::thread::is_alive);
        pieces.iter().try_for_each(|it| self.append_piece(it))?;
        let stopped = match self.store {
            Store::File(recording) => Stopped::whole(*recording, time, lost, &mut self.notes),
            Store::Memory(mut window) => Stopped::of_window(
                &window.view(time)?,
                &self.front,
                &self.path,
                &mut self.notes,
            )?,
        };
        Ok((stopped, self.notes))
    }
}

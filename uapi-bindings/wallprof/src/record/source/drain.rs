//! A thread that does nothing but empty the rings, and the queue that puts its records in order.
//!
//! It touches no file and takes no lock, so a slow disk or a slow look at `/proc` costs no record.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use perfclock::record::{Origin, ParseError, RawRecord};
use perfclock::sys::bindings::PERF_RECORD_LOST;
use perfclock::{Clock, Parser, Ring};
use thread_priority::unix::{RealtimeThreadSchedulePolicy, ThreadSchedulePolicy};
use thread_priority::{ThreadPriority, set_thread_priority_and_policy, thread_native_id};

use crate::record::readable;

/// Past this many bytes that the recorder has not taken, the rings are left to overflow.
const BACKLOG_LIMIT: usize = 256 << 20;
/// The kernel stamps a record before it writes it, so an empty ring can still produce an old one.
const HOLD_BACK: u64 = 50_000_000;
/// A ring with less room than this may have dropped a record that has a path in it.
const FULL: usize = 5 << 10;

/// Copies what a source needs out of its rings.
pub(super) trait Intake: Send + 'static {
    type Item: Send + 'static;

    /// Whether time is lost if this ring overflows.
    fn is_vital(&self, _ring: usize) -> bool {
        true
    }

    /// How long the rings may be left alone if none is filling.
    fn patience(&self) -> Duration;

    /// A descriptor that cuts that short.
    fn alarm(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn take(
        &mut self,
        ring: usize,
        record: RawRecord,
        origin: &Origin,
        batch: &mut Batch<Self::Item>,
    ) -> Result<(), ParseError>;

    fn end_round(&mut self, _batch: &mut Batch<Self::Item>) {}
}

pub(super) enum Arrival<T> {
    Item(T),
    /// Records may be missing from now until then.
    Overflow(u64),
}

/// What one pass over the rings found.
pub(super) struct Batch<T> {
    pub(super) began: u64,
    /// Each with its time.
    pub(super) arrivals: Vec<(u64, Arrival<T>)>,
    bytes: usize,
}

impl<T> Batch<T> {
    /// `bytes` are those that the item has on the heap.
    pub(super) fn push(&mut self, time: u64, item: T, bytes: usize) {
        self.bytes += bytes + size_of::<(u64, Arrival<T>)>();
        self.arrivals.push((time, Arrival::Item(item)));
    }
}

struct Shared {
    /// Counts the batches that wait.
    ready: EventFd,
    /// Asks for one now.
    request: EventFd,
    backlog: AtomicUsize,
    closing: AtomicBool,
}

pub(super) struct Drain<T> {
    shared: Arc<Shared>,
    batches: mpsc::Receiver<Result<Batch<T>>>,
    thread: Option<JoinHandle<()>>,
    pending: Vec<(u64, Arrival<T>)>,
    /// All that is older than this has arrived.
    horizon: u64,
}

impl<T: Send + 'static> Drain<T> {
    /// `parser` must find the time of any record in these rings.
    pub(super) fn start(
        rings: Vec<Ring>,
        parser: Parser,
        intake: impl Intake<Item = T>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            ready: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_SEMAPHORE)?,
            request: EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?,
            backlog: AtomicUsize::new(0),
            closing: AtomicBool::new(false),
        });
        let watch = |ring| Watched {
            ring,
            latest: Clock::Monotonic.now(),
            was_full: false,
        };
        let worker = Worker {
            shared: Arc::clone(&shared),
            rings: rings.into_iter().map(watch).collect(),
            parser,
            intake,
        };
        let (sender, batches) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || worker.run(&sender));
        Ok(Self {
            shared,
            batches,
            thread: Some(thread.context("cannot start a thread")?),
            pending: Vec::new(),
            horizon: 0,
        })
    }

    /// Waits for the next batch. Pass it to [`Drain::queue`].
    pub(super) fn receive(&mut self) -> Result<Batch<T>> {
        let batch = self
            .batches
            .recv()
            .context("the rings' reader has died")??;
        while self.shared.ready.read() == Err(Errno::EINTR) {}
        (self.shared.backlog).fetch_sub(batch.bytes, Ordering::Relaxed);
        Ok(batch)
    }

    pub(super) fn queue(&mut self, mut batch: Batch<T>) {
        self.pending.append(&mut batch.arrivals);
        self.horizon = batch.began.saturating_sub(HOLD_BACK);
    }

    /// Queues all that is in the rings now, after `look` has seen it.
    pub(super) fn catch_up(&mut self, mut look: impl FnMut(&Batch<T>)) -> Result<()> {
        let asked = Clock::Monotonic.now();
        loop {
            self.shared.request.write(1)?;
            let batch = self.receive()?;
            let is_fresh = batch.began >= asked;
            look(&batch);
            self.queue(batch);
            if is_fresh {
                return Ok(());
            }
        }
    }

    /// Waits until no record from before `time` can still be on its way to a ring.
    pub(super) fn await_stragglers(&self, time: u64) {
        thread::sleep(Duration::from_nanos(
            (time + HOLD_BACK).saturating_sub(Clock::Monotonic.now()),
        ));
    }

    /// For what the source has found out by other means.
    pub(super) fn insert(&mut self, items: impl IntoIterator<Item = (u64, T)>) {
        let items = items.into_iter();
        (self.pending).extend(items.map(|(time, item)| (time, Arrival::Item(item))));
    }

    /// Records of these times may be missing, although no ring was full.
    pub(super) fn doubt(&mut self, times: Range<u64>) {
        (self.pending).push((times.start, Arrival::Overflow(times.end)));
    }

    pub(super) fn horizon(&self) -> u64 {
        self.horizon
    }

    /// Takes what is older than `time`, oldest first. Equal times keep the order of their ring.
    pub(super) fn until(&mut self, time: u64) -> impl Iterator<Item = (u64, Arrival<T>)> {
        if self.pending.iter().any(|arrival| arrival.0 < time) {
            self.pending.sort_by_key(|arrival| arrival.0);
        }
        let due = self.pending.partition_point(|arrival| arrival.0 < time);
        self.pending.drain(..due)
    }
}

impl<T> AsFd for Drain<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.shared.ready.as_fd()
    }
}

impl<T> Drop for Drain<T> {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::Relaxed);
        let _ = self.shared.request.write(1);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Watched {
    ring: Ring,
    /// The time of its last record.
    latest: u64,
    /// Whether the next `LOST` record is of an overflow that has been announced.
    was_full: bool,
}

struct Worker<I> {
    shared: Arc<Shared>,
    rings: Vec<Watched>,
    parser: Parser,
    intake: I,
}

/// From Linux 6.12, a thread that asks for less time at once gets it sooner. Anyone may.
#[allow(unsafe_code)]
fn ask_for_short_turns() {
    let attr = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: The kernel only reads the structure, which has the size that it states.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
}

impl<I: Intake> Worker<I> {
    fn run(mut self, sender: &mpsc::Sender<Result<Batch<I::Item>>>) {
        // Among thousands of runnable threads a fair share is too little. Only some users may have more.
        let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
        if set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Min, policy).is_err()
        {
            ask_for_short_turns();
        }
        while !self.shared.closing.load(Ordering::Relaxed) {
            if self.shared.backlog.load(Ordering::Relaxed) > BACKLOG_LIMIT {
                thread::sleep(Duration::from_millis(10));
                continue;
            }
            let batch = self.wait().and_then(|()| self.round());
            let failed = batch.is_err();
            let _ = sender.send(batch);
            if self.shared.ready.write(1).is_err() || failed {
                return;
            }
        }
    }

    fn wait(&self) -> Result<()> {
        let rings = self.rings.iter().map(|watched| watched.ring.as_fd());
        let all = [self.shared.request.as_fd()].into_iter().chain(rings);
        if readable(all.chain(self.intake.alarm()), Some(self.intake.patience()))?[0] {
            self.shared.request.read()?;
        }
        Ok(())
    }

    fn round(&mut self) -> Result<Batch<I::Item>> {
        let mut batch = Batch {
            began: Clock::Monotonic.now(),
            arrivals: Vec::new(),
            bytes: 0,
        };
        for (index, watched) in self.rings.iter_mut().enumerate() {
            let is_vital = self.intake.is_vital(index);
            let is_full = watched.ring.room() < FULL;
            watched.ring.for_each_present(|record| {
                let origin = self.parser.origin(record)?;
                let time = origin.time.unwrap_or(0);
                if record.kind() == PERF_RECORD_LOST
                    && !std::mem::take(&mut watched.was_full)
                    && is_vital
                {
                    (batch.arrivals).push((watched.latest, Arrival::Overflow(time)));
                }
                watched.latest = time;
                self.intake.take(index, record, &origin, &mut batch)
            })?;
            // The kernel's own word comes only with the next record on that CPU, if there is one.
            if is_full && is_vital {
                watched.was_full = true;
                let overflow = Arrival::Overflow(Clock::Monotonic.now());
                batch.arrivals.push((watched.latest, overflow));
            }
        }
        self.intake.end_round(&mut batch);
        (self.shared.backlog).fetch_add(batch.bytes, Ordering::Relaxed);
        Ok(batch)
    }
}

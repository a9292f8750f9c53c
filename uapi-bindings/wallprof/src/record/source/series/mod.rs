//! Samples from the `wallclock` event, which need no more than to be put in order.

mod members;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Result;
use bytes::{Bytes, BytesMut};
use perfclock::attach::Outlets;
use perfclock::attr::{Frames, ReadFormat, RegisterSet, Software};
use perfclock::record::{Origin, ParseError, RawRecord};
use perfclock::{Builder, Clock, Event, Fields, Parser, Support, Target};

use super::drain::{Arrival, Batch, Drain, Intake};
use super::events::{Attached, Events};
use super::{Delivery, Description, Sampler, Sink, following, map_rings, side_band};
use crate::machine::cgroup::{self, Cgroup};
use crate::record::Options;
use crate::text::{seconds, warn};
use members::Members;

const LARGEST_RING: usize = 8 << 20;
/// Disabling an event makes its thread report, so the rings are emptied after this many.
const EVENTS_AT_ONCE: usize = 256;
const FLUSH_ATTEMPTS: usize = 100;
/// Records are copied into pieces of memory of this size.
const CHUNK: usize = 256 << 10;

pub(super) struct Series {
    description: Description,
    parser: Parser,
    outlets: Outlets,
    events: Events,
    drain: Drain<(usize, Bytes)>,
    /// With events on CPUs: those that have none yet, and when that was last tried.
    uncovered: Vec<u32>,
    covered_at: u64,
    cgroup: Option<Cgroup>,
    members: Option<Members>,
}

/// Whether a sample can say which cgroup of version 2 its time belongs to.
pub(super) fn can_name_cgroups() -> bool {
    let probe = Builder::software(Software::Dummy).fields(Fields::CGROUP);
    cgroup::are_known_to_perf() && probe.open(Target::this_thread()).is_ok()
}

impl Series {
    pub(super) fn open(options: &Options, support: Support, with_kernel: bool) -> Result<Self> {
        let mut event = Builder::wallclock()?
            .period(options.period())
            .fields(Fields::IDENTIFIER | Fields::IP | Fields::TID | Fields::TIME)
            .fields(Fields::CPU | Fields::RAW)
            .read_format(ReadFormat::LOST)
            // The clock of the samples' intervals, so that everything lies on one axis.
            .time_clock(Clock::Monotonic)
            .second_clock(Clock::Realtime)
            .user_registers(RegisterSet::ALL)
            .user_stack(options.stack_size.unwrap_or(u16::MAX))
            .side_band(side_band(options));
        if support.wakers {
            event = event.wakers();
        }
        if support.waits {
            event = event.waits();
        }
        event = match with_kernel {
            true => event.callchain(Frames::Kernel),
            false => event.callchain(Frames::Neither).exclude_kernel(),
        };
        let mut attr = following(event, options).attr();
        if options.is_by_cpu() && can_name_cgroups() {
            attr.raw_mut().sample_type |= Fields::CGROUP.bits();
            attr.raw_mut().set_cgroup(1);
        }
        let cgroup = options.cgroup.as_deref().map(Cgroup::open).transpose()?;
        let ((outlets, rings), at_lock_limit) =
            map_rings(options, LARGEST_RING, |size| Outlets::map(&attr, size))?;
        let parser = Parser::new(&attr)?;
        Ok(Self {
            description: Description {
                attr,
                coarse_states: false,
                marks_throttling: support.waits,
                finds_stack_tops: true,
                at_lock_limit,
                remark: None,
            },
            drain: Drain::start(rings, parser.clone(), Whole::new())?,
            parser,
            uncovered: (outlets.cpus().filter(|_| options.is_by_cpu())).collect(),
            covered_at: Clock::Monotonic.now(),
            outlets,
            events: Events::default(),
            members: cgroup.as_ref().map(|it| Members::new(it.path.clone())),
            cgroup,
        })
    }

    /// Opens an event on each CPU that has none and is online. Returns those CPUs.
    fn cover_cpus(&mut self) -> perfclock::Result<Vec<u32>> {
        let mut covered = Vec::new();
        for cpu in std::mem::take(&mut self.uncovered) {
            match self.outlets.open_for_cpu(&self.description.attr, cpu) {
                Err(error) if error.errno() == Some(libc::ENODEV) => self.uncovered.push(cpu),
                event => {
                    self.events.all.push(event?);
                    covered.push(cpu);
                }
            }
        }
        Ok(covered)
    }

    fn cover_new_cpus(&mut self) -> Result<()> {
        let since = std::mem::replace(&mut self.covered_at, Clock::Monotonic.now());
        for cpu in self.cover_cpus()? {
            let now = Clock::Monotonic.now();
            let missed = seconds(now - since);
            warn(format_args!(
                "CPU {cpu} has come online; up to {missed} s on it are missing"
            ));
            // Programs may have started there.
            self.drain.doubt(since..now);
        }
        Ok(())
    }

    fn deliver_until(&mut self, time: u64, sink: Sink) -> Result<()> {
        for (time, arrival) in self.drain.until(time) {
            match arrival {
                Arrival::Overflow(end) => sink(Delivery::Overflow(time..end))?,
                Arrival::Item((ring, record)) => {
                    let record = RawRecord::new(&record)?;
                    if self.events.is_spurious(ring, record, &self.parser)? {
                        continue;
                    }
                    if let Some(members) = &mut self.members
                        && !members.want(record, &self.parser, sink)?
                    {
                        continue;
                    }
                    sink(Delivery::Record(record))?;
                }
            }
        }
        Ok(())
    }
}

impl Sampler for Series {
    fn description(&self) -> &Description {
        &self.description
    }

    fn attach(&mut self, pids: &[u32], tree: bool) -> perfclock::Result<Attached> {
        // A recording of CPUs attaches only once.
        if self.uncovered.is_empty() {
            let kinds = [(&self.description.attr, &self.outlets)];
            return self.events.attach(&kinds, pids, tree);
        }
        self.cover_cpus()?;
        // The events are open, so this only lists the threads.
        self.events.attach_to_cpus(&[], self.cgroup.as_ref())
    }

    fn enable(&mut self, attached: &Attached) -> Result<u64> {
        if let Some(members) = &mut self.members {
            attached
                .threads
                .iter()
                .for_each(|&it| _ = members.admit(it));
        }
        self.events.enable(attached)
    }

    fn deliver(&mut self, sink: Sink) -> Result<()> {
        let batch = self.drain.receive()?;
        self.drain.queue(batch);
        self.cover_new_cpus()?;
        self.deliver_until(self.drain.horizon(), sink)
    }

    fn horizon(&self) -> u64 {
        self.drain.horizon()
    }

    fn flush(&mut self, sink: Sink) -> Result<u64> {
        let time = Clock::Monotonic.now();
        for events in self.events.all.chunks(EVENTS_AT_ONCE) {
            self.drain.catch_up(|_| {})?;
            for event in events {
                // It leaves out the threads that its ring has no room for.
                for _ in 0..FLUSH_ATTEMPTS {
                    if event.flush()? == 0 {
                        break;
                    }
                    self.drain.catch_up(|_| {})?;
                }
            }
        }
        let reported = Clock::Monotonic.now();
        self.drain.await_stragglers(reported);
        self.drain.catch_up(|_| {})?;
        self.deliver_until(reported, sink)?;
        Ok(time)
    }

    fn stop(&mut self, sink: Sink) -> Result<u64> {
        for events in self.events.all.chunks(EVENTS_AT_ONCE) {
            self.drain.catch_up(|_| {})?;
            events.iter().try_for_each(Event::disable)?;
        }
        self.drain.catch_up(|_| {})?;
        self.deliver_until(u64::MAX, sink)?;
        let lost = |event: &Event| Ok(event.read()?.lost().unwrap_or(0));
        self.events.all.iter().map(lost).sum()
    }
}

impl AsFd for Series {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.drain.as_fd()
    }
}

/// Takes each record as it is, with the number of its ring.
struct Whole {
    chunk: BytesMut,
    /// Earlier chunks, oldest first. Using one again saves its page faults.
    used: VecDeque<BytesMut>,
}

impl Whole {
    fn new() -> Self {
        Self {
            chunk: BytesMut::with_capacity(CHUNK),
            used: VecDeque::new(),
        }
    }

    fn copy(&mut self, record: &[u8]) -> Bytes {
        const MOST_KEPT: usize = 32;
        if self.chunk.capacity() < record.len() {
            let is_free = self
                .used
                .front_mut()
                .is_some_and(|it| it.try_reclaim(CHUNK));
            let free = is_free.then(|| self.used.pop_front()).flatten();
            let next = free.unwrap_or_else(|| BytesMut::with_capacity(CHUNK));
            self.used
                .push_back(std::mem::replace(&mut self.chunk, next));
            self.used.truncate(MOST_KEPT);
        }
        self.chunk.extend_from_slice(record);
        self.chunk.split().freeze()
    }
}

impl Intake for Whole {
    type Item = (usize, Bytes);

    fn patience(&self) -> Duration {
        Duration::from_millis(250)
    }

    fn take(
        &mut self,
        ring: usize,
        record: RawRecord,
        origin: &Origin,
        batch: &mut Batch<Self::Item>,
    ) -> Result<(), ParseError> {
        let time = origin.time.unwrap_or(0);
        batch.push(
            time,
            (ring, self.copy(record.bytes())),
            record.bytes().len(),
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_used_again_once_its_records_are_dropped() {
        let mut whole = Whole::new();
        for _ in 0..100 * CHUNK / 4096 {
            drop(whole.copy(&[7; 4096]));
        }
        assert_eq!(whole.used.len(), 1);
    }
}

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
    is_by_cpu: bool,
    members: Option<Members>,
}

/// Whether a sample can say which cgroup of version 2 its time belongs to.
fn can_name_cgroups() -> bool {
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
        // A service that is restarted gets a new cgroup, which must be found soon.
        let patience = Duration::from_millis(if cgroup.is_some() { 100 } else { 250 });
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
            drain: Drain::start(rings, parser.clone(), Whole::new(patience))?,
            parser,
            outlets,
            events: Events::default(),
            is_by_cpu: options.is_by_cpu(),
            members: cgroup.map(|it| Members::new(it, options.expiries().period)),
        })
    }

    /// Events stay with a cgroup that has been removed, so its successor needs new ones.
    fn follow_a_restart(&mut self) -> Result<()> {
        if let Some(members) = &mut self.members
            && let Some(successor) = members.cgroup.successor()
        {
            members.cgroup = successor;
            let old = self.events.all.len();
            self.attach(&[], false)?;
            // That reports the threads which have only just left.
            (self.events.all.drain(..old)).try_for_each(|event| event.disable())?;
        }
        Ok(())
    }

    /// All has been delivered up to `time`, and so has the last of those that have left by now.
    fn dismiss_the_absent(&mut self, time: u64, sink: Sink) -> Result<()> {
        (self.members.as_mut()).map_or(Ok(()), |it| it.dismiss(u64::MAX, time, sink))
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
                    if let Some(members) = &mut self.members {
                        members.follow(&self.parser.parse(record)?, time, sink)?;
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
        let kinds = [(&self.description.attr, &self.outlets)];
        let cgroup = self.members.as_ref().map(|members| &members.cgroup);
        match self.is_by_cpu {
            true => self.events.attach_to_cpus(&kinds, cgroup),
            false => self.events.attach(&kinds, pids, tree),
        }
    }

    fn enable(&mut self, attached: &Attached) -> Result<u64> {
        (self.members.iter_mut()).for_each(|it| it.watch(&attached.threads));
        self.events.enable(attached)
    }

    fn deliver(&mut self, sink: Sink) -> Result<()> {
        let batch = self.drain.receive()?;
        self.drain.queue(batch);
        let horizon = self.drain.horizon();
        self.deliver_until(horizon, sink)?;
        self.follow_a_restart()?;
        (self.members.as_mut()).map_or(Ok(()), |it| it.call_the_roll_if_due(horizon, sink))
    }

    fn horizon(&self) -> u64 {
        self.drain.horizon()
    }

    fn flush(&mut self, sink: Sink) -> Result<u64> {
        self.members.iter_mut().for_each(Members::call_the_roll);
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
        self.dismiss_the_absent(reported, sink)?;
        Ok(time)
    }

    fn stop(&mut self, sink: Sink) -> Result<u64> {
        self.members.iter_mut().for_each(Members::call_the_roll);
        for events in self.events.all.chunks(EVENTS_AT_ONCE) {
            self.drain.catch_up(|_| {})?;
            events.iter().try_for_each(Event::disable)?;
        }
        self.drain.catch_up(|_| {})?;
        self.deliver_until(u64::MAX, sink)?;
        self.dismiss_the_absent(Clock::Monotonic.now(), sink)?;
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
    patience: Duration,
    chunk: BytesMut,
    /// Earlier chunks, oldest first. Using one again saves its page faults.
    used: VecDeque<BytesMut>,
}

impl Whole {
    fn new(patience: Duration) -> Self {
        Self {
            patience,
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
        self.patience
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
        let mut whole = Whole::new(Duration::ZERO);
        for _ in 0..100 * CHUNK / 4096 {
            drop(whole.copy(&[7; 4096]));
        }
        assert_eq!(whole.used.len(), 1);
    }
}

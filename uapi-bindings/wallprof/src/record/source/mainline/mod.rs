//! Samples from a kernel without the series, worked out from a trace of every context switch.

mod access;
mod encode;
mod history;
mod intake;
mod look;
mod probe;
mod roster;
mod runs;
mod stack;
#[cfg(test)]
mod tests;
mod threads;
mod tracepoints;
mod wakers;

use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;

use anyhow::Result;
use perfclock::attach::Outlets;
use perfclock::{Attr, Clock, Event, Parser, Support};

use super::drain::{Arrival, Drain};
use super::events::{Attached, Events};
use super::{Description, Sampler, Sink, map_rings, side_band};
use crate::machine::{self, cgroup::Cgroup};
use crate::record::Options;
use crate::record::expiries::Expiries;
use crate::record::kernel::KernelSymbols;
use crate::symbols::LARGEST_COPY;
use access::Access;
use encode::Encoder;
use history::History;
use intake::{Item, Sorter};
use probe::Prober;
use roster::Roster;
use runs::Ticks;
use threads::{Rules, Threads};

const LARGEST_RING: usize = 16 << 20;
/// Here a sample takes the whole stack size in its ring, and a ring should hold this many.
const SAMPLES_IN_A_RING: usize = 16;
/// Where waits are sampled as they begin, only those that last this long are worth a look.
const LONG_WAIT: u64 = 10_000_000;

pub(super) struct Mainline {
    description: Description,
    side_band: (Attr, Outlets),
    samplers: (Vec<Attr>, Outlets),
    events: Events,
    _wakers: Vec<Event>,
    drain: Drain<Item>,
    prober: Prober,
    history: History,
    is_by_cpu: bool,
    roster: Option<Roster>,
}

impl Mainline {
    pub(super) fn open(
        options: &Options,
        support: Support,
        kernel: Option<Rc<KernelSymbols>>,
    ) -> Result<Self> {
        let cgroup = options.cgroup.as_deref().map(Cgroup::open).transpose()?;
        let tracking = Access::side_band(options);
        let map = |size: usize| {
            Ok((
                Outlets::map(
                    &tracking,
                    options.buffer.unwrap_or(size.min(LARGEST_RING / 2)),
                )?,
                Outlets::map(&tracking, size)?,
            ))
        };
        let (((for_states, mut rings), (for_stacks, stack_rings)), at_lock_limit) =
            map_rings(options, LARGEST_RING, map)?;
        let fitting = stack_rings[0].size() / SAMPLES_IN_A_RING;
        let stack_size = options.stack_size.map_or(fitting, usize::from);
        let stack_size = stack_size.min(LARGEST_COPY as usize) as u16;

        let mut access = Access::find(support);
        let wakers = access.trace_wakers(&for_states)?;
        let (is_user, sees_wakings) = (matches!(access, Access::User), !wakers.is_empty());
        let period = options.period().as_nanos() as u64;
        let rules = Rules {
            expiries: Expiries { period },
            ticks: Ticks {
                // The golden ratio is the furthest from the round lengths of programs' loops.
                interval: (period * 618_034 / 1_000_000).max(10_000),
                miss_the_kernel: is_user,
            },
            sees_wakings,
            sees_the_dead: options.is_by_cpu(),
        };
        let samplers = access.samplers(options, rules.ticks.interval, stack_size);
        let parser = Parser::new(&tracking)?;
        let sorter = Sorter {
            expiries: rules.expiries,
            follows_expiries: is_user,
            keeps_switches: options.switches,
            tracepoints: access.tracepoints().cloned(),
            parsers: [parser.clone(), Parser::new(&samplers[0])?],
            cpus: vec![wakers::Cpu::default(); rings.len()],
            partings: rustc_hash::FxHashMap::default(),
            clock_steps: intake::watch_clock()?,
        };
        rings.extend(stack_rings);
        let encoder = Encoder {
            period,
            with_kernel: kernel.is_some() && !options.no_kernel,
            realtime_offset: intake::realtime_offset(),
            record: Vec::new(),
        };
        let least_age = if is_user { 0 } else { LONG_WAIT };
        Ok(Self {
            description: Description {
                attr: encoder.attr(stack_size, side_band(options)),
                coarse_states: !sees_wakings,
                marks_throttling: false,
                finds_stack_tops: false,
                at_lock_limit,
                remark: Some(access.remark(support, options)),
            },
            side_band: (tracking, for_states),
            samplers: (samplers, for_stacks),
            events: Events::default(),
            _wakers: wakers,
            drain: Drain::start(rings, parser.clone(), sorter)?,
            prober: Prober::new(stack_size.into(), least_age, kernel.is_some()),
            history: History {
                parser,
                threads: Threads::new(rules, machine::is_in_first_pid_namespace()),
                encoder,
                kernel,
                lost: 0,
                overflows: 0,
                cgroup: cgroup.as_ref().map(|it| it.path.clone()),
            },
            is_by_cpu: options.is_by_cpu(),
            roster: cgroup.map(Roster::new),
        })
    }

    /// Looks up the threads whose records do not say what they are doing.
    fn survey(&mut self) {
        match &mut self.roster {
            None => self.history.threads.find_the_missing(machine::thread::all),
            Some(roster) if roster.is_due() => {
                let call = Item::RollCall(roster.call().into());
                self.drain.insert([(Clock::Monotonic.now(), call)]);
            }
            Some(_) => {}
        }
        let mut unknown = std::mem::take(&mut self.history.threads.unknown);
        unknown.sort_unstable();
        unknown.dedup();
        let looks = unknown.into_iter().map(|it| self.prober.look(it, true));
        self.drain.insert(looks);
    }

    fn deliver_until(&mut self, time: u64, sink: Sink) -> Result<()> {
        for (time, arrival) in self.drain.until(time) {
            if let Arrival::Item(Item::SideBand(ring, record)) = &arrival
                && (self.events).is_spurious(*ring, record.as_raw(), &self.history.parser)?
            {
                continue;
            }
            self.history.follow(time, arrival, sink)?;
        }
        Ok(())
    }

    /// Events stay with a cgroup that has been removed, so its successor needs new ones.
    fn follow_a_restart(&mut self) -> Result<()> {
        if let Some(roster) = &mut self.roster
            && let Some(successor) = roster.cgroup.successor()
        {
            (roster.cgroup, self.events) = (successor, Events::default());
            self.attach(&[], false)?;
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        (self.drain).catch_up(|batch| self.prober.follow(batch, &self.history.parser))
    }
}

fn kinds<'a>(
    samplers: &'a (Vec<Attr>, Outlets),
    side_band: &'a (Attr, Outlets),
) -> Vec<(&'a Attr, &'a Outlets)> {
    let all = samplers.0.iter().map(|attr| (attr, &samplers.1));
    Vec::from_iter(all.chain([(&side_band.0, &side_band.1)]))
}

impl Sampler for Mainline {
    fn description(&self) -> &Description {
        &self.description
    }

    fn attach(&mut self, pids: &[u32], tree: bool) -> perfclock::Result<Attached> {
        let kinds = kinds(&self.samplers, &self.side_band);
        let cgroup = self.roster.as_ref().map(|roster| &roster.cgroup);
        match self.is_by_cpu {
            true => self.events.attach_to_cpus(&kinds, cgroup),
            false => self.events.attach(&kinds, pids, tree),
        }
    }

    fn enable(&mut self, attached: &Attached) -> Result<u64> {
        let time = self.events.enable(attached)?;
        self.history.threads.watch(&attached.threads, time);
        self.survey();
        Ok(time)
    }

    fn deliver(&mut self, sink: Sink) -> Result<()> {
        let batch = self.drain.receive()?;
        self.prober.follow(&batch, &self.history.parser);
        self.drain.queue(batch);
        self.drain.insert(self.prober.look_at_waits());
        let horizon = self.drain.horizon();
        self.deliver_until(horizon, sink)?;
        self.follow_a_restart()?;
        self.survey();
        self.history.threads.beat(horizon);
        self.history.write_charges(horizon, sink)
    }

    fn horizon(&self) -> u64 {
        self.drain.horizon()
    }

    fn flush(&mut self, sink: Sink) -> Result<u64> {
        self.catch_up()?;
        self.survey();
        self.drain.insert(self.prober.look_at_all_waits());
        let time = Clock::Monotonic.now();
        self.drain.await_stragglers(time);
        self.catch_up()?;
        self.deliver_until(time, sink)?;
        self.history.threads.settle(time);
        self.history.write_charges(time, sink)?;
        Ok(time)
    }

    fn stop(&mut self, sink: Sink) -> Result<u64> {
        let end = Clock::Monotonic.now();
        self.catch_up()?;
        self.deliver_until(end, sink)?;
        self.survey();
        self.drain.insert(self.prober.look_at_all_waits());
        // The looks come after the end. Each holds for the wait at the end if the thread stays away.
        self.catch_up()?;
        let mut has_run = rustc_hash::FxHashSet::default();
        for (_, arrival) in self.drain.until(u64::MAX) {
            match arrival {
                Arrival::Item(Item::Switch(thread, ..)) => _ = has_run.insert(thread),
                Arrival::Item(Item::Look(thread, look)) if !has_run.contains(&thread) => {
                    self.history.look(thread, *look);
                }
                _ => {}
            }
        }
        self.history.threads.settle(end);
        self.history.write_charges(end, sink)?;
        Ok(self.history.lost.max(self.history.overflows))
    }
}

impl AsFd for Mainline {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.drain.as_fd()
    }
}

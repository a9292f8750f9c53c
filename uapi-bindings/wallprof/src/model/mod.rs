//! Reads a recording as a stream of events with named threads and unwound stacks.
//!
//! Memory grows with the threads and the distinct stacks, not with the length of the file.

mod cgroups;
mod frames;
mod names;
mod sample;
mod selection;
mod stacks;
pub(crate) mod state;
mod tasks;
mod warnings;

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use perfclock::Record;
use perfclock::correlation::Correlator;
use perfclock::record::{Comm, Thread as Ids};
use perfclock::wallclock::{Interval, Waker};
use rustc_hash::FxHashMap;

use crate::format::{Settings, Summary, Thing};
use crate::input::{Charge, Entry, Recording, Source};
use crate::model::state::State;
use crate::symbols::{self, Flaw, Resolver};
pub(crate) use crate::symbols::{Frame, Role};
use crate::text::printable;
pub(crate) use frames::{FrameId, Frames};
pub(crate) use names::tell_namesakes_apart;
pub(crate) use sample::{Context, Ending, Sample, Throttled};
use selection::Scope;
pub(crate) use selection::{Pattern, Point, Selection};
pub(crate) use stacks::{PlaceId, StackId, Stacks};
pub(crate) use tasks::{ProcessId, Tasks, ThreadId};

/// How to read a recording, and which part of it.
#[derive(Debug)]
pub(crate) struct Options {
    pub(crate) symbols: symbols::Options,
    pub(crate) selection: Selection,
}

/// Times are CLOCK_MONOTONIC nanoseconds. Samples are cut to the selected time, but the other
/// events of the selected threads come from all of the recording.
#[derive(Debug)]
pub(crate) enum Event {
    Sample(Sample, Context),
    /// The clocks of a sample that is not selected.
    Clocks(u64, u64),
    SwitchIn {
        thread: ThreadId,
        time: u64,
    },
    SwitchOut {
        thread: ThreadId,
        time: u64,
        preempted: bool,
    },
    Exit {
        thread: ThreadId,
        time: u64,
    },
    /// From now on the thread runs another program, as `after`.
    Exec {
        before: ThreadId,
        after: ThreadId,
        time: u64,
    },
    Lost {
        time: u64,
        count: u64,
    },
}

pub(crate) struct Replay {
    pub(crate) tasks: Tasks,
    pub(crate) stacks: Stacks,
    scope: Scope,
    /// Whether samples that are not selected come too, with no weight.
    with_unselected: bool,
    samples: u64,
    has_wakers: bool,
    /// Opens each warning, if there is another recording that it might be about.
    subject: String,
    recording: Recording,
    record: Vec<u8>,
    resolver: Resolver,
    span: Option<Range<u64>>,
    /// How many records were lost before the selected time.
    lost_earlier: u64,
    /// What the recorder saw a wait to be for, by its thread and its beginning.
    awaited: FxHashMap<(u32, u64), u32>,
}

impl Replay {
    pub(crate) fn open(source: &Source, options: &Options) -> Result<Self> {
        let mut replay = Self::start(source, options, Scope::everything())?;
        if !options.selection.is_everything() {
            replay.scope = Scope::nothing();
            let mut clocks = Correlator::new();
            while let Some(event) = replay.next_event()? {
                if let Event::Clocks(time, clock) = event {
                    clocks.push(time, clock);
                }
            }
            let zone = replay.settings().time_zone();
            let times = (options.selection).times(&replay.recorded(), &clocks.finish(), &zone)?;
            let cgroups = &replay.summary().cgroups;
            let scope = options.selection.scope(&replay.tasks, cgroups, times)?;
            replay = Self::start(source, options, scope)?;
        }
        Ok(replay)
    }

    fn start(source: &Source, options: &Options, scope: Scope) -> Result<Self> {
        let mut recording = source.open()?;
        let awaited = &mut recording.summary.awaited;
        let waits = std::mem::take(&mut awaited.waits).into_iter();
        let waits = waits.filter(|&(.., thing)| (thing as usize) < awaited.things.len());
        Ok(Self {
            awaited: waits.map(|(tid, begin, it)| ((tid, begin), it)).collect(),
            tasks: Tasks::default(),
            stacks: Stacks::default(),
            scope,
            with_unselected: false,
            samples: 0,
            has_wakers: false,
            subject: String::new(),
            record: Vec::new(),
            resolver: Resolver::new(options.symbols.clone(), recording.take_recorded())?,
            recording,
            span: None,
            lost_earlier: 0,
        })
    }

    pub(crate) fn warning_as(self, name: &str) -> Self {
        let subject = format!("{name}: ");
        Self { subject, ..self }
    }

    /// From now on the samples that are not selected come too, with no weight.
    pub(crate) fn include_unselected(&mut self) {
        self.with_unselected = true;
    }

    /// Of the samples read so far.
    pub(crate) fn has_wakers(&self) -> bool {
        self.has_wakers
    }

    pub(crate) fn summary(&self) -> &Summary {
        &self.recording.summary
    }

    /// For a sample's [`Context::awaited`].
    pub(crate) fn thing(&self, index: u32) -> &Thing {
        &self.summary().awaited.things[index as usize]
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.recording.settings
    }

    /// Whether it is of a whole machine, and the user has not picked a part of that.
    pub(crate) fn shows_a_machine(&self) -> bool {
        self.settings().whole_machine && !self.scope.names_threads && !self.scope.names_processes
    }

    /// Whether a CPU on which no thread was seen to run was idle.
    pub(crate) fn sees_everyone(&self) -> bool {
        self.settings().whole_machine && !self.settings().confined && self.summary().lost == 0
    }

    pub(crate) fn target(&self) -> String {
        printable(self.settings().target.as_bytes())
    }

    /// In nanoseconds.
    pub(crate) fn period(&self) -> u64 {
        (1_000_000_000 / u64::from(self.settings().frequency.max(1))).max(1)
    }

    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The time covered by the records read so far.
    pub(crate) fn recorded(&self) -> Range<u64> {
        self.span.clone().unwrap_or(0..0)
    }

    /// The selected part of that.
    pub(crate) fn span(&self) -> Range<u64> {
        let Range { start, end } = self.recorded();
        self.scope.time.start.clamp(start, end)..self.scope.time.end.clamp(start, end)
    }

    /// The flaw that this place marks, if it is only a mark.
    pub(crate) fn flaw(&self, place: PlaceId) -> Option<Flaw> {
        self.resolver.flaw(self.stacks.site(place)?)
    }

    /// Whether it reaches its thread's first function.
    pub(crate) fn is_whole(&self, stack: StackId) -> bool {
        let outermost = self.stacks.places(stack).last();
        outermost.is_some_and(|place| self.flaw(place).is_none())
    }

    /// The stack without its kernel frames, unless they are all that it has to say.
    pub(crate) fn user_part(&self, whole: StackId) -> StackId {
        let mut stack = whole;
        while let Some((caller, place)) = self.stacks.split(stack) {
            let mut frames = self.stacks.ids_at(place).iter();
            if !frames.any(|&id| self.stacks.frames[id].kernel) {
                return if self.flaw(place).is_none() {
                    stack
                } else {
                    whole
                };
            }
            stack = caller;
        }
        whole
    }

    pub(crate) fn variable_name(&self, pid: u32, address: u64) -> Option<String> {
        self.resolver.variable_name(self.tasks.space(pid), address)
    }

    pub(crate) fn next_event(&mut self) -> Result<Option<Event>> {
        let mut record = std::mem::take(&mut self.record);
        while let Some(entry) = self.recording.next_entry(&mut record)? {
            if let Some(event) = self.apply(entry) {
                self.record = record;
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn apply(&mut self, entry: Entry) -> Option<Event> {
        let (writer, time) = (entry.thread, entry.time);
        // What existed before the recording is stamped zero.
        if time != 0 {
            self.cover(time);
        }
        match entry.record {
            Record::Sample(sample) => {
                let thread = self.tasks.thread(writer);
                self.sample(&sample, entry.charge?, thread, time)
            }
            Record::Switch(switch) => self.selected(writer).map(|thread| match switch.out {
                true => Event::SwitchOut {
                    thread,
                    time,
                    preempted: switch.preempted,
                },
                false => Event::SwitchIn { thread, time },
            }),
            Record::Exit(_) => {
                self.tasks.exit(writer, time);
                (self.selected(writer)).map(|thread| Event::Exit { thread, time })
            }
            Record::Lost(lost) => Some(self.lose(lost.count, time)),
            Record::Comm(comm) => self.rename(&comm, time),
            Record::Fork(task) => {
                self.tasks.fork(task.parent, task.thread, time);
                None
            }
            Record::Mmap(mmap) if mmap.executable => {
                self.tasks.map(mmap.thread.pid, self.resolver.map(&mmap));
                None
            }
            _ => None,
        }
    }

    fn selected(&mut self, thread: Ids) -> Option<ThreadId> {
        Some(self.tasks.thread(thread)).filter(|&thread| self.scope.has(thread))
    }

    fn lose(&mut self, count: u64, time: u64) -> Event {
        // Later loss may still matter: a wait is reported when it ends.
        if time < self.scope.time.start {
            self.lost_earlier = self.lost_earlier.saturating_add(count);
        }
        Event::Lost { time, count }
    }

    fn rename(&mut self, comm: &Comm, time: u64) -> Option<Event> {
        let name = printable(comm.name.as_bytes());
        let (before, thread) = self.tasks.rename(comm.thread, name, comm.exec);
        if let Some(words) = self.recording.summary.arguments(comm.thread.pid, time) {
            let line = shell_words::join(words);
            self.tasks
                .set_command_line(thread, &printable(line.as_bytes()));
        }
        (before != thread).then_some(Event::Exec {
            before,
            after: thread,
            time,
        })
    }

    fn sample(
        &mut self,
        sample: &perfclock::Sample,
        charge: Charge,
        thread: ThreadId,
        time: u64,
    ) -> Option<Event> {
        self.samples += 1;
        self.cover(charge.interval.start);
        let details = sample.interval();
        if !details.is_some_and(|interval| interval.ongoing) {
            self.tasks.wake(thread);
        }
        self.has_wakers |= charge.position.is_some() && !self.settings().coarse_states;

        let clocks = charge.realtime.map(|clock| (time, clock));
        let part = self.scope.clip(charge.interval.clone(), charge.weight);
        let (pid, cgroups) = (self.tasks[thread].pid, &self.recording.summary.cgroups);
        let is_selected = self.scope.has(thread)
            && self.scope.has_cgroup(|| match sample.cgroup() {
                Some(id) => cgroups.ids.get(&id).copied(),
                None => cgroups.of(pid, charge.interval.start),
            });
        let (interval, share) = match part.filter(|_| is_selected) {
            Some(part) => part,
            None if self.with_unselected => (0..0, 0..0),
            None => return clocks.map(|(time, clock)| Event::Clocks(time, clock)),
        };
        let space = self.tasks.space(pid);
        let syscall = self.resolver.resolve(sample, space);
        let position = charge.position.unwrap_or(charge.interval.start);
        let position = position.min(u64::MAX - charge.weight);
        let (tid, wait) = (self.tasks[thread].tid, details.and_then(|it| it.wait));
        let state = charge.state.map_or(State::Unknown, State::from);
        let throttled = match state {
            _ if wait.is_some_and(|it| it.throttled) => Throttled::Yes,
            State::Runnable if cgroups.may_throttle(pid, &charge.interval) => Throttled::Perhaps,
            _ => Throttled::No,
        };
        let context = Context {
            positions: position..position + charge.weight,
            selected_from: position + share.start,
            began: wait.map_or(charge.interval.start, |it| it.begin),
            interval: charge.interval,
            ending: details.map_or(Ending::Unknown, |it| self.ending(&it)),
            syscall,
            awaited: wait.and_then(|it| self.awaited.get(&(tid, it.begin)).copied()),
            is_merged: details.is_some_and(|it| it.merged),
            cpu: sample.cpu().unwrap_or(0),
            throttled,
        };
        let sample = Sample {
            thread,
            state,
            weight: share.end - share.start,
            interval,
            clocks,
            stack: self.stacks.intern(self.resolver.stack(), &self.resolver),
        };
        Some(Event::Sample(sample, context))
    }

    fn ending(&self, interval: &Interval) -> Ending {
        match interval.waker {
            _ if interval.ongoing => Ending::Ongoing,
            Some(Waker::Task(ids)) => {
                // A thread can wake others while it exits. Much later, its TID is another's.
                const EXITING: u64 = 1_000_000_000;
                let is_gone = |id| {
                    self.tasks
                        .exit_of(id)
                        .is_some_and(|exit| exit < interval.start.saturating_sub(EXITING))
                };
                let waker = self.tasks.find(ids).filter(|&id| !is_gone(id));
                waker.map_or(Ending::Stranger(ids.pid, ids.tid), Ending::Thread)
            }
            Some(Waker::Hidden) => Ending::Hidden,
            Some(Waker::Timer) => Ending::Timer,
            Some(Waker::HardInterrupt | Waker::SoftInterrupt) => Ending::Interrupt,
            _ => Ending::Unknown,
        }
    }

    fn cover(&mut self, time: u64) {
        let span = self.span.get_or_insert(time..time);
        *span = span.start.min(time)..span.end.max(time);
    }
}

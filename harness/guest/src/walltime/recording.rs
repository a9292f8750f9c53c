//! Opening wallclock events, and reading their rings.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use nix::errno::Errno;
use perfclock::attr::{Frames, Inherit, ReadFormat, SideBand, Wallclock};
use perfclock::sys::{bindings::PERF_FLAG_PID_CGROUP, ioctls};
use perfclock::{Builder, Clock, Event, Fields, Parser, Record, Ring, Support, Target};

use super::{Group, Mark, Moment, Profile, Slice, Subject, cpu_count, now, timed};
use crate::prelude::*;

/// Skips on a kernel whose series has no events for CPUs and cgroups.
pub(crate) fn require_cpu_wide() -> Outcome {
    let _ = Builder::wallclock()?;
    if !Support::probe()?.cpu_wide {
        skip!("this version of the series has no wallclock events for CPUs");
    }
    Ok(())
}

/// The settings of a recording.
#[derive(Clone, Copy)]
pub(crate) struct Recorder {
    builder: Builder<Wallclock>,
    period: u64,
    ring_bytes: usize,
}

impl Recorder {
    /// Samples all states. On a kernel without the PMU, this is the call that says so.
    pub(crate) fn every(period: u64) -> anyhow::Result<Self> {
        let builder = Builder::wallclock()?
            .period(Duration::from_nanos(period))
            .fields(Fields::IP | Fields::TID | Fields::TIME | Fields::CPU | Fields::RAW)
            .time_clock(Clock::Monotonic)
            .read_format(ReadFormat::LOST)
            .side_band(SideBand::TASK);
        Ok(Self {
            builder,
            period,
            ring_bytes: 512 << 10,
        })
    }

    /// With wakers, and open to an unprivileged user.
    pub(crate) fn with_wakers(period: u64) -> anyhow::Result<Self> {
        Ok(Self::every(period)?.with(|builder| builder.wakers().exclude_kernel()))
    }

    /// With user registers and frames. An unprivileged user may not even ask for the kernel's.
    pub(crate) fn user_side(period: u64) -> anyhow::Result<Self> {
        let recorder = Self::every(period)?.with(Mark::fields);
        Ok(recorder.with(|builder| builder.callchain(Frames::User).exclude_kernel()))
    }

    pub(crate) fn with(
        self,
        change: impl FnOnce(Builder<Wallclock>) -> Builder<Wallclock>,
    ) -> Self {
        Self {
            builder: change(self.builder),
            ..self
        }
    }

    /// perf schedules an event that shows its times, and swaps its context between threads.
    pub(crate) fn scheduled(self) -> Self {
        self.with(|builder| builder.read_format(ReadFormat::LOST | ReadFormat::TIME_RUNNING))
    }

    pub(crate) fn ring(self, ring_bytes: usize) -> Self {
        Self { ring_bytes, ..self }
    }

    /// Opens one event, which follows the thread from CPU to CPU.
    pub(crate) fn thread(self, tid: i32) -> anyhow::Result<Recording> {
        self.open_on_threads([vec![Target::thread(tid.cast_unsigned())]])
    }

    /// Opens what `perf record -p` does: an inherited event for each thread and CPU, and a ring for each CPU.
    pub(crate) fn threads(self, tids: &[i32]) -> anyhow::Result<Recording> {
        let on_cpu = |cpu| {
            tids.iter()
                .map(|tid| Target::thread(tid.cast_unsigned()).on_cpu(cpu))
                .collect()
        };
        self.with(|builder| builder.inherit(Inherit::All))
            .open_on_threads((0..cpu_count()? as u32).map(on_cpu))
    }

    /// Opens what `perf record -a` does: an event and a ring for each CPU.
    pub(crate) fn machine(self) -> anyhow::Result<Recording> {
        self.open_on_cpus(-1, 0)
    }

    /// The same for `perf record -G`.
    pub(crate) fn cgroup(self, group: &Group) -> anyhow::Result<Recording> {
        Group::enable_controllers()?;
        self.open_on_cpus(File::open(&group.0)?.as_raw_fd(), PERF_FLAG_PID_CGROUP)
    }

    fn open_on_cpus(self, target: i32, flags: u32) -> anyhow::Result<Recording> {
        require_cpu_wide()?;
        let cpus = (0..cpu_count()? as i32).map(|cpu| vec![cpu]);
        self.open(cpus, |cpu| {
            Event::open_raw(&self.builder.attr(), target, cpu, None, flags)
        })
    }

    /// Records `subject` and its descendants from its release to its exit, which ends the profile's window.
    pub(crate) fn until_exit(self, mut subject: Subject) -> anyhow::Result<Profile> {
        let recording = self.threads(&[subject.pid()])?.start()?;
        subject.release()?;
        let exit = subject.wait()?;
        let mut profile = recording.finish()?;
        profile.window.end = exit;
        Ok(profile)
    }

    fn open_on_threads(
        self,
        targets_by_ring: impl IntoIterator<Item = Vec<Target>>,
    ) -> anyhow::Result<Recording> {
        self.open(targets_by_ring, |target| self.builder.open(target))
    }

    fn open<T: Copy>(
        self,
        targets_by_ring: impl IntoIterator<Item = Vec<T>>,
        open: impl Fn(T) -> perfclock::Result<Event>,
    ) -> anyhow::Result<Recording> {
        attach("attr", format!("{:?}", self.builder.attr()));
        let earliest = now();
        let (mut events, mut rings) = (Vec::new(), Vec::new());
        for targets in targets_by_ring {
            let (&first, others) = targets.split_first().context("no thread to record")?;
            let owner = open(first)?;
            let ring = owner.ring(self.ring_bytes)?;
            events.push(owner);
            for &target in others {
                let event = open(target)?;
                event.set_output(&ring)?;
                events.push(event);
            }
            rings.push(ring);
        }
        let opened = Moment::since(earliest);
        Ok(Recording {
            events,
            rings,
            parser: Parser::new(&self.builder.attr())?,
            started: self.builder.attr().raw().disabled() == 0,
            stopped: false,
            profile: Profile {
                period: self.period,
                window: opened.until(opened),
                slices: Vec::new(),
                forks: BTreeMap::new(),
                exits: BTreeMap::new(),
                count: 0,
                lost: 0,
                announced_lost: 0,
            },
        })
    }
}

/// Open events, and what has been read from them so far.
pub(crate) struct Recording {
    events: Vec<Event>,
    rings: Vec<Ring>,
    parser: Parser,
    started: bool,
    stopped: bool,
    profile: Profile,
}

impl Recording {
    pub(crate) fn events(&self) -> &[Event] {
        &self.events
    }

    pub(crate) fn start(mut self) -> anyhow::Result<Self> {
        self.enable()?;
        Ok(self)
    }

    pub(crate) fn enable(&mut self) -> anyhow::Result<Moment> {
        let ((), moment) = timed(|| self.events.iter().try_for_each(Event::enable))?;
        self.stopped = false;
        if !std::mem::replace(&mut self.started, true) {
            self.profile.window.start = moment;
        }
        Ok(moment)
    }

    /// Goes from the last CPU to the first, so that the flush falls to the one that can be offline.
    pub(crate) fn disable(&mut self) -> anyhow::Result<Moment> {
        let ((), moment) = timed(|| self.events.iter().rev().try_for_each(Event::disable))?;
        (self.profile.window.end, self.stopped) = (moment, true);
        Ok(moment)
    }

    pub(crate) fn flush(&self) -> anyhow::Result<Moment> {
        let flush = |event: &Event| event.flush().map(drop);
        Ok(timed(|| self.events.iter().try_for_each(flush))?.1)
    }

    pub(crate) fn pause(&self, paused: bool) -> Outcome {
        for event in &self.events {
            // SAFETY: this request takes an integer.
            Errno::result(unsafe {
                ioctls::PAUSE_OUTPUT(event.as_fd().as_raw_fd(), paused.into())
            })?;
        }
        Ok(())
    }

    /// Empties the rings, and returns all that has been read so far.
    pub(crate) fn drain(&mut self) -> anyhow::Result<&Profile> {
        for ring in &mut self.rings {
            let mut follows_loss = false;
            while let Some(raw) = ring.next_record()? {
                let record = self.parser.parse(raw)?;
                match &record {
                    Record::Sample(sample) => {
                        self.profile.slices.push(Slice::copy(sample, follows_loss)?)
                    }
                    Record::Fork(task) => drop(
                        self.profile
                            .forks
                            .insert(task.thread.tid.cast_signed(), task.time),
                    ),
                    Record::Exit(task) => drop(
                        self.profile
                            .exits
                            .insert(task.thread.tid.cast_signed(), task.time),
                    ),
                    Record::Lost(lost) => self.profile.announced_lost += lost.count,
                    other => fail!(
                        "a sample, FORK, EXIT or LOST",
                        format!("{other:?}"),
                        "record"
                    ),
                }
                follows_loss = matches!(record, Record::Lost(_));
            }
        }
        Ok(&self.profile)
    }

    /// Disables the events, and checks what must hold of every recording. Nothing may be lost.
    pub(crate) fn finish(self) -> anyhow::Result<Profile> {
        let profile = self.finish_with_loss()?;
        expect_eq!(profile.lost, 0, "lost records");
        expect_eq!(
            profile.weight(|_| true),
            profile.count,
            "sum of all periods, against the events' count"
        );
        Ok(profile)
    }

    pub(crate) fn finish_with_loss(mut self) -> anyhow::Result<Profile> {
        if !self.stopped {
            self.disable()?;
        }
        self.drain()?;
        for event in &self.events {
            let counts = event.read()?;
            self.profile.count += counts.value();
            self.profile.lost += counts.lost().context("no count of lost records")?;
        }
        self.profile.slices.sort_by_key(|slice| slice.start);
        attach("profile", self.profile.to_string());
        self.profile.expect_sound_samples()?;
        self.profile.expect_nothing_outside_the_window()?;
        Ok(self.profile)
    }
}

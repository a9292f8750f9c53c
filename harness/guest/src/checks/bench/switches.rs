//! What observing a context switch costs, with two processes that pass a byte back and forth.

use std::time::Duration;

use perfclock::attr::{Frames, ReadFormat, RegisterSet, SideBand, Software, Source};
use perfclock::{Attr, Builder, Event, Fields, Ring};

use crate::prelude::*;
use crate::walltime::*;

// The baseline has its own boot, in which no perf event has ever been opened.
checks! {
    switch_with_no_event: [VirtualTime, OnlyWhenNamed, OwnBoot],
    switch_with_each_event: [VirtualTime, OnlyWhenNamed, Timeout(300)],
    bytes_per_switch: [VirtualTime, OnlyWhenNamed, Timeout(300)],
}

const ROUND_TRIPS: u64 = 4000;

fn switch_with_no_event() -> Outcome {
    metric(
        "instructions",
        PingPong::hold(ROUND_TRIPS)?
            .play()?
            .instructions_per_switch(),
    );
    Ok(())
}

fn switch_with_each_event() -> Outcome {
    let peers = [
        ("dummy", profiler(Builder::software(Software::Dummy)).attr()),
        (
            "task-clock",
            profiler(Builder::software(Software::TaskClock).period(MS)).attr(),
        ),
        ("every switch", profiler(every_switch()).attr()),
        (
            "wallclock",
            profiler(
                Builder::wallclock()?
                    .period(Duration::from_nanos(MS))
                    .fields(Fields::RAW),
            )
            .attr(),
        ),
        (
            "wallclock with wakers",
            profiler(
                Builder::wallclock()?
                    .period(Duration::from_nanos(MS))
                    .wakers(),
            )
            .attr(),
        ),
    ];
    for (name, attr) in peers {
        for (mode, observe) in [
            ("per task", per_task as fn(_, _) -> _),
            ("inherited", inherited),
            ("one side", one_side),
        ] {
            let (game, bytes) = observe(attr, ROUND_TRIPS)?;
            expect!(bytes > 0 || name == "dummy", "{name} wrote no record");
            metric(format!("{name}, {mode}"), game.instructions_per_switch());
        }
    }
    Ok(())
}

/// The games differ in length so that one fits its ring and the other spans enough periods.
fn bytes_per_switch() -> Outcome {
    fn with_stack<S: Source>(builder: Builder<S>) -> Attr {
        profiler(builder)
            .user_registers(RegisterSet::ALL)
            .user_stack(8 << 10)
            .attr()
    }
    let wallclock = Builder::wallclock()?
        .period(Duration::from_nanos(SECOND / 100))
        .fields(Fields::RAW);
    for (name, attr, round_trips) in [
        ("every switch", with_stack(every_switch()), 400),
        ("wallclock", with_stack(wallclock), 40_000),
    ] {
        let (game, bytes) = inherited(attr, round_trips)?;
        metric(name, bytes as f64 / game.switches as f64);
    }
    Ok(())
}

/// What a profiler without the PMU needs in order to see waits.
fn every_switch() -> Builder<Software> {
    Builder::software(Software::ContextSwitches)
        .period(1)
        .side_band(SideBand::SWITCH)
}

fn profiler<S: Source>(builder: Builder<S>) -> Builder<S> {
    let fields = Fields::IP | Fields::TID | Fields::TIME | Fields::PERIOD;
    builder
        .fields(fields)
        .callchain(Frames::All)
        .read_format(ReadFormat::LOST)
}

/// Each of these returns the game and the bytes written. Nothing reads the rings meanwhile.
fn per_task(attr: Attr, round_trips: u64) -> anyhow::Result<(Game, usize)> {
    let players = PingPong::hold(round_trips)?;
    let observers = players.pids().map(|pid| Observer::open(&attr, pid, -1));
    let observers = observers.into_iter().collect::<Result<_, _>>()?;
    observe(players, observers)
}

/// The other process has no event. To perf, a switch to it is the same as one to idle.
fn one_side(attr: Attr, round_trips: u64) -> anyhow::Result<(Game, usize)> {
    let players = PingPong::hold(round_trips)?;
    let observer = Observer::open(&attr, players.pids()[0], -1)?;
    observe(players, vec![observer])
}

fn inherited(mut attr: Attr, round_trips: u64) -> anyhow::Result<(Game, usize)> {
    attr.raw_mut().set_inherit(1);
    let observer = Observer::open(&attr, 0, 0)?;
    observe(PingPong::hold(round_trips)?, vec![observer])
}

fn observe(players: PingPong, observers: Vec<Observer>) -> anyhow::Result<(Game, usize)> {
    observers
        .iter()
        .try_for_each(|observer| observer.event.enable())?;
    let game = players.play()?;
    Ok((
        game,
        observers
            .into_iter()
            .map(Observer::finish)
            .sum::<anyhow::Result<_>>()?,
    ))
}

struct Observer {
    event: Event,
    ring: Ring,
}

impl Observer {
    fn open(attr: &Attr, pid: i32, cpu: i32) -> perfclock::Result<Self> {
        let event = Event::open_raw(attr, pid, cpu, None, 0)?;
        Ok(Self {
            ring: event.ring(16 << 20)?,
            event,
        })
    }

    fn finish(mut self) -> anyhow::Result<usize> {
        self.event.disable()?;
        expect_eq!(
            self.event.read()?.lost(),
            Some(0),
            "lost records, which cost less than written ones"
        );
        let mut bytes = 0;
        while let Some(record) = self.ring.next_record()? {
            bytes += record.bytes().len();
        }
        Ok(bytes)
    }
}

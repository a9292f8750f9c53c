//! How the work grows with an inherited event for each CPU, as perf opens them.

use std::time::Duration;

use perfclock::attr::{Frames, Inherit};
use perfclock::{Builder, Event, Target};

use crate::prelude::*;
use crate::support::cpu;
use crate::walltime::*;

// `bench` gives it eight CPUs in virtual time. All but one stay idle.
checks! {
    events_for_each_cpu: [OnlyWhenNamed, Timeout(300)],
}

fn events_for_each_cpu() -> Outcome {
    cpu::pin(0)?;
    for cpus in [1, 2, 4, 8] {
        metric(format!("DISABLE, {cpus}"), disable_per_thread(cpus)?);
        metric(format!("report, {cpus}"), report(cpus)?);
    }
    Ok(())
}

fn open(pid: i32, cpus: u32, period: u64) -> anyhow::Result<(Vec<Event>, perfclock::Ring)> {
    let builder = Builder::wallclock()?.period(Duration::from_nanos(period));
    let builder = builder
        .callchain(Frames::All)
        .states(&[State::Sleep])
        .inherit(Inherit::All);
    let open = |cpu| builder.open(Target::thread(pid.cast_unsigned()).on_cpu(cpu));
    let events = (0..cpus).map(open).collect::<Result<Vec<_>, _>>()?;
    let ring = events[0].ring(4 << 20)?;
    Ok((events, ring))
}

fn disable_per_thread(cpus: u32) -> anyhow::Result<f64> {
    const THREADS: usize = 500;
    let mut waiters = Waiters::hold(THREADS)?;
    let (events, _ring) = open(waiters.pid(), cpus, MS)?;
    waiters.release()?;
    events.iter().try_for_each(Event::enable)?;
    sleep(100 * MS);
    let ((), call) = timed(|| events.iter().try_for_each(Event::disable))?;
    waiters.wake()?;
    waiters.wait()?;
    Ok((call.latest - call.earliest) as f64 / THREADS as f64)
}

/// How much later a sleep returns when it is sampled.
fn report(cpus: u32) -> anyhow::Result<f64> {
    become_real_time(1)?;
    let cost = |period| {
        let (events, _ring) = open(0, cpus, period)?;
        events.iter().try_for_each(Event::enable)?;
        let turns = (0..200).map(|_| {
            let due = now() + MS;
            sleep_until(due);
            now() - due
        });
        let mut lengths = Vec::from_iter(turns);
        lengths.sort_unstable();
        anyhow::Ok(lengths[lengths.len() / 2] as f64)
    };
    Ok(cost(MS / 2)? - cost(1000 * SECOND)?)
}

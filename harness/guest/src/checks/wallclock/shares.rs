//! A thread's time is split between the states as its workload dictates.

use std::time::Duration;

use nix::sys::prctl::set_timerslack;
use nix::time::{ClockId, clock_getres};
use perfclock::attr::{Inherit, Software};
use perfclock::{Builder, Event, Fields, Parser, Target};

use crate::prelude::*;
use crate::support::{cpu, sysctl};
use crate::walltime::*;

checks! {
    sleep_that_task_clock_misses_is_fully_there: [VirtualTime],
    spin_30_sleep_70_reads_30_70: [VirtualTime],
    four_spinners_read_25_running_75_runnable: [VirtualTime],
    spinners_that_rotate_at_the_tick_are_sampled_evenly: [VirtualTime],
    wait_for_a_cpu_after_wakeup_is_runnable: [VirtualTime],
    short_waits_weigh_as_much_as_a_long_one: [VirtualTime],
    sample_rate_limit_loses_no_time: [VirtualTime],
    frequency_is_a_fixed_period_in_children_too: [VirtualTime],
}

fn sleep_that_task_clock_misses_is_fully_there() -> Outcome {
    const NAP: u64 = 500 * MS;
    let recorder = Recorder::every(MS)?;
    let subject = Subject::hold(|| sleeping(now() + NAP))?;
    let tid = subject.pid();
    let task_clock = Builder::software(Software::TaskClock)
        .enabled()
        .open(Target::thread(tid.cast_unsigned()))?;
    let profile = recorder.until_exit(subject)?;

    expect_in!(
        task_clock.read()?.value(),
        1..NAP / 10,
        "nanoseconds seen by task-clock"
    );
    expect_in!(
        profile.time_in(tid, State::Sleep),
        NAP - 2 * MS..=profile.total(tid),
        "nanoseconds asleep"
    );
    profile.expect_whole_window(tid)
}

fn spin_30_sleep_70_reads_30_70() -> Outcome {
    const ROUNDS: u64 = 10;
    let recorder = Recorder::every(MS)?;
    let origin = now() + 200 * MS;
    let subject = Subject::start(|| {
        for start in (0..=ROUNDS).map(|round| origin + round * 100 * MS) {
            sleep_until(start);
            spin_until(start + 30 * MS);
        }
        Ok(())
    })?;
    let recording = recorder.thread(subject.pid())?;
    sleep_until(origin - 35 * MS);
    let recording = recording.start()?;
    sleep(ROUNDS * 100 * MS);
    let profile = recording.finish()?;

    // Each stretch of a round can be off by up to two periods.
    for (state, each_round) in [(State::Running, 30), (State::Sleep, 70)] {
        let expected = ROUNDS * (each_round - 2) * MS..=ROUNDS * (each_round + 2) * MS;
        expect_in!(
            profile.time_in(subject.pid(), state),
            expected,
            "nanoseconds of {state}"
        );
    }
    profile.expect_whole_window(subject.pid())
}

fn four_spinners_read_25_running_75_runnable() -> Outcome {
    expect_quarters(libc::SCHED_OTHER, 0)
}

/// Evenly spaced expiries would favour some. With HRTICK, as on 7.3, only this policy rotates so.
fn spinners_that_rotate_at_the_tick_are_sampled_evenly() -> Outcome {
    let _one_tick = sysctl::Override::set("kernel/sched_rr_timeslice_ms", 1)?;
    let _unthrottled = sysctl::Override::set("kernel/sched_rt_runtime_us", -1)?;
    expect_quarters(libc::SCHED_RR, 1)
}

fn expect_quarters(policy: i32, priority: i32) -> Outcome {
    let tick = clock_getres(ClockId::CLOCK_MONOTONIC_COARSE)?
        .tv_nsec()
        .cast_unsigned();
    let recorders = [tick, 2 * tick, 4 * tick, 7 * MS].map(Recorder::every);
    let recorders = recorders.into_iter().collect::<Result<Vec<_>, _>>()?;
    let spinners = (0..4).map(|_| Subject::hold(|| spinning(u64::MAX)));
    let mut spinners = spinners.collect::<Result<Vec<_>, _>>()?;
    let tids: Vec<_> = spinners.iter().map(Subject::pid).collect();
    let recordings = recorders
        .iter()
        .map(|recorder| recorder.ring(2 << 20).threads(&tids));
    let mut recordings = recordings.collect::<Result<Vec<_>, _>>()?;

    become_real_time(priority + 1)?;
    for &tid in &tids {
        set_policy(tid, policy, priority)?;
    }
    spinners.iter_mut().try_for_each(Subject::release)?;
    recordings
        .iter_mut()
        .try_for_each(|recording| recording.enable().map(drop))?;
    sleep(1000 * tick);
    // The clean-up waits for ordinary kernel threads.
    for &tid in &tids {
        set_policy(tid, libc::SCHED_OTHER, 0)?;
    }
    recordings
        .iter_mut()
        .try_for_each(|recording| recording.disable().map(drop))?;
    drop(spinners);

    for recording in recordings {
        let profile = recording.finish()?;
        let (period, error) = (profile.period, profile.sampling_error(0.25));
        for &tid in &tids {
            profile.expect_whole_window(tid)?;
            for (state, quarters) in [(State::Running, 1), (State::Runnable, 3)] {
                let share = profile.total(tid) / 4 * quarters;
                expect_in!(
                    profile.time_in(tid, state),
                    share - error..=share + error,
                    "nanoseconds that thread {tid} was {state}, at a period of {period}"
                );
            }
        }
    }
    Ok(())
}

fn wait_for_a_cpu_after_wakeup_is_runnable() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    become_real_time(1)?;
    let recording = recorder.thread(tid)?.start()?;
    sleep(50 * MS);
    let ((), woken) = timed(|| waiter.wake())?;
    spin(50 * MS);
    waiter.wait()?;
    let profile = recording.finish()?;

    let asleep = profile.of(tid).next().context("no sample")?;
    expect_eq!(asleep.state, State::Sleep, "state of the first sample");
    expect_in!(
        asleep.end,
        woken.range(),
        "end of the sleep, against the time of the wake-up"
    );
    let (start, end) = (woken.latest, woken.latest + 50 * MS);
    profile.expect_phase(
        tid,
        Phase {
            name: "the wait for a CPU",
            state: State::Runnable,
            start,
            end,
        },
    )
}

fn short_waits_weigh_as_much_as_a_long_one() -> Outcome {
    const PERIOD: u64 = 10 * MS;
    let recorder = Recorder::every(PERIOD)?;
    let long = Waiters::start(1)?;
    let short = Subject::start(|| {
        set_timerslack(1)?;
        loop {
            sleep(100 * US);
        }
    })?;
    let exact = Builder::wallclock()?
        .states(&[State::Sleep])
        .open(Target::thread(short.pid().cast_unsigned()))?;
    let recording = recorder.threads(&[long.pid(), short.pid()])?;
    let switches_before = context_switches(short.pid())?;
    let recording = recording.start()?;
    exact.enable()?;
    sleep(2 * SECOND);
    let (exact, switches) = (
        exact.read()?.value(),
        context_switches(short.pid())? - switches_before,
    );
    let profile = recording.finish()?;

    profile.expect_whole_window(long.pid())?;
    profile.expect_whole_window(short.pid())?;
    let (asleep, records) = (
        profile.time_in(short.pid(), State::Sleep),
        profile.of(short.pid()).count() as u64,
    );
    let error = profile.sampling_error(exact as f64 / (2 * SECOND) as f64) + 2 * PERIOD;
    expect_in!(
        asleep,
        exact.saturating_sub(error)..=exact + error,
        "weight of the short waits, against their exact sum"
    );
    expect_in!(
        records,
        1..switches / 10,
        "records for {switches} context switches"
    );
    note!(
        "{switches} waits made {records} records, with {} ms asleep against {} ms in one wait",
        asleep / MS,
        profile.total(long.pid()) / MS
    );
    Ok(())
}

fn sample_rate_limit_loses_no_time() -> Outcome {
    let recorder = Recorder::every(100 * US)?.ring(2 << 20);
    let _limit = sysctl::Override::set("kernel/perf_event_max_sample_rate", 100)?;
    let subject = Subject::hold(|| spinning(now() + SECOND))?;
    let tid = subject.pid();
    let switches = Builder::software(Software::ContextSwitches)
        .enabled()
        .open(Target::thread(tid.cast_unsigned()))?;
    let profile = recorder.until_exit(subject)?;

    // The timer may be one sample ahead of the limit. Each switch away and the exit can end a stretch.
    let most = profile.window.length().end().div_ceil(10 * MS) + switches.read()?.value() + 2;
    let running = profile
        .of(tid)
        .filter(|slice| slice.state == State::Running && slice.gap.is_none())
        .count() as u64;
    expect_in!(
        running,
        90..=most,
        "running samples with an IP in a second, when 100 are allowed"
    );
    profile.expect_whole_window(tid)
}

/// As `perf record -F` opens it. The bindings offer only a period.
fn frequency_is_a_fixed_period_in_children_too() -> Outcome {
    // Taken for a frequency once more, this is still a valid period.
    const PERIOD: u64 = 100 * US;
    let builder = Builder::wallclock()?.period(Duration::from_secs(1));
    let mut attr = builder
        .fields(Fields::TID)
        .inherit(Inherit::All)
        .enabled()
        .attr();
    attr.raw_mut().set_freq(1);
    attr.raw_mut().__bindgen_anon_1.sample_freq = SECOND / PERIOD;
    cpu::pin(0)?;
    let event = Event::open_raw(&attr, 0, 0, None, 0)?;
    let mut ring = event.ring(64 << 10)?;
    let child = Subject::start(|| spinning(now() + 50 * MS))?;
    let tid = child.pid().cast_unsigned();
    child.wait()?;

    let (parser, records) = (Parser::new(&attr)?, ring.drain()?);
    let samples = records.iter().flat_map(|raw| parser.sample(raw.as_raw()));
    let weights = Vec::from_iter(
        samples
            .filter(|sample| sample.thread().is_some_and(|thread| thread.tid == tid))
            .filter_map(|sample| sample.period()),
    );
    expect_in!(
        weights.iter().sum::<u64>(),
        49 * MS..,
        "nanoseconds of a child that spins for 50 ms"
    );
    let odd = weights.iter().find(|&weight| weight % PERIOD != 0);
    expect_eq!(odd, None, "a weight that is no multiple of the period");
    Ok(())
}

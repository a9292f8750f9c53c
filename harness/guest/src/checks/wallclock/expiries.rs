//! A sample says where its thread was at its expiries, and those favour no part of a program.

use nix::sys::prctl::set_timerslack;
use perfclock::{Builder, Target};

use crate::prelude::*;
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    no_loop_locks_on_to_the_expiries: [VirtualTime, Timeout(90)],
    run_that_the_timer_missed_is_not_put_at_the_next_sleep: [VirtualTime],
    run_that_the_timer_missed_is_not_put_at_the_next_sample: [VirtualTime],
    every_expiry_has_its_stack_at_the_highest_rate_allowed: [VirtualTime],
    thread_that_enables_its_own_event_is_sampled_at_once: [VirtualTime],
}

const SAMPLE_RATE: &str = "kernel/perf_event_max_sample_rate";

/// Besides lengths drawn at random, there are those that a hash of one multiplication locks on to.
fn no_loop_locks_on_to_the_expiries() -> Outcome {
    const PERIOD: u64 = 500 * US;
    const GOLDEN: f64 = 1.618_033_988_749_895;
    let recorder = Recorder::every(PERIOD)?.with(|builder| builder.states(&[State::Running]));
    let counter = Builder::wallclock()?.states(&[State::Running]).enabled();
    let mut random = fastrand::Rng::with_seed(seed());
    let drawn = [(); 6].map(|()| 0.8 + 3.0 * random.f64());
    set_timerslack(1)?;
    for periods in [1.0, 2.0, GOLDEN, GOLDEN, GOLDEN * GOLDEN]
        .into_iter()
        .chain(drawn)
    {
        let (length, phase) = (periods * PERIOD as f64, random.f64());
        let first = (now() as f64 / length).ceil() + phase;
        let exact = counter.open(Target::this_thread())?;
        let recording = recorder.thread(0)?.start()?;
        for turn in 0..(400.0 / periods) as u32 {
            let start = (first + f64::from(turn)) * length;
            sleep_until(start as u64);
            spin_until((start + length / 5.0) as u64);
        }
        let running = exact.read()?.value();
        let profile = recording.finish()?;
        let error = profile.sampling_error(running as f64 / *profile.window.length().end() as f64);
        expect_in!(
            profile.weight(|_| true),
            running.saturating_sub(error)..=running + error,
            "nanoseconds running in a loop of {periods:.3} periods"
        );
    }
    Ok(())
}

/// A thread that works for `work` and then sleeps for 1 ms, with a timer that may sample `rate`
/// times a second of the 1,000 that it should.
fn record_at(rate: u32, work: u64) -> anyhow::Result<Profile> {
    let recorder = Recorder::user_side(MS)?;
    let _limit = Override::set(SAMPLE_RATE, rate)?;
    recorder.until_exit(Subject::hold(|| {
        for _ in 0..300 * MS / work {
            spin(work);
            sleep(MS);
        }
        Ok(())
    })?)
}

fn run_that_the_timer_missed_is_not_put_at_the_next_sleep() -> Outcome {
    let profile = record_at(50, 3 * MS)?;
    let mut sleeps = profile.slices.iter().filter(|it| it.state == State::Sleep);
    let sleep_call = sleeps.next_back().context("no sleep")?.ip;
    let running = profile.weight(|it| it.state == State::Running);
    expect_in!(running, 250 * MS.., "nanoseconds running");
    // The call itself takes some microseconds of each turn.
    expect_in!(
        profile.weight(|it| it.state == State::Running && it.ip == sleep_call),
        ..running / 10,
        "nanoseconds running in the call that sleeps"
    );
    Ok(())
}

fn run_that_the_timer_missed_is_not_put_at_the_next_sample() -> Outcome {
    let profile = record_at(50, 300 * MS)?;
    let has_stack = |it: &&Slice| it.state == State::Running && it.gap.is_none();
    let with_stacks = Vec::from_iter(profile.slices.iter().filter(has_stack));
    expect_in!(with_stacks.len(), 12.., "stacks in 300 ms, at 50 a second");
    // Two expiries can lie next to each other.
    for slice in with_stacks {
        expect_in!(slice.weight, ..=2 * MS, "weight of {slice}");
    }
    Ok(())
}

/// Half of the expiries come less than a period after the one before.
fn every_expiry_has_its_stack_at_the_highest_rate_allowed() -> Outcome {
    let shed = record_at(1000, 300 * MS)?.weight(|it| it.gap.is_some());
    expect_in!(shed, ..=3 * MS, "nanoseconds without a stack");
    Ok(())
}

/// No switch comes to start the timer.
fn thread_that_enables_its_own_event_is_sampled_at_once() -> Outcome {
    let recording = Recorder::user_side(MS)?.thread(0)?;
    become_real_time(1)?;
    // The timer of an earlier check has then fired for the last time.
    sleep(SECOND);
    let mut recording = recording.start()?;
    spin(20 * MS);
    let samples = recording.drain()?.slices.len();
    expect_in!(samples, 15.., "samples in 20 periods");
    Ok(())
}

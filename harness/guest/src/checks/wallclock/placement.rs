//! Where and when the PMU does its work.

use std::fs;
use std::io::{self, Read, Write};

use crate::prelude::*;
use crate::support::cpu;
use crate::walltime::*;

checks! {
    sleeper_is_sampled_where_it_may_run_now: [Smp],
    each_cpus_event_reports_a_sleeper_in_its_turn: [Smp],
    isolated_sleeper_is_sampled_from_the_recorders_cpu: [Smp, Config("NO_HZ_FULL"), BootArg("nohz_full=1")],
    no_timer_is_left_on_an_idle_isolated_cpu: [Smp, Config("NO_HZ_FULL"), BootArg("nohz_full=1")],
    heartbeat_starts_afresh_for_each_wait: [VirtualTime],
    sleep_ends_inside_the_call_that_wakes_it: [Smp],
}

/// A thread that waits on CPU 1. The caller ends up on CPU 0.
fn waiter_on_cpu_1() -> anyhow::Result<Waiters> {
    cpu::pin(1)?;
    let waiter = Waiters::start(1)?;
    cpu::pin(0)?;
    Ok(waiter)
}

/// Covers a heartbeat and a flush, with an event for any CPU and with one for each.
fn expect_sampled_on_cpu_0(tid: i32) -> Outcome {
    let recorder = Recorder::every(MS)?;
    for recording in [recorder.thread(tid)?, recorder.threads(&[tid])?] {
        let mut recording = recording.start()?;
        await_that("the heartbeat took a sample", 100 * MS, || {
            Ok(!recording.drain()?.slices.is_empty())
        })?;
        sleep(10 * MS);
        let profile = recording.finish()?;
        profile.expect_whole_window(tid)?;
        for slice in &profile.slices {
            expect_eq!(slice.cpu, 0, "CPU of {slice}");
        }
    }
    Ok(())
}

fn sleeper_is_sampled_where_it_may_run_now() -> Outcome {
    let waiter = waiter_on_cpu_1()?;
    cpu::pin_task(waiter.pid(), 0)?;
    expect_sampled_on_cpu_0(waiter.pid())
}

/// A disable spares the other CPUs' events their report, but not once they are enabled afresh.
fn each_cpus_event_reports_a_sleeper_in_its_turn() -> Outcome {
    let waiter = Waiters::start(1)?;
    let mut recording = Recorder::every(MS)?.threads(&[waiter.pid()])?;
    for cpu in 0..2 {
        let event = &recording.events()[cpu];
        event.enable()?;
        sleep(10 * MS);
        event.disable()?;
        let weight = recording.drain()?.weight(|slice| slice.cpu as usize == cpu);
        expect_in!(weight, 9 * MS.., "nanoseconds reported on CPU {cpu}");
    }
    Ok(())
}

fn isolated_sleeper_is_sampled_from_the_recorders_cpu() -> Outcome {
    let waiter = waiter_on_cpu_1()?;
    expect_sampled_on_cpu_0(waiter.pid())
}

fn no_timer_is_left_on_an_idle_isolated_cpu() -> Outcome {
    let armed = || anyhow::Ok(fs::read_to_string("/proc/timer_list")?.contains("wallclock"));
    let rest = SharedWord::new()?;
    let (mut gate, mut opener) = io::pipe()?;
    cpu::pin(1)?;
    let subject = Subject::start(|| {
        while rest.get() == 0 {}
        gate.read_exact(&mut [0])?;
        // The list can skip a timer if another one expires while it is read.
        let is_armed = (0..10).any(|_| armed().unwrap_or(false));
        expect!(is_armed, "expected a timer once the thread runs again");
        Ok(())
    })?;
    cpu::pin(0)?;
    let _recording = Recorder::every(1000 * SECOND)?
        .thread(subject.pid())?
        .start()?;
    await_that("the timer was armed", MS, armed)?;
    rest.set(1);
    await_syscall(subject.pid(), libc::SYS_read)?;
    expect!(!armed()?, "expected no timer once the thread sleeps");
    opener.write_all(&[0])?;
    subject.wait().map(drop)
}

/// After 16 s the beat has backed off so far that the next would come at 31 s.
fn heartbeat_starts_afresh_for_each_wait() -> Outcome {
    let second_wait = now() + 17 * SECOND;
    let subject = Subject::start(|| sleeping(second_wait).and_then(|()| parked(&[])))?;
    let mut recording = Recorder::every(MS)?.thread(subject.pid())?.start()?;
    sleep_until(second_wait + 2 * SECOND);
    let slices = &recording.drain()?.slices;
    let beats = slices.iter().filter(|slice| slice.start >= second_wait);
    let beats = beats.filter(|slice| slice.ongoing).count();
    expect_eq!(beats, 1, "heartbeats in the first 2 s of the second wait");
    Ok(())
}

fn sleep_ends_inside_the_call_that_wakes_it() -> Outcome {
    let recorder = Recorder::every(MS)?.with(|builder| builder.states(&[State::Sleep]));
    // Or the kernel would patch its hooks in and out for each round.
    let _spare = recorder.ring(4096).thread(0)?;
    for _ in 0..40 {
        let waiter = waiter_on_cpu_1()?;
        let recording = recorder.ring(4096).thread(waiter.pid())?.start()?;
        sleep(3 * MS);
        let ((), call) = timed(|| waiter.wake())?;
        waiter.wait()?;
        let profile = recording.finish()?;
        let slice = profile.slices.iter().find(|slice| !slice.ongoing);
        let slice = slice.context("no sample")?;
        expect_in!(slice.end, call.range(), "end of {slice}");
    }
    Ok(())
}

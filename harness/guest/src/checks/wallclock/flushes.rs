//! Having waits reported while the event goes on, and what a worker may write.

use std::time::Duration;

use perfclock::attr::{Inherit, ReadFormat, Software};
use perfclock::{Builder, Clock, Fields, Parser, Record, Target};

use crate::prelude::*;
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    flush_reports_a_wait_and_sampling_goes_on: [VirtualTime],
    flush_goes_on_in_the_ring_of_another_cpu: [Smp, FullSpeed],
    each_flush_goes_on_with_the_threads_left_out: [VirtualTime],
    flush_lets_a_reader_make_room: [VirtualTime],
    remote_sample_is_dropped_if_its_thread_ran_meanwhile: [VirtualTime],
    heartbeat_reads_its_group_up_to_date: [VirtualTime],
    closing_a_leader_costs_its_member_no_wait: [VirtualTime],
}

fn flush_reports_a_wait_and_sampling_goes_on() -> Outcome {
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    let mut recording = Recorder::user_side(MS)?.threads(&[tid])?;
    let start = recording.enable()?;
    for _ in 0..2 {
        sleep(20 * MS);
        let flushed = recording.flush()?;
        recording.drain()?.expect_total(tid, start.until(flushed))?;
    }
    sleep(20 * MS);
    let profile = recording.finish()?;
    profile.expect_whole_window(tid)?;
    (profile.slices.iter()).try_for_each(|slice| Mark::of(tid).expect_in(slice))
}

/// Nobody reads, and the samples take a ring and a quarter. All is over long before a heartbeat.
fn flush_goes_on_in_the_ring_of_another_cpu() -> Outcome {
    const THREADS: usize = 280;
    let mut waiters = Waiters::hold(THREADS)?;
    let recorder = Recorder::every(MS)?.ring(16 << 10);
    let recording = recorder.threads(&[waiters.pid()])?;
    waiters.release()?;
    let recording = recording.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    expect_eq!(profile.tids().len(), THREADS, "threads in the samples");
    Ok(())
}

/// The ring takes some 85 samples at a time, and nobody reads it during a flush.
fn each_flush_goes_on_with_the_threads_left_out() -> Outcome {
    const THREADS: usize = 200;
    let mut waiters = Waiters::hold(THREADS)?;
    let recorder = Recorder::every(MS)?.ring(8 << 10);
    let mut recording = recorder.threads(&[waiters.pid()])?;
    waiters.release()?;
    recording.enable()?;
    for _ in 0..3 {
        sleep(10 * MS);
        let before = recording.drain()?.slices.len();
        let left = recording.events()[0].flush()? as usize;
        let written = recording.drain()?.slices.len() - before;
        expect_eq!(written + left, THREADS, "threads reported and left out");
    }
    expect_eq!(recording.drain()?.tids().len(), THREADS, "threads heard of");
    Ok(())
}

/// The stacks would fill the ring four times over.
fn flush_lets_a_reader_make_room() -> Outcome {
    let mut waiters = Waiters::hold(120)?;
    let builder = Mark::fields(Builder::wallclock()?.period(Duration::from_millis(1)));
    let target = Target::thread(waiters.pid().cast_unsigned()).on_cpu(0);
    let event = builder
        .fields(Fields::RAW)
        .inherit(Inherit::All)
        .open(target)?;
    let mut ring = event.ring(8 << 10)?;
    waiters.release()?;
    event.enable()?;
    sleep(10 * MS);

    let (parser, mut stacks) = (Parser::new(&builder.fields(Fields::RAW).attr())?, 0);
    std::thread::scope(|scope| {
        let disabling = scope.spawn(|| event.disable());
        loop {
            let is_over = disabling.is_finished();
            while let Some(raw) = ring.next_record()? {
                if let Record::Sample(sample) = parser.parse(raw)? {
                    stacks += u32::from(sample.interval().is_some_and(|it| it.gap.is_none()));
                }
            }
            if is_over {
                return anyhow::Ok(());
            }
            sleep(20 * MS);
        }
    })?;
    expect_eq!(stacks, 120, "samples with a stack");
    Ok(())
}

/// The thread preempts the worker as that copies its stack. `finish` sees time charged twice.
fn remote_sample_is_dropped_if_its_thread_ran_meanwhile() -> Outcome {
    let _unlimited = Override::set("kernel/perf_cpu_time_max_percent", 0)?;
    let subject = Subject::start(|| {
        become_real_time(1)?;
        on_a_deep_stack(|| {
            loop {
                sleep(2 * MS);
            }
        })
    })?;
    await_blocked(subject.pid())?;
    let recorder = Recorder::user_side(10 * US)?.with(|builder| builder.user_stack(LARGEST_STACK));
    let recorder = recorder.with(|builder| builder.states(&[State::Sleep]));
    let mut recording = recorder.ring(1 << 20).thread(subject.pid())?.start()?;
    for _ in 0..300 {
        recording.flush()?;
        recording.drain()?;
    }
    let profile = recording.finish()?;
    let ended = profile.slices.iter().filter(|slice| !slice.ongoing);
    expect_in!(ended.count(), 10.., "waits that ended among the flushes");
    Ok(())
}

fn heartbeat_reads_its_group_up_to_date() -> Outcome {
    let recorder = Recorder::every(MS)?
        .with(|builder| builder.fields(Fields::READ).read_format(ReadFormat::GROUP));
    let waiter = Waiters::start(1)?;
    let recording = recorder.thread(waiter.pid())?;
    let member = Builder::wallclock()?.time_clock(Clock::Monotonic).enabled();
    let _member = member.open_in_group(&recording.events()[0])?;
    let mut recording = recording.start()?;
    sleep(1500 * MS);
    let beat = recording.drain()?.slices.first().context("no heartbeat")?;
    expect_eq!(
        beat.counts[1],
        beat.end - beat.start,
        "the member's count in {beat}"
    );
    Ok(())
}

fn closing_a_leader_costs_its_member_no_wait() -> Outcome {
    let waiter = Waiters::start(1)?;
    let target = Target::thread(waiter.pid().cast_unsigned());
    let leader = Builder::software(Software::Dummy).enabled().open(target)?;
    let member = Builder::wallclock()?.period(Duration::from_millis(1));
    let member = member.open_in_group(&leader)?;
    let ((), start) = timed(|| member.enable())?;
    sleep(50 * MS);
    drop(leader);
    let ((), end) = timed(|| member.disable())?;
    let sampled = member.read()?.value();
    expect_in!(sampled, start.until(end).weight(MS), "nanoseconds sampled");
    Ok(())
}

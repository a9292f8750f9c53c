//! Every thread's time adds up in a recording of the whole machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::unistd::{Uid, getpid, setuid};
use perfclock::record::Thread;

use crate::prelude::*;
use crate::support::cpu;
use crate::support::kernel_threads::KernelThread;
use crate::support::process::USER;
use crate::walltime::*;

checks! {
    machine_has_the_threads_that_slept_before_it: [VirtualTime],
    machine_has_kernel_threads: [VirtualTime],
    machine_follows_a_thread_from_fork_to_exit: [VirtualTime],
    machine_goes_on_through_a_set_uid_exec: [VirtualTime],
    machine_starts_afresh_for_each_recording: [VirtualTime, OwnBoot],
    machine_beats_ever_more_slowly_for_a_sleeper: [VirtualTime],
    machine_names_the_waker: [VirtualTime],
    machine_agrees_with_a_recording_of_the_thread: [VirtualTime, FullSpeed],
    machine_keeps_all_time_across_hotplug: [Smp],
    machine_can_be_enabled_after_hotplug: [Smp],
    machine_flush_is_one_sample_for_all_cpus: [Smp, FullSpeed],
    machine_keeps_a_wait_that_ends_on_a_disabled_cpu: [Smp],
    machine_disable_goes_on_in_the_ring_of_another_cpu: [Smp, FullSpeed],
}

fn machine_has_the_threads_that_slept_before_it() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    // More than a sweep's first list holds.
    let waiters = Waiters::start(150)?;
    let recording = recorder.machine()?.start()?;
    sleep(50 * MS);
    let profile = recording.finish()?;
    for tid in waiters.tids()? {
        profile.expect_whole_window(tid)?;
        (profile.of(tid)).try_for_each(|slice| Mark::of(tid).expect_in(slice))?;
    }
    Ok(())
}

fn machine_has_kernel_threads() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let before = KernelThread::all()?;
    let recording = recorder.machine()?.start()?;
    sleep(50 * MS);
    let profile = recording.finish()?;
    let after = KernelThread::all()?;
    let lasting = (before.iter()).filter(|old| after.iter().any(|new| new.tid == old.tid));
    expect_in!(lasting.clone().count(), 10.., "kernel threads");
    { lasting }.try_for_each(|thread| profile.expect_whole_window(thread.tid))
}

/// The thread's last wait ends well before the first heartbeat.
fn machine_follows_a_thread_from_fork_to_exit() -> Outcome {
    let recorder = Recorder::every(MS)?.with(|builder| builder.states(&[State::Running]));
    let (all, running) = (Recorder::every(MS)?.machine()?, recorder.machine()?);
    let (all, _running) = (all.start()?, running.start()?);
    let subject = Subject::start(|| {
        // A worker may still be freeing the threads of an earlier check.
        become_real_time(1)?;
        sleep(30 * MS);
        spinning(now() + 30 * MS)
    })?;
    let tid = subject.pid();
    subject.wait()?;
    let profile = all.finish()?;
    expect_lifetime(&profile, tid)?;
    expect_in!(profile.time_in(tid, State::Running), 25 * MS.., "running");
    Ok(())
}

/// An exit has some work left between the last sample and its record.
fn expect_lifetime(profile: &Profile, tid: i32) -> Outcome {
    let fork = *profile.forks.get(&tid).context("no FORK record")?;
    let exit = *profile.exits.get(&tid).context("no EXIT record")?;
    let first = profile.of(tid).next().context("no sample")?;
    let last = profile.of(tid).last().context("no sample")?;
    let born = Moment {
        earliest: fork,
        latest: first.start.min(fork + 20 * MS),
    };
    let gone = Moment {
        earliest: last.end.max(exit - 20 * MS),
        latest: exit,
    };
    profile.expect_total(tid, born.until(gone))
}

fn machine_goes_on_through_a_set_uid_exec() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let ordinary = workload_command("parked");
    fs::copy(ordinary.get_program(), "set-uid")?;
    fs::set_permissions("set-uid", Permissions::from_mode(0o4755))?;
    let mut subject = Subject::hold(|| {
        setuid(Uid::from_raw(USER))?;
        let mut program = Command::new("./set-uid");
        Err(program.args(ordinary.get_args()).exec().into())
    })?;
    let tid = subject.pid();
    let mut recording = recorder.machine()?.start()?;
    subject.release()?;
    await_parked(tid)?;
    sleep(50 * MS);
    let status = fs::read_to_string(format!("/proc/{tid}/status"))?;
    expect!(status.contains("Uid:\t1000\t0\t"), "not set-uid: {status}");
    // `finish` would mind the EXIT record that perf writes at such an exec.
    recording.disable()?;
    recording.drain()?.expect_whole_window(tid)
}

/// Between the two recordings nothing follows the thread, and it goes from running to asleep.
fn machine_starts_afresh_for_each_recording() -> Outcome {
    let (recorder, rest) = (Recorder::every(MS)?, SharedWord::new()?);
    let subject = Subject::start(|| {
        while rest.get() == 0 {
            spin(MS);
        }
        parked(&[])
    })?;
    sleep(5 * MS);
    recorder.machine()?.start()?.finish()?;
    rest.set(1);
    await_parked(subject.pid())?;
    let recording = recorder.machine()?.start()?;
    sleep(50 * MS);
    let profile = recording.finish()?;
    let asleep = profile.time_in(subject.pid(), State::Sleep);
    expect_in!(asleep, profile.window.weight(MS), "nanoseconds asleep");
    Ok(())
}

fn machine_beats_ever_more_slowly_for_a_sleeper() -> Outcome {
    let recorder = Recorder::user_side(10 * MS)?;
    let waiter = Waiters::start(1)?;
    let mut recording = recorder.machine()?.start()?;
    sleep(110 * SECOND);
    let beats = Vec::from_iter(recording.drain()?.of(waiter.pid()));
    let lengths = Vec::from_iter(beats.iter().map(|it| (it.end - it.start) / MS));
    expect_in!(beats.len(), 7..=9, "heartbeats, of {lengths:?} ms");
    expect_in!(lengths[0], ..1600, "milliseconds in the first");
    let longest = *lengths.iter().max().context("no heartbeat")?;
    expect_in!(longest, 31_000..33_000, "milliseconds in the longest");
    (beats.iter()).try_for_each(|slice| Mark::of(waiter.pid()).expect_in(slice))
}

fn machine_names_the_waker() -> Outcome {
    let recorder = Recorder::with_wakers(MS)?;
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    let recording = recorder.machine()?.start()?;
    sleep(20 * MS);
    waiter.wake()?;
    waiter.wait()?;
    let profile = recording.finish()?;
    let own = getpid().as_raw();
    let waker_of = |tid| profile.of(tid).find_map(|slice| slice.waker);
    let id = own.cast_unsigned();
    let this_thread = Waker::Task(Thread { pid: id, tid: id });
    expect_eq!(waker_of(tid), Some(this_thread), "waker of the futex");
    expect_eq!(waker_of(own), Some(Waker::Timer), "waker of the sleep");
    Ok(())
}

/// One timer serves both, at the same expiries, and neither sample may cost the other its stack.
fn machine_agrees_with_a_recording_of_the_thread() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    let subject = Subject::start(work_and_rest)?;
    let tid = subject.pid();
    let machine = recorder.machine()?.start()?;
    let thread = recorder.thread(tid)?.start()?;
    sleep(300 * MS);
    let (thread, machine) = (thread.finish()?, machine.finish()?);
    for profile in [&thread, &machine] {
        profile.expect_whole_window(tid)?;
        let running = profile.time_in(tid, State::Running);
        let shed = profile.weight(|slice| slice.tid == tid && slice.gap.is_some());
        expect_in!(shed, ..=running / 20, "nanoseconds without a stack");
    }
    let longer = machine.total(tid) - thread.total(tid);
    for state in State::ALL {
        let alone = thread.time_in(tid, state);
        let expected = alone.saturating_sub(MS)..=alone + longer + MS;
        expect_in!(machine.time_in(tid, state), expected, "nanoseconds {state}");
    }
    Ok(())
}

/// perf takes a CPU's events away when it goes offline.
fn machine_keeps_all_time_across_hotplug() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    cpu::pin(1)?;
    let sleeper = Waiters::start(1)?;
    cpu::pin(0)?;
    let mut recording = recorder.machine()?.start()?;
    let offline = Offline::take(1)?;
    let heard = recording.drain()?.of(sleeper.pid()).count();
    await_that("a heartbeat found the sleeper", 100 * MS, || {
        Ok(recording.drain()?.of(sleeper.pid()).count() > heard)
    })?;
    drop(offline);

    cpu::pin(1)?;
    let newcomer = Subject::start(|| spinning(now() + 100 * MS))?;
    let tid = newcomer.pid();
    newcomer.wait()?;
    let _offline_again = cpu::pin(0).and_then(|()| Offline::take(1))?;
    let profile = recording.finish()?;
    profile.expect_whole_window(sleeper.pid())?;
    expect_lifetime(&profile, tid)
}

fn machine_can_be_enabled_after_hotplug() -> Outcome {
    let mut recording = Recorder::every(MS)?.machine()?;
    drop(Offline::take(1)?);
    let waiter = waiters_on(1, 1)?;
    for _ in 0..2 {
        let before = recording.drain()?.total(waiter.pid());
        let start = recording.enable()?;
        sleep(30 * MS);
        let span = start.until(recording.disable()?);
        sleep(30 * MS);
        let added = recording.drain()?.total(waiter.pid()) - before;
        expect_in!(added, span.weight(MS), "nanoseconds charged");
    }
    Ok(())
}

fn waiters_on(cpu: usize, count: usize) -> anyhow::Result<Waiters> {
    cpu::pin(cpu)?;
    let waiters = Waiters::start(count)?;
    cpu::pin(0)?;
    Ok(waiters)
}

fn machine_flush_is_one_sample_for_all_cpus() -> Outcome {
    let recorder = Recorder::every(100 * US)?.with(|builder| builder.states(&[State::Sleep]));
    let waiters = [waiters_on(0, 1)?, waiters_on(1, 1)?];
    let mut recording = recorder.machine()?;
    let start = recording.enable()?;
    for round in 1..=2 {
        sleep(20 * MS);
        let flushed = recording.flush()?;
        let profile = recording.drain()?;
        for (cpu, waiter) in waiters.iter().enumerate() {
            profile.expect_total(waiter.pid(), start.until(flushed))?;
            let cpus = Vec::from_iter(profile.of(waiter.pid()).map(|it| it.cpu as usize));
            expect_eq!(cpus, vec![cpu; round], "CPUs of its samples");
        }
    }
    Ok(())
}

fn machine_keeps_a_wait_that_ends_on_a_disabled_cpu() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let waiter = waiters_on(1, 1)?;
    let tid = waiter.pid();
    let mut recording = recorder.machine()?;
    let start = recording.enable()?;
    sleep(100 * MS);
    let ((), end) = timed(|| recording.events()[0].disable())?;
    cpu::pin_task(tid, 0)?;
    waiter.wake()?;
    waiter.wait()?;
    recording.finish()?.expect_total(tid, start.until(end))
}

/// Nobody reads, and the sleepers of CPU 0 take more than its ring.
fn machine_disable_goes_on_in_the_ring_of_another_cpu() -> Outcome {
    let recorder = Recorder::every(MS)?.with(|builder| builder.states(&[State::Sleep]));
    let recorder = recorder.with(|builder| builder.exclude_kernel());
    let waiters = waiters_on(0, 500)?;
    let recording = recorder.ring(32 << 10).machine()?.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    (waiters.tids()?.into_iter()).try_for_each(|tid| profile.expect_whole_window(tid))
}

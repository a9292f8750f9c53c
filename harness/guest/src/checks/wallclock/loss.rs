//! What happens as the ring fills.

use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use perfclock::attr::Notify;

use crate::prelude::*;
use crate::support::process::{Child, as_ordinary_user};
use crate::walltime::*;

checks! {
    full_ring_reports_its_loss: [VirtualTime],
    remote_sample_after_a_lost_record_keeps_its_tid: [VirtualTime],
    heartbeat_waits_for_room_in_the_ring: [VirtualTime],
    heartbeat_goes_on_as_soon_as_there_is_room: [VirtualTime],
    heartbeat_waits_for_a_paused_ring: [VirtualTime],
    paused_ring_loses_no_time: [VirtualTime],
    paused_ring_keeps_the_time_of_a_thread_that_exits: [VirtualTime],
    paused_ring_keeps_the_time_up_to_a_disable: [VirtualTime],
    paused_ring_keeps_its_time_beside_another_recorder: [VirtualTime],
    paused_ring_of_root_costs_a_user_no_time: [VirtualTime],
    flush_into_a_small_ring_sheds_stacks_and_keeps_the_time: [VirtualTime],
    each_event_of_a_ring_signals_its_owner: [VirtualTime],
}

const ONE_PAGE: usize = 4096;

fn full_ring_reports_its_loss() -> Outcome {
    const STEP: u64 = 20 * MS;
    const STEPS: u64 = 60;
    let recorder = Recorder::every(MS)?.ring(ONE_PAGE);
    let origin = now() + 200 * MS;
    let timetable = || {
        (0..STEPS)
            .map(|step| origin + step * STEP)
            .zip([State::Running, State::Sleep].into_iter().cycle())
    };
    let subject = Subject::start(|| {
        // A kernel thread could otherwise take part of a step.
        become_real_time(2)?;
        sleep_until(origin);
        timetable().try_for_each(|(start, state)| {
            if state == State::Running {
                spinning(start + STEP)
            } else {
                sleeping(start + STEP)
            }
        })
    })?;
    let tid = subject.pid();
    let mut recording = recorder.thread(tid)?.start()?;
    // The ring is read twice, each time while the subject sleeps.
    for step in [21, 41] {
        sleep_until(origin + step * STEP + STEP / 4);
        recording.drain()?;
    }
    let exit = subject.wait()?;
    let profile = recording.finish_with_loss()?;

    expect_in!(
        profile.announced_lost,
        1..profile.lost,
        "records in LOST records, which cannot tell of the last loss"
    );
    expect_in!(
        profile.count,
        profile.window.start.until(exit).weight(MS),
        "the count, which includes lost time"
    );
    // Each lost sample weighs a period or more; the EXIT record is the one other loss.
    let missing = profile.count - profile.total(tid);
    expect_in!(
        missing,
        (profile.lost - 1) * MS..profile.count,
        "nanoseconds missing from the samples"
    );
    timetable().try_for_each(|(start, state)| {
        let phase = Phase {
            name: "a step",
            state,
            start: start + STEP / 4,
            end: start + STEP * 3 / 4,
        };
        profile.expect_no_other_state(tid, phase)
    })
}

/// Writing a LOST record fills in the sample's ids afresh, from the task that is running.
fn remote_sample_after_a_lost_record_keeps_its_tid() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields).ring(ONE_PAGE);
    let waiters = Waiters::start(24)?;
    let tids = waiters.tids()?;
    let mut recording = recorder.threads(&tids)?;
    for _ in 0..2 {
        recording.enable()?;
        sleep(20 * MS);
        recording.disable()?;
        recording.drain()?;
    }
    let profile = recording.finish_with_loss()?;

    let slice = profile
        .slices
        .iter()
        .find(|slice| slice.follows_loss)
        .context("no sample follows a LOST record")?;
    expect_in!(slice.tid, tids, "TID of the sample after the LOST record");
    expect_eq!(slice.pid, waiters.pid(), "its PID");
    Mark::of(slice.tid).expect_in(slice)
}

/// Unread for two minutes, the ring would overflow three times over with heartbeats.
fn heartbeat_waits_for_room_in_the_ring() -> Outcome {
    let recorder = Recorder::every(MS)?.ring(ONE_PAGE);
    let waiters = Waiters::start(20)?;
    let tids = waiters.tids()?;
    let mut recording = recorder.threads(&tids)?.start()?;
    sleep(120 * SECOND);
    expect_in!(
        recording.drain()?.slices.len(),
        tids.len()..,
        "samples in the ring"
    );
    let profile = recording.finish()?;
    tids.iter()
        .try_for_each(|&tid| profile.expect_whole_window(tid))
}

/// The ring holds a quarter of the samples of one beat.
fn heartbeat_goes_on_as_soon_as_there_is_room() -> Outcome {
    let recorder = Recorder::user_side(MS)?.ring(2 * ONE_PAGE);
    let waiters = Waiters::start(120)?;
    let tids = waiters.tids()?;
    let mut recording = recorder.threads(&tids)?.start()?;
    for _ in 0..75 {
        sleep(20 * MS);
        recording.drain()?;
    }
    let profile = recording.drain()?;
    expect_eq!(
        profile.tids().len(),
        tids.len(),
        "threads heard of after one beat"
    );
    (profile.slices.iter()).try_for_each(|slice| Mark::of(slice.tid).expect_in(slice))
}

/// Its sample would be too large to be held.
fn heartbeat_waits_for_a_paused_ring() -> Outcome {
    let recorder = Recorder::user_side(MS)?.with(|builder| builder.user_stack(10_000));
    let waiter = on_a_deep_stack(|| Waiters::start(1))?;
    let recording = recorder.ring(4 * ONE_PAGE).thread(waiter.pid())?.start()?;
    for paused in [true, false] {
        recording.pause(paused)?;
        sleep(2 * SECOND);
    }
    recording.finish()?.expect_whole_window(waiter.pid())
}

/// Waits end during the pause, and flushes come. Their samples would be more than can be held.
fn paused_ring_loses_no_time() -> Outcome {
    let subject = Subject::start(work_and_rest)?;
    let recorder = Recorder::every(MS)?.ring(2 * ONE_PAGE);
    let recording = recorder.thread(subject.pid())?.start()?;
    sleep(20 * MS);
    recording.pause(true)?;
    for _ in 0..10 {
        sleep(21 * MS);
        recording.flush()?;
    }
    recording.pause(false)?;
    sleep(20 * MS);
    recording.finish()?.expect_whole_window(subject.pid())
}

fn paused_ring_keeps_the_time_of_a_thread_that_exits() -> Outcome {
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    let mut recording = Recorder::every(MS)?.thread(tid)?;
    let start = recording.enable()?;
    recording.pause(true)?;
    sleep(50 * MS);
    let ((), exit) = timed(|| waiter.wake().and_then(|()| waiter.wait()))?;
    expect_eq!(recording.drain()?.slices.len(), 0, "samples in the pause");
    recording.pause(false)?;
    // The EXIT record is lost, like all side-band records in a pause.
    (recording.finish_with_loss()?).expect_total(tid, start.until(exit))
}

fn paused_ring_keeps_the_time_up_to_a_disable() -> Outcome {
    let waiter = Waiters::start(1)?;
    let mut recording = Recorder::every(MS)?.thread(waiter.pid())?.start()?;
    recording.pause(true)?;
    sleep(50 * MS);
    recording.disable()?;
    recording.pause(false)?;
    recording.finish()?.expect_whole_window(waiter.pid())
}

/// Several pauses, which together hold more than there is room for in one.
fn paused_ring_keeps_its_time_beside_another_recorder() -> Outcome {
    let subject = Subject::start(work_and_rest)?;
    let recorder = Recorder::every(MS)?;
    let _other = recorder.thread(subject.pid())?.start()?;
    let mut recording = recorder.ring(4 * ONE_PAGE).thread(subject.pid())?.start()?;
    for _ in 0..5 {
        recording.pause(true)?;
        sleep(80 * MS);
        recording.pause(false)?;
        recording.drain()?;
    }
    recording.finish()?.expect_whole_window(subject.pid())
}

fn paused_ring_of_root_costs_a_user_no_time() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    let (tid, paused, done) = (SharedWord::new()?, SharedWord::new()?, SharedWord::new()?);
    let user = Child::fork(|| {
        as_ordinary_user(|| {
            let waiter = Waiters::start(1)?;
            tid.set(waiter.pid() as u64);
            paused.await_set()?;
            let recording = recorder.thread(waiter.pid())?.start()?;
            sleep(50 * MS);
            recording.finish()?.expect_whole_window(waiter.pid())?;
            done.await_set().map(drop)
        })
    })?;
    let tid = tid.await_set()? as i32;
    let recording = recorder.thread(tid)?.start()?;
    recording.pause(true)?;
    paused.set(1);
    sleep(500 * MS);
    recording.pause(false)?;
    let profile = recording.finish();
    done.set(1);
    user.wait()?;
    profile?.expect_whole_window(tid)
}

/// The stacks would fill the ring five times over.
fn flush_into_a_small_ring_sheds_stacks_and_keeps_the_time() -> Outcome {
    let recorder = Recorder::user_side(MS)?.with(|builder| builder.user_stack(4096));
    let waiters = (0..40).map(|_| on_a_deep_stack(|| Waiters::start(1)));
    let waiters = waiters.collect::<Result<Vec<_>, _>>()?;
    let tids = Vec::from_iter(waiters.iter().map(Waiters::pid));
    let recording = recorder.ring(8 * ONE_PAGE).threads(&tids)?.start()?;
    sleep(100 * MS);
    let profile = recording.finish()?;
    let whole = profile.slices.iter().filter(|slice| slice.gap.is_none());
    expect_in!(whole.count(), 5.., "samples that kept their stacks");
    tids.iter()
        .try_for_each(|&tid| profile.expect_whole_window(tid))
}

/// One report writes a sample for both events, and wakes their ring once.
fn each_event_of_a_ring_signals_its_owner() -> Outcome {
    const F_SETSIG: i32 = 10;
    let signals = [Signal::SIGUSR1, Signal::SIGUSR2];
    let blocked = SigSet::from_iter(signals);
    blocked.thread_block()?;
    let mut pending = SignalFd::with_flags(&blocked, SfdFlags::SFD_NONBLOCK)?;
    let waiter = Waiters::start(1)?;
    let recorder = Recorder::every(MS)?.with(|builder| builder.notify(Notify::Samples(1)));
    let recorder = recorder.with(|builder| builder.states(&[State::Sleep]));
    let recording = recorder.threads(&[waiter.pid(); 2])?;
    for (event, signal) in recording.events().iter().zip(signals) {
        for (command, value) in [
            (libc::F_SETOWN, std::process::id() as i32),
            (F_SETSIG, signal as i32),
            (libc::F_SETFL, libc::O_ASYNC),
        ] {
            // SAFETY: each of these commands takes an integer.
            Errno::result(unsafe { libc::fcntl(event.as_fd().as_raw_fd(), command, value) })?;
        }
    }
    let _recording = recording.start()?;
    sleep(2 * SECOND);
    let received = Vec::from_iter(pending.by_ref().map(|info| info.ssi_signo));
    expect_eq!(
        received,
        signals.map(|signal| signal as u32),
        "signals after a heartbeat"
    );
    Ok(())
}

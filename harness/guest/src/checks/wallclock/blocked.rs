//! Waits that outlast a recording, or begin before it.

use std::os::fd::AsFd;
use std::{fs, io};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::prelude::*;
use crate::walltime::*;

checks! {
    disable_reports_the_wait_in_progress: [VirtualTime],
    prctl_disable_reports_the_wait_in_progress: [VirtualTime],
    disable_can_be_killed_while_its_worker_is_starved: [VirtualTime],
    endless_wait_appears_during_the_recording: [VirtualTime],
    earlier_wait_is_clipped_to_the_recording: [VirtualTime],
    disabled_time_is_not_charged: [VirtualTime],
    poll_and_epoll_wait_return_once_and_on_time: [VirtualTime],
}

fn disable_reports_the_wait_in_progress() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let mut waiter = Waiters::hold(1)?;
    let recording = recorder.thread(waiter.pid())?.start()?;
    waiter.release()?;
    sleep(200 * MS);
    let profile = recording.finish()?;

    profile.expect_whole_window(waiter.pid())?;
    let last = profile.slices.last().context("no sample")?;
    expect_eq!(
        (last.state, last.ongoing),
        (State::Sleep, true),
        "state of {last}, and whether it is ongoing"
    );
    expect_in!(
        last.end,
        profile.window.end.range(),
        "end of the last sample, against the time of DISABLE"
    );
    Ok(())
}

fn prctl_disable_reports_the_wait_in_progress() -> Outcome {
    let waiter = Waiters::start(1)?;
    let mut recording = Recorder::every(MS)?.thread(waiter.pid())?;
    let start = recording.enable()?;
    sleep(100 * MS);
    // SAFETY: this option takes no argument.
    let (_, end) =
        timed(|| Errno::result(unsafe { libc::prctl(libc::PR_TASK_PERF_EVENTS_DISABLE) }))?;
    recording
        .drain()?
        .expect_total(waiter.pid(), start.until(end))
}

/// The check outranks the worker and never blocks, and the recorder outranks the check.
fn disable_can_be_killed_while_its_worker_is_starved() -> Outcome {
    const PF_EXITING: u64 = 4;
    let waiter = Waiters::start(1)?;
    let mut recording = Recorder::every(MS)?.thread(waiter.pid())?.start()?;
    let mut recorder = Subject::hold(|| recording.disable().map(drop))?;
    sleep(10 * MS);
    set_policy(recorder.pid(), libc::SCHED_FIFO, 3)?;
    become_real_time(2)?;
    recorder.release()?;
    await_syscall(recorder.pid(), libc::SYS_ioctl)?;
    kill(Pid::from_raw(recorder.pid()), Signal::SIGKILL)?;

    let stat = fs::read_to_string(format!("/proc/{}/stat", recorder.pid()))?;
    let flags: u64 = stat.split(' ').nth(8).context("no flags")?.parse()?;
    expect!(
        flags & PF_EXITING != 0,
        "the recorder outlives SIGKILL: {stat}"
    );
    Ok(())
}

fn endless_wait_appears_during_the_recording() -> Outcome {
    // The kernel's timer wheel may add an eighth to the intervals of 2 s and 16 s.
    const FIRST: u64 = 2 * SECOND * 9 / 8;
    const LONGEST: u64 = 16 * SECOND * 9 / 8;
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    let switches = context_switches(tid)?;
    let mut recording = recorder.thread(tid)?.start()?;

    sleep(FIRST);
    expect_in!(
        recording.drain()?.slices.len(),
        1..=2,
        "samples after {} ms of waiting",
        FIRST / MS
    );
    sleep(100 * SECOND);
    // After 1, 3, 7, 15 and 31 s, then every 16 s.
    expect_in!(
        recording.drain()?.slices.len(),
        8..=10,
        "samples after 100 s more"
    );
    let profile = recording.finish()?;

    for slice in profile.of(tid) {
        expect_in!(slice.end - slice.start, 1..=LONGEST, "length of {slice}");
        Mark::of(tid).expect_in(slice)?;
    }
    expect_eq!(context_switches(tid)?, switches, "context switches");
    profile.expect_whole_window(tid)
}

/// The wait begins before the event is opened, and again goes on for a while before it is enabled.
fn earlier_wait_is_clipped_to_the_recording() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    sleep(100 * MS);
    let enabled_at_open = recorder.with(|builder| builder.enabled()).thread(tid)?;
    let enabled_later = recorder.thread(tid)?;
    sleep(100 * MS);
    let enabled_later = enabled_later.start()?;
    sleep(100 * MS);
    let ((), woken) = timed(|| waiter.wake())?;
    waiter.wait()?;

    for recording in [enabled_at_open, enabled_later] {
        let profile = recording.finish()?;
        let wait = profile.of(tid).next().context("no sample")?;
        expect_in!(
            wait.start,
            profile.window.start.range(),
            "start of the wait, against the time of enabling"
        );
        expect_in!(
            wait.weight,
            profile.window.start.until(woken).weight(MS),
            "weight of the wait"
        );
    }
    Ok(())
}

fn disabled_time_is_not_charged() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let blocked = Waiters::start(1)?;
    let busy = Subject::start(work_and_rest)?;
    let mut recording = recorder.threads(&[blocked.pid(), busy.pid()])?;
    let mut windows = Vec::new();
    for pause in [50 * MS, 3 * SECOND, 50 * MS] {
        let start = recording.enable()?;
        sleep(50 * MS);
        windows.push(start.until(recording.disable()?));
        sleep(pause);
    }
    let profile = recording.finish()?;

    for slice in &profile.slices {
        let holds =
            |window: &Span| window.start.earliest <= slice.start && slice.time <= window.end.latest;
        expect!(
            windows.iter().any(holds),
            "expected {slice} to lie within one of {windows:?}"
        );
    }
    for tid in [blocked.pid(), busy.pid()] {
        for window in &windows {
            let bounds = window.start.earliest..=window.end.latest;
            let weight = profile.weight(|slice| slice.tid == tid && bounds.contains(&slice.start));
            expect_in!(
                weight,
                window.weight(MS),
                "nanoseconds charged to thread {tid} for {window:?}"
            );
        }
    }
    Ok(())
}

const TIMEOUT_MS: u16 = 4000;

/// Each wait is long enough to be sampled by the heartbeat, and is also flushed.
fn poll_and_epoll_wait_return_once_and_on_time() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let mut subject = Subject::hold(|| {
        let (silent, _writer) = io::pipe()?;
        let epoll = Epoll::new(EpollCreateFlags::empty())?;
        epoll.add(&silent, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        expect_one_timeout("poll", || {
            poll(
                &mut [PollFd::new(silent.as_fd(), PollFlags::POLLIN)],
                TIMEOUT_MS,
            )
            .map(|ready| ready as usize)
        })?;
        expect_one_timeout("epoll_wait", || {
            epoll.wait(&mut [EpollEvent::empty()], TIMEOUT_MS)
        })
    })?;
    let mut recording = recorder.thread(subject.pid())?.start()?;
    subject.release()?;
    for _ in 0..2 {
        sleep(3500 * MS);
        recording.disable()?;
        recording.enable()?;
    }
    subject.wait()?;

    let remote = recording
        .finish()?
        .slices
        .iter()
        .filter(|slice| slice.ongoing)
        .count();
    expect_in!(remote, 4.., "samples taken during the two waits");
    Ok(())
}

fn expect_one_timeout(call: &str, wait: impl FnOnce() -> nix::Result<usize>) -> Outcome {
    let sleeps =
        || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.voluntary_context_switches());
    let (sleeps_before, start) = (sleeps()?, now());
    let result = wait();
    let (elapsed, timeout) = (now() - start, u64::from(TIMEOUT_MS) * MS);
    expect_eq!(result, Ok(0), "result of {call}");
    expect_eq!(
        sleeps()? - sleeps_before,
        1,
        "times that {call} went to sleep"
    );
    // Both calls grant their timer a thousandth of the timeout as slack; then comes the wake-up.
    expect_in!(
        elapsed,
        timeout..=timeout + timeout / 1000 + MS,
        "nanoseconds in {call}"
    );
    Ok(())
}

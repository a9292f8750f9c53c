//! What a sample says of the whole wait, when it is asked to.

use std::fs;

use crate::prelude::*;
use crate::support::process::{Child, as_ordinary_user};
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    each_piece_of_a_wait_says_when_it_began: [VirtualTime],
    wait_from_before_the_first_event_says_so: [VirtualTime],
    system_call_of_a_wait_is_the_one_in_proc: [VirtualTime],
    system_call_is_withheld_with_the_stack: [VirtualTime, Config("SECURITY_YAMA")],
    wait_for_a_quota_is_told_from_one_for_a_cpu: [VirtualTime, Config("CFS_BANDWIDTH")],
}

fn recorder() -> anyhow::Result<Recorder> {
    Ok(Recorder::every(MS)?.with(|builder| builder.waits().exclude_kernel()))
}

fn wait_of(slice: &Slice) -> anyhow::Result<Wait> {
    slice.wait.with_context(|| format!("{slice} has no wait"))
}

/// Two pieces by a worker and one at the end, and then the wait for the CPU.
fn each_piece_of_a_wait_says_when_it_began() -> Outcome {
    let mut waiter = Waiters::hold(1)?;
    let mut recording = recorder()?.thread(waiter.pid())?;
    let ((), blocked) = timed(|| waiter.release())?;
    recording.enable()?;
    for _ in 0..2 {
        sleep(10 * MS);
        recording.flush()?;
    }
    sleep(10 * MS);
    become_real_time(1)?;
    let ((), woken) = timed(|| waiter.wake())?;
    spin(10 * MS);
    recording.flush()?;
    spin(10 * MS);
    waiter.wait()?;
    let profile = recording.finish()?;

    for (state, pieces, began) in [(State::Sleep, 3, blocked), (State::Runnable, 2, woken)] {
        let slices = Vec::from_iter(profile.slices.iter().filter(|it| it.state == state));
        expect_in!(slices.len(), pieces.., "pieces of the wait as {state}");
        for slice in &slices[..pieces] {
            let wait = wait_of(slice)?;
            expect_in!(wait.begin, began.range(), "beginning of {slice}");
            expect!(!wait.began_earlier, "expected {slice} to be seen whole");
        }
    }
    Ok(())
}

fn first_sample(tid: i32) -> anyhow::Result<Slice> {
    let recording = recorder()?.thread(tid)?.start()?;
    sleep(10 * MS);
    recording.finish()?.slices.pop().context("no sample")
}

fn wait_from_before_the_first_event_says_so() -> Outcome {
    let waiter = Waiters::start(1)?;
    let wait = wait_of(&first_sample(waiter.pid())?)?;
    expect!(
        wait.began_earlier,
        "expected {wait:?} to have begun earlier"
    );
    Ok(())
}

/// A thread that was preempted in its own code is in none.
fn system_call_of_a_wait_is_the_one_in_proc() -> Outcome {
    const ARCH: u32 = if cfg!(target_arch = "x86_64") {
        0xc000_003e
    } else {
        0xc000_00b7
    };
    let (waiter, reader) = (Waiters::start(1)?, Subject::hold(|| Ok(()))?);
    for tid in [waiter.pid(), reader.pid()] {
        let shown = fs::read_to_string(format!("/proc/{tid}/syscall"))?;
        let number = shown.split(' ').next().context("no number")?.parse()?;
        let call = wait_of(&first_sample(tid)?)?.syscall;
        let call = call.map(|call| (call.number, call.arch));
        expect_eq!(call, Some((number, ARCH)), "system call of {tid}");
    }

    let never = SharedWord::new()?;
    let spinner = Subject::start(|| {
        while never.get() == 0 {}
        Ok(())
    })?;
    sleep(20 * MS);
    become_real_time(1)?;
    let recording = recorder()?.thread(spinner.pid())?.start()?;
    spin(10 * MS);
    let slice = recording.finish()?.slices.swap_remove(0);
    expect_eq!(wait_of(&slice)?.syscall, None, "system call in {slice}");
    Ok(())
}

fn system_call_is_withheld_with_the_stack() -> Outcome {
    let _scope = Override::set("kernel/yama/ptrace_scope", 1)?;
    as_ordinary_user(|| {
        let waiter = Waiters::start(1)?;
        let sibling = Child::fork(|| {
            let slice = first_sample(waiter.pid())?;
            let shown = (slice.gap, wait_of(&slice)?.syscall);
            expect_eq!(
                shown,
                (Some(Gap::Withheld), None),
                "gap and call of {slice}"
            );
            Ok(())
        });
        sibling?.wait()
    })
}

/// The outside truth is the cgroup's own count of the time for which it was throttled.
fn wait_for_a_quota_is_told_from_one_for_a_cpu() -> Outcome {
    let spinner = || Subject::start(|| spinning(u64::MAX));
    let (held, free) = (spinner()?, spinner()?);
    let group = Group::throttling(held.pid())?;
    let throttled_time = || {
        let stat = fs::read_to_string(group.0.join("cpu.stat"))?;
        let value = stat
            .lines()
            .find_map(|it| it.strip_prefix("throttled_usec "));
        anyhow::Ok(value.context("no throttled_usec")?.parse::<u64>()? * US)
    };
    let recording = recorder()?.threads(&[held.pid(), free.pid()])?.start()?;
    sleep(400 * MS);
    group.set("cpu.max", "max")?;
    sleep(100 * MS);
    let (truth, profile) = (throttled_time()?, recording.finish()?);

    let flagged =
        |tid| profile.weight(|it| it.tid == tid && it.wait.is_some_and(|it| it.throttled));
    expect_in!(truth, 200 * MS.., "nanoseconds throttled, by cpu.stat");
    // Each of the waits also has a turn of the other thread at either end.
    expect_in!(
        flagged(held.pid()),
        truth - 20 * MS..truth + 50 * MS,
        "nanoseconds flagged"
    );
    expect_in!(
        profile.time_in(free.pid(), State::Runnable),
        20 * MS..,
        "the other's wait"
    );
    expect_eq!(
        flagged(free.pid()),
        0,
        "nanoseconds flagged in the other thread"
    );
    Ok(())
}

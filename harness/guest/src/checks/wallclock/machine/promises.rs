//! What is promised of a thread's events holds for the machine's too.

use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use perfclock::attr::Software;
use perfclock::record::Thread;
use perfclock::{Builder, ErrorKind};

use crate::prelude::*;
use crate::support::cpu;
use crate::support::process::{Child, as_ordinary_user, as_user_at_paranoia};
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    machine_is_refused_to_an_ordinary_user,
    machine_is_refused_as_a_member_of_a_group,
    machine_withholds_a_sleepers_stack_without_cap_perfmon: [VirtualTime],
    machine_shows_a_pid_namespace_only_its_own: [VirtualTime],
    machine_samples_an_isolated_sleeper_from_elsewhere:
        [Smp, Config("NO_HZ_FULL"), BootArg("nohz_full=1")],
    machine_loses_no_time_to_the_budget: [VirtualTime, OwnBoot],
    machine_keeps_a_real_time_thread_prompt: [VirtualTime, FullSpeed, OwnBoot, Timeout(90)],
    machine_adds_at_most_500_instructions_a_switch: [VirtualTime, FullSpeed, OwnBoot],
}

fn machine_is_refused_to_an_ordinary_user() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    recorder.machine()?;
    as_ordinary_user(|| {
        let error = recorder.machine().err().context("it was opened")?;
        let kind = error.downcast_ref().map(perfclock::Error::kind);
        expect_eq!(kind, Some(ErrorKind::Permission), "{error}");
        Ok(())
    })
}

/// Hotplug would part it from its leader.
fn machine_is_refused_as_a_member_of_a_group() -> Outcome {
    require_cpu_wide()?;
    let leader = Builder::software(Software::Dummy).open_cpu_wide(0)?;
    let member = Builder::wallclock()?.period(Duration::from_millis(1));
    member.open_cpu_wide(0)?;
    let error = member.open_in_group(&leader).err().context("it joined")?;
    expect_eq!(error.errno(), Some(libc::EINVAL), "{error}");
    Ok(())
}

fn machine_withholds_a_sleepers_stack_without_cap_perfmon() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    let roots = Waiters::start(1)?;
    as_user_at_paranoia(0, || {
        let recording = recorder.machine()?.start()?;
        sleep(20 * MS);
        let profile = recording.finish()?;
        for slice in profile.of(roots.pid()) {
            let shown = (slice.gap, slice.ip, slice.stack.len());
            expect_eq!(shown, (Some(Gap::Withheld), 0, 0), "{slice}");
        }
        profile.expect_whole_window(roots.pid())
    })
}

fn machine_shows_a_pid_namespace_only_its_own() -> Outcome {
    let recorder = Recorder::with_wakers(MS)?;
    let _outsider = Subject::start(work_and_rest)?;
    let as_init = || {
        let woken = SharedWord::new()?;
        let mut pipe = std::io::pipe()?;
        let recording = recorder.machine()?.start()?;
        let child = Child::fork(|| {
            std::io::Read::read_exact(&mut pipe.0, &mut [0])?;
            woken.set(1);
            parked(&[])
        })?;
        sleep(20 * MS);
        std::io::Write::write_all(&mut pipe.1, &[0])?;
        woken.await_set()?;
        let profile = recording.finish()?;
        expect_eq!(Vec::from_iter(profile.tids()), [1, 2], "threads");
        let waker = profile.of(child.pid()).find_map(|slice| slice.waker);
        expect_eq!(waker, Some(Waker::Task(Thread { pid: 1, tid: 1 })), "waker");
        profile.expect_whole_window(1)
    };
    Child::fork(|| {
        unshare(CloneFlags::CLONE_NEWPID)?;
        Child::fork(as_init)?.wait()
    })?
    .wait()
}

fn machine_samples_an_isolated_sleeper_from_elsewhere() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    cpu::pin(1)?;
    let waiter = Waiters::start(1)?;
    cpu::pin(0)?;
    let mut recording = recorder.machine()?.start()?;
    await_that("the heartbeat took a sample", 100 * MS, || {
        Ok(recording.drain()?.of(waiter.pid()).count() > 0)
    })?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    for slice in profile.of(waiter.pid()) {
        expect_eq!(slice.cpu, 0, "CPU of {slice}");
        Mark::of(waiter.pid()).expect_in(slice)?;
    }
    profile.expect_whole_window(waiter.pid())
}

fn machine_loses_no_time_to_the_budget() -> Outcome {
    let recorder = Recorder::user_side(10 * US)?.ring(8 << 20);
    let _limit = Override::set("kernel/perf_cpu_time_max_percent", 1)?;
    let mut rally = PingPong::hold(u64::MAX / 4)?;
    let recording = recorder.machine()?.start()?;
    rally.start()?;
    sleep(200 * MS);
    let profile = recording.finish()?;
    for tid in rally.pids() {
        profile.expect_whole_window(tid)?;
        let merged = profile.of(tid).filter(|slice| slice.merged).count();
        expect_in!(merged, 1.., "samples that the budget merged");
    }
    Ok(())
}

/// Thousands of heartbeats fall due together, and a thread works on a deep stack.
fn machine_keeps_a_real_time_thread_prompt() -> Outcome {
    let recorder = Recorder::user_side(5 * MS)?.with(|builder| builder.user_stack(LARGEST_STACK));
    await_idle_kernel()?;
    let _sleepers = Waiters::start(3000)?;
    let deep = on_a_deep_stack(|| Subject::start(work_and_rest))?;
    let mut recording = recorder.ring(32 << 20).machine()?.start()?;
    let late = worst_wake_up(1700 * MS, || Ok(()))?;
    let profile = recording.drain()?;
    expect_in!(profile.tids().len(), 3000.., "threads in the samples");
    expect_in!(
        profile.total(deep.pid()),
        SECOND..,
        "the deep thread's time"
    );
    note!("at worst {} us late", late / US);
    expect_in!(late, ..500 * US, "nanoseconds of wake-up latency");
    Ok(())
}

fn machine_adds_at_most_500_instructions_a_switch() -> Outcome {
    let recorder = Recorder::with_wakers(10 * MS)?;
    let cost = || anyhow::Ok(PingPong::hold(4000)?.play()?.instructions_per_switch());
    await_idle_kernel()?;
    let bare = cost()?;
    let recording = recorder.machine()?.start()?;
    let added = cost()? - bare;
    recording.finish()?;
    note!("{added:.0} instructions");
    expect_in!(added, 100.0..=500.0, "instructions added to a switch");
    Ok(())
}

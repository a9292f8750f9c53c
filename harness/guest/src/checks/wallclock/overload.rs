//! Anyone can open the heaviest events, and the machine must stay usable.

use perfclock::attr::Inherit;

use crate::prelude::*;
use crate::support::kernel_threads::KernelThread;
use crate::support::process::as_ordinary_user;
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    heavy_events_do_not_hang_one_cpu: [VirtualTime, OwnBoot],
    heavy_events_do_not_hang_two_cpus: [Smp, OwnBoot],
    sampling_keeps_to_perf_cpu_time_max_percent: [VirtualTime, FullSpeed, OwnBoot, Timeout(90)],
    real_time_thread_is_prompt_beside_the_heaviest_events: [VirtualTime, FullSpeed, OwnBoot, Timeout(90)],
    real_time_thread_is_prompt_beside_thousands_of_sleepers: [VirtualTime, FullSpeed, OwnBoot, Timeout(90)],
    no_time_is_lost_to_the_budget: [VirtualTime, OwnBoot],
    no_time_is_lost_to_the_budget_in_a_crowd: [VirtualTime, OwnBoot],
    long_wait_keeps_its_stack_when_short_ones_do_not: [VirtualTime, OwnBoot],
    users_stacks_are_shed_before_roots: [VirtualTime],
    endless_disables_leave_no_debt_to_others: [VirtualTime, OwnBoot],
    endless_flushes_keep_to_the_budget: [VirtualTime, OwnBoot, Timeout(120)],
}

const PERCENT: &str = "kernel/perf_cpu_time_max_percent";

fn heavy_events_do_not_hang_one_cpu() -> Outcome {
    expect_a_game_to_end(Load::wallclock(10 * US, 16)?)
}

fn heavy_events_do_not_hang_two_cpus() -> Outcome {
    expect_a_game_to_end(Load::wallclock(10 * US, 32)?)
}

/// The verdict is the deadline's. The count shows that the events were at work.
fn expect_a_game_to_end(load: Load) -> Outcome {
    as_ordinary_user(|| {
        let players = on_a_deep_stack(|| PingPong::hold(200))?;
        let events = load.open(&players.pids())?;
        players.play()?;
        let mut sampled = 0;
        for event in &events {
            sampled += event.read()?.value();
        }
        expect_in!(sampled, 1.., "nanoseconds sampled");
        Ok(())
    })
}

/// What sampling takes shows in how much less gets done than with events that never expire.
///
/// Under KASAN one report takes milliseconds, and the window would hold too few of them.
fn sampling_keeps_to_perf_cpu_time_max_percent() -> Outcome {
    let switches_beside = |load: Load, run_up| {
        let (rallies, _events) = load.on_rallies(1)?;
        let switches = || context_switches(rallies[0].pids()[0]);
        sleep(run_up);
        let (before, start) = (switches()?, now());
        sleep(60 * MS);
        anyhow::Ok((switches()? - before) as f64 / (now() - start) as f64)
    };
    await_idle_kernel()?;
    become_real_time(1)?;
    let unhindered = switches_beside(Load::wallclock(1000 * SECOND, 16)?, MS)?;
    for (limit, run_up) in [(25.0, 150 * MS), (10.0, 50 * MS)] {
        let _limit = Override::set(PERCENT, limit)?;
        let rate = switches_beside(Load::wallclock(10 * US, 16)?, run_up)?;
        let share = 100.0 * (1.0 - rate / unhindered);
        note!("{share:.1}% at a limit of {limit}%");
        // The budget does not see the entry to an interrupt, nor its own test at each switch.
        expect_in!(share, limit - 5.0..limit + 5.0, "percent of the CPU");
    }
    Ok(())
}

fn expect_prompt(late: u64) -> Outcome {
    note!("at worst {} us late", late / US);
    expect_in!(late, ..500 * US, "nanoseconds of wake-up latency");
    Ok(())
}

/// Long enough to use up the credit, so that it covers the time before and after.
fn real_time_thread_is_prompt_beside_the_heaviest_events() -> Outcome {
    let load = Load::heaviest()?;
    expect_prompt(worst_wake_up(150 * MS, || load.on_rallies(4))?)
}

/// All their heartbeats fall due together, after a second.
fn real_time_thread_is_prompt_beside_thousands_of_sleepers() -> Outcome {
    let recorder = Recorder::user_side(MS)?.with(|builder| builder.inherit(Inherit::All));
    expect_prompt(worst_wake_up(1300 * MS, || {
        let mut waiters = Waiters::hold(3000)?;
        let mut recording = recorder.ring(4 << 20).threads(&[waiters.pid()])?;
        waiters.release()?;
        recording.enable()?;
        Ok((waiters, recording))
    })?)
}

fn no_time_is_lost_to_the_budget() -> Outcome {
    expect_no_time_lost_beside(4, 50 * MS)
}

/// With more than eight events, a report that has sums merges the latest wait into them. That
/// wait is about a period long, so it takes many such reports for its loss to show for certain.
fn no_time_is_lost_to_the_budget_in_a_crowd() -> Outcome {
    expect_no_time_lost_beside(12, 400 * MS)
}

fn expect_no_time_lost_beside(events: usize, length: u64) -> Outcome {
    let _limit = Override::set(PERCENT, 1)?;
    let (rallies, _events) = Load::wallclock(10 * US, events)?.on_rallies(1)?;
    let tid = rallies[0].pids()[0];
    let recording = Recorder::user_side(10 * US)?
        .ring(4 << 20)
        .thread(tid)?
        .start()?;
    sleep(length);
    let profile = recording.finish()?;

    profile.expect_whole_window(tid)?;
    profile.expect_no_gaps()?;
    let merged: Vec<_> = profile.of(tid).filter(|slice| slice.merged).collect();
    expect!(!merged.is_empty(), "expected the budget to merge samples");
    for slice in merged {
        let shown = (slice.gap, slice.ip, slice.stack.len());
        expect_eq!(shown, (Some(Gap::Shed), 0, 0), "gap, IP, stack of {slice}");
    }
    Ok(())
}

fn long_wait_keeps_its_stack_when_short_ones_do_not() -> Outcome {
    let _limit = Override::set(PERCENT, 5)?;
    let waiter = Waiters::start(1)?;
    let (tid, recorder) = (waiter.pid(), Recorder::user_side(MS)?);
    let recording = recorder.thread(tid)?.start()?;
    let _load = Load::wallclock(10 * US, 4)?.on_rallies(1)?;
    sleep(50 * MS);
    waiter.wake()?;
    waiter.wait()?;
    let profile = recording.finish()?;
    Mark::of(tid).expect_in(profile.of(tid).next().context("no sample")?)
}

fn users_stacks_are_shed_before_roots() -> Outcome {
    let recorder = Recorder::user_side(MS)?.with(|builder| builder.user_stack(LARGEST_STACK));
    let (target, sampled) = (SharedWord::new()?, SharedWord::new()?);
    let user = Subject::start(|| {
        as_ordinary_user(|| {
            let waiter = on_a_deep_stack(|| Waiters::start(1))?;
            let recordings = (0..8).map(|_| recorder.thread(waiter.pid())?.start());
            let mut recordings = recordings.collect::<Result<Vec<_>, _>>()?;
            target.set(waiter.pid() as u64);
            sampled.await_set()?;
            let last = recordings[7].drain()?.slices.first().context("no sample")?;
            expect_eq!(last.gap, Some(Gap::Shed), "the last event's {last}");
            Ok(())
        })
    })?;
    let tid = target.await_set()? as i32;
    let recording = recorder.thread(tid)?.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    sampled.set(1);
    user.wait()?;
    Mark::of(tid).expect_in(profile.of(tid).next().context("no sample")?)
}

fn endless_flushes_keep_to_the_budget() -> Outcome {
    await_idle_kernel()?;
    let _limit = Override::set(PERCENT, 10)?;
    let recorder = Recorder::user_side(10 * US)?.ring(4096);
    as_ordinary_user(|| {
        let waiter = Waiters::start(1)?;
        // Each flush then writes sixteen samples, which outweighs asking for it.
        let recordings = (0..16).map(|_| recorder.thread(waiter.pid())?.start());
        let mut recordings = recordings.collect::<Result<Vec<_>, _>>()?;
        let mut flush_for = |length| {
            let end = now() + length;
            while now() < end {
                for recording in &mut recordings {
                    recording.disable()?;
                    recording.enable()?;
                }
            }
            KernelThread::all()?
                .iter()
                .map(KernelThread::cpu_time)
                .sum::<anyhow::Result<u64>>()
        };
        let (before, start) = (flush_for(200 * MS)?, now());
        let share = 100 * (flush_for(200 * MS)? - before) / (now() - start);
        note!("workers had {share}% of the CPU");
        // The budget covers the flushes, but not the workqueue's switches and bookkeeping.
        expect_in!(share, 1..=20, "percent of the CPU in workers");
        Ok(())
    })
}

/// A thread's DISABLE makes it report whatever the budget, so it must wait for the budget first.
fn endless_disables_leave_no_debt_to_others() -> Outcome {
    let _limit = Override::set(PERCENT, 1)?;
    let load = Load::wallclock(10 * US, 16)?;
    as_ordinary_user(|| {
        let (events, end) = (load.open(&[0])?, now() + 50 * MS);
        while now() < end {
            events[1].disable()?;
            events[1].enable()?;
        }
        Ok(())
    })?;
    sleep(500 * MS);
    let recording = Recorder::user_side(MS)?.thread(0)?.start()?;
    sleep(5 * MS);
    let profile = recording.finish()?;
    let shed = profile.seen().filter(|slice| slice.gap.is_some()).count();
    expect_eq!(shed, 0, "samples without a stack, half a second later");
    Ok(())
}

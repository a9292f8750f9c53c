//! Whatever happens to a thread, its samples add up to its lifetime.

use std::io::{self, Read, Write};
use std::mem;
use std::os::unix::process::CommandExt;
use std::sync::Barrier;
use std::thread;

use nix::errno::Errno;
use nix::unistd::gettid;
use perfclock::attr::{Inherit, OnExec, SideBand, SteadyClock};
use perfclock::record::CpuMode;
use perfclock::{Builder, Parser, Record, Target};

use crate::prelude::*;
use crate::support::hardware::cycle_counter;
use crate::support::process::Child;
use crate::support::{cpu, sysctl};
use crate::walltime::*;

checks! {
    forced_migration_adds_up_to_the_lifetime: [Smp],
    sigkill_at_any_point_adds_up_to_the_lifetime: [VirtualTime],
    children_and_threads_are_charged_from_fork_to_exit: [VirtualTime],
    wait_survives_a_context_swap_with_a_younger_thread: [VirtualTime],
    exec_adds_up_to_the_lifetime: [VirtualTime],
    exec_by_a_second_thread_adds_up_to_its_lifetime: [VirtualTime],
    enable_on_exec_and_remove_on_exec_meet_at_the_exec: [VirtualTime],
    childs_last_run_before_remove_on_exec_is_counted: [VirtualTime],
    no_sample_follows_a_hardware_events_exit_record,
    failed_fork_charges_nobody,
    child_forked_during_disable_is_disabled: [VirtualTime],
    cpu_hotplug_loses_no_time: [Smp],
    two_recordings_do_not_disturb_each_other,
}

fn forced_migration_adds_up_to_the_lifetime() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let cpus = cpu::allowed()?;
    let subject = Subject::hold(|| {
        for &cpu in cpus.iter().cycle().take(16) {
            cpu::pin(cpu)?;
            spin(3 * MS);
            sleep(5 * MS);
        }
        Ok(())
    })?;
    let tid = subject.pid();
    let profile = recorder.until_exit(subject)?;

    for cpu in cpus {
        expect!(
            profile.of(tid).any(|slice| slice.cpu as usize == cpu),
            "expected a sample from CPU {cpu}"
        );
    }
    profile.expect_whole_window(tid)
}

fn sigkill_at_any_point_adds_up_to_the_lifetime() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields).ring(64 << 10);
    let mut random = fastrand::Rng::with_seed(seed());
    for _ in 0..12 {
        let subject = Subject::start(work_and_rest)?;
        let tid = subject.pid();
        let recording = recorder.thread(tid)?.start()?;
        sleep(random.u64(10 * MS..50 * MS));
        let exit = subject.kill();
        sleep(20 * MS);
        let profile = recording.finish()?;
        expect!(
            profile.exits.contains_key(&tid),
            "expected an EXIT record for thread {tid}"
        );
        profile.expect_total(tid, profile.window.start.until(exit))?;
    }
    Ok(())
}

/// They share one CPU and inherit the same events, so the kernel swaps their contexts as it switches.
fn children_and_threads_are_charged_from_fork_to_exit() -> Outcome {
    let recorder = Recorder::every(MS)?.scheduled();
    let live = |rounds| {
        (0..rounds).for_each(|_| {
            spin(3 * MS);
            sleep(4 * MS);
        });
    };
    let subject = Subject::hold(|| {
        // The records bracket a life only if no spinner preempts a fork just after its FORK record,
        // or an exit just before its EXIT record.
        set_inherited_policy(0, libc::SCHED_FIFO, 1)?;
        let child = Child::fork(|| {
            let grandchild = Child::fork(|| sleeping(now() + 60 * MS))?;
            live(5);
            grandchild.wait()
        })?;
        thread::scope(|scope| {
            [4, 8]
                .into_iter()
                .for_each(|rounds| drop(scope.spawn(move || live(rounds))))
        });
        child.wait()
    })?;
    let root = subject.pid();
    let profile = recorder.until_exit(subject)?;

    expect_eq!(profile.forks.len(), 4, "FORK records");
    expect_fork_to_exit(&profile)?;
    profile.expect_whole_window(root)
}

/// A waiter is handed a context that did not exist when it began to wait. After the fork, that
/// context may be with either the young thread or its parent, so each of them wakes a waiter.
fn wait_survives_a_context_swap_with_a_younger_thread() -> Outcome {
    let recorder = Recorder::every(MS)?.scheduled();
    let subject = Subject::hold(|| {
        let meetings = [Barrier::new(2), Barrier::new(2)];
        // Everyone else is asleep by then, so only the waiter can run next.
        let wake = |delay, meeting: &Barrier| {
            sleep(delay);
            meeting.wait();
            sleep(30 * MS);
        };
        thread::scope(|scope| {
            for meeting in &meetings {
                scope.spawn(|| meeting.wait());
            }
            sleep(300 * MS);
            scope.spawn(|| wake(10 * MS, &meetings[0]));
            wake(20 * MS, &meetings[1]);
        });
        sleeping(now() + 10 * MS)
    })?;
    let profile = recorder.until_exit(subject)?;
    expect_eq!(profile.forks.len(), 3, "FORK records");
    expect_fork_to_exit(&profile)
}

/// A thread's time ends before its last report, and the EXIT record comes after that. Under KASAN
/// a report takes a good part of a period.
fn expect_fork_to_exit(profile: &Profile) -> Outcome {
    profile.forks.iter().try_for_each(|(&tid, &fork)| {
        let exit = *profile.exits.get(&tid).context("no EXIT record")?;
        let end = Moment {
            earliest: exit - 500 * US,
            latest: exit,
        };
        profile.expect_total(tid, Moment::at(fork).until(end))
    })
}

fn exec_parked() -> Outcome {
    Err(workload_command("parked").exec().into())
}

fn exec_adds_up_to_the_lifetime() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let mut subject = Subject::hold(|| sleeping(now() + 30 * MS).and_then(|()| exec_parked()))?;
    let tid = subject.pid();
    let recording = recorder.threads(&[tid])?.start()?;
    subject.release()?;
    await_parked(tid)?;
    sleep(30 * MS);
    recording.finish()?.expect_whole_window(tid)
}

/// The thread takes over the id of the main thread, which the exec kills.
fn exec_by_a_second_thread_adds_up_to_its_lifetime() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let second = SharedWord::new()?;
    let subject = Subject::start(|| {
        thread::spawn(move || {
            second.set(gettid().as_raw() as u64);
            sleep(300 * MS);
            exec_parked()
        });
        parked(&[])
    })?;
    sleep(100 * MS);
    let second = second.get() as i32;
    let recording = recorder.thread(second)?.start()?;
    sleep(SECOND / 2);
    let profile = recording.finish()?;

    expect_eq!(
        Vec::from_iter(profile.tids()),
        [subject.pid(), second],
        "the thread's ids"
    );
    expect_in!(
        profile.count,
        profile.window.weight(MS),
        "nanoseconds charged under both"
    );
    Ok(())
}

fn enable_on_exec_and_remove_on_exec_meet_at_the_exec() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let exec_called = SharedWord::new()?;
    let mut subject = Subject::hold(|| {
        sleep(50 * MS);
        exec_called.set(now());
        exec_parked()
    })?;
    let tid = subject.pid();
    let before = recorder
        .with(|builder| builder.on_exec(OnExec::Remove))
        .thread(tid)?
        .start()?;
    let after = recorder
        .with(|builder| builder.on_exec(OnExec::Enable))
        .thread(tid)?;
    subject.release()?;
    await_parked(tid)?;
    let exec = Moment::since(exec_called.get());
    sleep(50 * MS);

    let (before, after) = (before.finish()?, after.finish()?);
    before.expect_total(tid, before.window.start.until(exec))?;
    after.expect_total(tid, exec.until(after.window.end))
}

fn childs_last_run_before_remove_on_exec_is_counted() -> Outcome {
    let counter = Builder::wallclock()?.states(&[State::Running]);
    let counter = counter.inherit(Inherit::All).on_exec(OnExec::Remove);
    let counter = counter.enabled().open(Target::this_thread())?;
    let child = Subject::start(|| {
        // No switch may bring the count up to date.
        become_real_time(1)?;
        spin(50 * MS);
        exec_parked()
    })?;
    await_parked(child.pid())?;
    expect_in!(counter.read()?.value(), 50 * MS.., "nanoseconds of running");
    Ok(())
}

/// On Linux 6.1 a hardware event has a context of its own, which is the first to report the exit.
fn no_sample_follows_a_hardware_events_exit_record() -> Outcome {
    let recorder = Recorder::every(10 * US)?;
    let cycles = cycle_counter()?
        .period(0)
        .side_band(SideBand::TASK)
        .time_clock(SteadyClock::Monotonic)
        .enabled();
    // A timer that seldom fires leaves something for the exit to report.
    let _limit = sysctl::Override::set("kernel/perf_event_max_sample_rate", 100)?;
    let subject = Subject::hold(|| Ok(()))?;
    let tid = subject.pid();
    let mut ring = cycles
        .open(Target::thread(tid.cast_unsigned()))?
        .ring(4096)?;
    let mut profile = recorder.until_exit(subject)?;

    let record = ring.next_record()?.context("no EXIT record")?;
    match Parser::new(&cycles.attr())?.parse(record)? {
        Record::Exit(task) => profile.exits.insert(tid, task.time),
        other => fail!("EXIT", format!("{other:?}"), "the hardware event's record"),
    };
    profile.expect_sound_samples()?;
    profile.expect_whole_window(tid)
}

/// The kernel finds the bad pointer only after it has copied the events to the child.
fn failed_fork_charges_nobody() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let failures = SharedWord::new()?;
    let subject = Subject::start(|| {
        loop {
            // SAFETY: no child can come of it, as the kernel cannot store a pidfd at address 1.
            let result = unsafe {
                libc::syscall(
                    libc::SYS_clone,
                    libc::CLONE_PIDFD | libc::SIGCHLD,
                    0,
                    1,
                    0,
                    0,
                )
            };
            expect_eq!(Errno::result(result), Err(Errno::EFAULT), "result of clone");
            failures.set(failures.get() + 1);
        }
    })?;
    let tid = subject.pid();
    let mut steady = recorder.threads(&[tid])?.start()?;
    let mut toggled = recorder.threads(&[tid])?;
    let enough = failures.get() + 30;
    await_that("enough forks failed", MS, || {
        toggled.enable()?;
        sleep(3 * MS);
        toggled.disable()?;
        toggled.drain()?;
        steady.drain()?;
        Ok(failures.get() >= enough)
    })?;

    let (toggled, steady) = (toggled.finish()?, steady.finish()?);
    for profile in [&toggled, &steady] {
        expect_eq!(
            Vec::from_iter(profile.tids()),
            [tid],
            "threads in the samples"
        );
    }
    steady.expect_whole_window(tid)
}

/// DISABLE comes a microsecond later each time, so on a preemptible kernel it cuts into every part
/// of the fork.
fn child_forked_during_disable_is_disabled() -> Outcome {
    let (mut gate, mut go) = io::pipe()?;
    let heir = || {
        become_real_time(1)?;
        loop {
            gate.read_exact(&mut [0])?;
            Child::fork(|| sleeping(now() + 10 * MS))?.wait()?;
        }
    };
    // It exits at once, since a fork holds the mutex of the original event's context.
    let mut subject = Subject::hold(|| Child::fork(heir).map(mem::forget))?;
    let counter = Builder::wallclock()?.inherit(Inherit::All);
    let counter = counter.open(Target::thread(subject.pid().cast_unsigned()))?;
    subject.release()?;
    subject.wait()?;

    become_real_time(2)?;
    for delay in 1..150 {
        sleep(20 * MS);
        let before = counter.read()?.value();
        counter.enable()?;
        go.write_all(&[0])?;
        sleep(delay * US);
        counter.disable()?;
        let disabled = counter.read()?.value();
        expect_in!(disabled, before + 1.., "the count at DISABLE");
        sleep(5 * MS);
        let later = counter.read()?.value();
        expect_eq!(later, disabled, "the count after a DISABLE at {delay} us");
    }
    Ok(())
}

/// One thread sleeps on the CPU that goes away and one works there. DISABLE comes while it is away.
fn cpu_hotplug_loses_no_time() -> Outcome {
    let recorder = Recorder::every(5 * MS)?;
    let last = cpu_count()? - 1;
    cpu::pin(last)?;
    let (blocked, busy) = (Waiters::start(1)?, Subject::start(work_and_rest)?);
    cpu::pin(0)?;
    let mut recording = recorder.threads(&[blocked.pid(), busy.pid()])?.start()?;

    drop(Offline::take(last)?);
    cpu::pin_task(busy.pid(), last)?;
    // Only the timer finds a thread in user mode, so this shows that it works again.
    let back = now();
    let timer_sample = |slice: &Slice| {
        slice.cpu as usize == last && slice.mode == CpuMode::User && slice.start > back
    };
    await_that("the timer took a sample", 10 * MS, || {
        Ok(recording.drain()?.slices.iter().any(timer_sample))
    })?;
    let _offline = Offline::take(last)?;
    sleep(20 * MS);
    let profile = recording.finish()?;
    [blocked.pid(), busy.pid()]
        .into_iter()
        .try_for_each(|tid| profile.expect_whole_window(tid))
}

/// The recordings differ in period and in kind, and the inner ones come and go.
fn two_recordings_do_not_disturb_each_other() -> Outcome {
    let recorder = Recorder::every(MS)?.ring(2 << 20);
    let (blocked, busy) = (Waiters::start(1)?, Subject::start(work_and_rest)?);
    let tids = [blocked.pid(), busy.pid()];
    let outer = recorder.threads(&tids)?.start()?;
    for tid in tids {
        let inner = Recorder::every(700 * US)?.thread(tid)?.start()?;
        let abandoned = Recorder::every(3 * MS)?.threads(&tids)?.start()?;
        sleep(20 * MS);
        drop(abandoned);
        sleep(20 * MS);
        inner.finish()?.expect_whole_window(tid)?;
    }
    sleep(20 * MS);
    let outer = outer.finish()?;
    tids.into_iter()
        .try_for_each(|tid| outer.expect_whole_window(tid))
}

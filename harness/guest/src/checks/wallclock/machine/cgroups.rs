//! A cgroup's events get the time that threads spend in it, and no other.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use perfclock::Fields;

use crate::prelude::*;
use crate::support::cpu;
use crate::walltime::*;

checks! {
    cgroup_has_its_own_threads_and_those_below: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_has_a_sleeper_from_its_entry_to_its_leaving: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_keeps_the_stack_of_a_sleeper_that_left: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_in_a_sample_is_that_of_its_time: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_samples_a_running_entrant_at_once: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_keeps_its_time_through_two_moves_in_a_pause: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_keeps_its_states_through_a_move_in_a_pause: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_of_another_recorder_gives_a_heartbeat_no_room: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_of_another_recorder_does_not_undo_a_pause: [VirtualTime, Config("CGROUP_SCHED")],
    cgroup_leaves_an_isolated_stranger_alone:
        [Smp, Config("CGROUP_SCHED"), Config("NO_HZ_FULL"), BootArg("nohz_full=1")],
}

fn cgroup_has_its_own_threads_and_those_below() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let (member, nested) = (Waiters::start(1)?, Subject::start(work_and_rest)?);
    let _stranger = Subject::start(work_and_rest)?;
    let group = Group::around(member.pid())?;
    group.below("inner")?.admit(nested.pid())?;
    let recording = recorder.cgroup(&group)?.start()?;
    sleep(100 * MS);
    let profile = recording.finish()?;
    let members = BTreeSet::from([member.pid(), nested.pid()]);
    expect_eq!(profile.tids(), members, "threads in the samples");
    (members.into_iter()).try_for_each(|tid| profile.expect_whole_window(tid))
}

/// The moves follow each other too closely for a sweep, so the thread has three to account for.
fn cgroup_has_a_sleeper_from_its_entry_to_its_leaving() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let waiter = Waiters::start(1)?;
    let (inside, outside) = (Group::beside(waiter.pid())?, Group::around(waiter.pid())?);
    let recording = recorder.cgroup(&inside)?.start()?;
    let move_to = |group: &Group| {
        sleep(15 * MS);
        timed(|| group.admit(waiter.pid())).map(|((), moment)| moment)
    };
    let stay = move_to(&inside)?.until(move_to(&outside)?);
    move_to(&Group::root())?;
    sleep(40 * MS);
    recording.finish()?.expect_total(waiter.pid(), stay)
}

fn cgroup_keeps_the_stack_of_a_sleeper_that_left() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    let group = Group::around(tid)?;
    let mut recording = recorder.cgroup(&group)?;
    let start = recording.enable()?;
    sleep(50 * MS);
    let ((), left) = timed(|| Group::root().admit(tid))?;
    // Another move, well before the next heartbeat.
    sleep(150 * MS);
    Group::beside(tid)?.admit(tid)?;
    let profile = recording.finish()?;
    profile.expect_total(tid, start.until(left))?;
    (profile.slices.iter()).try_for_each(|slice| Mark::of(tid).expect_in(slice))
}

/// The wait has had a heartbeat, which leaves a waker owed, and the move must not cost its stack.
fn cgroup_in_a_sample_is_that_of_its_time() -> Outcome {
    let recorder = Recorder::user_side(MS)?.with(|it| it.wakers().fields(Fields::CGROUP));
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    Group::enable_controllers()?;
    let (first, second) = (Group::around(tid)?, Group::beside(tid)?);
    let mut recording = recorder.machine()?;
    let start = recording.enable()?;
    sleep(1300 * MS);
    let ((), moved) = timed(|| second.admit(tid))?;
    sleep(50 * MS);
    let profile = recording.finish()?;
    let stays = [start.until(moved), moved.until(profile.window.end)];
    for (group, stay) in [first, second].iter().zip(stays) {
        let id = Some(fs::metadata(&group.0)?.ino());
        let there = profile.weight(|slice| slice.tid == tid && slice.cgroup == id);
        expect_in!(there, stay.weight(MS), "nanoseconds in {:?}", group.0);
    }
    (profile.of(tid)).try_for_each(|slice| Mark::of(tid).expect_in(slice))
}

/// It enters by itself, and is not switched out afterwards.
fn cgroup_samples_a_running_entrant_at_once() -> Outcome {
    let recorder = Recorder::user_side(5 * MS)?;
    let group = Group::beside(std::process::id().cast_signed())?;
    let recording = recorder.cgroup(&group)?.start()?;
    // A move waits for a grace period unless one has just been made.
    Group::root().admit(0)?;
    become_real_time(1)?;
    group.admit(0)?;
    spin(200 * MS);
    let profile = recording.finish()?;
    let seen = profile.weight(|slice| slice.state == State::Running && slice.gap.is_none());
    expect_in!(seen, 180 * MS.., "running nanoseconds with a stack");
    Ok(())
}

/// The thread is not switched out between the moves.
fn cgroup_keeps_its_time_through_two_moves_in_a_pause() -> Outcome {
    let (me, other) = (std::process::id().cast_signed(), Waiters::start(1)?);
    let (first, second) = (Group::around(me)?, Group::beside(me)?);
    let mut recording = Recorder::every(MS)?.cgroup(&first)?;
    become_real_time(1)?;
    let start = recording.enable()?;
    recording.pause(true)?;
    spin(50 * MS);
    // A move waits for a grace period unless one has just been made.
    Group::root().admit(other.pid())?;
    let ((), left) = timed(|| second.admit(0))?;
    Group::root().admit(0)?;
    recording.pause(false)?;
    recording.finish()?.expect_total(me, start.until(left))
}

/// The thread sleeps in one cgroup and runs in the next, and can report neither at the time.
fn cgroup_keeps_its_states_through_a_move_in_a_pause() -> Outcome {
    let me = std::process::id().cast_signed();
    let (_first, second) = (Group::around(me)?, Group::beside(me)?);
    let recording = Recorder::every(MS)?.cgroup(&second)?.start()?;
    let whole = Recorder::every(MS)?.machine()?.start()?;
    become_real_time(1)?;
    [&recording, &whole]
        .iter()
        .try_for_each(|it| it.pause(true))?;
    sleep(100 * MS);
    second.admit(0)?;
    spin(30 * MS);
    sleep(5 * MS);
    [&recording, &whole]
        .iter()
        .try_for_each(|it| it.pause(false))?;
    let running = recording.finish()?.time_in(me, State::Running);
    expect_in!(running, 29 * MS.., "nanoseconds running after the move");
    Ok(())
}

fn record_an_empty_cgroup() -> anyhow::Result<Recording> {
    let empty = Group::beside(std::process::id().cast_signed())?;
    Recorder::every(MS)?.cgroup(&empty)?.start()
}

/// Nobody reads, and the sleepers' heartbeats would take the ring twice over.
fn cgroup_of_another_recorder_gives_a_heartbeat_no_room() -> Outcome {
    let waiters = Waiters::start(200)?;
    let group = Group::around(waiters.pid())?;
    let _other = record_an_empty_cgroup()?;
    let recording = Recorder::every(MS)?.ring(8 << 10).cgroup(&group)?.start()?;
    sleep(2 * SECOND);
    let counts = recording.events()[0].read()?;
    expect_in!(counts.value(), 10 * SECOND.., "nanoseconds in heartbeats");
    expect_eq!(counts.lost(), Some(0), "lost records");
    Ok(())
}

/// The thread's samples would be more than can be held.
fn cgroup_of_another_recorder_does_not_undo_a_pause() -> Outcome {
    let _other = record_an_empty_cgroup()?;
    let subject = Subject::start(work_and_rest)?;
    let group = Group::around(subject.pid())?;
    let recording = Recorder::every(MS)?.ring(8 << 10).cgroup(&group)?.start()?;
    recording.pause(true)?;
    sleep(300 * MS);
    recording.pause(false)?;
    recording.finish()?.expect_whole_window(subject.pid())
}

fn cgroup_leaves_an_isolated_stranger_alone() -> Outcome {
    let recorder = Recorder::every(1000 * SECOND)?;
    // The list can skip a timer if another one expires while it is read.
    let is_armed = || {
        let list = || fs::read_to_string("/proc/timer_list").unwrap_or_default();
        let on_cpu_1 = |list: String| Some(list.split_once("cpu: 1")?.1.contains("wallclock"));
        (0..10).any(|_| on_cpu_1(list()) == Some(true))
    };
    let turns = SharedWord::new()?;
    cpu::pin(1)?;
    let mut spinner = Subject::hold(|| {
        loop {
            turns.set(1);
        }
    })?;
    cpu::pin(0)?;
    let group = Group::beside(spinner.pid())?;
    let _recording = recorder.cgroup(&group)?.start()?;
    spinner.release()?;
    turns.await_set()?;
    expect!(!is_armed(), "expected no timer beside a stranger");
    group.admit(spinner.pid())?;
    await_that("the member had a timer", MS, || Ok(is_armed()))
}

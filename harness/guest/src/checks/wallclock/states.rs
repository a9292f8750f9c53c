//! Real workloads reach each of the five states, and are reported in it.

use std::fs;

use perfclock::attr::Software;
use perfclock::{Builder, Target};

use crate::prelude::*;
use crate::walltime::*;

checks! {
    each_state_is_reported_as_itself: [VirtualTime],
    each_state_is_recognised_at_attach: [VirtualTime],
    sysfs_aliases_select_one_state_each: [VirtualTime],
}

fn each_state_is_reported_as_itself() -> Outcome {
    let recorder = Recorder::every(10 * MS)?;
    let (subject, phases) = tour::start()?;
    let tid = subject.pid();
    let recording = recorder.thread(tid)?.start()?;
    let exit = subject.wait()?;
    let profile = recording.finish()?;

    phases
        .iter()
        .try_for_each(|&phase| profile.expect_phase(tid, phase))?;
    profile.expect_total(tid, profile.window.start.until(exit))
}

/// No event exists as the thread enters the state, so the scheduler's hooks have not seen that.
fn each_state_is_recognised_at_attach() -> Outcome {
    let recorder = Recorder::every(10 * MS)?;
    // perf's first event waits for RCU, which the real-time hog of one phase would hold up.
    let _other = Builder::software(Software::Dummy).open(Target::this_thread())?;
    let (subject, phases) = tour::start()?;
    become_real_time(2)?;
    for phase in phases {
        sleep_until(phase.start);
        let recording = recorder.thread(subject.pid())?.start()?;
        // Looking at a running thread takes its only CPU, so that instant is left out.
        let phase = Phase {
            start: now() + 10 * MS,
            ..phase
        };
        sleep_until(phase.end);
        recording.finish()?.expect_phase(subject.pid(), phase)?;
    }
    subject.wait().map(drop)
}

fn sysfs_aliases_select_one_state_each() -> Outcome {
    let recorder = Recorder::every(10 * MS)?;
    let sysfs =
        |file: &str| fs::read_to_string(format!("/sys/bus/event_source/devices/wallclock/{file}"));
    expect_eq!(
        sysfs("format/state")?,
        "config:0-4\n",
        "format of the state mask"
    );
    let (subject, phases) = tour::start()?;
    let tid = subject.pid();
    let mut recordings = Vec::new();
    for (bit, state) in State::ALL.into_iter().enumerate() {
        expect_eq!(
            sysfs(&format!("events/{state}"))?,
            format!("state={:#04x}\n", 1 << bit),
            "the alias {state}"
        );
        recordings.push((
            state,
            recorder
                .with(|builder| builder.states(&[state]))
                .thread(tid)?
                .start()?,
        ));
    }
    subject.wait()?;

    for (state, recording) in recordings {
        let profile = recording.finish()?;
        expect_eq!(
            profile.time_in(tid, state),
            profile.count,
            "nanoseconds of {state}, against all that its event charged"
        );
        let mut selected = phases.iter().filter(|phase| phase.state == state);
        selected.try_for_each(|&phase| profile.expect_phase(tid, phase))?;
    }
    Ok(())
}

//! What the PMU borrows, it gives back.

use std::fs::{self, File, TryLockError};
use std::num::NonZeroUsize;

use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use perfclock::attr::{Notify, Software};
use perfclock::{Builder, Event};

use crate::prelude::*;
use crate::support::tracepoints;
use crate::walltime::*;

checks! {
    sampled_sleepers_memory_goes_when_it_exits: [VirtualTime],
    switches_cost_no_more_after_a_disable: [VirtualTime, FullSpeed],
    tracepoints_still_count_after_a_reader_is_woken: [VirtualTime, Config("EVENT_TRACING")],
}

fn sampled_sleepers_memory_goes_when_it_exits() -> Outcome {
    const SIZE: NonZeroUsize = NonZeroUsize::MIN;
    let recorder = Recorder::user_side(MS)?;
    fs::write("held", [0])?;
    let subject = Subject::start(|| {
        // The mapping keeps the file open, and so locked, for as long as the address space lives.
        let file = File::open("held")?;
        file.lock()?;
        // SAFETY: this makes a new mapping, which nothing reads.
        unsafe {
            mmap(
                None,
                SIZE,
                ProtFlags::PROT_READ,
                MapFlags::MAP_SHARED,
                file,
                0,
            )
        }?;
        parked(&[])
    })?;
    await_parked(subject.pid())?;
    let recording = recorder.thread(subject.pid())?.start()?;
    sleep(10 * MS);
    recording.finish()?.expect_whole_window(subject.pid())?;

    let file = File::open("held")?;
    let is_free = || match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(false),
        outcome => Ok(outcome.map(|()| true)?),
    };
    expect!(!is_free()?, "the sleeper's mapping holds no lock");
    subject.kill();
    await_that("the sleeper's address space was freed", MS, is_free)
}

/// A disable pins the contexts, and pinned ones forgo the swap that saves 900 instructions.
fn switches_cost_no_more_after_a_disable() -> Outcome {
    let cost = |disable_first| {
        let this_thread = [std::process::id().cast_signed()];
        let mut recording = Recorder::every(SECOND)?
            .scheduled()
            .threads(&this_thread)?
            .start()?;
        let players = PingPong::hold(4000)?;
        if disable_first {
            recording.disable()?;
            recording.enable()?;
        }
        anyhow::Ok(players.play()?.instructions_per_switch())
    };
    let added = cost(true)? - cost(false)?;
    note!("{added:.0} instructions");
    expect_in!(added, ..400.0, "instructions added to a switch");
    Ok(())
}

/// The wake-up holds off software events in its interrupt, and must let them through again.
fn tracepoints_still_count_after_a_reader_is_woken() -> Outcome {
    let recorder = Recorder::every(MS)?.with(|builder| builder.notify(Notify::Samples(1)));
    let _recording = recorder.thread(0)?.start()?;
    spin(10 * MS);

    let counter = Builder::software(Software::Dummy).enabled().attr();
    let counter = tracepoints::aim(counter, "timer/hrtimer_expire_entry")?;
    let timers = Event::open_raw(&counter, 0, -1, None, 0)?;
    spin(10 * MS);
    expect_in!(
        timers.read()?.value(),
        9..,
        "timer interrupts of a thread that is sampled 10 times"
    );
    Ok(())
}

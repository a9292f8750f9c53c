//! A context switch is somebody's running time, and perf does little at one.

use std::time::Duration;

use nix::sys::prctl::set_timerslack;
use perfclock::attr::{ReadFormat, SideBand, Software};
use perfclock::{Builder, Event, Target};

use crate::prelude::*;
use crate::walltime::*;

checks! {
    running_time_of_a_rally_is_that_of_the_cpu_clocks: [VirtualTime, FullSpeed],
    running_time_of_a_napper_is_that_of_its_cpu_clock: [VirtualTime, FullSpeed],
    switch_costs_a_third_of_what_task_clock_adds: [VirtualTime, FullSpeed, OwnBoot],
    member_that_joins_an_unscheduled_leader_counts_at_once: [VirtualTime],
    event_that_shows_its_times_is_scheduled: [VirtualTime],
}

/// Both the exact count and the samples. Those are few, as a CPU clock may leave interrupts out.
fn expect_cpu_time(pids: &[i32]) -> Outcome {
    let counter = Builder::wallclock()?.states(&[State::Running]);
    let recorder = Recorder::every(2 * MS)?.with(|builder| builder.states(&[State::Running]));
    let open = |pid: &i32| counter.open(Target::thread(pid.cast_unsigned()));
    let counters = pids.iter().map(open).collect::<Result<Vec<_>, _>>()?;
    let charged = || {
        pids.iter()
            .map(|&pid| cpu_time(pid))
            .sum::<Result<u64, _>>()
    };
    become_real_time(1)?;

    let before = charged()?;
    counters.iter().try_for_each(Event::enable)?;
    let recording = recorder.threads(pids)?.start()?;
    sleep(100 * MS);
    let counts = counters.iter().map(|it| it.read().map(|it| it.value()));
    let (counted, truth) = (counts.sum::<Result<u64, _>>()?, charged()? - before);
    let profile = recording.finish()?;

    note!(
        "{:.2}% of the CPU clock",
        100.0 * counted as f64 / truth as f64
    );
    let within = |error| truth.saturating_sub(error)..=truth + error;
    expect_in!(counted, within(truth / 50), "nanoseconds counted");
    let chance = profile.sampling_error(truth as f64 / *profile.window.length().end() as f64);
    expect_in!(
        profile.count,
        within(truth / 50 + chance),
        "nanoseconds sampled"
    );
    Ok(())
}

fn running_time_of_a_rally_is_that_of_the_cpu_clocks() -> Outcome {
    let mut rally = PingPong::hold(u64::MAX / 4)?;
    rally.start()?;
    expect_cpu_time(&rally.pids())
}

fn running_time_of_a_napper_is_that_of_its_cpu_clock() -> Outcome {
    let napper = Subject::start(|| {
        set_timerslack(1)?;
        loop {
            spin(100 * US);
            sleep(100 * US);
        }
    })?;
    expect_cpu_time(&[napper.pid()])
}

/// Neither event expires, and the two processes cannot swap their contexts.
fn switch_costs_a_third_of_what_task_clock_adds() -> Outcome {
    let cost = |open: &dyn Fn(Target) -> perfclock::Result<Event>| {
        let players = PingPong::hold(500)?;
        let [ping, pong] = players
            .pids()
            .map(|pid| Target::thread(pid.cast_unsigned()));
        let _events = [open(ping)?, open(pong)?];
        anyhow::Ok(players.play()?.instructions_per_switch())
    };
    let wallclock = Builder::wallclock()?.period(Duration::from_secs(1000));
    let task_clock = Builder::software(Software::TaskClock).period(1000 * SECOND);
    let bare = PingPong::hold(500)?.play()?.instructions_per_switch();
    let ours = cost(&|target| wallclock.enabled().open(target))? - bare;
    let peer = cost(&|target| task_clock.enabled().open(target))? - bare;
    note!("{ours:.0} instructions, against {peer:.0}");
    expect_in!(ours, ..peer / 3.0, "instructions added to a switch");
    Ok(())
}

/// A disabled event can join with no interrupt, and no switch comes after it is enabled.
fn member_that_joins_an_unscheduled_leader_counts_at_once() -> Outcome {
    let _recording = Recorder::every(MS)?.thread(0)?.start()?;
    let leader = Builder::software(Software::Dummy).side_band(SideBand::TASK);
    let leader = leader.enabled().open(Target::this_thread())?;
    become_real_time(1)?;
    sleep(MS);
    let member = Builder::software(Software::PageFaults).open_in_group(&leader)?;
    member.enable()?;
    // A new word has a new page.
    SharedWord::new()?.set(1);
    expect_in!(member.read()?.value(), 1.., "the member's count");
    Ok(())
}

fn event_that_shows_its_times_is_scheduled() -> Outcome {
    let times = ReadFormat::TIME_ENABLED | ReadFormat::TIME_RUNNING;
    let builder = Builder::wallclock()?.period(Duration::from_millis(1));
    let event = (builder.read_format(times).enabled()).open(Target::this_thread())?;
    become_real_time(1)?;
    sleep(50 * MS);
    spin(5 * MS);
    let counts = event.read()?;
    let running = counts.time_running().context("no running time")?;
    expect_in!(running, 5 * MS..50 * MS, "the event's running time");
    expect_eq!(counts.time_enabled(), Some(running), "its enabled time");
    Ok(())
}

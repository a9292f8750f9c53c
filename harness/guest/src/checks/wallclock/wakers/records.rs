//! What the opt-in bit adds to the samples, and what it costs.

use super::*;

checks! {
    waker_follows_a_wait_of_many_seconds: [VirtualTime],
    waker_follows_an_ongoing_sample_with_no_further_expiry: [VirtualTime],
    waker_follows_a_report_in_the_same_tick: [VirtualTime, BootArg("clocksource=jiffies")],
    wakers_change_nothing_for_an_event_that_did_not_ask: [VirtualTime],
    wakers_come_with_expiries_that_all_threads_share: [VirtualTime],
    wakers_cost_at_most_100_instructions_a_switch: [VirtualTime, FullSpeed, OwnBoot],
}

fn waker_follows_a_wait_of_many_seconds() -> Outcome {
    let (reader, mut writer) = reader_and_writer()?;
    let tid = reader.pid();
    let recording = Recorder::with_wakers(10 * MS)?.thread(tid)?.start()?;
    sleep(20 * SECOND);
    writer.release()?;
    reader.wait()?;
    let profile = recording.finish()?;

    let wait = Vec::from_iter(profile.of(tid).filter(|slice| slice.state == State::Sleep));
    let (last, earlier) = wait.split_last().context("no sample")?;
    expect_in!(earlier.len(), 3.., "samples while the wait went on");
    expect_eq!(last.waker, Some(process(writer.pid())), "waker in {last}");
    for pair in wait.windows(2) {
        expect_eq!(pair[0].end, pair[1].start, "end of {}", pair[0]);
    }
    Ok(())
}

/// Wakes a reader straight after another recording's flush has reported its wait.
fn wake_after_an_ongoing_sample<const N: usize>(
    recorders: [Recorder; N],
) -> anyhow::Result<(Waker, Vec<Profile>)> {
    let (reader, mut writer) = reader_and_writer()?;
    let start = |recorder: Recorder| recorder.thread(reader.pid())?.start();
    let recordings: Vec<_> = recorders.into_iter().map(start).collect::<Result<_, _>>()?;
    let mut other = start(Recorder::every(MS)?)?;
    // Long enough for an expiry.
    sleep(2 * LONG_PERIOD);
    other.disable()?;
    writer.release()?;
    reader.wait()?;
    let profiles = recordings.into_iter().map(Recording::finish);
    Ok((process(writer.pid()), profiles.collect::<Result<_, _>>()?))
}

const LONG_PERIOD: u64 = 200 * MS;

fn waker_follows_an_ongoing_sample_with_no_further_expiry() -> Outcome {
    // An expiry can fall into the sliver before the wake-up, but not time after time.
    for _ in 0..3 {
        let (writer, profiles) =
            wake_after_an_ongoing_sample([Recorder::with_wakers(LONG_PERIOD)?])?;
        let [first, last, ..] = &profiles[0].slices[..] else {
            fail!(2, profiles[0].slices.len(), "samples");
        };
        expect!(first.ongoing, "expected {first} to be ongoing");
        expect_eq!(last.waker, Some(writer), "waker in {last}");
        if last.weight == 0 {
            return Ok(());
        }
    }
    fail!(0, "more", "period of the sample that ends the wait")
}

/// Under a coarse clock, no time at all is left of the wait when it ends.
fn waker_follows_a_report_in_the_same_tick() -> Outcome {
    let (reader, mut writer) = reader_and_writer()?;
    let (tid, expected) = (reader.pid(), process(writer.pid()));
    let mut other = Recorder::every(MS)?.thread(tid)?.start()?;
    let waker = waker_of(reader, || other.disable().and_then(|_| writer.release()))?;
    expect_eq!(waker, Some(expected), "waker");
    Ok(())
}

/// `finish` refuses a period of 0 from such an event.
fn wakers_change_nothing_for_an_event_that_did_not_ask() -> Outcome {
    let recorders = [
        Recorder::every(LONG_PERIOD)?,
        Recorder::with_wakers(LONG_PERIOD)?,
    ];
    let (_, profiles) = wake_after_an_ongoing_sample(recorders)?;
    let has_more = |profile: &Profile| Some(profile.slices.first()?.first_expiry.is_some());
    expect_eq!(
        Vec::from_iter(profiles.iter().map(has_more)),
        [Some(false), Some(true)],
        "whether the raw data goes on, without and with the bit"
    );
    Ok(())
}

/// Each sample brackets its expiries. Were they not shared, the brackets would not overlap.
fn wakers_come_with_expiries_that_all_threads_share() -> Outcome {
    let subjects = [(); 3].map(|()| Subject::start(work_and_rest));
    let subjects: Vec<_> = subjects.into_iter().collect::<Result<_, _>>()?;
    let tids = Vec::from_iter(subjects.iter().map(Subject::pid));
    let recording = Recorder::with_wakers(MS)?.threads(&tids)?.start()?;
    sleep(300 * MS);
    let profile = recording.finish()?;

    let mut brackets = std::collections::BTreeMap::new();
    for tid in tids {
        let mut next = None;
        for slice in profile.of(tid) {
            let first = slice.first_expiry.context("no first expiry")?;
            expect_eq!(first, next.unwrap_or(first), "first expiry of {slice}");
            next = Some(first + slice.weight / MS);
            for expiry in first..first + slice.weight / MS {
                let bracket = brackets
                    .entry(expiry)
                    .or_insert(expiry * MS..(expiry + 1) * MS);
                *bracket = slice.start.max(bracket.start)..slice.end.min(bracket.end);
                expect!(!bracket.is_empty(), "expiry {expiry} cannot be in {slice}");
            }
        }
    }
    expect_in!(brackets.len(), 298.., "expiries");
    Ok(())
}

/// Between processes and without privilege, where the waker takes the longest to judge.
fn wakers_cost_at_most_100_instructions_a_switch() -> Outcome {
    let cost = |recorder: Recorder| {
        let players = PingPong::hold(4000)?;
        let _recording = recorder.threads(&players.pids())?.start()?;
        anyhow::Ok(players.play()?.instructions_per_switch())
    };
    crate::support::process::as_ordinary_user(|| {
        let without = cost(Recorder::every(SECOND)?.with(|builder| builder.exclude_kernel()))?;
        let added = cost(Recorder::with_wakers(SECOND)?)? - without;
        note!("{added:.0} instructions");
        expect_in!(added, ..=100.0, "instructions added to a switch");
        Ok(())
    })
}

//! `wallprof waits`: the longest single waits, and the cause of each.

use std::io::Write;

use anyhow::Result;

use super::causes;
use super::phrases::{NAME_WIDTH, WIDTH, notable};
use crate::analysis::callers::Site;
use crate::analysis::critical_path::{Cause, CriticalPath, NO_WAKERS};
use crate::analysis::waits::{Place, Wait, Waits};
use crate::log::time_of_day;
use crate::model::Throttled;
use crate::model::state::State;
use crate::text::{counted, seconds, shorten};

pub(crate) fn write(mut all: Waits, out: &mut impl Write) -> Result<()> {
    all.replay.stacks.frames.abridge(NAME_WIDTH);
    let mut left_out = Vec::new();
    if all.never_woke > 0 {
        let threads = counted(all.never_woke as u64, "thread");
        left_out.push(format!("{threads} that never woke (wallprof report)"));
    }
    if all.idle > 0 {
        left_out.push(format!(
            "{} s of waiting for work (--idle)",
            seconds(all.idle)
        ));
    }
    let (shown, places) = (all.longest.len(), all.places);
    match places {
        0 if left_out.is_empty() => writeln!(out, "No wait was seen")?,
        0 => writeln!(out, "Every wait is left out")?,
        _ => writeln!(out, "The longest wait at each place ({shown} of {places})")?,
    }
    if !left_out.is_empty() {
        writeln!(out, "Left out: {}", left_out.join("; "))?;
    }
    for (place, path) in &all.longest {
        write_place(place, path, &all, out)?;
    }
    if !all.replay.has_wakers() && shown > 0 {
        writeln!(out, "\nCauses are not shown: {NO_WAKERS}.")?;
    }
    Ok(())
}

fn write_place(
    place: &Place,
    path: &CriticalPath,
    all: &Waits,
    out: &mut impl Write,
) -> Result<()> {
    let (replay, wait) = (&all.replay, &place.longest[0]);
    let thread = &replay.tasks[wait.thread()];
    let day = time_of_day(wait.start(), &all.clocks, &replay.settings().time_zone());
    let day = day.map(|time| format!(" ({})", time.strftime("%T%.3f")));
    writeln!(
        out,
        "{:>9} s  {} (TID {}), from {} s{}{}; {}",
        seconds(wait.length()),
        thread.name,
        thread.tid,
        offset(wait, all),
        day.unwrap_or_default(),
        if wait.goes_on() { " past the end" } else { "" },
        others(place, all),
    )?;
    let mut line = |label, text: &str| {
        writeln!(
            out,
            "{:13}{label:7}{}",
            "",
            shorten(text, WIDTH + WIDTH / 3)
        )
    };
    if let Some(site) = Site::of(replay.stacks.frames_of(wait.stack())) {
        line("in:", &site.whole())?;
    }
    match (wait.state(), wait.subject()) {
        (State::Runnable, _) => match wait.throttled() {
            Throttled::No => line("on:", "a CPU")?,
            // Its causes may know better.
            Throttled::Perhaps if replay.settings().whole_machine => {}
            Throttled::Perhaps => line("on:", "a CPU, or its cgroup's CPU quota")?,
            Throttled::Yes => line("on:", "its cgroup's CPU quota")?,
        },
        (_, Some(subject)) => line("on:", all.subjects.name(subject))?,
        _ => {}
    }
    let has_causes = match wait.state().is_blocked() {
        true => replay.has_wakers() && !wait.goes_on(),
        false => replay.settings().whole_machine,
    };
    if has_causes {
        let found = path.causes(replay, &all.subjects);
        let total = found.iter().map(|cause| cause.ns).sum();
        let described = found.iter().map(|cause| (describe(cause, all), cause.ns));
        // However small its share, the heaviest cause is named.
        let mut lines = Vec::from_iter(notable(described.clone(), total));
        if lines.is_empty() {
            lines.extend(
                described
                    .take(1)
                    .map(|(text, _)| format!("many, such as: {text}")),
            );
        }
        lines.iter().try_for_each(|text| line("cause:", text))?;
    }
    Ok(())
}

fn offset(wait: &Wait, all: &Waits) -> String {
    seconds(wait.start().saturating_sub(all.replay.recorded().start))
}

/// Such as `5 waits here, 1.100 s in all, next 0.220 s from 1.400 s`.
fn others(place: &Place, all: &Waits) -> String {
    let short = place.short.ceil() as u64;
    let count = match (place.long, short) {
        (1, 0) => return "the only wait here".into(),
        (long, 0) => counted(long, "wait"),
        (0, short) => format!("about {}", counted(short, "wait")),
        (long, _) => format!("{} and some short ones", counted(long, "wait")),
    };
    let next = place.longest.get(1).map(|wait| {
        format!(
            ", the next {} s from {} s",
            seconds(wait.length()),
            offset(wait, all)
        )
    });
    format!(
        "{count} here, {} s in all{}",
        seconds(place.total.max(place.longest[0].length())),
        next.unwrap_or_default()
    )
}

fn describe(cause: &Cause, all: &Waits) -> String {
    let mut text = causes::sentence(cause, &all.replay);
    if cause.route.len() > 1 {
        text.extend(
            cause
                .subjects
                .first()
                .map(|(name, _)| format!(", on {name}")),
        );
        text.extend(
            cause
                .functions
                .first()
                .map(|(site, _)| format!(", in {}", site.whole())),
        );
    }
    text
}

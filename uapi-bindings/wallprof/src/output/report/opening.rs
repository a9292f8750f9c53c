//! A report's first lines: what was recorded, which threads never woke, and what is left out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;

use super::layout::{COMMAND_WIDTH, Options};
use crate::analysis::callers::Site;
use crate::analysis::profile::Profile;
use crate::analysis::subjects::ranked;
use crate::analysis::tally::Hung;
use crate::model::StackId;
use crate::output::phrases::{WIDTH, thread_names};
use crate::text::{counted, seconds, shorten};

/// How many stacks of threads that never woke are shown.
const HUNG_STACKS: usize = 3;

pub(super) fn write(profile: &Profile, options: &Options, out: &mut impl Write) -> Result<()> {
    let replay = &profile.replay;
    let (span, recorded) = (replay.span(), replay.recorded());
    let mut elapsed = format!("{} s", seconds(span.end - span.start));
    if span != recorded {
        elapsed += &format!(" from {} s on", seconds(span.start - recorded.start));
    }
    let samples = match profile.critical_path {
        Some(_) => "sampled".into(),
        None => counted(profile.samples, "sample"),
    };
    writeln!(
        out,
        "{}: {elapsed}, {samples} at {} Hz",
        shorten(&replay.target(), options.limit(COMMAND_WIDTH)),
        replay.settings().frequency,
    )?;
    write_hung(profile, options, out)?;
    write_idle(profile, options, out)
}

/// Those that wait for a lock come first, and those that seem to wait for work last. Otherwise the
/// deeper a stack is, the likelier it is to be inside the work.
fn write_hung(profile: &Profile, options: &Options, out: &mut impl Write) -> Result<()> {
    let replay = &profile.replay;
    let mut groups = BTreeMap::<StackId, Vec<&Hung>>::new();
    for hung in &profile.hung {
        groups.entry(hung.stack).or_default().push(hung);
    }
    let idle = BTreeSet::from_iter(profile.idle.iter().map(|entry| entry.stack));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(stack, group)| {
        let frames = replay.stacks.innermost_first(*stack);
        let depth = frames.filter(|frame| frame.role.is_the_programs()).count();
        (
            !group[0].wants_a_lock,
            idle.contains(stack),
            Reverse((depth, group.len())),
        )
    });
    let shown = options.limit(HUNG_STACKS).min(groups.len());
    let threads = counted(profile.hung.len() as u64, "thread");
    match groups.len() {
        0 => return Ok(()),
        all if all == shown => writeln!(out, "\n{threads} never woke")?,
        all => writeln!(out, "\n{threads} never woke, at {all} stacks (--full)")?,
    }
    for (stack, group) in &groups[..shown] {
        let names = thread_names(group.iter().map(|it| &*replay.tasks[it.thread].name), 1);
        let subjects = group.iter().filter_map(|it| Some((it.subject?, 1)));
        let subject = match profile.subjects.ranked(subjects)[..] {
            [] => String::new(),
            [(name, _)] => format!(" on {},", shorten(name, options.limit(WIDTH / 2))),
            [(name, _), ..] => format!(
                " on {} and others,",
                shorten(name, options.limit(WIDTH / 2))
            ),
        };
        let place = Site::of(replay.stacks.frames_of(*stack)).map(|site| site.whole());
        let place = shorten(&place.unwrap_or_default(), options.limit(WIDTH));
        // Only a recording that kept its last seconds knows of a time before itself.
        let began = group.iter().map(|it| it.began).max().unwrap_or(u64::MAX);
        let age = match replay.recorded() {
            recorded if began.saturating_add(replay.period()) < recorded.start => {
                format!(" for {},", age(recorded.end - began))
            }
            _ => String::new(),
        };
        writeln!(out, "  {names}:{age}{subject} in {place}")?;
    }
    Ok(())
}

/// A least value: the wait goes on, and may be older than the recorder.
fn age(nanoseconds: u64) -> String {
    match nanoseconds / 1_000_000_000 {
        whole @ ..120 => format!("over {whole} s"),
        whole @ ..7200 => format!("over {} min", whole / 60),
        whole => format!("over {} h", whole / 3600),
    }
}

fn write_idle(profile: &Profile, options: &Options, out: &mut impl Write) -> Result<()> {
    let replay = &profile.replay;
    if replay.shows_a_machine() && !profile.idle.is_empty() {
        let time = seconds(profile.idle_time());
        return Ok(writeln!(
            out,
            "Left out (--idle): {time} s of sleep; --pid or --critical-path looks into a process's"
        )?);
    }
    let stacks = ranked(profile.idle.iter().map(|it| (it.stack, it.times.total())));
    let Some(site) = stacks
        .first()
        .and_then(|it| Site::of(replay.stacks.frames_of(it.0)))
    else {
        return Ok(());
    };
    let threads = BTreeSet::from_iter(profile.idle.iter().map(|entry| entry.thread));
    let names = thread_names(threads.iter().map(|&id| &*replay.tasks[id].name), 3);
    let most = if stacks.len() > 1 { "most " } else { "" };
    let place = shorten(&site.whole(), options.limit(WIDTH / 2));
    let time = seconds(profile.idle_time());
    Ok(writeln!(
        out,
        "Left out (--idle): {time} s of waiting for work by {names}; {most}in {place}"
    )?)
}

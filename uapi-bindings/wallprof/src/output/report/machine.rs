//! What opens the report of a whole machine: the programs that ran, or wanted to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;

use super::layout::{Columns, Options};
use crate::analysis::callers::Site;
use crate::analysis::profile::Profile;
use crate::analysis::subjects::ranked;
use crate::model::StackId;
use crate::model::state::Times;
use crate::output::phrases::WIDTH;
use crate::text::shorten;

const ROWS: usize = 6;

#[derive(Default)]
struct Program {
    times: Times,
    pids: BTreeSet<u32>,
    stacks: Vec<(StackId, u64)>,
}

pub(super) fn write(profile: &Profile, options: &Options, out: &mut impl Write) -> Result<()> {
    let (tasks, mut programs) = (&profile.replay.tasks, BTreeMap::<_, Program>::new());
    for entry in profile.shown() {
        let thread = &tasks[entry.thread];
        let program = programs.entry(tasks.name(thread.process)).or_default();
        program.times += entry.times;
        program.pids.insert(thread.pid);
        program.stacks.push((entry.stack, entry.times.total()));
    }
    let mut programs = Vec::from_iter(programs);
    programs.sort_by_key(|(_, program)| Reverse(program.times.total()));
    let columns = Columns(
        profile
            .shown_times()
            .spent()
            .map(|(state, _)| state)
            .collect(),
    );
    let (rows, all) = (options.limit(ROWS).min(programs.len()), programs.len());
    writeln!(
        out,
        "\nPrograms, in seconds ({rows} of {all})\n{:>11}{}  program",
        "total",
        columns.headings()
    )?;
    for (name, program) in programs.into_iter().take(rows) {
        let who = match Vec::from_iter(program.pids)[..] {
            [pid] => format!("pid {pid}"),
            ref several => format!("{} processes", several.len()),
        };
        let heaviest = ranked(program.stacks.into_iter());
        let site =
            (heaviest.first()).and_then(|it| Site::of(profile.replay.stacks.frames_of(it.0)));
        let place = site.map(|it| {
            format!(
                ", most in {}",
                shorten(&it.whole(), options.limit(WIDTH / 2))
            )
        });
        writeln!(
            out,
            "{}  {name} ({who}){}",
            columns.with_total(&program.times),
            place.unwrap_or_default()
        )?;
    }
    Ok(())
}

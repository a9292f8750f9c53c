//! The causes on a critical path, in sentences.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;

use super::phrases::{self, WIDTH, notable};
use crate::analysis::critical_path::{Cause, CriticalPath, End, Step};
use crate::analysis::profile::Profile;
use crate::model::state::State;
use crate::model::{Ending, Replay, ThreadId};
use crate::text::{abridge, counted, percent, seconds, shorten};

const INDENT: &str = "                     ";
/// A longer route loses its middle.
const ROUTE_STEPS: usize = 6;

/// The opening of a critical path's report.
pub(super) fn write(
    path: &CriticalPath,
    profile: &Profile,
    top: usize,
    out: &mut impl Write,
) -> Result<()> {
    let replay = &profile.replay;
    let (causes, thread) = (
        path.causes(replay, &profile.subjects),
        &replay.tasks[path.thread],
    );
    let total = causes.iter().map(|cause| cause.ns).sum();
    writeln!(
        out,
        "\nCritical path of {} (TID {}): {} s",
        thread.name,
        thread.tid,
        seconds(total)
    )?;
    let share = |ns| format!("{:>6.1}% {:>9} s", percent(ns, total), seconds(ns));
    let (shown, rest) = causes.split_at(top.min(causes.len()));
    for cause in shown {
        writeln!(out, "{}  {}", share(cause.ns), sentence(cause, replay))?;
        let own_command = replay.tasks.command(thread.process);
        for (label, text) in details(cause, own_command, replay) {
            writeln!(out, "{INDENT}{label:8} {}", shorten(&text, WIDTH))?;
        }
    }
    if !rest.is_empty() {
        let ns = rest.iter().map(|cause| cause.ns).sum();
        let count = counted(rest.len() as u64, "smaller cause");
        writeln!(out, "{}  {count} (--full)", share(ns))?;
    }
    Ok(())
}

pub(super) fn sentence(cause: &Cause, replay: &Replay) -> String {
    let subject = match Vec::from_iter(&cause.threads)[..] {
        [&thread] => name(thread, &cause.route, replay),
        ref all => {
            let pids = BTreeSet::from_iter(all.iter().map(|&&it| replay.tasks[it].pid));
            let noun = match pids.len() == all.len() {
                true => "processes",
                false => "threads",
            };
            format!("{} ({} {noun})", replay.tasks[*all[0]].name, all.len())
        }
    };
    let remark = cause.remark.unwrap_or_default();
    let predicate = match (cause.end, cause.state) {
        (End::Awake, State::Running) => "runs".into(),
        (End::Awake, State::Runnable) => "waits for a CPU".into(),
        (End::Awake, _) => "is in a state that was not recorded".into(),
        (End::InTheWay, _) => {
            let victim = cause.route[cause.route.len() - 2].thread;
            format!(
                "has the CPU that {} waits for",
                name(victim, &cause.route, replay)
            )
        }
        (End::Throttled, _) => "is throttled by its cgroup's quota".into(),
        (End::PerhapsThrottled(_), _) => remark.into(),
        (End::DiskShared(rival), _) => {
            let rival = &replay.tasks[rival];
            format!(
                "waits for a disk, which {} (pid {}) may be keeping busy",
                rival.name, rival.pid
            )
        }
        (End::Gil, _) => "waits for Python's GIL; `wallprof locks` shows who ran meanwhile".into(),
        (End::Timeout, _) => "waits until its timeout, and gets no answer".into(),
        (End::Wait(Ending::Timer), _) => "sleeps until a timer expires".into(),
        (End::Wait(Ending::Interrupt), State::Iowait) => "waits for a disk".into(),
        (End::Wait(Ending::Interrupt), _) if subject.starts_with("rcu_") => {
            "waits for an RCU grace period".into()
        }
        (End::Wait(Ending::Interrupt), _) => "waits for the network or another device".into(),
        (End::Wait(Ending::Hidden), _) => {
            "waits for a process that is not recorded; recording as root names it".into()
        }
        (End::Wait(Ending::Ongoing), State::Sleep) => "still waits as the recording ends".into(),
        (_, State::Iowait) => format!("waits for a disk ({remark})"),
        _ => format!("waits ({remark})"),
    };
    format!("{subject} {predicate}")
}

/// With its PID, or else its TID, if another thread on the route has the same name.
fn name(id: ThreadId, route: &[Step], replay: &Replay) -> String {
    let thread = &replay.tasks[id];
    let others = route.iter().map(|step| &replay.tasks[step.thread]);
    let namesakes = others.filter(|other| other.name == thread.name && other.tid != thread.tid);
    match namesakes.map(|other| other.pid != thread.pid).max() {
        Some(true) => format!("{}[{}]", thread.name, thread.pid),
        Some(false) => format!("{}[{}]", thread.name, thread.tid),
        None => thread.name.clone(),
    }
}

fn details(cause: &Cause, own_command: &str, replay: &Replay) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    let (command, ns) = cause.command;
    if command != own_command {
        let heaviest = notable([(command.into(), ns)], cause.ns);
        lines.extend(heaviest.map(|text| ("command:", text)));
    }
    let places = cause.functions.iter().map(|(site, ns)| (site.whole(), *ns));
    lines.extend(notable(places, cause.ns).map(|text| ("in:", text)));
    let subjects = phrases::subjects(&cause.subjects, cause.ns);
    lines.extend(subjects.into_iter().map(|text| ("on:", text)));
    if cause.route.len() > 1 {
        lines.push(("via:", route(&cause.route, replay)));
    }
    lines
}

/// Such as `main (pthread_join) → worker (read) → server`.
fn route(steps: &[Step], replay: &Replay) -> String {
    let part = |(at, step): (usize, &Step)| {
        let name = name(step.thread, steps, replay);
        match step.site.as_ref().filter(|_| at + 1 < steps.len()) {
            Some(site) => {
                let call = site.call().unwrap_or(site.function());
                format!("{name} ({})", abridge(&call.name, 40))
            }
            None => name,
        }
    };
    let all = steps.iter().enumerate();
    if steps.len() <= ROUTE_STEPS + 1 {
        return Vec::from_iter(all.map(part)).join(" → ");
    }
    let (half, hidden) = (ROUTE_STEPS / 2, steps.len() - ROUTE_STEPS);
    let first = all.clone().take(half).map(part);
    let last = all.skip(half + hidden).map(part);
    Vec::from_iter(first.chain([format!("{hidden} more")]).chain(last)).join(" → ")
}

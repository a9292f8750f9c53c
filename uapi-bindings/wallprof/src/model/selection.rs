//! The part of a recording that the user asks about: a stretch of time, and some threads.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use globset::{Glob, GlobMatcher};
use jiff::tz::TimeZone;
use perfclock::correlation::Correlation;
use rustc_hash::FxHashSet;

use super::tasks::{Tasks, Thread, ThreadId};
use crate::format::Cgroups;
use crate::log::{Moment, time_of_day};
use crate::text::{printable, shorten};

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) from: Option<Point>,
    pub(crate) to: Option<Point>,
    pub(crate) pid: Vec<u32>,
    pub(crate) cgroup: Vec<String>,
    pub(crate) thread: Vec<Pattern>,
    pub(crate) exclude_thread: Vec<Pattern>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Point {
    /// Nanoseconds since the recording's start.
    Offset(u64),
    TimeOfDay(Moment),
}

impl Point {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        // No recording is as long as the smallest number that reads as an epoch time.
        let offset = parse_offset(text).filter(|&ns| ns < 1_000_000_000 * 1_000_000_000);
        let point = offset.map(Self::Offset);
        (point.or_else(|| Moment::parse(text.trim()).map(Self::TimeOfDay))).ok_or(
            "give the time since the recording's start, such as 1.5 or 250ms, \
             or a time of day with its seconds, such as 14:03:07.25",
        )
    }
}

fn parse_offset(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, per_second) = match text.strip_suffix("ms") {
        Some(number) => (number, 1e3),
        None => (text.strip_suffix('s').unwrap_or(&text), 1.0),
    };
    let offset = Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? / per_second);
    offset.ok()?.as_nanos().try_into().ok()
}

/// A TID, a name or a glob.
#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub(crate) text: String,
    /// A thread's name need not be a valid glob.
    glob: Option<GlobMatcher>,
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        Self {
            text: text.into(),
            glob: Glob::new(text).ok().map(|glob| glob.compile_matcher()),
        }
    }
}

impl Pattern {
    pub(crate) fn matches(&self, thread: &Thread) -> bool {
        self.text == thread.name
            || self.text.parse() == Ok(thread.tid)
            || (self.glob.as_ref()).is_some_and(|glob| glob.is_match(&thread.name))
    }
}

impl Selection {
    pub(super) fn is_everything(&self) -> bool {
        let lists = self.pid.len() + self.thread.len() + self.exclude_thread.len();
        lists == 0 && self.cgroup.is_empty() && self.from.is_none() && self.to.is_none()
    }

    /// `span` must be the whole recording's, because a wait is reported long after it began.
    pub(super) fn times(
        &self,
        span: &Range<u64>,
        clocks: &Correlation,
        zone: &TimeZone,
    ) -> Result<Range<u64>> {
        let place = |point: Option<Point>, usual| match point.unwrap_or(Point::Offset(usual)) {
            Point::Offset(ns) => Ok(span.start.saturating_add(ns)..span.start.saturating_add(ns)),
            Point::TimeOfDay(moment) => moment.times(clocks, span, zone),
        };
        let times = place(self.from, 0)?.start..place(self.to, u64::MAX)?.end;
        let local = |time| {
            Some(
                time_of_day(time, clocks, zone)?
                    .strftime("%F %T%.3f%:z")
                    .to_string(),
            )
        };
        let by_day = |point| matches!(point, Some(Point::TimeOfDay(_)));
        ensure!(
            !(by_day(self.from) && times.start > span.end
                || by_day(self.to) && times.end <= span.start),
            "that time of day is outside the recording, which is from {} to {}",
            local(span.start).unwrap_or_default(),
            local(span.end).unwrap_or_default(),
        );
        ensure!(!times.is_empty(), "--to must be later than --from");
        Ok(times)
    }

    /// `tasks` must be the whole recording's too, because a thread is often named after its first samples.
    pub(super) fn scope(
        &self,
        tasks: &Tasks,
        cgroups: &Cgroups,
        time: Range<u64>,
    ) -> Result<Scope> {
        let chosen = self.cgroups(cgroups)?;
        let was_in_one = |pid| {
            let mut moves = cgroups.members.get(&pid).into_iter().flatten();
            (chosen.as_ref()).is_none_or(|chosen| moves.any(|(_, it)| chosen.contains(it)))
        };
        let wanted = |thread: &Thread| {
            let any = |patterns: &[Pattern]| patterns.iter().any(|it| it.matches(thread));
            (self.pid.is_empty() || self.pid.contains(&thread.pid))
                && was_in_one(thread.pid)
                && (self.thread.is_empty() || any(&self.thread))
                && !any(&self.exclude_thread)
        };
        let threads = tasks.threads().filter(|(_, thread)| wanted(thread));
        Ok(Scope {
            time,
            threads: Some(threads.map(|(id, _)| id).collect()),
            names_processes: !self.pid.is_empty() || chosen.is_some(),
            names_threads: !self.thread.is_empty(),
            cgroups: chosen,
        })
    }

    fn cgroups(&self, all: &Cgroups) -> Result<Option<FxHashSet<u32>>> {
        if self.cgroup.is_empty() {
            return Ok(None);
        }
        ensure!(
            !all.paths.is_empty(),
            "--cgroup: the recording names no cgroups; `wallprof record -a` notes those of version 2"
        );
        let mut chosen = FxHashSet::default();
        for path in &self.cgroup {
            let below = all.below(path);
            ensure!(
                !below.is_empty(),
                "--cgroup: no recorded process was in {}; the recording has {}",
                printable(path.as_bytes()),
                shorten(&printable(all.paths.join(" ").as_bytes()), 1000),
            );
            chosen.extend(below);
        }
        Ok(Some(chosen))
    }
}

/// A selection, in the terms of one recording.
#[derive(Debug)]
pub(crate) struct Scope {
    pub(crate) time: Range<u64>,
    threads: Option<FxHashSet<ThreadId>>,
    cgroups: Option<FxHashSet<u32>>,
    /// The user asked for these threads by name.
    pub(crate) names_threads: bool,
    pub(super) names_processes: bool,
}

impl Scope {
    pub(super) fn everything() -> Self {
        Self {
            time: 0..u64::MAX,
            threads: None,
            cgroups: None,
            names_threads: false,
            names_processes: false,
        }
    }

    pub(super) fn nothing() -> Self {
        Self {
            threads: Some(FxHashSet::default()),
            ..Self::everything()
        }
    }

    pub(crate) fn has(&self, thread: ThreadId) -> bool {
        (self.threads.as_ref()).is_none_or(|threads| threads.contains(&thread))
    }

    pub(super) fn has_cgroup(&self, find: impl FnOnce() -> Option<u32>) -> bool {
        (self.cgroups.as_ref()).is_none_or(|all| find().is_some_and(|it| all.contains(&it)))
    }

    /// The part of an interval that is in range, and the same part of `0..weight`. The shares of
    /// adjoining ranges add up to the whole.
    pub(super) fn clip(
        &self,
        interval: Range<u64>,
        weight: u64,
    ) -> Option<(Range<u64>, Range<u64>)> {
        if interval.is_empty() {
            return (self.time.contains(&interval.start)).then_some((interval, 0..weight));
        }
        let part = interval.start.max(self.time.start)..interval.end.min(self.time.end);
        let length = u128::from(interval.end - interval.start);
        let until = |time| (u128::from(weight) * u128::from(time - interval.start) / length) as u64;
        (!part.is_empty()).then(|| (part.clone(), until(part.start)..until(part.end)))
    }
}

//! One thread's wall time, with each wait replaced by what the thread that ended it did meanwhile.

mod causes;
mod leaf;
mod walk;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context as _, Result};
use rustc_hash::FxHashMap;

use super::futex::Kind;
use super::history::{History, Stretch, Waiting};
use super::manner::{Manner, Manners};
use super::subjects::{SubjectId, Subjects};
use crate::model::state::State;
use crate::model::{Context, Ending, Event, Pattern, Replay, Sample, ThreadId};
use crate::text::{counted, printable};
pub(crate) use causes::{Cause, Step};
pub(crate) use leaf::End;
use leaf::{Leaf, Routes};
use walk::Walk;

pub(crate) const NO_WAKERS: &str = "the recording does not say who ended each wait; that takes \
    `wallprof record` as root with tracefs or on a kernel with the series, or \
    `perf record -e wallclock/wakers/ -R`";

pub(crate) struct CriticalPath {
    pub(crate) thread: ThreadId,
    leaves: FxHashMap<Leaf, u64>,
    routes: Routes,
}

impl CriticalPath {
    /// Heaviest first.
    pub(crate) fn causes<'a>(&self, replay: &'a Replay, subjects: &'a Subjects) -> Vec<Cause<'a>> {
        causes::of(&self.leaves, &self.routes, replay, subjects)
    }
}

/// All that a recording says of who waited for whom.
pub(super) struct Trace {
    pub(super) history: History,
    pub(super) subjects: Subjects,
    /// By the number of the lock.
    kinds: Vec<Kind>,
    /// The selected time of each thread.
    times: BTreeMap<ThreadId, u64>,
    clocks: Option<(u64, u64)>,
}

impl Trace {
    /// `visit` gets each sample, with no weight if it is not selected.
    pub(super) fn read(
        replay: &mut Replay,
        kernel_frames: bool,
        mut visit: impl FnMut((&Sample, &Context), Manner, Option<SubjectId>, &Replay),
    ) -> Result<Self> {
        let mut trace = Self {
            history: History::new(),
            subjects: Subjects::default(),
            kinds: Vec::new(),
            times: BTreeMap::new(),
            clocks: None,
        };
        let (mut manners, mut locks) = (Manners::default(), FxHashMap::default());
        replay.include_unselected();
        while let Some(event) = replay.next_event()? {
            let Event::Sample(mut sample, context) = event else {
                continue;
            };
            let manner = manners.of(&sample, &context, &replay.stacks);
            let place = replay.user_part(sample.stack);
            let lock = manner.futex().and_then(|wait| {
                // A lock that has no address goes by where it is taken.
                let object = wait.object.ok_or(place);
                let key = (replay.tasks[sample.thread].process, wait.kind, object);
                (object.is_ok() || wait.kind.is_lock()).then(|| {
                    *locks.entry(key).or_insert_with(|| {
                        trace.kinds.push(wait.kind);
                        trace.kinds.len() as u32 - 1
                    })
                })
            });
            let takes_any_child = manner.takes_any_child(context.syscall);
            let wait = Waiting {
                lock,
                takes_any_child,
                child_born: match context.ending {
                    Ending::Thread(waker) if takes_any_child => {
                        replay.tasks.birth_of_child(sample.thread, waker)
                    }
                    _ => None,
                },
                place: (!matches!(manner, Manner::Timer | Manner::Unknown)).then_some(place),
                subject: trace.subjects.of(manner, &sample, &context, replay),
                is_merged: context.is_merged,
                throttled: context.throttled,
                uses_a_disk: sample.state == State::Iowait && context.syscall.is_some(),
            };
            if !kernel_frames {
                sample.stack = place;
            }
            *trace.times.entry(sample.thread).or_default() += sample.weight;
            trace.clocks = trace.clocks.or(sample.clocks);
            visit((&sample, &context), manner, wait.subject, replay);
            trace.history.push(&sample, context, wait, &replay.tasks)?;
        }
        Ok(trace)
    }

    /// Hands over the path as samples of the chosen thread, latest first.
    pub(super) fn follow(
        &self,
        pattern: &Pattern,
        replay: &mut Replay,
        shows: impl Fn(State) -> bool,
        mut count: impl FnMut(&Sample, Option<SubjectId>),
    ) -> Result<CriticalPath> {
        let thread = choose(replay, pattern, &self.times)?;
        if !replay.has_wakers() {
            replay.say(NO_WAKERS);
        }
        let (mut stretches, mut walk) = (self.history.backwards(), self.walk(replay));
        let mut leaves = FxHashMap::default();
        while let Some(stretch) = stretches.next()? {
            let tasks = &replay.tasks;
            if stretch.first != tasks[thread].first || !pattern.matches(&tasks[stretch.thread]) {
                continue;
            }
            walk.through(&stretch, replay, |interval, leaf| {
                if shows(leaf.state) {
                    let weight = interval.end - interval.start;
                    *leaves.entry(leaf).or_default() += weight;
                    let sample = Sample {
                        thread: stretch.thread,
                        state: leaf.state,
                        weight,
                        interval,
                        clocks: self.clocks,
                        stack: leaf.stack,
                    };
                    count(&sample, leaf.subject);
                }
            })?;
        }
        Ok(CriticalPath {
            thread,
            leaves,
            routes: walk.routes,
        })
    }

    /// The path of one wait alone.
    pub(super) fn behind(&self, wait: &Stretch, replay: &mut Replay) -> Result<CriticalPath> {
        let (mut walk, mut leaves) = (self.walk(replay), FxHashMap::default());
        walk.through(wait, replay, |interval, leaf| {
            *leaves.entry(leaf).or_default() += interval.end - interval.start;
        })?;
        Ok(CriticalPath {
            thread: wait.thread,
            leaves,
            routes: walk.routes,
        })
    }

    /// Only a recording of everyone tells who had a CPU, or that nobody had it.
    fn walk(&self, replay: &Replay) -> Walk<'_> {
        let window = self.history.window(replay.settings().whole_machine);
        Walk::new(window, &self.kinds)
    }
}

/// Threads inherit their names, so a main thread comes first, and then the longest.
fn choose(replay: &Replay, pattern: &Pattern, times: &BTreeMap<ThreadId, u64>) -> Result<ThreadId> {
    let mut matches = BTreeMap::<ThreadId, (ThreadId, u64)>::new();
    for (&id, &ns) in times {
        if ns > 0 && pattern.matches(&replay.tasks[id]) {
            let sum = matches.entry(replay.tasks[id].first).or_insert((id, 0));
            *sum = (id, sum.1 + ns);
        }
    }
    let is_main = |id: ThreadId| replay.tasks[id].tid == replay.tasks[id].pid;
    let text = printable(pattern.text.as_bytes());
    let &(best, longest) = (matches.values())
        .max_by_key(|&&(id, ns)| (is_main(id), ns, Reverse(id)))
        .with_context(|| {
            format!(
                "--critical-path {text}: no such thread has time in the selected part of the \
                 recording; `wallprof report --full` lists the threads"
            )
        })?;
    // A child has its parent's name until it calls `exec`.
    let is_alike = |&&(id, ns): &&_| is_main(id) == is_main(best) && ns >= longest / 2;
    let alike = matches.values().filter(is_alike);
    if let others @ 1.. = alike.count() as u64 - 1 {
        replay.say(format_args!(
            "following TID {}; {} with the name {text} can be chosen by TID",
            replay.tasks[best].tid,
            counted(others, "other thread"),
        ));
    }
    Ok(best)
}

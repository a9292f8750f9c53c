//! Sums a critical path up by who was doing what at its end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::leaf::{End, Leaf, Routes};
use crate::analysis::callers::Site;
use crate::analysis::subjects::{Subjects, ranked};
use crate::model::state::State;
use crate::model::{Ending, Frame, Replay, Role, StackId, Stacks, ThreadId};

/// Threads of one name that spend time in one way.
pub(crate) struct Cause<'a> {
    pub(crate) ns: u64,
    pub(crate) threads: BTreeSet<ThreadId>,
    pub(crate) state: State,
    pub(crate) end: End,
    /// The command line with the most time, and that time.
    pub(crate) command: (&'a str, u64),
    /// The functions of the program with the most time, heaviest first.
    pub(crate) functions: Vec<(Site<'a>, u64)>,
    /// What they were seen to wait on, heaviest first.
    pub(crate) subjects: Vec<(&'a str, u64)>,
    /// The threads of the heaviest chain, from the chosen one on.
    pub(crate) route: Vec<Step<'a>>,
    /// What the last frame says, if it is a remark.
    pub(crate) remark: Option<&'a str>,
}

/// Where one thread of a chain is.
pub(crate) struct Step<'a> {
    pub(crate) thread: ThreadId,
    pub(crate) site: Option<Site<'a>>,
}

pub(super) fn of<'a>(
    leaves: &FxHashMap<Leaf, u64>,
    routes: &Routes,
    replay: &'a Replay,
    subjects: &'a Subjects,
) -> Vec<Cause<'a>> {
    let mut groups = BTreeMap::<_, Vec<(Leaf, u64)>>::new();
    for (&leaf, &ns) in leaves {
        let remark = (leaf.end.has_remark()).then(|| replay.stacks.ids(leaf.stack).next());
        let is_timer = leaf.end == End::Wait(Ending::Timer);
        let state = if is_timer { State::Sleep } else { leaf.state };
        let key = (
            &replay.tasks[leaf.thread].name,
            state,
            remark,
            leaf.end == End::InTheWay,
        );
        groups.entry(key).or_default().push((leaf, ns));
    }
    let sum = |leaves| sum(leaves, routes, replay, subjects);
    let mut causes = Vec::from_iter(groups.into_values().map(sum));
    causes.sort_by_key(|cause| Reverse(cause.ns));
    causes
}

fn sum<'a>(
    mut leaves: Vec<(Leaf, u64)>,
    routes: &Routes,
    replay: &'a Replay,
    subjects: &'a Subjects,
) -> Cause<'a> {
    let (tasks, stacks) = (&replay.tasks, &replay.stacks);
    leaves.sort_by_key(|&(leaf, ns)| (Reverse(ns), leaf.stack, leaf.route));
    let mut functions = BTreeMap::new();
    for &(leaf, ns) in &leaves {
        if let Some(site) = sites(leaf, stacks).next().flatten() {
            let sum = functions.entry(&site.function().name);
            sum.or_insert((site, 0)).1 += ns;
        }
    }
    let mut functions = Vec::from_iter(functions.into_values());
    functions.sort_by_key(|&(_, ns)| Reverse(ns));

    let command = |&(leaf, ns): &(Leaf, _)| (tasks.command(tasks[leaf.thread].process), ns);
    let heaviest = leaves[0].0;
    let steps = routes.threads(heaviest.route).zip(sites(heaviest, stacks));
    let mut route = Vec::from_iter(steps.map(|(thread, site)| Step { thread, site }));
    route.reverse();
    let remark = last_remark(heaviest.stack, stacks).filter(|_| heaviest.end.has_remark());
    Cause {
        ns: leaves.iter().map(|(_, ns)| ns).sum(),
        threads: leaves.iter().map(|(leaf, _)| leaf.thread).collect(),
        state: heaviest.state,
        end: heaviest.end,
        command: ranked(leaves.iter().map(command))[0],
        functions,
        subjects: subjects.ranked(leaves.iter().filter_map(|it| Some((it.0.subject?, it.1)))),
        remark,
        route,
    }
}

/// Without its brackets.
fn last_remark(stack: StackId, stacks: &Stacks) -> Option<&str> {
    let name = &stacks.innermost_first(stack).next()?.name;
    name.strip_prefix('[')?.strip_suffix(']')
}

/// Takes a joined stack apart, last thread first.
fn sites(leaf: Leaf, stacks: &Stacks) -> impl Iterator<Item = Option<Site<'_>>> {
    let frames = stacks.innermost_first(leaf.stack);
    let mut frames = frames.skip(usize::from(leaf.end.has_remark()));
    let is_code = |frame: &&Frame| frame.role != Role::Remark;
    std::iter::repeat_with(move || Site::of(frames.by_ref().take_while(is_code).collect()))
}

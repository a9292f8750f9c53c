//! The threads that still wait when the recording ends, and the cycles among them.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::futex::{Kind, Wait};
use crate::analysis::ongoing::Ongoing;
use crate::model::{Context, Replay, Sample, StackId, ThreadId};
use crate::symbols::Flaw;

/// A thread that has woken during the recording must have waited this long to count as stuck.
const LONG: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Thread(ThreadId),
    /// A thread with this TID, which is not recorded.
    Stranger(u32),
    /// A thread that has exited, or is in another PID namespace.
    Gone,
    /// The lock keeps an owner but names none, as when readers hold it.
    Nobody,
    /// This kind of lock does not keep its owner.
    NotKept,
    /// The recorder could not, or did not, read it.
    NotRead,
}

pub(crate) struct Waiter {
    pub(crate) thread: ThreadId,
    pub(crate) stack: StackId,
    pub(crate) waited: u64,
    /// The number of the lock, if it is a futex wait.
    pub(crate) lock: Option<usize>,
    pub(crate) owner: Owner,
    wait: Option<Wait>,
    selected: bool,
}

pub(crate) struct Stuck {
    /// Each waits for the next, and the last for the first.
    pub(crate) cycles: Vec<Vec<Waiter>>,
    /// Those in no cycle that wait for a lock, or hold up one that does. If no thread ever woke,
    /// all are here.
    pub(crate) others: Vec<Waiter>,
    /// Whether the stack of one is withheld, so that it may wait for a lock unseen.
    pub(crate) has_unseen: bool,
}

#[derive(Default)]
pub(super) struct LastWaits(Ongoing<Waiter>);

impl LastWaits {
    pub(super) fn follow(
        &mut self,
        sample: &Sample,
        context: &Context,
        wait: Option<(Wait, usize)>,
    ) {
        self.0.follow(sample, context, |before| {
            let earlier = before.as_ref().map(|it| (it.waited, it.selected));
            let (waited, selected) = earlier.unwrap_or_default();
            let waited = waited + (context.positions.end - context.positions.start);
            let selected = selected || sample.weight > 0;
            // One piece of a long wait may have had its stack shed.
            match before.filter(|it| it.wait.is_some() && wait.is_none()) {
                Some(before) => Waiter {
                    waited,
                    selected,
                    ..before
                },
                None => Waiter {
                    thread: sample.thread,
                    stack: sample.stack,
                    waited,
                    lock: wait.map(|(_, lock)| lock),
                    owner: Owner::NotRead,
                    wait: wait.map(|(wait, _)| wait),
                    selected,
                },
            }
        });
    }

    pub(super) fn finish(self, replay: &Replay) -> Stuck {
        let tasks = &replay.tasks;
        let mut waiters = BTreeMap::from_iter(self.0.finish(tasks).map(|it| (it.thread, it)));
        for waiter in waiters.values_mut() {
            waiter.owner = owner(waiter, replay);
        }
        let mut cycles = Vec::new();
        for ids in find_cycles(&waiters) {
            let cycle = Vec::from_iter(ids.iter().filter_map(|id| waiters.remove(id)));
            if cycle.iter().any(|waiter| waiter.selected) {
                cycles.push(cycle);
            }
        }

        let all_hang = tasks.threads().all(|(_, thread)| !thread.woke);
        let matters = |waiter: &Waiter| {
            let kind = waiter.wait.map(|wait| wait.kind);
            let is_lock = kind.is_some_and(|kind| kind.is_lock() || kind.may_be_lock());
            let is_long = !tasks[waiter.thread].woke || waiter.waited >= LONG;
            waiter.selected && is_long && (all_hang || is_lock || is_withheld(waiter.stack, replay))
        };
        let mut shown = BTreeSet::new();
        for waiter in waiters.values().filter(|waiter| matters(waiter)) {
            shown.insert(waiter.thread);
            if let Owner::Thread(owner) = waiter.owner {
                shown.insert(owner);
            }
        }
        waiters.retain(|id, _| shown.contains(id));
        Stuck {
            cycles,
            has_unseen: waiters.values().any(|it| is_withheld(it.stack, replay)),
            others: waiters.into_values().collect(),
        }
    }
}

fn is_withheld(stack: StackId, replay: &Replay) -> bool {
    let outermost = replay.stacks.places(stack).last();
    outermost.and_then(|place| replay.flaw(place)) == Some(Flaw::Withheld)
}

fn owner(waiter: &Waiter, replay: &Replay) -> Owner {
    let Some((wait, word)) = waiter.wait.and_then(|wait| Some((wait, wait.owner_word?))) else {
        return Owner::NotKept;
    };
    let read = replay
        .summary()
        .last_waits
        .get(&replay.tasks[waiter.thread].tid);
    let Some(read) = read.filter(|read| read.address == wait.futex) else {
        return Owner::NotRead;
    };
    // From glibc 2.43 the word of a join is a state, and no TID.
    let joined = read.thread.filter(|_| wait.kind == Kind::Join);
    match joined.unwrap_or(read.tids[word]) {
        0 if joined.is_some() => Owner::NotRead,
        0 if read.unmatched[word] => Owner::Gone,
        0 => Owner::Nobody,
        tid => {
            // The TID was in use, and only a main thread keeps it after its exit.
            let has_it =
                |&id: &ThreadId| replay.tasks.exit_of(id).is_none() || replay.tasks[id].pid == tid;
            (replay.tasks.with_tid(tid).filter(has_it)).map_or(Owner::Stranger(tid), Owner::Thread)
        }
    }
}

/// A wait with a timeout ends by itself, so it closes no cycle.
fn find_cycles(waiters: &BTreeMap<ThreadId, Waiter>) -> Vec<Vec<ThreadId>> {
    let next = |id: ThreadId| match waiters.get(&id)? {
        Waiter {
            owner: Owner::Thread(owner),
            wait: Some(Wait {
                has_timeout: false, ..
            }),
            ..
        } => Some(*owner),
        _ => None,
    };
    let (mut seen, mut cycles) = (BTreeSet::new(), Vec::new());
    for &start in waiters.keys() {
        let walk = std::iter::successors(Some(start), |&id| next(id));
        let mut path = Vec::from_iter(walk.take_while(|&id| seen.insert(id)));
        let back = path.last().and_then(|&last| next(last));
        if let Some(at) = path.iter().position(|&id| Some(id) == back) {
            cycles.push(path.split_off(at));
        }
    }
    cycles
}

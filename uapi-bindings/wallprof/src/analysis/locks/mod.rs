//! Waits on futexes and for files' locks, summed by lock and by caller, with those who held the locks meanwhile.

mod holders;
pub(crate) mod stuck;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::callers::Site;
use super::futex::{Kind, Wait};
use super::history::{History, Waiting};
use super::manner::Manners;
use crate::model::state::{State, Times};
use crate::model::{Event, ProcessId, Replay, Sample, StackId, ThreadId, tell_namesakes_apart};
use crate::text::printable;
use stuck::{LastWaits, Stuck};

/// Time by thread and by stack.
pub(crate) type Activity = BTreeMap<(ThreadId, StackId), Times>;

pub(crate) struct Lock {
    pub(crate) kind: Kind,
    pub(crate) process: ProcessId,
    pub(crate) address: Option<u64>,
    /// Its variable, or its file.
    pub(crate) symbol: Option<String>,
    pub(crate) waited: u64,
    pub(crate) threads: BTreeSet<ThreadId>,
    pub(crate) callers: BTreeMap<StackId, u64>,
    /// While anyone waited, what the thread did that released it next. For the GIL, whose waits
    /// mostly time out, it is all that ran in the process.
    pub(crate) holders: Activity,
}

impl Lock {
    /// The recorder sees the file of only some waits, so one file's lock can be here twice.
    fn may_be_the_same_file(&self, other: &Self) -> bool {
        let is_named = |it: &Self| it.symbol.as_ref().is_some_and(|name| name.starts_with('/'));
        [self.kind, other.kind] == [Kind::FileLock; 2] && !(is_named(self) && is_named(other))
    }
}

pub(crate) struct Locks {
    pub(crate) replay: Replay,
    pub(crate) locks: Vec<Lock>,
    pub(crate) stuck: Stuck,
}

/// What tells the locks of one process and kind apart.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Address(u64),
    CallSite(String),
    /// An index into the summary's things.
    File(u32),
    OnlyOne,
}

#[derive(Default)]
struct Table {
    locks: Vec<Lock>,
    /// A file's lock belongs to no process.
    numbers: FxHashMap<(Option<ProcessId>, Kind, Identity), usize>,
}

pub(crate) fn collect(mut replay: Replay) -> Result<Locks> {
    let (mut table, mut manners, mut history) =
        (Table::default(), Manners::default(), History::new());
    let (mut last_waits, mut running) = (LastWaits::default(), Activity::new());
    let mut nothing_selected = true;
    replay.include_unselected();
    while let Some(event) = replay.next_event()? {
        let Event::Sample(sample, context) = event else {
            continue;
        };
        nothing_selected &= sample.weight == 0;
        let wait = manners.of(&sample, &context, &replay.stacks).futex();
        let lock = wait.map(|wait| table.add(&sample, &wait, context.awaited, &replay));
        last_waits.follow(&sample, &context, wait.zip(lock));
        if sample.state == State::Running && sample.weight > 0 {
            running.entry((sample.thread, sample.stack)).or_default()[sample.state] +=
                sample.weight;
        }
        let is_held = |kind: Kind| kind != Kind::Gil && (kind.is_lock() || kind.may_be_lock());
        let held = lock.filter(|&lock| is_held(table.locks[lock].kind));
        if replay.has_wakers() {
            let wait = Waiting {
                lock: held.map(|lock| lock as u32),
                ..Waiting::default()
            };
            history.push(&sample, context, wait, &replay.tasks)?;
        }
    }

    holders::find(&history, &mut table.locks, &replay.tasks)?;
    for (key @ (thread, _), times) in running {
        let gil = (
            Some(replay.tasks[thread].process),
            Kind::Gil,
            Identity::OnlyOne,
        );
        if let Some(&gil) = table.numbers.get(&gil) {
            table.locks[gil].holders.insert(key, times);
        }
    }
    tell_namesakes_apart(&mut [&mut replay.stacks.frames]);
    let stuck = last_waits.finish(&replay);
    let callers = table.locks.iter().flat_map(|lock| lock.callers.clone());
    let others = stuck.others.iter().filter(|it| it.lock.is_none());
    replay.warn(
        callers.chain(others.map(|it| (it.stack, it.waited))),
        nothing_selected,
    );
    Ok(Locks {
        replay,
        locks: table.locks,
        stuck,
    })
}

impl Table {
    /// Returns the lock's number.
    fn add(&mut self, sample: &Sample, wait: &Wait, file: Option<u32>, replay: &Replay) -> usize {
        let thread = &replay.tasks[sample.thread];
        let site = || Site::of(replay.stacks.frames_of(sample.stack));
        let address = wait.object.filter(|_| wait.kind != Kind::Gil);
        let file = file.filter(|_| wait.kind == Kind::FileLock);
        let identity = match (address, file) {
            (Some(address), _) => Identity::Address(address),
            (_, Some(file)) => Identity::File(file),
            _ if wait.kind == Kind::Gil => Identity::OnlyOne,
            _ => Identity::CallSite(site().map(|it| it.with_lines()).unwrap_or_default()),
        };
        let process = Some(thread.process).filter(|_| wait.kind != Kind::FileLock);
        let key = (process, wait.kind, identity);
        let number = *self.numbers.entry(key).or_insert_with(|| {
            self.locks.push(Lock {
                kind: wait.kind,
                process: thread.process,
                address,
                symbol: (address.and_then(|address| replay.variable_name(thread.pid, address)))
                    .or_else(|| Some(printable(replay.thing(file?).name.as_bytes()))),
                waited: 0,
                threads: BTreeSet::new(),
                callers: BTreeMap::new(),
                holders: Activity::new(),
            });
            self.locks.len() - 1
        });
        if sample.weight > 0 {
            let lock = &mut self.locks[number];
            lock.waited += sample.weight;
            lock.threads.insert(sample.thread);
            *lock.callers.entry(sample.stack).or_default() += sample.weight;
        }
        number
    }
}

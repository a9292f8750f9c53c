//! What every thread did at every expiry, read from the end of the recording to its start.
//!
//! Who ended a wait is known only when it ends, so looking backwards needs no more memory than a
//! few stretches for each thread. The rest waits in a temporary file.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;

use anyhow::{Context as _, Result};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use super::subjects::SubjectId;
use crate::model::state::State;
use crate::model::{Context, Ending, Sample, StackId, Tasks, ThreadId, Throttled};

const STRETCHES_PER_BLOCK: usize = 1024;
const BYTES_IN_MEMORY: usize = 4 << 20;
/// A thread that runs this long between two waits does more than take the first up again.
const WORK: u64 = 1_000_000;
const NO_ROOM: &str = "cannot use a temporary file (TMPDIR says where)";

/// A sample, with its place among the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stretch {
    pub(super) thread: ThreadId,
    /// The thread before any `exec`.
    pub(super) first: ThreadId,
    pub(super) state: State,
    pub(super) stack: StackId,
    pub(super) cpu: u32,
    pub(super) positions: Range<u64>,
    pub(super) selected: Range<u64>,
    /// When read back, a piece of a long wait has the end and the ending of the whole.
    pub(super) interval: Range<u64>,
    pub(super) ending: Ending,
    pub(super) wait: Waiting,
    /// If it timed out and was taken up again until it got its answer: when, and how that came.
    #[serde(skip)]
    pub(super) retried: Option<(u64, Ending)>,
    /// If a child ended it and the thread waited on for another: when that one ended the last wait.
    #[serde(skip)]
    pub(super) outlasted: Option<(u64, Ending)>,
    /// No position of this stretch or an earlier one is as high.
    horizon: u64,
}

/// What is known of a stretch in which the thread waits.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Waiting {
    /// The writer's number for the lock or other futex that it waits for.
    pub(super) lock: Option<u32>,
    /// Its user stack, if it waits for something other than time and so can time out.
    pub(super) place: Option<StackId>,
    pub(super) subject: Option<SubjectId>,
    pub(super) takes_any_child: bool,
    /// If it does and a child ends it here, when that was born.
    pub(super) child_born: Option<u64>,
    pub(super) is_merged: bool,
    pub(super) throttled: Throttled,
    /// A program waits for a disk here, and not a thread of the kernel.
    pub(super) uses_a_disk: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Futex(u32),
    Place(StackId),
}

impl Waiting {
    /// What a wait that is taken up again has in common with the first.
    fn goal(self) -> Option<Goal> {
        self.lock.map(Goal::Futex).or(self.place.map(Goal::Place))
    }
}

pub(super) struct History {
    file: RefCell<SpooledTempFile>,
    /// Where each block ends in the file.
    ends: Vec<u64>,
    last_block: Vec<Stretch>,
    horizon: u64,
}

impl History {
    pub(super) fn new() -> Self {
        Self {
            file: SpooledTempFile::new(BYTES_IN_MEMORY).into(),
            ends: Vec::new(),
            last_block: Vec::new(),
            horizon: 0,
        }
    }

    pub(super) fn push(
        &mut self,
        sample: &Sample,
        context: Context,
        wait: Waiting,
        tasks: &Tasks,
    ) -> Result<()> {
        self.horizon = self.horizon.max(context.positions.end);
        self.last_block.push(Stretch {
            thread: sample.thread,
            first: tasks[sample.thread].first,
            state: sample.state,
            stack: sample.stack,
            cpu: context.cpu,
            positions: context.positions,
            selected: context.selected_from..context.selected_from + sample.weight,
            interval: context.interval,
            ending: context.ending,
            wait,
            retried: None,
            outlasted: None,
            horizon: self.horizon,
        });
        if self.last_block.len() == STRETCHES_PER_BLOCK {
            let bytes = postcard::to_stdvec(&self.last_block)?;
            self.file.get_mut().write_all(&bytes).context(NO_ROOM)?;
            self.ends
                .push(self.ends.last().unwrap_or(&0) + bytes.len() as u64);
            self.last_block.clear();
        }
        Ok(())
    }

    pub(super) fn backwards(&self) -> Backwards<'_> {
        Backwards {
            history: self,
            unread: &self.ends,
            block: self.last_block.clone(),
            later: FxHashMap::default(),
            awaited: FxHashMap::default(),
            last_children: FxHashMap::default(),
            horizon: self.horizon,
        }
    }

    pub(super) fn window(&self, with_cpus: bool) -> Window<'_> {
        Window {
            reader: self.backwards(),
            tracks: FxHashMap::default(),
            disk_users: BTreeMap::new(),
            with_cpus,
        }
    }
}

pub(super) struct Backwards<'a> {
    history: &'a History,
    unread: &'a [u64],
    block: Vec<Stretch>,
    /// The interval and ending of each thread's next stretch.
    later: FxHashMap<ThreadId, (Range<u64>, Ending)>,
    /// The goal of each thread's next wait, if that or one of its repeats gets an answer.
    awaited: FxHashMap<ThreadId, (Goal, (u64, Ending))>,
    /// By thread and place, the child that ends its next run of waits for any child: when that
    /// was born, and when and how it ends them.
    last_children: FxHashMap<(ThreadId, StackId), (u64, (u64, Ending))>,
    /// No stretch that is still to come has a position as high.
    pub(super) horizon: u64,
}

impl Backwards<'_> {
    pub(super) fn next(&mut self) -> Result<Option<Stretch>> {
        if self.block.is_empty()
            && let Some((&end, before)) = self.unread.split_last()
        {
            let start = before.last().copied().unwrap_or(0);
            let mut bytes = vec![0; (end - start) as usize];
            let mut file = self.history.file.borrow_mut();
            file.seek(SeekFrom::Start(start)).context(NO_ROOM)?;
            file.read_exact(&mut bytes).context(NO_ROOM)?;
            (self.block, self.unread) = (postcard::from_bytes(&bytes)?, before);
        }
        let Some(mut stretch) = self.block.pop() else {
            self.horizon = 0;
            return Ok(None);
        };
        self.horizon = stretch.horizon;
        if stretch.ending == Ending::Ongoing
            && let Some((interval, ending)) = self.later.get(&stretch.first)
        {
            match interval.start == stretch.interval.end {
                true => (stretch.interval.end, stretch.ending) = (interval.end, *ending),
                // The sample that ended the wait is lost.
                false => stretch.ending = Ending::Unknown,
            }
        }
        let ending = match stretch.state.is_blocked() {
            true => stretch.ending,
            false => Ending::Unknown,
        };
        (self.later).insert(stretch.first, (stretch.interval.clone(), ending));
        if stretch.state.is_blocked() {
            self.link_retries(&mut stretch);
            self.link_children(&mut stretch);
        } else if stretch.state == State::Running
            && stretch.interval.end.saturating_sub(stretch.interval.start) >= WORK
        {
            self.awaited.remove(&stretch.first);
        }
        Ok(Some(stretch))
    }

    /// A child that ends while the thread has to wait on for one that is already there has held
    /// nothing up. One after which the other was started has.
    fn link_children(&mut self, wait: &mut Stretch) {
        let Some(place) = wait.wait.place.filter(|_| wait.wait.takes_any_child) else {
            return;
        };
        let key = (wait.first, place);
        match (self.last_children.get(&key), wait.wait.child_born) {
            (Some(&(born, answer)), _) if born < wait.interval.end => wait.outlasted = Some(answer),
            (_, Some(born)) => {
                (self.last_children).insert(key, (born, (wait.interval.end, wait.ending)));
            }
            _ => {}
        }
    }

    fn link_retries(&mut self, wait: &mut Stretch) {
        match (wait.wait.goal(), wait.ending, self.awaited.get(&wait.first)) {
            (Some(goal), Ending::Timer, Some(&(next, end))) if goal == next => {
                wait.retried = Some(end)
            }
            (None, ..) | (_, Ending::Timer | Ending::Ongoing | Ending::Unknown, _) => {
                self.awaited.remove(&wait.first);
            }
            (Some(goal), answer, _) => {
                (self.awaited).insert(wait.first, (goal, (wait.interval.end, answer)));
            }
        }
    }
}

/// What a thread did at a position, or who ran on a CPU.
pub(super) enum Found {
    Stretch(Stretch),
    /// It has no sample there, nor anywhere down to this position.
    Nothing(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Track {
    /// The thread before any `exec`.
    Thread(ThreadId),
    Cpu(u32),
}

/// Looks up threads and CPUs at positions that never rise.
pub(super) struct Window<'a> {
    reader: Backwards<'a>,
    /// Latest first.
    tracks: FxHashMap<Track, VecDeque<Stretch>>,
    /// The threads that use a disk in one of those stretches, and the lowest position of that.
    disk_users: BTreeMap<ThreadId, u64>,
    pub(super) with_cpus: bool,
}

fn forget_above(position: u64, stretches: &mut VecDeque<Stretch>) {
    while (stretches.front()).is_some_and(|it| it.positions.start > position) {
        stretches.pop_front();
    }
}

impl Window<'_> {
    fn read_down_to(&mut self, position: u64) -> Result<()> {
        while self.reader.horizon > position
            && let Some(stretch) = self.reader.next()?
        {
            if stretch.positions.is_empty() || stretch.positions.start > position {
                continue;
            }
            let mut add = |track, stretch| {
                let stretches = self.tracks.entry(track).or_default();
                forget_above(position, stretches);
                stretches.push_back(stretch);
            };
            if self.with_cpus && stretch.state == State::Running {
                add(Track::Cpu(stretch.cpu), stretch.clone());
            }
            if self.with_cpus && stretch.wait.uses_a_disk {
                self.disk_users
                    .insert(stretch.first, stretch.positions.start);
            }
            add(Track::Thread(stretch.first), stretch);
        }
        Ok(())
    }

    pub(super) fn at(&mut self, track: Track, position: u64) -> Result<Found> {
        self.read_down_to(position)?;
        let stretches = self.tracks.entry(track).or_default();
        forget_above(position, stretches);
        Ok(match stretches.front() {
            Some(stretch) if position < stretch.positions.end => Found::Stretch(stretch.clone()),
            Some(stretch) => Found::Nothing(stretch.positions.end.max(self.reader.horizon)),
            None => Found::Nothing(self.reader.horizon),
        })
    }

    /// A thread that uses a disk at a position, and down to where that answer holds.
    pub(super) fn disk_user(
        &mut self,
        position: u64,
        is_wanted: impl Fn(ThreadId) -> bool,
    ) -> Result<(u64, Option<ThreadId>)> {
        self.read_down_to(position)?;
        self.disk_users.retain(|_, lowest| *lowest <= position);
        let mut floor = self.reader.horizon;
        for thread in Vec::from_iter(self.disk_users.keys().copied().filter(|&it| is_wanted(it))) {
            match self.at(Track::Thread(thread), position)? {
                Found::Stretch(it) if it.wait.uses_a_disk => {
                    return Ok((it.positions.start, Some(it.thread)));
                }
                Found::Stretch(it) => floor = floor.max(it.positions.start),
                Found::Nothing(down_to) => floor = floor.max(down_to),
            }
        }
        Ok((floor, None))
    }
}

//! Sums time by thread and stack, and notes what the waits there were for.

use rustc_hash::FxHashMap;

use super::idle::{self, Purpose};
use super::manner::Manner;
use super::ongoing::Ongoing;
use super::subjects::SubjectId;
use crate::model::state::{State, Times};
use crate::model::{Context, Replay, Sample, StackId, ThreadId};

/// A thread never woke if its last wait goes on, and has lasted this percentage of its time.
const NEARLY_ALL: u64 = 90;

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) thread: ThreadId,
    pub(crate) stack: StackId,
    pub(crate) times: Times,
}

/// A thread that never woke.
pub(crate) struct Hung {
    pub(crate) thread: ThreadId,
    pub(crate) stack: StackId,
    pub(crate) subject: Option<SubjectId>,
    pub(crate) wants_a_lock: bool,
    pub(crate) began: u64,
    state: State,
    waited: u64,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) entries: Vec<Entry>,
    index: FxHashMap<(ThreadId, StackId), u32>,
    /// For each entry.
    purposes: Vec<Purpose>,
    pub(super) subjects: FxHashMap<(ThreadId, StackId, SubjectId), u64>,
    waiting: Ongoing<Hung>,
}

impl Tally {
    pub(super) fn add(&mut self, sample: &Sample, subject: Option<SubjectId>) -> usize {
        let (thread, stack) = (sample.thread, sample.stack);
        let at = *self.index.entry((thread, stack)).or_insert_with(|| {
            self.purposes.push(Purpose::Unknown);
            self.entries.push(Entry {
                thread,
                stack,
                times: Times::default(),
            });
            self.entries.len() as u32 - 1
        }) as usize;
        self.entries[at].times[sample.state] += sample.weight;
        if let Some(subject) = subject {
            *self.subjects.entry((thread, stack, subject)).or_default() += sample.weight;
        }
        at
    }

    /// The same, with all that [`Tally::take_idle`] and [`Tally::hung`] need.
    pub(super) fn add_explained(
        &mut self,
        (sample, context): (&Sample, &Context),
        manner: Manner,
        subject: Option<SubjectId>,
        replay: &Replay,
    ) {
        let mut purpose = Purpose::Unknown;
        if sample.weight > 0 {
            let at = self.add(sample, subject);
            if sample.state == State::Sleep {
                purpose = Purpose::of(manner, context, replay);
                self.purposes[at] = self.purposes[at].max(purpose);
            }
        }
        self.waiting.follow(sample, context, |before| {
            let waited = before.as_ref().map_or(0, |it| it.waited) + sample.weight;
            // One piece of a long wait may have had its stack shed.
            match before.filter(|it| replay.is_whole(it.stack)) {
                Some(before) => Hung { waited, ..before },
                None => Hung {
                    thread: sample.thread,
                    stack: sample.stack,
                    subject,
                    wants_a_lock: purpose == Purpose::Lock,
                    began: context.began,
                    state: sample.state,
                    waited,
                },
            }
        });
    }

    /// In no order.
    pub(super) fn hung(&mut self, replay: &Replay) -> Vec<Hung> {
        let mut totals = FxHashMap::<ThreadId, u64>::default();
        for entry in &self.entries {
            *totals.entry(entry.thread).or_default() += entry.times.total();
        }
        let never_woke = |it: &Hung| {
            let total = totals.get(&it.thread);
            let is_at_rest =
                replay.shows_a_machine() && it.state == State::Sleep && !it.wants_a_lock;
            !is_at_rest && total.is_some_and(|total| it.waited >= total / 100 * NEARLY_ALL)
        };
        let waiting = std::mem::take(&mut self.waiting);
        waiting.finish(&replay.tasks).filter(never_woke).collect()
    }

    /// Takes the waits for work out of the entries, unless there is nothing else.
    pub(super) fn take_idle(&mut self, replay: &Replay) -> Vec<Entry> {
        let all = self.entries.iter().zip(&self.purposes);
        let places = all.map(|(entry, &purpose)| idle::Place {
            thread: entry.thread,
            stack: entry.stack,
            purpose,
            times: &entry.times,
        });
        let verdicts = idle::judge(&Vec::from_iter(places), replay);
        let mut idle = Vec::new();
        for (entry, _) in self.entries.iter_mut().zip(verdicts).filter(|it| it.1) {
            let mut times = Times::default();
            times[State::Sleep] = std::mem::take(&mut entry.times[State::Sleep]);
            idle.push(Entry { times, ..*entry });
        }
        self.entries.retain(|entry| entry.times.total() > 0);
        if self.entries.is_empty() {
            std::mem::swap(&mut self.entries, &mut idle);
        }
        idle
    }
}

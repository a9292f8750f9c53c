//! Finds who held a lock while others waited for it.
//!
//! Releasing a lock wakes the first in its queue. So of all the waits at some position, the one
//! that ends first was ended by the thread that held the lock there.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Lock;
use crate::analysis::history::{Found, History, Stretch, Track, Window};
use crate::model::{Ending, Tasks, ThreadId};

/// When a wait ends, and whose it is.
type Turn = (u64, ThreadId);

/// One lock, as the positions fall.
#[derive(Default)]
struct Queue {
    /// Where each wait starts, and who ends it.
    waits: BTreeMap<Turn, (u64, ThreadId)>,
    /// What the selected waits so far span.
    wanted: Option<Range<u64>>,
    /// Who holds it, and from which position down.
    holder: Option<(Stretch, u64)>,
    /// Where that may next change.
    due: u64,
}

pub(super) fn find(history: &History, locks: &mut [Lock], tasks: &Tasks) -> Result<()> {
    let (mut reader, mut window) = (history.backwards(), history.window(false));
    let mut queues = Vec::from_iter(locks.iter().map(|_| Queue::default()));
    // The waits that end below the current position, and the queues by when they are due.
    let mut coming = BTreeMap::<(u64, ThreadId), (Stretch, usize, ThreadId)>::new();
    let mut agenda = BTreeSet::<(u64, usize)>::new();
    let mut last_turns = FxHashMap::<ThreadId, (usize, Turn)>::default();
    loop {
        let next_wait = coming.last_key_value().map(|(key, _)| key.0);
        let next_due = agenda.last().map(|&(position, _)| position);
        if next_wait
            .max(next_due)
            .is_none_or(|it| reader.horizon >= it)
            && let Some(wait) = reader.next()?
        {
            if let (Some(lock), Ending::Thread(waker)) = (wait.wait.lock, wait.ending)
                && !wait.positions.is_empty()
            {
                let key = (wait.positions.end, wait.first);
                coming.insert(key, (wait, lock as usize, tasks[waker].first));
            }
            continue;
        }

        let (position, lock) = if next_wait >= next_due
            && let Some(((position, _), (wait, lock, waker))) = coming.pop_last()
        {
            queues[lock].charge(position, &mut locks[lock]);
            let turn = (wait.interval.end, wait.first);
            if let Some((lock, over)) = last_turns.insert(wait.first, (lock, turn)) {
                queues[lock].waits.remove(&over);
            }
            queues[lock].join(&wait, turn, waker);
            agenda.remove(&(queues[lock].due, lock));
            (position, lock)
        } else if let Some((position, lock)) = agenda.pop_last() {
            queues[lock].charge(position, &mut locks[lock]);
            (position, lock)
        } else {
            return Ok(());
        };
        let is_this = |other: u32| {
            other as usize == lock || locks[lock].may_be_the_same_file(&locks[other as usize])
        };
        if queues[lock].look_below(position, is_this, &mut window)? {
            agenda.insert((queues[lock].due, lock));
        }
    }
}

impl Queue {
    fn charge(&mut self, down_to: u64, lock: &mut Lock) {
        if let (Some((holder, top)), Some(wanted)) = (self.holder.take(), &self.wanted)
            && let ns @ 1.. = top
                .min(wanted.end)
                .saturating_sub(down_to.max(wanted.start))
        {
            let times = lock.holders.entry((holder.thread, holder.stack));
            times.or_default()[holder.state] += ns;
        }
    }

    fn join(&mut self, wait: &Stretch, turn: Turn, waker: ThreadId) {
        self.waits.insert(turn, (wait.positions.start, waker));
        if !wait.selected.is_empty() {
            let wanted = self.wanted.get_or_insert(wait.selected.clone());
            *wanted = wanted.start.min(wait.selected.start)..wanted.end.max(wait.selected.end);
        }
    }

    /// Returns whether anyone waits there.
    fn look_below(
        &mut self,
        position: u64,
        is_this: impl Fn(u32) -> bool,
        window: &mut Window,
    ) -> Result<bool> {
        while let Some(first) = self.waits.first_entry() {
            let &(start, waker) = first.get();
            if start >= position {
                first.remove();
                continue;
            }
            self.due = start.max(match window.at(Track::Thread(waker), position - 1)? {
                // It is in the queue itself, behind a holder that is not known.
                Found::Stretch(it) if it.wait.lock.is_some_and(&is_this) => it.positions.start,
                Found::Stretch(it) => self.holder.insert((it, position)).0.positions.start,
                Found::Nothing(down_to) => down_to,
            });
            return Ok(true);
        }
        Ok(false)
    }
}

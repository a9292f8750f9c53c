//! The longest single waits, by the place where they were made, each with its own critical path.

use std::cmp::Reverse;

use anyhow::Result;
use perfclock::correlation::{Correlation, Correlator};
use rustc_hash::{FxHashMap, FxHashSet};

use super::callers::Site;
use super::critical_path::{CriticalPath, Trace};
use super::history::Stretch;
use super::subjects::{SubjectId, Subjects};
use super::tally::Tally;
use crate::model::state::State;
use crate::model::{Ending, Replay, StackId, ThreadId, Throttled, tell_namesakes_apart};

/// How many waits are kept for each place.
const KEPT: usize = 2;

pub(crate) struct Waits {
    pub(crate) replay: Replay,
    pub(crate) subjects: Subjects,
    pub(crate) clocks: Correlation,
    /// Those with the longest waits, longest first, each with the path of that wait.
    pub(crate) longest: Vec<(Place, CriticalPath)>,
    pub(crate) places: usize,
    /// These are left out, since nobody knows how long they will wait.
    pub(crate) never_woke: usize,
    /// The time of the waits for work that are left out.
    pub(crate) idle: u64,
}

/// One stack, at which threads are blocked or else wait for a CPU.
#[derive(Default)]
pub(crate) struct Place {
    /// Longest first.
    pub(crate) longest: Vec<Wait>,
    pub(crate) total: u64,
    /// Those that are too long for the samples to miss.
    pub(crate) long: u64,
    /// The others, of which each that was sampled stands for several.
    pub(crate) short: f64,
}

/// A wait, with its pieces and with the timeouts after which it was taken up again.
pub(crate) struct Wait {
    /// The earliest piece so far, stretched to the end of the whole.
    whole: Stretch,
    end: u64,
    weight: u64,
}

impl Wait {
    pub(crate) fn thread(&self) -> ThreadId {
        self.whole.thread
    }

    pub(crate) fn stack(&self) -> StackId {
        self.whole.stack
    }

    pub(crate) fn state(&self) -> State {
        self.whole.state
    }

    pub(crate) fn subject(&self) -> Option<SubjectId> {
        self.whole.wait.subject
    }

    pub(crate) fn throttled(&self) -> Throttled {
        self.whole.wait.throttled
    }

    pub(crate) fn goes_on(&self) -> bool {
        self.whole.ending == Ending::Ongoing
    }

    pub(crate) fn start(&self) -> u64 {
        self.whole.interval.start
    }

    pub(crate) fn length(&self) -> u64 {
        self.end.saturating_sub(self.start())
    }

    fn new(piece: Stretch) -> Self {
        Self {
            end: piece.retried.map_or(piece.interval.end, |(end, _)| end),
            weight: piece.selected.end - piece.selected.start,
            whole: piece,
        }
    }

    fn take_in(&mut self, mut earlier: Self, replay: &Replay) {
        let (later, piece) = (&self.whole, &mut earlier.whole);
        match (earlier.weight, self.weight) {
            (_, 0) => {}
            (0, _) => piece.selected = later.selected.clone(),
            _ => piece.selected.end = later.selected.end.max(piece.selected.end),
        }
        piece.wait.subject = piece.wait.subject.or(later.wait.subject);
        if piece.stack != later.stack && !replay.is_whole(piece.stack) {
            piece.stack = later.stack;
        }
        earlier.weight += self.weight;
        *self = earlier;
    }
}

impl Place {
    fn add(&mut self, wait: Wait, period: u64) {
        self.total += wait.weight;
        // Expiries are at most two periods apart.
        match wait.length() >= 2 * period && !wait.whole.wait.is_merged {
            true => self.long += 1,
            false => self.short += wait.weight as f64 / wait.length().max(1) as f64,
        }
        let at = self
            .longest
            .partition_point(|it| it.length() > wait.length());
        if at < KEPT && !wait.whole.wait.is_merged {
            self.longest.insert(at, wait);
            self.longest.truncate(KEPT);
        }
    }
}

pub(crate) fn collect(mut replay: Replay, top: usize, with_idle: bool) -> Result<Waits> {
    let (mut tally, mut clocks) = (Tally::default(), Correlator::new());
    let trace = Trace::read(&mut replay, false, |parts, manner, _, replay| {
        if let Some((time, clock)) = parts.0.clocks {
            clocks.push(time, clock);
        }
        tally.add_explained(parts, manner, None, replay);
    })?;
    tell_namesakes_apart(&mut [&mut replay.stacks.frames]);
    let hung = FxHashSet::from_iter(tally.hung(&replay).iter().map(|it| it.thread));
    let hides_idle = !with_idle && !replay.scope().names_threads;
    let idle = hides_idle.then(|| tally.take_idle(&replay));
    let idle = idle.unwrap_or_default();
    let idle_places = FxHashSet::from_iter(idle.iter().map(|it| (it.thread, it.stack)));

    let mut places = FxHashMap::<_, Place>::default();
    let (mut by_stack, mut by_text) = (FxHashMap::default(), FxHashMap::default());
    for_each_wait(&trace, &replay, |wait| {
        let is_idle =
            wait.state() == State::Sleep && idle_places.contains(&(wait.thread(), wait.stack()));
        if wait.weight > 0 && !is_idle && !(wait.goes_on() && hung.contains(&wait.thread())) {
            // Stacks that differ only in the runtime's frames are one place.
            let number = *by_stack.entry(wait.stack()).or_insert_with(|| {
                let site = Site::of(replay.stacks.frames_of(wait.stack()));
                let next = by_text.len();
                *by_text.entry(site.map(|it| it.whole())).or_insert(next)
            });
            let place = places.entry((number, wait.state().is_blocked()));
            place.or_default().add(wait, replay.period());
        }
    })?;
    let mut places = Vec::from_iter(places.into_values().filter(|it| !it.longest.is_empty()));
    places.sort_by_key(|it| {
        (
            Reverse(it.longest[0].length()),
            it.longest[0].start(),
            it.longest[0].thread(),
        )
    });
    let count = places.len();
    places.truncate(top);
    let stacks = places.iter().map(|it| (it.longest[0].stack(), it.total));
    replay.warn(stacks, tally.entries.is_empty());

    let mut longest = Vec::new();
    for place in places {
        let path = trace.behind(&place.longest[0].whole, &mut replay)?;
        longest.push((place, path));
    }
    Ok(Waits {
        replay,
        subjects: trace.subjects,
        clocks: clocks.finish(),
        longest,
        places: count,
        never_woke: hung.len(),
        idle: idle.iter().map(|entry| entry.times.total()).sum(),
    })
}

/// The pieces of one wait come one after another, and have its end.
fn for_each_wait(trace: &Trace, replay: &Replay, mut visit: impl FnMut(Wait)) -> Result<()> {
    let mut stretches = trace.history.backwards();
    let mut open = FxHashMap::<(ThreadId, bool), Wait>::default();
    while let Some(stretch) = stretches.next()? {
        if matches!(stretch.state, State::Running | State::Unknown) {
            continue;
        }
        let (key, piece) = (
            (stretch.thread, stretch.state.is_blocked()),
            Wait::new(stretch),
        );
        match open.get_mut(&key) {
            Some(wait) if wait.end == piece.end => wait.take_in(piece, replay),
            Some(wait) => visit(std::mem::replace(wait, piece)),
            None => _ = open.insert(key, piece),
        }
    }
    open.into_values().for_each(visit);
    Ok(())
}

//! Follows each thread from state to state, and charges it for the expiries that pass.
//!
//! This is what the `wallclock` event does in the kernel.

use std::ops::Range;
use std::rc::Rc;

use perfclock::record::Thread as Ids;
use perfclock::wallclock::{State, Waker};
use rustc_hash::FxHashMap;

use super::intake::{Direction, Parting};
use super::look::Found;
use super::roster::RollCall;
use super::runs::{Piece, Runs, Ticks};
use super::stack::Stack;
use crate::record::expiries::Expiries;

const SECOND: u64 = 1_000_000_000;
/// A long wait is reported after a second, and then less and less often, down to this.
const SLOWEST_BEAT: u64 = 16 * SECOND;

/// The makings of a sample.
pub(super) struct Charge {
    pub(super) thread: Ids,
    pub(super) state: State,
    /// The one that it ran on. After a wait for one, the one that it got.
    pub(super) cpu: u32,
    pub(super) interval: Range<u64>,
    /// When the wait began that this is a piece of; 0 for running time.
    pub(super) begin: u64,
    pub(super) expiries: Range<u64>,
    pub(super) ongoing: bool,
    pub(super) waker: Option<Waker>,
    pub(super) stack: Option<Rc<Stack>>,
}

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub(super) expiries: Expiries,
    pub(super) ticks: Ticks,
    pub(super) sees_wakings: bool,
    /// Events on whole CPUs see a thread after its exit. So there, a record admits no new thread.
    pub(super) sees_the_dead: bool,
}

struct Thread {
    ids: Ids,
    /// `None` until a record or a look says.
    state: Option<State>,
    cpu: u32,
    /// Whether a look found it on a CPU or waiting for one, while its state is unknown.
    seems_awake: bool,
    /// Its time is accounted for up to here.
    charged: u64,
    /// When it last left a CPU or came onto one, or since when it has been watched.
    switched: u64,
    /// Whether that was a switch away.
    was_seen_leaving: bool,
    /// Whether a piece of this wait has been reported.
    reported: bool,
    stack: Option<Rc<Stack>>,
    parting: Option<Box<Parting>>,
    /// A wake-up can overtake the switch that it undoes.
    woken_early: bool,
    /// Its id in the first PID namespace, where that is another.
    alias: Option<u32>,
    runs: Runs,
}

pub(super) struct Threads {
    books: Books,
    all: FxHashMap<u32, Thread>,
    /// From ids in the first PID namespace to ours, unless that is ours.
    aliases: Option<FxHashMap<u32, u32>>,
    /// Records before this time may be missing.
    blind_until: u64,
    /// The threads whose state has to be looked up.
    pub(super) unknown: Vec<Ids>,
    last_beat: u64,
    /// Whether a thread may have been born unseen.
    may_lack_some: bool,
}

struct Books {
    rules: Rules,
    charges: Vec<Charge>,
}

impl Threads {
    pub(super) fn new(rules: Rules, in_first_namespace: bool) -> Self {
        Self {
            books: Books {
                rules,
                charges: Vec::new(),
            },
            all: FxHashMap::default(),
            aliases: (!in_first_namespace).then(FxHashMap::default),
            blind_until: 0,
            unknown: Vec::new(),
            last_beat: 0,
            may_lack_some: false,
        }
    }

    pub(super) fn charges(&mut self) -> &mut Vec<Charge> {
        &mut self.books.charges
    }

    /// These threads have all their events from `time` on.
    pub(super) fn watch(&mut self, threads: &[Ids], time: u64) {
        if self.all.is_empty() {
            self.blind_until = time;
        }
        threads.iter().for_each(|&ids| self.enter(ids, time));
    }

    /// Takes in a thread whose state has to be looked up.
    pub(super) fn enter(&mut self, ids: Ids, time: u64) {
        self.all.insert(ids.tid, Thread::new(ids, time));
        self.unknown.push(ids);
    }

    /// Any thread may have run meanwhile, so none is charged for these times.
    pub(super) fn overflow(&mut self, times: Range<u64>) {
        self.blind_until = self.blind_until.max(times.end);
        self.may_lack_some = self.books.rules.sees_the_dead;
        for thread in self.all.values_mut() {
            thread.settle(&mut self.books, times.start);
            *thread = Thread {
                alias: thread.alias,
                ..Thread::new(thread.ids, self.blind_until.max(thread.charged))
            };
            self.unknown.push(thread.ids);
        }
    }

    /// After an overflow, takes in those of the machine's threads whose births were lost.
    pub(super) fn find_the_missing(&mut self, list: impl FnOnce() -> Vec<Ids>) {
        if !std::mem::take(&mut self.may_lack_some) {
            return;
        }
        let (all, now) = (list(), perfclock::Clock::Monotonic.now());
        for ids in all {
            self.all.entry(ids.tid).or_insert_with(|| {
                self.unknown.push(ids);
                Thread::new(ids, now)
            });
        }
    }

    pub(super) fn has(&self, tid: u32) -> bool {
        self.all.contains_key(&tid)
    }

    /// Those that were known before a roll call, and are not in it.
    pub(super) fn absent_from(&self, call: &RollCall) -> Vec<Ids> {
        let is_absent = |it: &&Thread| it.switched < call.began && !call.tids.contains(&it.ids.tid);
        self.all
            .values()
            .filter(is_absent)
            .map(|it| it.ids)
            .collect()
    }

    /// All those of a process, or else the one with this id.
    pub(super) fn meant_by(&self, id: u32) -> Vec<Ids> {
        let all = self.all.values().map(|thread| thread.ids);
        all.filter(|ids| ids.pid == id || ids.tid == id).collect()
    }

    /// Charges a thread up to `time`, so that no sample spans that.
    pub(super) fn cut(&mut self, ids: Ids, time: u64) {
        if let Some(thread) = self.all.get_mut(&ids.tid) {
            thread.cut(&mut self.books, time.max(thread.charged));
        }
    }

    pub(super) fn forget(&mut self, ids: Ids) {
        let alias = self.all.remove(&ids.tid).and_then(|thread| thread.alias);
        if let Some((aliases, alias)) = self.aliases.as_mut().zip(alias) {
            aliases.remove(&alias);
        }
    }

    pub(super) fn fork(&mut self, ids: Ids, time: u64) {
        if time < self.blind_until {
            return self.enter(ids, self.blind_until);
        }
        let thread = Thread {
            state: Some(State::Runnable),
            ..Thread::new(ids, time)
        };
        self.all.insert(ids.tid, thread);
    }

    /// What has been sampled so far belongs to the old program.
    pub(super) fn exec(&mut self, ids: Ids, time: u64) {
        if !self.all.contains_key(&ids.tid) {
            // Another thread than the first has made the call, and takes the first one's id.
            let callers = self.all.values().filter(|it| it.ids.pid == ids.pid);
            for caller in Vec::from_iter(callers.map(|it| it.ids)) {
                self.exit(caller, time);
            }
            self.admit(ids, time);
        }
        if let Some((thread, books)) = self.running(ids, time) {
            thread.end_run(books, time);
            thread.runs = Runs::default();
            thread.runs.begin(time);
        }
    }

    pub(super) fn exit(&mut self, ids: Ids, time: u64) {
        if let Some((thread, books)) = self.running(ids, time) {
            thread.end_run(books, time);
        }
        self.forget(ids);
    }

    /// Call it ahead of what the thread does on that CPU.
    pub(super) fn place(&mut self, ids: Ids, time: u64, cpu: u32) {
        if let Some(thread) = self.all.get_mut(&ids.tid).filter(|it| it.switched <= time) {
            thread.cpu = cpu;
        }
    }

    pub(super) fn tick(&mut self, ids: Ids, time: u64, stack: Stack) {
        if let Some((thread, books)) = self.running(ids, time) {
            let pieces = thread.runs.tick(books.rules.ticks, time, Rc::new(stack));
            thread.charge_run(books, pieces);
        }
    }

    pub(super) fn parting(&mut self, ids: Ids, time: u64, parting: Box<Parting>) {
        let alias = parting.traced.map(|(alias, _)| alias);
        if let Some((aliases, alias)) = self.aliases.as_mut().zip(alias) {
            aliases.insert(alias, ids.tid);
        }
        if let Some((thread, _)) = self.running(ids, time) {
            (thread.parting, thread.alias) = (Some(parting), alias);
        }
    }

    /// Returns whether it is news, and not the copy from a second event.
    pub(super) fn switch(&mut self, ids: Ids, time: u64, direction: Direction) -> bool {
        let Some((thread, books)) = self.find(ids, time) else {
            return false;
        };
        match direction {
            Direction::In if thread.state == Some(State::Running) => return false,
            Direction::In => thread.come(books, time),
            _ if thread.was_seen_leaving => return false,
            _ => thread.leave(books, time, direction),
        }
        true
    }

    pub(super) fn waking(&mut self, first_namespace_tid: u32, time: u64, waker: Waker) {
        let tid = match &self.aliases {
            Some(aliases) => aliases.get(&first_namespace_tid),
            None => Some(&first_namespace_tid),
        };
        let thread = tid.and_then(|tid| self.all.get_mut(tid));
        let Some(thread) = thread.filter(|thread| time >= thread.switched) else {
            return;
        };
        match thread.state {
            Some(State::Running) => thread.woken_early = true,
            Some(State::Runnable) => {}
            _ => {
                thread.state.get_or_insert(State::Sleep);
                thread.charge_wait(&mut self.books, time, false, Some(waker));
                thread.state = Some(State::Runnable);
            }
        }
    }

    /// Takes what `/proc` said from `began` until now.
    pub(super) fn look(&mut self, ids: Ids, began: u64, found: Found, stack: Option<Stack>) {
        let thread = self.all.get_mut(&ids.tid);
        let Some(thread) = thread.filter(|it| it.switched <= began) else {
            return;
        };
        match (thread.state, found) {
            (Some(State::Running), _) => return,
            (None, Found::Gone) => return drop(self.all.remove(&ids.tid)),
            (None, Found::Awake) => thread.seems_awake = true,
            (None, Found::Blocked(state)) => thread.state = Some(state),
            _ => {}
        }
        match (&mut thread.stack, stack) {
            // The sample has all the registers, and the look has the pages that were never touched.
            (Some(sampled), Some(read)) if sampled.sp() == read.sp() => {
                let sampled = Rc::make_mut(sampled);
                (sampled.bytes, sampled.syscall) = (read.bytes, read.syscall);
            }
            (None, Some(read)) => thread.stack = Some(Rc::new(read)),
            _ => {}
        }
    }

    /// Reports what has gone on for long, so that a recorder that is killed leaves most of it.
    pub(super) fn beat(&mut self, time: u64) {
        if time < self.last_beat + SECOND / 4 {
            return;
        }
        self.last_beat = time;
        for thread in self.all.values_mut() {
            let wait = thread.charged.saturating_sub(thread.switched);
            match thread.state {
                Some(State::Running) if time >= thread.charged + SECOND => {
                    let pieces = thread.runs.overdue(self.books.rules.ticks, time);
                    thread.charge_run(&mut self.books, pieces);
                }
                Some(State::Running) | None => {}
                Some(_) if time >= thread.charged + (wait + SECOND).min(SLOWEST_BEAT) => {
                    thread.charge_wait(&mut self.books, time, true, None);
                }
                Some(_) => {}
            }
        }
    }

    /// Charges every thread up to `time`.
    pub(super) fn settle(&mut self, time: u64) {
        for thread in self.all.values_mut() {
            thread.cut(&mut self.books, time);
        }
    }

    fn admit(&mut self, ids: Ids, time: u64) {
        self.all.entry(ids.tid).or_insert_with(|| {
            self.unknown
                .extend((time < self.blind_until).then_some(ids));
            Thread::new(ids, time.max(self.blind_until))
        });
    }

    /// The thread that wrote a record, unless its records of that time cannot be trusted.
    fn find(&mut self, ids: Ids, time: u64) -> Option<(&mut Thread, &mut Books)> {
        if !self.books.rules.sees_the_dead {
            self.admit(ids, time);
        }
        let thread = self.all.get_mut(&ids.tid)?;
        (thread.state.is_some() || time >= thread.switched).then_some((thread, &mut self.books))
    }

    /// The same for a record that only a running thread can write.
    fn running(&mut self, ids: Ids, time: u64) -> Option<(&mut Thread, &mut Books)> {
        let (thread, books) = self.find(ids, time)?;
        thread.assume_running(books, time);
        Some((thread, books))
    }
}

impl Thread {
    fn new(ids: Ids, time: u64) -> Self {
        Self {
            ids,
            state: None,
            cpu: 0,
            seems_awake: false,
            charged: time,
            switched: time,
            was_seen_leaving: false,
            reported: false,
            stack: None,
            parting: None,
            woken_early: false,
            alias: None,
            runs: Runs::default(),
        }
    }

    fn assume_running(&mut self, books: &mut Books, time: u64) {
        if self.was_seen_leaving {
            self.come(books, time);
        } else if self.state != Some(State::Running) {
            // It has had no switch, so it has been on a CPU all along.
            (self.state, self.stack) = (Some(State::Running), None);
            self.runs.begin(self.charged);
        }
    }

    fn leave(&mut self, books: &mut Books, time: u64, direction: Direction) {
        self.assume_running(books, time);
        self.end_run(books, time);
        let parting = self.parting.take();
        self.state = Some(
            match (parting.as_ref().and_then(|it| it.traced), direction) {
                (Some((_, state)), _) => state,
                (None, Direction::Blocked) => State::Sleep,
                (None, _) => State::Runnable,
            },
        );
        self.stack = parting.map(|parting| Rc::new(parting.stack));
        (self.switched, self.was_seen_leaving) = (time, true);
    }

    fn come(&mut self, books: &mut Books, time: u64) {
        let had_no_waking = self.state != Some(State::Runnable) && !self.reported;
        let was_awake = match self.state {
            None => self.seems_awake || books.rules.sees_wakings,
            Some(_) => had_no_waking && self.woken_early,
        };
        if was_awake {
            self.state = Some(State::Runnable);
        }
        self.state.get_or_insert(State::Sleep);
        self.charge_wait(books, time, false, None);
        (self.state, self.stack, self.woken_early) = (Some(State::Running), None, false);
        (self.switched, self.was_seen_leaving) = (time, false);
        self.runs.begin(time);
    }

    fn cut(&mut self, books: &mut Books, time: u64) {
        self.settle(books, time);
        self.runs.begin(time);
    }

    /// Charges all that is certain up to `time`.
    fn settle(&mut self, books: &mut Books, time: u64) {
        let ticks = books.rules.ticks;
        match self.state {
            None if !self.seems_awake => {}
            None if !ticks.miss_the_kernel && time > self.charged + ticks.reach() => {
                self.state = Some(State::Runnable);
                self.charge_wait(books, time, true, None);
            }
            None | Some(State::Running) => {
                self.assume_running(books, time);
                self.end_run(books, time);
            }
            Some(_) => self.charge_wait(books, time, true, None),
        }
    }

    fn end_run(&mut self, books: &mut Books, time: u64) {
        let Rules {
            expiries, ticks, ..
        } = books.rules;
        let weight = expiries.weight(&expiries.within(self.charged..time));
        let pieces = self.runs.end(ticks, time, weight);
        if weight > 0 {
            self.charge_run(books, pieces);
        }
        self.charged = self.charged.max(time);
    }

    /// A piece with no expiry goes with the next, so that a run has no gaps.
    fn charge_run(&mut self, books: &mut Books, pieces: [Piece; 2]) {
        for (end, stack) in pieces {
            let expiries = books.rules.expiries.within(self.charged..end);
            if !expiries.is_empty() {
                books.charges.push(Charge {
                    thread: self.ids,
                    state: State::Running,
                    cpu: self.cpu,
                    interval: std::mem::replace(&mut self.charged, end)..end,
                    begin: 0,
                    expiries,
                    ongoing: false,
                    waker: None,
                    stack,
                });
            }
        }
    }

    /// A wait that has been reported gets a last piece to name its waker, even with no expiry.
    fn charge_wait(&mut self, books: &mut Books, time: u64, ongoing: bool, waker: Option<Waker>) {
        let interval = self.charged..time.max(self.charged);
        let expiries = books.rules.expiries.within(interval.clone());
        if expiries.is_empty() && ongoing {
            return;
        }
        self.charged = interval.end;
        let is_last_piece = std::mem::replace(&mut self.reported, ongoing) && !ongoing;
        if let Some(state) = self.state
            && (!expiries.is_empty() || is_last_piece)
        {
            books.charges.push(Charge {
                thread: self.ids,
                state,
                cpu: self.cpu,
                interval,
                begin: self.switched,
                expiries,
                ongoing,
                waker,
                stack: self.stack.clone(),
            });
        }
    }
}

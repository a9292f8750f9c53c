//! Finds out which files, peers and children the threads wait on.
//!
//! A descriptor's number is soon used again, so it is looked up while its thread waits. The look
//! counts only if a sample then shows that the thread was in one wait from before it until after.

mod calls;
mod descriptors;
mod reuse;

use std::collections::VecDeque;
use std::ops::Range;

use perfclock::record::Thread;
use perfclock::wallclock::{Interval, State};
use perfclock::{Clock, Record};
use rustc_hash::FxHashMap;

use super::budget::{Budget, cpu_time};
use super::relevant::Relevant;
use crate::format::{Awaited, Thing};
use calls::Sighting;
use reuse::Reuse;

const MILLISECOND: u64 = 1_000_000;
/// Looks may take one part in this many of a CPU's time.
const SHARE: u64 = 200;
const SAVINGS: u64 = 20 * MILLISECOND;
/// The least time from one round of looks to the next.
const PAUSE: u64 = 40 * MILLISECOND;
/// For this long a sample is taken to say what its thread is doing.
const FRESH: u64 = 100 * MILLISECOND;
/// How often a thread that keeps waking has one of its waits named.
const GLANCE: u64 = 1000 * MILLISECOND;

#[derive(Default)]
struct Watched {
    pid: u32,
    /// A look would find nothing before then.
    quiet_until: u64,
    /// While its waits are short, it is not looked at before then.
    next_glance: u64,
    /// Whether its latest sample is of a wait that goes on.
    is_in_long_wait: bool,
    is_queued: bool,
    /// The looks that no sample has confirmed yet, oldest first.
    looks: Vec<(Range<u64>, Sighting)>,
    /// When the last wait began that has got a name.
    named: u64,
}

impl Watched {
    fn enqueue(&mut self, Thread { pid, tid }: Thread, queue: &mut VecDeque<u32>) {
        self.pid = pid;
        if !std::mem::replace(&mut self.is_queued, true) {
            queue.push_back(tid);
        }
    }
}

pub(super) struct Lookout {
    threads: FxHashMap<u32, Watched>,
    /// Those that may be in a wait which has not been looked at, in the order of their turns.
    queue: VecDeque<u32>,
    budget: Budget,
    last_round: u64,
    reuse: Reuse,
    numbers: FxHashMap<Thing, u32>,
    found: Awaited,
}

impl Lookout {
    pub(super) fn new() -> Self {
        Self {
            threads: FxHashMap::default(),
            queue: VecDeque::new(),
            budget: Budget::new(SHARE, SAVINGS),
            last_round: 0,
            reuse: Reuse::default(),
            numbers: FxHashMap::default(),
            found: Awaited::default(),
        }
    }

    pub(super) fn follow(&mut self, record: &Record) {
        self.reuse.follow(record);
        match record {
            Record::Comm(comm) => self.watch(comm.thread),
            Record::Fork(task) => self.watch(task.thread),
            Record::Exit(task) => _ = self.threads.remove(&task.thread.tid),
            _ => {}
        }
    }

    fn watch(&mut self, thread: Thread) {
        let watched = self.threads.entry(thread.tid).or_default();
        watched.enqueue(thread, &mut self.queue);
    }

    /// A wait that seems to have begun by `blind_until` may be older.
    pub(super) fn sampled(&mut self, thread: Thread, interval: &Interval, blind_until: u64) {
        let is_blocked = !matches!(interval.state, State::Running | State::Runnable);
        let wait = interval.wait.filter(|_| is_blocked);
        let may_name =
            wait.is_some_and(|it| it.syscall.is_none_or(|call| calls::may_name(call.number)));
        let watched = self.threads.entry(thread.tid).or_insert_with(|| {
            self.reuse.has(thread);
            Watched::default()
        });
        if !(interval.ongoing && watched.is_in_long_wait) {
            watched.enqueue(thread, &mut self.queue);
        }
        watched.is_in_long_wait = interval.ongoing && is_blocked;
        watched.quiet_until = match (may_name, watched.is_in_long_wait) {
            (true, true) => 0,
            (true, false) => (interval.end + FRESH).min(watched.next_glance),
            (false, true) => u64::MAX,
            (false, false) => interval.end + FRESH,
        };
        if watched.looks.is_empty() {
            return;
        }
        let past = watched
            .looks
            .partition_point(|(times, _)| times.end <= interval.end);
        let mut looks = watched.looks.drain(..past);
        let inside = wait.and_then(|wait| looks.find(|(times, _)| times.start >= wait.begin));
        drop(looks);
        if let Some((wait, (times, sighting))) = wait.zip(inside)
            && std::mem::replace(&mut watched.named, wait.begin) != wait.begin
            && let begin = Some(wait.begin).filter(|&it| !wait.began_earlier && it > blind_until)
            && let Some(thing) = self.reuse.judge(thread.pid, sighting, times.end, begin)
        {
            self.found
                .add(&mut self.numbers, thread.tid, wait.begin, thing);
        }
    }

    pub(super) fn look_if_due(&mut self) {
        let now = Clock::Monotonic.now();
        if now >= self.last_round + PAUSE {
            self.last_round = now;
            self.look(now);
        }
    }

    /// Call it while the threads are still sampled.
    pub(super) fn look_a_last_time(&mut self) {
        self.budget = Budget::new(SHARE, 5 * SAVINGS);
        self.look(Clock::Monotonic.now());
    }

    fn look(&mut self, now: u64) {
        for _ in 0..self.queue.len() {
            let next = self.budget.has_room(now).then(|| self.queue.pop_front());
            let Some(tid) = next.flatten() else {
                return;
            };
            let Some(watched) = self.threads.get_mut(&tid) else {
                continue;
            };
            if watched.quiet_until < now {
                let (used, began) = (cpu_time(), Clock::Monotonic.now());
                let thing = calls::awaited_by(Thread {
                    pid: watched.pid,
                    tid,
                });
                let times = began..Clock::Monotonic.now();
                if thing.is_some() {
                    watched.next_glance = now + GLANCE;
                }
                watched.looks.extend(thing.map(|thing| (times, thing)));
                self.budget.charge(used);
            }
            // The sample that ends a long wait puts its thread back.
            watched.is_queued = !watched.is_in_long_wait;
            self.queue.extend(watched.is_queued.then_some(tid));
        }
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.reuse.retain(relevant);
        self.numbers.clear();
        let Awaited { things, waits } = std::mem::take(&mut self.found);
        // Of a thread's earlier waits, only the last can have gone on.
        let mut open = relevant.older_tids.clone();
        for (tid, begin, number) in waits.into_iter().rev() {
            if begin >= relevant.since || open.remove(&tid) {
                self.found.add(
                    &mut self.numbers,
                    tid,
                    begin,
                    things[number as usize].clone(),
                );
            }
        }
        self.found.waits.reverse();
    }

    pub(super) fn all(&self) -> Awaited {
        self.found.clone()
    }
}

impl Awaited {
    /// `numbers` has the index of each thing so far.
    fn add(&mut self, numbers: &mut FxHashMap<Thing, u32>, tid: u32, begin: u64, thing: Thing) {
        let number = *numbers.entry(thing).or_insert_with_key(|thing| {
            self.things.push(thing.clone());
            self.things.len() as u32 - 1
        });
        self.waits.push((tid, begin, number));
    }
}

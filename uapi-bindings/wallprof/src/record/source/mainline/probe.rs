//! Reads the stacks of waiting threads through `/proc`, which does not wake them.
//!
//! That serves where no sample was taken as the wait began: it began before the recording, the
//! sample was lost or cut short, or this user may not take one.

use std::{fs, io};

use perfclock::Clock;
use perfclock::record::Thread;
use perfclock::wallclock::State;
use perfclock::{Parser, Record};
use rustc_hash::{FxHashMap, FxHashSet};

use super::intake::{Direction, Item};
use super::look::{Found, Look};
use super::stack::Stack;
use crate::arch::Arch;
use crate::machine;
use crate::record::budget::{Budget, cpu_time};
use crate::record::source::drain::{Arrival, Batch};

/// Looks may take one part in this many of a CPU's time.
const SHARE: u64 = 10;
/// How many nanoseconds of that can be saved up.
const SAVINGS: u64 = 50_000_000;

#[derive(Default)]
struct Sleeper {
    came: u64,
    left: u64,
    is_blocked: bool,
    /// The time of its last sample, and where that ends unless it is whole.
    sampled: (u64, Option<u64>),
    /// Where its stack was last found to end.
    top: Option<u64>,
}

impl Sleeper {
    fn lacks_a_stack(&self) -> bool {
        let (time, end) = self.sampled;
        let is_short = end.is_some() && end != self.top;
        self.is_blocked && self.left > self.came && (time < self.came || time == 0 || is_short)
    }
}

pub(super) struct Prober {
    /// Younger waits are left alone.
    least_age: u64,
    with_kernel: bool,
    memory: Vec<u8>,
    sleepers: FxHashMap<Thread, Sleeper>,
    changed: FxHashSet<Thread>,
    budget: Budget,
}

impl Prober {
    pub(super) fn new(stack_size: usize, least_age: u64, with_kernel: bool) -> Self {
        Self {
            least_age,
            with_kernel,
            memory: vec![0; stack_size],
            sleepers: FxHashMap::default(),
            changed: FxHashSet::default(),
            budget: Budget::new(SHARE, SAVINGS),
        }
    }

    /// Takes records as they come, in no order, since a wait may be over by the time they have one.
    pub(super) fn follow(&mut self, batch: &Batch<Item>, parser: &Parser) {
        let mut gone = Vec::new();
        for (time, arrival) in &batch.arrivals {
            match arrival {
                Arrival::Item(Item::Switch(thread, _, direction, _)) => {
                    let sleeper = self.sleepers.entry(*thread).or_default();
                    if *direction == Direction::In {
                        sleeper.came = sleeper.came.max(*time);
                    } else if *time > sleeper.left {
                        (sleeper.left, sleeper.is_blocked) =
                            (*time, *direction == Direction::Blocked);
                        self.changed.insert(*thread);
                    }
                }
                Arrival::Item(Item::Parting(thread, parting)) => {
                    let sampled = &mut self.sleepers.entry(*thread).or_default().sampled;
                    let end = parting.stack.end().filter(|_| !parting.stack.is_whole);
                    *sampled = (*sampled).max((*time, end));
                }
                Arrival::Item(Item::SideBand(_, record)) => {
                    if let Ok(Record::Exit(task)) = parser.parse(record.as_raw()) {
                        gone.push(task.thread);
                    }
                }
                _ => {}
            }
        }
        for thread in gone {
            self.sleepers.remove(&thread);
        }
    }

    /// Looks at the waits that lack a stack, as far as the budget goes.
    pub(super) fn look_at_waits(&mut self) -> Vec<(u64, Item)> {
        let now = Clock::Monotonic.now();
        self.look_while(|prober, left| {
            prober.budget.has_room(now) && left + prober.least_age <= now
        })
    }

    /// The same at the end, when there is no later to wait for.
    pub(super) fn look_at_all_waits(&mut self) -> Vec<(u64, Item)> {
        self.look_while(|_, _| true)
    }

    fn look_while(&mut self, is_due: impl Fn(&mut Self, u64) -> bool) -> Vec<(u64, Item)> {
        let mut looks = Vec::new();
        let mut changed = std::mem::take(&mut self.changed);
        changed.retain(|&thread| {
            let sleeper = self.sleepers.get(&thread).filter(|it| it.lacks_a_stack());
            let Some(left) = sleeper.map(|it| it.left) else {
                return false;
            };
            if !is_due(self, left) {
                return true;
            }
            let used = cpu_time();
            looks.push(self.look(thread, false));
            self.budget.charge(used);
            false
        });
        self.changed = changed;
        looks
    }

    /// With `survey` it also finds the thread's state and its place in the kernel.
    pub(super) fn look(&mut self, thread: Thread, survey: bool) -> (u64, Item) {
        let began = Clock::Monotonic.now();
        let directory = machine::thread::directory(thread);
        let (found, cpu) = match survey.then(|| machine::stats(&directory, [3, 39])) {
            None => (Found::NotAsked, None),
            Some(None) => (Found::Gone, None),
            Some(Some([state, cpu])) => match &*state {
                "Z" | "X" => (Found::Gone, None),
                "R" => (Found::Awake, cpu.parse().ok()),
                "D" => (Found::Blocked(State::Dsleep), None),
                _ => (Found::Blocked(State::Sleep), None),
            },
        };
        let stack = match self.read_stack(thread) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Some(Stack {
                withheld: true,
                ..Stack::default()
            }),
            read => read.ok().flatten(),
        };
        let wants_kernel = self.with_kernel && stack.is_some();
        let kernel_frames = wants_kernel.then(|| fs::read_to_string(directory + "/stack").ok());
        let look = Look {
            began,
            found,
            cpu,
            stack,
            kernel_frames: kernel_frames.flatten(),
        };
        (Clock::Monotonic.now(), Item::Look(thread, Box::new(look)))
    }

    fn read_stack(&mut self, thread: Thread) -> io::Result<Option<Stack>> {
        let Some(blocked) = machine::thread::blocked(thread)? else {
            return Ok(None);
        };
        // A kernel thread has no user side.
        if blocked.sp == 0 {
            return Ok(Some(Stack::default()));
        }
        let arch = Arch::HOST;
        let mut registers = vec![(arch.perf_sp(), blocked.sp), (arch.perf_ip(), blocked.ip)];
        if let Some((number, arguments)) = &blocked.call {
            registers.extend(arch.in_syscall((*number).into(), arguments));
        }
        let mut stack = Stack::with_registers(registers);
        stack.syscall = blocked.call.map(|(number, _)| number);
        let room = self.memory.len();
        stack.set_bytes(
            machine::thread::memory(thread, blocked.sp, &mut self.memory),
            room,
        );
        self.sleepers.entry(thread).or_default().top = stack.end();
        Ok(Some(stack))
    }
}

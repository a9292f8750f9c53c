//! What each process has mapped, as far as the records say: its code, and where its stacks end.

use std::ops::Range;
use std::rc::Rc;

use perfclock::Record;
use perfclock::record::Thread;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::Code;
use super::initial_frame;
use super::ranges::Ranges;
use crate::machine;

/// A loader that drops its own arguments starts the frames a little above the first `argc`.
const START_SLACK: u64 = 128;

#[derive(Clone, Default)]
pub(super) struct Space {
    /// In the order in which it was mapped.
    pub(super) code: Rc<Vec<Code>>,
    /// How much of that is known to be needed.
    pub(super) needed: usize,
    /// When each thread was first heard of.
    pub(super) threads: FxHashMap<u32, u64>,
    /// No record of it from before this time can be missing.
    pub(super) vouched: u64,
    pub(super) executable: Rc<Ranges>,
    /// A mapping inside an older one leaves the older one's end in force, since too early an end
    /// would cost frames.
    writable: Rc<Ranges>,
    /// Above this, the first thread's stack holds only the arguments and the environment.
    initial_top: Option<u64>,
    /// The same according to `/proc`, once that has been asked.
    stated_top: Option<u64>,
    /// The last copy that did not have the arguments. They are no nearer in the same place.
    searched: Range<u64>,
}

/// How many bytes from a stack pointer upward are stack.
pub(super) enum Extent {
    Exactly(usize),
    AtMost(usize),
}

#[derive(Default)]
pub(super) struct Spaces(FxHashMap<u32, Space>);

impl Spaces {
    pub(super) fn of(&mut self, pid: u32) -> &mut Space {
        self.0.entry(pid).or_default()
    }

    pub(super) fn has(&self, thread: Thread) -> bool {
        (self.0.get(&thread.pid)).is_some_and(|space| space.threads.contains_key(&thread.tid))
    }

    /// Drops the code that has been mapped over.
    pub(super) fn compact(&mut self) {
        for space in self.0.values_mut() {
            let mut ranges = FxHashSet::default();
            let mut code = Vec::from_iter(
                space
                    .code
                    .iter()
                    .rev()
                    .filter(|it| ranges.insert(&it.range)),
            );
            if code.len() < space.code.len() {
                code.reverse();
                (space.code, space.needed) = (Rc::new(code.into_iter().cloned().collect()), 0);
            }
        }
    }

    /// The processes that have not been seen to exit.
    pub(super) fn pids(&self) -> impl Iterator<Item = u32> {
        let living = self.0.iter().filter(|(_, space)| !space.threads.is_empty());
        living.map(|(&pid, _)| pid)
    }

    pub(super) fn follow(&mut self, record: &Record, time: u64) {
        match record {
            Record::Comm(comm) if comm.exec => {
                *self.of(comm.thread.pid) = Space {
                    threads: FxHashMap::from_iter([(comm.thread.tid, time)]),
                    vouched: time,
                    ..Space::default()
                };
            }
            Record::Comm(comm) => {
                _ = self
                    .of(comm.thread.pid)
                    .threads
                    .entry(comm.thread.tid)
                    .or_insert(time)
            }
            Record::Fork(task) => {
                let Thread { pid, tid } = task.thread;
                if pid == tid {
                    let parent = self.of(task.parent.pid);
                    let threads = std::mem::take(&mut parent.threads);
                    let inherited = parent.clone();
                    parent.threads = threads;
                    self.0.insert(pid, inherited);
                }
                self.of(pid).threads.insert(tid, time);
            }
            Record::Exit(task) => {
                let threads = &mut self.of(task.thread.pid).threads;
                threads.remove(&task.thread.tid);
                if threads.is_empty() {
                    self.0.remove(&task.thread.pid);
                }
            }
            Record::Mmap(mmap) => {
                let space = self.of(mmap.thread.pid);
                let range = mmap.address..mmap.address.saturating_add(mmap.length);
                let (protection, _) = mmap.protection_and_flags.unwrap_or_default();
                // A compiler maps the same memory again for each function that it writes.
                if mmap.executable && !space.is_generated_code(&range) {
                    Rc::make_mut(&mut space.code).push(Code::new(mmap));
                    Rc::make_mut(&mut space.executable).insert(range.clone());
                }
                if protection & libc::PROT_WRITE as u32 != 0 {
                    Rc::make_mut(&mut space.writable).insert(range);
                }
            }
            _ => {}
        }
    }
}

impl Space {
    fn is_generated_code(&self, range: &Range<u64>) -> bool {
        let last = self.code.last().filter(|code| !code.is_file());
        last.is_some_and(|code| code.range == *range)
    }

    /// The process's arguments, the first time that a copy of its first thread's stack reaches them.
    pub(super) fn find_arguments<'a>(
        &mut self,
        pid: u32,
        sp: u64,
        stack: &'a [u8],
    ) -> Option<&'a [u8]> {
        let copied = sp..sp.saturating_add(stack.len() as u64);
        if self.initial_top.is_some()
            || copied.end == self.searched.end && sp >= self.searched.start
        {
            return None;
        }
        let Some(frame) = initial_frame::find(sp, stack) else {
            // A program that gives itself a title overwrites what they are recognised by.
            let stated = || {
                machine::stat(&format!("/proc/{pid}"), 28)?
                    .parse::<u64>()
                    .ok()
            };
            self.stated_top
                .get_or_insert_with(|| stated().map_or(0, |argc| argc + START_SLACK));
            self.searched = copied;
            return None;
        };
        self.initial_top = Some(frame.top);
        Some(frame.arguments)
    }

    pub(super) fn extent(&self, sp: u64) -> Option<Extent> {
        let end = self.writable.containing(sp)?.end;
        Some(match self.initial_top.or(self.stated_top) {
            Some(top) if (sp..end).contains(&top) => Extent::Exactly((top - sp) as usize),
            _ => Extent::AtMost((end - sp) as usize),
        })
    }
}

//! What each process has mapped, as far as the records say: its code, and where stacks can be.

use std::ops::Range;
use std::rc::Rc;

use perfclock::Record;
use perfclock::record::Thread;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::Code;
use super::initial_frame::{self, Argc};
use super::ranges::Ranges;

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
    pub(super) writable: Rc<Ranges>,
    argc: Option<Argc>,
    /// The last copy that did not have the arguments. They are no nearer in the same place.
    searched: Range<u64>,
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
    pub(super) fn find_arguments<'a>(&mut self, sp: u64, stack: &'a [u8]) -> Option<&'a [u8]> {
        let copied = sp..sp.saturating_add(stack.len() as u64);
        if self.argc.is_some() || copied.end == self.searched.end && sp >= self.searched.start {
            return None;
        }
        self.searched = copied;
        let frame = initial_frame::find(sp, stack)?;
        self.argc = Some(frame.argc);
        Some(frame.arguments)
    }

    /// How much of a copy is the first thread's own stack, if it reaches the top of that.
    pub(super) fn first_threads_depth(&self, sp: u64, stack: &[u8]) -> Option<usize> {
        self.argc?.depth(sp, stack)
    }
}

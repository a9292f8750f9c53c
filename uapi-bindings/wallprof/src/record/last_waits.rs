//! Reads who owns the locks that threads still wait for when the recording ends.
//!
//! Owners that were read at different times can form a cycle that never existed. So each wait is
//! looked at before and after all the memory is read, and counts only if it is the same one.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use perfclock::record::Thread;
use perfclock::wallclock::{Interval, State};
use rustc_hash::FxHashMap;

use crate::format::{LOCK_WORDS, LastWait};
use crate::machine::regions;
use crate::machine::thread::{all_of, blocked, memory, robust_list, status};

#[derive(Default)]
pub(super) struct LastWaits {
    /// The processes of the threads whose latest sample is of a sleep that goes on.
    asleep: FxHashMap<u32, u32>,
    pub(super) found: BTreeMap<u32, LastWait>,
}

#[derive(PartialEq)]
struct Wait {
    thread: Thread,
    address: u64,
    switches: u64,
}

impl LastWaits {
    pub(super) fn sampled(&mut self, thread: Thread, interval: &Interval) {
        if interval.ongoing && interval.state == State::Sleep {
            self.asleep.insert(thread.tid, thread.pid);
        } else {
            self.forget(thread);
        }
    }

    pub(super) fn forget(&mut self, thread: Thread) {
        if !self.asleep.is_empty() {
            self.asleep.remove(&thread.tid);
        }
    }

    /// Finds nothing where this user may not ptrace.
    pub(super) fn read(&mut self) {
        let threads = self.asleep.iter().map(|(&tid, &pid)| Thread { pid, tid });
        let waits = Vec::from_iter(threads.filter_map(futex_wait));
        let words = Vec::from_iter(waits.iter().map(words_at));
        let mut processes = FxHashMap::default();
        for (wait, words) in waits.into_iter().zip(words) {
            let Some(words) = words.filter(|_| futex_wait(wait.thread).as_ref() == Some(&wait))
            else {
                continue;
            };
            let pid = wait.thread.pid;
            let (tids, descriptors) =
                (processes.entry(pid)).or_insert_with(|| (Tids::of(pid), Descriptors::of(pid)));
            let found = words.map(|word| tids.outer(word & libc::FUTEX_TID_MASK, wait.address));
            let wait_of_thread = LastWait {
                address: wait.address,
                thread: Some(descriptors.around(wait.address).unwrap_or(0)),
                tids: found.map(|tid| tid.unwrap_or(0)),
                unmatched: std::array::from_fn(|at| {
                    found[at].is_none() && words[at] & libc::FUTEX_TID_MASK != 0
                }),
            };
            self.found.insert(wait.thread.tid, wait_of_thread);
        }
    }
}

fn futex_wait(thread: Thread) -> Option<Wait> {
    // A thread that has been woken is not blocked, so this has to come first.
    let (number, [address, ..]) = blocked(thread).ok()??.call?;
    (i64::from(number) == libc::SYS_futex).then_some(())?;
    Some(Wait {
        thread,
        address,
        switches: *status(thread, "voluntary_ctxt_switches:")?.first()?,
    })
}

/// A process's threads, by an address in the descriptor that the C library keeps for each.
struct Descriptors(BTreeMap<u64, u32>);

impl Descriptors {
    fn of(pid: u32) -> Self {
        Self(
            all_of(pid)
                .filter_map(|tid| Some((robust_list(tid)?, tid)))
                .collect(),
        )
    }

    /// glibc's have about 2.3 KB, and whole stacks lie between them.
    fn around(&self, address: u64) -> Option<u32> {
        const REACH: u64 = 2 << 10;
        let near = address.saturating_sub(REACH)..address.saturating_add(REACH);
        Some(*self.0.range(near).next()?.1)
    }
}

fn words_at(wait: &Wait) -> Option<[u32; LOCK_WORDS]> {
    let mut words = [[0; 4]; LOCK_WORDS];
    // A short read leaves zeros: the lock ends its mapping.
    let is_read = !memory(wait.thread, wait.address, words.as_flattened_mut()).is_empty();
    is_read.then(|| words.map(u32::from_ne_bytes))
}

/// Translates the TIDs that a process uses into ours.
enum Tids {
    Same,
    /// It is in a PID namespace of its own, where we know only its own threads.
    Nested {
        tids: FxHashMap<u32, u32>,
        /// A TID in this memory may be of any namespace.
        shared: Vec<Range<u64>>,
    },
}

impl Tids {
    fn of(pid: u32) -> Self {
        let ids = |tid| status(Thread { pid, tid }, "NSpid:");
        if ids(pid).is_none_or(|ids| ids.len() < 2) {
            return Self::Same;
        }
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let shared = regions(&maps).filter(|region| region.shared);
        Self::Nested {
            tids: all_of(pid)
                .filter_map(|tid| Some((*ids(tid)?.last()? as u32, tid)))
                .collect(),
            shared: shared.map(|region| region.range).collect(),
        }
    }

    fn outer(&self, tid: u32, address: u64) -> Option<u32> {
        match self {
            Self::Same => fs::exists(format!("/proc/{tid}")).ok()?.then_some(tid),
            Self::Nested { shared, .. } if shared.iter().any(|it| it.contains(&address)) => None,
            Self::Nested { tids, .. } => tids.get(&tid).copied(),
        }
    }
}

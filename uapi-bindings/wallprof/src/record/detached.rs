//! Notices the programs that the kernel stops sampling.
//!
//! At the `exec` of a set-uid or otherwise privileged program it takes all events off the process.
//! That looks like an exit, but one that comes before the new program has mapped anything.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use perfclock::attach::watch_process;
use perfclock::{Clock, Record};
use rustc_hash::FxHashMap;

use super::relevant::Relevant;
use crate::format::Unsampled;
use crate::machine;

#[derive(Default)]
pub(super) struct Detached {
    /// The names of the programs that have mapped nothing yet.
    starting: FxHashMap<u32, String>,
    /// Each with a descriptor that becomes readable when it exits.
    running: Vec<(Unsampled, OwnedFd)>,
    new: Vec<u32>,
    over: Vec<Unsampled>,
}

impl Detached {
    pub(super) fn follow(&mut self, record: &Record, time: u64) {
        match record {
            Record::Comm(comm) if comm.exec => {
                let name = String::from_utf8_lossy(comm.name.as_bytes());
                self.starting.insert(comm.thread.pid, name.into());
            }
            Record::Mmap(mmap) => _ = self.starting.remove(&mmap.thread.pid),
            Record::Exit(task) => {
                if let Some(name) = self.starting.remove(&task.thread.pid) {
                    self.notice(task.thread.pid, name, time);
                }
            }
            _ => {}
        }
    }

    /// Its mappings may have been among the lost records.
    pub(super) fn overflow(&mut self) {
        self.starting.clear();
    }

    fn notice(&mut self, pid: u32, name: String, since: u64) {
        let state = machine::stat(&format!("/proc/{pid}"), 3);
        let process = watch_process(pid)
            .ok()
            .filter(|_| state.is_some_and(|it| it != "Z"));
        let program = Unsampled {
            pid,
            name,
            since,
            until: Clock::Monotonic.now(),
            ended_sooner: process.is_none(),
            attached_again: false,
        };
        match process {
            Some(process) => {
                self.running.push((program, process));
                self.new.push(pid);
            }
            None => self.over.push(program),
        }
    }

    pub(super) fn take_new(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.new)
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.running.iter().map(|(_, process)| process.as_fd())
    }

    /// Takes, for each descriptor, whether it is readable.
    pub(super) fn note_exits(&mut self, readable: &[bool]) {
        if readable.contains(&true) {
            let mut readable = readable.iter();
            self.end(Clock::Monotonic.now(), |_| readable.next() == Some(&true));
        }
    }

    pub(super) fn attached_again(&mut self, pid: u32, time: u64) {
        self.end(time, |program| {
            program.attached_again = program.pid == pid;
            program.attached_again
        });
    }

    fn end(&mut self, until: u64, mut is_over: impl FnMut(&mut Unsampled) -> bool) {
        let ended = self.running.extract_if(.., |(program, _)| is_over(program));
        (self.over).extend(ended.map(|(program, _)| Unsampled { until, ..program }));
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.over.retain(|program| program.until >= relevant.since);
    }

    pub(super) fn within(&self, times: &Range<u64>) -> Vec<Unsampled> {
        let running = (self.running.iter()).map(|(program, _)| (program, times.end));
        let all = self
            .over
            .iter()
            .map(|program| (program, program.until))
            .chain(running);
        let mut all = Vec::from_iter(all.map(|(program, until)| Unsampled {
            since: program.since.max(times.start),
            until: until.min(times.end),
            ..program.clone()
        }));
        all.retain(|program| program.since < program.until);
        all.sort_by_key(|program| program.since);
        all
    }
}

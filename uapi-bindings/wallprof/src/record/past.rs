//! The processes as records have described them, for when those records are not stored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use perfclock::record::{RawRecord, Thread};
use perfclock::{Descendant, Record};
use rustc_hash::FxHashMap;

use super::identity::Identity;
use super::made_up::At;

#[derive(Clone)]
struct Mapping {
    range: Range<u64>,
    file: Rc<(PathBuf, Identity)>,
    record: Rc<[u8]>,
}

#[derive(Clone, Default)]
struct Process {
    /// Unlike a PID it is never reused, and a parent's is smaller.
    serial: u64,
    parent: Option<(u32, u64)>,
    /// The process and the time under which its program's arguments are noted.
    program: Option<(u32, u64)>,
    /// Whether that `exec` was seen, and so all that has been mapped since.
    is_whole: bool,
    names: BTreeMap<u32, Rc<[u8]>>,
    /// Oldest first.
    mappings: Rc<Vec<Mapping>>,
}

impl Process {
    fn records(&self, pid: u32, at: At) -> impl Iterator<Item = Vec<u8>> {
        let named = self.names.iter().filter(|(_, name)| !name.is_empty());
        let names = named.map(move |(&tid, name)| at.name(Thread { pid, tid }, name));
        names.chain((self.mappings.iter()).map(move |it| at.mapping_again(pid, &it.record)))
    }
}

#[derive(Clone, Default)]
pub(super) struct Past {
    processes: FxHashMap<u32, Process>,
    last_serial: u64,
}

impl Past {
    fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_insert_with(|| {
            self.last_serial += 1;
            Process {
                serial: self.last_serial,
                ..Process::default()
            }
        })
    }

    pub(super) fn follow(&mut self, record: &Record, raw: RawRecord, time: u64) {
        match record {
            Record::Comm(comm) => {
                let process = self.process(comm.thread.pid);
                if comm.exec {
                    (process.names, process.mappings, process.program) = Default::default();
                    process.is_whole = true;
                }
                process.program.get_or_insert((comm.thread.pid, time));
                process
                    .names
                    .insert(comm.thread.tid, comm.name.as_bytes().into());
            }
            Record::Fork(task) => self.fork(task.parent, task.thread),
            Record::Exit(task) => {
                let names = &mut self.process(task.thread.pid).names;
                names.remove(&task.thread.tid);
                if names.is_empty() {
                    self.processes.remove(&task.thread.pid);
                }
            }
            Record::Mmap(mmap) => {
                let range = mmap.address..mmap.address.saturating_add(mmap.length);
                let all = Rc::make_mut(&mut self.process(mmap.thread.pid).mappings);
                all.retain(|old| old.range.start < range.start || old.range.end > range.end);
                all.push(Mapping {
                    range,
                    file: Rc::new((mmap.path.into(), Identity::of(mmap))),
                    record: raw.bytes().into(),
                });
            }
            _ => {}
        }
    }

    fn fork(&mut self, parent: Thread, child: Thread) {
        let from = self.processes.get(&parent.pid);
        let name = from.and_then(|it| it.names.get(&parent.tid).cloned());
        if child.pid != parent.pid {
            let inherited = from.map(|it| {
                (
                    Some((parent.pid, it.serial)),
                    it.program,
                    it.is_whole,
                    Rc::clone(&it.mappings),
                )
            });
            self.processes.remove(&child.pid);
            let process = self.process(child.pid);
            (
                process.parent,
                process.program,
                process.is_whole,
                process.mappings,
            ) = inherited.unwrap_or_default();
        }
        self.process(child.pid)
            .names
            .insert(child.tid, name.unwrap_or_default());
    }

    /// Each process, with where its arguments are noted.
    pub(super) fn programs(&self) -> impl Iterator<Item = (u32, Option<(u32, u64)>)> {
        self.processes
            .iter()
            .map(|(&pid, process)| (pid, process.program))
    }

    pub(super) fn tids(&self) -> impl Iterator<Item = u32> {
        self.processes
            .values()
            .flat_map(|process| process.names.keys().copied())
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &(PathBuf, Identity)> {
        let mappings = self
            .processes
            .values()
            .flat_map(|process| process.mappings.iter());
        mappings.map(|mapping| &*mapping.file)
    }

    /// The records of a process's `exec` and all since, if they have been seen.
    pub(super) fn program_of(&self, pid: u32, at: At) -> Option<impl Iterator<Item = Vec<u8>>> {
        let process = self.processes.get(&pid).filter(|it| it.is_whole)?;
        let name = process.names.get(&pid).or(process.names.values().next())?;
        Some(
            [at.exec(pid, name)]
                .into_iter()
                .chain(process.records(pid, at)),
        )
    }

    /// The records that attaching to them would have made.
    pub(super) fn records(&self) -> impl Iterator<Item = Vec<u8>> {
        let mut all = Vec::from_iter(self.processes.iter().map(|(&pid, process)| (pid, process)));
        all.sort_by_key(|(_, process)| process.serial);
        let descents = Vec::from_iter(all.iter().filter_map(|&(pid, process)| {
            let (parent, serial) = process.parent?;
            (self.processes.get(&parent)?.serial == serial)
                .then(|| At(0).descent(Descendant { pid, parent }))
        }));
        let described = (all.into_iter()).flat_map(|(pid, process)| process.records(pid, At(0)));
        descents.into_iter().chain(described)
    }
}

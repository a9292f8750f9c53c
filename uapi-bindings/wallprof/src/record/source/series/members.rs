//! Picks one cgroup out of the whole machine's records.
//!
//! The kernel's events for a cgroup end with it, so they would miss the start of a restarted service.
//! Nor do they tell what a process had mapped before it entered.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use perfclock::record::{RawRecord, Thread};
use perfclock::{Parser, Record, Sample};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::arch::Arch;
use crate::machine::{cgroup, regions};
use crate::record::cgroup_ids::CgroupPaths;
use crate::record::existing::is_needed;
use crate::record::made_up::At;
use crate::record::past::Past;
use crate::record::source::{Delivery, Sink};

pub(super) struct Members {
    top: PathBuf,
    paths: CgroupPaths,
    /// The TIDs of each process that has threads in the cgroup.
    inside: FxHashMap<u32, FxHashSet<u32>>,
    /// Every process, as far as the records tell. It stays in memory unless it enters.
    everyone: Past,
}

impl Members {
    pub(super) fn new(top: PathBuf) -> Self {
        Self {
            top,
            paths: CgroupPaths::default(),
            inside: FxHashMap::default(),
            everyone: Past::default(),
        }
    }

    pub(super) fn admit(&mut self, Thread { pid, tid }: Thread) -> bool {
        self.inside.entry(pid).or_default().insert(tid)
    }

    fn dismiss(&mut self, Thread { pid, tid }: Thread) -> bool {
        let Some(tids) = self.inside.get_mut(&pid) else {
            return false;
        };
        let was_inside = tids.remove(&tid);
        if tids.is_empty() {
            self.inside.remove(&pid);
        }
        was_inside
    }

    fn is_below(&self, path: &str) -> bool {
        Path::new(path).starts_with(&self.top)
    }

    /// Whether to deliver the record. What has to come ahead of it is delivered here.
    pub(super) fn want(&mut self, raw: RawRecord, parser: &Parser, sink: Sink) -> Result<bool> {
        let (record, origin) = (&parser.parse(raw)?, parser.origin(raw)?);
        let time = origin.time.unwrap_or(0);
        let has = |thread: Thread| self.inside.contains_key(&thread.pid);
        let is_wanted = match record {
            Record::Sample(sample) => return self.want_sample(sample, time, sink),
            Record::Fork(task) if has(task.parent) || has(task.thread) => {
                self.admit(task.thread);
                true
            }
            Record::Comm(comm) if comm.exec => self.want_exec(comm.thread, time, sink)?,
            Record::Comm(comm) => has(comm.thread),
            Record::Mmap(mmap) if !is_needed(mmap.executable, mmap.path.as_os_str().as_bytes()) => {
                return Ok(has(mmap.thread));
            }
            Record::Mmap(mmap) => has(mmap.thread),
            Record::Exit(task) => has(task.thread) | self.dismiss(task.thread),
            Record::Fork(_) => false,
            Record::Switch(_) => origin.thread.is_some_and(has),
            Record::Other(raw) => self.paths.follow(*raw).is_some_and(|it| self.is_below(&it)),
            _ => true,
        };
        self.everyone.follow(record, raw, time);
        Ok(is_wanted)
    }

    /// No sample may have told yet that it has left, and what it does outside is not ours to record.
    fn want_exec(&mut self, thread: Thread, time: u64, sink: Sink) -> Result<bool> {
        let Some(tids) = self.inside.remove(&thread.pid) else {
            return Ok(false);
        };
        if cgroup::of(thread.pid).is_none_or(|path| self.is_below(&path)) {
            return Ok(self.admit(thread));
        }
        for tid in tids {
            sink(Delivery::Left(Thread { tid, ..thread }, time))?;
        }
        Ok(false)
    }

    fn want_sample(&mut self, sample: &Sample, time: u64, sink: Sink) -> Result<bool> {
        let Some((thread, id)) = sample.thread().zip(sample.cgroup()) else {
            return Ok(false);
        };
        if !self.paths.of(id, time).is_some_and(|it| self.is_below(&it)) {
            if self.dismiss(thread) {
                sink(Delivery::Left(thread, time))?;
            }
            return Ok(false);
        }
        let is_new_process = !self.inside.contains_key(&thread.pid);
        if !self.admit(thread) {
            return Ok(true);
        }
        match self.everyone.program_of(thread.pid, At(time)) {
            Some(records) if is_new_process => {
                for record in records {
                    sink(Delivery::Record(RawRecord::new(&record)?))?;
                }
            }
            _ if cgroup::holds(&self.top, thread.tid) || is_current(sample) => {
                sink(Delivery::Entered(thread, time))?;
            }
            _ => {}
        }
        Ok(true)
    }
}

/// Whether the thread still has the program of this sample. An `exec` moves both code and stack.
fn is_current(sample: &Sample) -> bool {
    let find = || {
        let registers = sample.user_registers()?;
        let maps = fs::read(format!("/proc/{}/maps", sample.thread()?.tid)).ok()?;
        let (ip, sp) = (Arch::HOST.perf_ip(), Arch::HOST.perf_sp());
        let region = |address| regions(&maps).find(|it| it.range.contains(&address));
        Some(region(registers.get(ip)?)?.executable && region(registers.get(sp)?)?.writable)
    };
    find() == Some(true)
}

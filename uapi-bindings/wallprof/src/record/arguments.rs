//! Each program's arguments, which the kernel does not report.
//!
//! The record of an `exec` arrives up to a second late. `/proc` serves a program that is still
//! there by then, and a sample's copy of the stack serves one that is not.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;

use perfclock::Clock;
use rustc_hash::FxHashMap;

use super::Options;
use super::relevant::Relevant;
use crate::machine::cgroup;

/// A linker's arguments can run to megabytes.
const LIMIT: usize = 4 << 10;

/// By process, and by the time of the `exec`.
type Found = BTreeMap<u32, BTreeMap<u64, Vec<String>>>;

pub(super) struct Arguments {
    /// Those of the first `exec`, if that is of the command that was launched.
    launched: Option<Vec<u8>>,
    /// A process that has left it may be running a stranger's program by now.
    cgroup: Option<PathBuf>,
    found: Found,
    /// The programs whose stack has not been seen: when each started, and when `/proc` was read.
    unconfirmed: FxHashMap<u32, (u64, u64)>,
}

impl Arguments {
    pub(super) fn new(options: &Options) -> Self {
        let launched = options.records_the_command().then_some(&options.command);
        Self {
            cgroup: options.cgroup.as_deref().map(cgroup::from_the_root),
            launched: launched.map(|words| words.join(OsStr::new("\0")).into_encoded_bytes()),
            found: BTreeMap::new(),
            unconfirmed: FxHashMap::default(),
        }
    }

    pub(super) fn started(&mut self, pid: u32, time: u64) {
        if let Some(line) = self.launched.take() {
            return self.insert(pid, time, &line);
        }
        self.ended(pid, time);
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        if (self.cgroup.as_ref()).is_none_or(|path| cgroup::holds(path, pid)) {
            self.insert(pid, time, &line);
        }
        // A process that existed was read at once, and may have given itself a title.
        if time != 0 {
            self.unconfirmed.insert(pid, (time, Clock::Monotonic.now()));
        }
    }

    pub(super) fn seen_on_stack(&mut self, pid: u32, line: &[u8]) {
        if let Some((started, _)) = self.unconfirmed.remove(&pid) {
            self.insert(pid, started, line);
        }
    }

    /// What `/proc` said after a program's end was about another one.
    pub(super) fn ended(&mut self, pid: u32, time: u64) {
        if let Some((started, read_at)) = self.unconfirmed.remove(&pid)
            && time < read_at
            && let Some(programs) = self.found.get_mut(&pid)
        {
            programs.remove(&started);
        }
    }

    fn insert(&mut self, pid: u32, time: u64, line: &[u8]) {
        let mut text = String::from_utf8_lossy(&line[..line.len().min(LIMIT)]).into_owned();
        // A title is padded with NULs.
        text.truncate(text.trim_end_matches('\0').len());
        if text.is_empty() {
            return;
        }
        if line.iter().skip(LIMIT).any(|&byte| byte != 0) {
            text.push('…');
        }
        let words = text.split('\0').map(str::to_owned).collect();
        self.found.entry(pid).or_default().insert(time, words);
    }

    pub(super) fn all(&self) -> Found {
        self.found.clone()
    }

    /// For a recording that begins at `since`, when the `older` processes ran those programs.
    pub(super) fn since(&self, since: u64, older: &FxHashMap<u32, (u32, u64)>) -> Found {
        let mut found = self.all();
        found
            .values_mut()
            .for_each(|programs| *programs = programs.split_off(&since));
        for (&pid, (starter, time)) in older {
            let words = self.found.get(starter).and_then(|it| it.get(time));
            found
                .entry(pid)
                .or_default()
                .extend(words.map(|words| (0, words.clone())));
        }
        found.retain(|_, programs| !programs.is_empty());
        found
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.found.retain(|&pid, programs| {
            programs.retain(|&time, _| {
                time >= relevant.since || relevant.programs.contains(&(pid, time))
            });
            !programs.is_empty()
        });
    }
}

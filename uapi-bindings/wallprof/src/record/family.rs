//! Ends a command and what it has started, parents first.
//!
//! A server stops its workers in its own way, so a process is signalled only once its parent has
//! gone without it, or is slow to go.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use perfclock::attach::watch_process;
use rustix::process::{Signal, pidfd_send_signal};

use super::readable;
use crate::machine;
use crate::text::warn;

const GRACE: Duration = Duration::from_secs(2);

struct Member {
    /// Unlike its PID, this never comes to mean another process.
    handle: OwnedFd,
    is_signalled: bool,
}

#[derive(Default)]
struct Family(BTreeMap<u32, Member>);

/// `recorded` may hold descendants that have lost their parents. Those of them that have a session
/// of their own are daemons, which are meant to outlast the command.
pub(super) fn end(command: u32, recorded: &[u32]) {
    let session = |pid: u32| machine::stat(&format!("/proc/{pid}"), 6);
    let own = session(std::process::id());
    let orphans = recorded.iter().filter(|&&pid| session(pid) == own);
    let mut family = Family::default();
    family.add(orphans.copied().chain([command]));
    for is_patient in [true, false] {
        let deadline = Instant::now() + GRACE;
        while !family.0.is_empty()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
        {
            family.signal(is_patient);
            family.await_an_exit(left);
        }
    }
    for pid in family.0.keys() {
        warn(format_args!(
            "process {pid} was sent SIGTERM and is still running"
        ));
    }
}

impl Family {
    fn add(&mut self, pids: impl Iterator<Item = u32>) {
        for pid in pids {
            if !self.0.contains_key(&pid)
                && let Ok(handle) = watch_process(pid)
            {
                self.0.insert(
                    pid,
                    Member {
                        handle,
                        is_signalled: false,
                    },
                );
            }
        }
    }

    /// What a process starts after its signal is its own clean-up, and is left alone.
    fn signal(&mut self, only_orphans: bool) {
        let waiting = self.0.iter().filter(|(_, member)| !member.is_signalled);
        let mut due = BTreeSet::from_iter(waiting.map(|(&pid, _)| pid));
        if due.is_empty() {
            return;
        }
        let parents = machine::parents();
        let has_parent = |pid: &u32| parents.get(pid).is_some_and(|it| self.0.contains_key(it));
        due.retain(|pid| !only_orphans || !has_parent(pid));
        let descends = |&pid: &u32| {
            let line = std::iter::successors(Some(pid), |it| parents.get(it).copied());
            line.take(parents.len()).any(|it| due.contains(&it))
        };
        self.add(parents.keys().copied().filter(descends));
        for pid in due {
            if let Some(member) = self.0.get_mut(&pid) {
                let _ = pidfd_send_signal(&member.handle, Signal::TERM);
                member.is_signalled = true;
            }
        }
    }

    fn await_an_exit(&mut self, timeout: Duration) {
        let handles = self.0.values().map(|member| member.handle.as_fd());
        let has_exited = readable(handles, Some(timeout)).unwrap_or_default();
        let mut has_exited = has_exited.into_iter();
        self.0.retain(|_, _| has_exited.next() != Some(true));
    }
}

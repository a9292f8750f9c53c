//! Threads and processes, followed through fork, exec and the reuse of their ids.

use std::rc::Rc;

use perfclock::record::Thread as Ids;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::symbols::{AddressSpace, Mapping};

const UNNAMED: &str = "[unnamed]";

/// Unlike a TID, never reused. A thread that calls `exec` goes on under a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ThreadId(u32);

/// A parent's is smaller than its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ProcessId(u32);

#[derive(Debug)]
pub(crate) struct Thread {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) process: ProcessId,
    /// The last name that the thread had.
    pub(crate) name: String,
    /// Whether it was seen to run, or to end a wait.
    pub(crate) woke: bool,
    /// What it was before any `exec`. That one has the birth and the exit.
    pub(crate) first: ThreadId,
    /// Who created it during the recording, and when.
    pub(crate) birth: Option<(ThreadId, u64)>,
    pub(crate) exit: Option<u64>,
}

/// A process for as long as it runs one program.
#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    /// What forked it, or what it was before its `exec`.
    pub(crate) parent: Option<ProcessId>,
    command_line: Option<Rc<str>>,
    /// The main thread, or else the first one seen.
    leader: ThreadId,
    pub(crate) has_forked: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Tasks {
    threads: Vec<Thread>,
    processes: Vec<Process>,
    by_tid: FxHashMap<u32, ThreadId>,
    by_pid: FxHashMap<u32, ProcessId>,
    /// A child shares its parent's mappings until either maps something.
    spaces: FxHashMap<u32, Rc<AddressSpace>>,
}

impl std::ops::Index<ThreadId> for Tasks {
    type Output = Thread;

    fn index(&self, id: ThreadId) -> &Thread {
        &self.threads[id.0 as usize]
    }
}

impl std::ops::Index<ProcessId> for Tasks {
    type Output = Process;

    fn index(&self, id: ProcessId) -> &Process {
        &self.processes[id.0 as usize]
    }
}

impl Tasks {
    /// The program and its arguments, or only its name if they were not recorded.
    pub(crate) fn command(&self, id: ProcessId) -> &str {
        self[id].command_line.as_deref().unwrap_or(self.name(id))
    }

    /// That of its main thread.
    pub(crate) fn name(&self, id: ProcessId) -> &str {
        &self[self[id].leader].name
    }

    pub(crate) fn processes(&self) -> &[Process] {
        &self.processes
    }

    pub(crate) fn threads(&self) -> impl Iterator<Item = (ThreadId, &Thread)> {
        (0..).map(ThreadId).zip(&self.threads)
    }

    /// The latest thread that had this TID.
    pub(crate) fn with_tid(&self, tid: u32) -> Option<ThreadId> {
        self.by_tid.get(&tid).copied()
    }

    pub(super) fn find(&self, ids: Ids) -> Option<ThreadId> {
        self.with_tid(ids.tid).filter(|&id| self[id].pid == ids.pid)
    }

    pub(super) fn thread(&mut self, ids: Ids) -> ThreadId {
        match self.by_tid.get(&ids.tid) {
            Some(&id) => id,
            None => self.add_thread(ids, UNNAMED.into()),
        }
    }

    pub(super) fn space(&self, pid: u32) -> &AddressSpace {
        static EMPTY: AddressSpace = AddressSpace::new();
        self.spaces.get(&pid).map_or(&EMPTY, Rc::as_ref)
    }

    pub(super) fn fork(&mut self, parent: Ids, child: Ids, time: u64) {
        let creator = self.thread(parent);
        if child.pid != parent.pid {
            let inherited = self.spaces.get(&parent.pid).cloned().unwrap_or_default();
            self.spaces.insert(child.pid, inherited);
            let process = self[creator].process;
            self.processes[process.0 as usize].has_forked = true;
            self.add_process(child.pid, Some(process), self[process].command_line.clone());
        }
        let id = self.add_thread(child, self[creator].name.clone());
        self.threads[id.0 as usize].birth = (time != 0).then_some((creator, time));
    }

    pub(super) fn exit(&mut self, ids: Ids, time: u64) {
        let id = self.thread(ids);
        let first = self[id].first;
        self.threads[first.0 as usize].exit = Some(time);
    }

    /// Returns the thread as it was until now, and as it goes on.
    pub(super) fn rename(&mut self, ids: Ids, name: String, exec: bool) -> (ThreadId, ThreadId) {
        let id = self.thread(ids);
        if exec {
            self.spaces.remove(&ids.pid);
        } else {
            // The recorder has attached again to a program that the kernel reported as gone.
            let first = self[id].first;
            self.threads[first.0 as usize].exit = None;
        }
        let thread = &self[id];
        // BusyBox's shell becomes its last command without an exec, and only takes its name.
        let is_shell = ids.tid == ids.pid && self[thread.process].has_forked && thread.woke;
        // A recording starts inside an exec, a moment before the new name.
        let is_new_program = (exec || is_shell && thread.name != name) && thread.name != UNNAMED;
        if !is_new_program {
            self.threads[id.0 as usize].name = name;
            return (id, id);
        }
        let first = self.survivor(id).map(|survivor| self[survivor].first);
        self.add_process(ids.pid, self.by_pid.get(&ids.pid).copied(), None);
        let after = self.add_thread(ids, name);
        self.threads[after.0 as usize].first = first.unwrap_or(after);
        (id, after)
    }

    /// Any thread can `exec`. It then takes the TID of the main thread, which exits with the rest.
    fn survivor(&self, main: ThreadId) -> Option<ThreadId> {
        let mut threads = (main.0..self.threads.len() as u32).map(ThreadId);
        threads.find(|&id| self[id].process == self[main].process && self.exit_of(id).is_none())
    }

    /// If `child` is in a child process of `parent`'s, when that began; 0 if before the recording.
    pub(crate) fn birth_of_child(&self, parent: ThreadId, child: ThreadId) -> Option<u64> {
        let process = &self[self[child].process];
        let mut line = std::iter::successors(Some(process), |it| Some(&self[it.parent?]));
        let forker = line.find(|it| it.pid != process.pid)?;
        let birth = self[self[process.leader].first].birth;
        (forker.pid == self[parent].pid).then(|| birth.map_or(0, |(_, time)| time))
    }

    pub(crate) fn exit_of(&self, id: ThreadId) -> Option<u64> {
        self[self[id].first].exit
    }

    pub(super) fn set_command_line(&mut self, thread: ThreadId, command_line: &str) {
        let process = self[thread].process;
        self.processes[process.0 as usize].command_line = Some(command_line.into());
    }

    pub(super) fn wake(&mut self, id: ThreadId) {
        self.threads[id.0 as usize].woke = true;
    }

    pub(super) fn map(&mut self, pid: u32, mapping: Mapping) {
        Rc::make_mut(self.spaces.entry(pid).or_default()).map(mapping);
    }

    /// The thread that is added next must be one of its own.
    fn add_process(
        &mut self,
        pid: u32,
        parent: Option<ProcessId>,
        command_line: Option<Rc<str>>,
    ) -> ProcessId {
        let id = ProcessId(self.processes.len() as u32);
        self.by_pid.insert(pid, id);
        self.processes.push(Process {
            pid,
            parent,
            command_line,
            leader: ThreadId(self.threads.len() as u32),
            has_forked: false,
        });
        id
    }

    fn add_thread(&mut self, Ids { pid, tid }: Ids, name: String) -> ThreadId {
        let id = ThreadId(self.threads.len() as u32);
        let process = match self.by_pid.get(&pid) {
            Some(&process) => process,
            None => self.add_process(pid, None, None),
        };
        if tid == pid {
            self.processes[process.0 as usize].leader = id;
        }
        self.by_tid.insert(tid, id);
        self.threads.push(Thread {
            pid,
            tid,
            process,
            name,
            woke: false,
            first: id,
            birth: None,
            exit: None,
        });
        id
    }
}

//! Starting, reaping, killing and describing the guest's processes.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fmt::Write,
    fs,
    io::{self, ErrorKind},
    os::unix::{
        ffi::OsStrExt,
        process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus},
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, kill},
    unistd::{ForkResult, Pid, fork, getsid, setsid},
};
use perfclock_protocol::ByteBuf;

/// How many tasks a description covers.
const MAX_DESCRIBED: usize = 32;
/// A shell's status for a program that is there but does not start.
pub(super) const CANNOT_RUN: u8 = 126;

/// A command with nothing of init's environment.
pub(super) fn command(program: impl AsRef<OsStr>, environment: &[(ByteBuf, ByteBuf)]) -> Command {
    let mut command = Command::new(program);
    command.env_clear();
    for (name, value) in environment {
        command.env(OsStr::from_bytes(name), OsStr::from_bytes(value));
    }
    command
}

/// Starts `command` in a session of its own. If it cannot start, it ends as it would in a shell.
///
/// `Command::spawn` cannot do this without Unix sockets, which a kernel may lack.
pub(super) fn start(mut command: Command) -> nix::Result<Pid> {
    // SAFETY: the child only allocates and execs, and glibc keeps its allocator usable after fork.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(child);
    }
    let _ = setsid();
    // SAFETY: the call takes no pointers. It undoes `favour_this_thread`.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 0) };
    let error = command.exec();
    process::exit(did_not_start(&command, &error).into())
}

/// Says why, and returns the status that a shell would give.
pub(super) fn did_not_start(command: &Command, error: &io::Error) -> u8 {
    let (status, remedy) = match error.kind() {
        ErrorKind::NotFound => (127, "; --add brings in a program or its interpreter"),
        _ => (CANNOT_RUN, ""),
    };
    let program = command.get_program().display();
    eprintln!("cannot run {program} in the guest: {error}{remedy}");
    status
}

/// Waits for `child`, reaping orphans meanwhile.
pub(super) fn wait(child: Pid) -> nix::Result<ExitStatus> {
    loop {
        match reap()? {
            (pid, status) if pid == child => return Ok(status),
            _ => {}
        }
    }
}

/// Returns once init is the only process.
pub(super) fn kill_all() {
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    while reap().is_ok() {}
}

fn all() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)))
}

pub(super) fn kill_session(leader: Pid) {
    // A zombie stays listed, and a process can fork while the list is read.
    let mut killed = BTreeSet::new();
    loop {
        let new = Vec::from_iter(
            all().filter(|&pid| getsid(Some(pid)) == Ok(leader) && killed.insert(pid)),
        );
        if new.is_empty() {
            break;
        }
        new.into_iter()
            .for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }
}

fn reap() -> nix::Result<(Pid, ExitStatus)> {
    let mut status = 0;
    loop {
        // SAFETY: `status` is valid for writing. nix's wrapper fails on real-time signals.
        match Errno::result(unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) }) {
            Err(Errno::EINTR) => {}
            result => return result.map(|pid| (Pid::from_raw(pid), ExitStatus::from_raw(status))),
        }
    }
}

/// Lets the calling thread answer the host even among thousands of busy ones.
pub(super) fn favour_this_thread() {
    // SAFETY: the call takes no pointers. On Linux, 0 names the thread and not its process.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
}

pub(super) fn make_this_thread_real_time() {
    let highest = libc::sched_param { sched_priority: 99 };
    // SAFETY: the call reads one `struct sched_param`. On Linux, 0 names the thread.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const highest) };
}

/// A process that is stuck while it exits has no executable either, so only the flags tell.
fn is_kernel_thread(process: &Path) -> bool {
    let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
    let flags = stat
        .rsplit(") ")
        .next()
        .and_then(|rest| rest.split(' ').nth(6)?.parse::<u32>().ok());
    flags.is_none_or(|flags| flags & libc::PF_KTHREAD.cast_unsigned() != 0)
}

/// The state and kernel stack of each user task but init's.
pub(super) fn describe() -> String {
    let tasks = (all().filter(|pid| pid.as_raw() > 1))
        .map(|pid| PathBuf::from(format!("/proc/{pid}")))
        .filter(|process| !is_kernel_thread(process))
        .flat_map(|process| fs::read_dir(process.join("task")))
        .flat_map(Iterator::flatten);
    let mut text = String::new();
    for task in tasks.take(MAX_DESCRIBED) {
        let read = |name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
        let stat = read("stat");
        let Some((identity, rest)) = stat.rsplit_once(") ") else {
            continue;
        };
        let _ = writeln!(text, "{identity}) state {rest:.1}");
        for frame in read("stack").lines() {
            let _ = writeln!(text, "  {}", frame.trim_start_matches("[<0>] "));
        }
    }
    text
}

//! What another process's thread is doing, as far as that can be seen without waking it.

use std::fs::{self, File};
use std::io::{self, IoSliceMut, Read};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use perfclock::record::Thread;

pub(crate) fn directory(Thread { pid, tid }: Thread) -> String {
    format!("/proc/{pid}/task/{tid}")
}

pub(crate) fn text(thread: Thread, file: &str) -> Option<String> {
    let bytes = fs::read(format!("{}/{file}", directory(thread))).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// A process's threads.
pub(crate) fn all_of(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The letter that `ps` shows.
pub(crate) fn state(thread: Thread) -> Option<char> {
    super::stat(&directory(thread), 3)?.chars().next()
}

pub(crate) fn all() -> Vec<Thread> {
    let pids = super::parents().into_keys();
    let threads = pids.flat_map(|pid| all_of(pid).map(move |tid| Thread { pid, tid }));
    threads.filter(|&thread| is_alive(thread)).collect()
}

/// `None` unless it is alive.
pub(crate) fn with_tid(tid: u32) -> Option<Thread> {
    let pid = *status(Thread { pid: tid, tid }, "Tgid:")?.first()? as u32;
    Some(Thread { pid, tid }).filter(|&thread| is_alive(thread))
}

pub(crate) fn is_alive(thread: Thread) -> bool {
    state(thread).is_some_and(|state| !matches!(state, 'X' | 'Z'))
}

/// The numbers on a line of its `status`.
pub(crate) fn status(thread: Thread, key: &str) -> Option<Vec<u64>> {
    let status = text(thread, "status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(key))?;
    line.split_whitespace().map(|it| it.parse().ok()).collect()
}

/// Where a thread is blocked.
pub(crate) struct Blocked {
    /// The number and the arguments, if it is in a system call.
    pub(crate) call: Option<(u32, [u64; 6])>,
    pub(crate) sp: u64,
    pub(crate) ip: u64,
}

/// `None` if it is not blocked. It takes the right to ptrace the thread.
pub(crate) fn blocked(thread: Thread) -> io::Result<Option<Blocked>> {
    let mut line = [0; 256];
    let length = File::open(directory(thread) + "/syscall")?.read(&mut line)?;
    let parse = || {
        let mut words = str::from_utf8(&line[..length])
            .ok()?
            .split_ascii_whitespace();
        let number: i64 = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let values: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, ip]) = values.split_last_chunk()?;
        let call = number.try_into().ok().zip(arguments.try_into().ok());
        Some(Blocked { call, sp, ip })
    };
    Ok(parse())
}

/// As much as can be read. Unlike `/proc/PID/mem`, this stops at a guard page.
pub(crate) fn memory(thread: Thread, address: u64, buffer: &mut [u8]) -> &[u8] {
    let remote = [RemoteIoVec {
        base: address as usize,
        len: buffer.len(),
    }];
    let tid = Pid::from_raw(thread.tid.cast_signed());
    let read = process_vm_readv(tid, &mut [IoSliceMut::new(buffer)], &remote);
    &buffer[..read.unwrap_or(0)]
}

/// An address inside the descriptor that the C library keeps for the thread.
#[allow(unsafe_code)]
pub(crate) fn robust_list(tid: u32) -> Option<u64> {
    let (mut head, mut length) = (0usize, 0usize);
    // SAFETY: The kernel writes one word to each of the two, and they outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_get_robust_list,
            tid,
            &raw mut head,
            &raw mut length,
        )
    };
    (result == 0 && head != 0).then_some(head as u64)
}

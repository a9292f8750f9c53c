//! A process to observe. It has an address space of its own, which a remote sample must find.

use std::fs;
use std::io::{self, PipeWriter, Read, Write};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

use super::{MS, Moment, await_that, now};
use crate::support::process::Child;

/// A word that forked processes share. It starts at zero and is never freed.
#[derive(Clone, Copy)]
pub(crate) struct SharedWord(&'static AtomicU64);

impl SharedWord {
    pub(crate) fn new() -> Result<Self> {
        const SIZE: NonZeroUsize = NonZeroUsize::new(size_of::<AtomicU64>()).unwrap();
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new mapping is zeroed and aligned, and this one is never unmapped.
        Ok(Self(unsafe {
            mmap_anonymous(None, SIZE, access, MapFlags::MAP_SHARED)?
                .cast()
                .as_ref()
        }))
    }

    pub(crate) fn get(self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn set(self, value: u64) {
        self.0.store(value, Ordering::SeqCst);
    }

    /// Returns the value once it is not zero.
    pub(crate) fn await_set(self) -> Result<u64> {
        await_that("the other process answered", MS, || Ok(self.get() != 0))?;
        Ok(self.get())
    }

    pub(crate) fn as_ptr(self) -> *mut u64 {
        self.0.as_ptr()
    }
}

/// A child process that waits to be released. It is killed on drop.
pub(crate) struct Subject {
    child: Child,
    gate: PipeWriter,
    alive_at: SharedWord,
}

impl Subject {
    /// Returns once the child sleeps, ahead of `body`.
    pub(crate) fn hold(body: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (mut gate_reader, gate) = io::pipe()?;
        let alive_at = SharedWord::new()?;
        let child = Child::fork(|| {
            gate_reader.read_exact(&mut [0])?;
            alive_at.set(now());
            body()?;
            alive_at.set(now());
            Ok(())
        })?;
        await_syscall(child.pid(), libc::SYS_read)?;
        Ok(Self {
            child,
            gate,
            alive_at,
        })
    }

    pub(crate) fn start(body: impl FnOnce() -> Result<()>) -> Result<Self> {
        let mut subject = Self::hold(body)?;
        subject.release()?;
        Ok(subject)
    }

    pub(crate) fn pid(&self) -> i32 {
        self.child.pid()
    }

    pub(crate) fn release(&mut self) -> Result<()> {
        self.gate.write_all(&[0]).context("releasing the subject")
    }

    /// Waits for the body to succeed, and returns when the process exited.
    pub(crate) fn wait(self) -> Result<Moment> {
        self.child.wait()?;
        Ok(Moment::since(self.alive_at.get()))
    }

    /// Sends SIGKILL, and returns when the process exited.
    pub(crate) fn kill(self) -> Moment {
        let earliest = now();
        drop(self);
        Moment::since(earliest)
    }
}

/// Returns once the thread is off its CPU, blocked in the system call `number`.
pub(crate) fn await_syscall(tid: i32, number: libc::c_long) -> Result<()> {
    await_syscall_line(tid, |line| line.starts_with(&format!("{number} ")))
}

/// Returns once the thread is off its CPU and not runnable.
pub(crate) fn await_blocked(tid: i32) -> Result<()> {
    await_syscall_line(tid, |line| !line.starts_with("running"))
}

fn await_syscall_line(tid: i32, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let path = format!("/proc/{tid}/syscall");
    await_that("the thread came to its wait", MS, || {
        Ok(wanted(
            &fs::read_to_string(&path).with_context(|| format!("reading {path}"))?,
        ))
    })
}

/// The process's thread ids, in ascending order.
pub(crate) fn threads_of(pid: i32) -> Result<Vec<i32>> {
    let mut tids = fs::read_dir(format!("/proc/{pid}/task"))?
        .map(|entry| Ok(entry?.file_name().to_string_lossy().parse()?))
        .collect::<Result<Vec<i32>>>()?;
    tids.sort_unstable();
    Ok(tids)
}

/// How often the thread has left a CPU, of its own accord or not.
pub(crate) fn context_switches(tid: i32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{tid}/status"))?;
    let counts = status
        .lines()
        .filter_map(|line| line.split_once("ctxt_switches:"));
    counts
        .map(|(_, count)| Ok(count.trim().parse::<u64>()?))
        .sum()
}

/// What the scheduler has charged to the process, in nanoseconds.
pub(crate) fn cpu_time(pid: i32) -> Result<u64> {
    let time = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid))?.now()?;
    Ok(std::time::Duration::from(time).as_nanos() as u64)
}

//! Things for a [`Subject`](super::Subject) to do.

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::signal::SigSet;

use super::{MS, await_syscall, sleep, sleep_until, spin, spin_until};
use crate::prelude::*;

workloads! { parked }

/// Puts the calling thread ahead of all with a lower `priority`. Its children are ordinary again.
pub(crate) fn become_real_time(priority: i32) -> Result<()> {
    set_policy(0, libc::SCHED_FIFO, priority)
}

/// Thread 0 is the caller.
pub(crate) fn set_policy(tid: i32, policy: i32, priority: i32) -> Result<()> {
    set_inherited_policy(tid, policy | libc::SCHED_RESET_ON_FORK, priority)
}

pub(crate) fn set_inherited_policy(tid: i32, policy: i32, priority: i32) -> Result<()> {
    let parameters = libc::sched_param {
        sched_priority: priority,
    };
    // SAFETY: the pointer is valid for the call.
    Errno::result(unsafe { libc::sched_setscheduler(tid, policy, &parameters) })?;
    Ok(())
}

pub(crate) fn spinning(deadline: u64) -> Result<()> {
    spin_until(deadline);
    Ok(())
}

pub(crate) fn sleeping(deadline: u64) -> Result<()> {
    sleep_until(deadline);
    Ok(())
}

/// Spins and sleeps in turn until it is killed.
pub(crate) fn work_and_rest() -> Result<()> {
    loop {
        spin(6 * MS);
        sleep(7 * MS);
    }
}

/// Sleeps until it is killed. As a workload, it is a program to execute.
pub(crate) fn parked(_: &[String]) -> Result<()> {
    loop {
        SigSet::empty().suspend()?;
    }
}

pub(crate) fn await_parked(tid: i32) -> Result<()> {
    await_syscall(tid, libc::SYS_rt_sigsuspend)
}

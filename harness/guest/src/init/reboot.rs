//! For a command that may reset the machine, and for disks that outlive the guest.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    os::fd::AsFd,
    sync::{Arc, Barrier, Mutex},
    thread::{self, JoinHandle},
};

use anyhow::Result;
use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    mount::{MsFlags, mount},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    sys::{
        reboot::{RebootMode, reboot},
        signal::{SigHandler, Signal, kill, signal},
    },
    unistd::{Pid, sync},
};
use perfclock_protocol::{ByteBuf, CHUNK, Event};

use super::{Channel, processes};

/// Busybox's `reboot`, `poweroff` and `halt` only send init a signal.
pub(super) fn obey_signals() -> nix::Result<()> {
    extern "C" fn shut_down(signal: libc::c_int) {
        let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        sync();
        let _ = reboot(match signal {
            libc::SIGTERM => RebootMode::RB_AUTOBOOT,
            _ => RebootMode::RB_POWER_OFF,
        });
    }
    for each in [Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2] {
        // SAFETY: the handler only makes system calls.
        unsafe { signal(each, SigHandler::Handler(shut_down)) }?;
    }
    Ok(())
}

/// Sends each piece of output before its writer goes on, perhaps to reset the machine. For that
/// each CPU has a real-time thread, which takes the CPU from the writer until the piece has left.
pub(super) fn forward_at_once(
    channel: &'static Channel,
    output: File,
    event: fn(ByteBuf) -> Event,
) -> Result<Vec<JoinHandle<()>>> {
    fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let (this_thread, shared) = (
        Pid::from_raw(0),
        Arc::new((output, Mutex::new(vec![0; CHUNK]))),
    );
    let online = sched_getaffinity(this_thread)?;
    let cpus = Vec::from_iter((0..CpuSet::count()).filter(|&cpu| online.is_set(cpu) == Ok(true)));
    let ready = Arc::new(Barrier::new(cpus.len() + 1));
    let start = |cpu| {
        let (shared, ready) = (Arc::clone(&shared), Arc::clone(&ready));
        thread::spawn(move || {
            let mut own = CpuSet::new();
            let _ = own
                .set(cpu)
                .and_then(|()| sched_setaffinity(this_thread, &own));
            processes::make_this_thread_real_time();
            ready.wait();
            let (mut output, buffer) = (&shared.0, &shared.1);
            loop {
                // To sleep on the lock would give the CPU back to the writer.
                let Ok(mut buffer) = buffer.try_lock() else {
                    thread::yield_now();
                    continue;
                };
                match output.read(&mut buffer) {
                    Ok(length @ 1..) => channel.send(&event(ByteBuf::from(&buffer[..length]))),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {
                        drop(buffer);
                        let readable = PollFd::new(output.as_fd(), PollFlags::POLLIN);
                        let _ = poll(&mut [readable], PollTimeout::NONE);
                    }
                    _ => break,
                }
            }
        })
    };
    let threads = cpus.into_iter().map(start).collect();
    ready.wait();
    Ok(threads)
}

/// Leaves what is on the disks whole and clean, since the guest is never shut down.
pub(super) fn settle_disks() {
    let (mounts, none) = (
        fs::read_to_string("/proc/mounts").unwrap_or_default(),
        None::<&str>,
    );
    for line in mounts
        .lines()
        .rev()
        .filter(|line| line.starts_with("/dev/"))
    {
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
        // One that refuses still gets the sync.
        let _ = mount(
            none,
            line.split(' ').nth(1).unwrap_or_default(),
            none,
            flags,
            none,
        );
    }
    sync();
}

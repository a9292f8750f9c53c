//! Tells a signal that asks the recorder to stop from one that is meant for the command.
//!
//! Ctrl-C goes to a whole process group, so the command gets it too and decides what follows. Nothing
//! in a signal says whether it was sent to a group. So an idle `cat` stands by in ours: if that has
//! died, it was.

use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::Result;
use nix::unistd::{Pid, getpgid, getpgrp};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR2, SIGXFSZ};

pub(super) struct Signals {
    bell: UnixStream,
    last: Arc<AtomicUsize>,
    /// The command, and the `cat`.
    shared: Option<(Pid, process::Child)>,
}

impl Signals {
    pub(super) fn catch() -> Result<Self> {
        let (bell, ringer) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let last = Arc::default();
        // Under nohup the recording is meant to outlast its terminal.
        let hangup = (is_ignored(SIGHUP) != Some(true)).then_some(SIGHUP);
        for signal in [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hangup) {
            signal_hook::flag::register_usize(signal, Arc::clone(&last), signal as usize)?;
            signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        // If ignored, the first would take the command's status away. The second would kill.
        for signal in [SIGCHLD, SIGXFSZ] {
            signal_hook::flag::register(signal, Arc::default())?;
        }
        Ok(Self {
            bell,
            last,
            shared: None,
        })
    }

    /// From now on, a signal that this process has had too is left to it.
    pub(super) fn share_with(&mut self, command: u32) {
        self.post_witness(Pid::from_raw(command.cast_signed()));
    }

    fn post_witness(&mut self, command: Pid) {
        let mut cat = Command::new("cat");
        cat.stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        self.shared = cat.spawn().ok().map(|cat| (command, cat));
    }

    /// Call it when the descriptor is readable.
    pub(super) fn ask_to_stop(&mut self) -> bool {
        let Some((command, mut cat)) = self.shared.take() else {
            return true;
        };
        let mut echo = || {
            cat.stdin.as_mut()?.write_all(&[0]).ok()?;
            cat.stdout.as_mut()?.read_exact(&mut [0]).ok()
        };
        let reached_the_command = echo().is_none() && getpgid(Some(command)) == Ok(getpgrp());
        let _ = cat.wait();
        if reached_the_command {
            self.post_witness(command);
            let _ = self.bell.read_to_end(&mut Vec::new());
        }
        !reached_the_command
    }

    pub(super) fn last(&self) -> Option<i32> {
        Some(self.last.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // That closes its input, at which it ends.
        let _ = self.shared.as_mut().map(|(_, cat)| cat.wait());
    }
}

/// SIGUSR2, which asks for a copy of what `--keep` has.
pub(super) struct Requests {
    is_pending: Arc<AtomicBool>,
    /// Only where the answer must not wait, since it takes two descriptors.
    bell: Option<UnixStream>,
}

impl Requests {
    pub(super) fn catch(is_urgent: bool) -> Result<Self> {
        let is_pending = Arc::default();
        signal_hook::flag::register(SIGUSR2, Arc::clone(&is_pending))?;
        let install_bell = || {
            let (bell, ringer) = UnixStream::pair()?;
            bell.set_nonblocking(true)?;
            signal_hook::low_level::pipe::register(SIGUSR2, ringer)?;
            anyhow::Ok(bell)
        };
        let bell = is_urgent.then(install_bell).transpose()?;
        Ok(Self { is_pending, bell })
    }

    pub(super) fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.bell.as_ref().map(AsFd::as_fd)
    }

    /// Whether there has been one since the last call.
    pub(super) fn take(&self) -> bool {
        if let Some(mut bell) = self.bell.as_ref() {
            let _ = bell.read_to_end(&mut Vec::new());
        }
        self.is_pending.swap(false, Ordering::Relaxed)
    }
}

fn is_ignored(signal: i32) -> Option<bool> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    Some(u64::from_str_radix(mask.trim(), 16).ok()? >> (signal - 1) & 1 == 1)
}

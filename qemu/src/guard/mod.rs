//! Confines a process that serves the host's directories, be it virtiofsd or QEMU itself.
//!
//! The kernel confines single threads, and a child inherits from the thread that starts it. So a
//! thread confines itself and starts the server, and the rest of the harness stays as it was.

mod filter;
mod hiding;
mod kernel_mounts;
mod referee;

use std::{
    io,
    os::fd::{OwnedFd, RawFd},
    path::PathBuf,
    process::{Child, Command},
    sync::mpsc::{self, Sender},
    thread,
};

use anyhow::{Context, Result};
use nix::sys::prctl::set_no_new_privs;
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::child::spawn;

/// What a server goes without, and virtiofsd's name for each. Without `FSETID`, a write to a file
/// takes its set-id bits away.
pub(crate) const DROPPED_CAPABILITIES: [(CapabilitySet, &str); 3] = [
    (CapabilitySet::FSETID, "fsetid"),
    (CapabilitySet::MKNOD, "mknod"),
    (CapabilitySet::SETFCAP, "setfcap"),
];

/// A directory that a guest gets.
pub(crate) struct Served {
    pub dir: PathBuf,
    pub writable: bool,
}

type Order = (Command, Vec<RawFd>, Sender<io::Result<Child>>);

/// A confined thread. When this is dropped it ends, and its children die.
#[derive(Debug)]
pub(crate) struct Guard {
    orders: Sender<Order>,
    /// Where a child finds each served directory.
    pub paths: Vec<PathBuf>,
    has_referee: bool,
}

impl Guard {
    /// `needed` are files that the server must be able to read, wherever they are.
    pub(crate) fn new(served: Vec<Served>, needed: Vec<PathBuf>) -> Result<Self> {
        let (report, outcome) = mpsc::channel();
        let (orders, queue) = mpsc::channel::<Order>();
        thread::Builder::new().spawn(move || {
            let _ = report.send(confine_this_thread(&served, &needed));
            for (mut command, inherited, reply) in queue {
                let _ = reply.send(spawn(&mut command, inherited));
            }
        })?;
        let (paths, listener) = outcome.recv()??;
        let has_referee = listener.is_some();
        if let Some(listener) = listener {
            thread::Builder::new().spawn(move || referee::serve(&listener))?;
        }
        Ok(Self {
            orders,
            paths,
            has_referee,
        })
    }

    /// Starts a confined child that keeps the `inherited` descriptors.
    pub(crate) fn spawn(&self, command: Command, inherited: Vec<RawFd>) -> io::Result<Child> {
        let (reply, child) = mpsc::channel();
        let _ = self.orders.send((command, inherited, reply));
        child.recv().map_err(io::Error::other)?
    }

    /// Otherwise the calls of `child` that need a closer look all fail.
    pub(crate) fn can_judge(&self, child: &Child) -> bool {
        self.has_referee && referee::memory_of(child.id()).is_ok()
    }
}

fn confine_this_thread(
    served: &[Served],
    needed: &[PathBuf],
) -> Result<(Vec<PathBuf>, Option<OwnedFd>)> {
    // Root would get its capabilities back with `exec`.
    set_no_new_privs()?;
    let paths = hiding::hide_kernel_mounts(served, needed)?;
    drop_capabilities().context("cannot drop the file server's capabilities")?;
    if !served.iter().any(|served| served.writable) {
        return Ok((paths, None));
    }
    let listener = filter::install().context(
        "cannot keep set-uid files and devices out of a share without seccomp filters; \
         use a host that has them, or --add and --fetch",
    )?;
    Ok((paths, listener))
}

fn drop_capabilities() -> io::Result<()> {
    let mut sets = capabilities(None)?;
    for (capability, _) in DROPPED_CAPABILITIES {
        sets.effective -= capability;
        sets.permitted -= capability;
        sets.inheritable -= capability;
    }
    Ok(set_capabilities(None, sets)?)
}

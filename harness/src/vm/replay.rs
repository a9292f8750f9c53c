//! A recorded run, in which gdb can go backwards.

use std::{
    fs::File,
    io,
    net::Shutdown,
    os::unix::net::{UnixListener, UnixStream},
    thread,
};

use anyhow::{Context, Result};
use perfclock_qemu::{Origin, Spec};

use super::{debugger::Debugger, process::Process};
use crate::{kbuild::Kernel, progress};

/// All that it takes to repeat a run.
pub(super) struct Recording {
    pub spec: Spec,
    pub initrd: File,
    pub log: File,
}

impl Recording {
    /// Returns when gdb has come and gone. The guest's output has been shown once already.
    pub(super) fn serve(mut self, kernel: &Kernel) -> Result<()> {
        let debugger = Debugger::new()?;
        let (public, private) = (debugger.socket(), debugger.socket().with_extension("qemu"));
        self.spec.gdb_socket = Some(private.clone());
        let mut qemu = Process::start(self.spec, Origin::Replay(&self.initrd, &self.log))
            .context("cannot replay the run")?;
        let listener = UnixListener::bind(public).context("cannot make gdb's socket")?;
        progress::info(
            "The run is recorded. In gdb, `continue` repeats it and `reverse-continue` goes back.",
        );
        debugger.announce(kernel);
        let relay =
            thread::spawn(move || relay(listener.accept()?.0, UnixStream::connect(private)?));
        while !relay.is_finished() {
            match qemu.vm.ignore_guest() {
                // That is gdb's `kill`.
                Err(_) if qemu.vm.has_quit() => break,
                listened => listened.context("the replay broke off")?,
            }
        }
        Ok(())
    }
}

/// Returns when gdb has left. QEMU would not say so.
fn relay(gdb: UnixStream, qemu: UnixStream) -> io::Result<u64> {
    thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &qemu, &mut &gdb));
        let copied = io::copy(&mut &gdb, &mut &qemu);
        qemu.shutdown(Shutdown::Both).and(copied)
    })
}

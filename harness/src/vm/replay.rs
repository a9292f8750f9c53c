//! A recorded run, in which gdb can go backwards.

use std::fs::File;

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
        self.spec.gdb_socket = Some(debugger.socket());
        let mut qemu = Process::start(self.spec, Origin::Replay(&self.initrd, &self.log))
            .context("cannot replay the run")?;
        progress::info(
            "The run is recorded. In gdb, `continue` repeats it and `reverse-continue` goes back.",
        );
        debugger.announce(kernel);
        while !qemu.vm.has_debugger()? {
            qemu.vm.ignore_guest()?;
        }
        // gdb's `kill` ends QEMU.
        while qemu.vm.ignore_guest().is_ok() && qemu.vm.has_debugger().unwrap_or(false) {}
        Ok(())
    }
}

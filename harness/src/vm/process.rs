//! A QEMU that a signal to the harness ends too.

use anyhow::Result;
use nix::{
    sys::{
        signal::{Signal, kill},
        wait::waitpid,
    },
    unistd::Pid,
};
use perfclock_protocol::PORT_NAME;
use perfclock_qemu::{Origin, Spec, Vm};

use crate::host::interrupt;

pub(super) struct Process {
    // Dropped before QEMU is reaped, so that it never kills a reused process id.
    reaper: interrupt::Guard,
    pub vm: Vm,
}

impl Process {
    pub(super) fn start(spec: Spec, origin: Origin) -> Result<Self> {
        let signals = interrupt::hold();
        let vm = Vm::start(spec, origin, PORT_NAME)?;
        let pid = Pid::from_raw(vm.id().cast_signed());
        let reaper = signals.on_signal(move || {
            let _ = kill(pid, Signal::SIGKILL).and_then(|()| waitpid(pid, None));
        });
        let mut this = Self { reaper, vm };
        this.vm.begin(origin)?;
        Ok(this)
    }

    pub(super) fn quit(mut self) -> Result<()> {
        drop(self.reaper);
        self.vm.quit()
    }
}

//! Chooses between KVM and TCG. KVM is believed only once a guest has booted under it.

use std::{
    fmt,
    sync::{
        Once,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result, bail};
use perfclock_qemu::{Accel, Arch, probe_kvm};

use crate::{
    exit::Fault,
    progress,
    target::{AccelChoice, Machine},
};

/// Marks the error of a boot that hung before any CPU was in the kernel.
#[derive(Debug)]
pub(super) struct NeverStarted;

impl fmt::Display for NeverStarted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the kernel never started")
    }
}

pub(super) struct Accelerator {
    choice: AccelChoice,
    icount: bool,
    use_kvm: AtomicBool,
}

impl Accelerator {
    pub(super) fn choose(machine: &Machine, arch: Arch) -> Result<Self> {
        static ANNOUNCED: Once = Once::new();
        let use_kvm = match machine.accel {
            AccelChoice::Kvm if machine.icount => {
                bail!("--icount needs emulation; drop --accel kvm")
            }
            AccelChoice::Kvm => probe_kvm(arch).map(|()| true).context("cannot use KVM")?,
            AccelChoice::Auto if !machine.icount => {
                let announce =
                    |why: &_| progress::info(format_args!("Using TCG, not KVM: {why:#}"));
                probe_kvm(arch)
                    .inspect_err(|why| ANNOUNCED.call_once(|| announce(why)))
                    .is_ok()
            }
            AccelChoice::Mttcg if machine.icount => {
                bail!("--icount needs one thread; drop --accel mttcg")
            }
            AccelChoice::Auto | AccelChoice::Tcg | AccelChoice::Mttcg => false,
        };
        Ok(Self {
            choice: machine.accel,
            icount: machine.icount,
            use_kvm: use_kvm.into(),
        })
    }

    pub(super) fn current(&self) -> Accel {
        match (self.icount, self.use_kvm.load(Ordering::Relaxed)) {
            (true, _) => Accel::Icount,
            (false, true) => Accel::Kvm,
            (false, false) if self.choice == AccelChoice::Mttcg => Accel::Mttcg,
            (false, false) => Accel::Tcg,
        }
    }

    /// Calls `boot` with the current accelerator, and again with TCG if KVM cannot run a kernel.
    ///
    /// A kernel that starts under KVM and then fails has failed, whatever it would do under TCG.
    pub(super) fn with_fallback<T>(&self, boot: impl Fn(Accel) -> Result<T>) -> Result<T> {
        let accel = self.current();
        match boot(accel) {
            Err(error) if accel != Accel::Kvm => Err(error),
            Err(error) if error.is::<Fault>() && !error.is::<NeverStarted>() => {
                Err(error.context("under KVM (--accel tcg shows whether that matters)"))
            }
            Err(error) if self.choice == AccelChoice::Kvm => {
                bail!("the guest did not boot under KVM; try --accel tcg: {error:#}")
            }
            Err(_) => {
                // If this fails too, KVM was not to blame.
                let booted = boot(Accel::Tcg)?;
                if self.use_kvm.swap(false, Ordering::Relaxed) {
                    progress::warn(
                        "falling back to TCG: the guest does not boot under KVM \
                         (--accel tcg saves the wait)",
                    );
                }
                Ok(booted)
            }
            result => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_kvm(choice: AccelChoice) -> Accelerator {
        Accelerator {
            choice,
            icount: false,
            use_kvm: true.into(),
        }
    }

    fn hangs_under_kvm(accel: Accel) -> Result<Accel> {
        let hung = anyhow::anyhow!("the guest hung").context(Fault::Guest);
        (accel != Accel::Kvm)
            .then_some(accel)
            .ok_or(hung.context(NeverStarted))
    }

    #[test]
    fn a_kernel_that_panics_only_under_kvm_has_failed() {
        for choice in [AccelChoice::Auto, AccelChoice::Kvm] {
            let booted = with_kvm(choice).with_fallback(|accel| match accel {
                Accel::Kvm => Err(anyhow::anyhow!("it panicked").context(Fault::Guest)),
                _ => Ok(()),
            });
            assert_eq!(booted.unwrap_err().downcast_ref(), Some(&Fault::Guest));
        }
    }

    #[test]
    fn kvm_that_cannot_boot_is_given_up() {
        let accelerator = with_kvm(AccelChoice::Auto);
        assert_eq!(
            accelerator.with_fallback(hangs_under_kvm).unwrap(),
            Accel::Tcg
        );
        assert_eq!(accelerator.current(), Accel::Tcg);
    }

    #[test]
    fn kvm_is_not_blamed_for_a_kernel_that_boots_nowhere() {
        let accelerator = with_kvm(AccelChoice::Auto);
        assert!(
            accelerator
                .with_fallback::<()>(|_| bail!("it panicked"))
                .is_err()
        );
        assert_eq!(accelerator.current(), Accel::Kvm);
    }

    #[test]
    fn kvm_that_was_asked_for_fails_instead() {
        let error = with_kvm(AccelChoice::Kvm)
            .with_fallback(hangs_under_kvm)
            .unwrap_err();
        assert!(error.to_string().contains("did not boot under KVM"));
    }
}

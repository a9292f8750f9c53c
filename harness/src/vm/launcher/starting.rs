//! The ways to get a guest: booted, recorded for gdb, or restored.

use std::{fs::File, sync::atomic::Ordering};

use anyhow::{Result, ensure};
use perfclock_protocol::{Job, Task};
use perfclock_qemu::{Accel, Origin, Spec};

use super::Launcher;
use crate::{
    host::cache::Cache,
    payload::initramfs,
    progress,
    vm::{
        Death, Session, accelerator::NeverStarted, guest_setup::Order, replay::Recording,
        session::Setting, snapshots::Slot,
    },
};

impl Launcher<'_> {
    pub(super) fn boot_with_job(&self, order: &Order, accel: Accel) -> Result<Session<'_>> {
        let (shares, devices) = self.setup.equip()?;
        let initrd = self.pack(order, Some(self.setup.job(order, shares, accel)?), accel)?;
        let spec = self.spec(order, accel, devices);
        if !self.can_go_backwards(order) {
            return self.start(spec, Origin::Boot(&initrd));
        }
        let log = tempfile::tempfile_in(Cache::open()?.root())?;
        let mut session = self.start(spec, Origin::Record(&initrd, &log))?;
        let spec = self.spec(order, accel, self.setup.equip()?.1);
        session.recording = Some(Recording { spec, initrd, log });
        Ok(session)
    }

    fn can_go_backwards(&self, order: &Order) -> bool {
        if !(self.machine.gdb && self.machine.icount) {
            return false;
        }
        let takes_input = matches!(&order.task, Task::Command(it) if it.takes_input);
        let obstacle = (self.setup.inexact_part())
            .or(takes_input.then_some("standard input"))
            .or((self.cpus(order.shape) > 1).then_some("more than one CPU"));
        if let Some(obstacle) = obstacle {
            progress::warn_once(format_args!("gdb cannot go backwards with {obstacle}"));
        }
        obstacle.is_none()
    }

    /// For a guest that is sent its job once it is up, and so can be saved before that.
    pub(super) fn restore_or_boot(&self, order: &Order, accel: Accel) -> Result<Session<'_>> {
        let (shares, devices) = self.setup.equip()?;
        let spec = self.spec(order, accel, devices);
        let slot = (self.uses_snapshots.load(Ordering::Relaxed))
            .then(|| Slot::of(&spec, &order.files, &self.setup.for_init(None)))
            .flatten();
        let assigned = |session| {
            let mut session: Session = session;
            let job = self.setup.job(order, shares, accel)?;
            match session.assign(job, self.boot_deadline())? {
                Some(death) => Err(session.obituary(death, &format!("{death} while booting"))),
                None => Ok(session),
            }
        };
        let do_without = |error: anyhow::Error| {
            self.uses_snapshots.store(false, Ordering::Relaxed);
            progress::warn_once(format_args!("each guest has to boot: {error:#}"));
        };
        if let Some(slot) = &slot
            && let Some(snapshot) = slot.open()
        {
            let restored = self.start(spec, Origin::Restore(&snapshot));
            return (restored.and_then(|session| assigned(self.greeted(session)?))).or_else(
                |error| {
                    self.uses_snapshots.store(false, Ordering::Relaxed);
                    // If this fails too, the snapshot was not to blame.
                    let booted = self.restore_or_boot(order, accel)?;
                    do_without(error.context("the saved one does not start"));
                    slot.empty()?;
                    Ok(booted)
                },
            );
        }
        let initrd = self.pack(order, None, accel)?;
        let origin = match slot {
            Some(_) => Origin::BootToSave(&initrd),
            None => Origin::Boot(&initrd),
        };
        let mut session = self.greeted(self.start(spec, origin)?)?;
        if let Some(Err(error)) = slot.map(|slot| session.save(&slot)) {
            do_without(error.context("none can be saved"));
        }
        assigned(session)
    }

    fn pack(&self, order: &Order, job: Option<Job>, accel: Accel) -> Result<File> {
        let (setup, memory) = (self.setup.for_init(job), self.memory(order.shape));
        initramfs::pack(&order.files, &setup, memory, accel == Accel::Icount)
    }

    pub(super) fn greeted<'s>(&self, mut session: Session<'s>) -> Result<Session<'s>> {
        let Some(death) = session.await_hello(self.boot_deadline(), |_| true)? else {
            return Ok(session);
        };
        let never_started = death == Death::Hung && !session.is_in_the_kernel()?;
        let error = session.obituary(death, &format!("{death} while booting"));
        session.end()?;
        Err(match never_started {
            true => error.context(NeverStarted),
            false => error,
        })
    }

    fn start(&self, spec: Spec, origin: Origin) -> Result<Session<'_>> {
        ensure!(!self.cancelled.load(Ordering::Relaxed), "the run has ended");
        let number = self.boots.fetch_add(1, Ordering::Relaxed) + 1;
        let logs = self.log_dir.map(|dir| dir.join(format!("boot-{number}")));
        let setting = Setting {
            kernel: self.kernel,
            machine: self.machine,
            cancelled: &self.cancelled,
        };
        Session::start(spec, origin, setting, logs.as_deref())
    }
}

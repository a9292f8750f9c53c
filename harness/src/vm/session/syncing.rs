//! Gets a guest's writes onto the disks that are kept, when its command is cut short.

use std::{
    sync::mpsc::{self, Sender},
    time::Duration,
};

use anyhow::Result;
use perfclock_protocol::Request;

use super::{Session, Turn};
use crate::{host::interrupt, progress, vm::Requests};

const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Syncing {
    answered: Sender<()>,
    is_answered: bool,
    _on_signal: interrupt::Guard,
}

fn warn() {
    progress::warn("the guest did not sync its disks, so their last writes may be missing");
}

impl Syncing {
    /// The session's thread goes on reading while a signal is handled.
    fn at_a_signal(requests: Requests) -> Self {
        let (answered, answer) = mpsc::channel();
        let sync = move || {
            requests.send(&Request::Sync);
            answer.recv_timeout(PATIENCE).unwrap_or_else(|_| warn());
        };
        Self {
            answered,
            is_answered: false,
            _on_signal: interrupt::on_signal(sync),
        }
    }

    pub(super) fn take_answer(&mut self) {
        self.is_answered = true;
        let _ = self.answered.send(());
    }
}

impl Session<'_> {
    /// From now on, the disks that are kept get synced if the command is cut short.
    pub(in crate::vm) fn guard_disks(&mut self) {
        let keeps_a_disk = self.setting.machine.keeps_a_disk();
        self.syncing = keeps_a_disk.then(|| Syncing::at_a_signal(self.requests.clone()));
    }

    /// For a guest that still answers.
    pub(super) fn sync_disks(&mut self) -> Result<()> {
        if self.syncing.is_none() {
            return Ok(());
        }
        self.requests.send(&Request::Sync);
        let deadline = self.now() + PATIENCE;
        while self.syncing.as_ref().is_some_and(|it| !it.is_answered) {
            if matches!(self.poll()?, Some(Turn::Died(_))) || self.now() > deadline {
                warn();
                break;
            }
        }
        Ok(())
    }
}

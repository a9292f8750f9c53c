//! Saves and restores a guest. Its memory is a file, so only its devices have to migrate.

use std::{
    fs::File,
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde_json::json;

use super::{Event, REPLY_TIMEOUT, Vm};
use crate::Snapshot;

/// The snapshot of a guest that has yet to boot, with `memory` MiB.
pub(super) fn draft(memory: u32) -> Result<Snapshot> {
    let file = File::from(memfd_create("guest-memory", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(u64::from(memory) << 20)?;
    Ok(Snapshot {
        memory: file,
        devices: Vec::new(),
        port: Vec::new(),
        console: Vec::new(),
    })
}

impl Vm {
    /// Writes a [`Snapshot`] into `dir`, once. The guest goes on afterwards, even if that failed.
    pub fn save(&mut self, dir: &Path) -> Result<()> {
        let saved = self.migrate_out().and_then(|devices| {
            while self.listen(Duration::ZERO)? {}
            let draft = self.draft.take().context("it was not booted to be saved")?;
            Ok(Snapshot { devices, ..draft }.write(dir)?)
        });
        self.resume().and(saved)
    }

    /// Drops what was kept for [`Self::save`].
    pub fn forgo_saving(&mut self) {
        self.draft = None;
    }

    /// Leaves the guest paused.
    fn migrate_out(&mut self) -> Result<Vec<u8>> {
        let mut devices = Vec::new();
        self.migration("migrate")?.read_to_end(&mut devices)?;
        let status = self.execute("query-migrate", &json!({}))?;
        ensure!(status["status"] == "completed", "QEMU says {status}");
        Ok(devices)
    }

    /// The guest says again all that it had said when it was saved.
    pub(super) fn restore(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.unseen.extend([
            Event::Console(snapshot.console.clone()),
            Event::Port(snapshot.port.clone()),
        ]);
        let mut stream = self.migration("migrate-incoming")?;
        // If QEMU refuses it, its monitor says why.
        let _ = stream.write_all(&snapshot.devices);
        self.await_monitor(|qmp| qmp.resumed.then_some(()))
    }

    /// Each step back loads a snapshot, which sets a timer of the virtio port's. A replay sticks at
    /// a timer that is not in its log, so the recording and the first replay must have it too.
    pub(super) fn start_from_a_snapshot(&mut self) -> Result<()> {
        for command in ["savevm start", "loadvm start"] {
            let complaint = self.human(0, command)?;
            ensure!(complaint.is_empty(), "QEMU refused {command}: {complaint}");
        }
        Ok(())
    }

    /// Starts one, and returns our end of its stream.
    fn migration(&mut self, command: &str) -> Result<UnixStream> {
        let without_memory = json!([{ "capability": "x-ignore-shared", "state": true }]);
        let capabilities = json!({ "capabilities": without_memory });
        self.execute("migrate-set-capabilities", &capabilities)?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(REPLY_TIMEOUT))?;
        ours.set_write_timeout(Some(REPLY_TIMEOUT))?;
        self.execute_with(
            "getfd",
            &json!({ "fdname": "state" }),
            &[theirs.as_raw_fd()],
        )?;
        self.execute(command, &json!({ "uri": "fd:state" }))?;
        Ok(ours)
    }
}

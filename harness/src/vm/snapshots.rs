//! The cache's saved guests, which stand in for boots.

use std::{
    env,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{Mutex, PoisonError},
};

use anyhow::Result;
use perfclock_protocol::{Setup, encode};
use perfclock_qemu::{Snapshot, Spec};

use crate::{
    host::{
        cache::{self, Cache, Entry, Shelf},
        job,
        key::Key,
    },
    payload::Files,
};

const KEPT: usize = 8;

/// The place for the snapshot of one kind of guest.
pub(super) struct Slot {
    cache: Cache,
    entry: Entry,
}

impl Slot {
    /// Nothing if this guest cannot be saved, or if a file has changed too lately to be told from
    /// its next version.
    pub(super) fn of(spec: &Spec, files: &Files, setup: &Setup) -> Option<Self> {
        // A guest has measured the host's clock, and under KVM it has seen the host's CPU.
        let host = fs::read("/proc/sys/kernel/random/boot_id").ok()?;
        let qemu = spec.program();
        let key = Key::of(spec.fingerprint()?)
            .with(encode(setup))
            .with(host)
            .with_stamp_of(&env::current_exe().ok()?)?
            .with_stamp_of(&qemu.to_str().and_then(job::find).unwrap_or(qemu))?
            .with_stamp_of(&spec.kernel)?;
        let (name, cache) = (files.add_to(key)?.finish(), Cache::open().ok()?);
        let entry = cache.entry(Shelf::Snapshots, &name).ok()?;
        Some(Self { cache, entry })
    }

    pub(super) fn open(&self) -> Option<Snapshot> {
        Snapshot::open(self.entry.path())
    }

    /// Has `save` fill an empty directory, unless another guest has just done so.
    pub(super) fn fill(&self, save: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        // Only another run's lock is worth telling the user of.
        static SAVING: Mutex<()> = Mutex::new(());
        let _saving = SAVING.lock().unwrap_or_else(PoisonError::into_inner);
        let is_sound = |dir: &Path| Snapshot::open(dir).is_some();
        self.entry.ensure_sound(is_sound, |dir, _| {
            // It holds the user's files.
            fs::set_permissions(dir, Permissions::from_mode(0o700))?;
            save(dir)
        })?;
        Ok(self.cache.trim(Shelf::Snapshots, KEPT)?)
    }

    /// For a snapshot that is whole, but does not come back to life.
    pub(super) fn empty(&self) -> Result<()> {
        let _lock = self.entry.lock()?;
        Ok(cache::remove_path(self.entry.path())?)
    }
}

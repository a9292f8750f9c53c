//! The binaries that a recording names, each found and checked when it is first sampled.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::elf::{Bytes, Elf};
use super::layout::Layout;
use super::search::Search;
use super::{BinaryId, Fingerprint, KeptBinary, Recorded};
use crate::arch::Arch;
use crate::text::printable;

pub(super) struct Binaries {
    arch: Arch,
    vdso: Bytes,
    fingerprints: BTreeMap<String, Fingerprint>,
    kept: Option<(Vec<KeptBinary>, Arc<File>)>,
    ended: Option<SystemTime>,
    search: Rc<Search>,
    ids: FxHashMap<(Rc<Path>, Vec<u8>), BinaryId>,
    entries: Vec<Entry>,
}

struct Entry {
    path: Rc<Path>,
    label: Rc<str>,
    build_id: Vec<u8>,
    /// Code that was made at run time has no file to ask for.
    generated: bool,
    /// The offsets that were mapped before it was loaded.
    mapped: Vec<Range<u64>>,
    loaded: OnceCell<Result<&'static Binary>>,
}

impl Binaries {
    pub(super) fn new(recorded: &Recorded, search: Search) -> Self {
        Self {
            arch: recorded.arch,
            vdso: recorded.vdso.clone().leak(),
            fingerprints: recorded.fingerprints.clone(),
            kept: recorded.kept.clone(),
            ended: recorded.ended,
            search: Rc::new(search),
            ids: FxHashMap::default(),
            entries: Vec::new(),
        }
    }

    /// `build_id` is empty if the recording has none.
    pub(super) fn intern(&mut self, path: &[u8], build_id: &[u8]) -> BinaryId {
        // Only a build id can tell a deleted file from the one that replaced it.
        let path = path
            .strip_suffix(b" (deleted)")
            .filter(|_| !build_id.is_empty())
            .unwrap_or(path);
        let memory = ["//", "/memfd:", "/dev/zero", "/anon_hugepage", "/SYSV"];
        let is_file = path.starts_with(b"/")
            && !memory
                .iter()
                .any(|start| path.starts_with(start.as_bytes()));
        let key = (Path::new(OsStr::from_bytes(path)).into(), build_id.to_vec());
        *self.ids.entry(key).or_insert_with_key(|key| {
            self.entries.push(Entry {
                path: key.0.clone(),
                label: printable(path).into(),
                build_id: build_id.to_vec(),
                generated: !is_file && path != VDSO.as_bytes() && build_id.is_empty(),
                mapped: Vec::new(),
                loaded: OnceCell::new(),
            });
            BinaryId(self.entries.len() as u32 - 1)
        })
    }

    pub(super) fn note_mapped(&mut self, id: BinaryId, offsets: Range<u64>) {
        let entry = &mut self.entries[id.0 as usize];
        if !entry.generated && entry.loaded.get().is_none() && !entry.mapped.contains(&offsets) {
            entry.mapped.push(offsets);
        }
    }

    /// The recorded path.
    pub(super) fn label(&self, id: BinaryId) -> &Rc<str> {
        &self.entry(id).label
    }

    pub(super) fn is_generated(&self, id: BinaryId) -> bool {
        self.entry(id).generated
    }

    pub(super) fn get(&self, id: BinaryId) -> Option<&Binary> {
        let entry = Some(self.entry(id)).filter(|entry| !entry.generated)?;
        let loaded = entry.loaded.get_or_init(|| {
            let (elf, path) = (self.find(entry)?, entry.path.clone());
            let layout = Layout::new(&elf, &entry.mapped);
            // Like its file, it is kept to the end: freeing it would only delay the exit.
            Ok(&*Box::leak(Box::new(Binary::new(
                self.arch,
                elf,
                layout,
                path,
                self.search.clone(),
            ))))
        });
        loaded.as_ref().ok().copied()
    }

    /// Why a binary that was asked for could not be used.
    pub(super) fn warning(&self, id: BinaryId) -> Option<String> {
        let entry = self.entry(id);
        let error = entry.loaded.get()?.as_ref().err()?;
        (&*entry.label != VDSO).then(|| {
            format!(
                "{}: {error}; stacks end there unless --binaries names a directory \
                 with the file that was recorded",
                entry.label
            )
        })
    }

    /// The copies of a file that has no identity, except one that was written after the recording.
    pub(super) fn unchanged_copies(&self, path: &Path) -> impl Iterator<Item = PathBuf> {
        self.search
            .copies(path)
            .filter(move |copy| copy != path || !self.is_newer(path))
    }

    fn is_newer(&self, path: &Path) -> bool {
        let modified = path
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok();
        modified
            .zip(self.ended)
            .is_some_and(|(modified, ended)| modified > ended)
    }

    fn entry(&self, id: BinaryId) -> &Entry {
        &self.entries[id.0 as usize]
    }

    fn find(&self, entry: &Entry) -> Result<Elf> {
        if &*entry.label == VDSO {
            return Elf::parse(&entry.path, self.vdso);
        }
        let mut problem = anyhow!("not found");
        for path in self.search.copies(&entry.path) {
            match Elf::open(&path).and_then(|elf| self.check(entry, elf)) {
                Ok(elf) => return Ok(elf),
                Err(error) => problem = error,
            }
        }
        let elsewhere = || self.search.binary(&entry.build_id);
        self.kept(entry).or_else(elsewhere).ok_or(problem)
    }

    fn kept(&self, entry: &Entry) -> Option<Elf> {
        let (binaries, recording) = self.kept.as_ref()?;
        let path = entry.path.to_string_lossy();
        let has_id = !entry.build_id.is_empty();
        let is_it = |it: &&KeptBinary| it.build_id == entry.build_id && (has_id || it.path == path);
        let [binary] = Vec::from_iter(binaries.iter().filter(is_it))[..] else {
            return None;
        };
        // The records may be of another file that had the same path.
        if !has_id && self.fingerprints.get(&*path) == Some(&Fingerprint::AMBIGUOUS) {
            return None;
        }
        let mut bytes = vec![0; binary.size as usize];
        recording.read_exact_at(&mut bytes, binary.offset).ok()?;
        Elf::parse(&entry.path, bytes.leak()).ok()
    }

    /// Another build would give wrong names, which are worse than none.
    fn check(&self, entry: &Entry, elf: Elf) -> Result<Elf> {
        if !entry.build_id.is_empty() {
            ensure!(
                elf.build_id() == entry.build_id,
                "its build id differs from the recorded one"
            );
        } else if let Some(&recorded) = self.fingerprints.get(&*entry.path.to_string_lossy()) {
            ensure!(
                recorded != Fingerprint::AMBIGUOUS,
                "it changed during the recording, and has no build id to tell its versions apart"
            );
            ensure!(
                elf.has_fingerprint(recorded),
                "it has changed since the recording"
            );
        } else if *elf.path == *entry.path {
            ensure!(
                !self.is_newer(&elf.path),
                "it is newer than the recording, which has no build id for it"
            );
        }
        Ok(elf)
    }
}

const VDSO: &str = "[vdso]";

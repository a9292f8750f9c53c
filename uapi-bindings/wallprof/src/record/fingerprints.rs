//! Identifies the binaries that have no build id, so that a rebuilt one is not taken for them.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfclock::Clock;
use perfclock::record::{FileId, Mmap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::relevant::Relevant;
use crate::symbols::{Fingerprint, fingerprint};

#[derive(Default)]
pub(super) struct Fingerprints {
    found: BTreeMap<String, Fingerprint>,
    /// The inode and modification time of the file last read at each path.
    read: FxHashMap<String, (u64, Option<SystemTime>)>,
}

impl Fingerprints {
    pub(super) fn mapped(&mut self, mmap: &Mmap, time: u64) {
        let path = mmap.path.to_string_lossy();
        let Some(FileId::Inode { inode, .. }) = mmap.file_id.filter(|_| is_file(&path)) else {
            return;
        };
        let routes = [
            PathBuf::from(format!("/proc/{}/root{path}", mmap.thread.pid)),
            mmap.path.into(),
        ];
        // overlayfs puts the number of the layer in the upper bits.
        let is_mapped = |file: &Metadata| file.ino() as u32 == inode as u32;
        let file = routes
            .iter()
            .find_map(|route| Some((route, route.metadata().ok().filter(is_mapped)?)));
        let modified = file.as_ref().and_then(|(_, file)| file.modified().ok());
        let known =
            |&(other, then): &(u64, _)| other == inode && (file.is_none() || then == modified);
        if self.read.get(&*path).is_some_and(known) {
            return;
        }
        self.read.insert(path.to_string(), (inode, modified));
        let current = match file {
            Some((route, _)) if !changed_since(modified, time) => fingerprint(route),
            _ => Some(Fingerprint::AMBIGUOUS),
        };
        if let Some(current) = current {
            let saved = self.found.entry(path.into_owned()).or_insert(current);
            if *saved != current {
                *saved = Fingerprint::AMBIGUOUS;
            }
        }
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        let paths = FxHashSet::from_iter(relevant.files.iter().map(|(path, _)| &**path));
        self.read.retain(|path, _| paths.contains(Path::new(path)));
        self.found.retain(|path, _| self.read.contains_key(path));
    }

    pub(super) fn all(&self) -> BTreeMap<String, Fingerprint> {
        self.found.clone()
    }
}

fn is_file(path: &str) -> bool {
    path.starts_with('/') && !path.starts_with("//") && !path.ends_with(" (deleted)")
}

/// A record arrives late enough for its file to have been rebuilt, even under the same inode.
fn changed_since(modified: Option<SystemTime>, mapped: u64) -> bool {
    let file_age = modified.and_then(|modified| modified.elapsed().ok());
    let mapping_age = Duration::from_nanos(Clock::Monotonic.now().saturating_sub(mapped));
    mapped != 0 && file_age.is_some_and(|age| age < mapping_age)
}

use std::{collections::HashSet, io::Write, os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use indicatif::HumanBytes;
use walkdir::WalkDir;

use crate::{
    exit::Exit,
    host::cache::{Cache, Shelf, remove_path},
    progress,
};

/// Shrinks the cache to `limit` bytes. Without a limit nothing is to stay.
pub(crate) fn run(limit: Option<u64>) -> Result<Exit> {
    let cache = Cache::open()?;
    let mut entries = Vec::new();
    for shelf in Shelf::ALL {
        entries.extend(cache.list(shelf).into_iter().map(|e| (shelf, e.0, e.1)));
    }
    entries.sort_by_key(|&(shelf, _, used)| (shelf == Shelf::Mutants, std::cmp::Reverse(used)));

    // A file that entries share is charged to the most recent, since it stays while that does.
    let mut usage = DiskUsage::default();
    let (mut kept, mut freed, mut full) = (0, 0, limit.is_none());
    for (shelf, name, _) in entries {
        let [partial, whole] = cache.directories(shelf, &name);
        let size = usage.add(&partial) + usage.add(&whole);
        let abandoned = !whole.exists();
        full |= !abandoned && Some(kept + size) > limit;
        if !full && !abandoned {
            kept += size;
        } else if cache.remove(shelf, &name)? {
            freed += size;
        } else {
            progress::info(format_args!("{} is in use", whole.display()));
            kept += size;
        }
    }
    if limit.is_none() {
        remove_path(&cache.memos())?;
    }
    let (freed, kept, root) = (HumanBytes(freed), HumanBytes(kept), cache.root().display());
    writeln!(
        std::io::stdout(),
        "Removed {freed}; {kept} remain in {root}"
    )?;
    Ok(Exit::PASSED)
}

/// Adds up directories, counting each hard-linked file once.
#[derive(Default)]
pub(super) struct DiskUsage {
    seen: HashSet<u64>,
}

impl DiskUsage {
    pub(super) fn add(&mut self, dir: &Path) -> u64 {
        WalkDir::new(dir)
            .into_iter()
            .filter_map(|entry| entry.ok()?.metadata().ok())
            .filter(|file| file.nlink() == 1 || self.seen.insert(file.ino()))
            .map(|file| file.blocks() * 512)
            .sum()
    }
}

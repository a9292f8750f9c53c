//! The cache directory: entries that appear whole or not at all, and the locks around them.
//!
//! An entry is the directory `SHELF/NAME`, with two lock files beside it. `NAME.use` is held
//! shared by whoever reads the entry, keeps `clean` away, and records the time of last use.
//! `NAME.write` is held by the one process that makes or changes it. The operating system drops
//! both when their holder dies, so there are no stale locks.

use std::{
    env,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use crate::progress::Step;

/// Names the layout of the cache and the format of every file in it.
const FORMAT: &str = "v1";

/// A directory of entries, named in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shelf {
    /// What came from kernel.org, Debian and conda-forge.
    Downloads,
    /// Unpacked tarballs and copies of directories, never changed once made.
    Sources,
    /// Work trees, which hold objects and are updated in place.
    Trees,
    /// Finished kernels.
    Kernels,
    /// Kernels with a deliberate bug. They are many, and must not push the others out.
    Mutants,
    /// Builds of out-of-tree modules.
    Modules,
    /// Builds of the guest program.
    Guests,
    /// Guests that have booted and done nothing yet.
    Snapshots,
    /// Whatever else is made from a tree: headers, tools, passed checks.
    Products,
}

impl Shelf {
    pub(crate) const ALL: [Self; 9] = [
        Self::Downloads,
        Self::Sources,
        Self::Trees,
        Self::Kernels,
        Self::Mutants,
        Self::Modules,
        Self::Guests,
        Self::Snapshots,
        Self::Products,
    ];
}

#[derive(Clone, Debug)]
pub(crate) struct Cache {
    root: PathBuf,
}

impl Cache {
    pub(crate) fn open() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let root = variable("PERFCLOCK_CACHE")
            .map(PathBuf::from)
            .or_else(|| variable("XDG_CACHE_HOME").map(|dir| Path::new(&dir).join("perfclock")))
            .or_else(|| env::home_dir().map(|dir| dir.join(".cache/perfclock")))
            .context("there is no home directory; set PERFCLOCK_CACHE")?
            .join(FORMAT);
        let root = fs::create_dir_all(&root)
            .and_then(|()| root.canonicalize())
            .with_context(|| {
                let root = root.display();
                format!("cannot create {root}; set PERFCLOCK_CACHE to a writable directory")
            })?;
        Ok(Self { root })
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    fn shelf(&self, shelf: Shelf) -> PathBuf {
        self.root.join(format!("{shelf:?}").to_lowercase())
    }

    pub(crate) fn free_bytes(&self) -> io::Result<u64> {
        let disk = nix::sys::statvfs::statvfs(&self.root)?;
        Ok(disk.blocks_available() * disk.fragment_size())
    }

    /// Adds the remedy to an error that a full disk caused.
    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let full = error.downcast_ref::<io::Error>().is_some_and(|error| {
            matches!(
                error.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            )
        });
        if !full {
            return error;
        }
        error.context(format!(
            "the disk that holds {} is full; run `perfclock-harness clean --all`, \
             or set PERFCLOCK_CACHE to a place with 3 GiB free",
            self.root.display()
        ))
    }

    /// Claims an entry, which may not exist yet, for as long as the result lives.
    pub(crate) fn entry(&self, shelf: Shelf, name: &str) -> Result<Entry> {
        let path = self.shelf(shelf).join(name);
        let claim = || loop {
            fs::create_dir_all(self.shelf(shelf))?;
            let file = lock_file(&path, "use")?;
            file.lock_shared()?;
            // `remove` may have unlinked the file while this process waited for it.
            if file.metadata()?.nlink() > 0 {
                file.set_modified(SystemTime::now())?;
                return io::Result::Ok(file);
            }
        };
        let claim = claim().with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Entry {
            path,
            _claim: claim,
        })
    }

    /// The shelf's entries with their times of last use, most recent first.
    pub(crate) fn list(&self, shelf: Shelf) -> Vec<(String, SystemTime)> {
        let files = fs::read_dir(self.shelf(shelf))
            .into_iter()
            .flatten()
            .flatten();
        let mut entries: Vec<_> = files
            .filter_map(|file| {
                let name = file.file_name().to_str()?.strip_suffix(".use")?.to_owned();
                Some((name, file.metadata().ok()?.modified().ok()?))
            })
            .collect();
        entries.sort_by_key(|&(_, used)| std::cmp::Reverse(used));
        entries
    }

    /// The directories that an entry may occupy: the finished one and the half-made one.
    pub(crate) fn directories(&self, shelf: Shelf, name: &str) -> [PathBuf; 2] {
        let path = self.shelf(shelf).join(name);
        [sibling(&path, "partial"), path]
    }

    /// Removes an entry unless it is in use, and says whether it did.
    pub(crate) fn remove(&self, shelf: Shelf, name: &str) -> io::Result<bool> {
        let path = self.shelf(shelf).join(name);
        let claim = lock_file(&path, "use")?;
        if !try_lock(&claim)? || claim.metadata()?.nlink() == 0 {
            return Ok(false);
        }
        discard(&path)?;
        remove_path(&sibling(&path, "write"))?;
        remove_path(&sibling(&path, "use"))?;
        Ok(true)
    }

    /// Removes all but the `kept` entries that were used last.
    pub(crate) fn trim(&self, shelf: Shelf, kept: usize) -> io::Result<()> {
        let mut old = self.list(shelf).into_iter().skip(kept);
        old.try_for_each(|(name, _)| self.remove(shelf, &name).map(drop))
    }

    /// Reads back what `remember` stored.
    ///
    /// A memo only ever saves time, so a failure to read or to write one is no error.
    pub(crate) fn recall<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        read_json(&self.memos().join(key))
    }

    pub(crate) fn remember(&self, key: &str, value: &impl Serialize) {
        let _ = fs::create_dir_all(self.memos());
        let _ = write_json(&self.memos().join(key), value);
    }

    pub(crate) fn memos(&self) -> PathBuf {
        self.root.join("memos")
    }
}

/// A place in the cache that `clean` leaves alone while this lives.
#[derive(Debug)]
pub(crate) struct Entry {
    path: PathBuf,
    _claim: File,
}

/// The right to write to one entry.
pub(crate) struct WriteLock(pub(super) File);

impl Entry {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn try_lock(&self) -> io::Result<Option<WriteLock>> {
        let file = lock_file(&self.path, "write")?;
        Ok(try_lock(&file)?.then_some(WriteLock(file)))
    }

    pub(crate) fn lock(&self) -> io::Result<WriteLock> {
        if let Some(lock) = self.try_lock()? {
            return Ok(lock);
        }
        let path = self.path.display();
        let _step = Step::start(format_args!(
            "Waiting for another run to finish with {path}"
        ));
        let file = lock_file(&self.path, "write")?;
        file.lock()?;
        Ok(WriteLock(file))
    }

    /// Has `fill` make the entry in an empty directory, unless it exists.
    pub(crate) fn ensure(&self, fill: impl FnOnce(&Path, &WriteLock) -> Result<()>) -> Result<()> {
        self.ensure_sound(Path::exists, fill)
    }

    /// Like `ensure`, but also replaces an entry that is not `sound`.
    pub(crate) fn ensure_sound(
        &self,
        sound: impl Fn(&Path) -> bool,
        fill: impl FnOnce(&Path, &WriteLock) -> Result<()>,
    ) -> Result<()> {
        if sound(&self.path) {
            return Ok(());
        }
        let lock = self.lock()?;
        if sound(&self.path) {
            return Ok(());
        }
        discard(&self.path)?;
        let partial = sibling(&self.path, "partial");
        fs::create_dir(&partial)?;
        if let Err(error) = fill(&partial, &lock) {
            let _ = remove_path(&partial);
            return Err(error);
        }
        Ok(fs::rename(&partial, &self.path)?)
    }
}

fn sibling(entry: &Path, suffix: &str) -> PathBuf {
    let mut path = entry.as_os_str().to_owned();
    path.push(format!(".{suffix}"));
    path.into()
}

fn lock_file(entry: &Path, suffix: &str) -> io::Result<File> {
    File::options()
        .create(true)
        .append(true)
        .open(sibling(entry, suffix))
}

fn try_lock(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Deletes an entry under its `.partial` name, so that half of one is never taken for whole.
fn discard(entry: &Path) -> io::Result<()> {
    let partial = sibling(entry, "partial");
    remove_path(&partial)?;
    if entry.exists() {
        fs::rename(entry, &partial)?;
    }
    remove_path(&partial)
}

/// Removes the file, link or directory at `path`, if there is one.
pub(crate) fn remove_path(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if is_absent(&error) => Ok(()),
        Err(error) => Err(error),
    }
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// Replaces the file in one step.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let file = tempfile::NamedTempFile::new_in(path.parent().context("no parent directory")?)?;
    fs::write(&file, serde_json::to_string_pretty(value)? + "\n")?;
    file.persist(path).map_err(|error| error.error)?;
    Ok(())
}

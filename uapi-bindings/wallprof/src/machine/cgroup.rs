//! The cgroups of version 2, by their paths from the root that this process sees.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;
use walkdir::{DirEntry, WalkDir};

/// Where they are mounted: beside those of version 1, or alone.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];

pub(crate) struct Cgroup {
    pub(crate) path: PathBuf,
    directory: PathBuf,
    open: File,
}

impl Cgroup {
    pub(crate) fn open(typed: &Path) -> Result<Self> {
        let mount = mount().context("no cgroups of version 2 are mounted at /sys/fs/cgroup")?;
        let path = from_the_root(typed);
        let directory = mount.join(path.strip_prefix("/")?);
        ensure!(
            directory.join("cgroup.threads").exists(),
            "{} is no cgroup; /proc/PID/cgroup says which one a process is in",
            directory.display()
        );
        let open = File::open(&directory);
        let open = open.with_context(|| format!("cannot open {}", directory.display()))?;
        Ok(Self {
            path,
            directory,
            open,
        })
    }

    /// The one that has taken its path, as when a service is restarted.
    pub(crate) fn successor(&self) -> Option<Self> {
        let is_another = self.directory.metadata().ok()?.ino() != self.open.metadata().ok()?.ino();
        is_another.then(|| Self::open(&self.path).ok())?
    }

    /// Those in it and below it.
    pub(crate) fn tids(&self) -> FxHashSet<u32> {
        let top = PathBuf::from(format!("/proc/self/fd/{}/", self.open.as_raw_fd()));
        let mut tids = FxHashSet::default();
        for directory in directories(&top) {
            let list = fs::read_to_string(directory.path().join("cgroup.threads"));
            let list = list.unwrap_or_default();
            tids.extend(list.lines().filter_map(|line| line.parse::<u32>().ok()));
        }
        // That stands for those of other PID namespaces.
        tids.remove(&0);
        tids
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.open.as_fd()
    }
}

fn directories(top: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let entries = WalkDir::new(top).into_iter();
    entries.filter_entry(|it| it.file_type().is_dir()).flatten()
}

/// The id and the path of each.
pub(crate) fn all() -> impl Iterator<Item = (u64, String)> {
    let describe = |directory: DirEntry| {
        let path = from_the_root(directory.path());
        Some((
            directory.metadata().ok()?.ino(),
            path.to_string_lossy().into(),
        ))
    };
    (mount().into_iter().flat_map(|it| directories(&it))).filter_map(describe)
}

/// Whether perf's events know these cgroups. They may be given to version 1 instead, and get here
/// only once some controller has been enabled.
pub(crate) fn are_known_to_perf() -> bool {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
    mount().is_some_and(|it| !read(&it.join("cgroup.subtree_control")).trim().is_empty())
        && !read("/proc/self/cgroup".as_ref()).contains("perf_event")
}

/// As `/proc` would give it. What was typed may begin with the mount or with the `0::` of
/// `/proc`, or lack its first slash.
pub(crate) fn from_the_root(typed: &Path) -> PathBuf {
    let typed = typed.strip_prefix("0::").unwrap_or(typed);
    let relative = MOUNTS
        .iter()
        .find_map(|mount| typed.strip_prefix(mount).ok());
    Path::new("/").join(relative.unwrap_or(typed))
}

pub(crate) fn mount() -> Option<PathBuf> {
    let mut mounts = MOUNTS.into_iter().map(PathBuf::from);
    mounts.find(|mount| mount.join("cgroup.controllers").exists())
}

pub(crate) fn of(pid: u32) -> Option<String> {
    let lines = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let lines = String::from_utf8_lossy(&lines);
    let path = lines.lines().find_map(|line| line.strip_prefix("0::"))?;
    Some(path.into())
}

pub(crate) fn holds(path: &Path, pid: u32) -> bool {
    of(pid).is_some_and(|own| Path::new(&own).starts_with(path))
}

/// For how many nanoseconds its quota has held its threads back. `None` if it has no quota.
pub(crate) fn throttled(mount: &Path, path: &str) -> Option<u64> {
    let directory = mount.join(path.trim_start_matches('/'));
    let read = |name| fs::read_to_string(directory.join(name)).ok();
    read("cpu.max").filter(|quota| !quota.starts_with("max"))?;
    let text = read("cpu.stat")?;
    let microseconds = text
        .lines()
        .find_map(|it| it.strip_prefix("throttled_usec "));
    Some(microseconds?.parse::<u64>().ok()? * 1000)
}

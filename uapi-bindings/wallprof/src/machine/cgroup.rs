//! The cgroups of version 2, by their paths from the root that this process sees.

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

pub(crate) struct Cgroup {
    directory: PathBuf,
    open: File,
}

impl Cgroup {
    /// The path may begin with the mount.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mount = mount().context("no cgroups of version 2 are mounted at /sys/fs/cgroup")?;
        let relative = path.strip_prefix(&mount).or(path.strip_prefix("/"));
        let directory = mount.join(relative.unwrap_or(path));
        ensure!(
            directory.join("cgroup.threads").exists(),
            "{} is no cgroup; /proc/PID/cgroup says which one a process is in",
            directory.display()
        );
        let open = File::open(&directory);
        let open = open.with_context(|| format!("cannot open {}", directory.display()))?;
        Ok(Self { directory, open })
    }

    /// Those in it and below it.
    pub(crate) fn tids(&self) -> FxHashSet<u32> {
        let (mut tids, mut directories) = (FxHashSet::default(), vec![self.directory.clone()]);
        while let Some(directory) = directories.pop() {
            let list = fs::read_to_string(directory.join("cgroup.threads")).unwrap_or_default();
            tids.extend(list.lines().filter_map(|line| line.parse::<u32>().ok()));
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            let below = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
            directories.extend(below.map(|it| it.path()));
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

/// Where they are mounted: alone, or beside those of version 1.
pub(crate) fn mount() -> Option<PathBuf> {
    let places = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let is_it = |place: &&Path| place.join("cgroup.controllers").exists();
    places.into_iter().find(is_it).map(PathBuf::from)
}

pub(crate) fn of(pid: u32) -> Option<String> {
    let lines = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let lines = String::from_utf8_lossy(&lines);
    let path = lines.lines().find_map(|line| line.strip_prefix("0::"))?;
    Some(path.into())
}

/// For how many nanoseconds its quota has held its threads back. `None` if it never had one.
pub(crate) fn throttled(mount: &Path, path: &str) -> Option<u64> {
    let file = mount.join(path.trim_start_matches('/')).join("cpu.stat");
    let text = fs::read_to_string(file).ok()?;
    let field = |key: &str| -> Option<u64> {
        let value = text.lines().find_map(|line| line.strip_prefix(key))?;
        value.parse().ok()
    };
    (field("nr_periods ")? > 0).then_some(field("throttled_usec ")? * 1000)
}

//! The cgroups of version 2, by their paths from the root that this process sees.

use std::fs;
use std::path::{Path, PathBuf};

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

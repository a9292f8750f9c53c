//! What `/proc` and `/sys` say about the machine that wallprof runs on.

pub(crate) mod cgroup;
mod kallsyms;
mod maps;
pub(crate) mod thread;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

pub(crate) use kallsyms::Kallsyms;
pub(crate) use maps::{Region, regions, vdso};

pub(crate) fn kernel_build_id() -> Option<Vec<u8>> {
    const BUILD_ID_NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
    let notes = fs::read("/sys/kernel/notes").ok()?;
    let mut places = notes.windows(BUILD_ID_NOTE.len() + 20);
    Some(
        places
            .find_map(|note| note.strip_prefix(BUILD_ID_NOTE))?
            .into(),
    )
}

/// A field of the `stat` file in a directory of `/proc`, by its number in proc(5), from 3 on.
pub(crate) fn stat(directory: &str, field: usize) -> Option<String> {
    let [value] = stats(directory, [field])?;
    Some(value)
}

/// Several, from one reading.
pub(crate) fn stats<const N: usize>(directory: &str, fields: [usize; N]) -> Option<[String; N]> {
    let stat = fs::read(format!("{directory}/stat")).ok()?;
    // The name comes before, and may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let value = |field: &usize| Some(after_name.split_whitespace().nth(field - 3)?.to_owned());
    Vec::from_iter(fields.iter().map_while(value))
        .try_into()
        .ok()
}

/// The parent of each process.
pub(crate) fn parents() -> BTreeMap<u32, u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(|pid| Some((pid, parent(pid)?))).collect()
}

pub(crate) fn parent(pid: u32) -> Option<u32> {
    stat(&format!("/proc/{pid}"), 4)?.parse().ok()
}

/// Whether our thread ids are those that tracepoints give.
pub(crate) fn is_in_first_pid_namespace() -> bool {
    is_in_namespace("pid", 0xefff_fffc)
}

/// The same for the paths of cgroups.
pub(crate) fn is_in_first_cgroup_namespace() -> bool {
    is_in_namespace("cgroup", 0xefff_fffb)
}

fn is_in_namespace(kind: &str, inode: u64) -> bool {
    fs::metadata(format!("/proc/self/ns/{kind}")).map_or(true, |it| it.ino() == inode)
}

/// Compares with an inode number from a mapping. overlayfs puts its layer in the upper bits.
pub(crate) fn has_inode(file: &File, inode: u64) -> bool {
    file.metadata()
        .is_ok_and(|file| file.ino() as u32 == inode as u32)
}

/// How many CPUs are `present` or `online`, whichever of them this process may run on.
pub(crate) fn cpus(which: &str) -> u32 {
    let list = fs::read_to_string(format!("/sys/devices/system/cpu/{which}")).unwrap_or_default();
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)? + 1)
    };
    list.trim().split(',').filter_map(count).sum::<u32>().max(1)
}

//! Finds the mounts through which the host's kernel is read and controlled, such as `/proc`.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use nix::sys::stat::makedev;

/// Whatever is mounted there. A container's `/dev` is a tmpfs.
const PLACES: [&str; 3] = ["/dev", "/proc", "/sys"];
const TYPES: &[&str] = &[
    "binfmt_misc",
    "bpf",
    "cgroup",
    "cgroup2",
    "configfs",
    "debugfs",
    "devpts",
    "devtmpfs",
    "efivarfs",
    "fusectl",
    "mqueue",
    "nfsd",
    "proc",
    "pstore",
    "resctrl",
    "rpc_pipefs",
    "securityfs",
    "selinuxfs",
    "sysfs",
    "tracefs",
];

pub(super) struct KernelMounts {
    /// Sorted, so that each comes just before those inside it.
    points: Vec<PathBuf>,
    devices: Vec<u64>,
}

impl KernelMounts {
    pub(super) fn find() -> io::Result<Self> {
        let table = fs::read("/proc/self/mountinfo")?;
        let mounts = table.split(|&byte| byte == b'\n').filter_map(parse);
        // One that another mount covers, or that we cannot reach, is out of a server's reach too.
        let (devices, mut points): (Vec<_>, Vec<_>) = mounts
            .filter(|(device, point)| point.metadata().is_ok_and(|found| found.dev() == *device))
            .unzip();
        points.extend(
            PLACES
                .map(PathBuf::from)
                .into_iter()
                .filter(|at| at.exists()),
        );
        points.sort();
        Ok(Self { points, devices })
    }

    /// Whether the file or directory at `path` is part of one.
    pub(super) fn have(&self, path: &Path) -> bool {
        let device = path.metadata().map(|found| found.dev());
        PLACES.iter().any(|place| path == Path::new(place))
            || device.is_ok_and(|device| self.devices.contains(&device))
    }

    /// The outermost ones in `dir`.
    pub(super) fn inside(&self, dir: &Path) -> Vec<&Path> {
        let points = self.points.iter().map(PathBuf::as_path);
        let mut inside: Vec<_> = points.filter(|point| point.starts_with(dir)).collect();
        inside.dedup_by(|inner, outer| inner.starts_with(outer));
        inside
    }
}

/// The device and mount point in a line of `mountinfo`, if its type is one of the kernel's.
fn parse(line: &[u8]) -> Option<(u64, PathBuf)> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let kind = fields.iter().skip_while(|&&field| field != b"-").nth(1)?;
    TYPES.iter().find(|name| name.as_bytes() == *kind)?;
    let (major, minor) = str::from_utf8(fields.get(2)?).ok()?.split_once(':')?;
    let device = makedev(major.parse().ok()?, minor.parse().ok()?);
    // Each backslash starts three octal digits.
    let mut parts = fields.get(4)?.split(|&byte| byte == b'\\');
    let mut point = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        point.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        point.extend(rest);
    }
    Some((device, OsString::from_vec(point).into()))
}

//! The guest's file systems: the kernel's own, and those of the host.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    io::Write,
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            fs::{chroot, symlink},
        },
    },
    path::Path,
};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use perfclock_protocol::{OVERLAY_PATH, Share};
use walkdir::WalkDir;

use super::system;

/// Type, mount point, mount options, and the config option if the guest cannot do without it.
/// `/tmp` stays on the root file system, where a mount would hide the files that the host added.
const KERNEL_MOUNTS: &[(&str, &str, &str, Option<&str>)] = &[
    ("proc", "/proc", "", Some("CONFIG_PROC_FS")),
    ("sysfs", "/sys", "", Some("CONFIG_SYSFS")),
    ("devtmpfs", "/dev", "", Some("CONFIG_DEVTMPFS")),
    ("devpts", "/dev/pts", "", None),
    ("tmpfs", "/dev/shm", "", None),
    // As systemd mounts it, which the kernel's selftests take for granted.
    ("cgroup2", "/sys/fs/cgroup", "nsdelegate", None),
    ("configfs", "/sys/kernel/config", "", None),
    ("debugfs", "/sys/kernel/debug", "", None),
    ("tracefs", "/sys/kernel/tracing", "", None),
];

const NINE_P: &str = "trans=virtio,version=9p2000.L,msize=512000";
const OVERLAY: &str = "lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work";

pub(super) fn mount_new(
    kind: &str,
    source: &str,
    at: &Path,
    flags: MsFlags,
    options: &str,
) -> Result<()> {
    fs::create_dir_all(at)?;
    Ok(mount(Some(source), at, Some(kind), flags, Some(options))?)
}

/// With the mounts below it.
pub(super) fn bind(from: &Path, to: &Path) -> nix::Result<()> {
    let (flags, none) = (MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>);
    mount(Some(from), to, none, flags, none)
}

fn move_mount(from: &str, to: &str) -> nix::Result<()> {
    mount(Some(from), to, None::<&str>, MsFlags::MS_MOVE, None::<&str>)
}

/// Makes the mount at `dir` the root, as `switch_root` would. It goes on top of the old root, or
/// the kernel would take this for a chroot and refuse user namespaces.
pub(super) fn switch_root(dir: &str) -> Result<()> {
    env::set_current_dir(dir)?;
    move_mount(".", "/")?;
    Ok(chroot(".")?)
}

/// `pivot_root` refuses the mount that the kernel starts on, but not a second one of its files.
pub(super) fn leave_first_mount() -> Result<()> {
    let any_dir = "/root";
    bind("/".as_ref(), any_dir.as_ref())?;
    switch_root(any_dir)
}

pub(super) fn mount_kernels() -> Result<()> {
    for &(kind, target, options, required) in KERNEL_MOUNTS {
        let mounted = mount_new(kind, kind, target.as_ref(), MsFlags::empty(), options);
        if let Some(option) = required {
            mounted
                .with_context(|| format!("cannot mount {target}: the kernel needs {option}=y"))?;
        }
    }
    Ok(())
}

pub(super) fn mount_shares(shares: &[Share]) -> Result<()> {
    for share in shares {
        let path = Path::new(OsStr::from_bytes(&share.path));
        let mounted = match share.is_root() {
            true => mount_share(share, "/host".as_ref()).and_then(|()| enter_hosts_root()),
            false => mount_share(share, path),
        };
        mounted.with_context(|| format!("cannot mount the host's {}", path.display()))?;
    }
    Ok(())
}

fn mount_share(share: &Share, at: &Path) -> Result<()> {
    let (flags, cache) = match share.live {
        true => (MsFlags::empty(), "mmap"),
        false => (MsFlags::MS_RDONLY, "loose"),
    };
    let (kind, options, needed) = match share.virtiofs {
        true => ("virtiofs", String::new(), "VIRTIO_FS"),
        false => ("9p", format!("{NINE_P},cache={cache}"), "9P_FS"),
    };
    mount_new(kind, &share.tag, at, flags, &options)
        .with_context(|| format!("does the kernel have CONFIG_{needed}?"))
}

/// Puts a layer of memory over `/host`, and makes that the root.
fn enter_hosts_root() -> Result<()> {
    let none = MsFlags::empty();
    mount_new("tmpfs", "tmpfs", "/changes".as_ref(), none, "")?;
    fs::create_dir("/changes/upper").and_then(|()| fs::create_dir("/changes/work"))?;
    // Not through the overlay, as the host's /boot may be closed to us.
    system::install_config("/changes/upper/boot".as_ref())?;
    mount_new("overlay", "overlay", "/next".as_ref(), none, OVERLAY)
        .context("does the kernel have CONFIG_OVERLAY_FS?")?;
    for dir in ["/proc", "/sys", "/dev"] {
        move_mount(dir, &format!("/next{dir}"))?;
    }
    let on_top = File::open(OVERLAY_PATH)?;
    switch_root("/next")?;
    // Only now do the host's links, such as /bin, lead where they should.
    let on_top = format!("/proc/self/fd/{}/", on_top.as_raw_fd());
    copy_into(on_top.as_ref(), "/".as_ref())?;
    // Of two entries with one name or id, the host's comes first and wins.
    let mut users = File::options()
        .append(true)
        .create(true)
        .open("/etc/passwd")?;
    Ok(writeln!(users, "user:*:1000:1000::/tmp:/bin/sh")?)
}

pub(super) fn copy_into(from: &Path, dir: &Path) -> Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let to = dir.join(entry.path().strip_prefix(from)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(&to)
        } else {
            let _ = fs::remove_file(&to);
            match entry.path().read_link() {
                Ok(target) => symlink(target, &to),
                Err(_) => fs::copy(entry.path(), &to).map(drop),
            }
        }
        .with_context(|| format!("cannot write {}", to.display()))?;
    }
    Ok(())
}

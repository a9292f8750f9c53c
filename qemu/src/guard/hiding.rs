//! Keeps the host's `/proc`, `/sys` and `/dev`, and mounts like them, out of what is served.
//!
//! A mount namespace covers them, where the harness may mount. Elsewhere Landlock refuses to read
//! their files. A user namespace would not do: in one, root's files belong to nobody, and `su`
//! in the guest stops working.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};
use nix::{
    libc,
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
};

use super::{Served, kernel_mounts::KernelMounts};

/// A server needs the real `/proc`, so it gets a second view of the root to serve. This directory
/// is on every host, and no server reads it.
const ROOT_VIEW: &str = "/proc/fs";
/// What the servers read as they start. None tells anything about the host's work.
const HARMLESS: [&str; 4] = [
    "/dev/null",
    "/dev/urandom",
    "/proc/sys/fs/nr_open",
    "/proc/sys/kernel/cap_last_cap",
];

/// Acts on the calling thread, and returns where it then finds each served directory.
pub(super) fn hide_kernel_mounts(served: &[Served], needed: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mounts = KernelMounts::find().context("cannot list the host's mounts")?;
    let mut dirs = Vec::new();
    for Served { dir, .. } in served {
        let cannot = || format!("cannot share {}", dir.display());
        let real = dir.canonicalize().with_context(cannot)?;
        ensure!(
            !mounts.have(&real),
            "{}: {} holds the host kernel's own files; copy what the guest needs elsewhere",
            cannot(),
            real.display()
        );
        dirs.push(real);
    }
    if dirs.iter().all(|dir| mounts.inside(dir).is_empty()) {
        return Ok(dirs);
    }
    let why = match cover(&dirs, &mounts) {
        Ok(paths) => return Ok(paths),
        Err(why) => why,
    };
    // Landlock's rules name files that exist, and would leave out what a guest creates.
    for (dir, _) in dirs.iter().zip(served).filter(|(_, how)| how.writable) {
        if let Some(point) = mounts.inside(dir).first() {
            bail!(
                "cannot share {} without a mount namespace ({why}) to hide the host kernel's \
                 files in {}; unmount it, share a directory without it, or run as root",
                dir.display(),
                point.display()
            );
        }
    }
    forbid_reading(&dirs, needed, &mounts).with_context(|| {
        format!(
            "cannot hide the host's /proc, /sys and /dev without a mount namespace ({why}) or \
             Landlock; run as root, turn Landlock on (Linux 5.19 or later), or use --add and --share"
        )
    })?;
    Ok(dirs)
}

fn cover(dirs: &[PathBuf], mounts: &KernelMounts) -> nix::Result<Vec<PathBuf>> {
    let (root, none) = (Path::new("/"), None::<&str>);
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(
        none,
        root,
        none,
        MsFlags::MS_REC | MsFlags::MS_PRIVATE,
        none,
    )?;
    let mut paths = Vec::new();
    for dir in dirs {
        let mut path = dir.clone();
        if dir == root {
            path = ROOT_VIEW.into();
            let flags = MsFlags::MS_REC | MsFlags::MS_BIND;
            mount(Some(root), &path, none, flags, none)?;
        }
        for point in mounts.inside(dir) {
            let point = path.join(point.strip_prefix(dir).unwrap_or(point));
            let tmpfs = Some("tmpfs");
            if point.is_dir() {
                mount(tmpfs, &point, tmpfs, MsFlags::MS_RDONLY, Some("mode=755"))?;
            } else {
                // A file may have several mounts on it, or have lost them for an earlier share.
                while mounts.have(&point) {
                    umount2(&point, MntFlags::MNT_DETACH)?;
                }
            }
        }
        paths.push(path);
    }
    Ok(paths)
}

/// Writing needs no rule, since what has such mounts in it is served read-only.
fn forbid_reading(dirs: &[PathBuf], needed: &[PathBuf], mounts: &KernelMounts) -> Result<()> {
    let root = Path::new("/");
    let mut allowed = Vec::new();
    // The server's own program and libraries are under the root.
    for dir in dirs.iter().map(PathBuf::as_path).filter(|&dir| dir != root) {
        list_around(dir, &mounts.inside(dir), &mut allowed);
    }
    list_around(root, &mounts.inside(root), &mut allowed);
    allowed.extend(HARMLESS.map(PathBuf::from));
    allowed.extend_from_slice(needed);

    // Any ruleset forbids moving a file to another directory, unless it says otherwise.
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::ReadFile | AccessFs::Refer)?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new(root)?, AccessFs::Refer))?;
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_PATH);
    for file in allowed.iter().filter_map(|path| options.open(path).ok()) {
        // What can take no rule, such as a namespace's file, stays forbidden.
        let _ = (&mut rules).add_rule(PathBeneath::new(file, AccessFs::ReadFile));
    }
    Ok(rules.restrict_self().map(drop)?)
}

/// Landlock can only allow, so this lists the largest parts of `path` with nothing `hidden` in them.
fn list_around(path: &Path, hidden: &[&Path], parts: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|point| point.starts_with(path)) {
        parts.push(path.into());
    } else if !hidden.contains(&path) {
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) {
                list_around(&entry.path(), hidden, parts);
            }
        }
    }
}

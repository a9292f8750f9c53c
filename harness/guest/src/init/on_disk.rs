//! Runs a command on a disk. A file system in memory keeps no negative dentries and has no page
//! cache to reclaim, and some selftests measure those.

use std::{
    env, fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result, ensure};
use nix::mount::MsFlags;

use super::{mounts, processes};

const NEXT_ROOT: &str = "/.disk";

pub(crate) fn main(device: &str, program: &str, arguments: &[String]) -> ExitCode {
    if let Err(error) = move_to(device) {
        eprintln!("cannot put the test on a disk: {error:#}");
        return ExitCode::from(processes::CANNOT_RUN);
    }
    let mut command = Command::new(program);
    let error = command.args(arguments).exec();
    ExitCode::from(processes::did_not_start(&command, &error))
}

/// Only the current directory is copied. All else stays where it is, and is mounted on the disk.
fn move_to(device: &str) -> Result<()> {
    // Few inodes, since their tables take time to write.
    let made = Command::new("mke2fs")
        .args(["-q", "-b", "4096", "-i", "65536", device])
        .output()
        .context("cannot run mke2fs")?;
    let complaint = String::from_utf8_lossy(&made.stderr);
    ensure!(made.status.success(), "{}", complaint.trim());
    let (root, here) = (Path::new(NEXT_ROOT), env::current_dir()?);
    mounts::mount_new("ext4", device, root, MsFlags::empty(), "")
        .context("does the kernel have CONFIG_EXT4_FS?")?;
    for entry in fs::read_dir("/")? {
        let entry = entry?;
        let (from, to) = (entry.path(), root.join(entry.file_name()));
        match entry.file_type()? {
            _ if from == root => continue,
            kind if kind.is_symlink() => {
                symlink(from.read_link()?, to)?;
                continue;
            }
            kind if kind.is_dir() => fs::create_dir_all(&to)?,
            _ => fs::write(&to, "")?,
        }
        mounts::bind(&from, &to).with_context(|| format!("cannot mount {}", from.display()))?;
    }
    let copy = root.join(".here");
    fs::create_dir(&copy)?;
    mounts::copy_into(&here, &copy)?;
    mounts::bind(&copy, &root.join(here.strip_prefix("/")?))?;
    mounts::switch_root(NEXT_ROOT)?;
    Ok(env::set_current_dir(here)?)
}

//! The flags that give the guest things of the host's.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use perfclock_qemu::Arch;

use crate::{
    payload::{self, Files},
    target::HostFiles,
};

/// Each takes one of the machine's slots.
const MAX_SHARES: usize = 16;
/// The guest's init keeps its own files there.
const INITS_DIRECTORIES: [&str; 2] = ["/bin", "/run"];

#[derive(clap::Args)]
#[command(next_help_heading = "Files and environment")]
pub(super) struct HostFileFlags {
    /// Copy a file, a directory or a program on PATH into the guest, with its libraries or interpreter
    #[arg(long, value_name = "PATH")]
    add: Vec<PathBuf>,

    /// Mount a directory at the same path in the guest, live and writable
    #[arg(long, value_name = "DIR")]
    share: Vec<PathBuf>,

    /// Use the host's file system as the guest's root. Writes stay in the guest's memory
    #[arg(long)]
    host_root: bool,

    /// Set a variable in the guest. Without a value it gets the host's
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
}

impl HostFileFlags {
    /// Refuses what it can now, before a kernel has been built for nothing.
    pub(super) fn resolve(self, arch: Arch) -> Result<HostFiles> {
        ensure!(
            !self.host_root || arch == Arch::HOST,
            "the host's programs do not run on {arch}; use --share or --add, not --host-root"
        );
        ensure!(
            self.share.len() <= MAX_SHARES,
            "a guest can have {MAX_SHARES} shares at most; share a directory above them"
        );
        for dir in &self.share {
            check_share(dir).with_context(|| format!("cannot share {}", dir.display()))?;
        }
        for path in &self.add {
            Files::locate(path).with_context(|| format!("cannot add {}", path.display()))?;
        }
        Ok(HostFiles {
            env: self
                .env
                .iter()
                .map(|setting| variable(setting))
                .collect::<Result<_>>()?,
            add: self.add,
            share: self.share,
            host_root: self.host_root,
        })
    }
}

fn check_share(dir: &Path) -> Result<()> {
    ensure!(
        dir.metadata()?.is_dir(),
        "it is not a directory; --add copies a file"
    );
    dir.read_dir()?;
    let dir = payload::absolute(dir)?;
    ensure!(
        dir.parent().is_some(),
        "--host-root gives the guest all of the host's files"
    );
    let is_inits = INITS_DIRECTORIES.iter().any(|own| dir == Path::new(own));
    ensure!(
        !is_inits && !Files::is_hidden(&dir),
        "the guest has its own /bin, /dev, /proc, /run and /sys"
    );
    Ok(())
}

fn variable(setting: &OsStr) -> Result<(OsString, OsString)> {
    let mut parts = setting
        .as_bytes()
        .splitn(2, |&byte| byte == b'=')
        .map(OsStr::from_bytes);
    let name = parts
        .next()
        .filter(|name| !name.is_empty())
        .context("--env takes NAME or NAME=VALUE")?;
    let value = parts.next().map(Into::into).or_else(|| env::var_os(name));
    let value = value.with_context(|| {
        format!(
            "--env {0}: it is not set here; give {0}=VALUE",
            name.display()
        )
    })?;
    Ok((name.into(), value))
}

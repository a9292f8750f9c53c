//! What goes into the guest: its program, a shell, the host's files, and the archive of them all.

mod files;
pub(crate) mod initramfs;
mod interpreter;
pub(crate) mod kits;
pub(crate) mod kselftest;
mod patched_tools;
pub(crate) mod program;
pub(crate) mod rust_target;

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
pub(crate) use files::{Files, absolute};
use perfclock_protocol::{BUSYBOX_PATH, PROGRAM_PATH};
use perfclock_qemu::Arch;

use crate::{
    host::{
        cache::{Cache, Shelf},
        debian, job,
    },
    progress,
};

/// What every guest has.
pub(crate) fn base(arch: Arch, with_shell: bool) -> Result<Files> {
    let mut base = Files::new(arch);
    let (program, entry) = program::build(arch)?;
    base.add_data(program, PROGRAM_PATH.into());
    base.claim(entry);
    match with_shell.then(|| busybox(arch, &mut base)) {
        Some(Ok(busybox)) => base.add_as(&busybox, BUSYBOX_PATH)?,
        Some(Err(error)) => progress::warn(format_args!("the guest has no shell: {error:#}")),
        None => {}
    }
    Ok(base)
}

fn busybox(arch: Arch, files: &mut Files) -> Result<PathBuf> {
    let variable = format!("PERFCLOCK_{}_BUSYBOX", arch.name().to_uppercase());
    match env::var_os(&variable) {
        Some(path) => Ok(path.into()),
        None if arch == Arch::HOST => {
            job::find("busybox").context("install busybox (Debian: busybox-static)")
        }
        None => fetch_busybox(arch, files)
            .with_context(|| format!("set {variable} to a static busybox for {arch}")),
    }
}

fn fetch_busybox(arch: Arch, files: &mut Files) -> Result<PathBuf> {
    let entry = Cache::open()?.entry(Shelf::Downloads, &format!("busybox-{arch}"))?;
    let program = entry.path().join("busybox");
    if !program.exists() {
        ensure!(debian::is_like_host(), "only apt can fetch one");
        let list = debian::foreign_source_list(arch);
        let package = debian::Package {
            wanted: "busybox-static",
            arch,
            source_list: list.as_deref(),
        };
        package.fetch_file(&["usr/bin/busybox", "bin/busybox"], &entry)?;
    }
    files.claim(entry);
    Ok(program)
}

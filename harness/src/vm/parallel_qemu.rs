//! A QEMU whose CPUs can run in parallel. Before version 10, one of them may go on running code
//! that the kernel has patched, and an innocent kernel dies with `Oops: int3`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use perfclock_qemu::{Arch, banner};

use crate::{
    host::{
        cache::{Cache, Entry, Shelf},
        debian::{self, Package},
    },
    progress,
    target::{AccelChoice, Machine},
};

const FIT_VERSION: u32 = 10;

/// One from Debian's backports. It uses the firmware and the libraries of the host's.
pub(crate) struct Backport {
    program: PathBuf,
    _entry: Entry,
}

/// The QEMU that boots a machine.
pub(crate) struct Chosen {
    given: Option<PathBuf>,
    backport: Option<Backport>,
}

impl Chosen {
    pub(crate) fn new(machine: &Machine, arch: Arch) -> Self {
        let is_needed = machine.accel == AccelChoice::Mttcg && machine.qemu.is_none();
        let warn = |error: &_| progress::warn_once(format!("{error:#}"));
        let backport = is_needed.then(|| obtain(arch).inspect_err(warn).ok().flatten());
        Self {
            given: machine.qemu.clone(),
            backport: backport.flatten(),
        }
    }

    /// `None` for the host's own.
    pub(crate) fn program(&self) -> Option<&Path> {
        let backport = self.backport.as_ref().map(|it| it.program.as_path());
        backport.or(self.given.as_deref())
    }
}

fn is_fit(arch: Arch, program: Option<&Path>) -> bool {
    let major = |banner: String| {
        banner
            .split_once("version ")?
            .1
            .split('.')
            .next()?
            .parse()
            .ok()
    };
    banner(arch, program).and_then(major) >= Some(FIT_VERSION)
}

/// `None` if the host's own will do.
pub(crate) fn obtain(arch: Arch) -> Result<Option<Backport>> {
    if is_fit(arch, None) {
        return Ok(None);
    }
    let backport = backport(arch);
    let lack =
        || format!("parallel CPUs need QEMU {FIT_VERSION} or later, and the host's is older");
    backport.map(Some).with_context(lack)
}

fn backport(arch: Arch) -> Result<Backport> {
    let codename = debian::codename().filter(|_| debian::is_host());
    let suite = codename.context("install a newer one")? + "-backports";
    let entry = Cache::open()?.entry(Shelf::Downloads, &format!("qemu-{arch}-{suite}"))?;
    let name = format!("qemu-system-{}", arch.gnu_name());
    let program = entry.path().join(&name);
    if !program.exists() {
        let package = Package {
            wanted: match arch {
                Arch::X86_64 => "qemu-system-x86",
                Arch::Arm64 => "qemu-system-arm",
            },
            arch: Arch::HOST,
            source_list: Some(&debian::source_list(&[suite])),
        };
        package.fetch_file(&[&format!("usr/bin/{name}")], &entry)?;
    }
    ensure!(
        is_fit(arch, Some(&program)),
        "the one in Debian's backports is no better"
    );
    Ok(Backport {
        program,
        _entry: entry,
    })
}

//! A rustc that can build the guest program for another architecture.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use perfclock_qemu::Arch;

use crate::{
    host::{
        cache::{Cache, Entry, Shelf},
        job,
    },
    progress::{self, Step},
};

/// A standard library works only with the very rustc that built it, so both come from conda-forge.
const CONDA_VERSION: &str = "1.94.0";

pub(super) fn triple(arch: Arch) -> String {
    format!("{}-unknown-linux-gnu", arch.gnu_name())
}

fn variable(arch: Arch) -> String {
    format!("PERFCLOCK_{}_RUSTC", arch.name().to_uppercase())
}

fn conda_entry(arch: Arch) -> Result<Entry> {
    Cache::open()?.entry(Shelf::Downloads, &format!("rust-{CONDA_VERSION}-{arch}"))
}

fn default_has(arch: Arch) -> bool {
    let mut rustc = Command::new("rustc");
    rustc.args(["--print", "target-libdir", "--target", &triple(arch)]);
    job::output(&mut rustc).is_ok_and(|dir| PathBuf::from(dir.trim_end()).is_dir())
}

/// The rustc to use in place of the default one, and the entry that may hold it.
pub(super) fn rustc(arch: Arch) -> Result<Option<(PathBuf, Entry)>> {
    let entry = conda_entry(arch)?;
    let installed = Some(entry.path().join("bin/rustc"));
    let installed = installed.filter(|rustc| rustc.exists() && !default_has(arch));
    let chosen = env::var_os(variable(arch)).map(PathBuf::from);
    Ok(chosen.or(installed).map(|rustc| (rustc, entry)))
}

/// Gets one with rustup, or else with micromamba, unless there is one.
pub(crate) fn install(arch: Arch) -> Result<()> {
    if arch == Arch::HOST || default_has(arch) || rustc(arch)?.is_some() {
        return Ok(());
    }
    let target = triple(arch);
    progress::line(format_args!("Running: rustup target add {target}"));
    if job::output(Command::new("rustup").args(["target", "add", &target])).is_ok() {
        return Ok(());
    }
    let installed = conda_entry(arch)?.ensure(|dir, lock| {
        let step = Step::start(format_args!(
            "Installing Rust {CONDA_VERSION} from conda-forge"
        ));
        let libraries = [Arch::HOST, arch].map(|arch| format!("rust-std-{}", triple(arch)));
        let packages = libraries.into_iter().chain(["rust".into()]);
        // micromamba wants to make the directory itself.
        std::fs::remove_dir(dir)?;
        let mut conda = Command::new("micromamba");
        conda.args("create --quiet --yes --channel conda-forge --no-deps --prefix".split(' '));
        conda.arg(dir);
        conda.args(packages.map(|name| format!("{name}={CONDA_VERSION}")));
        let conda = job::run(conda, lock, |_| ())?;
        ensure!(conda.succeeded, "{}", conda.output.trim());
        step.done();
        Ok(())
    });
    installed.with_context(|| {
        let variable = variable(arch);
        format!("Rust has no {target} target; install it, or set {variable} to a rustc that has")
    })
}

//! Builds the guest program from its carried source, and keeps the result by content.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use perfclock_protocol::{CheckInfo, LIST_ARGUMENT, read_message};
use perfclock_qemu::Arch;

use super::rust_target;
use crate::{
    host::{
        bundle::{self, Contents},
        cache::{Cache, Entry, Shelf},
        job,
    },
    progress::Step,
};

const PROGRAM: &str = "perfclock-guest";
const PROGRAMS_KEPT: usize = 32;

/// Static, so that it needs no libraries; at a fixed address and with frame pointers, so that
/// checks can recognise their own functions in a callchain.
const CONFIG: &str = r#"
[build]
rustflags = ["-Ctarget-feature=+crt-static", "-Crelocation-model=static", "-Cforce-frame-pointers=yes"]

[profile.guest]
inherits = "dev"
opt-level = 1
debug = false
debug-assertions = false
strip = "debuginfo"
"#;

/// The guest program for `arch`, which is built if need be, and the entry that holds it.
pub(super) fn build(arch: Arch) -> Result<(PathBuf, Entry)> {
    let is_source = |name: &str| !name.starts_with("kernel-patches/") && !name.ends_with(".config");
    let mut source = bundle::contents(is_source)?;
    source.insert("guest.toml".into(), CONFIG.into());
    let cache = Cache::open()?;
    let entry = cache.entry(
        Shelf::Guests,
        &format!("{arch}-{}", bundle::digest(&source)),
    )?;
    let built = entry.ensure(|dir, _| {
        let step = Step::start(format_args!("Building the guest program for {arch}"));
        let work = cache.entry(Shelf::Trees, &format!("guest-{arch}"))?;
        compile(arch, &as_workspace(source)?, &work, dir)?;
        step.done();
        Ok(cache.trim(Shelf::Guests, PROGRAMS_KEPT)?)
    });
    built.map_err(|error| cache.explain(error))?;
    Ok((entry.path().join(PROGRAM), entry))
}

/// Every check, by name. The host's build of the guest program knows those of all architectures.
pub(crate) fn catalogue() -> Result<Vec<CheckInfo>> {
    let (program, _entry) = build(Arch::HOST)?;
    let output = Command::new(&program).arg(LIST_ARGUMENT).output();
    let mut checks: Vec<CheckInfo> = output
        .and_then(|output| read_message(&output.stdout[..]))
        .with_context(|| format!("cannot list the checks in {}", program.display()))?;
    checks.sort_by(|a, b| a.name.cmp(&b.name));
    for pair in checks.windows(2) {
        ensure!(
            pair[0].name != pair[1].name,
            "two checks are named {}",
            pair[0].name
        );
    }
    Ok(checks)
}

/// `Cargo.lock` holds only for the whole workspace, so every manifest is carried. This stands in
/// for the files that they refer to and that are not.
fn as_workspace(mut source: Contents) -> Result<Contents> {
    let mut libraries = Vec::new();
    for (name, bytes) in &mut source {
        let Some(dir) = name.strip_suffix("Cargo.toml") else {
            continue;
        };
        let mut manifest: toml::Table =
            toml::from_slice(bytes).with_context(|| format!("cannot parse {name}"))?;
        manifest.retain(|key, _| !["bench", "example", "test", "profile"].contains(&key));
        *bytes = manifest.to_string().into();
        libraries.extend(manifest.get("package").map(|_| format!("{dir}src/lib.rs")));
    }
    for library in libraries {
        source.entry(library).or_default();
    }
    Ok(source)
}

/// Builds in `work`, and copies the program to `dir`.
fn compile(arch: Arch, source: &Contents, work: &Entry, dir: &Path) -> Result<()> {
    job::find("cargo").context("cannot run cargo, which builds the guest program; install Rust")?;
    let (lock, work) = (work.lock()?, work.path());
    // Cargo trusts time stamps. In the mirror they follow the contents.
    bundle::mirror(source, &work.join("source"))?;
    let target = rust_target::triple(arch);
    let mut cargo = Command::new("cargo");
    cargo
        .current_dir(work.join("source"))
        .args(["build", "--quiet", "--locked", "--target-dir=../target"])
        .args(["--config=guest.toml", "--profile=guest"])
        .args(["--package", PROGRAM, "--target", &target])
        .env_remove("RUSTC_BOOTSTRAP")
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS");
    let mut rustc = None;
    if arch != Arch::HOST {
        let gcc = format!("{}-linux-gnu-gcc", arch.gnu_name());
        cargo.arg(format!("--config=target.{target}.linker='{gcc}'"));
        rustc = rust_target::rustc(arch)?;
    }
    cargo.envs(rustc.as_ref().map(|(program, _)| ("RUSTC", program)));
    let cargo = job::run(cargo, &lock, |_| ())?;
    let said = cargo.output.trim_end();
    ensure!(
        cargo.succeeded,
        "cannot build the guest program for {target}:\n{said}"
    );
    let built = work.join(format!("target/{target}/guest/{PROGRAM}"));
    Ok(fs::copy(built, dir.join(PROGRAM)).map(drop)?)
}

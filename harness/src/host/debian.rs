//! Fetching one Debian package without root, and with package lists of its own.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{cache::WriteLock, job};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const SECURITY_ARCHIVE: &str = "http://deb.debian.org/debian-security";

fn os_release(key: &str) -> Option<String> {
    let text = fs::read_to_string("/etc/os-release").ok()?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
    Some(value.trim_matches('"').to_owned())
}

pub(crate) fn is_host() -> bool {
    os_release("ID").is_some_and(|id| id == "debian")
}

/// The host's own mirror of the archive that holds `suite`.
fn mirror(suite: &str) -> Option<String> {
    let ask = |filters: &[&str]| {
        let mut apt = Command::new("apt-get");
        apt.args(["indextargets", "--format", "$(REPO_URI)"]);
        Some(
            job::output(apt.args(filters))
                .ok()?
                .lines()
                .next()?
                .to_owned(),
        )
    };
    let (label, suffix) = match suite.ends_with("-security") {
        true => ("Label: Debian-Security", "-security"),
        false => ("Label: Debian", ""),
    };
    // A host that has never run `apt-get update` knows no labels.
    ask(&[label]).or_else(|| {
        let release = format!("Release: {}{suffix}", os_release("VERSION_CODENAME")?);
        is_host().then(|| ask(&["--no-release-info", &release, "Component: main"]))?
    })
}

/// Lines for a `sources.list`. There are none on another distribution.
pub(crate) fn source_list(suites: &[String]) -> String {
    let line = |suite: &str| {
        // debootstrap leaves the security archive out, and only that has the newest kernels.
        let security = || mirror(suite.strip_suffix("-security")?).map(|_| SECURITY_ARCHIVE.into());
        let mirror = mirror(suite).or_else(security)?;
        Some(format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"))
    };
    suites.iter().map(String::as_str).filter_map(line).collect()
}

/// Unpacks the package that apt takes `wanted` to mean below the new directory `scratch`, and
/// returns the root of its files.
pub(crate) fn unpack(
    wanted: &str,
    source_list: &str,
    scratch: &Path,
    lock: &WriteLock,
) -> Result<PathBuf> {
    fs::create_dir_all(scratch.join("lists/partial"))?;
    fs::write(scratch.join("sources.list"), source_list)?;
    let run = |mut command: Command| {
        let program = command.get_program().display().to_string();
        command.current_dir(scratch);
        let job = job::run(command, lock, |_| ())?;
        ensure!(job.succeeded, "{program} failed: {}", job.output.trim());
        Ok(())
    };
    let apt = |args: &[&str]| {
        let mut apt = Command::new("apt-get");
        for (option, name) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "none"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "none"),
            ("Dir::Cache", "."),
        ] {
            let mut setting = OsString::from(format!("--option={option}="));
            setting.push(scratch.join(name));
            apt.arg(setting);
        }
        // A suite that did not load would let an older release pass for the newest.
        apt.args(["-qq", "--option=APT::Update::Error-Mode=any"])
            .args(args);
        run(apt)
    };
    apt(&["update"])?;
    apt(&["download", wanted])?;
    let mut files = fs::read_dir(scratch)?.flatten().map(|file| file.path());
    let package = files.find(|file| file.extension() == Some("deb".as_ref()));
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.arg("--extract")
        .arg(package.context("apt-get fetched no package")?)
        .arg("files");
    run(dpkg)?;
    Ok(scratch.join("files"))
}

//! Fetching one Debian package without root, and with package lists of its own.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use perfclock_qemu::Arch;

use super::{
    cache::{Entry, WriteLock},
    job,
};
use crate::progress::Step;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const UBUNTU_KEYRING: &str = "/usr/share/keyrings/ubuntu-archive-keyring.gpg";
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

pub(crate) fn is_like_host() -> bool {
    is_host() || os_release("ID_LIKE").is_some_and(|ids| ids.contains("debian"))
}

pub(crate) fn codename() -> Option<String> {
    os_release("VERSION_CODENAME")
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
        let release = format!("Release: {}{suffix}", codename()?);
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

/// The `sources.list` that has the host's release for another architecture. `None` stands for the
/// host's own.
pub(crate) fn foreign_source_list(arch: Arch) -> Option<String> {
    match os_release("UBUNTU_CODENAME") {
        Some(codename) => Some(ubuntu_source_list(&codename, arch)),
        None if is_host() => Some(source_list(&[codename()?])),
        None => None,
    }
}

/// Ubuntu has one archive for x86, and one for all the rest.
fn ubuntu_source_list(codename: &str, arch: Arch) -> String {
    let archive = match arch {
        Arch::X86_64 => "http://archive.ubuntu.com/ubuntu",
        Arch::Arm64 => "http://ports.ubuntu.com/ubuntu-ports",
    };
    format!("deb [signed-by={UBUNTU_KEYRING}] {archive} {codename} main\n")
}

/// One package, and where to look for it.
pub(crate) struct Package<'a> {
    /// Its name, perhaps with a version, as apt takes it.
    pub wanted: &'a str,
    pub arch: Arch,
    /// In place of the host's own.
    pub source_list: Option<&'a str>,
}

impl Package<'_> {
    /// Makes `entry` hold one of the package's files, under its own name, unless the entry exists.
    /// It is the first of `paths` that the package has.
    pub(crate) fn fetch_file(&self, paths: &[&str], entry: &Entry) -> Result<()> {
        let wanted = self.wanted;
        let fetched = entry.ensure(|dir, lock| {
            let step = Step::start(format_args!("Fetching the package {wanted}"));
            let scratch = dir.join("apt");
            let files = self.unpack(&scratch, lock)?;
            let mut paths = paths.iter().map(|path| files.join(path));
            let file = (paths.find(|path| path.is_file())).context("it lacks the file")?;
            fs::rename(&file, dir.join(file.file_name().unwrap_or_default()))?;
            fs::remove_dir_all(scratch)?;
            step.done();
            Ok(())
        });
        fetched.with_context(|| format!("cannot fetch the package {wanted}"))
    }

    /// Works in the new directory `scratch`, and returns the root of the package's files.
    fn unpack(&self, scratch: &Path, lock: &WriteLock) -> Result<PathBuf> {
        fs::create_dir_all(scratch.join("lists/partial"))?;
        let mut places = vec![
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "none"),
            ("Dir::Cache", "."),
        ];
        if let Some(list) = self.source_list {
            fs::write(scratch.join("sources.list"), list)?;
            places.push(("Dir::Etc::SourceList", "sources.list"));
            places.push(("Dir::Etc::SourceParts", "none"));
        }
        let run = |mut command: Command| {
            let program = command.get_program().display().to_string();
            command.current_dir(scratch);
            let job = job::run(command, lock, |_| ())?;
            ensure!(job.succeeded, "{program} failed: {}", job.output.trim());
            Ok(())
        };
        let arch = match self.arch {
            Arch::X86_64 => "amd64",
            Arch::Arm64 => "arm64",
        };
        let apt = |args: &[&str]| {
            let mut apt = Command::new("apt-get");
            for (option, name) in &places {
                let mut setting = OsString::from(format!("--option={option}="));
                setting.push(scratch.join(name));
                apt.arg(setting);
            }
            apt.args(
                ["Architecture", "Architectures"].map(|it| format!("--option=APT::{it}={arch}")),
            );
            // A suite that did not load would let an older release pass for the newest.
            apt.args(["-qq", "--option=APT::Update::Error-Mode=any"])
                .args(args);
            run(apt)
        };
        apt(&["update"])?;
        apt(&["download", self.wanted])?;
        let mut files = fs::read_dir(scratch)?.flatten().map(|file| file.path());
        let package = files.find(|file| file.extension() == Some("deb".as_ref()));
        let mut dpkg = Command::new("dpkg-deb");
        dpkg.arg("--extract")
            .arg(package.context("apt-get fetched no package")?)
            .arg("files");
        run(dpkg)?;
        Ok(scratch.join("files"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ubuntus_archive_is_that_of_the_guests_architecture() {
        let list = |arch| ubuntu_source_list("noble", arch);
        assert!(list(Arch::X86_64).contains("archive.ubuntu.com/ubuntu noble main"));
        assert!(list(Arch::Arm64).contains("ports.ubuntu.com/ubuntu-ports noble main"));
    }
}

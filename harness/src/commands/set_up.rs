//! For the scripts: which groups of `host-tools.txt` a command needs, and installing them.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use perfclock_qemu::{Arch, probe_kvm};
use serde::Serialize;

use crate::{
    exit::Exit,
    host::{
        debian, job,
        tools::{self, Tool},
    },
    kbuild::source::{packaged, release_to_download},
    payload::rust_target,
    progress,
    target::Build,
    target_table::TargetTable,
    vm::parallel_qemu,
};

/// To get the source and compile it.
pub(crate) fn to_build(build: &Build) -> Result<Vec<String>> {
    let may_download = match &build.source {
        _ if build.image.is_some() => false,
        Some(given) => release_to_download(given).is_some(),
        None => {
            packaged::installed(TargetTable::load()?.source(build.packaged.as_deref())?)?.is_none()
        }
    };
    let mut groups = vec![
        "rust".into(),
        "base".into(),
        format!("cross-{}", build.arch),
    ];
    groups.extend(may_download.then(|| "download".into()));
    groups.extend(build.llvm.then(|| "llvm".into()));
    Ok(groups)
}

pub(crate) fn to_boot(build: &Build) -> Result<Vec<String>> {
    let mut groups = to_build(build)?;
    groups.extend([
        "modules".into(),
        "perf".into(),
        format!("run-{}", build.arch),
    ]);
    Ok(groups)
}

fn tools_of(groups: &[String]) -> Vec<Tool> {
    // Elsewhere perf is a wrapper or absent, and its checks are skipped.
    let is_wanted = |tool: &Tool| {
        groups.iter().any(|group| group == tool.group)
            && (tool.group != "perf" || debian::is_host())
    };
    tools::all().into_iter().filter(is_wanted).collect()
}

fn guests(groups: &[String]) -> impl Iterator<Item = Arch> {
    (groups.iter()).filter_map(|group| group.strip_prefix("run-")?.parse().ok())
}

/// Installs what the host lacks of these groups, and says so first.
pub(crate) fn install(groups: &[String]) -> Result<()> {
    let mut missing = tools_of(groups);
    missing.retain(|tool| tool.find().is_none());
    if !missing.is_empty() {
        install_packages(&missing).with_context(|| tools::remedy(&missing))?;
    }
    guests(groups).try_for_each(rust_target::install)
}

fn install_packages(missing: &[Tool]) -> Result<()> {
    ensure!(
        debian::is_like_host(),
        "this distribution has other packages"
    );
    let packages = tools::packages(missing);
    let apt = |args: &[&str]| {
        let sudo = (!geteuid().is_root()).then_some("sudo");
        let mut apt = Command::new(sudo.unwrap_or("env"));
        apt.args(["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        apt.arg("--option=DPkg::Lock::Timeout=300").args(args);
        apt.stdin(Stdio::null());
        apt
    };
    let run = |mut apt: Command| {
        let status = apt.stdout(io::stderr()).status();
        let status = status.map_err(|error| job::not_started(apt.get_program(), error))?;
        ensure!(status.success(), "apt-get failed");
        Ok(())
    };
    progress::line(format_args!(
        "Installing with apt-get: {}",
        packages.join(" ")
    ));
    // One source that does not answer need not be the one with these packages.
    run(apt(&["update"])).unwrap_or_else(|error| progress::warn(format_args!("{error:#}")));
    let install = [
        &["install", "--yes", "--no-install-recommends"],
        &packages[..],
    ]
    .concat();
    let plan = job::output(apt(&install).arg("--simulate")).unwrap_or_default();
    for package in plan.lines().filter_map(|line| line.strip_prefix("Remv ")) {
        progress::line(format_args!(
            "That replaces a conflicting package: {package}"
        ));
    }
    run(apt(&install))
}

/// What a verdict can depend on besides the project's files.
#[derive(Serialize)]
struct Host {
    /// By group, text that changes when one of its tools does.
    tools: BTreeMap<&'static str, String>,
    /// The `--accel` under which the guest's CPUs run in parallel, or why there is none.
    parallel: Option<Result<&'static str, String>>,
    kvm: bool,
}

/// For `scripts/test`: installs the groups, and describes the host as JSON. The group `parallel`
/// is for a guest whose CPUs run at the same time.
pub(crate) fn run(groups: &[String]) -> Result<Exit> {
    install(groups)?;
    let mut tools = BTreeMap::<_, String>::new();
    for tool in tools_of(groups) {
        let file = tool
            .find()
            .with_context(|| tools::remedy(&[tool]))?
            .metadata()?;
        *tools.entry(tool.group).or_default() += &format!("{}:{} ", file.size(), file.mtime());
    }
    let kvm = probe_kvm(Arch::HOST).is_ok();
    let parallel = groups.iter().any(|it| it == "parallel").then(|| match kvm {
        true => Ok("kvm"),
        false => (parallel_qemu::obtain(Arch::HOST).map(|_| "mttcg")).map_err(|e| format!("{e:#}")),
    });
    let host = Host {
        tools,
        parallel,
        kvm,
    };
    writeln!(io::stdout(), "{}", serde_json::to_string(&host)?)?;
    Ok(Exit::PASSED)
}

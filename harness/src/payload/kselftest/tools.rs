//! The programs of a distribution that selftests' scripts take for granted.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::Result;
use perfclock_qemu::Arch;
use regex_lite::Regex;

use crate::{host::job, payload::Files, text::regex};

/// By Debian's package: those that busybox lacks, or has in name only.
const NEEDED: [(&str, &str); 15] = [
    ("iproute2", "ip tc ss bridge nstat devlink"),
    ("iputils-ping", "ping ping6"),
    ("iputils-arping", "arping"),
    ("traceroute", "traceroute traceroute6"),
    ("ethtool", "ethtool"),
    (
        "iptables",
        "iptables ip6tables iptables-save ip6tables-save",
    ),
    ("nftables", "nft"),
    ("conntrack", "conntrack"),
    ("tcpdump", "tcpdump"),
    ("socat", "socat"),
    ("netcat-openbsd", "nc"),
    ("netsniff-ng", "mausezahn"),
    ("iperf3", "iperf3"),
    ("jq", "jq"),
    ("procps", "pgrep pkill"),
];
/// Those for which busybox will often do.
const BETTER: &str = "awk cut date dd diff getconf grep head lscpu mktemp modinfo modprobe mount \
    ps sed sort stat sysctl tail taskset tr umount unshare";
/// What they read as they run. `*` stands for the architecture.
const DATA: [(&str, &str); 5] = [
    ("ip", "/etc/iproute2"),
    ("ip", "/usr/share/iproute2"),
    ("ip", "/etc/protocols"),
    ("iptables", "/usr/lib/*-linux-gnu/xtables"),
    ("iptables", "/usr/lib64/xtables"),
];
/// How a script asks whether a program is there.
const PROBES: [&str; 4] = ["command -v", "which ", "require_", "type "];
/// Busybox's may be in another of these directories.
static BY_PATH: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?:^|[^\w./}])((?:/usr)?/s?bin/[\w.-]+)"));

fn code(script: &str) -> impl Iterator<Item = &str> {
    (script.lines()).filter(|line| !line.trim_start().starts_with('#'))
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))
}

/// Ordinary users seldom have `sbin` on `PATH`.
fn find(name: &str, arch: Arch) -> Option<PathBuf> {
    let in_sbin = || Some(Path::new("/sbin").join(name)).filter(|it| job::is_executable(it));
    (job::find(name).or_else(in_sbin)).filter(|_| arch == Arch::HOST)
}

/// Adds those of the host's that the scripts name.
pub(super) fn add(files: &mut Files, scripts: &[String], arch: Arch) -> Result<()> {
    let named = BTreeSet::from_iter(scripts.iter().flat_map(|it| code(it)).flat_map(words));
    let lists = NEEDED.iter().map(|(_, names)| *names).chain([BETTER]);
    let wanted = (lists.flat_map(str::split_whitespace)).filter(|name| named.contains(name));
    let found = Vec::from_iter(wanted.filter_map(|name| Some((name, find(name, arch)?))));
    for (name, program) in &found {
        files.add_program(program, Some(name))?;
        for (_, path) in DATA.iter().filter(|(user, _)| user == name) {
            let path = PathBuf::from(path.replace('*', arch.gnu_name()));
            if path.exists() {
                files.add(&path)?;
            }
        }
    }
    let lines = scripts.iter().flat_map(|it| code(it));
    let paths = lines.flat_map(|line| BY_PATH.captures_iter(line).filter_map(|it| it.get(1)));
    for path in BTreeSet::from_iter(paths.map(|it| Path::new(it.as_str()))) {
        if arch == Arch::HOST && job::is_executable(path) {
            files.add(path)?;
        }
    }
    // Busybox's would prefer its own to all of these.
    if !found.is_empty() {
        files.add_as("/bin/sh".as_ref(), "/bin/sh")?;
    }
    Ok(())
}

/// Names those that the guest cannot have, and that the script uses without asking.
pub(super) fn lacking(script: &str, arch: Arch) -> Option<String> {
    let (probing, using): (Vec<_>, Vec<_>) =
        code(script).partition(|line| PROBES.iter().any(|probe| line.contains(probe)));
    let has = |lines: &[&str], name| lines.iter().any(|line| words(line).any(|it| it == name));
    let (mut names, mut packages) = (Vec::new(), Vec::new());
    for (package, all) in NEEDED {
        for name in all.split(' ') {
            if has(&using, name) && !has(&probing, name) && find(name, arch).is_none() {
                names.push(name);
                packages.push(package);
            }
        }
    }
    packages.dedup();
    let remedy = match arch == Arch::HOST {
        true => format!("on Debian: sudo apt-get install {}", packages.join(" ")),
        false => format!("the host's programs cannot run on {arch}"),
    };
    let lacks = format!(
        "it uses {}, which the guest lacks; {remedy}",
        names.join(", ")
    );
    (!names.is_empty()).then_some(lacks)
}

/// How the guest gets a program that a shell has not found.
pub(super) fn remedy(name: &str) -> String {
    match (NEEDED.iter()).find(|(_, all)| all.split(' ').any(|it| it == name)) {
        Some((package, _)) => format!("on Debian: sudo apt-get install {package}"),
        None => "--add or --host-root brings in the host's".into(),
    }
}

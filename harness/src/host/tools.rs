//! `host-tools.txt`: what the host needs, and whether it has it.

use std::{path::PathBuf, process::Command};

use perfclock_qemu::Arch;

use super::job;

#[derive(Clone, Copy)]
pub(crate) struct Tool {
    pub group: &'static str,
    pub probe: &'static str,
    pub debian: &'static str,
    fedora: Option<&'static str>,
}

/// In the file's order. The host's own compiler is its cross compiler.
pub(crate) fn all() -> Vec<Tool> {
    let lines = include_str!("../../host-tools.txt").lines();
    let tools = lines.filter(|line| !line.starts_with('#')).map(|line| {
        let mut words = line.split_whitespace();
        Some(Tool {
            group: words.next()?,
            probe: words.next()?,
            debian: words.next()?,
            fedora: words.next(),
        })
    });
    let native = format!("cross-{}", Arch::HOST);
    tools.flatten().filter(|it| it.group != native).collect()
}

impl Tool {
    pub(crate) fn find(&self) -> Option<PathBuf> {
        let gcc = |args: &[&str]| job::output(Command::new("gcc").args(args)).ok();
        let probe = self.probe;
        let path = if let Some(header) = probe.strip_prefix('<') {
            let header = header.trim_end_matches('>');
            let read = gcc(&["-M", "-include", header, "-xc", "/dev/null"])?;
            (read.split_whitespace().find(|it| it.ends_with(header))?).into()
        } else if probe.starts_with('/') {
            glob::glob(probe).ok()?.next()?.ok()?
        } else if probe.ends_with(".a") {
            // Of a file that it does not find, gcc prints the bare name.
            (gcc(&[&format!("-print-file-name={probe}")])?.trim_end()).into()
        } else {
            return job::find(probe);
        };
        Some(path).filter(|path: &PathBuf| path.is_absolute())
    }
}

/// Debian's packages for these tools, each once.
pub(crate) fn packages(tools: &[Tool]) -> Vec<&'static str> {
    let mut packages: Vec<_> = tools.iter().map(|tool| tool.debian).collect();
    packages.dedup();
    packages
}

/// Says what is missing, and how to get it.
pub(crate) fn remedy(missing: &[Tool]) -> String {
    let probes: Vec<_> = missing.iter().map(|tool| tool.probe).collect();
    let (probes, packages) = (probes.join(" "), packages(missing).join(" "));
    let fedora = missing.iter().filter_map(|tool| {
        let (probe, package) = (tool.probe, tool.fedora?);
        Some(format!("; on Fedora, {probe} is in {package}"))
    });
    let fedora = String::from_iter(fedora);
    format!("missing {probes}; on Debian: sudo apt-get install {packages}{fedora}")
}

//! The flags that choose the guest's machine.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use regex_lite::Regex;

use super::values::{Choice, one_of, parse_size};
use crate::{
    target::{AccelChoice, Disk, Forward, HostFiles, Machine, ReportRules},
    target_table::Row,
    vm::disks,
};

/// The most that the kernel's config allows.
const MAX_CPUS: i64 = 8;
const MAX_DISKS: usize = 8;

#[rustfmt::skip]
const ACCELERATORS: [Choice<AccelChoice>; 4] = [
    ("auto", "KVM where it works, else TCG", AccelChoice::Auto),
    ("kvm", "KVM, or fail", AccelChoice::Kvm),
    ("tcg", "Emulation, with the guest's CPUs taking turns", AccelChoice::Tcg),
    ("mttcg", "Emulation with CPUs in parallel: finds more races, but QEMU can crash the guest", AccelChoice::Mttcg),
];

#[derive(clap::Args)]
#[command(next_help_heading = "Machine")]
pub(super) struct MachineFlags {
    /// CPUs in the guest [default: 2, or 1 with --icount]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_CPUS))]
    cpus: Option<u32>,

    /// Memory in the guest [default: 1024]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(128..=1 << 20))]
    memory: Option<u32>,

    /// Divide the guest's CPUs and memory among so many NUMA nodes
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_CPUS))]
    pub numa: u32,

    /// Add a disk: an empty one of a size such as 512M, or a raw image whose writes are kept. The
    /// first is /dev/vda
    #[arg(long, value_name = "SIZE|FILE")]
    disk: Vec<PathBuf>,

    /// Let the command reboot so many times. It starts again in each boot, which PERFCLOCK_BOOT counts
    #[arg(long, value_name = "N", default_value_t = 0)]
    reboots: u32,

    /// Make a TCP port of the guest's loopback one of the host's. A HOST_PORT of 0 picks a free one
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_parser = parse_forward)]
    forward: Vec<Forward>,

    /// Let the guest reach whatever the host can, and the host's loopback as 10.0.2.2
    #[arg(long)]
    network: bool,

    /// Virtual time: 1 ns per instruction. One seed then gives one run, whatever the host's load
    #[arg(long)]
    icount: bool,

    /// Boot each guest, instead of restoring one that was saved after its boot
    #[arg(long)]
    cold_boot: bool,

    /// How to run the guest's code
    #[arg(long, value_parser = one_of(ACCELERATORS), default_value = "auto", ignore_case = true)]
    accel: AccelChoice,

    /// Deadline for the command, or for each check. Time that a busy host withholds is not counted
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,

    /// Add to the kernel's command line
    #[arg(long, value_name = "WORDS")]
    append: Vec<String>,

    /// Use this QEMU
    #[arg(long, value_name = "PROGRAM")]
    qemu: Option<PathBuf>,

    /// Add an argument to QEMU's command line; repeat it for each word
    #[arg(long, value_name = "WORD", allow_hyphen_values = true)]
    qemu_arg: Vec<OsString>,

    /// List, and do not fail for, a kernel report whose first line matches this regular expression
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern)]
    accept_report: Vec<Regex>,

    /// Take a line of the kernel's that matches this regular expression for a report
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern)]
    report_pattern: Vec<Regex>,

    /// Wait for gdb before booting, and keep no deadlines. With --icount, first record the run, so
    /// that gdb can go backwards
    #[arg(long)]
    gdb: bool,

    /// Copy the guest's console to standard error
    #[arg(long)]
    console: bool,

    /// Print QEMU's command line
    #[arg(long)]
    print_qemu: bool,
}

impl MachineFlags {
    /// The flags add to the row's lists, and replace its single values.
    pub(super) fn resolve(self, row: &Row, host_files: HostFiles) -> Result<Machine> {
        Ok(Machine {
            host_files,
            report_rules: ReportRules {
                patterns: self.report_pattern,
                accepted: self.accept_report,
            },
            numa: self.numa,
            disk: disks(self.disk)?,
            reboots: self.reboots,
            forward: self.forward,
            network: self.network,
            qemu_arg: self.qemu_arg,
            cpus: self.cpus.or(row.cpus),
            memory: self.memory.or(row.memory),
            icount: self.icount,
            cold_boot: self.cold_boot,
            accel: self.accel,
            timeout: self.timeout,
            append: [row.append.clone(), self.append].concat(),
            qemu: self.qemu,
            gdb: self.gdb,
            console: self.console,
            print_qemu: self.print_qemu,
        })
    }
}

/// An unset variable in a script would otherwise excuse every report, or make one of each line.
fn parse_pattern(text: &str) -> Result<Regex> {
    ensure!(
        !text.is_empty(),
        "it is empty; to match every line, give `.`"
    );
    Ok(Regex::new(text)?)
}

fn disks(given: Vec<PathBuf>) -> Result<Vec<Disk>> {
    ensure!(
        given.len() <= MAX_DISKS,
        "a guest can have {MAX_DISKS} disks at most"
    );
    let disk = |word: PathBuf| match word.to_str().and_then(|text| parse_size(text).ok()) {
        Some(size) => {
            ensure!(size >= 1 << 20, "a disk has 1M or more; give the unit");
            Ok(Disk::Scratch(size))
        }
        None => Ok(Disk::Kept(word)),
    };
    let all = given.into_iter().map(disk).collect::<Result<Vec<_>>>()?;
    // Before a kernel has been built for nothing.
    let kept = all.iter().filter(|disk| matches!(disk, Disk::Kept(_)));
    kept.map(disks::open).collect::<Result<Vec<_>>>()?;
    Ok(all)
}

fn parse_forward(text: &str) -> Result<Forward> {
    let (host, guest) = text.split_once(':').unwrap_or((text, text));
    let ports = host
        .parse()
        .ok()
        .zip(guest.parse().ok().filter(|&port| port > 0));
    let (host, guest) = ports.context("give a port such as 8080, or two such as 2222:22")?;
    Ok(Forward { host, guest })
}

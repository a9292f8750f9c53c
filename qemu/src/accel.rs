//! Which accelerators are worth trying.

use std::{
    fmt,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{Arch, machine::Machine};

/// How QEMU runs the guest's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accel {
    /// On the host's CPU.
    Kvm,
    /// By emulation, with the guest's CPUs taking turns on one thread.
    Tcg,
    /// By emulation, with a thread for each CPU. QEMU then now and again goes on running code
    /// that the kernel has just patched, which ends in `Oops: int3` when a static key flips.
    Mttcg,
    /// By emulation, with a guest clock that advances 1 ns per instruction and skips idle time.
    Icount,
}

impl fmt::Display for Accel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kvm => "KVM",
            Self::Tcg => "TCG",
            Self::Mttcg => "multi-threaded TCG",
            Self::Icount => "TCG with icount",
        })
    }
}

/// The line in which this QEMU, or the usual one, states its version.
pub fn banner(arch: Arch, program: Option<&Path>) -> Option<String> {
    let usual = Machine::of(arch).program;
    let mut qemu = Command::new(program.unwrap_or(Path::new(&usual)));
    let said = qemu.arg("--version").output().ok()?.stdout;
    Some(String::from_utf8_lossy(&said).lines().next()?.to_owned())
}

/// Says why KVM cannot run an `arch` guest here. Only a boot proves that it can.
pub fn probe_kvm(arch: Arch) -> Result<()> {
    probe(arch, Path::new("/dev/kvm"), Path::new("/proc/cpuinfo"))
}

fn probe(arch: Arch, device: &Path, cpuinfo: &Path) -> Result<()> {
    ensure!(arch == Arch::HOST, "the host is not {arch}");
    let name = device.display();
    ensure!(device.exists(), "there is no {name}");
    if arch == Arch::X86_64 {
        let mut lines = BufReader::new(File::open(cpuinfo)?)
            .lines()
            .map_while(Result::ok);
        let flags = lines
            .find(|line| line.starts_with("flags"))
            .unwrap_or_default();
        ensure!(
            flags.split(' ').any(|flag| flag == "vmx" || flag == "svm"),
            "the CPU has neither vmx nor svm"
        );
    }
    let opened = File::options().read(true).write(true).open(device);
    opened.with_context(|| format!("cannot open {name} (are you in the kvm group?)"))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(device: &str, flags: &str) -> String {
        let cpuinfo = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&cpuinfo, format!("flags\t: {flags}\n")).unwrap();
        let error = probe(Arch::HOST, Path::new(device), cpuinfo.path()).unwrap_err();
        format!("{error:#}")
    }

    #[test]
    fn a_missing_device_is_named() {
        assert_eq!(
            refusal("/dev/none-such", "svm"),
            "there is no /dev/none-such"
        );
    }

    #[test]
    fn a_device_that_does_not_open_comes_with_the_remedy() {
        assert!(refusal("/", "fpu vmx").contains("kvm group"));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn a_device_that_opens_is_not_enough() {
        assert!(refusal("/dev/null", "fpu").contains("neither vmx nor svm"));
    }
}

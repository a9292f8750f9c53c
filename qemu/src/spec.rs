//! From a description of a boot to QEMU's command line.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Accel, Arch, Devices, devices::option, machine::Machine, tsc, virtual_time};

/// For every guest. A panic resets the machine at once, where the host notices it, and a CPU that
/// the host starves is not soon taken for an RCU stall.
const BOOT_ARGS: &str = "panic=-1 rcupdate.rcu_cpu_stall_timeout=60";

/// What to boot, and on what.
#[derive(Debug)]
pub struct Spec {
    /// The guest's architecture.
    pub arch: Arch,
    /// A QEMU other than the usual one on `PATH`.
    pub program: Option<PathBuf>,
    /// The kernel image.
    pub kernel: PathBuf,
    /// Its config options that are known to be built in, without `CONFIG_`.
    pub kernel_options: BTreeSet<String>,
    /// Words for the kernel's command line, after those that the machine needs.
    pub boot_args: Vec<String>,
    /// How the guest's code is run.
    pub accel: Accel,
    /// Under icount, it decides the machine's random numbers and its CPUs' turns.
    pub seed: u64,
    /// The number of CPUs.
    pub cpus: u32,
    /// Memory in MiB.
    pub memory: u32,
    /// Waits before the first instruction for gdb to connect to this Unix socket.
    pub gdb_socket: Option<PathBuf>,
    /// What the machine has besides.
    pub devices: Devices,
}

impl Spec {
    /// Text that is the same for machines that can take each other's [`Snapshot`](crate::Snapshot),
    /// given the same host and files. Nothing if this machine cannot be saved.
    pub fn fingerprint(&self) -> Option<String> {
        let Self {
            arch,
            program,
            kernel,
            kernel_options,
            boot_args,
            accel,
            seed: _,
            cpus,
            memory,
            gdb_socket,
            devices,
        } = self;
        // Virtual time races on while a guest waits, so no two would be saved at one instruction.
        // And a restored kernel would not have a random address of its own.
        if *accel == Accel::Icount || gdb_socket.is_some() || self.has_kaslr() {
            return None;
        }
        let machine = (arch, program, accel, cpus, memory, devices.fingerprint()?);
        Some(format!(
            "{:?}",
            (machine, kernel, kernel_options, boot_args)
        ))
    }

    /// The QEMU that runs it.
    pub fn program(&self) -> PathBuf {
        let usual = || Machine::of(self.arch).program.into();
        self.program.clone().unwrap_or_else(usual)
    }

    fn has_kaslr(&self) -> bool {
        let mut words = self.boot_args.iter().flat_map(|arg| arg.split(' '));
        words.any(|word| word == "kaslr")
    }

    /// QEMU with the machine, the kernel and `initrd`, but with no console, port or monitor.
    pub fn command(&self, initrd: &Path) -> Command {
        let machine = Machine::of(self.arch);
        let variant = machine.variant(self.accel);
        let mut boot_args = vec![BOOT_ARGS.to_owned()];
        // Addresses match `System.map` unless the boot asks otherwise.
        if !self.has_kaslr() {
            boot_args.push("nokaslr".into());
        }
        boot_args.extend(machine.boot_args.iter().chain(&variant.boot_args).cloned());
        let optional = variant.boot_args_with.iter();
        let optional = optional.filter(|(option, _)| self.kernel_options.contains(*option));
        boot_args.extend(optional.map(|(_, word)| word.clone()));
        if self.accel != Accel::Kvm && self.devices.has_daemon() {
            // TCG does not see what another process writes to the guest's memory, and would run
            // the code that a page held before. It does see the guest clear the page.
            boot_args.push("init_on_alloc=1".into());
        }
        if let Some(name) = &variant.tsc_khz_arg {
            boot_args.push(format!("{name}={}", tsc::guest_khz(self.accel)));
        }
        boot_args.extend(self.boot_args.iter().cloned());

        let mut command = self.machine_command();
        command.arg("-initrd").arg(initrd);
        command.args(["-append", &boot_args.join(" ")]);
        command
    }

    /// The same without what only a boot needs.
    pub(crate) fn machine_command(&self) -> Command {
        let machine = Machine::of(self.arch);
        let accel = match self.accel {
            Accel::Kvm => "kvm",
            Accel::Tcg | Accel::Icount => "tcg,thread=single",
            Accel::Mttcg => "tcg,thread=multi",
        };
        let mut command = Command::new(self.program());
        let mut cpu = machine.variant(self.accel).cpu.clone();
        if self.accel == Accel::Icount {
            command.args(virtual_time::arguments(self.seed, self.cpus));
            cpu += &machine.seeded_cpu;
        }
        command
            .args(["-nodefaults", "-no-user-config", "-no-reboot"])
            .args(["-display", "none", "-accel", accel])
            .args(["-machine", &machine.machine, "-cpu", &cpu])
            .args(&machine.arguments)
            .args(["-smp", &self.cpus.to_string()])
            .args(["-m", &format!("{}M", self.memory)])
            .arg("-kernel")
            .arg(&self.kernel);
        if let Some(socket) = &self.gdb_socket {
            let chardev = option("socket,id=gdb,server=on,wait=off,path=", socket);
            command.arg("-chardev").arg(chardev);
            command.args(["-gdb", "chardev:gdb", "-S"]);
        }
        command.args(self.devices.arguments(&machine, self.cpus, self.memory));
        command
    }
}

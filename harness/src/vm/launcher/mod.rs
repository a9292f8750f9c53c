//! Assembles a guest, and boots or restores it.

mod starting;

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use perfclock_protocol::{Hello, PROGRAM_PATH, Task};
use perfclock_qemu::{Accel, Devices, Spec, check_image};

use super::{
    Death, Session,
    accelerator::Accelerator,
    guest_setup::{GuestSetup, Order, Shape},
    parallel_qemu::Chosen,
};
use crate::{
    exit::Fault, kbuild::Kernel, payload::Files, progress, target::Machine, text::shell_line,
};

const DEFAULT_CPUS: u32 = 2;
const DEFAULT_MEMORY: u32 = 1024;
const BOOT_SECONDS: u32 = 60;
/// A short `--timeout` shortens the wait for a boot, but not below this.
const MIN_BOOT_SECONDS: u32 = 10;
/// How much longer deadlines are for a slow kernel.
const DEBUG_SLOWDOWN: u32 = 6;
/// x86 cuts the kernel's command line at 2048 bytes, and the harness's own words come first.
const MAX_APPENDED: usize = 1500;
/// Registering a disk is slow under emulation, and a check that needs one makes its own.
const NO_DEFAULT_DISK: &str = "null_blk.nr_devices=0";

/// Boots one kernel any number of times.
pub(crate) struct Launcher<'a> {
    pub kernel: &'a Kernel,
    pub machine: &'a Machine,
    /// Where to keep each boot's console and kernel log.
    log_dir: Option<&'a Path>,
    /// The kernel's built-in options, if it has a `.config`.
    pub options: Option<BTreeSet<String>>,
    setup: GuestSetup<'a>,
    accelerator: Accelerator,
    qemu: Chosen,
    boots: AtomicUsize,
    cancelled: AtomicBool,
    /// Until saving or restoring a guest has failed once.
    uses_snapshots: AtomicBool,
}

impl<'a> Launcher<'a> {
    pub(crate) fn new(
        kernel: &'a Kernel,
        machine: &'a Machine,
        log_dir: Option<&'a Path>,
    ) -> Result<Self> {
        check_image(&kernel.image, kernel.arch)?;
        ensure!(
            machine.append.join(" ").len() <= MAX_APPENDED,
            "--append takes at most {MAX_APPENDED} bytes"
        );
        let accelerator = Accelerator::choose(machine, kernel.arch)?;
        let options = kernel.options("y");
        let takes_turns = matches!(accelerator.current(), Accel::Tcg | Accel::Icount);
        if takes_turns && options.as_ref().is_some_and(|it| it.contains("KCSAN")) {
            progress::warn_once(
                "KCSAN sees no race between CPUs that take turns; give --accel mttcg",
            );
        }
        let setup = GuestSetup::new(kernel, machine)?;
        if let Some(part) = setup.inexact_part().filter(|_| machine.icount) {
            warn_of_inexact_run(part);
        }
        let shows_its_boot = machine.cold_boot || machine.console || machine.gdb;
        // A guest has read its disks' partitions, and a restored one has nothing to boot again.
        let must_boot = shows_its_boot || machine.keeps_a_disk() || machine.reboots > 0;
        Ok(Self {
            kernel,
            machine,
            log_dir,
            options,
            qemu: Chosen::new(machine, kernel.arch),
            setup,
            accelerator,
            boots: AtomicUsize::new(0),
            cancelled: AtomicBool::new(false),
            uses_snapshots: AtomicBool::new(!must_boot),
        })
    }

    /// Makes every session end with an error at once.
    pub(crate) fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Whether the kernel has a sanitizer, lockdep or gcov's counters.
    pub(crate) fn is_slow(&self) -> bool {
        let slow = ["KASAN", "KCSAN", "PROVE_LOCKING", "GCOV_KERNEL"];
        (self.options.iter()).any(|set| slow.iter().any(|&option| set.contains(option)))
    }

    /// A built-in deadline, stretched for a slow kernel.
    pub(crate) fn deadline(&self, seconds: u32) -> Duration {
        Duration::from_secs(seconds.into()) * if self.is_slow() { DEBUG_SLOWDOWN } else { 1 }
    }

    /// The deadline that `--timeout` sets.
    pub(crate) fn chosen_deadline(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.machine.timeout?.into()))
    }

    /// The accelerator of boots in real time, unless `--icount` rules those out.
    pub(crate) fn accel(&self) -> Accel {
        self.accelerator.current()
    }

    /// Returns once the guest has proved which kernel it runs. The job is then under way.
    pub(crate) fn boot(
        &self,
        shape: &Shape,
        added: &Files,
        task: Task,
        seed: u64,
    ) -> Result<Session<'_>> {
        let mut files = self.setup.files.clone();
        files.extend(added);
        let order = Order {
            shape,
            files,
            task,
            seed,
        };
        let attempt = |accel| match order.task {
            // Under icount, a job that was sent would arrive in the host's time.
            Task::Command(_) if accel != Accel::Icount || self.machine.reboots > 0 => {
                self.restore_or_boot(&order, accel)
            }
            _ => self.greeted(self.boot_with_job(&order, accel)?),
        };
        let mut session = match shape.virtual_time {
            true => attempt(Accel::Icount)?,
            false => self.accelerator.with_fallback(attempt)?,
        };
        verify(session.hello(), self.kernel.identity.as_deref())?;
        warn_of_coarse_timers(session.hello(), shape);
        self.verify_size(session.hello(), shape)?;
        if let Task::Command(command) = &order.task {
            session.guard_disks();
            session.open_doors(&shell_line(
                command.argv.iter().map(|word| OsStr::from_bytes(word)),
            ))?;
        }
        Ok(session)
    }

    /// For tests that the kernel runs before init: returns how the guest died, if it did. `read`
    /// gets all that the console says, until it returns false.
    pub(crate) fn watch_boot(
        &self,
        shape: &Shape,
        seed: u64,
        patience: Duration,
        mut read: impl FnMut(&[u8]) -> bool,
    ) -> Result<(Session<'_>, Option<Death>)> {
        let order = Order {
            shape,
            files: self.setup.files.clone(),
            task: Task::Nothing,
            seed,
        };
        let mut session = self.boot_with_job(&order, self.accel())?;
        let death = session.await_hello(self.boot_deadline() + patience, &mut read)?;
        if matches!(death, None | Some(Death::Storm)) {
            session.catch_up(read)?;
        }
        Ok((session, death))
    }

    fn verify_size(&self, hello: &Hello, shape: &Shape) -> Result<()> {
        let (cpus, nodes) = (self.cpus(shape), self.machine.numa);
        let words = self
            .machine
            .append
            .iter()
            .flat_map(|words| words.split(' '));
        let mut names = words.map(|word| word.split('=').next().unwrap_or(word));
        if hello.cpus < cpus && !names.any(|name| ["maxcpus", "nr_cpus", "nosmp"].contains(&name)) {
            let lack = format!(
                "the guest has {} of its {cpus} CPUs; see to CONFIG_SMP and CONFIG_NR_CPUS, or give --cpus {0}",
                hello.cpus
            );
            ensure!(self.machine.cpus.is_none(), lack);
            progress::warn_once(lack);
        }
        let found = hello.numa_nodes;
        ensure!(
            found >= nodes,
            "the guest has {found} of its {nodes} NUMA nodes; see to CONFIG_NUMA and CONFIG_NODES_SHIFT"
        );
        Ok(())
    }

    fn boot_deadline(&self) -> Duration {
        let seconds = self.machine.timeout.unwrap_or(BOOT_SECONDS);
        self.deadline(seconds.clamp(MIN_BOOT_SECONDS, BOOT_SECONDS))
    }

    fn memory(&self, shape: &Shape) -> u32 {
        self.machine
            .memory
            .unwrap_or(DEFAULT_MEMORY)
            .max(shape.memory)
    }

    fn cpus(&self, shape: &Shape) -> u32 {
        match (shape.virtual_time, self.machine.icount) {
            (true, _) => 1,
            (false, true) => self.machine.cpus.unwrap_or(1),
            (false, false) if shape.times_cpus && self.accel() == Accel::Tcg => {
                self.machine.cpus.unwrap_or(1)
            }
            (false, false) => self.machine.cpus.unwrap_or(DEFAULT_CPUS),
        }
    }

    fn spec(&self, order: &Order, accel: Accel, devices: Devices) -> Spec {
        let shape = order.shape;
        // The serial port is slow, so by default it gets only warnings and worse.
        let level = if self.machine.console { 7 } else { 5 };
        let mut boot_args = vec![format!(
            "loglevel={level} printk.devkmsg=on {NO_DEFAULT_DISK} rdinit={PROGRAM_PATH}"
        )];
        // The console's lines are told from the log's by their times.
        boot_args.extend((self.machine.reboots > 0).then(|| "printk.time=1".into()));
        boot_args.extend(shape.boot_args.iter().chain(&self.machine.append).cloned());
        Spec {
            arch: self.kernel.arch,
            program: self.qemu.program().map(Into::into),
            kernel: self.kernel.image.clone(),
            boot_args,
            accel,
            seed: order.seed,
            kernel_options: self.options.clone().unwrap_or_default(),
            devices,
            cpus: self.cpus(shape),
            memory: self.memory(shape),
            gdb_socket: None,
        }
    }
}

/// Under `--icount`, for whatever reaches the guest in the host's own time.
pub(crate) fn warn_of_inexact_run(cause: &str) {
    progress::warn_once(format_args!(
        "{cause} depends on the host's timing, so the same seed may not give the same run"
    ));
}

fn verify(hello: &Hello, identity: Option<&str>) -> Result<()> {
    if let Some(identity) = identity
        && !hello.version.contains(identity)
    {
        let version = &hello.version;
        let error = anyhow!("it runs `{version}`, not the kernel just built ({identity})");
        return Err(error.context(Fault::Guest));
    }
    Ok(())
}

fn warn_of_coarse_timers(hello: &Hello, shape: &Shape) {
    let source = &hello.clocksource;
    let asked_for = shape.boot_args.contains(&format!("clocksource={source}"));
    if !hello.high_resolution_timers && !asked_for {
        progress::warn(format_args!(
            "the guest has no high-resolution timers on {source}"
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stale_kernel_is_refused() {
        let hello = Hello {
            version: "Linux version 6.12.1 #old SMP".into(),
            ..Hello::default()
        };
        verify(&hello, Some("#old")).unwrap();
        let error = verify(&hello, Some("#new")).unwrap_err();
        assert_eq!(error.downcast_ref(), Some(&Fault::Guest));
    }
}

//! A running QEMU.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind, Read, Seek},
    os::{
        fd::{AsFd, AsRawFd},
        unix::net::UnixStream,
    },
    path::Path,
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::memfd::{MFdFlags, memfd_create},
};
use serde_json::json;

use crate::{
    Accel, CpuState, Devices, Spec,
    child::spawn,
    cpu,
    guard::Guard,
    machine::Machine,
    qmp::Qmp,
    stopwatch::{Stopwatch, TICK},
};

/// How long QEMU may get no CPU at all before the host is given up on.
const MAX_STALL: Duration = Duration::from_secs(300);

/// What [`Vm::next_event`] saw.
#[derive(Debug)]
pub enum Event {
    /// Bytes from the virtio port.
    Port(Vec<u8>),
    /// Bytes from the serial console.
    Console(Vec<u8>),
    /// The guest has stopped, after all its output. Its CPUs and memory can still be read.
    Stopped(Stop),
    /// Nothing happened for a moment.
    Quiet,
}

/// How a guest stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It powered off.
    PowerOff,
    /// It reset the machine, as the kernel does after a panic.
    Reset,
}

/// A running QEMU, killed and reaped on drop.
pub struct Vm {
    child: Child,
    command_line: Vec<OsString>,
    machine: Machine,
    port: UnixStream,
    console: UnixStream,
    qmp: Qmp,
    messages: File,
    stopwatch: Stopwatch,
    _devices: Devices,
    _guard: Option<Guard>,
}

impl Vm {
    /// Boots `spec` with `initrd`, and with a virtio port that the guest sees as `port_name`.
    pub fn start(mut spec: Spec, initrd: &File, port_name: &str) -> Result<Self> {
        let machine = Machine::of(spec.arch);
        let (port, their_port) = UnixStream::pair()?;
        let (console, their_console) = UnixStream::pair()?;
        let (monitor, their_monitor) = UnixStream::pair()?;
        let qmp = Qmp::new(monitor)?;
        let messages = File::from(memfd_create("qemu-messages", MFdFlags::MFD_CLOEXEC)?);

        let mut needed = vec![spec.kernel.clone()];
        needed.extend((spec.accel == Accel::Kvm).then(|| "/dev/kvm".into()));
        let guard = spec.devices.guard(needed)?;

        let mut inherited = vec![initrd.as_raw_fd()];
        let mut command = spec.command(Path::new(&format!("/proc/self/fd/{}", inherited[0])));
        inherited.extend(spec.devices.descriptors());
        for (id, socket) in [
            ("port", &their_port),
            ("console", &their_console),
            ("qmp", &their_monitor),
        ] {
            let fd = socket.as_raw_fd();
            command.args(["-chardev", &format!("socket,id={id},fd={fd}")]);
            inherited.push(fd);
        }
        command
            .args(["-no-shutdown", "-serial", "chardev:console"])
            .args(["-qmp", "chardev:qmp"])
            .args(["-device", &machine.serial_device, "-device"])
            .arg(format!("virtserialport,chardev=port,name={port_name}"))
            .stdin(Stdio::null())
            .stdout(messages.try_clone()?)
            .stderr(messages.try_clone()?);
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let command_line: Vec<OsString> = words.map(Into::into).collect();
        let child = match &guard {
            Some(guard) => guard.spawn(command, inherited),
            None => spawn(&mut command, inherited),
        };
        let child = child.with_context(|| {
            let (program, package) = (command_line[0].display(), &machine.package);
            format!("cannot start {program} (on Debian it is in the package {package})")
        })?;
        Ok(Self {
            command_line,
            stopwatch: Stopwatch::new(child.id()),
            child,
            machine,
            port,
            console,
            qmp,
            messages,
            _devices: spec.devices,
            _guard: guard,
        })
    }

    /// QEMU's process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The program and its arguments.
    pub fn command_line(&self) -> &[OsString] {
        &self.command_line
    }

    /// A handle for writing to the guest's port.
    pub fn port_writer(&self) -> io::Result<UnixStream> {
        self.port.try_clone()
    }

    /// Time since the start, less the time for which the host kept QEMU from running.
    pub fn elapsed(&self) -> Duration {
        self.stopwatch.elapsed
    }

    /// The longest time since the last call for which QEMU did not run at all.
    pub fn take_longest_stall(&mut self) -> Duration {
        std::mem::take(&mut self.stopwatch.longest_stall)
    }

    /// Waits a moment for something to happen. An error is QEMU's or the host's, not the guest's.
    pub fn next_event(&mut self) -> Result<Event> {
        let sockets = [&self.port, &self.console, &self.qmp.socket];
        let mut polled = sockets.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN));
        let wait = match self.qmp.shutdown {
            Some(_) => PollTimeout::ZERO,
            None => PollTimeout::try_from(TICK)?,
        };
        match poll(&mut polled, wait) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        let [port, console, monitor] = polled.map(|fd| fd.any().unwrap_or(true));
        self.stopwatch.update();
        ensure!(
            self.stopwatch.watched_stall < MAX_STALL,
            "the host stalled: QEMU has not run for {MAX_STALL:?}"
        );

        if port && let Some(bytes) = read_some(&self.port) {
            return Ok(Event::Port(bytes));
        }
        if console && let Some(bytes) = read_some(&self.console) {
            return Ok(Event::Console(bytes));
        }
        if monitor {
            return match self.qmp.receive() {
                Ok(_) => Ok(Event::Quiet),
                Err(_) => Err(self.explain_exit()),
            };
        }
        match self.qmp.shutdown.as_deref() {
            None => Ok(Event::Quiet),
            Some("guest-shutdown") => Ok(Event::Stopped(Stop::PowerOff)),
            Some("guest-reset" | "guest-panic") => Ok(Event::Stopped(Stop::Reset)),
            Some(reason) => bail!("QEMU was stopped from outside ({reason})"),
        }
    }

    fn explain_exit(&mut self) -> anyhow::Error {
        let _ = self.child.kill();
        let status = self.child.wait().map(|status| status.to_string());
        let mut messages = Vec::new();
        let _ = (self.messages.rewind()).and_then(|()| self.messages.read_to_end(&mut messages));
        anyhow!(
            "QEMU ended ({})\n{}",
            status.unwrap_or_default(),
            String::from_utf8_lossy(&messages).trim_end()
        )
    }

    /// Pauses the guest and returns the state of each CPU.
    pub fn pause(&mut self) -> Result<Vec<CpuState>> {
        self.qmp.execute("stop", &json!({}))?;
        let cpus = self.qmp.execute("query-cpus-fast", &json!({}))?;
        (0..cpus.as_array().map_or(0, Vec::len) as u32)
            .map(|cpu| {
                let dump = self.qmp.human(cpu, "info registers")?;
                Ok(CpuState::parse(&dump, &self.machine.registers))
            })
            .collect()
    }

    /// Lets a paused guest go on.
    pub fn resume(&mut self) -> Result<()> {
        self.qmp.execute("cont", &json!({})).map(drop)
    }

    /// Reads up to `count` 64-bit words at a virtual address, as `cpu` sees it.
    pub fn read_words(&mut self, cpu: u32, address: u64, count: usize) -> Result<Vec<u64>> {
        let dump = self.qmp.human(cpu, &format!("x /{count}gx {address:#x}"))?;
        Ok(cpu::parse_words(&dump))
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// `None` when QEMU has closed the socket; its monitor then says why.
fn read_some(mut socket: &UnixStream) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 64 << 10];
    let length = loop {
        match socket.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => break result.ok().filter(|&length| length > 0)?,
        }
    };
    bytes.truncate(length);
    Some(bytes)
}

//! A running QEMU.

mod saving;

use std::{
    collections::VecDeque,
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind, Read, Seek},
    os::{
        fd::{AsFd, AsRawFd, RawFd},
        unix::net::UnixStream,
    },
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::memfd::{MFdFlags, memfd_create},
};
use serde_json::{Value, json};

use crate::{
    Accel, CpuState, Devices, Origin, Snapshot, Spec,
    child::spawn,
    cpu,
    guard::Guard,
    machine::Machine,
    qmp::Qmp,
    stopwatch::{Stopwatch, TICK},
};

/// How long QEMU may get no CPU at all before the host is given up on.
const MAX_STALL: Duration = Duration::from_secs(300);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);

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
    /// Output that has been read, and not yet handed out.
    unseen: VecDeque<Event>,
    /// If the guest is to be saved: its memory, and all its output so far.
    draft: Option<Snapshot>,
    /// Under icount, QEMU's ends of the port and the console, until the guest begins.
    their_ends: Option<[UnixStream; 2]>,
    awaits_debugger: bool,
    messages: File,
    stopwatch: Stopwatch,
    _devices: Devices,
    _guard: Option<Guard>,
}

impl Vm {
    /// Starts `spec`, with a virtio port that the guest sees as `port_name`. [`Self::begin`] is next.
    pub fn start(mut spec: Spec, origin: Origin, port_name: &str) -> Result<Self> {
        let machine = Machine::of(spec.arch);
        let (port, their_port) = UnixStream::pair()?;
        let (console, their_console) = UnixStream::pair()?;
        let (monitor, their_monitor) = UnixStream::pair()?;
        let qmp = Qmp::new(monitor)?;
        let messages = File::from(memfd_create("qemu-messages", MFdFlags::MFD_CLOEXEC)?);

        let mut needed = vec![spec.kernel.clone()];
        needed.extend((spec.accel == Accel::Kvm).then(|| "/dev/kvm".into()));
        let guard = spec.devices.guard(needed)?;

        let to_save = matches!(origin, Origin::BootToSave(_));
        let draft = to_save.then(|| saving::draft(spec.memory)).transpose()?;
        let (mut command, mut inherited) =
            origin.command(&spec, draft.as_ref().map(|it| &it.memory));
        let is_exact = spec.accel == Accel::Icount;
        command.args(is_exact.then_some("-S"));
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
            unseen: VecDeque::new(),
            draft,
            their_ends: is_exact.then_some([their_port, their_console]),
            awaits_debugger: spec.gdb_socket.is_some(),
            messages,
            _devices: spec.devices,
            _guard: guard,
        })
    }

    /// Gets the guest going, with the `origin` that it was started with. This waits for QEMU.
    pub fn begin(&mut self, origin: Origin) -> Result<()> {
        if let Some(ends) = self.their_ends.take() {
            // QEMU has made its ends non-blocking by the time that it answers. But it must wait at
            // a full socket, with the guest's clock stopped, or the guest sees how fast we read.
            self.execute("query-status", &json!({}))?;
            ends.iter().try_for_each(|end| end.set_nonblocking(false))?;
            if let Origin::Record(..) | Origin::Replay(..) = origin {
                self.start_from_a_snapshot()?;
            }
            if !self.awaits_debugger {
                self.resume()?;
            }
        }
        match origin {
            Origin::Restore(snapshot) => self.restore(snapshot),
            _ => Ok(()),
        }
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
        let stopped = self.qmp.shutdown.clone();
        let wait = match stopped {
            Some(_) => Duration::ZERO,
            None => TICK,
        };
        if self.unseen.is_empty() {
            self.listen(wait)?;
        }
        match (self.unseen.pop_front(), stopped.as_deref()) {
            (Some(output), _) => Ok(output),
            (None, None) => Ok(Event::Quiet),
            (None, Some("guest-shutdown")) => Ok(Event::Stopped(Stop::PowerOff)),
            (None, Some("guest-reset" | "guest-panic")) => Ok(Event::Stopped(Stop::Reset)),
            (None, Some(reason)) => bail!("QEMU was stopped from outside ({reason})"),
        }
    }

    /// Reads from one of QEMU's sockets, and says whether any had something.
    fn listen(&mut self, wait: Duration) -> Result<bool> {
        let sockets = [&self.port, &self.console, &self.qmp.socket];
        let mut polled = sockets.map(|socket| PollFd::new(socket.as_fd(), PollFlags::POLLIN));
        match poll(&mut polled, PollTimeout::try_from(wait)?) {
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
            self.draft.iter_mut().for_each(|it| it.port.extend(&bytes));
            self.unseen.push_back(Event::Port(bytes));
        } else if console && let Some(bytes) = read_some(&self.console) {
            self.draft
                .iter_mut()
                .for_each(|it| it.console.extend(&bytes));
            self.unseen.push_back(Event::Console(bytes));
        } else if !monitor {
            return Ok(false);
        } else if self.qmp.receive().is_err() {
            return Err(self.explain_exit());
        }
        Ok(true)
    }

    /// It keeps reading the guest's output, since QEMU may be waiting for that.
    fn await_monitor<T>(&mut self, found: impl Fn(&mut Qmp) -> Option<T>) -> Result<T> {
        let deadline = self.elapsed() + REPLY_TIMEOUT;
        loop {
            if let Some(found) = found(&mut self.qmp) {
                return Ok(found);
            }
            ensure!(self.elapsed() < deadline, "QEMU does not answer");
            self.listen(TICK)?;
        }
    }

    fn execute(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        self.execute_with(command, arguments, &[])
    }

    fn execute_with(&mut self, command: &str, arguments: &Value, fds: &[RawFd]) -> Result<Value> {
        if self.qmp.send(command, arguments, fds).is_err() {
            return Err(self.explain_exit());
        }
        let mut reply = self.await_monitor(|qmp| qmp.reply.take())?;
        if let Some(error) = reply["error"]["desc"].as_str() {
            bail!("QEMU refused {command}: {error}");
        }
        Ok(reply["return"].take())
    }

    /// Runs a command of the human monitor, as seen from `cpu`.
    fn human(&mut self, cpu: u32, line: &str) -> Result<String> {
        let arguments = json!({ "command-line": line, "cpu-index": cpu });
        let reply = self.execute("human-monitor-command", &arguments)?;
        Ok(reply.as_str().unwrap_or_default().replace('\r', ""))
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
        self.execute("stop", &json!({}))?;
        let cpus = self.execute("query-cpus-fast", &json!({}))?;
        (0..cpus.as_array().map_or(0, Vec::len) as u32)
            .map(|cpu| {
                let dump = self.human(cpu, "info registers")?;
                Ok(CpuState::parse(&dump, &self.machine.registers))
            })
            .collect()
    }

    /// Lets a paused guest go on.
    pub fn resume(&mut self) -> Result<()> {
        self.execute("cont", &json!({})).map(drop)
    }

    /// Boots a guest again that has reset the machine. Its disks stay as it left them.
    pub fn reboot(&mut self) -> Result<()> {
        self.execute("set-action", &json!({ "reboot": "reset" }))?;
        self.qmp.was_reset = false;
        self.execute("system_reset", &json!({}))?;
        self.await_monitor(|qmp| qmp.was_reset.then_some(()))?;
        self.execute("set-action", &json!({ "reboot": "shutdown" }))?;
        self.qmp.shutdown = None;
        self.resume()
    }

    /// Reads up to `count` 64-bit words at a virtual address, as `cpu` sees it.
    pub fn read_words(&mut self, cpu: u32, address: u64, count: usize) -> Result<Vec<u64>> {
        let dump = self.human(cpu, &format!("x /{count}gx {address:#x}"))?;
        Ok(cpu::parse_words(&dump))
    }

    /// Waits a moment, and drops whatever the guest has said.
    pub fn ignore_guest(&mut self) -> Result<()> {
        self.unseen.clear();
        self.listen(TICK).map(drop)
    }

    /// Whether QEMU has ended as it does when it is asked to.
    pub fn has_quit(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(Some(status)) if status.success())
    }

    /// Lets QEMU end by itself, and so finish its files.
    pub fn quit(&mut self) -> Result<()> {
        self.execute("stop", &json!({}))?;
        self.qmp.send("quit", &json!({}), &[])?;
        let status = self.child.wait()?;
        ensure!(status.success(), self.explain_exit());
        Ok(())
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

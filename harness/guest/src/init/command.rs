//! Runs one command with its standard streams connected to the host's.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::OsStrExt,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::Command,
    sync::{OnceLock, mpsc::Receiver},
    thread,
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    pty::{Winsize, openpty},
    sys::stat::{Mode, fchmod},
    unistd::Pid,
};
use perfclock_protocol::{ByteBuf, CommandSpec, Event, TerminalSize};

use super::{Channel, processes, reboot};

/// So that any user can open the streams again, as `>/dev/stdout` does.
const FOR_ANY_USER: Mode = Mode::from_bits_truncate(0o666);

/// Init's end of the terminal, if the command has one.
static TERMINAL: OnceLock<OwnedFd> = OnceLock::new();

/// The command, which leads a session.
static LEADER: OnceLock<Pid> = OnceLock::new();

/// Makes the event that carries a piece of one output stream.
type Envelope = fn(ByteBuf) -> Event;

/// Init's ends of the command's standard streams.
struct Streams {
    input: File,
    outputs: Vec<(File, Envelope)>,
}

/// Returns its status, as a shell would give it. `afterwards` runs before the last output is awaited.
pub(super) fn run(
    channel: &'static Channel,
    environment: &[(ByteBuf, ByteBuf)],
    spec: &CommandSpec,
    input: Option<Receiver<ByteBuf>>,
    may_reboot: bool,
    afterwards: impl FnOnce(),
) -> Result<u8> {
    let mut argv = spec.argv.iter().map(|word| OsStr::from_bytes(word));
    let program = argv.next().context("the command is empty")?;
    let mut command = processes::command(program, environment);
    command
        .args(argv)
        .current_dir(OsStr::from_bytes(&spec.directory));
    let streams = match spec.terminal {
        Some(size) => attach_terminal(&mut command, size)?,
        None => attach_pipes(&mut command)?,
    };
    let outputs = streams
        .outputs
        .into_iter()
        .map(|(output, event)| match may_reboot {
            true => reboot::forward_at_once(channel, output, event),
            // A terminal's end is an error, EIO.
            false => Ok(vec![thread::spawn(move || {
                _ = channel.forward(output, event)
            })]),
        });
    let forwarders = outputs.collect::<Result<Vec<_>>>()?;
    let child = processes::start(command)?;
    let _ = LEADER.set(child);

    match input {
        Some(input) => drop(thread::spawn(move || feed(channel, &input, streams.input))),
        None => drop(streams.input),
    }
    let status = processes::wait(child)?;
    afterwards();
    forwarders
        .into_iter()
        .flatten()
        .for_each(|thread| _ = thread.join());
    Ok(status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)
}

/// Kills the command and all that it has started, but for daemons.
pub(super) fn end_session() {
    LEADER
        .get()
        .copied()
        .into_iter()
        .for_each(processes::kill_session);
}

fn attach_pipes(command: &mut Command) -> Result<Streams> {
    let (stdin, input) = io::pipe()?;
    let (output, stdout) = io::pipe()?;
    let (errors, stderr) = io::pipe()?;
    fchmod(&stdin, FOR_ANY_USER)?;
    fchmod(&stdout, FOR_ANY_USER)?;
    fchmod(&stderr, FOR_ANY_USER)?;
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    Ok(Streams {
        input: OwnedFd::from(input).into(),
        outputs: vec![
            (OwnedFd::from(output).into(), Event::Stdout),
            (OwnedFd::from(errors).into(), Event::Stderr),
        ],
    })
}

pub(super) fn resize(size: TerminalSize) {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    if let Some(terminal) = TERMINAL.get() {
        // SAFETY: the call reads one `struct winsize`.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
    }
}

fn attach_terminal(command: &mut Command, size: TerminalSize) -> Result<Streams> {
    let pty = openpty(None, None).context("the kernel needs CONFIG_UNIX98_PTYS=y")?;
    fchmod(&pty.slave, FOR_ANY_USER)?;
    let _ = TERMINAL.set(pty.master.try_clone()?);
    resize(size);
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    command.stdin(pty.slave.try_clone()?);
    command.stdout(pty.slave.try_clone()?).stderr(pty.slave);
    // SAFETY: ioctl() is async-signal-safe, and TIOCSCTTY takes no pointer.
    unsafe {
        command.pre_exec(|| Ok(Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?));
    }
    Ok(Streams {
        input: pty.master.try_clone()?.into(),
        outputs: vec![(pty.master.into(), Event::Stdout)],
    })
}

fn feed(channel: &Channel, input: &Receiver<ByteBuf>, mut stdin: File) {
    while let Ok(bytes) = input.recv()
        && !bytes.is_empty()
        && stdin.write_all(&bytes).is_ok()
    {
        channel.send(&Event::InputTaken);
    }
}

//! The guest's ends of the host's tunnels: its own ports, and further commands.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    net::{Shutdown, TcpStream},
    os::{fd::AsFd, unix::ffi::OsStrExt},
    process::{self, ExitCode},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Result;
use perfclock_protocol::{
    ByteBuf, Destination, Event, Job, Request, Task, Tunnels, Visit, read_message,
};

use super::{Channel, command, processes};

pub(crate) const ARGUMENT: &str = "--visit";

pub(super) fn connect(tunnels: &Tunnels, number: u32, to: Destination, job: &Job) -> Result<()> {
    match to {
        Destination::Port(port) => {
            let socket = TcpStream::connect(("127.0.0.1", port))
                .or_else(|_| TcpStream::connect(("::1", port)))?;
            tunnels.connect(
                number,
                || (),
                socket.try_clone()?,
                socket,
                |it| _ = it.shutdown(Shutdown::Write),
            );
        }
        Destination::Visit => {
            // A process of its own can wait for its command, where init reaps every child.
            let mut host = processes::command("/proc/self/exe", &job.environment);
            let ((stdin, to), (from, stdout)) = (io::pipe()?, io::pipe()?);
            host.arg(ARGUMENT).stdin(stdin).stdout(stdout);
            if let Task::Command(spec) = &job.task {
                host.current_dir(OsStr::from_bytes(&spec.directory));
            }
            processes::start(host)?;
            tunnels.connect(number, || (), from, to, drop);
        }
    }
    Ok(())
}

/// A server that has exited can still have data in its socket. A reader that stalls is given up on.
pub(super) fn await_last_replies(tunnels: &Tunnels) {
    const STEP: Duration = Duration::from_millis(10);
    const STEPS: usize = 500;
    (0..STEPS)
        .take_while(|_| tunnels.is_sending())
        .for_each(|_| thread::sleep(STEP));
}

/// The process behind [`Destination::Visit`].
pub(crate) fn main() -> ExitCode {
    serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn serve() -> Result<()> {
    let from = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let visit: Visit = read_message(&from)?;
    let channel = Channel::over(from, io::stdout().as_fd().try_clone_to_owned()?.into());
    let bytes = |text: std::ffi::OsString| ByteBuf::from(text.as_bytes());
    let mut environment =
        Vec::from_iter(std::env::vars_os().map(|(name, value)| (bytes(name), bytes(value))));
    environment.extend(
        visit
            .terminal_type
            .map(|name| (ByteBuf::from("TERM"), name)),
    );
    let (input_sender, input) = mpsc::channel();
    thread::spawn(move || {
        while let Ok(request) = channel.receive() {
            match request {
                Request::Input(bytes) => _ = input_sender.send(bytes),
                Request::Resize(size) => command::resize(size),
                _ => {}
            }
        }
        // The visitor has left.
        command::end_session();
        process::exit(1)
    });
    let input = visit.command.takes_input.then_some(input);
    channel.send(&match command::run(
        channel,
        &environment,
        &visit.command,
        input,
        false,
        command::end_session,
    ) {
        Ok(status) => Event::Exited(status),
        Err(error) => Event::Broken(format!("{error:#}")),
    });
    Ok(())
}

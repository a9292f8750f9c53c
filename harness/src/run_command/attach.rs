//! `attach`: a second command in a guest that another run of the harness has started.

use std::{
    env,
    ffi::OsString,
    io::{self, ErrorKind, IsTerminal, Read, Write},
    os::unix::{ffi::OsStringExt, net::UnixStream},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use perfclock_protocol::{CHUNK, Decoder, Event, Visit, encode};

use super::{
    keyboard::ESCAPE_NAME,
    streams::{self, Streams},
};
use crate::{
    exit::Exit,
    text::{on_one_line, printable},
    vm::{Registry, Requests, command_at},
};

/// How often to look at the terminal's size, and for the escape key.
const GLANCE: Duration = Duration::from_millis(100);

pub(crate) fn run(guest: Option<&str>, argv: &[OsString]) -> Result<Exit> {
    let mut socket = connect(guest)?;
    let shell = [OsString::from("sh")];
    let argv_or_shell = if argv.is_empty() { &shell } else { argv };
    let command = streams::fitted(
        command_at(Some(Path::new(".")), argv_or_shell),
        argv.is_empty(),
    );
    let terminal_type = env::var_os("TERM").filter(|_| io::stdin().is_terminal());
    let visit = Visit {
        terminal_type: terminal_type.map(|name| name.into_vec().into()),
        command,
    };
    socket.write_all(&encode(&visit))?;
    socket.set_read_timeout(Some(GLANCE))?;
    let mut streams = Streams::open(&visit.command, Requests::over(socket.try_clone()?))?;
    let (mut decoder, mut buffer) = (Decoder::default(), vec![0; CHUNK]);
    while !streams.has_escaped() {
        while let Some(event) = decoder.next_message()? {
            match streams.pass_on(event)? {
                None => {}
                Some(Event::Exited(status)) => return Ok(Exit::of_command(status, false)),
                Some(Event::Broken(why)) => bail!("{}", printable(&why)),
                Some(_) => bail!("the guest is of another version of the harness"),
            }
        }
        streams.follow_the_terminals_size();
        match socket.read(&mut buffer) {
            Ok(length @ 1..) => decoder.feed(&buffer[..length]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ => bail!("the guest has ended or rebooted"),
        }
    }
    bail!("{ESCAPE_NAME} was pressed")
}

fn connect(wanted: Option<&str>) -> Result<UnixStream> {
    let registry = Registry::open()?;
    let all = registry.guests()?;
    let is_wanted =
        |name: &&String| wanted.is_none_or(|it| it == *name || name.split('-').next() == Some(it));
    let names = Vec::from_iter(all.iter().map(|(name, _)| name).filter(is_wanted));
    if let [name] = names[..] {
        return registry.connect(name).context("the guest has just ended");
    }
    if all.is_empty() {
        bail!("no guest is running; start one with `run`, `shell` or `test --exec`");
    }
    let unknown = wanted.filter(|_| names.is_empty());
    let unknown = unknown.map(|it| format!("{it} has no guest, or it is still booting; "));
    let lines = all
        .iter()
        .map(|(name, command)| format!("  {name}  {:.100}", printable(&on_one_line(command))));
    bail!(
        "{}name one of the guests that are running:\n{}",
        unknown.unwrap_or_default(),
        Vec::from_iter(lines).join("\n")
    )
}

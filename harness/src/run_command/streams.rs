//! Joins our standard streams, and our terminal, to a command's in the guest.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use perfclock_protocol::{CommandSpec, Event, Request, TerminalSize};

use super::keyboard::{self, Input};
use crate::{
    host::terminal::{self, RawTerminal},
    vm::Requests,
};

/// With `interactive`, a user at a terminal gets one in the guest too.
pub(super) fn fitted(command: CommandSpec, interactive: bool) -> CommandSpec {
    let at_terminal = io::stdin().is_terminal();
    CommandSpec {
        terminal: (interactive && at_terminal).then(terminal::size),
        // Reading the terminal would stop a harness that runs in the background.
        takes_input: (interactive || !at_terminal) && !keyboard::is_at_its_end(),
        ..command
    }
}

pub(super) struct Streams {
    requests: Requests,
    input: Option<Input>,
    /// The size that the guest's terminal has, if it has one.
    terminal: Option<(TerminalSize, RawTerminal)>,
}

impl Streams {
    pub(super) fn open(command: &CommandSpec, requests: Requests) -> Result<Self> {
        let raw = command.terminal.map(|_| RawTerminal::enter()).transpose()?;
        let forward = || Input::forward(requests.clone(), io::stdin().is_terminal());
        Ok(Self {
            terminal: command.terminal.zip(raw),
            input: command.takes_input.then(forward),
            requests,
        })
    }

    /// Returns an event that is not about the streams.
    pub(super) fn pass_on(&self, event: Event) -> Result<Option<Event>> {
        match event {
            Event::Stdout(bytes) => {
                let mut stdout = io::stdout();
                let written = stdout.write_all(&bytes).and_then(|()| stdout.flush());
                written.context("cannot write the command's output")?;
            }
            Event::Stderr(bytes) => _ = io::stderr().write_all(&bytes),
            Event::InputTaken => self.input.iter().for_each(Input::acknowledge),
            event => return Ok(Some(event)),
        }
        Ok(None)
    }

    pub(super) fn has_escaped(&self) -> bool {
        self.input.as_ref().is_some_and(Input::has_escaped)
    }

    pub(super) fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    pub(super) fn give_the_terminal_back(&mut self) {
        self.terminal = None;
    }

    pub(super) fn follow_the_terminals_size(&mut self) {
        if let Some((size, _)) = self
            .terminal
            .as_mut()
            .filter(|(size, _)| *size != terminal::size())
        {
            *size = terminal::size();
            self.requests.send(&Request::Resize(*size));
        }
    }
}

//! As much of the QEMU Machine Protocol as it takes to send commands and to see a guest stop.

use std::{
    io::{IoSlice, Read, Write},
    os::{
        fd::{AsRawFd, RawFd},
        unix::net::UnixStream,
    },
};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use serde_json::{Value, json};

pub(crate) struct Qmp {
    pub socket: UnixStream,
    pending: Vec<u8>,
    last_id: u64,
    /// The reply to the last command, once it has come.
    pub reply: Option<Value>,
    /// Whether a guest that waited to start has done so.
    pub resumed: bool,
    pub was_reset: bool,
    /// The reason in the first SHUTDOWN event.
    pub shutdown: Option<String>,
}

impl Qmp {
    /// Asks for events without waiting for QEMU, which may not have started yet.
    pub(crate) fn new(mut socket: UnixStream) -> Result<Self> {
        socket.write_all(b"{\"execute\":\"qmp_capabilities\"}\n")?;
        Ok(Self {
            socket,
            pending: Vec::new(),
            last_id: 0,
            reply: None,
            resumed: false,
            was_reset: false,
            shutdown: None,
        })
    }

    /// Reads once, and takes note of events and replies.
    pub(crate) fn receive(&mut self) -> Result<()> {
        let mut buffer = [0; 16 << 10];
        let length = self
            .socket
            .read(&mut buffer)
            .context("QEMU does not answer")?;
        ensure!(length > 0, "QEMU closed its monitor");
        self.pending.extend_from_slice(&buffer[..length]);
        while let Some(end) = self.pending.iter().position(|&byte| byte == b'\n') {
            let message: Value = serde_json::from_slice(self.pending.drain(..=end).as_slice())?;
            match message["event"].as_str() {
                Some("SHUTDOWN") if self.shutdown.is_none() => {
                    self.shutdown = message["data"]["reason"].as_str().map(Into::into);
                }
                Some("RESUME") => self.resumed = true,
                Some("RESET") => self.was_reset = true,
                None if message["id"] == self.last_id => self.reply = Some(message),
                _ => {}
            }
        }
        Ok(())
    }

    /// QEMU gets a copy of each of the `descriptors`.
    pub(crate) fn send(
        &mut self,
        command: &str,
        arguments: &Value,
        descriptors: &[RawFd],
    ) -> Result<()> {
        self.last_id += 1;
        self.reply = None;
        let request = json!({ "execute": command, "arguments": arguments, "id": self.last_id });
        let line = format!("{request}\n");
        let sent = sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(line.as_bytes())],
            &[ControlMessage::ScmRights(descriptors)],
            MsgFlags::MSG_NOSIGNAL,
            None,
        );
        ensure!(sent == Ok(line.len()), "QEMU closed its monitor");
        Ok(())
    }
}

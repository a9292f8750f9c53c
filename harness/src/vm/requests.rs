//! The way to the guest.

use std::{
    io::Write,
    os::unix::net::UnixStream,
    sync::mpsc::{self, Sender},
    thread,
};

use perfclock_protocol::{Request, encode};

/// Sends requests from any thread, and never waits for a guest that has stopped reading.
#[derive(Clone)]
pub(crate) struct Requests(Sender<Vec<u8>>);

impl Requests {
    pub(crate) fn over(mut port: UnixStream) -> Self {
        let (sender, frames) = mpsc::channel::<Vec<u8>>();
        thread::spawn(move || frames.iter().try_for_each(|frame| port.write_all(&frame)));
        Self(sender)
    }

    /// If QEMU is gone, the session's next turn says so.
    pub(crate) fn send(&self, request: &Request) {
        let _ = self.0.send(encode(request));
    }
}

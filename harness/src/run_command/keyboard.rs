//! Carries standard input to the guest.

use std::{
    io::{self, Read},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Sender},
    },
    thread,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::stat::{FileStat, fstat, stat},
};
use perfclock_protocol::{ByteBuf, Request};

use crate::vm::Requests;

/// The key that ends a shell whatever state its guest is in, and its name.
const ESCAPE: u8 = 0x1d;
pub(super) const ESCAPE_NAME: &str = "Ctrl-]";

/// Whether standard input is known to bring nothing: it is `/dev/null`, or a pipe that has ended.
pub(super) fn is_at_its_end() -> bool {
    let stdin = io::stdin();
    let mut polled = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    let has_ended = poll(&mut polled, PollTimeout::ZERO).is_ok()
        && polled[0].revents() == Some(PollFlags::POLLHUP);
    let device = |stat: FileStat| (stat.st_mode & libc::S_IFMT, stat.st_rdev);
    has_ended || fstat(&stdin).map(device) == stat("/dev/null").map(device)
}

pub(super) struct Input {
    taken: Sender<()>,
    escaped: Arc<AtomicBool>,
}

impl Input {
    /// A pipe is read one piece at a time, so that neither side buffers what the command does not
    /// read. A terminal is always read, so that the escape key is seen.
    pub(super) fn forward(requests: Requests, is_terminal: bool) -> Self {
        let (taken, acknowledgements) = mpsc::channel();
        let escaped = Arc::new(AtomicBool::new(false));
        let pressed = escaped.clone();
        thread::spawn(move || {
            let mut buffer = [0; 32 << 10];
            loop {
                let length = io::stdin().read(&mut buffer).unwrap_or(0);
                if is_terminal && buffer[..length].contains(&ESCAPE) {
                    break pressed.store(true, Ordering::Relaxed);
                }
                requests.send(&Request::Input(ByteBuf::from(&buffer[..length])));
                if length == 0 || !is_terminal && acknowledgements.recv().is_err() {
                    break;
                }
            }
        });
        Self { taken, escaped }
    }

    pub(super) fn acknowledge(&self) {
        let _ = self.taken.send(());
    }

    pub(super) fn has_escaped(&self) -> bool {
        self.escaped.load(Ordering::Relaxed)
    }
}

//! The virtio port to the host.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
    sync::Mutex,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use perfclock_protocol::{ByteBuf, CHUNK, Event, PORT_NAME, Request, encode, read_message};

pub(super) struct Channel {
    from: File,
    /// The lock keeps the frames of different threads apart.
    to: Mutex<File>,
}

impl Channel {
    pub(super) fn over(from: File, to: File) -> &'static Self {
        Box::leak(Box::new(Self {
            from,
            to: to.into(),
        }))
    }

    /// Waits for the port. The deadline is the host's, since virtual time races while idle.
    pub(super) fn open() -> Result<&'static Self> {
        loop {
            let ports = fs::read_dir("/sys/class/virtio-ports")
                .context("the kernel needs CONFIG_VIRTIO_CONSOLE=y")?;
            for port in ports.flatten() {
                let name = fs::read_to_string(port.path().join("name")).unwrap_or_default();
                if name.trim_end() == PORT_NAME {
                    let device = Path::new("/dev").join(port.file_name());
                    let port = File::options().read(true).write(true).open(device)?;
                    return Ok(Self::over(port.try_clone()?, port));
                }
            }
            thread::sleep(Duration::from_millis(2));
        }
    }

    pub(super) fn send(&self, event: &Event) {
        let frame = encode(event);
        // This fails only while the machine is going down, which the host sees for itself.
        let _ = self.to.lock().map(|mut to| to.write_all(&frame));
    }

    /// Sends all that can be read, in pieces.
    pub(super) fn forward(&self, mut from: File, event: fn(ByteBuf) -> Event) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        loop {
            match from.read(&mut buffer)? {
                0 => return Ok(()),
                length => self.send(&event(ByteBuf::from(&buffer[..length]))),
            }
        }
    }

    /// Only for use after a `send`: until the host has connected, a read finds the end of file.
    pub(super) fn receive(&self) -> io::Result<Request> {
        read_message(&self.from)
    }
}

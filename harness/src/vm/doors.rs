//! The ways into a guest while its command runs: `--forward`'s ports, and a socket for `attach`.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{
            fs::DirBuilderExt,
            net::{UnixListener, UnixStream},
        },
    },
    path::PathBuf,
    process,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use nix::sys::socket::{Shutdown, shutdown};
use perfclock_protocol::{Destination, Event, Request, Tunnels};

use super::Requests;
use crate::{
    host::{cache::Cache, interrupt},
    progress,
    target::Forward,
};

/// The cache's directory with a socket `NAME` for each guest, and its command in `NAME.txt`.
pub(crate) struct Registry {
    dir: File,
}

impl Registry {
    pub(crate) fn open() -> Result<Self> {
        let path = Cache::open()?.root().join("running");
        // Whoever connects is root in the guest.
        DirBuilder::new()
            .mode(0o700)
            .recursive(true)
            .create(&path)?;
        Ok(Self {
            dir: File::open(path)?,
        })
    }

    /// A socket's path may be only 107 bytes long.
    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.dir.as_raw_fd()).into()
    }

    fn forget(&self, name: &str) {
        let _ = fs::remove_file(self.path(name));
        let _ = fs::remove_file(self.path(name).with_extension("txt"));
    }

    /// The name and the command of each guest that is running.
    pub(crate) fn guests(&self) -> Result<Vec<(String, String)>> {
        let mut guests = Vec::new();
        for file in fs::read_dir(self.path(""))? {
            let file = file?;
            let Some(name) = file
                .file_name()
                .to_str()
                .and_then(|it| it.strip_suffix(".txt"))
                .map(String::from)
            else {
                continue;
            };
            let Ok(mut label) = File::open(file.path()) else {
                continue;
            };
            match label.try_lock_shared() {
                Ok(()) => self.forget(&name),
                Err(_) => guests.push((name, io::read_to_string(&mut label)?)),
            }
        }
        guests.sort();
        Ok(guests)
    }

    pub(crate) fn connect(&self, name: &str) -> io::Result<UnixStream> {
        UnixStream::connect(self.path(name))
    }

    /// The guest is listed for as long as the file stays open.
    fn enter(&self, name: &str, command: &str) -> Result<(UnixListener, File)> {
        self.forget(name);
        let listener = UnixListener::bind(self.path(name))?;
        let mut label = tempfile::NamedTempFile::new_in(self.path(""))?;
        label.as_file().lock()?;
        label.write_all(command.as_bytes())?;
        let label = label.persist(self.path(name).with_extension("txt"))?;
        Ok((listener, label))
    }
}

/// They close when this is dropped.
pub(super) struct Doors {
    tunnels: Tunnels,
    requests: Requests,
    keepers: Vec<(OwnedFd, JoinHandle<()>)>,
    listing: Option<(Arc<Registry>, String, File, interrupt::Guard)>,
}

fn next_number() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Doors {
    pub(super) fn open(requests: &Requests, ports: &[Forward], command: &str) -> Result<Self> {
        let sender = requests.clone();
        let mut this = Self {
            tunnels: Tunnels::new(move |number, flow| sender.send(&Request::Tunnel(number, flow))),
            requests: requests.clone(),
            keepers: Vec::new(),
            listing: None,
        };
        for &Forward { host, guest } in ports {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host)).with_context(|| {
                format!("cannot listen on port {host}; choose another with --forward PORT:{guest}")
            })?;
            let address = listener.local_addr()?;
            progress::info_once(format_args!(
                "Forwarding {address} to the guest's port {guest}"
            ));
            this.keep(listener, Destination::Port(guest), |listener| {
                let socket = listener.accept()?.0;
                Ok((socket.try_clone()?, socket))
            })?;
        }
        // Not every file system can hold a socket.
        if let Err(error) = this.let_visitors_in(command) {
            progress::warn_once(format_args!("`attach` cannot reach this guest: {error:#}"));
        }
        Ok(this)
    }

    fn let_visitors_in(&mut self, command: &str) -> Result<()> {
        let (registry, name) = (
            Arc::new(Registry::open()?),
            format!("{}-{}", process::id(), next_number()),
        );
        let (listener, label) = registry.enter(&name, command)?;
        let (on_signal, own_name) = (Arc::clone(&registry), name.clone());
        let guard = interrupt::on_signal(move || on_signal.forget(&own_name));
        self.listing = Some((registry, name, label, guard));
        self.keep(listener, Destination::Visit, |listener| {
            let socket = listener.accept()?.0;
            Ok((socket.try_clone()?, socket))
        })
    }

    /// Gives each connection that `accept` returns, as two handles, a tunnel.
    fn keep<L: AsFd + Send + 'static, S: Read + Write + AsRawFd + Send + 'static>(
        &mut self,
        listener: L,
        to: Destination,
        accept: fn(&L) -> io::Result<(S, S)>,
    ) -> Result<()> {
        let (tunnels, requests) = (self.tunnels.clone(), self.requests.clone());
        let handle = listener.as_fd().try_clone_to_owned()?;
        let keeper = thread::spawn(move || {
            while let Ok((from, writer)) = accept(&listener) {
                let number = next_number();
                let close = |socket: S| _ = shutdown(socket.as_raw_fd(), Shutdown::Write);
                let announce = || requests.send(&Request::Connect(number, to));
                tunnels.connect(number, announce, from, writer, close);
            }
        });
        self.keepers.push((handle, keeper));
        Ok(())
    }

    /// Passes on an event that is not for a tunnel.
    pub(super) fn absorb(&self, event: Event) -> Option<Event> {
        match event {
            Event::Tunnel(number, flow) => self.tunnels.take(number, flow),
            Event::Started => {
                // The guest has rebooted.
                self.tunnels.close_all();
                return Some(event);
            }
            event => return Some(event),
        }
        None
    }
}

impl Drop for Doors {
    fn drop(&mut self) {
        for (listener, keeper) in self.keepers.drain(..) {
            // That makes `accept` fail.
            let _ = shutdown(listener.as_raw_fd(), Shutdown::Both);
            let _ = keeper.join();
        }
        self.tunnels.close_all();
        (self.listing.iter()).for_each(|(registry, name, ..)| registry.forget(name));
    }
}

//! What a machine may have besides CPUs and memory, and QEMU's arguments for it.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    os::{
        fd::{AsRawFd, RawFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    Virtiofsd,
    guard::{Guard, Served},
    machine::Machine,
    origin::inherited_path,
};

/// The optional parts of a machine.
#[derive(Debug, Default)]
pub struct Devices {
    /// Directories of the host's, each with the tag by which the guest mounts it.
    pub exports: Vec<Export>,
    /// Raw disks, which the guest sees as `/dev/vda` and on.
    pub disks: Vec<File>,
    /// A network card, through which the guest reaches whatever the host does.
    pub network: bool,
    /// If more than one, memory and CPUs are divided evenly among so many nodes.
    pub numa_nodes: u32,
    /// Further arguments for QEMU.
    pub arguments: Vec<OsString>,
}

/// A directory that the guest can mount.
#[derive(Debug)]
pub struct Export {
    /// What the guest calls it.
    pub tag: String,
    /// Who answers for it.
    pub server: Server,
}

/// The host's side of an [`Export`].
#[derive(Debug)]
pub enum Server {
    /// A daemon that is already serving.
    Virtiofs(Virtiofsd),
    /// QEMU itself.
    NineP {
        /// The directory.
        path: PathBuf,
        /// Otherwise QEMU refuses every write.
        writable: bool,
    },
}

/// `start` and then `path`. In an option's value, QEMU reads two commas as one.
pub(crate) fn option(start: &str, path: &Path) -> OsString {
    let parts: Vec<_> = path
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b',')
        .collect();
    OsString::from_vec([start.as_bytes(), &parts.join(&b",,"[..])].concat())
}

impl Devices {
    fn daemons(&self) -> impl Iterator<Item = &Virtiofsd> {
        self.exports
            .iter()
            .filter_map(|export| match &export.server {
                Server::Virtiofs(daemon) => Some(daemon),
                Server::NineP { .. } => None,
            })
    }

    pub(crate) fn has_daemon(&self) -> bool {
        self.daemons().next().is_some()
    }

    /// What a saved guest knows of them, if it has mounted nothing. Nothing if they prevent a save.
    pub(crate) fn fingerprint(&self) -> Option<String> {
        let Self {
            exports,
            disks,
            network,
            numa_nodes,
            arguments,
        } = self;
        if self.has_daemon() || *network || *numa_nodes > 1 || !arguments.is_empty() {
            return None;
        }
        let tags: Vec<_> = exports.iter().map(|export| &export.tag).collect();
        let sizes = disks.iter().map(|disk| Some(disk.metadata().ok()?.len()));
        Some(format!("{tags:?} {:?}", sizes.collect::<Option<Vec<_>>>()?))
    }

    /// What must start QEMU, if that serves a directory itself and also reads the `needed` files.
    /// The exports' paths become those that it sees.
    pub(crate) fn guard(&mut self, mut needed: Vec<PathBuf>) -> Result<Option<Guard>> {
        let (mut served, mut paths) = (Vec::new(), Vec::new());
        for export in &mut self.exports {
            if let Server::NineP { path, writable } = &mut export.server {
                let (dir, writable) = (path.clone(), *writable);
                served.push(Served { dir, writable });
                paths.push(path);
            }
        }
        if served.is_empty() {
            return Ok(None);
        }
        needed.extend(self.disks.iter().map(inherited_path));
        let guard = Guard::new(served, needed)?;
        for (path, seen) in paths.into_iter().zip(&guard.paths) {
            path.clone_from(seen);
        }
        Ok(Some(guard))
    }

    /// Those that [`Self::arguments`] names, which QEMU must inherit.
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let sockets = self.daemons().map(|daemon| daemon.socket.as_raw_fd());
        sockets.chain(self.disks.iter().map(File::as_raw_fd))
    }

    pub(crate) fn arguments(&self, machine: &Machine, cpus: u32, memory: u32) -> Vec<OsString> {
        let mut words: Vec<OsString> = Vec::new();
        let mut add = |flag: &str, value: &dyn AsRef<OsStr>| {
            words.extend([flag.into(), value.as_ref().into()])
        };
        // A daemon reads and writes the guest's memory itself.
        let backend = match self.has_daemon() {
            true => "memory-backend-memfd,share=on",
            false => "memory-backend-ram",
        };
        let nodes = self.numa_nodes;
        if nodes > 1 {
            for node in 0..nodes {
                let size = memory * (node + 1) / nodes - memory * node / nodes;
                let own = (0..cpus).filter(|cpu| cpu * nodes.min(cpus) / cpus == node);
                let own: Vec<_> = own.map(|cpu| format!(",cpus={cpu}")).collect();
                add("-object", &format!("{backend},id=node{node},size={size}M"));
                add("-numa", &format!("node,memdev=node{node}{}", own.concat()));
            }
            // A socket cannot span nodes.
            add("-smp", &format!("sockets={cpus}"));
        } else if self.has_daemon() {
            add("-object", &format!("{backend},id=memory,size={memory}M"));
            add("-machine", &"memory-backend=memory");
        }

        let bus = &machine.virtio_suffix;
        for Export { tag, server } in &self.exports {
            match server {
                Server::Virtiofs(daemon) => {
                    add(
                        "-chardev",
                        &format!("socket,id={tag},fd={}", daemon.socket.as_raw_fd()),
                    );
                    add(
                        "-device",
                        &format!("vhost-user-fs-{bus},chardev={tag},tag={tag}"),
                    );
                }
                Server::NineP { path, writable } => {
                    let readonly = if *writable { "off" } else { "on" };
                    let start = format!(
                        "local,id={tag},security_model=none,multidevs=remap,readonly={readonly},path="
                    );
                    add("-fsdev", &option(&start, path));
                    add(
                        "-device",
                        &format!("virtio-9p-{bus},fsdev={tag},mount_tag={tag}"),
                    );
                }
            }
        }
        for (index, disk) in self.disks.iter().enumerate() {
            let file = format!("file={}", inherited_path(disk).display());
            add(
                "-drive",
                &format!("if=none,id=disk{index},format=raw,cache=unsafe,discard=unmap,{file}"),
            );
            add("-device", &format!("virtio-blk-{bus},drive=disk{index}"));
        }
        if self.network {
            add("-netdev", &"user,id=net");
            // Its boot ROM is in a package of its own.
            let rom = if bus == "pci" { ",romfile=" } else { "" };
            add("-device", &format!("virtio-net-{bus},netdev=net{rom}"));
        }
        words.extend(self.arguments.iter().cloned());
        words
    }
}

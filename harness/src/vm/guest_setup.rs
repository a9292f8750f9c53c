//! What every boot gets besides its task: files, modules, shares, disks and an environment.

use std::{
    collections::BTreeSet,
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use anyhow::{Context, Result, bail, ensure};
use perfclock_protocol::{ByteBuf, CONFIG_PATH, CommandSpec, Job, Share, Task};
use perfclock_qemu::{Devices, Export, Server, Virtiofsd};

use crate::{
    host::cache::Cache,
    kbuild::{Kernel, modules::Modules},
    payload::{self, Files},
    progress,
    target::Machine,
};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
/// More than this is shared instead of copied, since every boot would wait for the copy.
const MAX_COPIED_MODULES: u64 = 16 << 20;

const CHANNEL_DRIVERS: &[&str] = &["virtio_pci", "virtio_mmio", "virtio_console"];
const SHARE_DRIVERS: &[&str] = &["virtiofs", "9pnet_virtio", "9p", "overlay"];
const DISK_DRIVERS: &[&str] = &["virtio_blk"];

/// A directory of the host's, and where the guest mounts it.
struct Mount {
    from: PathBuf,
    at: PathBuf,
    live: bool,
}

pub(super) struct GuestSetup<'a> {
    pub files: Files,
    machine: &'a Machine,
    /// The options that are built in or modules, if the config is known.
    options: Option<BTreeSet<String>>,
    early_modules: Vec<String>,
    mounts: Vec<Mount>,
}

fn bytes(text: impl AsRef<OsStr>) -> ByteBuf {
    ByteBuf::from(text.as_ref().as_bytes())
}

/// A command with pipes and no input. With no `directory`, relative paths mean what they do here.
pub(crate) fn command_at(directory: Option<&Path>, argv: &[impl AsRef<OsStr>]) -> CommandSpec {
    let here = env::current_dir()
        .ok()
        .filter(|dir| !Files::is_hidden(dir) && dir.to_str().is_some());
    CommandSpec {
        argv: argv.iter().map(bytes).collect(),
        directory: bytes(directory.or(here.as_deref()).unwrap_or("/".as_ref())),
        terminal: None,
        takes_input: false,
    }
}

impl<'a> GuestSetup<'a> {
    pub(super) fn new(kernel: &Kernel, machine: &'a Machine) -> Result<Self> {
        let host_files = &machine.host_files;
        let options = kernel.options("y").zip(kernel.options("m"));
        let mut this = Self {
            files: payload::base(kernel.arch, !host_files.host_root)?,
            machine,
            options: options.map(|(built_in, modules)| &built_in | &modules),
            early_modules: Vec::new(),
            mounts: Vec::new(),
        };
        if let Some(config) = kernel.config.clone().filter(|_| this.options.is_some()) {
            this.files.add_data(config, CONFIG_PATH.into());
        }
        if host_files.host_root {
            this.mount("/".into(), "/".into(), false);
        } else {
            host_files
                .add
                .iter()
                .try_for_each(|path| this.files.add(path))?;
        }
        for dir in &host_files.share {
            let dir = payload::absolute(dir)?;
            this.mount(dir.clone(), dir, true);
        }
        match kernel
            .modules
            .as_deref()
            .map(Modules::prepare)
            .transpose()?
            .flatten()
        {
            Some(modules) => this.add_modules(modules)?,
            None => ensure!(
                !kernel
                    .options("m")
                    .is_some_and(|modules| modules.contains("VIRTIO_CONSOLE")),
                "this kernel's virtio drivers are modules, which are not at hand; \
                 keep the image in its build tree, or in a boot/ beside lib/modules/RELEASE"
            ),
        }
        // A directory is mounted before those inside it.
        this.mounts.sort_by(|a, b| a.at.cmp(&b.at));
        this.mounts.dedup_by(|a, b| a.at == b.at);
        for (wanted, option, flag) in [
            (host_files.host_root, "OVERLAY_FS", "--host-root"),
            (!machine.disk.is_empty(), "VIRTIO_BLK", "--disk"),
            (machine.numa > 1, "NUMA", "--numa"),
        ] {
            ensure!(
                !wanted || this.may_have(option),
                "{flag} needs a kernel with CONFIG_{option}"
            );
        }
        Ok(this)
    }

    fn mount(&mut self, from: PathBuf, at: PathBuf, live: bool) {
        self.mounts.push(Mount { from, at, live });
    }

    fn may_have(&self, option: &str) -> bool {
        self.options
            .as_ref()
            .is_none_or(|options| options.contains(option))
    }

    fn add_modules(&mut self, modules: Modules) -> Result<()> {
        let (from, at) = (&modules.host_dir, &modules.guest_dir);
        let can_share = || self.server(from, false).is_ok();
        if modules.bytes > MAX_COPIED_MODULES && can_share() {
            self.mount(from.clone(), at.clone(), false);
        } else {
            self.files.add_as(from, at)?;
        }
        let mut drivers = CHANNEL_DRIVERS.to_vec();
        drivers.extend(SHARE_DRIVERS.iter().filter(|_| !self.mounts.is_empty()));
        drivers.extend(
            DISK_DRIVERS
                .iter()
                .filter(|_| !self.machine.disk.is_empty()),
        );
        for module in modules.load_order(&drivers)? {
            self.files.add_data(from.join(&module), at.join(&module));
            self.early_modules
                .push(at.join(module).display().to_string());
        }
        self.files.claim(modules.entry);
        Ok(())
    }

    fn server(&self, dir: &Path, live: bool) -> Result<Server> {
        let why = match self
            .may_have("VIRTIO_FS")
            .then(|| Virtiofsd::start(dir, live))
        {
            Some(Ok(daemon)) => return Ok(Server::Virtiofs(daemon)),
            Some(Err(error)) => format!("virtiofsd cannot serve: {error:#}"),
            None => "the kernel lacks CONFIG_VIRTIO_FS".into(),
        };
        if !self.may_have("9P_FS") {
            bail!(
                "cannot share {}: the kernel lacks CONFIG_9P_FS, and {why}",
                dir.display()
            );
        }
        progress::info_once(format_args!("Using 9p, as {why}"));
        Ok(Server::NineP {
            path: dir.into(),
            writable: live,
        })
    }

    /// Starts what one boot needs on the host's side.
    pub(super) fn equip(&self, task: Task, files: &Files) -> Result<(Job, Devices)> {
        let mut devices = Devices {
            numa_nodes: self.machine.numa,
            arguments: self.machine.qemu_arg.clone(),
            ..Devices::default()
        };
        for &size in &self.machine.disk {
            let disk = tempfile::tempfile_in(Cache::open()?.root())?;
            disk.set_len(size)
                .context("cannot make a scratch disk of that size")?;
            devices.disks.push(disk);
        }
        let mut shares = Vec::new();
        for (index, mount) in self.mounts.iter().enumerate() {
            let (tag, server) = (
                format!("share{index}"),
                self.server(&mount.from, mount.live)?,
            );
            shares.push(Share {
                tag: tag.clone(),
                virtiofs: matches!(server, Server::Virtiofs(_)),
                path: bytes(&mount.at),
                live: mount.live,
            });
            devices.exports.push(Export { tag, server });
        }
        let environment = self.environment(files)?.into_iter();
        let job = Job {
            environment: environment
                .map(|(name, value)| (bytes(name), bytes(value)))
                .collect(),
            modules: self.early_modules.clone(),
            shares,
            unix_seconds: UNIX_EPOCH.elapsed()?.as_secs().cast_signed(),
            task,
        };
        Ok((job, devices))
    }

    /// Of two that have one name, the later wins.
    fn environment(&self, files: &Files) -> Result<Vec<(OsString, OsString)>> {
        let host_files = &self.machine.host_files;
        let ours = [("PATH", PATH), ("HOME", "/root"), ("TERM", "dumb")];
        let mut all = ours
            .map(|(name, value)| (name.into(), value.into()))
            .to_vec();
        let hosts = |name: &str| Some((name.into(), env::var_os(name)?));
        all.extend(hosts("TERM"));
        if host_files.host_root {
            all.extend(
                ["HOME", "LANG", "LD_LIBRARY_PATH"]
                    .into_iter()
                    .filter_map(hosts),
            );
            if let Some((name, mut path)) = hosts("PATH") {
                path.push(format!(":{PATH}"));
                all.push((name, path));
            }
        } else if !files.library_dirs.is_empty() {
            let dirs = files
                .library_dirs
                .iter()
                .filter(|dir| !dir.as_os_str().as_bytes().contains(&b':'));
            all.push(("LD_LIBRARY_PATH".into(), env::join_paths(dirs)?));
        }
        all.extend(host_files.env.iter().cloned());
        Ok(all)
    }
}

//! What every boot gets besides its task: files, modules, shares, disks and an environment.

use std::{
    collections::BTreeSet,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Result, bail, ensure};
use perfclock_protocol::{
    BOOT_VARIABLE, ByteBuf, CONFIG_PATH, CommandSpec, Job, SEED_VARIABLE, Setup, Share, Task,
};
use perfclock_qemu::{Accel, Devices, Export, Server, VIRTUAL_EPOCH, Virtiofsd};

use crate::{
    kbuild::{Kernel, external::External, modules::Modules},
    payload::{self, Files},
    progress,
    target::Machine,
    vm::disks,
};

const PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
/// More than this is shared instead of copied, since every boot would wait for the copy.
const MAX_COPIED_MODULES: u64 = 16 << 20;

const CHANNEL_DRIVERS: &[&str] = &["virtio_pci", "virtio_mmio", "virtio_console"];
const NINE_P_DRIVERS: &[&str] = &["9pnet_virtio", "9p"];
const SHARE_DRIVERS: &[&str] = &["virtiofs", "overlay"];
const DISK_DRIVERS: &[&str] = &["virtio_blk"];
const NETWORK_DRIVERS: &[&str] = &["virtio_net"];

/// A directory of the host's, and where the guest mounts it.
struct Mount {
    from: PathBuf,
    at: PathBuf,
    kind: MountKind,
}

#[derive(Clone, Copy, PartialEq)]
enum MountKind {
    Share,
    Root,
    /// Over 9p where the kernel has that, since a guest with virtiofs cannot be saved.
    Modules,
}

pub(super) struct GuestSetup<'a> {
    pub files: Files,
    machine: &'a Machine,
    /// The options that are built in or modules, if the config is known.
    options: Option<BTreeSet<String>>,
    early_modules: Vec<String>,
    mounts: Vec<Mount>,
    /// The modules of `--module`, by their paths in the guest.
    sent_files: Vec<(String, ByteBuf)>,
}

/// What one boot needs beyond the command line's choices.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub virtual_time: bool,
    /// A CPU that waits for its turn would be charged the wait, so there is one if they take turns.
    pub times_cpus: bool,
    /// The least memory, in MiB.
    pub memory: u32,
    pub boot_args: Vec<String>,
}

/// What one guest is to be and to do.
pub(super) struct Order<'a> {
    pub shape: &'a Shape,
    pub files: Files,
    pub task: Task,
    pub seed: u64,
}

/// Less than the longest tick. Steps of the golden ratio spread consecutive seeds evenly over that.
fn delay(seed: u64) -> Duration {
    Duration::from_nanos(seed.wrapping_mul(6_180_339) % 10_000_000)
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
            sent_files: Vec::new(),
        };
        if let Some(config) = kernel.config.clone().filter(|_| this.options.is_some()) {
            this.files.add_data(config, CONFIG_PATH.into());
        }
        if host_files.host_root {
            this.mount("/".into(), "/".into(), MountKind::Root);
        } else {
            host_files
                .add
                .iter()
                .try_for_each(|path| this.files.add(path))?;
        }
        for dir in &host_files.share {
            let dir = payload::absolute(dir)?;
            this.mount(dir.clone(), dir, MountKind::Share);
        }
        for module in &kernel.external {
            let content = fs::read(&module.stripped)?;
            this.sent_files.push((module.guest_path(), content.into()));
        }
        match Modules::of(kernel)? {
            Some(modules) => this.add_modules(modules, &kernel.external)?,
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
            (machine.network, "VIRTIO_NET", "--network"),
            (machine.numa > 1, "NUMA", "--numa"),
        ] {
            ensure!(
                !wanted || this.may_have(option),
                "{flag} needs a kernel with CONFIG_{option}"
            );
        }
        Ok(this)
    }

    fn mount(&mut self, from: PathBuf, at: PathBuf, kind: MountKind) {
        self.mounts.push(Mount { from, at, kind });
    }

    fn has(&self, option: &str) -> bool {
        self.options.is_some() && self.may_have(option)
    }

    fn may_have(&self, option: &str) -> bool {
        self.options
            .as_ref()
            .is_none_or(|options| options.contains(option))
    }

    fn add_modules(&mut self, modules: Modules, external: &[External]) -> Result<()> {
        let (from, at) = (&modules.host_dir, &modules.guest_dir);
        let can_share = || self.server(from, MountKind::Modules).is_ok();
        if modules.bytes > MAX_COPIED_MODULES && can_share() {
            self.mount(from.clone(), at.clone(), MountKind::Modules);
        } else {
            self.files.add_as(from, at)?;
        }
        let mut drivers = CHANNEL_DRIVERS.to_vec();
        drivers.extend(NINE_P_DRIVERS.iter().filter(|_| !self.mounts.is_empty()));
        let needs_more = |mount: &Mount| mount.kind != MountKind::Modules || !self.has("9P_FS");
        drivers.extend(
            SHARE_DRIVERS
                .iter()
                .filter(|_| self.mounts.iter().any(needs_more)),
        );
        drivers.extend(
            DISK_DRIVERS
                .iter()
                .filter(|_| !self.machine.disk.is_empty()),
        );
        drivers.extend(NETWORK_DRIVERS.iter().filter(|_| self.machine.network));
        for module in modules.load_order(&drivers)? {
            ensure!(
                !external
                    .iter()
                    .any(|it| Path::new(&module).ends_with(&it.file_name)),
                "--module replaces {module}, which the guest needs before it gets your modules; \
                 give yours another name, or use a kernel that has the driver built in"
            );
            self.files.add_data(from.join(&module), at.join(&module));
            self.early_modules
                .push(at.join(module).display().to_string());
        }
        self.files.claim(modules.entry);
        Ok(())
    }

    fn server(&self, dir: &Path, kind: MountKind) -> Result<Server> {
        let live = kind == MountKind::Share;
        let nine_p = Server::NineP {
            path: dir.into(),
            writable: live,
        };
        if kind == MountKind::Modules && self.has("9P_FS") {
            return Ok(nine_p);
        }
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
        Ok(nine_p)
    }

    /// What a guest gets from the host in the host's own time, if anything.
    pub(super) fn inexact_part(&self) -> Option<&'static str> {
        let mount = self.mounts.first().map(|mount| match mount.kind {
            MountKind::Share => "--share",
            MountKind::Root => "--host-root",
            MountKind::Modules => "the share with this kernel's modules",
        });
        let machine = self.machine;
        let flags = [
            (!machine.disk.is_empty(), "--disk"),
            (machine.network, "--network"),
            (!machine.forward.is_empty(), "--forward"),
            (machine.reboots > 0, "--reboots"),
        ];
        mount.or(flags
            .into_iter()
            .find_map(|(given, flag)| given.then_some(flag)))
    }

    /// Starts what one boot needs on the host's side.
    pub(super) fn equip(&self) -> Result<(Vec<Share>, Devices)> {
        let mut devices = Devices {
            numa_nodes: self.machine.numa,
            arguments: self.machine.qemu_arg.clone(),
            network: self.machine.network,
            disks: self
                .machine
                .disk
                .iter()
                .map(disks::open)
                .collect::<Result<_>>()?,
            exports: Vec::new(),
        };
        let mut shares = Vec::new();
        for (index, mount) in self.mounts.iter().enumerate() {
            let (tag, server) = (
                format!("share{index}"),
                self.server(&mount.from, mount.kind)?,
            );
            shares.push(Share {
                tag: tag.clone(),
                virtiofs: matches!(server, Server::Virtiofs(_)),
                path: bytes(&mount.at),
                live: mount.kind == MountKind::Share,
            });
            devices.exports.push(Export { tag, server });
        }
        Ok((shares, devices))
    }

    pub(super) fn for_init(&self, job: Option<Job>) -> Setup {
        Setup {
            modules: self.early_modules.clone(),
            on_hosts_root: self.mounts.iter().any(|mount| mount.at == Path::new("/")),
            job,
        }
    }

    /// Under icount it takes nothing from the host that could differ the next time.
    pub(super) fn job(&self, order: &Order, shares: Vec<Share>, accel: Accel) -> Result<Job> {
        let is_exact = accel == Accel::Icount;
        let mut entropy = [0; 32];
        match is_exact {
            true => entropy[..8].copy_from_slice(&order.seed.to_le_bytes()),
            false => File::open("/dev/urandom")?.read_exact(&mut entropy)?,
        }
        let (delay, date) = match is_exact {
            true => (delay(order.seed), VIRTUAL_EPOCH),
            false => (Duration::ZERO, UNIX_EPOCH.elapsed()?),
        };
        let environment = self.environment(order, is_exact)?.into_iter();
        Ok(Job {
            environment: environment
                .map(|(name, value)| (bytes(name), bytes(value)))
                .collect(),
            shares,
            delay,
            date,
            entropy,
            files: self.sent_files.clone(),
            keeps_disks: self.machine.keeps_a_disk(),
            may_reboot: self.machine.reboots > 0 && matches!(order.task, Task::Command(_)),
            has_network: self.machine.network,
            task: order.task.clone(),
        })
    }

    /// Of two that have one name, the later wins.
    fn environment(&self, order: &Order, is_exact: bool) -> Result<Vec<(OsString, OsString)>> {
        let (host_files, files) = (&self.machine.host_files, &order.files);
        let seed = order.seed.to_string();
        let ours = [
            ("PATH", PATH),
            ("HOME", "/root"),
            ("TERM", "dumb"),
            (SEED_VARIABLE, &seed),
        ];
        let mut all = ours
            .map(|(name, value)| (name.into(), value.into()))
            .to_vec();
        all.extend((self.machine.reboots > 0).then(|| (BOOT_VARIABLE.into(), "1".into())));
        let hosts = |name: &str| Some((name.into(), env::var_os(name)?));
        let has_terminal = matches!(&order.task, Task::Command(it) if it.terminal.is_some());
        all.extend(hosts("TERM").filter(|_| has_terminal || !is_exact));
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

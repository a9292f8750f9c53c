//! The messages between the harness and its guest.
//!
//! The host puts a [`Setup`] in the initramfs. From then on [`Event`]s and [`Request`]s travel over
//! a virtio port, so nothing that is printed on the console can pass for a result.
//!
//! Both sides are built from one source. This crate is internal, and any release may change it.

mod frame;
mod tunnel;

use std::time::Duration;

pub use frame::{Decoder, encode, read_message};
use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf;
pub use tunnel::{Destination, Flow, Tunnels};

/// Where the initramfs has the guest program.
pub const PROGRAM_PATH: &str = "/bin/perfclock-guest";
/// Where the initramfs has busybox, if it has one.
pub const BUSYBOX_PATH: &str = "/bin/busybox";
/// Where the initramfs has the encoded [`Setup`].
pub const SETUP_PATH: &str = "/etc/perfclock-setup";
/// Init copies the kernel's config from here to `/boot`, since only it is sure of the release.
pub const CONFIG_PATH: &str = "/etc/perfclock-config";
/// With the host's root, the initramfs keeps here the files that go on top of that.
pub const OVERLAY_PATH: &str = "/on-top";
/// The name of the virtio port.
pub const PORT_NAME: &str = "perfclock";
/// With this argument the guest program prints its encoded `Vec<CheckInfo>` and touches nothing.
pub const LIST_ARGUMENT: &str = "--list";
/// With this argument, an empty disk and a command, it runs the command with `/` and the current
/// directory on that disk.
pub const ON_DISK_ARGUMENT: &str = "--on-disk";

/// With its header, so much data fits one write to a virtio port.
pub const CHUNK: usize = 32_000;

/// The variable that counts the boots of a command that may reboot, from 1.
pub const BOOT_VARIABLE: &str = "PERFCLOCK_BOOT";
/// The variable in which a check or a command finds its seed.
pub const SEED_VARIABLE: &str = "PERFCLOCK_SEED";
/// For so long after a command, a kernel report is still the command's.
pub const AFTERMATH: Duration = Duration::from_secs(1);

/// What a check asks of the boot that it runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need<Text = String> {
    /// One CPU whose clock counts instructions, so that the host's load cannot be seen.
    VirtualTime,
    /// Real time and at least two CPUs.
    Smp,
    /// An x86-64 guest.
    X86_64,
    /// An arm64 guest.
    Arm64,
    /// A named set of files from the host.
    Kit(Text),
    /// To be left out of the default suite.
    OnlyWhenNamed,
    /// A deadline, in seconds, other than the default.
    Timeout(u32),
    /// At least so many MiB of memory.
    Memory(u32),
    /// A boot that no other check shares.
    OwnBoot,
    /// A word on the kernel's command line.
    BootArg(Text),
    /// A kernel that no sanitizer, lockdep or coverage slows down.
    FullSpeed,
    /// A kernel with this option of `--profile distro,debug` built in, named without `CONFIG_`.
    Config(Text),
}

/// An entry in the catalogue of checks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckInfo<Text = String> {
    pub name: String,
    pub needs: Vec<Need<Text>>,
}

/// What init needs before it greets the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// Drivers that init needs before all else, in the order in which they load.
    pub modules: Vec<String>,
    /// Whether the job will have a share at `/`.
    pub on_hosts_root: bool,
    /// Without one, the guest waits for [`Request::Start`], and can be saved meanwhile.
    pub job: Option<Job>,
}

/// What one guest is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub environment: Vec<(ByteBuf, ByteBuf)>,
    /// In the order in which they are mounted. One at `/` becomes the root, under an overlay.
    pub shares: Vec<Share>,
    /// How long to wait before a command, so that seeds differ in where the ticks fall.
    pub delay: Duration,
    /// The time of day at which a command starts, since 1970.
    pub date: Duration,
    /// For the kernel's random numbers, from the start of a command.
    pub entropy: [u8; 32],
    /// Paths and contents. They change too often to be saved with a guest.
    pub files: Vec<(String, ByteBuf)>,
    /// Whether the disks outlive the guest.
    pub keeps_disks: bool,
    pub may_reboot: bool,
    /// Whether there is a card on QEMU's user network.
    pub has_network: bool,
    pub task: Task,
}

/// A directory of the host's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub tag: String,
    pub virtiofs: bool,
    pub path: ByteBuf,
    /// Otherwise it is read-only, and taken never to change.
    pub live: bool,
}

impl Share {
    /// Whether this is the host's root.
    pub fn is_root(&self) -> bool {
        &self.path[..] == b"/"
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Checks {
        runs: Vec<CheckRun>,
        virtual_time: bool,
    },
    Command(CommandSpec),
    /// The boot was all.
    Nothing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckRun {
    pub name: String,
    pub seed: u64,
}

/// A command to run. Arguments and paths are bytes, as they are to the kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandSpec {
    pub argv: Vec<ByteBuf>,
    pub directory: ByteBuf,
    /// Gives the command a terminal of this size instead of pipes.
    pub terminal: Option<TerminalSize>,
    /// Whether the host sends [`Request::Input`]. Otherwise there is none.
    pub takes_input: bool,
}

/// A second command, beside the job's. It starts in the same directory and environment.
#[derive(Debug, Serialize, Deserialize)]
pub struct Visit {
    pub command: CommandSpec,
    /// Its `TERM`.
    pub terminal_type: Option<ByteBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// From the host to the guest.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// For a guest whose [`Setup`] has no job. It answers with [`Event::Started`].
    Start(Job),
    /// Asks for the kernel log so far, and then [`Event::Alive`].
    Ping,
    /// Asks for [`Event::Tasks`].
    DescribeTasks,
    /// Input for the command, or its end if empty. The next waits for [`Event::InputTaken`].
    Input(ByteBuf),
    Resize(TerminalSize),
    /// Asks for the file or directory at this absolute path, as [`Event::Fetched`].
    Fetch(ByteBuf),
    /// Asks for the disks to be written to, and then for [`Event::Synced`].
    Sync,
    /// Opens the tunnel with this number.
    Connect(u32, Destination),
    Tunnel(u32, Flow),
}

/// From the guest to the host.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The guest is set up and has sent its boot log.
    Hello(Hello),
    Started,
    KernelLog(Vec<LogLine>),
    /// The bits that `/proc/sys/kernel/tainted` has gained.
    Tainted(u64),
    /// Lockdep was on, or should have been, and now checks nothing.
    LockdepOff,
    Alive,
    Synced,
    /// Each user task's state and kernel stack.
    Tasks(String),

    /// The job's next check has ended, its processes are gone and its kernel log has been sent.
    CheckFinished(Findings),

    Stdout(ByteBuf),
    Stderr(ByteBuf),
    InputTaken,
    /// The command has ended, and what it left behind is being killed.
    Reaping,
    /// The command's status as a shell would report it. Its kernel log has been sent.
    Exited(u8),
    /// The [`AFTERMATH`] of a command or of [`Task::Nothing`] is over, and its log has been sent.
    Settled,
    Fetched(Piece),
    Tunnel(u32, Flow),

    /// Init itself cannot go on.
    Broken(String),
}

/// A part of the answer to [`Request::Fetch`]. A directory comes before what is in it.
#[derive(Debug, Serialize, Deserialize)]
pub enum Piece {
    Node(Node),
    /// More of the last file.
    Data(ByteBuf),
    /// That was all, or the reason why there is no more.
    End(Result<(), String>),
}

/// The mode of a [`Node`] that is named but not sent: as a `Directory` a mount such as proc, and
/// as a `File` a device, a pipe or a socket.
pub const LEFT_OUT: u32 = 0;

#[derive(Debug, Serialize, Deserialize)]
pub struct Node {
    /// Below what was asked for. Empty for that itself.
    pub path: ByteBuf,
    pub kind: NodeKind,
    pub mode: u32,
    pub modified: std::time::SystemTime,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum NodeKind {
    File,
    Directory,
    Link(ByteBuf),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {
    /// The contents of `/proc/version`.
    pub version: String,
    pub clocksource: String,
    pub high_resolution_timers: bool,
    pub cpus: u32,
    pub numa_nodes: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    pub microseconds: u64,
    /// False for what a program wrote to `/dev/kmsg`.
    pub from_kernel: bool,
    pub text: String,
}

/// From a check to init, which gathers these into [`Findings`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    Note(String),
    Metric(String, f64),
    Verdict(Verdict),
}

/// All that a check has to say.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Findings {
    pub verdict: Verdict,
    pub notes: Vec<String>,
    pub metrics: Vec<(String, f64)>,
    /// The end of what its processes printed.
    pub output: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Verdict {
    Pass,
    Fail(Failure),
    Skip(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
    pub expected: Option<String>,
    pub observed: Option<String>,
    /// File and line in the check's source.
    pub location: Option<String>,
    pub attachments: Vec<Attachment>,
}

impl Failure {
    /// A failure with nothing but a message.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            ..Self::default()
        }
    }
}

/// Evidence for a failure, such as the attr or the raw record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub title: String,
    pub text: String,
}

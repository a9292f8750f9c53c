//! Starts the daemon behind a virtiofs mount: the one in Rust, or the one that came with QEMU 7.

use std::{
    env,
    ffi::OsStr,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::{
            ffi::OsStrExt,
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    libc,
    sched::{CloneFlags, unshare},
    unistd::{getegid, geteuid},
};

use crate::guard::{DROPPED_CAPABILITIES, Guard, Served};

/// Where distributions put it, besides `PATH`.
const DIRECTORIES: [&str; 3] = ["/usr/libexec", "/usr/lib", "/usr/lib/qemu"];
/// vhost-user's GET_FEATURES, which changes nothing, and the length of the reply.
const GREETING: [u32; 3] = [1, 1, 0];
const REPLY_BYTES: usize = 20;
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// A daemon that has answered, and is killed on drop.
#[derive(Debug)]
pub struct Virtiofsd {
    child: Child,
    pub(crate) socket: UnixStream,
    guard: Guard,
}

impl Virtiofsd {
    /// Serves `dir`: live and writable, or else cached and such that no guest can write to it.
    pub fn start(dir: &Path, live: bool) -> Result<Self> {
        let program = find().context("it is not installed")?;
        let help = Command::new(&program).arg("--help").output()?.stdout;
        let help = String::from_utf8_lossy(&help);
        let served = Served {
            dir: dir.into(),
            writable: live,
        };
        let guard = Guard::new(vec![served], Vec::new())?;
        let mut command = command(&program, &help, &guard.paths[0], live)?;

        // No other user can connect first. The detour keeps the socket's name short.
        let private = tempfile::tempdir()?;
        let handle = File::open(private.path())?;
        let name = format!("/proc/self/fd/{}/socket", handle.as_raw_fd());
        let listener = UnixListener::bind(&name)?;
        let socket = UnixStream::connect(&name)?;
        command.arg(format!("--fd={}", listener.as_raw_fd()));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let child = guard
            .spawn(command, vec![listener.as_raw_fd()])
            .with_context(|| format!("cannot start {}", program.display()))?;
        drop(listener);
        let mut daemon = Self {
            child,
            socket,
            guard,
        };
        let answered = daemon.greet();
        answered.with_context(|| format!("{} does not answer", program.display()))?;
        // Without a chroot it stays in its directory by `openat2`, which the guard must judge.
        ensure!(
            geteuid().is_root() || !live || daemon.guard.can_judge(&daemon.child),
            "this host does not let the harness watch its system calls"
        );
        Ok(daemon)
    }

    fn greet(&mut self) -> io::Result<()> {
        self.socket
            .write_all(GREETING.map(u32::to_ne_bytes).as_flattened())?;
        self.socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        self.socket.read_exact(&mut [0; REPLY_BYTES])?;
        self.socket.set_read_timeout(None)
    }
}

impl Drop for Virtiofsd {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn find() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(DIRECTORIES.map(PathBuf::from));
    dirs.map(|dir| dir.join("virtiofsd"))
        .find(|program| program.is_file())
}

/// The sandboxes that are chosen need no second process.
fn command(program: &Path, help: &str, dir: &Path, live: bool) -> Result<Command> {
    let (uid, gid) = (geteuid(), getegid());
    let cache = if live { "auto" } else { "always" };
    let mut command = Command::new(program);
    if uid.is_root() {
        // It gives up if it cannot keep a capability that it expects.
        let dropped = DROPPED_CAPABILITIES.map(|(_, name)| format!("-{name}"));
        command.args(["-o", &format!("modcaps={}", dropped.join(":"))]);
    } else {
        ensure!(
            help.contains("--translate-uid"),
            "before version 1.13 it needs root"
        );
        // Whoever creates a file in the guest, it belongs to the user, as it does over 9p.
        command.arg(format!("--translate-uid=squash-guest:0:{uid}:{}", u32::MAX));
        command.arg(format!("--translate-gid=squash-guest:0:{gid}:{}", u32::MAX));
        // Only root can use them, and trying reads a file in /proc that the guard may forbid.
        command.arg("--inode-file-handles=never");
    }
    if help.contains("--shared-dir") {
        let sandbox = if uid.is_root() { "chroot" } else { "none" };
        command
            .args(["--cache", cache, "--sandbox", sandbox, "--shared-dir"])
            .arg(dir);
    } else {
        let mut options = format!("-ocache={cache},sandbox=chroot,source=").into_bytes();
        for &byte in dir.as_os_str().as_bytes() {
            options.extend(
                b",\\"
                    .contains(&byte)
                    .then_some(b'\\')
                    .into_iter()
                    .chain([byte]),
            );
        }
        command.arg(OsStr::from_bytes(&options));
    }
    if help.contains("--no-announce-submounts") {
        // An overlay cannot cross one.
        command.arg("--no-announce-submounts");
    }
    if !live && help.contains("--readonly") {
        command.arg("--readonly");
    } else if !live {
        // SAFETY: the function makes two system calls, and does not allocate.
        unsafe { command.pre_exec(make_all_mounts_read_only) };
    }
    Ok(command)
}

/// For the calling process alone.
fn make_all_mounts_read_only() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: 0,
    };
    let (call, root, size) = (libc::SYS_mount_setattr, c"/".as_ptr(), size_of_val(&change));
    // SAFETY: the call reads the string, and `size` bytes of `change`.
    let result = unsafe {
        libc::syscall(
            call,
            libc::AT_FDCWD,
            root,
            libc::AT_RECURSIVE,
            &raw const change,
            size,
        )
    };
    Ok(Errno::result(result).map(drop)?)
}

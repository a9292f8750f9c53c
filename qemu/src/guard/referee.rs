//! Decides the calls that the filter cannot. If the harness is killed, they all fail.
//!
//! A guest chooses a server's calls but cannot write to its memory, so what is read there stays
//! true until the call goes on.

use std::{
    ffi::CStr,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    },
};

use nix::{
    errno::Errno,
    libc::{self, c_long, seccomp_notif, seccomp_notif_resp},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::statfs::{PROC_SUPER_MAGIC, statfs},
};

use super::filter::{SET_ID, SYS_FCHMODAT2};

/// Where `struct open_how` has the mode.
const MODE_OFFSET: u64 = 8;
/// Enough for `/proc/self/fd/N`.
const MAX_NAME: usize = 32;

enum Ruling {
    GoOn,
    Done,
    Refused,
}

/// Returns when no process has the filter any more.
pub(super) fn serve(listener: &OwnedFd) {
    // `ENOENT` is for a caller that has died meanwhile.
    while let Ok(()) | Err(Errno::EINTR | Errno::ENOENT) = answer_one(listener) {}
}

fn answer_one(listener: &OwnedFd) -> nix::Result<()> {
    let mut polled = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
    poll(&mut polled, PollTimeout::NONE)?;
    if polled[0].all() != Some(true) {
        return Err(Errno::EPIPE);
    }
    let fd = listener.as_raw_fd();
    // SAFETY: the struct holds only integers. The kernel wants them all to be zero.
    let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: the call fills one `seccomp_notif`.
    Errno::result(unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) })?;
    let (error, flags) = match judge(listener, &call) {
        Ok(Ruling::GoOn) => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Ok(Ruling::Done) => (0, 0),
        Ok(Ruling::Refused) | Err(_) => (-libc::EPERM, 0),
    };
    let reply = seccomp_notif_resp {
        id: call.id,
        val: 0,
        error,
        flags,
    };
    // SAFETY: the call reads one `seccomp_notif_resp`.
    Errno::result(unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const reply) })
        .map(drop)
}

fn judge(listener: &OwnedFd, call: &seccomp_notif) -> io::Result<Ruling> {
    let (thread, [first, second, third, ..]) = (call.pid, call.data.args);
    let (file, mode) = match c_long::from(call.data.nr) {
        libc::SYS_openat2 => return judge_open(thread, third),
        libc::SYS_fchmod => (Some(first as i32), second),
        libc::SYS_fchmodat | SYS_FCHMODAT2 => (named_file(thread, first as i32, second)?, third),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (named_file(thread, libc::AT_FDCWD, first)?, second),
        _ => return Ok(Ruling::Refused),
    };
    let Some(file) = file else {
        return Ok(Ruling::Refused);
    };
    // The bits give a directory no privilege. They are set from here, since the server would lose
    // them on a directory of another group.
    let directory = File::options()
        .read(true)
        .custom_flags(libc::O_PATH | libc::O_DIRECTORY)
        .open(format!("/proc/{thread}/fd/{file}"))?;
    // While the call still waits, no other thread can have got the caller's id.
    let (fd, id) = (listener.as_raw_fd(), &raw const call.id);
    // SAFETY: the call reads one `u64`.
    Errno::result(unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, id) })?;
    let path = format!("/proc/self/fd/{}", directory.as_raw_fd());
    fs::set_permissions(path, Permissions::from_mode(mode as u32))?;
    Ok(Ruling::Done)
}

fn judge_open(thread: u32, how: u64) -> io::Result<Ruling> {
    let mut mode = [0; 8];
    memory_of(thread)?.read_exact_at(&mut mode, how + MODE_OFFSET)?;
    Ok(match u64::from_ne_bytes(mode) & u64::from(SET_ID) {
        0 => Ruling::GoOn,
        _ => Ruling::Refused,
    })
}

/// The descriptor that a path stands for. The servers name files only through `/proc/self/fd`.
fn named_file(thread: u32, directory: i32, address: u64) -> io::Result<Option<i32>> {
    let mut name = [0; MAX_NAME];
    let length = memory_of(thread)?.read_at(&mut name, address)?;
    let name = CStr::from_bytes_until_nul(&name[..length]).map_err(io::Error::other)?;
    let name = name.to_string_lossy();
    if let Some(number) = name.strip_prefix("/proc/self/fd/") {
        return Ok(number.parse().ok());
    }
    let start = statfs(format!("/proc/{thread}/fd/{directory}").as_str())?;
    let in_proc = start.filesystem_type() == PROC_SUPER_MAGIC;
    Ok(name.parse().ok().filter(|_| in_proc))
}

pub(super) fn memory_of(thread: u32) -> io::Result<File> {
    File::open(format!("/proc/{thread}/mem"))
}

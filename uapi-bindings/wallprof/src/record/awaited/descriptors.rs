//! Names what another process's descriptor stands for.

use std::fs;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use perfclock::Clock;
use perfclock::record::Thread;
use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, StatxTimestamp, fstat, statx};
use rustix::net::{SocketAddrAny, SocketAddrUnix, SocketType, getpeername, getsockname, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::time::{ClockId, clock_getres};

use crate::machine::thread;

/// In the order in which the members of a set are named.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Connection,
    Fifo,
    File,
    Device,
    Listener,
    /// Of sockets. Like a pipe, it connects related processes.
    Pair,
    Pipe,
    /// An eventfd, a timerfd or the like.
    Notifier,
}

impl Kind {
    pub(super) fn carries_data(self) -> bool {
        self < Self::Listener
    }

    pub(super) fn is_socket(self) -> bool {
        matches!(self, Self::Connection | Self::Listener | Self::Pair)
    }
}

pub(super) struct Described {
    pub(super) kind: Kind,
    pub(super) name: String,
    pub(super) number: i32,
    pub(super) inode: u64,
    /// A wait that began before then is taken to be for another thing. Its age proves no more, since
    /// `dup2` and `accept` give a descriptor to an old one.
    pub(super) not_before: Option<u64>,
}

pub(super) fn describe(thread: Thread, number: i32) -> Option<Described> {
    let link = format!("{}/fd/{number}", thread::directory(thread));
    let path = fs::read_link(&link).ok()?;
    let path = path.to_string_lossy();
    // The file's server may be just what the thread waits for.
    let wanted = StatxFlags::TYPE
        | StatxFlags::INO
        | StatxFlags::ATIME
        | StatxFlags::MTIME
        | StatxFlags::BTIME;
    let file = statx(CWD, &link, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    let has_birth = file.stx_mask & StatxFlags::BTIME.bits() != 0;
    let mut not_before = has_birth.then(|| monotonic(file.stx_btime));
    let (kind, name) = match FileType::from_raw_mode(file.stx_mode.into()) {
        _ if path.starts_with("anon_inode:") => {
            let name = path["anon_inode:".len()..].trim_matches(['[', ']']);
            (Kind::Notifier, name.into())
        }
        FileType::Socket => {
            let is_it = |it: &OwnedFd| fstat(it).is_ok_and(|it| it.st_ino == file.stx_ino);
            let copy = borrow(thread, number).filter(is_it);
            not_before = copy.as_ref().and_then(connected_by).or(not_before);
            copy.and_then(|it| socket(&it, file.stx_ino))
                .unwrap_or((Kind::Connection, "a socket".into()))
        }
        FileType::Fifo if path.starts_with('/') => (Kind::Fifo, format!("FIFO {path}")),
        FileType::Fifo => {
            not_before = Some(monotonic(file.stx_atime).min(monotonic(file.stx_mtime)));
            (Kind::Pipe, format!("pipe {}", file.stx_ino))
        }
        FileType::RegularFile | FileType::Directory if !path.starts_with("/proc/") => {
            (Kind::File, path.into())
        }
        _ => (Kind::Device, path.into()),
    };
    Some(Described {
        kind,
        name,
        number,
        inode: file.stx_ino,
        not_before,
    })
}

fn monotonic(stamp: StatxTimestamp) -> u64 {
    let seconds = u64::try_from(stamp.tv_sec).unwrap_or(0);
    let stamp = Duration::new(seconds, stamp.tv_nsec).as_nanos() as u64;
    let age = Clock::Realtime.now().saturating_sub(stamp);
    Clock::Monotonic.now().saturating_sub(age)
}

/// TCP notes when it last sent and received data, and begins both at the handshake.
#[allow(unsafe_code)]
fn connected_by(socket: &OwnedFd) -> Option<u64> {
    let now = Clock::Monotonic.now();
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: The structure is all integers, and the kernel writes at most `size` bytes to it.
    let (result, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (socket, to) = (socket.as_raw_fd(), (&raw mut info).cast());
        let result = libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, to, &raw mut size);
        (result, info)
    };
    (result == 0 && getpeername(socket).is_ok()).then_some(())?;
    let age = u64::from(info.tcpi_last_data_sent.max(info.tcpi_last_data_recv)) * 1_000_000;
    let tick = clock_getres(ClockId::MonotonicCoarse).tv_nsec;
    Some(now.saturating_sub(age + tick.cast_unsigned()))
}

/// Such as `cat (pid 41)`.
pub(super) fn process(pid: u32) -> Option<String> {
    let name = thread::text(Thread { pid, tid: pid }, "comm")?;
    Some(format!("{} (pid {pid})", name.trim_end()))
}

fn socket(socket: &OwnedFd, inode: u64) -> Option<(Kind, String)> {
    const UNIX: &str = "Unix socket";
    let own = getsockname(socket).ok()?;
    let is_stream = sockopt::socket_type(socket).ok()? == SocketType::STREAM;
    let protocol = match SocketAddr::try_from(own.clone()) {
        Ok(_) if is_stream => "TCP",
        Ok(_) => "UDP",
        Err(_) if SocketAddrUnix::try_from(own.clone()).is_ok() => UNIX,
        Err(_) => return None,
    };
    let own = address(own);
    if sockopt::socket_acceptconn(socket).ok()? {
        return Some((Kind::Listener, format!("{protocol} listener {}", own?)));
    }
    let peer = getpeername(socket).ok().flatten().and_then(address);
    let peer_pid = || {
        let credentials =
            nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::PeerCredentials);
        u32::try_from(credentials.ok()?.pid()).ok()
    };
    let name = match (peer, peer_pid().and_then(process)) {
        (Some(peer), _) => format!("{protocol} {peer}"),
        // A pair's credentials are those of the process that made it, whoever has the other end.
        (None, _) if own.is_none() && protocol == UNIX => {
            return Some((Kind::Pair, format!("socket pair {inode}")));
        }
        (None, Some(process)) => format!("{protocol} from {process}"),
        (None, None) if is_stream => format!("{protocol} from {}, not connected", own?),
        (None, None) => format!("{protocol} at {}", own?),
    };
    Some((Kind::Connection, name))
}

fn address(address: SocketAddrAny) -> Option<String> {
    if let Ok(address) = SocketAddr::try_from(address.clone()) {
        return Some(SocketAddr::new(address.ip().to_canonical(), address.port()).to_string());
    }
    let address = SocketAddrUnix::try_from(address).ok()?;
    let hidden = address.abstract_name().filter(|name| !name.is_empty());
    let hidden = hidden.map(|name| [b"@", name].concat());
    let name = address.path_bytes().map(<[u8]>::to_vec).or(hidden)?;
    Some(String::from_utf8_lossy(&name).into())
}

/// A copy of the descriptor. Under cgroup v1, receiving a socket gives it the receiver's network
/// class and priority, so it is taken only where those are the same.
fn borrow(thread: Thread, number: i32) -> Option<OwnedFd> {
    let classes = |directory: &str| {
        let groups = fs::read_to_string(format!("{directory}/cgroup")).unwrap_or_default();
        let is_network = |line: &&str| line.contains("net_cls") || line.contains("net_prio");
        String::from_iter(groups.lines().filter(is_network))
    };
    let own = classes("/proc/self");
    if !own.is_empty() && own != classes(&thread::directory(thread)) {
        return None;
    }
    let process = pidfd_open(
        Pid::from_raw(thread.pid.cast_signed())?,
        PidfdFlags::empty(),
    )
    .ok()?;
    pidfd_getfd(process, number, PidfdGetfdFlags::empty()).ok()
}

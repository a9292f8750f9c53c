//! Reads from a blocked thread's system call which things it waits on.

use std::ffi::CStr;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use perfclock::record::Thread;

use super::descriptors::{self, Described, Kind};
use crate::arch::Arch;
use crate::format::Thing;
use crate::machine::thread::{self, memory};

/// How many members of a set are looked up, and how many of those are named.
const LOOKED_UP: usize = 24;
const NAMED: usize = 3;

/// What a call's arguments are.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// A descriptor first, to read or write.
    Transfer,
    Socket,
    /// A descriptor first, for anything else.
    Descriptor,
    Connect,
    /// A path, as this argument.
    Open(usize),
    Poll,
    Select,
    Epoll,
    Wait4,
    WaitId,
}

fn shape(number: u32) -> Option<Shape> {
    Some(match Arch::HOST.syscall_name(number.into())? {
        "read" | "readv" | "write" | "writev" => Shape::Transfer,
        "accept" | "accept4" | "recvfrom" | "recvmmsg" | "recvmsg" | "sendmmsg" | "sendmsg"
        | "sendto" => Shape::Socket,
        "fallocate" | "fcntl" | "fdatasync" | "flock" | "fsync" | "ftruncate" | "getdents64"
        | "ioctl" | "pread64" | "preadv" | "preadv2" | "pwrite64" | "pwritev" | "pwritev2"
        | "sync_file_range" | "syncfs" => Shape::Descriptor,
        "connect" => Shape::Connect,
        "creat" | "open" => Shape::Open(0),
        "openat" | "openat2" => Shape::Open(1),
        "poll" | "ppoll" => Shape::Poll,
        "pselect6" | "select" => Shape::Select,
        "epoll_pwait" | "epoll_pwait2" | "epoll_wait" => Shape::Epoll,
        "wait4" => Shape::Wait4,
        "waitid" => Shape::WaitId,
        _ => return None,
    })
}

pub(super) fn may_name(number: u32) -> bool {
    shape(number).is_some()
}

/// What a look found.
pub(super) struct Sighting {
    pub(super) thing: Thing,
    /// If it was found through descriptors, which another thread may have given new meanings.
    pub(super) route: Option<Route>,
}

#[derive(Clone, Copy)]
pub(super) struct Route {
    /// `None` for several.
    pub(super) number: Option<i32>,
    pub(super) not_before: Option<u64>,
}

pub(super) fn awaited_by(thread: Thread) -> Option<Sighting> {
    let (number, args) = thread::blocked(thread).ok()??.call?;
    let first = args[0] as i32;
    let plain = |name: String, carries_data| {
        let thing = Thing {
            name,
            carries_data,
            listens: false,
        };
        Some(Sighting { thing, route: None })
    };
    let one = |fits: &dyn Fn(Kind) -> bool| {
        let it = descriptors::describe(thread, first).filter(|it| fits(it.kind))?;
        set(vec![it], 1)
    };
    match shape(number)? {
        Shape::Transfer => one(&|kind| fits_the_wait(thread, kind)),
        Shape::Socket => one(&Kind::is_socket),
        Shape::Descriptor => one(&|_| true),
        Shape::Connect => plain(format!("connecting to {}", address(thread, args)?), true),
        Shape::Open(path) => {
            let mut buffer = [0; 512];
            let path = CStr::from_bytes_until_nul(memory(thread, args[path], &mut buffer)).ok()?;
            plain(format!("opening {}", path.to_string_lossy()), true)
        }
        Shape::Poll => members(thread, polled(thread, args)),
        Shape::Select => members(thread, selected(thread, args)),
        // Its members may come and go during the wait. The doubt is about the set's own descriptor.
        Shape::Epoll => Some(Sighting {
            route: Some(Route {
                number: Some(first),
                not_before: None,
            }),
            ..members(thread, registered(thread, first)?)?
        }),
        Shape::Wait4 => plain(children(thread, first)?, false),
        Shape::WaitId if args[0] as u32 == libc::P_PID => {
            plain(children(thread, args[1] as i32)?, false)
        }
        Shape::WaitId if args[0] as u32 == libc::P_ALL => plain(children(thread, -1)?, false),
        Shape::WaitId => None,
    }
}

/// Another thread may have closed the descriptor under the wait, and opened something else.
fn fits_the_wait(thread: Thread, kind: Kind) -> bool {
    let channel = thread::text(thread, "wchan").filter(|name| name.len() > 1);
    let is_interruptible = || thread::state(thread) == Some('S');
    let is_pipe = matches!(kind, Kind::Pipe | Kind::Fifo);
    channel.is_none_or(|name| name.contains("pipe") == is_pipe)
        && !(kind == Kind::File && is_interruptible())
}

/// Each descriptor may come with the inode that it must still have.
fn members(thread: Thread, all: Vec<(i32, Option<u64>)>) -> Option<Sighting> {
    let describe = |&(number, inode): &(i32, Option<u64>)| {
        descriptors::describe(thread, number)
            .filter(|it| inode.is_none_or(|inode| inode == it.inode))
    };
    set(
        all.iter()
            .rev()
            .take(LOOKED_UP)
            .filter_map(describe)
            .collect(),
        all.len(),
    )
}

fn set(mut known: Vec<Described>, count: usize) -> Option<Sighting> {
    known.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    // What was not looked up may be anything.
    let carries_data = known.len() < count || known.first()?.kind.carries_data();
    // Among others, a pipe's number would only keep like sets apart.
    let names = Vec::from_iter(known.iter().take(NAMED).map(|it| match it.kind {
        Kind::Pipe | Kind::Pair if count > 1 => {
            it.name.trim_end_matches(char::is_numeric).trim_end()
        }
        _ => &it.name,
    }));
    let more = (count > names.len()).then(|| format!(", +{}", count - names.len()));
    let name = names.join(", ") + &more.unwrap_or_default();
    let only = known.first().filter(|_| count == 1);
    (!names.is_empty()).then(|| Sighting {
        thing: Thing {
            name,
            carries_data,
            listens: known.iter().any(|it| it.kind == Kind::Listener),
        },
        route: Some(Route {
            number: only.map(|it| it.number),
            not_before: only.and_then(|it| it.not_before),
        }),
    })
}

fn polled(thread: Thread, args: [u64; 6]) -> Vec<(i32, Option<u64>)> {
    const MOST: usize = 4096;
    let mut buffer = vec![0; (args[1] as u32 as usize).min(MOST) * size_of::<libc::pollfd>()];
    let entries = memory(thread, args[0], &mut buffer)
        .as_chunks::<8>()
        .0
        .iter();
    let numbers = entries.map(|&[a, b, c, d, ..]| i32::from_ne_bytes([a, b, c, d]));
    numbers.filter(|&it| it >= 0).map(|it| (it, None)).collect()
}

fn selected(thread: Thread, args: [u64; 6]) -> Vec<(i32, Option<u64>)> {
    let mut sets = [[0u8; libc::FD_SETSIZE / 8]; 3];
    let count = (args[0] as u32 as usize).min(libc::FD_SETSIZE);
    for (set, &address) in sets.iter_mut().zip(&args[1..]) {
        memory(thread, address, &mut set[..count.div_ceil(8)]);
    }
    let is_in = |&at: &usize| sets.iter().any(|set| set[at / 8] >> (at % 8) & 1 == 1);
    (0..count)
        .filter(is_in)
        .map(|at| (at as i32, None))
        .collect()
}

/// The lines are like `tfd: 5 events: 19 data: 5 pos:0 ino:61af sdev:7`.
fn registered(thread: Thread, epoll: i32) -> Option<Vec<(i32, Option<u64>)>> {
    let member = |line: &str| {
        let mut words = line.strip_prefix("tfd:")?.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let inode = words.find_map(|word| word.strip_prefix("ino:"));
        Some((
            number,
            inode.and_then(|it| u64::from_str_radix(it, 16).ok()),
        ))
    };
    let info = thread::text(thread, &format!("fdinfo/{epoll}"))?;
    let mut all = Vec::from_iter(info.lines().filter_map(member));
    all.sort_unstable();
    Some(all)
}

/// `wanted` is a PID in the thread's own namespace, or not positive for any child.
fn children(thread: Thread, wanted: i32) -> Option<String> {
    let is_wanted = |pid: u32| {
        let inner = || Some(*thread::status(Thread { pid, tid: pid }, "NSpid:")?.last()?);
        wanted <= 0 || inner() == Some(wanted as u64)
    };
    let list = thread::text(thread, "children");
    let listed = list.map(|it| Vec::from_iter(it.split_whitespace().flat_map(str::parse::<u32>)));
    // A kernel may lack that list. Then a child that is named can still be found in our own namespace.
    let is_child = |&pid: &u32| crate::machine::parent(pid) == Some(thread.pid);
    let mut pids =
        listed.unwrap_or_else(|| Vec::from_iter(u32::try_from(wanted).ok().filter(is_child)));
    pids.retain(|&pid| is_wanted(pid));
    match pids[..] {
        [] => None,
        [pid] => Some(format!("child {}", descriptors::process(pid)?)),
        _ => {
            let names = pids.iter().filter_map(|&pid| descriptors::process(pid));
            let mut names = Vec::from_iter(names.take(NAMED));
            names.extend(
                (pids.len() > names.len()).then(|| format!("+{}", pids.len() - names.len())),
            );
            Some(format!(
                "any of {} children: {}",
                pids.len(),
                names.join(", ")
            ))
        }
    }
}

fn address(thread: Thread, args: [u64; 6]) -> Option<String> {
    let mut buffer = [0; size_of::<libc::sockaddr_un>()];
    let length = buffer.len().min(args[2] as u32 as usize);
    let (family, rest) = memory(thread, args[1], &mut buffer[..length]).split_first_chunk()?;
    let port = || Some(u16::from_be_bytes(*rest.first_chunk()?));
    let host = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into(),
        libc::AF_UNIX => {
            let path = rest
                .split(|&byte| byte == 0)
                .find(|part| !part.is_empty())?;
            return Some(String::from_utf8_lossy(path).into());
        }
        _ => return None,
    };
    Some(SocketAddr::new(host, port()?).to_string())
}

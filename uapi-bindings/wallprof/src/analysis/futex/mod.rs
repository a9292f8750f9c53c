//! Tells from the registers and the stack of a thread in a futex wait what it waits for.

mod waiter;

use crate::arch::Syscall;
use waiter::Library;
pub(super) use waiter::Waiter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Kind {
    Mutex,
    RwLock,
    /// Python's global interpreter lock.
    Gil,
    /// Java's `synchronized`.
    Monitor,
    /// One of `java.util.concurrent.locks`.
    JavaLock,
    /// That of `flock` or `fcntl`. It has no futex, but is otherwise a lock like the rest.
    FileLock,
    Condition,
    Semaphore,
    /// `threading.Lock`, on which its events, queues and joins are built too.
    PythonLock,
    Barrier,
    Join,
    Park,
    /// A runtime lets time pass so.
    Sleep,
    /// `futex_waitv`.
    Several,
    /// A futex wait made by code that is not recognised.
    Unknown,
}

impl Kind {
    pub(crate) fn is_lock(self) -> bool {
        matches!(
            self,
            Self::Mutex
                | Self::RwLock
                | Self::Gil
                | Self::Monitor
                | Self::JavaLock
                | Self::FileLock
        )
    }

    /// It serves as a lock or as an event, and nothing says which.
    pub(crate) fn may_be_lock(self) -> bool {
        matches!(self, Self::Semaphore | Self::PythonLock)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::RwLock => "rwlock",
            Self::Gil => "Python's GIL",
            Self::Monitor => "Java monitor",
            Self::JavaLock => "Java lock",
            Self::FileLock => "file lock",
            Self::Sleep => "sleep",
            Self::Condition => "condvar",
            Self::Semaphore => "semaphore",
            Self::PythonLock => "Python lock",
            Self::Barrier => "barrier",
            Self::Join => "join",
            Self::Park => "park",
            Self::Several => "futex_waitv",
            Self::Unknown => "futex",
        }
    }
}

const WAIT: u32 = 0;
const LOCK_PI: u32 = 6;
const WAIT_BITSET: u32 = 9;
const WAIT_REQUEUE_PI: u32 = 11;
const LOCK_PI2: u32 = 13;
const PRIVATE: u32 = 128;
const CLOCK_REALTIME: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wait {
    pub(crate) kind: Kind,
    /// The word that the thread sleeps on.
    pub(crate) futex: u64,
    /// Where the lock starts. With parking_lot and in Java a thread sleeps on a word of its own, so nobody knows.
    pub(crate) object: Option<u64>,
    /// How many words after the futex the owner's TID is kept.
    pub(crate) owner_word: Option<usize>,
    pub(crate) has_timeout: bool,
}

pub(super) const FOR_A_FILE: Wait = Wait {
    kind: Kind::FileLock,
    futex: 0,
    object: None,
    owner_word: None,
    has_timeout: false,
};

/// A wait in `futex_waitv` goes by its first futex, or by its list if that is not on the stack.
pub(super) fn several(syscall: Syscall) -> Wait {
    let futex = syscall
        .neighbours
        .map_or(syscall.args[0], |[_, first]| first);
    Wait {
        kind: Kind::Several,
        futex,
        object: Some(futex),
        owner_word: None,
        has_timeout: syscall.args[3] != 0,
    }
}

/// Whether a call that has no number and no telling frames has arguments that only `futex` gets.
pub(super) fn has_its_flags(syscall: Syscall, waiter: Waiter) -> bool {
    let (operation, value) = (syscall.args[1] as u32, syscall.args[2] as u32);
    operation & (PRIVATE | CLOCK_REALTIME) != 0
        || waiter.library == Library::Glibc && (operation == WAIT_BITSET || names_an_owner(value))
}

/// The word of a robust mutex is its owner's TID, with a flag for waiters.
fn names_an_owner(value: u32) -> bool {
    value >> 22 == libc::FUTEX_WAITERS >> 22
}

pub(super) fn one(syscall: Syscall, waiter: Waiter) -> Option<Wait> {
    let [futex, operation, value, timeout] = syscall.args;
    let (operation, value, has_timeout) = (operation as u32, value as u32, timeout != 0);
    let command = operation & !(PRIVATE | CLOCK_REALTIME);
    let is_pi = matches!(command, LOCK_PI | LOCK_PI2);
    let waits = is_pi || matches!(command, WAIT | WAIT_BITSET | WAIT_REQUEUE_PI);
    if !waits || futex < 4096 || !futex.is_multiple_of(4) {
        return None;
    }
    let is_glibc = waiter.library == Library::Glibc;
    let is_robust = is_glibc && names_an_owner(value);

    let kind = match waiter.kind {
        _ if is_pi => Kind::Mutex,
        // glibc waits for the signal with a bitset, and for the mutex afterwards without.
        Some(Kind::Condition) if is_glibc && command == WAIT => Kind::Mutex,
        Some(kind) => kind,
        // A stripped glibc has no names for the functions that these jump to.
        None if is_robust => Kind::Mutex,
        None if is_glibc && command == WAIT_BITSET => match value {
            0 => Kind::Semaphore,
            2 if has_timeout => Kind::Mutex,
            _ if operation & PRIVATE == 0 => Kind::Join,
            _ => Kind::Unknown,
        },
        None => Kind::Unknown,
    };
    let kind = match kind {
        Kind::Semaphore if waiter.in_python => Kind::PythonLock,
        Kind::Condition | Kind::Mutex if waiter.in_python && is_glibc => Kind::Gil,
        kind => kind,
    };

    // How far into its object the futex is, and how far the owner.
    let (offset, owner) = match (kind, waiter.library) {
        (Kind::Mutex, _) if is_pi || is_robust => (0, Some(0)),
        (Kind::Mutex, Library::Glibc) => (0, Some(8)),
        (Kind::Join, Library::Glibc) => (0, Some(0)),
        // Writers have a word of their own. Readers wait for the phase, or else on their count.
        (Kind::RwLock, Library::Glibc) if futex % 8 == 4 => (12, Some(24)),
        (Kind::RwLock, Library::Glibc) if value <= 3 => (8, Some(24)),
        (Kind::RwLock, Library::Glibc) => (0, Some(24)),
        (Kind::RwLock, Library::RustWriter) => (4, None),
        // It alternates between two adjacent words.
        (Kind::Condition, Library::Glibc) => (futex % 8, None),
        _ => (0, None),
    };
    let object = match syscall.neighbours {
        // From Python 3.13 each waiter has a semaphore on its stack, after the lock's address.
        Some([lock, _]) if kind == Kind::PythonLock => Some(lock),
        _ => (!waiter.library.parks()).then_some(futex - offset),
    };
    Some(Wait {
        kind,
        futex,
        object,
        owner_word: owner.map(|owner| (owner - offset) as usize / 4),
        has_timeout,
    })
}

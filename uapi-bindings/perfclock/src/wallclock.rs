//! The `wallclock` PMU, which samples a thread whether or not it is running.
//!
//! Open it with [`Builder::wallclock`](crate::Builder::wallclock). A sample's
//! [`period`](crate::Sample::period) is the nanoseconds that it stands for, so one sample can cover
//! a long wait: add up periods, do not count samples.
//!
//! ```no_run
#![doc = include_str!("../examples/time_by_state.rs")]
//! ```

use std::mem::offset_of;
use std::{fmt, fs, io};

use perfclock_sys::bindings::{
    self as abi, perf_wallclock_sample, perf_wallclock_wait, perf_wallclock_waker,
};

use crate::thread::Thread;
use crate::{Error, ErrorKind, Result};

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u32)]
pub enum State {
    /// On a CPU.
    Running = abi::PERF_WALLCLOCK_RUNNING,
    /// Waiting for a CPU.
    Runnable = abi::PERF_WALLCLOCK_RUNNABLE,
    /// In an interruptible sleep, stopped, traced or idle.
    Sleep = abi::PERF_WALLCLOCK_SLEEP,
    /// In an uninterruptible sleep.
    Dsleep = abi::PERF_WALLCLOCK_DSLEEP,
    /// Waiting for I/O.
    Iowait = abi::PERF_WALLCLOCK_IOWAIT,
}

impl State {
    /// Every state, each at the index `state as usize`.
    pub const ALL: [Self; 5] = [
        Self::Running,
        Self::Runnable,
        Self::Sleep,
        Self::Dsleep,
        Self::Iowait,
    ];

    /// The name that sysfs and `perf` use.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Sleep => "sleep",
            Self::Dsleep => "dsleep",
            Self::Iowait => "iowait",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Why a sample does not show all of where its thread was. Its time counts all the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gap {
    /// Sampling was over its budget or its rate, or the ring was nearly full. So there is no IP,
    /// callchain, register or stack.
    Shed,
    /// The thread was waiting and the opener may not ptrace it, so there is no user side.
    Withheld,
    /// A page of the user stack could not be read. It is zeros, or the stack ends before it.
    Unreadable,
}

/// What ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Waker {
    /// This thread, by its ids in the opener's PID namespace.
    Task(Thread),
    /// A thread that the opener may not see.
    Hidden,
    /// A timer, such as the wait's own timeout.
    Timer,
    /// A hard interrupt.
    HardInterrupt,
    /// A soft interrupt, other than one that delivers a local packet for its sender.
    SoftInterrupt,
}

impl Waker {
    fn decode(raw: &[u8]) -> Option<Self> {
        let field = |offset| bytes_at(raw, offset).map(u32::from_ne_bytes);
        Some(match field(offset_of!(perf_wallclock_waker, waker_kind))? {
            abi::PERF_WALLCLOCK_WAKER_TASK => Self::Task(Thread {
                pid: field(offset_of!(perf_wallclock_waker, waker_pid))?,
                tid: field(offset_of!(perf_wallclock_waker, waker_tid))?,
            }),
            abi::PERF_WALLCLOCK_WAKER_HIDDEN => Self::Hidden,
            abi::PERF_WALLCLOCK_WAKER_TIMER => Self::Timer,
            abi::PERF_WALLCLOCK_WAKER_HARDIRQ => Self::HardInterrupt,
            abi::PERF_WALLCLOCK_WAKER_SOFTIRQ => Self::SoftInterrupt,
            _ => return None,
        })
    }
}

/// A system call, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall {
    /// As in `libc::SYS_read`, for a program of the machine's own kind.
    pub number: u32,
    /// Whose numbering that is, as one of the kernel's `AUDIT_ARCH_*`.
    pub arch: u32,
}

/// The whole wait that a sample is a piece of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// When the thread entered this state, in `CLOCK_MONOTONIC`. That can be before the event began.
    pub begin: u64,
    /// Whether it was waiting already when it got its first wallclock event, at `begin`.
    pub began_earlier: bool,
    /// Whether it is runnable, and its cgroup's CPU quota held it back.
    pub throttled: bool,
    /// `None` outside a system call, as in a page fault, and if the user side is withheld.
    pub syscall: Option<Syscall>,
}

impl Wait {
    fn decode(raw: &[u8]) -> Option<Self> {
        let field = |offset| bytes_at(raw, offset).map(u32::from_ne_bytes);
        let begin = u64::from_ne_bytes(bytes_at(raw, offset_of!(perf_wallclock_wait, begin))?);
        let number = field(offset_of!(perf_wallclock_wait, syscall))?;
        let arch = field(offset_of!(perf_wallclock_wait, arch))?;
        let flags = field(offset_of!(perf_wallclock_wait, flags))?;
        (begin != 0).then_some(Self {
            begin,
            began_earlier: flags & abi::PERF_WALLCLOCK_WAIT_BEGAN_EARLIER != 0,
            throttled: flags & abi::PERF_WALLCLOCK_WAIT_THROTTLED != 0,
            syscall: (number.cast_signed() >= 0).then_some(Syscall { number, arch }),
        })
    }
}

#[inline]
fn bytes_at<const N: usize>(raw: &[u8], offset: usize) -> Option<[u8; N]> {
    raw.get(offset..)?.first_chunk().copied()
}

/// The stretch of a thread's life that a sample reports; see [`Sample::interval`](crate::Sample::interval).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interval {
    /// The thread's state throughout.
    pub state: State,
    /// Whether the thread was still waiting when the sample was taken.
    pub ongoing: bool,
    /// Whether this is the sum of shorter intervals, which were near these times and not at them.
    pub merged: bool,
    /// What the sample lacks, if anything.
    pub gap: Option<Gap>,
    /// The first nanosecond, in `CLOCK_MONOTONIC` whatever the event's clocks.
    pub start: u64,
    /// The nanosecond after the last.
    pub end: u64,
    /// With [`Builder::wakers`](crate::Builder::wakers) or [`waits`](crate::Builder::waits), the
    /// number of the first expiry that the sample stands for. All events with one period share
    /// their expiries.
    pub first_expiry: Option<u64>,
    /// With [`Builder::wakers`](crate::Builder::wakers), what ended the wait, if it ends here.
    /// After an `ongoing` sample, this one can have a period of 0.
    pub waker: Option<Waker>,
    /// With [`Builder::waits`](crate::Builder::waits), unless the interval is running or `merged`.
    pub wait: Option<Wait>,
}

impl Interval {
    #[inline]
    pub(crate) fn decode(raw: &[u8]) -> Option<Self> {
        let half = |offset| bytes_at(raw, offset).map(u16::from_ne_bytes);
        let word = |offset| bytes_at(raw, offset).map(u64::from_ne_bytes);
        const WAKER: usize = size_of::<perf_wallclock_sample>();
        const WAIT: usize = WAKER + size_of::<perf_wallclock_waker>();
        let flags = half(offset_of!(perf_wallclock_sample, flags))?;
        let has = |flag| u32::from(flags) & flag != 0;
        let gaps = [
            (abi::PERF_WALLCLOCK_FLAG_SHED, Gap::Shed),
            (abi::PERF_WALLCLOCK_FLAG_WITHHELD, Gap::Withheld),
            (abi::PERF_WALLCLOCK_FLAG_UNREADABLE, Gap::Unreadable),
        ];
        Some(Self {
            state: *State::ALL.get(usize::from(half(offset_of!(perf_wallclock_sample, state))?))?,
            ongoing: has(abi::PERF_WALLCLOCK_FLAG_ONGOING),
            merged: has(abi::PERF_WALLCLOCK_FLAG_MERGED),
            gap: gaps
                .iter()
                .find_map(|&(flag, gap)| has(flag).then_some(gap)),
            start: word(offset_of!(perf_wallclock_sample, start))?,
            end: word(offset_of!(perf_wallclock_sample, end))?,
            first_expiry: word(WAKER + offset_of!(perf_wallclock_waker, first_expiry)),
            waker: raw.get(WAKER..).and_then(Waker::decode),
            wait: raw.get(WAIT..).and_then(Wait::decode),
        })
    }
}

const PMU: &str = "/sys/bus/event_source/devices/wallclock";

pub(crate) fn has_file(path: &str) -> bool {
    fs::exists(format!("{PMU}/{path}")).unwrap_or(false)
}

/// The number that the kernel gave the PMU at boot.
pub(crate) fn pmu_type() -> Result<u32> {
    let path = format!("{PMU}/type");
    match fs::read_to_string(&path) {
        Ok(text) => text
            .trim()
            .parse()
            .map_err(|_| Error::new(ErrorKind::Corrupt, format!("{path} is not a number"))),
        Err(error)
            if error.kind() == io::ErrorKind::NotFound
                && fs::exists("/sys/bus").unwrap_or(false) =>
        {
            Err(Error::new(
                ErrorKind::MissingFeature,
                "this kernel lacks the wallclock PMU: boot one built with the perfclock patches \
                 and CONFIG_PERF_WALLCLOCK=y",
            )
            .caused_by(&error))
        }
        Err(error) => Err(Error::explained(
            ErrorKind::Other,
            &format!("read {path}"),
            &error,
            "is sysfs mounted?",
        )),
    }
}

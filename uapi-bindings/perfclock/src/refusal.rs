//! Why the kernel refused an event.

use std::os::fd::BorrowedFd;
use std::{fs, io};

use perfclock_sys::bindings as abi;

use crate::attr::Software;
use crate::{Attr, Builder, Clock, Error, ErrorKind, syscall, wallclock};

/// Whether opening `attr` on this thread fails with `errno`.
fn is_refused(attr: &Attr, leader: Option<BorrowedFd<'_>>, errno: i32) -> bool {
    syscall::perf_event_open(attr.raw(), 0, -1, leader, abi::PERF_FLAG_FD_CLOEXEC.into())
        .is_err_and(|error| error.raw_os_error() == Some(errno))
}

pub(crate) fn lacks_second_clock() -> bool {
    let attr = Builder::software(Software::Dummy)
        .exclude_kernel()
        .second_clock(Clock::Monotonic)
        .attr();
    is_refused(&attr, None, libc::EINVAL)
}

/// Linux 7.3 refuses every event with ENODEV once the thread of its group's leader has exited.
fn has_exited(leader: BorrowedFd<'_>) -> bool {
    let attr = Builder::software(Software::Dummy).exclude_kernel().attr();
    is_refused(&attr, Some(leader), libc::ENODEV)
}

fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// Works out why `perf_event_open` failed.
pub(crate) fn explain(
    source: &io::Error,
    attr: &Attr,
    pid: i32,
    leader: Option<BorrowedFd<'_>>,
) -> Error {
    const ACTION: &str = "open the perf event";
    let explained = |kind, cause: &str| Error::explained(kind, ACTION, source, cause);
    match source.raw_os_error().unwrap_or_default() {
        libc::EINVAL if attr.second_clock().is_some() && lacks_second_clock() => Error::new(
            ErrorKind::MissingFeature,
            "this kernel lacks PERF_SAMPLE_CLOCK: boot one built with the perfclock patches",
        )
        .caused_by(source),
        libc::EINVAL if pid == -1 && is_wallclock(attr) && attr.period_or_frequency() == 0 => {
            explained(ErrorKind::Invalid, "a wallclock event for a CPU needs a period")
        }
        libc::EINVAL => match (missing_wallclock_feature(attr, pid), invalid_value(attr)) {
            (Some(name), _) => Error::new(
                ErrorKind::MissingFeature,
                format!("this kernel's wallclock PMU lacks {name}: boot one with newer perfclock patches"),
            )
            .caused_by(source),
            (_, Some(cause)) => explained(ErrorKind::Invalid, &cause),
            (None, None) => Error::os(ACTION, source),
        },
        libc::EACCES | libc::EPERM => {
            explained(ErrorKind::Permission, &missing_permission(attr, pid))
        }
        libc::ENOSYS => explained(
            ErrorKind::MissingFeature,
            "the kernel lacks CONFIG_PERF_EVENTS, or a sandbox hides the system call",
        ),
        libc::ENODEV if leader.is_some_and(has_exited) => explained(
            ErrorKind::NoSuchThread,
            "the group's leader has ended, at its thread's exit or exec",
        ),
        libc::ENOENT | libc::ENODEV => explained(
            ErrorKind::Unsupported,
            "this machine has no such event, or the CPU is offline",
        ),
        libc::ENOSPC if attr.raw().type_ == abi::PERF_TYPE_BREAKPOINT => explained(
            ErrorKind::Unsupported,
            "all hardware breakpoints are in use",
        ),
        libc::ENOSPC if is_wallclock(attr) => explained(
            ErrorKind::Unsupported,
            "a CPU, or a thread on each CPU, can have only 16 wallclock events, so end another recording",
        ),
        libc::EOPNOTSUPP if asks_for_tracing_hardware(attr) => explained(
            ErrorKind::Unsupported,
            "this event may be unable to give a branch stack or a precise IP here, so try without",
        ),
        libc::EOVERFLOW => explained(
            ErrorKind::Invalid,
            "the callchain limit is above the sysctl kernel.perf_event_max_stack",
        ),
        _ => Error::os(ACTION, source),
    }
}

fn is_wallclock(attr: &Attr) -> bool {
    wallclock::pmu_type().is_ok_and(|pmu| pmu == attr.raw().type_)
}

fn missing_wallclock_feature(attr: &Attr, pid: i32) -> Option<&'static str> {
    if pid == -1 && is_wallclock(attr) && !wallclock::has_file("caps/cpu_wide") {
        return Some("events for CPUs");
    }
    let formats = [
        ("wakers", abi::PERF_WALLCLOCK_WAKERS),
        ("waits", abi::PERF_WALLCLOCK_WAITS),
    ];
    let is_asked_for = |bit| is_wallclock(attr) && attr.config1() & u64::from(bit) != 0;
    let is_missing =
        |&(name, bit): &_| is_asked_for(bit) && !wallclock::has_file(&format!("format/{name}"));
    formats.into_iter().find(is_missing).map(|(name, _)| name)
}

fn asks_for_tracing_hardware(attr: &Attr) -> bool {
    let raw = attr.raw();
    raw.precise_ip() != 0 || raw.sample_type & u64::from(abi::PERF_SAMPLE_BRANCH_STACK) != 0
}

fn invalid_value(attr: &Attr) -> Option<String> {
    let (raw, rate) = (attr.raw(), attr.period_or_frequency());
    if raw.freq() == 1 {
        let limit = sysctl("perf_event_max_sample_rate")?;
        return (rate > limit as u64).then(|| {
            format!("{rate} Hz is above the sysctl kernel.perf_event_max_sample_rate ({limit})")
        });
    }
    let floor = abi::PERF_WALLCLOCK_MIN_PERIOD.into();
    (is_wallclock(attr) && (1..floor).contains(&rate))
        .then(|| format!("a wallclock period must be at least {floor} ns"))
}

fn missing_permission(attr: &Attr, pid: i32) -> String {
    let lower = |level, need, limit| {
        format!(
            "kernel.perf_event_paranoid is {level}, and {need} takes CAP_PERFMON or a value of at most {limit}"
        )
    };
    match sysctl("perf_event_paranoid") {
        // A level of Debian's and Ubuntu's own, at which CAP_PERFMON is not enough.
        Some(level @ 3..) => format!(
            "kernel.perf_event_paranoid is {level}, which keeps perf events for root; \
             `sudo sysctl kernel.perf_event_paranoid=2` lets users observe their own threads"
        ),
        Some(level @ 1..) if pid == -1 => lower(level, "observing a whole CPU", 0),
        Some(level @ 2..) if attr.raw().exclude_kernel() == 0 => {
            lower(level, "observing kernel code", 1)
        }
        _ if pid > 0 => {
            format!("observing thread {pid} takes CAP_PERFMON or the right to ptrace it")
        }
        _ => "kernel.perf_event_paranoid, a seccomp filter or a security module forbids it".into(),
    }
}

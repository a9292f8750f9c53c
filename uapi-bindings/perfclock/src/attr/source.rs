//! The kinds of event. Each is a type parameter of `Builder`, and decides which methods it has.

use perfclock_sys::bindings as abi;

use super::SteadyClock;
use crate::Clock;

mod sealed {
    pub trait Sealed {}
}

/// A kind of event.
pub trait Source: sealed::Sealed + Copy {
    /// The clocks that [`Builder::time_clock`](super::Builder::time_clock) accepts for it.
    type TimeClock: Into<Clock>;
}

/// A kind of event whose period is a count: all but [`Wallclock`].
pub trait Counter: Source {}

/// The events that the kernel counts by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Software {
    /// Nanoseconds, by the CPU's clock.
    CpuClock = abi::PERF_COUNT_SW_CPU_CLOCK,
    /// Nanoseconds that the thread spends on a CPU.
    TaskClock = abi::PERF_COUNT_SW_TASK_CLOCK,
    /// All page faults.
    PageFaults = abi::PERF_COUNT_SW_PAGE_FAULTS,
    /// Page faults that needed no I/O.
    MinorFaults = abi::PERF_COUNT_SW_PAGE_FAULTS_MIN,
    /// Page faults that needed I/O.
    MajorFaults = abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
    /// Switches away from the thread. They happen in kernel code.
    ContextSwitches = abi::PERF_COUNT_SW_CONTEXT_SWITCHES,
    /// Moves to another CPU. They happen in kernel code.
    CpuMigrations = abi::PERF_COUNT_SW_CPU_MIGRATIONS,
    /// Nothing, for an event that only carries side-band records.
    Dummy = abi::PERF_COUNT_SW_DUMMY,
}

/// The events that the processor counts. Virtual machines often have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u32)]
pub enum Hardware {
    /// Processor cycles.
    Cycles = abi::PERF_COUNT_HW_CPU_CYCLES,
    /// Retired instructions.
    Instructions = abi::PERF_COUNT_HW_INSTRUCTIONS,
    /// Cache accesses, usually to the last level.
    CacheReferences = abi::PERF_COUNT_HW_CACHE_REFERENCES,
    /// Misses among those accesses.
    CacheMisses = abi::PERF_COUNT_HW_CACHE_MISSES,
    /// Retired branches.
    Branches = abi::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
    /// Mispredicted branches.
    BranchMisses = abi::PERF_COUNT_HW_BRANCH_MISSES,
}

/// Accesses to an address; see [`Builder::breakpoint`](super::Builder::breakpoint).
#[derive(Clone, Copy, Debug)]
pub enum Breakpoint {}

/// Elapsed time, on or off a CPU; see [`Builder::wallclock`](super::Builder::wallclock).
#[derive(Clone, Copy, Debug)]
pub enum Wallclock {}

impl sealed::Sealed for Software {}
impl sealed::Sealed for Hardware {}
impl sealed::Sealed for Breakpoint {}
impl sealed::Sealed for Wallclock {}

impl Source for Software {
    type TimeClock = Clock;
}
impl Source for Hardware {
    type TimeClock = SteadyClock;
}
impl Source for Breakpoint {
    type TimeClock = SteadyClock;
}
impl Source for Wallclock {
    type TimeClock = Clock;
}

impl Counter for Software {}
impl Counter for Hardware {}
impl Counter for Breakpoint {}

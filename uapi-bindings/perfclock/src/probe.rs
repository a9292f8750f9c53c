//! What the running kernel supports.

use crate::attr::Software;
use crate::refusal::lacks_second_clock;
use crate::{Builder, Result, Target, wallclock};

/// What the running kernel offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// Whether [`Builder::second_clock`] works.
    pub second_clock: bool,
    /// Whether [`Builder::wallclock`] works.
    pub wallclock: bool,
    /// Whether [`Builder::wakers`] works.
    pub wakers: bool,
    /// Whether [`Builder::waits`] and [`Event::flush`](crate::Event::flush) work.
    pub waits: bool,
    /// Whether a sampling wallclock event can be opened for a CPU or a cgroup.
    pub cpu_wide: bool,
    /// Whether this process may observe kernel code. If not, use [`Builder::exclude_kernel`].
    pub kernel_access: bool,
}

impl Support {
    /// Asks the kernel, by opening and closing a few events that count nothing.
    ///
    /// Fails if this process cannot use perf events at all.
    pub fn probe() -> Result<Self> {
        let dummy = Builder::software(Software::Dummy);
        dummy.exclude_kernel().open(Target::this_thread())?;
        Ok(Self {
            second_clock: !lacks_second_clock(),
            wallclock: wallclock::pmu_type().is_ok(),
            wakers: wallclock::has_file("format/wakers"),
            waits: wallclock::has_file("format/waits"),
            cpu_wide: wallclock::has_file("caps/cpu_wide"),
            kernel_access: dummy.open(Target::this_thread()).is_ok(),
        })
    }
}

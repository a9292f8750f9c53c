//! The processor's own counters, which an emulated x86 lacks.

use anyhow::Result;
use perfclock::attr::Hardware;
use perfclock::{Builder, ErrorKind, Target};

use crate::prelude::*;

/// Skips the check on a machine that cannot sample cycles.
pub(crate) fn cycle_counter() -> Result<Builder<Hardware>> {
    let cycles = Builder::hardware(Hardware::Cycles).period(250_000);
    let event = match cycles.open(Target::this_thread()) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            skip!("this machine has no PMU; x86 has one only under KVM, arm64 under emulation too")
        }
        other => other?,
    };
    // Some hypervisors offer counters and never run them.
    event.enable()?;
    (0..10_000).for_each(|round| _ = std::hint::black_box(round));
    if event.read()?.value() == 0 {
        skip!("this machine's PMU opens, but counts no cycles");
    }
    Ok(cycles)
}

//! One wallclock sample, copied out of the ring.

use std::fmt;

use anyhow::{Context, Result};
use perfclock::Sample;
use perfclock::record::{CpuMode, Registers};

use super::{Gap, State, Wait, Waker};

/// A sample. Fields that the event did not ask for are empty.
pub(crate) struct Slice {
    pub(crate) pid: i32,
    pub(crate) tid: i32,
    pub(crate) state: State,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) ongoing: bool,
    pub(crate) merged: bool,
    pub(crate) gap: Option<Gap>,
    pub(crate) first_expiry: Option<u64>,
    pub(crate) waker: Option<Waker>,
    pub(crate) wait: Option<Wait>,
    pub(crate) weight: u64,
    pub(crate) time: u64,
    pub(crate) second_clock: Option<u64>,
    pub(crate) cpu: u32,
    pub(crate) ip: u64,
    pub(crate) code_page_size: Option<u64>,
    pub(crate) cgroup: Option<u64>,
    pub(crate) mode: CpuMode,
    pub(crate) kernel_frames: Vec<u64>,
    pub(crate) user_frames: Vec<u64>,
    pub(crate) user_registers: SavedRegisters,
    pub(crate) interrupt_registers: SavedRegisters,
    pub(crate) stack: Vec<u8>,
    /// The room that the record has for the stack.
    pub(crate) stack_size: usize,
    pub(crate) counts: Vec<u64>,
    /// Whether a LOST record came straight before it.
    pub(crate) follows_loss: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct SavedRegisters {
    pub(crate) abi: u64,
    pub(crate) values: Vec<u64>,
}

impl SavedRegisters {
    fn copy(registers: Option<Registers<'_>>) -> Self {
        registers.map_or_else(Self::default, |registers| Self {
            abi: registers.abi,
            values: registers.values.iter().collect(),
        })
    }
}

impl Slice {
    pub(super) fn copy(sample: &Sample<'_>, follows_loss: bool) -> Result<Self> {
        let thread = sample.thread().context("a sample has no TID")?;
        let interval = sample
            .interval()
            .context("a sample has no valid state and interval")?;
        let callchain = sample.callchain().unwrap_or_default();
        Ok(Self {
            pid: thread.pid.cast_signed(),
            tid: thread.tid.cast_signed(),
            state: interval.state,
            start: interval.start,
            end: interval.end,
            ongoing: interval.ongoing,
            merged: interval.merged,
            gap: interval.gap,
            first_expiry: interval.first_expiry,
            waker: interval.waker,
            wait: interval.wait,
            weight: sample.period().context("a sample has no period")?,
            time: sample.time().context("a sample has no time")?,
            second_clock: sample.clock(),
            cpu: sample.cpu().context("a sample has no CPU")?,
            ip: sample.ip().context("a sample has no IP")?,
            code_page_size: sample.code_page_size(),
            cgroup: sample.cgroup(),
            mode: sample.record().cpu_mode(),
            kernel_frames: callchain.kernel_frames().collect(),
            user_frames: callchain.user_frames().collect(),
            user_registers: SavedRegisters::copy(sample.user_registers()),
            interrupt_registers: SavedRegisters::copy(sample.interrupt_registers()),
            stack: sample
                .user_stack()
                .map_or_else(Vec::new, |stack| stack.bytes.to_vec()),
            stack_size: sample.user_stack().map_or(0, |stack| stack.capacity),
            counts: sample.counts().map_or_else(Vec::new, |counts| {
                counts.iter().map(|count| count.value).collect()
            }),
            follows_loss,
        })
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            tid,
            state,
            start,
            end,
            weight,
            cpu,
            ..
        } = self;
        let ongoing = if self.ongoing { ", ongoing" } else { "" };
        let gap = self.gap.map_or(String::new(), |gap| format!(", {gap:?}"));
        write!(
            f,
            "[thread {tid} {state} {start}..{end}, weight {weight}, CPU {cpu}{ongoing}{gap}]"
        )
    }
}

//! Writes a charge as the sample that the `wallclock` event would have written.

use perfclock::attr::{Frames, RegisterSet, SideBand, Software};
use perfclock::sys::bindings as abi;
use perfclock::wallclock::{State, Waker};
use perfclock::{Attr, Builder, Clock, Fields};

use super::stack::Stack;
use super::threads::Charge;

pub(super) const FIELDS: Fields = (Fields::IDENTIFIER.union(Fields::IP))
    .union(Fields::TID.union(Fields::TIME))
    .union(Fields::CPU.union(Fields::PERIOD))
    .union(Fields::RAW);

pub(super) struct Encoder {
    pub(super) period: u64,
    pub(super) with_kernel: bool,
    pub(super) realtime_offset: u64,
    pub(super) record: Vec<u8>,
}

impl Encoder {
    /// The layout of its samples. No kernel is asked to open this.
    pub(super) fn attr(&self, stack_size: u16, side_band: SideBand) -> Attr {
        let event = Builder::software(Software::CpuClock)
            .period(self.period)
            .fields(FIELDS)
            .time_clock(Clock::Monotonic)
            .second_clock(Clock::Realtime)
            .user_registers(RegisterSet::ALL)
            .user_stack(stack_size)
            .side_band(side_band);
        match self.with_kernel {
            true => event.callchain(Frames::Kernel).attr(),
            false => event.callchain(Frames::Neither).exclude_kernel().attr(),
        }
    }

    pub(super) fn sample(&mut self, charge: &Charge, time: u64) -> &[u8] {
        let nothing = Stack::default();
        let stack = charge.stack.as_deref().unwrap_or(&nothing);
        let kernel = if self.with_kernel {
            &stack.kernel[..]
        } else {
            &[]
        };
        let (mode, ip) = match kernel.first() {
            Some(&ip) => (abi::PERF_RECORD_MISC_KERNEL, ip),
            None => (abi::PERF_RECORD_MISC_USER, stack.ip().unwrap_or(0)),
        };
        let header = u64::from(abi::PERF_RECORD_SAMPLE) | u64::from(mode) << 32;
        let thread = pair(charge.thread.pid, charge.thread.tid);
        let weight = (charge.expiries.end - charge.expiries.start) * self.period;
        self.record.clear();
        self.words(&[header, 0, ip, thread, time, charge.cpu.into(), weight]);
        match kernel.len() as u64 {
            0 => self.words(&[0]),
            frames => self.words(&[frames + 1, abi::PERF_CONTEXT_KERNEL]),
        }
        self.words(kernel);
        self.interval(charge, stack);
        self.words(&[stack.abi]);
        self.words(&stack.registers);
        let room = stack.bytes.len().next_multiple_of(8);
        self.words(&[room as u64]);
        if room > 0 {
            self.record.extend(&stack.bytes);
            self.record.resize(self.record.len().next_multiple_of(8), 0);
            self.words(&[stack.bytes.len() as u64]);
        }
        self.words(&[time.wrapping_add(self.realtime_offset)]);
        let size = self.record.len() as u16;
        self.record[6..8].copy_from_slice(&size.to_le_bytes());
        &self.record
    }

    /// The raw data: its size, and the structures of the sample, the waker and the wait.
    fn interval(&mut self, charge: &Charge, stack: &Stack) {
        const SIZE: usize = size_of::<abi::perf_wallclock_sample>()
            + size_of::<abi::perf_wallclock_waker>()
            + size_of::<abi::perf_wallclock_wait>();
        let flags = (abi::PERF_WALLCLOCK_FLAG_ONGOING * u32::from(charge.ongoing))
            | (abi::PERF_WALLCLOCK_FLAG_WITHHELD * u32::from(stack.withheld));
        let first = pair(SIZE as u32, charge.state as u32 | flags << 16);
        self.words(&[first, charge.interval.start, charge.interval.end]);
        let (ids, kind) = match charge.waker {
            Some(Waker::Task(ids)) => (pair(ids.pid, ids.tid), abi::PERF_WALLCLOCK_WAKER_TASK),
            Some(Waker::Hidden) => (0, abi::PERF_WALLCLOCK_WAKER_HIDDEN),
            // A timer that ends a wait for a disk stands in for its interrupt.
            Some(Waker::Timer) if charge.state != State::Iowait => {
                (0, abi::PERF_WALLCLOCK_WAKER_TIMER)
            }
            Some(Waker::SoftInterrupt) => (0, abi::PERF_WALLCLOCK_WAKER_SOFTIRQ),
            Some(_) => (0, abi::PERF_WALLCLOCK_WAKER_HARDIRQ),
            None => (0, abi::PERF_WALLCLOCK_WAKER_NONE),
        };
        self.words(&[charge.expiries.start, ids, kind.into()]);
        self.words(&[charge.begin, pair(stack.syscall.unwrap_or(u32::MAX), 0), 0]);
    }

    fn words(&mut self, words: &[u64]) {
        (self.record).extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

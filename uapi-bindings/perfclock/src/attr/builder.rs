use std::marker::PhantomData;
use std::time::Duration;

use perfclock_sys::bindings::{self as abi, perf_event_attr};

use super::{
    Access, Attr, Branches, Breakpoint, Counter, Fields, Frames, Hardware, Inherit, Notify, OnExec,
    Precision, ReadFormat, RegisterSet, SideBand, Software, Source, Wallclock, Weight,
};
use crate::wallclock::{self, State};
use crate::{Clock, Result};

/// Describes an event and opens it.
///
/// An event starts disabled, and only counts until it is given a `period` or a `frequency`.
///
/// `S` is the kind of event, and a setting that the kernel refuses for that kind does not compile.
/// A hardware event can have the time of day as its second clock,
///
/// ```
/// # use perfclock::{Builder, Clock, attr::Hardware};
/// let builder = Builder::hardware(Hardware::Cycles).second_clock(Clock::Realtime);
/// ```
///
/// but not as its time:
///
/// ```compile_fail,E0308
/// # use perfclock::{Builder, Clock, attr::Hardware};
/// let builder = Builder::hardware(Hardware::Cycles).time_clock(Clock::Realtime);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Builder<S> {
    attr: Attr,
    source: PhantomData<S>,
}

impl Builder<Software> {
    /// An event that the kernel counts.
    pub fn software(event: Software) -> Self {
        Self::new(abi::PERF_TYPE_SOFTWARE, event as u64)
    }
}

impl Builder<Hardware> {
    /// An event that the processor counts.
    pub fn hardware(event: Hardware) -> Self {
        Self::new(abi::PERF_TYPE_HARDWARE, event as u64)
    }

    /// Asks for more accurate instruction pointers.
    pub fn precision(self, precision: Precision) -> Self {
        self.with(|raw| raw.set_precise_ip(precision as u64))
    }

    /// Adds the latest branches to each sample.
    pub fn branch_stack(self, branches: Branches) -> Self {
        self.field(abi::PERF_SAMPLE_BRANCH_STACK)
            .with(|raw| raw.branch_sample_type = branches as u64)
    }
}

impl Builder<Breakpoint> {
    /// An event for each access to `address`, caught by a debug register.
    pub fn breakpoint(address: u64, access: Access) -> Self {
        const INSTRUCTION: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 4 };
        Self::new(abi::PERF_TYPE_BREAKPOINT, 0).with(|raw| {
            raw.__bindgen_anon_3.bp_addr = address;
            (raw.bp_type, raw.__bindgen_anon_4.bp_len) = match access {
                Access::Write(width) => (abi::HW_BREAKPOINT_W, width as u64),
                Access::ReadWrite(width) => (abi::HW_BREAKPOINT_RW, width as u64),
                Access::Execute => (abi::HW_BREAKPOINT_X, INSTRUCTION),
            };
        })
    }
}

impl Builder<Wallclock> {
    /// The nanoseconds that a thread spends in any [`State`]. Fails if the kernel lacks the PMU.
    pub fn wallclock() -> Result<Self> {
        Ok(Self::new(wallclock::pmu_type()?, 0))
    }

    /// Keeps to these states. An empty list means all of them.
    pub fn states(self, states: &[State]) -> Self {
        self.with(|raw| {
            raw.config = states
                .iter()
                .fold(0, |mask, &state| mask | 1 << state as u32)
        })
    }

    /// Says who ended each wait, and numbers the expiries; see [`Interval`](wallclock::Interval).
    /// Adds [`Fields::RAW`].
    pub fn wakers(self) -> Self {
        self.with_raw_data(abi::PERF_WALLCLOCK_WAKERS)
    }

    /// Says when each wait began, and in which system call; see [`Wait`](wallclock::Wait).
    /// Adds [`Fields::RAW`].
    pub fn waits(self) -> Self {
        self.with_raw_data(abi::PERF_WALLCLOCK_WAITS)
    }

    fn with_raw_data(self, bit: u32) -> Self {
        let config1 = self.attr().config1() | u64::from(bit);
        self.fields(Fields::RAW)
            .with(|raw| raw.__bindgen_anon_3.config1 = config1)
    }

    /// Samples at this interval, which must be at least 10 µs, and adds [`Fields::PERIOD`].
    pub fn period(self, period: Duration) -> Self {
        self.fields(Fields::PERIOD)
            .rate(period.as_nanos().try_into().unwrap_or(u64::MAX), false)
    }
}

impl<S: Counter> Builder<S> {
    /// Samples once in this many events.
    pub fn period(self, events: u64) -> Self {
        self.rate(events, false)
    }

    /// Samples about this often a second, by adjusting the period.
    pub fn frequency(self, hertz: u64) -> Self {
        self.rate(hertz, true)
    }

    /// Ignores what happens in user code.
    pub fn exclude_user(self) -> Self {
        self.with(|raw| raw.set_exclude_user(1))
    }
}

impl<S: Source> Builder<S> {
    /// Adds fields to each sample.
    ///
    /// The other records carry the ids, time and CPU among them too; see [`Parser::origin`](crate::Parser::origin).
    pub fn fields(self, fields: Fields) -> Self {
        self.field((fields & Fields::all()).bits())
    }

    /// Adds a reading of `clock` to each sample, taken right after its time.
    pub fn second_clock(self, clock: Clock) -> Self {
        self.field(abi::PERF_SAMPLE_CLOCK).with(|raw| {
            raw.set_use_sample_clockid(1);
            raw.sample_clockid = clock.id() as i16;
        })
    }

    /// Takes [`Fields::TIME`] from `clock`, not from the scheduler's, which user space cannot read.
    ///
    /// Events that share a group or a ring must agree on it.
    pub fn time_clock(self, clock: S::TimeClock) -> Self {
        self.with(|raw| {
            raw.set_use_clockid(1);
            raw.clockid = clock.into().id();
        })
    }

    /// Adds a callchain of these frames to each sample.
    pub fn callchain(self, frames: Frames) -> Self {
        self.fields(Fields::CALLCHAIN).with(|raw| {
            raw.set_exclude_callchain_kernel(
                matches!(frames, Frames::User | Frames::Neither).into(),
            );
            raw.set_exclude_callchain_user(
                matches!(frames, Frames::Kernel | Frames::Neither).into(),
            );
        })
    }

    /// Cuts callchains short of the sysctl `kernel.perf_event_max_stack`.
    pub fn max_frames(self, frames: u16) -> Self {
        self.with(|raw| raw.sample_max_stack = frames)
    }

    /// Adds the registers as user code last had them.
    pub fn user_registers(self, registers: RegisterSet) -> Self {
        self.field(abi::PERF_SAMPLE_REGS_USER)
            .with(|raw| raw.sample_regs_user = registers.mask())
    }

    /// Adds the registers at the moment of the sample, which may be the kernel's.
    pub fn interrupt_registers(self, registers: RegisterSet) -> Self {
        self.field(abi::PERF_SAMPLE_REGS_INTR)
            .with(|raw| raw.sample_regs_intr = registers.mask())
    }

    /// Adds a copy of the top of the user stack: `bytes`, rounded down to whole words.
    pub fn user_stack(self, bytes: u16) -> Self {
        self.field(abi::PERF_SAMPLE_STACK_USER)
            .with(|raw| raw.sample_stack_user = (bytes & !7).into())
    }

    /// Adds the cost that the hardware reports, in one of its two forms.
    pub fn weight(self, form: Weight) -> Self {
        self.with(|raw| {
            raw.sample_type &= !u64::from(abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_WEIGHT_STRUCT)
        })
        .field(match form {
            Weight::Single => abi::PERF_SAMPLE_WEIGHT,
            Weight::Struct => abi::PERF_SAMPLE_WEIGHT_STRUCT,
        })
    }

    /// Adds to what [`Event::read`](crate::Event::read) and [`Fields::READ`] report.
    pub fn read_format(self, format: ReadFormat) -> Self {
        self.with(|raw| raw.read_format |= (format & ReadFormat::all()).bits())
    }

    /// Adds kinds of record to write besides samples.
    pub fn side_band(self, records: SideBand) -> Self {
        let wants = |kinds| u64::from(records.intersects(kinds));
        self.with(|raw| {
            raw.set_mmap(raw.mmap() | wants(SideBand::MMAP));
            raw.set_mmap2(raw.mmap2() | wants(SideBand::MMAP));
            raw.set_mmap_data(raw.mmap_data() | wants(SideBand::MMAP_DATA));
            raw.set_build_id(raw.build_id() | wants(SideBand::BUILD_ID));
            raw.set_comm(raw.comm() | wants(SideBand::COMM));
            raw.set_comm_exec(raw.comm());
            raw.set_task(raw.task() | wants(SideBand::TASK));
            raw.set_context_switch(raw.context_switch() | wants(SideBand::SWITCH));
        })
    }

    /// Ignores what happens in kernel code, as most unprivileged users must.
    ///
    /// A wallclock event still reports that time, at the place where the thread entered the kernel.
    pub fn exclude_kernel(self) -> Self {
        self.with(|raw| {
            raw.set_exclude_kernel(1);
            raw.set_exclude_hv(1);
        })
    }

    /// Also observes the threads that the target starts from now on.
    pub fn inherit(self, heirs: Inherit) -> Self {
        self.with(|raw| {
            raw.set_inherit(1);
            raw.set_inherit_thread((heirs == Inherit::Threads).into());
        })
    }

    /// Starts the event as it is opened. A member of a group still runs only while its leader does.
    pub fn enabled(self) -> Self {
        self.with(|raw| raw.set_disabled(0))
    }

    /// Acts when the target calls `execve`.
    pub fn on_exec(self, action: OnExec) -> Self {
        self.with(|raw| {
            raw.set_enable_on_exec((action == OnExec::Enable).into());
            raw.set_remove_on_exec((action == OnExec::Remove).into());
        })
    }

    /// Wakes the reader earlier than at a half-full ring.
    pub fn notify(self, when: Notify) -> Self {
        let (Notify::Samples(amount) | Notify::Bytes(amount)) = when;
        self.with(|raw| {
            raw.set_watermark(matches!(when, Notify::Bytes(_)).into());
            raw.__bindgen_anon_2.wakeup_events = amount;
        })
    }

    /// The settings so far.
    ///
    /// An inherited event with [`Fields::READ`] gets [`Fields::TID`] too, as the kernel demands.
    pub fn attr(&self) -> Attr {
        let raw = self.attr.raw();
        if raw.inherit() == 1 && raw.sample_type & Fields::READ.bits() != 0 {
            return self.fields(Fields::TID).attr;
        }
        self.attr
    }

    fn new(type_: u32, config: u64) -> Self {
        let size = size_of::<perf_event_attr>() as u32;
        let mut raw = perf_event_attr {
            type_,
            size,
            config,
            ..Default::default()
        };
        raw.set_disabled(1);
        raw.set_sample_id_all(1);
        Self {
            attr: raw.into(),
            source: PhantomData,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut perf_event_attr)) -> Self {
        change(self.attr.raw_mut());
        self
    }

    fn field(self, bits: impl Into<u64>) -> Self {
        self.with(|raw| raw.sample_type |= bits.into())
    }

    fn rate(self, rate: u64, is_frequency: bool) -> Self {
        self.with(|raw| {
            raw.set_freq(is_frequency.into());
            raw.__bindgen_anon_1.sample_period = rate;
        })
    }
}

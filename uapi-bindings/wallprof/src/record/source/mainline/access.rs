//! What this user may trace on a kernel without the series, and the events that do it.

use anyhow::Result;
use perfclock::attach::Outlets;
use perfclock::attr::{Frames, RegisterSet, SideBand, Software};
use perfclock::sys::bindings::PERF_TYPE_TRACEPOINT;
use perfclock::{Attr, Builder, Clock, ErrorKind, Event, Support};

use super::encode::FIELDS;
use super::tracepoints::Tracepoints;
use crate::record::Options;
use crate::record::source::following;
use crate::record::source::has_event;

pub(super) enum Access {
    /// Switch records, and samples of user code that runs.
    User,
    /// Also samples in the kernel, and so one as each wait begins.
    Kernel,
    /// Also each wait's state, its end and its waker.
    Tracing(Tracepoints),
}

impl Access {
    pub(super) fn find(support: Support) -> Self {
        match support.kernel_access.then(Tracepoints::find) {
            None => Self::User,
            Some(found) => found.map_or(Self::Kernel, Self::Tracing),
        }
    }

    pub(super) fn tracepoints(&self) -> Option<&Tracepoints> {
        match self {
            Self::Tracing(tracepoints) => Some(tracepoints),
            _ => None,
        }
    }

    /// The event for switches, names and mappings.
    pub(super) fn side_band(options: &Options) -> Attr {
        let event = plain(Software::Dummy).side_band(SideBand::all());
        following(event.exclude_kernel(), options).attr()
    }

    /// The events that take stacks: of running threads each `tick`, and then of those that stop.
    pub(super) fn samplers(&self, options: &Options, tick: u64, stack_size: u16) -> Vec<Attr> {
        let sampler = |event, period| {
            let event = plain(event).period(period);
            let event = event
                .user_registers(RegisterSet::ALL)
                .user_stack(stack_size);
            following(event.callchain(Frames::Kernel), options)
        };
        let clock = if options.is_by_cpu() {
            Software::CpuClock
        } else {
            Software::TaskClock
        };
        let running = sampler(clock, tick);
        let stopping = sampler(Software::ContextSwitches, 1);
        match self {
            Self::User => vec![running.callchain(Frames::Neither).exclude_kernel().attr()],
            Self::Kernel => vec![running.attr(), stopping.attr()],
            Self::Tracing(all) => vec![running.attr(), as_tracepoint(stopping, all.switch.id)],
        }
    }

    /// Starts the events for whole CPUs. If the kernel refuses them, this user may not trace after all.
    pub(super) fn trace_wakers(&mut self, outlets: &Outlets) -> Result<Vec<Event>> {
        let ids = self
            .tracepoints()
            .into_iter()
            .flat_map(Tracepoints::of_wakers);
        let attrs = ids.map(|id| as_tracepoint(plain(Software::Dummy).period(1).enabled(), id));
        let opened: perfclock::Result<Vec<_>> =
            attrs.map(|it| outlets.open_cpu_wide(&it)).collect();
        match opened {
            Err(error) if error.kind() == ErrorKind::Permission => {
                *self = Self::Kernel;
                Ok(Vec::new())
            }
            opened => Ok(opened?.into_iter().flatten().collect()),
        }
    }

    pub(super) fn remark(&self, support: Support, options: &Options) -> String {
        let lacks = match self {
            Self::User => ", without wakers, exact states or the stacks of the shortest waits",
            Self::Kernel => ", without wakers or exact states",
            Self::Tracing(_) => "",
        };
        let series = match (has_event(options, support), support.wallclock) {
            (true, _) => "the wallclock event",
            (false, true) => "a kernel whose wallclock event has CPUs and cgroups",
            (false, false) => "a kernel with CONFIG_PERF_WALLCLOCK",
        };
        if options.is_by_cpu() {
            let whose = if options.all { "machine" } else { "cgroup" };
            return format!(
                "tracing every context switch of the {whose}{lacks}; {series} would cost far less"
            );
        }
        let remedy = match self {
            Self::Tracing(_) => format!("{series} would cost far less, and need no root"),
            _ if nix::unistd::geteuid().is_root() => {
                format!("they need tracefs, which is not to be had here, or {series}")
            }
            _ => format!("they need root, or {series}"),
        };
        format!("tracing every context switch{lacks}; {remedy}")
    }
}

fn plain(event: Software) -> Builder<Software> {
    let event = Builder::software(event).fields(FIELDS);
    event.time_clock(Clock::Monotonic)
}

fn as_tracepoint(event: Builder<Software>, id: u16) -> Attr {
    let mut attr = event.attr();
    let raw = attr.raw_mut();
    (raw.type_, raw.config) = (PERF_TYPE_TRACEPOINT, id.into());
    attr
}

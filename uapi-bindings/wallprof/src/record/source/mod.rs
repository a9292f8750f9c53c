//! Where samples come from: the series' `wallclock` event, or the events that every kernel has.
//!
//! Both deliver the records of a `wallclock` event in time order, so nothing else can tell them apart.

mod drain;
mod events;
mod mainline;
mod series;

use std::ops::Range;
use std::os::fd::AsFd;
use std::rc::Rc;

use anyhow::Result;
use perfclock::attr::{Inherit, OnExec, SideBand, Source};
use perfclock::record::{RawRecord, Thread};
use perfclock::{Attr, Builder, ErrorKind, Support};

use super::Options;
use super::kernel::KernelSymbols;
use crate::machine;
pub(super) use events::Attached;

/// Room for a sample of the largest size, and another.
pub(crate) const SMALLEST_RING: usize = 128 << 10;

pub(super) enum Delivery<'a> {
    Record(RawRecord<'a>),
    /// Records of these times may be missing. It comes as they begin.
    Overflow(Range<u64>),
    /// A thread that is not new has come into the cgroup, at this time.
    Entered(Thread, u64),
    Left(Thread, u64),
    /// A process is in this cgroup from this time on.
    Moved(u32, &'a str, u64),
}

pub(super) type Sink<'a> = &'a mut dyn FnMut(Delivery) -> Result<()>;

/// Its descriptor is readable while [`Sampler::deliver`] has work.
pub(super) trait Sampler: AsFd {
    fn description(&self) -> &Description;

    /// Opens events on these processes, and with `tree` on their descendants. For a machine or a
    /// cgroup, opens them on each CPU instead.
    fn attach(&mut self, pids: &[u32], tree: bool) -> perfclock::Result<Attached>;

    /// Starts what has been attached, and returns the time by which all of it runs. A command that
    /// is launched starts by itself, at its `exec`.
    fn enable(&mut self, attached: &Attached) -> Result<u64>;

    /// Does a bounded amount of work.
    fn deliver(&mut self, sink: Sink) -> Result<()>;

    /// All that is older has been delivered.
    fn horizon(&self) -> u64;

    /// Reports and delivers all that is in progress, and returns the time up to which that is.
    fn flush(&mut self, sink: Sink) -> Result<u64>;

    /// Reports the waits in progress, delivers all that is left, and says how many records were lost.
    fn stop(&mut self, sink: Sink) -> Result<u64>;
}

pub(super) struct Description {
    /// The layout of the records.
    pub(super) attr: Attr,
    /// Whether a wait for a disk, or for a CPU after a wake-up, can be in `sleep`.
    pub(super) coarse_states: bool,
    /// Whether a sample says that its cgroup's quota held the thread back.
    pub(super) marks_throttling: bool,
    /// Whether the copy of a thread's own stack ends at its top.
    pub(super) finds_stack_tops: bool,
    /// Whether the rings are as large as this user may lock.
    pub(super) at_lock_limit: bool,
    /// What to tell the user about this source.
    pub(super) remark: Option<String>,
}

pub(super) fn open(
    options: &Options,
    support: Support,
    kernel: Option<Rc<KernelSymbols>>,
) -> Result<Box<dyn Sampler>> {
    Ok(if has_event(options, support) && !options.without_series {
        let with_kernel = kernel.is_some() && !options.no_kernel;
        Box::new(series::Series::open(options, support, with_kernel)?)
    } else {
        Box::new(mainline::Mainline::open(options, support, kernel)?)
    })
}

/// Whether this kernel's wallclock event can do the job.
fn has_event(options: &Options, support: Support) -> bool {
    match options.is_by_cpu() {
        true => support.cpu_wide && (options.all || series::can_name_cgroups()),
        false => support.wallclock,
    }
}

/// Makes an event go wherever the recorded threads do.
fn following<S: Source>(event: Builder<S>, options: &Options) -> Builder<S> {
    if options.is_by_cpu() {
        // What happens before the threads are listed must not be missed.
        return event.enabled();
    }
    let event = event.inherit(Inherit::All);
    match options.records_the_command() {
        true => event.on_exec(OnExec::Enable),
        false => event,
    }
}

fn side_band(options: &Options) -> SideBand {
    let mut records = SideBand::all();
    records.set(SideBand::SWITCH, options.switches);
    records
}

/// Maps rings of `--buffer`, or else the largest up to `most` that this user may lock. Also says
/// whether twice that is known to be too much.
fn map_rings<T>(
    options: &Options,
    most: usize,
    map: impl Fn(usize) -> perfclock::Result<T>,
) -> Result<(T, bool)> {
    if let Some(size) = options.buffer {
        return Ok((map(size)?, false));
    }
    let cpus = machine::cpus("present").next_power_of_two() as usize;
    let wanted = (8 * most / cpus).clamp(most / 8, most);
    let is_too_large = |error: &perfclock::Error| {
        error.kind() == ErrorKind::LockedMemory || error.errno() == Some(libc::ENOMEM)
    };
    let mut size = wanted;
    loop {
        match map(size) {
            Err(error) if is_too_large(&error) && size > SMALLEST_RING => size /= 2,
            rings => return Ok((rings?, size < wanted)),
        }
    }
}

//! Follows the records, to note what an analysis will need and they do not say.

use std::fs::File;
use std::ops::Range;
use std::rc::Rc;

use perfclock::record::Thread;
use perfclock::sys::bindings::PERF_SAMPLE_REGS_ABI_64;
use perfclock::wallclock::Interval;
use perfclock::{Fields, Record, Sample};
use rustc_hash::FxHashSet;

use super::Options;
use super::arguments::Arguments;
use super::awaited::Lookout;
use super::binaries::{Binaries, Code};
use super::cgroup_ids::CgroupIds;
use super::cgroups::Registry;
use super::detached::Detached;
use super::fingerprints::Fingerprints;
use super::jit::Jits;
use super::kernel::KernelSymbols;
use super::last_waits::LastWaits;
use super::losses::Losses;
use super::relevant::Relevant;
use super::source::Description;
use super::spaces::Spaces;
use super::strangers::Strangers;
use crate::arch::Arch;
use crate::format::Summary;
use crate::symbols::kernel_addresses;

pub(super) struct Notes {
    pub(super) arguments: Arguments,
    /// Only where the samples do not tell of quotas, or a machine's not of cgroups.
    pub(super) cgroups: Option<Registry>,
    cgroup_ids: Option<CgroupIds>,
    pub(super) detached: Detached,
    can_be_detached: bool,
    pub(super) lookout: Lookout,
    pub(super) losses: Losses,
    pub(super) spaces: Spaces,
    kernel: Option<Rc<KernelSymbols>>,
    kernel_addresses: FxHashSet<u64>,
    /// The next is often the same.
    last_chain: Vec<u64>,
    binaries: Binaries,
    fingerprints: Fingerprints,
    jits: Jits,
    strangers: Strangers,
    last_waits: LastWaits,
    /// What had to be noted as the recording stopped.
    at_stop: Summary,
}

impl Notes {
    pub(super) fn new(
        options: &Options,
        source: &Description,
        kernel: Option<Rc<KernelSymbols>>,
    ) -> Self {
        let has_ids = source.attr.raw().sample_type & Fields::CGROUP.bits() != 0;
        let needs_registry = !source.marks_throttling || options.is_by_cpu() && !has_ids;
        Self {
            arguments: Arguments::new(options),
            cgroups: needs_registry.then(Registry::new).flatten(),
            cgroup_ids: has_ids.then(CgroupIds::default),
            detached: Detached::default(),
            can_be_detached: !options.is_by_cpu(),
            lookout: Lookout::new(),
            losses: Losses::new(options.expiries()),
            spaces: Spaces::default(),
            kernel,
            kernel_addresses: FxHashSet::default(),
            last_chain: Vec::new(),
            binaries: Binaries::new(),
            fingerprints: Fingerprints::default(),
            jits: Jits::new(),
            strangers: Strangers::default(),
            last_waits: LastWaits::default(),
            at_stop: Summary::default(),
        }
    }

    /// For any record but a sample.
    pub(super) fn follow(&mut self, record: &Record, time: u64) {
        let is_first = |thread: Thread| thread.pid == thread.tid;
        self.strangers.follow(record);
        self.lookout.follow(record);
        self.losses.follow(record, time);
        self.spaces.follow(record, time);
        (self.cgroups.iter_mut()).for_each(|it| it.follow(record, time));
        // During an overflow, a program's mappings may be missing for another reason.
        if time >= self.losses.overflowed_until && self.can_be_detached {
            self.detached.follow(record, time);
        }
        match record {
            Record::Comm(comm) if comm.exec => self.arguments.started(comm.thread.pid, time),
            Record::Fork(task) if is_first(task.thread) => {
                self.jits.fork(task.parent.pid, task.thread.pid);
            }
            Record::Exit(task) => {
                self.last_waits.forget(task.thread);
                if is_first(task.thread) {
                    self.arguments.ended(task.thread.pid, time);
                }
            }
            Record::Mmap(mmap) if mmap.executable => {
                self.fingerprints.mapped(mmap, time);
                self.jits.mapped(mmap);
                self.binaries.hold(mmap.thread.tid, &Code::new(mmap));
            }
            Record::Other(raw) => _ = self.cgroup_ids.as_mut().map(|it| it.paths.follow(*raw)),
            _ => {}
        }
    }

    pub(super) fn sample(&mut self, sample: &Sample, interval: &Interval) {
        let chain = sample.callchain().unwrap_or_default();
        if self.kernel.is_some() && !chain.iter().eq(self.last_chain.iter().copied()) {
            self.kernel_addresses.extend(kernel_addresses(sample));
            self.last_chain.clear();
            self.last_chain.extend(chain.iter());
        }
        let Some((thread @ Thread { pid, tid }, weight)) = sample.thread().zip(sample.period())
        else {
            return;
        };
        let blind_until = self.losses.start.max(self.losses.overflowed_until);
        self.strangers.sampled(interval);
        (self.cgroups.iter_mut()).for_each(|it| it.sampled(pid, interval.end));
        if let Some((ids, id)) = self.cgroup_ids.as_mut().zip(sample.cgroup()) {
            ids.sampled(pid, id, interval.end);
        }
        self.lookout.sampled(thread, interval, blind_until);
        self.last_waits.sampled(thread, interval);
        self.losses.sampled(thread, interval, weight);
        let Some(registers) = sample.user_registers().filter(|it| !it.values.is_empty()) else {
            return;
        };
        let space = self.spaces.of(pid);
        for code in &space.code[space.needed..] {
            self.binaries.need(tid, code);
        }
        space.needed = space.code.len();
        if pid == tid
            && registers.abi == u64::from(PERF_SAMPLE_REGS_ABI_64)
            && let Some((sp, stack)) = registers.get(Arch::HOST.perf_sp()).zip(sample.user_stack())
            && let Some(line) = space.find_arguments(sp, stack.bytes)
        {
            self.arguments.seen_on_stack(pid, line);
        }
    }

    /// For what no record tells.
    pub(super) fn look_if_due(&mut self) {
        self.lookout.look_if_due();
        self.cgroups.iter_mut().for_each(Registry::read_quotas);
    }

    /// Call it after the last record, while the threads are still there. `losses` is of `times`.
    pub(super) fn take_stock(
        &mut self,
        times: &Range<u64>,
        lost: u64,
        losses: Option<&mut Losses>,
    ) {
        self.last_waits.read();
        let losses = losses.unwrap_or(&mut self.losses);
        self.at_stop.lost = lost;
        if lost > 0 {
            self.at_stop.lost_time = losses.finish(times.end);
            self.at_stop.overflowed = losses.overflowed();
        }
        self.at_stop.unsampled = self.detached.within(times);
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.arguments.retain(relevant);
        self.binaries.retain(relevant);
        self.cgroups.iter_mut().for_each(|it| it.retain(relevant));
        (self.cgroup_ids.iter_mut()).for_each(|it| it.retain(relevant));
        self.detached.retain(relevant);
        self.fingerprints.retain(relevant);
        self.jits.retain(relevant);
        self.lookout.retain(relevant);
        self.strangers.retain(relevant);
        self.losses.forget_results();
        self.spaces.compact();
    }

    /// With a file for each of the summary's binaries.
    pub(super) fn summary(&mut self) -> (Summary, Vec<File>) {
        let (binaries, files) = self.binaries.missing().into_iter().unzip();
        let kernel_symbols = self
            .kernel
            .as_ref()
            .map(|it| it.names(&self.kernel_addresses));
        let summary = Summary {
            kernel_symbols: kernel_symbols.unwrap_or_default(),
            arguments: self.arguments.all(),
            fingerprints: self.fingerprints.all(),
            awaited: self.lookout.all(),
            cgroups: (self.cgroups.as_ref().map(Registry::all))
                .or_else(|| self.cgroup_ids.as_ref().map(CgroupIds::all))
                .unwrap_or_default(),
            strangers: self.strangers.all(),
            last_waits: std::mem::take(&mut self.last_waits.found),
            jit: self.jits.read(),
            binaries,
            ..std::mem::take(&mut self.at_stop)
        };
        (summary, files)
    }
}

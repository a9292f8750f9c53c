//! Connects a source of samples to the processes on one side, and to the file on the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use perfclock::{Clock, ErrorKind, Support};

use super::destination::Destination;
use super::kernel::KernelSymbols;
use super::notes::Notes;
use super::output::Output;
use super::source::{self, Attached, Sampler};
use super::stopped::Stopped;
use super::{Options, readable};
use crate::text::{counted, note, warn};

/// How many descriptors the events must leave free.
const SPARE_DESCRIPTORS: usize = 8;

pub(super) struct Recorder {
    sampler: Box<dyn Sampler>,
    attached: Attached,
    output: Output,
}

impl Recorder {
    pub(super) fn open(options: &Options, pids: &[u32]) -> Result<(Self, Option<Destination>)> {
        let support = Support::probe()?;
        ensure!(
            support.kernel_access || !options.is_by_cpu(),
            "{} needs root; -p records processes of your own",
            if options.all { "--all" } else { "--cgroup" }
        );
        let kernel = support
            .kernel_access
            .then(KernelSymbols::find)
            .flatten()
            .map(Rc::new);
        if support.kernel_access && kernel.is_none() && !options.no_kernel {
            note(
                "leaving out kernel frames: /proc/kallsyms shows no addresses (see kernel.kptr_restrict)",
            );
        }
        let mut sampler = source::open(options, support, kernel.clone())?;

        // With none left afterwards, `/proc` would silently show no children, mappings or arguments.
        let spare = (0..SPARE_DESCRIPTORS).map(|_| io::stderr().as_fd().try_clone_to_owned());
        let spare: Vec<_> = spare.flatten().collect();
        let tree = !options.pid.is_empty() && !options.no_existing_children;
        let attached = sampler.attach(pids, tree);
        drop(spare);
        let has_children = || {
            pids.iter()
                .any(|&pid| !perfclock::descendants(pid).is_empty())
        };
        let attached = match attached {
            Err(error) if error.kind() == ErrorKind::DescriptorLimit && tree && has_children() => {
                bail!("{error}; --no-existing-children takes fewer")
            }
            Err(error) if options.cgroup.is_some() && error.errno() == Some(libc::EINVAL) => bail!(
                "this kernel has no events for cgroups (CONFIG_CGROUP_PERF); record with -a, \
                 and give --cgroup to the analysis"
            ),
            Err(error) if options.cgroup.is_some() && error.errno() == Some(libc::ENOENT) => bail!(
                "perf events do not know that cgroup, since no controller is enabled in \
                 /sys/fs/cgroup/cgroup.subtree_control or version 1 has perf_event; \
                 record with -a, and give --cgroup to the analysis"
            ),
            attached => attached?,
        };
        let kernel = kernel.filter(|_| !options.no_kernel);
        let (output, destination) = Output::create(options, sampler.description(), kernel)?;
        let recorder = Self {
            sampler,
            attached,
            output,
        };
        Ok((recorder, destination))
    }

    pub(super) fn start(&mut self, options: &Options) -> Result<()> {
        if let Some(remark) = &self.sampler.description().remark {
            note(remark);
        }
        if let Some(length) = options.keep {
            let (length, pid) = (length.as_secs_f64(), std::process::id());
            note(format_args!(
                "keeping the last {length} s; `kill -USR2 {pid}` writes them out"
            ));
        }
        if options.records_the_command() {
            return Ok(());
        }
        let time = self.sampler.enable(&self.attached)?;
        let count = self
            .output
            .describe_at_start(&self.attached.threads, time)?;
        if let [(pid, reason), others @ ..] = &self.attached.refused[..] {
            let more = match others.len() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            warn(format_args!(
                "leaving out child process {pid}{more}: {reason}"
            ));
        }
        let pids = Vec::from_iter(options.pid.iter().map(u32::to_string));
        let (noun, their) = if pids.len() == 1 {
            ("process", "its")
        } else {
            ("processes", "their")
        };
        let children = count.saturating_sub(pids.len());
        let mut said = format!("recording {noun} {}", pids.join(", "));
        if options.all {
            said = format!("recording all {count} processes");
        } else if options.cgroup.is_some() {
            said = format!(
                "recording the cgroup, which has {} now",
                match count {
                    1 => "1 process".into(),
                    count => format!("{count} processes"),
                }
            );
        } else if children > 0 {
            said += &format!(" and {their} {}", counted(children as u64, "descendant"));
        }
        if options.command.is_empty() && options.duration.is_none() {
            note(said + "; press Ctrl-C to stop");
        } else if children > 0 {
            note(said);
        }
        Ok(())
    }

    /// When one of them is readable, [`Recorder::step`] has work.
    pub(super) fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let unsampled = self.output.notes.detached.descriptors();
        [self.sampler.as_fd()]
            .into_iter()
            .chain(unsampled)
            .collect()
    }

    pub(super) fn step(&mut self) -> Result<()> {
        let ready = readable(self.descriptors(), Some(Duration::ZERO))?;
        self.output.notes.detached.note_exits(&ready[1..]);
        if !ready[0] {
            return Ok(());
        }
        self.sampler
            .deliver(&mut |delivery| self.output.take(delivery))?;
        for pid in self.output.notes.detached.take_new() {
            // Only root may. For anyone else the program stays unsampled, which is reported.
            if let Ok(attached) = self.sampler.attach(&[pid], true) {
                let time = self.sampler.enable(&attached)?;
                self.output.notes.detached.attached_again(pid, time);
                self.output.describe(&attached.threads, time)?;
            }
        }
        self.output.notes.look_if_due();
        self.output.flush_if_due(self.sampler.horizon())
    }

    /// A copy that cannot be written does not end the recording.
    pub(super) fn save_a_copy(&mut self) -> Result<()> {
        self.output.notes.lookout.look_a_last_time();
        let time = self
            .sampler
            .flush(&mut |delivery| self.output.take(delivery))?;
        (self.output.save_a_copy(time)).unwrap_or_else(|error| warn(format_args!("{error:#}")));
        Ok(())
    }

    pub(super) fn stop(mut self) -> Result<Ended> {
        self.output.notes.lookout.look_a_last_time();
        let time = Clock::Monotonic.now();
        let lost = self
            .sampler
            .stop(&mut |delivery| self.output.take(delivery))?;
        let (file, notes) = self.output.stop(time, lost)?;
        Ok(Ended { file, notes })
    }
}

pub(super) struct Ended {
    file: Stopped,
    notes: Notes,
}

impl Ended {
    /// Those that were recorded to the end. None is certain if an exit may have been lost.
    pub(super) fn processes(&self) -> Vec<u32> {
        let is_certain = self.notes.losses.overflowed_until == 0;
        self.notes.spaces.pids().filter(|_| is_certain).collect()
    }

    pub(super) fn finish(mut self) -> Result<()> {
        self.file.finish(&mut self.notes)
    }
}

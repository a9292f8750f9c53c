//! `wallprof record`: launch or attach, and write what the kernel reports.

mod arguments;
mod awaited;
mod binaries;
mod budget;
mod cgroup_ids;
mod cgroups;
mod destination;
mod detached;
mod dumps;
mod existing;
mod expiries;
mod family;
mod file;
mod fingerprints;
mod identity;
mod image;
mod initial_frame;
mod jit;
mod kernel;
mod last_waits;
mod launch;
mod losses;
mod made_up;
mod notes;
mod open_waits;
mod options;
mod output;
mod past;
mod ranges;
mod recorder;
mod relevant;
mod retimed;
mod signals;
mod source;
mod spaces;
mod stale;
mod stopped;
mod strangers;
mod window;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use perfclock::attach::watch_process;

use crate::text::note;
use destination::Destination;
use launch::Child;
pub(crate) use launch::{HELD_EXEC, held_exec};
pub(crate) use options::Options;
use recorder::Recorder;
use signals::{Requests, Signals};
pub(crate) use source::SMALLEST_RING;

pub(crate) fn run(options: &Options) -> Result<ExitCode> {
    let has_command = !options.command.is_empty();
    let mut child = has_command
        .then(|| Child::hold(&options.command))
        .transpose()?;
    // After the fork, so that the command keeps the user's limits and signal dispositions.
    raise_limits();
    // khugepaged has the lowest priority. While it held our memory map, the rings' reader would
    // wait for it at each page fault, which on a busy CPU is for seconds.
    let _ = nix::sys::prctl::set_thp_disable(true);
    let mut end = End {
        signals: Signals::catch()?,
        deadline: None,
        processes: (options.pid.iter().map(|&pid| watch_process(pid))).collect::<Result<_, _>>()?,
        command: (child.as_ref().map(|it| watch_process(it.pid()))).transpose()?,
    };
    let copies = Requests::catch(options.keep.is_some())?;
    let targets = match &child {
        Some(child) if options.records_the_command() => vec![child.pid()],
        _ => options.pid.clone(),
    };
    let (mut recorder, destination) = Recorder::open(options, &targets)?;
    end.deadline = options.duration.map(|duration| Instant::now() + duration);
    recorder.start(options)?;
    if let Some(child) = &mut child {
        if !child.release()? {
            return Ok(child.status(None).unwrap_or(ExitCode::FAILURE));
        }
        end.signals.share_with(child.pid());
    }
    // Among many busy threads, a fair share of the CPU may be too little. Only some users may have more.
    let _ = rustix::process::setpriority_process(None, -10);

    let named = destination.map_or(Ok(()), Destination::claim);
    let recorded = named.and_then(|()| {
        while !end
            .comes_before(&[recorder.descriptors(), Vec::from_iter(copies.descriptor())].concat())?
        {
            match copies.take() {
                true if options.keep.is_some() => recorder.save_a_copy()?,
                true => note("SIGUSR2 writes a copy only with --keep; the recording goes on"),
                false => {}
            }
            recorder.step()?;
        }
        recorder.stop()
    });
    let ended = match recorded {
        Ok(ended) => ended,
        Err(error) => {
            note(format_args!("{error:#}"));
            if options.records_the_command() && child.as_mut().is_some_and(|it| !it.has_exited()) {
                note("the command goes on without being recorded");
                while !end.comes_before(&[])? {}
            }
            return Ok(ExitCode::FAILURE);
        }
    };
    // The command ends first, since a JVM writes its perf map as it exits.
    let status = child.and_then(|mut child| {
        if options.records_the_command() {
            child.recorded = ended.processes();
        }
        child.status(end.signals.last())
    });
    ended.finish()?;
    Ok(status.unwrap_or(ExitCode::SUCCESS))
}

/// What ends a recording.
struct End {
    signals: Signals,
    deadline: Option<Instant>,
    /// Those of `-p` that are still there. The last one's exit is the end.
    processes: Vec<OwnedFd>,
    command: Option<OwnedFd>,
}

impl End {
    /// Waits until the recording is over, or else until one of `others` is readable.
    fn comes_before(&mut self, others: &[BorrowedFd]) -> Result<bool> {
        loop {
            let left = (self.deadline).map(|it| it.saturating_duration_since(Instant::now()));
            let own = [self.signals.as_fd()]
                .into_iter()
                .chain(self.command.as_ref().map(AsFd::as_fd));
            let all = own.chain(self.processes.iter().map(AsFd::as_fd));
            let mut ready = readable(all.chain(others.iter().copied()), left)?.into_iter();
            let is_asked = ready.next() == Some(true) && self.signals.ask_to_stop();
            let has_exited = self.command.is_some() && ready.next() == Some(true);
            let had_processes = !self.processes.is_empty();
            self.processes.retain(|_| ready.next() != Some(true));
            let is_over = is_asked
                || has_exited
                || had_processes && self.processes.is_empty()
                || left == Some(Duration::ZERO);
            if is_over || ready.any(|is_ready| is_ready) {
                return Ok(is_over);
            }
        }
    }
}

fn readable<'a>(
    descriptors: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Result<Vec<bool>> {
    let all = descriptors.into_iter();
    let mut all = Vec::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
    match ppoll(&mut all, timeout.map(Into::into), None) {
        Ok(_) | Err(Errno::EINTR) => Ok(all.iter().map(|it| it.any() == Some(true)).collect()),
        Err(error) => Err(error).context("cannot wait for records"),
    }
}

/// Attaching takes descriptors for each thread and CPU. Limits that stay too low are reported then.
fn raise_limits() {
    for resource in [Resource::RLIMIT_NOFILE, Resource::RLIMIT_MEMLOCK] {
        let _ = getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard));
    }
}

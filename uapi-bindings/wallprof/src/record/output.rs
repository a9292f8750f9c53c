//! The file being recorded.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::ZonedDateTime;
use perfclock::record::{RawRecord, Thread};
use perfclock::sys::bindings as abi;
use perfclock::{Attr, Clock, Parser, Record, Sample};

use super::destination::{Destination, cannot_create};
use super::existing::{self, Existing, Live};
use super::kernel::KernelSymbols;
use super::made_up::At;
use super::notes::Notes;
use super::open_waits::OpenWaits;
use super::source::{Delivery, Description};
use super::stale::{self, Verdict};
use super::{Options, spaces};
use crate::arch::Arch;
use crate::format::{Host, Preamble, Settings, Writer};
use crate::machine;
use crate::text::{counted, note, warn};

/// A recorder that is killed loses this much. Writing more often would cost compression.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Output {
    path: PathBuf,
    writer: Writer<File>,
    flushed: Instant,
    parser: Parser,
    existing: Existing,
    pub(super) notes: Notes,
    open_waits: OpenWaits,
    samples: u64,
    at_lock_limit: bool,
}

impl Output {
    pub(super) fn create(
        options: &Options,
        source: &Description,
        kernel: Option<Rc<KernelSymbols>>,
    ) -> Result<(Self, Destination)> {
        let path = options.output.clone();
        let preamble = Preamble {
            settings: settings(options, source),
            attr: source.attr.bytes().to_vec(),
            vdso: machine::vdso().unwrap_or_default(),
        };
        let create = || {
            let (destination, file) = Destination::create(&path)?;
            let mut writer = Writer::new(file, &preamble, stock_attr(source.attr))?;
            if let Some(kernel) = &kernel {
                let build_id = machine::kernel_build_id().unwrap_or_default();
                writer.record(&At(0).kernel(kernel.text_start, &build_id))?;
            }
            anyhow::Ok((destination, writer))
        };
        let (destination, writer) = create().with_context(|| cannot_create(&path))?;
        let output = Self {
            path,
            writer,
            flushed: Instant::now(),
            parser: Parser::new(&source.attr)?,
            existing: Existing::default(),
            notes: Notes::new(options, kernel),
            open_waits: OpenWaits::new(options.expiries()),
            samples: 0,
            at_lock_limit: source.at_lock_limit,
        };
        Ok((output, destination))
    }

    /// Describes the processes that are sampled from `time` on, and counts them.
    pub(super) fn describe_at_start(&mut self, threads: &[Thread], time: u64) -> Result<usize> {
        self.notes.losses.start = time;
        self.describe(threads, 0)
    }

    /// The same for those that join later.
    pub(super) fn describe(&mut self, threads: &[Thread], time: u64) -> Result<usize> {
        let pids = BTreeSet::from_iter(threads.iter().map(|thread| thread.pid));
        // The descents come first, while a parent has no mappings to hand down.
        for descent in existing::descents(&pids) {
            self.append(RawRecord::new(&At(time).descent(descent))?)?;
        }
        for &pid in &pids {
            self.notes.arguments.started(pid, time);
            self.describe_live(&Live::read(pid), time)?;
        }
        Ok(pids.len())
    }

    fn describe_live(&mut self, live: &Live, time: u64) -> Result<()> {
        let records = self.existing.describe(live, At(time));
        (records.iter()).try_for_each(|record| self.append(RawRecord::new(record)?))
    }

    pub(super) fn take(&mut self, delivery: Delivery) -> Result<()> {
        match delivery {
            Delivery::Record(record) => self.append(record),
            Delivery::Overflow(times) => {
                self.open_waits.overflow(times.clone());
                self.notes.losses.overflow(times);
                self.notes.detached.overflow();
                Ok(())
            }
        }
    }

    fn append(&mut self, raw: RawRecord) -> Result<()> {
        let mut shorter = None;
        if raw.kind() == abi::PERF_RECORD_SAMPLE {
            let sample = self.parser.sample(raw)?;
            let interval = sample.interval().context("a sample has no interval")?;
            if let Some(piece) = self.open_waits.sampled(&sample, &interval) {
                self.append_piece(&piece)?;
            }
            if self.notes.losses.overflowed_until != 0 && !self.vouch_for(&sample)? {
                return Ok(());
            }
            self.samples += 1;
            let depth = self.notes.sample(&sample, &interval);
            shorter = spaces::shorten(&sample, depth.unwrap_or(usize::MAX));
        } else {
            let record = self.parser.parse(raw)?;
            let time = self.parser.origin(raw)?.time.unwrap_or(0);
            let pieces = match &record {
                Record::Exit(task) => Vec::from_iter(self.open_waits.exited(task.thread, time)),
                Record::Comm(comm) if comm.exec => {
                    (self.open_waits).close(Some(comm.thread.pid), time, |_| false)
                }
                _ => Vec::new(),
            };
            pieces.iter().try_for_each(|it| self.append_piece(it))?;
            self.notes.follow(&record, time);
            if let Record::Mmap(mmap) = record
                && !existing::is_needed(mmap.executable, mmap.path.as_os_str().as_bytes())
            {
                return Ok(());
            }
        }
        self.writer
            .record(shorter.as_deref().unwrap_or(raw.bytes()))
            .with_context(|| cannot_write(&self.path))
    }

    /// For a sample that stands in for a lost one. Its stack has been noted before.
    fn append_piece(&mut self, record: &[u8]) -> Result<()> {
        let sample = self.parser.sample(RawRecord::new(record)?)?;
        if let (Some(thread), Some(interval), Some(weight)) =
            (sample.thread(), sample.interval(), sample.period())
        {
            self.notes.losses.sampled(thread, &interval, weight);
        }
        self.samples += 1;
        let depth = self.notes.spaces.depth_of(&sample);
        let shorter = spaces::shorten(&sample, depth.unwrap_or(usize::MAX));
        let record = shorter.as_deref().unwrap_or(record);
        (self.writer.record(record)).with_context(|| cannot_write(&self.path))
    }

    /// Call it after the last record, while the threads are still there.
    pub(super) fn stop(&mut self, time: u64, lost: u64) -> Result<()> {
        let now = Clock::Monotonic.now();
        let pieces = self.open_waits.close(None, now, machine::thread::is_alive);
        pieces.iter().try_for_each(|it| self.append_piece(it))?;
        self.notes.stop(time, lost);
        Ok(())
    }

    /// Makes up for the lost records of a sample's process, and says whether it can be kept.
    fn vouch_for(&mut self, sample: &Sample) -> Result<bool> {
        let Some((thread @ Thread { pid, .. }, time)) = sample.thread().zip(sample.time()) else {
            return Ok(true);
        };
        let space = self.notes.spaces.of(pid);
        match stale::judge(sample, thread, time, space, &self.notes.losses) {
            Verdict::Sound => {}
            Verdict::Doubtful => return Ok(false),
            Verdict::Outdated(live) => self.describe_live(&live, time)?,
            Verdict::Replaced(live) => {
                let name = live.as_ref().and_then(|live| live.name(pid));
                let exec = At(time).exec(pid, name.as_deref().unwrap_or(b"[unknown]"));
                self.append(RawRecord::new(&exec)?)?;
                self.notes.spaces.of(pid).vouched = self.notes.losses.overflowed_until;
                self.notes.detached.overflow();
                match live {
                    Some(live) => self.describe_live(&live, time)?,
                    None => self.notes.arguments.ended(pid, time),
                }
            }
        }
        Ok(true)
    }

    pub(super) fn flush_if_due(&mut self) -> Result<()> {
        if self.flushed.elapsed() < FLUSH_INTERVAL {
            return Ok(());
        }
        self.flushed = Instant::now();
        self.writer
            .flush()
            .with_context(|| cannot_write(&self.path))
    }

    pub(super) fn finish(self) -> Result<()> {
        let (mut summary, binaries) = self.notes.finish();
        summary.at_lock_limit = self.at_lock_limit;
        let size = self.writer.finish(&host(), &summary, &binaries);
        let size = size.with_context(|| cannot_write(&self.path))?;
        let kept = match binaries.len() {
            0 => String::new(),
            1 => ", with 1 binary that is no longer at its path".into(),
            count => format!(", with {count} binaries that are not at their paths"),
        };
        note(format_args!(
            "wrote {} to {} ({:.1} MB){kept}",
            counted(self.samples, "sample"),
            self.path.display(),
            size as f64 / 1e6
        ));
        summary.gaps(|_| true).into_iter().for_each(warn);
        Ok(())
    }
}

fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write to {}, which keeps the records so far",
        path.display()
    )
}

/// The attr without the second clock, at a size that perf 6.1 accepts.
///
/// The clock stays in each sample as its last word, past the fields that stock tools read.
fn stock_attr(mut attr: Attr) -> Vec<u8> {
    let raw = attr.raw_mut();
    raw.sample_type &= !abi::PERF_SAMPLE_CLOCK;
    raw.set_use_sample_clockid(0);
    raw.sample_clockid = 0;
    raw.size = abi::PERF_ATTR_SIZE_VER7;
    attr.bytes()[..abi::PERF_ATTR_SIZE_VER7 as usize].to_vec()
}

fn settings(options: &Options, source: &Description) -> Settings {
    let words: Vec<_> = options
        .command
        .iter()
        .map(|word| word.to_string_lossy())
        .collect();
    let attached = |pid: &u32| {
        let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        format!("{} (pid {pid})", String::from_utf8_lossy(&name).trim_end())
    };
    let now = ZonedDateTime::now();
    Settings {
        arch: Arch::HOST,
        target: match options.pid.is_empty() {
            true => words.join(" "),
            false => Vec::from_iter(options.pid.iter().map(attached)).join(", "),
        },
        frequency: options.frequency,
        stack_size: source.attr.raw().sample_stack_user,
        coarse_states: source.coarse_states,
        switches: options.switches,
        zone: now.time_zone().iana_name().map(str::to_owned),
        utc_offset_seconds: now.offset().seconds(),
    }
}

fn host() -> Host {
    let system = nix::sys::utsname::uname().expect("uname() fails only on a bad pointer");
    let [name, release, machine] = [system.nodename(), system.release(), system.machine()]
        .map(|text| text.to_string_lossy().into_owned());
    let command_line = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    Host {
        name,
        release,
        machine,
        cpus: ["present", "online"].map(machine::cpus),
        command_line,
    }
}

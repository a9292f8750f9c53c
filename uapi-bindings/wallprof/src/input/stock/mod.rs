//! What `perf record -e wallclock//` wrote: a file or a pipe's contents, compressed or not.

mod clocks;
mod header;
mod kernel;
mod stream;

use std::path::Path;

use anyhow::{Context, Result, bail};
use linux_perf_data::PerfFile;
use perfclock::record::Thread;
use perfclock::sys::bindings as abi;
use perfclock::wallclock::State;
use perfclock::{Attr, Record, Sample};

use super::view::View;
use super::{Charge, Contents, Entry, Records, period, position};
use crate::arch::Arch;
use crate::format::{Settings, Summary};
use clocks::Clocks;
use kernel::Kernel;
use stream::{Event, Stream};

/// How many of the first samples are read ahead, to learn what the header does not say.
const SURVEY: usize = 200;

const NO_STATES: &str = "does not say which state each sample was in; record with `perf record -R`";

struct Stock {
    stream: Stream,
    clocks: Clocks,
}

pub(super) fn open(file: &View, kallsyms: Option<&Path>) -> Result<Contents> {
    let mut survey = Stream::open(file)?;
    let mut clocks = Clocks::new(&survey)?;
    let mut kernel = Kernel::default();
    let mut buffer = Vec::new();
    let mut samples = 0;
    while samples < SURVEY
        && let Some((_, _, record)) = survey.next(&mut buffer)?
    {
        match record {
            Record::Sample(sample) => {
                samples += 1;
                clocks.learn(&sample);
            }
            Record::Mmap(mmap) => kernel.learn(&mmap),
            _ => {}
        }
    }

    drop(survey);
    let stream = Stream::open(file)?;
    let needs_names = stream.wallclock().any(has_kernel_frames);
    let kernel_symbols = needs_names.then(|| kernel.functions(&stream, kallsyms));
    let kernel_symbols = kernel_symbols.transpose()?.unwrap_or_default();
    let mut warnings = warnings(&stream);
    if header::is_cut_pipe(file.clone())? {
        warnings.push("is truncated; showing the records that are whole".into());
    }
    if needs_names && kernel_symbols.is_empty() {
        warnings.push(kernel::NO_NAMES.into());
    }
    Ok(Contents {
        settings: settings(&stream)?,
        summary: Summary {
            kernel_symbols,
            ..Summary::default()
        },
        vdso: kernel.vdso(&stream).unwrap_or_default(),
        warnings,
        records: Box::new(Stock { stream, clocks }),
    })
}

impl Records for Stock {
    fn next<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<Option<Entry<'a>>> {
        let Some((index, origin, record)) = self.stream.next(buffer)? else {
            return Ok(None);
        };
        let stamp = origin.time.unwrap_or(0);
        let charge = match &record {
            Record::Sample(sample) => Some(
                self.charge(&self.stream.events[index], sample, stamp)
                    .context("a sample is corrupt: it has no valid interval and weight")?,
            ),
            _ => None,
        };
        Ok(Some(Entry {
            thread: origin.thread.unwrap_or(Thread { pid: 0, tid: 0 }),
            time: self.clocks.monotonic(stamp),
            record,
            charge,
        }))
    }
}

impl Stock {
    fn charge(&self, event: &Event, sample: &Sample, stamp: u64) -> Option<Charge> {
        let weight = sample.period()?;
        let (state, interval) = if sample.raw().is_some() {
            let interval = sample.interval().filter(|it| it.start <= it.end)?;
            (Some(interval.state), interval.start..interval.end)
        } else {
            let end = self.clocks.monotonic(stamp);
            (event.only_state(), end.saturating_sub(weight)..end)
        };
        Some(Charge {
            state,
            weight,
            interval,
            realtime: self.clocks.realtime(stamp, event, sample),
            position: position(sample, period(&event.attr)).filter(|_| !event.withholds_wakers()),
        })
    }
}

fn has_kernel_frames(event: &Event) -> bool {
    let attr = event.attr.raw();
    attr.exclude_kernel() == 0 && attr.exclude_callchain_kernel() == 0
}

fn warnings(stream: &Stream) -> Vec<String> {
    let mut warnings = Vec::new();
    let stateless =
        |event: &Event| !event.has(abi::PERF_SAMPLE_RAW) && event.only_state().is_none();
    if stream.wallclock().any(stateless) {
        warnings.push(NO_STATES.into());
    }
    let covered = stream
        .wallclock()
        .fold(0, |mask, event| mask | event.states);
    let missing = State::ALL.into_iter();
    let missing = missing.filter(|&state| covered >> state as u32 & 1 == 0);
    let missing: Vec<_> = missing.map(State::name).collect();
    if !missing.is_empty() {
        warnings.push(format!(
            "leaves out the time in these states: {}; `-e wallclock//` records them all",
            missing.join(", ")
        ));
    }
    let ignored = stream.events.iter().filter(|event| event.repeats);
    warnings.extend(ignored.map(|event| {
        format!(
            "has an event, {}, whose time an earlier one has too; it is left out",
            event.name
        )
    }));
    warnings
}

fn settings(stream: &Stream) -> Result<Settings> {
    let arch = match stream.header.arch()? {
        Some("x86_64") => Arch::X86_64,
        Some("aarch64" | "arm64") => Arch::Aarch64,
        other => bail!(
            "recorded on {}, but wallprof knows only x86-64 and arm64",
            other.unwrap_or("an unnamed architecture")
        ),
    };
    let attrs = || stream.wallclock().map(|event| &event.attr);
    let switches = |event: &Event| event.attr.raw().context_switch() == 1;
    // perf does not note its time zone.
    let zone = jiff::ZonedDateTime::now();
    Ok(Settings {
        arch,
        target: target(&stream.header).unwrap_or_else(|| "perf record".into()),
        frequency: attrs().map(frequency).max().unwrap_or(1),
        stack_size: (attrs().map(|attr| attr.raw().sample_stack_user).max()).unwrap_or(0),
        coarse_states: false,
        whole_machine: false,
        confined: false,
        switches: stream.events.iter().any(switches),
        zone: zone.time_zone().iana_name().map(str::to_owned),
        utc_offset_seconds: zone.offset().seconds(),
    })
}

fn frequency(attr: &Attr) -> u32 {
    (1_000_000_000 / period(attr)).max(1) as u32
}

/// The command after `--`, or else perf's whole command line.
fn target(header: &PerfFile) -> Option<String> {
    let words = header.cmdline().ok()??;
    let after = words.iter().position(|&word| word == "--");
    Some(words[after.map_or(0, |at| at + 1)..].join(" "))
}

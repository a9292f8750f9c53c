//! One recording on the disk.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::ZonedDateTime;
use perfclock::Attr;
use perfclock::record::RawRecord;
use perfclock::sys::bindings as abi;

use super::Options;
use super::destination::{Destination, cannot_create};
use super::kernel::KernelSymbols;
use super::made_up::At;
use super::source::Description;
use crate::arch::Arch;
use crate::format::{Host, Preamble, Settings, Summary, Writer};
use crate::machine;
use crate::text::{counted, note, warn};

/// What each file of a run begins with.
pub(super) struct Front {
    preamble: Preamble,
    stock_attr: Vec<u8>,
    kernel: Option<Vec<u8>>,
    at_lock_limit: bool,
}

pub(super) struct Recording {
    path: PathBuf,
    writer: Writer<File>,
    samples: u64,
    at_lock_limit: bool,
}

impl Front {
    pub(super) fn new(
        options: &Options,
        source: &Description,
        kernel: Option<&KernelSymbols>,
    ) -> Self {
        let build_id = || machine::kernel_build_id().unwrap_or_default();
        Self {
            preamble: Preamble {
                settings: settings(options, source),
                attr: source.attr.bytes().to_vec(),
                vdso: machine::vdso().unwrap_or_default(),
            },
            stock_attr: stock_attr(source.attr),
            kernel: kernel.map(|kernel| At(0).kernel(kernel.text_start, &build_id())),
            at_lock_limit: source.at_lock_limit,
        }
    }

    pub(super) fn create(&self, path: &Path) -> Result<(Recording, Destination)> {
        let create = || {
            let (destination, file) = Destination::create(path)?;
            let mut writer = Writer::new(file, &self.preamble, self.stock_attr.clone())?;
            self.kernel
                .iter()
                .try_for_each(|record| writer.record(record))?;
            let recording = Recording {
                path: path.into(),
                writer,
                samples: 0,
                at_lock_limit: self.at_lock_limit,
            };
            anyhow::Ok((recording, destination))
        };
        create().with_context(|| cannot_create(path))
    }
}

impl Recording {
    pub(super) fn add(&mut self, record: &[u8]) -> Result<()> {
        self.samples += u64::from(RawRecord::new(record)?.kind() == abi::PERF_RECORD_SAMPLE);
        self.writer
            .record(record)
            .with_context(|| cannot_write(&self.path))
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.writer
            .flush()
            .with_context(|| cannot_write(&self.path))
    }

    /// `name` is called once the file is whole.
    pub(super) fn finish(
        self,
        mut summary: Summary,
        binaries: &[File],
        name: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        summary.at_lock_limit = self.at_lock_limit;
        let size = self.writer.finish(&host(), &summary, binaries);
        let size = size.with_context(|| cannot_write(&self.path))?;
        name()?;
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
        whole_machine: options.all,
        confined: !machine::is_in_first_pid_namespace(),
        target: match &options.cgroup {
            Some(path) => format!("cgroup {}", path.display()),
            None if options.all => "the whole machine".into(),
            None if options.pid.is_empty() => words.join(" "),
            None => Vec::from_iter(options.pid.iter().map(attached)).join(", "),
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

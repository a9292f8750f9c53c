//! The flags that several analyses share.

use std::path::PathBuf;

use anyhow::Result;
use jiff::tz::TimeZone;

use crate::analysis::profile::{Profile, View};
use crate::input::Source;
use crate::model::state::State;
use crate::model::{Pattern, Point, Replay};
use crate::{log, model, symbols};

#[derive(Debug, clap::Args)]
pub(super) struct Input {
    /// A recording by `wallprof record` or `perf record -e wallclock//`; - for standard input
    file: PathBuf,
    /// For a recording that perf made on another kernel: a copy of that kernel's /proc/kallsyms
    #[arg(long, value_name = "FILE")]
    kallsyms: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

impl Input {
    pub(super) fn open(self) -> Result<Replay> {
        let source = Source::new(self.file, self.kallsyms)?;
        Replay::open(&source, &self.reading.into())
    }

    pub(super) fn profile(self, view: impl Into<View>) -> Result<Profile> {
        Profile::collect(self.open()?, &view.into()).inspect(Profile::warn)
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Reading {
    /// Look here first for the recorded binaries and their debug files, under their full paths or
    /// just their names
    #[arg(long, value_name = "DIR")]
    binaries: Vec<PathBuf>,
    /// Charge an inlined function to the one that it was inlined into
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Selection")]
struct Selection {
    /// Start this many seconds into the recording, or at a time of day such as 14:03:07.25
    #[arg(long, value_name = "TIME", value_parser = Point::parse)]
    from: Option<Point>,
    /// Stop this many seconds into the recording, or at a time of day; 14:03:07 includes that second
    #[arg(long, value_name = "TIME", value_parser = Point::parse)]
    to: Option<Point>,
    /// Keep only these processes
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Keep only the time spent in this cgroup or below it, such as /system.slice/nginx.service
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<String>,
    /// Keep only these threads, given by TID, name or a glob such as 'worker-*'
    #[arg(long, value_name = "THREAD")]
    thread: Vec<Pattern>,
    /// Leave out these threads
    #[arg(long, value_name = "THREAD")]
    exclude_thread: Vec<Pattern>,
}

impl From<Reading> for model::Options {
    fn from(flags: Reading) -> Self {
        Self {
            symbols: symbols::Options {
                binaries: flags.binaries,
                no_inline: flags.no_inline,
            },
            selection: model::Selection {
                from: flags.selection.from,
                to: flags.selection.to,
                pid: flags.selection.pid,
                cgroup: flags.selection.cgroup,
                thread: flags.selection.thread,
                exclude_thread: flags.selection.exclude_thread,
            },
        }
    }
}

#[derive(Debug, clap::Args)]
struct Focus {
    /// Keep only these states: running, runnable, sleep, dsleep, iowait
    #[arg(long, value_name = "STATE", value_delimiter = ',', value_parser = State::parse)]
    state: Vec<State>,
    /// Show one thread's time, with each wait replaced by what the thread that it waited for did
    #[arg(long, value_name = "THREAD")]
    critical_path: Option<Pattern>,
}

// What people read leaves out what would bury the answer.
#[derive(Debug, clap::Args)]
pub(super) struct ForPeople {
    /// Show the time in which threads only wait for work
    #[arg(long)]
    idle: bool,
    /// Show the kernel's frames, whose time otherwise goes to the function that entered it
    #[arg(long)]
    kernel: bool,
    #[command(flatten)]
    focus: Focus,
}

// What programs read has everything.
#[derive(Debug, clap::Args)]
pub(super) struct ForPrograms {
    /// Leave out the time in which threads only wait for work
    #[arg(long)]
    no_idle: bool,
    /// Give the time of the kernel's frames to the function that entered it
    #[arg(long)]
    no_kernel: bool,
    #[command(flatten)]
    focus: Focus,
}

impl From<ForPeople> for View {
    fn from(flags: ForPeople) -> Self {
        Self {
            states: flags.focus.state,
            critical_path: flags.focus.critical_path,
            idle: flags.idle,
            kernel_frames: flags.kernel,
            explains_waits: true,
        }
    }
}

impl From<ForPrograms> for View {
    fn from(flags: ForPrograms) -> Self {
        Self {
            states: flags.focus.state,
            critical_path: flags.focus.critical_path,
            idle: !flags.no_idle,
            kernel_frames: !flags.no_kernel,
            explains_waits: flags.no_idle,
        }
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Logs {
    /// Place this log's lines on the timeline, by their stamps
    #[arg(long, value_name = "FILE")]
    log: Vec<PathBuf>,
    /// The JSON or logfmt field, or the column, with the stamp; once, or once for each log
    /// [default: auto]
    #[arg(long, value_name = "NAME", requires = "log")]
    log_field: Vec<String>,
    /// iso, epoch, syslog, access, glog, redis, time, or a strptime pattern; once, or once for each
    /// log [default: auto]
    #[arg(long, value_name = "FORMAT", requires = "log", value_parser = log::Choice::parse)]
    log_format: Vec<log::Choice>,
    /// The time zone of stamps that name none, such as UTC, +05:30 or Europe/Berlin
    /// [default: the recorder's]
    #[arg(long, value_name = "ZONE", requires = "log", allow_hyphen_values = true, value_parser = parse_zone)]
    log_zone: Option<TimeZone>,
}

fn parse_zone(text: &str) -> Result<TimeZone, jiff::Error> {
    jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text)
}

impl From<Logs> for log::Options {
    fn from(flags: Logs) -> Self {
        Self {
            files: flags.log,
            fields: flags.log_field,
            formats: flags.log_format,
            zone: flags.log_zone,
        }
    }
}

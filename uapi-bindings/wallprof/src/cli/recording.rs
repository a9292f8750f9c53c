//! The command line of `wallprof record`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, value_parser};

use crate::record;

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("target").required(true).multiple(true))]
pub(super) struct Record {
    /// Attach to these processes and their children; with a command too, for as long as that command runs
    #[arg(short, long, group = "target", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=1 << 22))]
    pid: Vec<u32>,
    /// Record every thread of the machine; with a command too, for as long as that command runs
    #[arg(short, long, group = "target", conflicts_with = "pid")]
    all: bool,
    /// Record the threads in this cgroup and below it, such as /system.slice/nginx.service
    #[arg(long, value_name = "PATH", group = "target", conflicts_with_all = ["pid", "all"])]
    cgroup: Option<PathBuf>,
    /// Leave out the children that the processes already have
    #[arg(long, requires = "pid")]
    no_existing_children: bool,
    /// Stop after this long, and end the command, if there is one, with all that it started
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    duration: Option<Duration>,
    /// Keep only the last so many seconds, in memory; write them at the end, and to FILE.DATE-TIME at each SIGUSR2
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    keep: Option<Duration>,
    /// Samples a second for each thread; one wait makes one sample however long it is
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
    frequency: u32,
    /// Write here; an existing file is kept as FILE.old
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Record every context switch too, for an exact timeline
    #[arg(long)]
    switches: bool,
    /// How much user stack each sample copies for unwinding, up to 64K [default: 64K, or
    /// without the series a sixteenth of a ring if that is less]
    #[arg(long, value_name = "BYTES", value_parser = parse_stack_size)]
    stack_size: Option<u16>,
    /// The size of each CPU's ring buffer [default: up to 8M, or 16M without the series]
    #[arg(long, value_name = "BYTES", value_parser = parse_buffer)]
    buffer: Option<usize>,
    /// Leave out kernel frames, as happens anyway without the privilege to see them
    #[arg(long)]
    no_kernel: bool,
    /// Trace every context switch, as on a kernel without the series, even if this one has it
    #[arg(long)]
    without_series: bool,
    /// The command to launch
    #[arg(trailing_var_arg = true, group = "target", value_name = "CMD")]
    command: Vec<OsString>,
}

impl From<Record> for record::Options {
    fn from(flags: Record) -> Self {
        Self {
            pid: flags.pid,
            all: flags.all,
            cgroup: flags.cgroup,
            no_existing_children: flags.no_existing_children,
            duration: flags.duration,
            keep: flags.keep,
            frequency: flags.frequency,
            output: flags.output,
            switches: flags.switches,
            stack_size: flags.stack_size,
            buffer: flags.buffer,
            no_kernel: flags.no_kernel,
            without_series: flags.without_series,
            command: flags.command,
        }
    }
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a positive number of seconds, such as 2.5")
}

fn parse_stack_size(text: &str) -> Result<u16, &'static str> {
    let bytes = parse_bytes(text).filter(|bytes| (8..=64 << 10).contains(bytes));
    let bytes = bytes.ok_or("expected a size from 8 to 64K, such as 32K")?;
    Ok(u16::try_from(bytes).unwrap_or(u16::MAX) & !7)
}

fn parse_buffer(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_bytes(text).filter(|bytes| (record::SMALLEST_RING..=1 << 30).contains(bytes));
    bytes
        .map(usize::next_power_of_two)
        .ok_or("expected a size from 128K to 1G, such as 64M")
}

fn parse_bytes(text: &str) -> Option<usize> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit
        .to_ascii_uppercase()
        .trim_end_matches('B')
        .trim_end_matches('I')
    {
        "" => 0,
        "K" => 10,
        "M" => 20,
        "G" => 30,
        _ => return None,
    };
    number.trim().parse::<usize>().ok()?.checked_mul(1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_and_keep_to_their_limits() {
        assert_eq!(
            ["4100", "32k", "32 KiB", "64K"].map(parse_stack_size),
            [4096, 32768, 32768, 65528].map(Ok)
        );
        assert!(
            ["0", "65K", "8X", "", "-1"]
                .into_iter()
                .all(|text| parse_stack_size(text).is_err())
        );
        assert_eq!(parse_buffer("3MB"), Ok(4 << 20));
        assert!(
            ["0", "nan", "inf", "-1", "1m"]
                .into_iter()
                .all(|text| parse_seconds(text).is_err())
        );
    }
}

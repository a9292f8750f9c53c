//! The series' own perf, built from the patched tree.

use std::collections::BTreeMap;
use std::process::{Command, Output};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{getppid, gettid};
use perfclock::Clock;

use crate::prelude::*;
use crate::support::process::{USER, as_ordinary_user};

checks! {
    sample_parsing_test_passes: [OnlyWhenNamed, Kit("series-perf")],
    sample_clock_shell_test_passes: [OnlyWhenNamed, Kit("series-perf"), Timeout(120)],
    wallclock_shell_test_passes: [OnlyWhenNamed, Kit("series-perf"), Timeout(120)],
    each_clock_name_selects_its_clock: [OnlyWhenNamed, Kit("series-perf"), Timeout(120)],
    unprivileged_user_gets_user_callchains: [OnlyWhenNamed, Kit("series-perf"), Timeout(120)],
    interrupt_reports_every_wait: [OnlyWhenNamed, Kit("series-perf"), Timeout(120)],
    flush_larger_than_the_ring_is_whole_or_reported: [OnlyWhenNamed, Kit("series-perf"), Timeout(120)],
    refusals_name_their_cause: [OnlyWhenNamed, Kit("series-perf"), Timeout(120)],
}

workloads! { block_threads_and_interrupt_perf }

const KIT: &str = "/opt/series/perf";
const RECORD: &str = "record -N --no-bpf-event -o perf.data";

const PERIOD: u64 = 1_000_000;
/// How long the workload's threads wait: well short of the first heartbeat.
const WAIT: Duration = Duration::from_millis(300);

fn sample_parsing_test_passes() -> Outcome {
    let output = run(&mut perf("test parsing"))?;
    let report = String::from_utf8_lossy(&output.stderr);
    let verdict = report.lines().rfind(|l| l.contains(": Sample parsing"));
    let verdict = verdict.and_then(|line| line.rsplit(": ").next());
    expect_eq!(verdict, Some("Ok"), "the verdict of `perf test`");
    Ok(())
}

fn sample_clock_shell_test_passes() -> Outcome {
    shell_test("record_sample_clock.sh")
}

fn wallclock_shell_test_passes() -> Outcome {
    shell_test("record_wallclock.sh")
}

fn each_clock_name_selects_its_clock() -> Outcome {
    for (option, clock) in [
        ("", Clock::Monotonic),
        ("=raw", Clock::MonotonicRaw),
        ("=CLOCK_REALTIME", Clock::Realtime),
        ("=boottime", Clock::Boottime),
        ("=tai", Clock::Tai),
    ] {
        stdout(&format!("{RECORD} -e dummy --sample-clock{option} true"))?;
        let attr = stdout("evlist -v")?;
        let field = |name| attr.trim().split(", ").find_map(|f| f.strip_prefix(name));
        expect_eq!(field("use_sample_clockid: "), Some("1"), "in {attr}");
        let id: i32 = field("sample_clockid: ").context("no id")?.parse()?;
        expect_eq!(id, clock.id(), "the clock of --sample-clock{option}");
    }
    Ok(())
}

fn unprivileged_user_gets_user_callchains() -> Outcome {
    nix::unistd::chown(".", Some(USER.into()), None)?;
    as_ordinary_user(|| {
        for event in ["wallclock/sleep/", "wallclock/sleep/u"] {
            stdout(&format!("{RECORD} -e {event} -g sleep 0.3"))?;
            let dump = stdout("script -D")?;
            let has = |context: i64| dump.contains(&format!("0: {context:016x}"));
            let (user, kernel) = (has(-512), has(-128));
            expect_eq!((user, kernel), (true, false), "user, kernel chain: {event}");
        }
        Ok(())
    })
}

fn interrupt_reports_every_wait() -> Outcome {
    for options in ["", "--overwrite --tail-synthesize", "--threads"] {
        let missing = threads_cut_short(options, 8)?;
        expect_eq!(missing, 0, "threads whose wait is cut, with `{options}`");
    }
    Ok(())
}

/// Whether perf keeps up with the kernel's worker is up to the scheduler, but it must not hide a loss.
fn flush_larger_than_the_ring_is_whole_or_reported() -> Outcome {
    const THREADS: usize = 200;
    let missing = threads_cut_short("--call-graph dwarf", THREADS)?;
    let statistics = stdout("report --stats")?;
    let lost = statistics
        .lines()
        .rev()
        .find_map(|line| line.trim().strip_prefix("LOST_SAMPLES events:"))
        .and_then(|rest| rest.split_whitespace().next());
    let lost: usize = lost.unwrap_or("0").parse()?;
    note!("{missing} of {THREADS} threads cut short, {lost} samples reported lost");
    expect_in!(missing, 0..=lost, "threads whose wait is cut");
    Ok(())
}

fn refusals_name_their_cause() -> Outcome {
    let counting = run(&mut perf("stat -e wallclock// -a true"))?;
    let said = String::from_utf8_lossy(&counting.stderr);
    // 6.12's perf stat prints its table all the same, and never asks for the cause.
    expect!(
        said.contains("only samples CPUs") || said.contains("<not supported>"),
        "`stat -a` said: {said}"
    );
    for (options, cause) in [
        ("-e wallclock// -c 9999", "at least 10000"),
        ("-e wallclock//k", "cannot exclude user space"),
        ("-e wallclock/config1=4/", "invalid state mask, term"),
        ("--sample-clock=coarse", "unknown clock coarse"),
    ] {
        let output = run(&mut perf(&format!("{RECORD} {options} true")))?;
        let said = String::from_utf8_lossy(&output.stderr);
        expect!(!output.status.success(), "perf accepted `{options}`");
        expect!(said.contains(cause), "`{options}` should say: {cause}");
    }
    Ok(())
}

/// Records `threads` blocked threads, and counts those that are charged less than they waited.
fn threads_cut_short(options: &str, threads: usize) -> Result<usize> {
    let workload = workload_command("block_threads_and_interrupt_perf");
    let mut record = perf(&format!("{RECORD} -e wallclock// -c {PERIOD} {options} --"));
    record.arg(workload.get_program()).args(workload.get_args());
    // An interrupted perf ends by a signal, so its status says nothing.
    let output = run(record.arg(threads.to_string()))?;
    let tids = String::from_utf8(output.stdout)?;
    expect_eq!(tids.lines().count(), threads, "threads that were recorded");

    let samples = stdout("script -F tid,period")?;
    let mut charged = BTreeMap::<_, u64>::new();
    for line in samples.lines() {
        let (tid, period) = line.trim().split_once(' ').context("no period")?;
        *charged.entry(tid).or_default() += period.trim().parse::<u64>()?;
    }
    let least = u64::try_from(WAIT.as_nanos())? - 2 * PERIOD;
    let is_short = |tid: &&str| charged.get(tid).is_none_or(|&ns| ns < least);
    Ok(tids.lines().filter(is_short).count())
}

/// Prints the ids of threads that never wake, and stops its parent with all of them still there.
fn block_threads_and_interrupt_perf(args: &[String]) -> Outcome {
    let (started, tids) = mpsc::channel();
    for _ in 0..args[0].parse()? {
        let started = started.clone();
        thread::spawn(move || {
            let _ = started.send(gettid());
            loop {
                thread::park();
            }
        });
        println!("{}", tids.recv()?);
    }
    thread::sleep(WAIT);
    kill(getppid(), Signal::SIGINT)?;
    loop {
        thread::park();
    }
}

fn shell_test(name: &str) -> Outcome {
    let path = format!("{KIT}:{}", std::env::var("PATH")?);
    let mut test = Command::new("/bin/sh");
    let output = run(test.arg(format!("{KIT}/{name}")).env("PATH", path))?;
    let (status, said) = (output.status, String::from_utf8_lossy(&output.stdout));
    expect!(status.code() != Some(2), "the kernel lacks it: {said}");
    expect!(status.success(), "{name} ended with {status}: {said}");
    Ok(())
}

fn perf(words: &str) -> Command {
    let mut perf = Command::new(format!("{KIT}/perf"));
    perf.args(words.split_whitespace());
    perf
}

fn run(command: &mut Command) -> Result<Output> {
    let output = command.output().with_context(|| format!("{command:?}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    attach("last command", format_args!("{command:?}\n{said}"));
    Ok(output)
}

fn stdout(words: &str) -> Result<String> {
    let output = run(&mut perf(words))?;
    let said = String::from_utf8_lossy(&output.stderr);
    expect!(output.status.success(), "`perf {words}` failed: {said}");
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

//! The host's unmodified `perf` drives the PMU.

use std::io::Read;
use std::process::{Command, Stdio};

use perfclock::Builder;

use crate::prelude::*;
use crate::walltime::*;

checks! {
    stock_perf_names_both_sides_of_a_launched_deadlock: [Kit("perf"), Timeout(90)],
    stock_perf_names_both_sides_of_an_attached_deadlock: [Kit("perf"), Timeout(90)],
    stock_perf_finds_a_deadlock_on_the_machine: [Kit("perf"), Timeout(90)],
    stock_perf_finds_a_deadlock_in_a_cgroup: [Kit("perf"), Config("CGROUP_SCHED"), Timeout(90)],
    stock_perf_stat_counts_by_state: [Kit("perf"), Timeout(90)],
}

const RECORD: &str = "record -o perf.data -e wallclock// -F 100 --call-graph dwarf";
const PERIOD: u64 = SECOND / 100;
const DURATION_MS: u64 = 200;

/// Runs perf on arguments that hold no spaces of their own, and returns what it printed.
fn perf(arguments: &str) -> anyhow::Result<(String, Span)> {
    // This says that the kernel lacks the PMU, where perf would report a syntax error.
    let _ = Builder::wallclock()?;
    let (output, moment) = timed(|| Command::new("perf").args(arguments.split(' ')).output())?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    attach(format!("perf {arguments}"), &text);
    expect!(
        output.status.success(),
        "perf {arguments} failed ({})",
        output.status
    );
    Ok((text, moment.until(moment)))
}

/// Each side waited for the whole duration, and no longer than perf ran.
fn expect_both_sides(recording: Span) -> Outcome {
    let (report, _) =
        perf("report --stdio --no-inline --no-children --sort pid -g folded,0,caller,period")?;
    for side in ["ledger_then_journal", "journal_then_ledger"] {
        let stacks = report
            .lines()
            .filter(|line| line.contains(&format!("{side};lock_both;")));
        let periods = stacks.map(|line| line.split(' ').next().unwrap_or(line).parse::<u64>());
        let waited = periods.sum::<Result<u64, _>>()?;
        let expected = DURATION_MS * MS - 2 * PERIOD..=*recording.weight(PERIOD).end();
        expect_in!(
            waited,
            expected,
            "nanoseconds that perf report puts under {side}"
        );
        expect_eq!(
            waited % PERIOD,
            0,
            "those nanoseconds, modulo the period of -F 100"
        );
    }
    Ok(())
}

fn stock_perf_names_both_sides_of_a_launched_deadlock() -> Outcome {
    let program = Program::DEADLOCK.install()?;
    expect_both_sides(perf(&format!("{RECORD} -- {} {DURATION_MS}", program.display()))?.1)
}

fn stock_perf_names_both_sides_of_an_attached_deadlock() -> Outcome {
    expect_deadlock_found(|pid| Ok(format!("-p {pid}")))
}

fn stock_perf_finds_a_deadlock_on_the_machine() -> Outcome {
    require_cpu_wide()?;
    expect_deadlock_found(|_| Ok("-a".into()))
}

fn stock_perf_finds_a_deadlock_in_a_cgroup() -> Outcome {
    require_cpu_wide()?;
    Group::enable_controllers()?;
    expect_deadlock_found(|pid| Group::around(pid).map(|_| format!("-a -G {pid}")))
}

/// `select` gives perf's options for the process.
fn expect_deadlock_found(select: impl FnOnce(i32) -> anyhow::Result<String>) -> Outcome {
    let mut deadlocked = Command::new(Program::DEADLOCK.install()?)
        .stdout(Stdio::piped())
        .spawn()?;
    deadlocked
        .stdout
        .take()
        .context("no pipe")?
        .read_exact(&mut [0])?;
    let recorded = select(deadlocked.id().cast_signed()).and_then(|options| {
        let microseconds = DURATION_MS * 1000;
        perf(&format!("{RECORD} {options} -- usleep {microseconds}"))
    });
    deadlocked.kill().and_then(|()| deadlocked.wait())?;
    expect_both_sides(recorded?.1)
}

fn stock_perf_stat_counts_by_state() -> Outcome {
    let waiter = Waiters::start(1)?;
    let events = State::ALL.map(|state| format!("wallclock/{state}/"));
    let (table, span) = perf(&format!(
        "stat -x , -e {} -p {} -- usleep {}",
        events.join(","),
        waiter.pid(),
        DURATION_MS * 1000
    ))?;

    for (state, event) in State::ALL.into_iter().zip(events) {
        let row = table
            .lines()
            .find(|row| row.contains(&event))
            .with_context(|| format!("no row for {event}"))?;
        let count: u64 = row
            .split(',')
            .next()
            .unwrap_or(row)
            .parse()
            .with_context(|| format!("no count in {row}"))?;
        let expected = if state == State::Sleep {
            DURATION_MS * MS..=*span.length().end()
        } else {
            0..=0
        };
        expect_in!(
            count,
            expected,
            "nanoseconds of {state} for a sleeping thread"
        );
    }
    Ok(())
}

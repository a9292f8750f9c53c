//! What checks are written with. `docs/architecture.md` shows how to add one.

mod expect;
mod journal;
mod registry;

use std::{
    env,
    io::{self, Write},
    panic,
    process::{Command, ExitCode},
};

pub(crate) use expect::{Mismatch, Outcome, Skipped, expect, expect_eq, expect_in, fail, skip};
pub(crate) use journal::{Journal, add_note, attach, metric, note};
use perfclock_protocol::{Failure, PROGRAM_PATH, Verdict, encode};
pub(crate) use registry::{Check, Workload, checks, workloads};

pub(crate) const CHECK_ARGUMENT: &str = "--check";
pub(crate) const WORKLOAD_ARGUMENT: &str = "--workload";
pub(crate) const VIRTUAL_TIME_VARIABLE: &str = "PERFCLOCK_VIRTUAL_TIME";

/// The seed for everything random in this check; `--seed` sets it.
pub(crate) fn seed() -> u64 {
    let seed = env::var(perfclock_protocol::SEED_VARIABLE).ok();
    seed.and_then(|seed| seed.parse().ok()).unwrap_or(0)
}

/// Whether a nanosecond is an instruction in this boot.
pub(crate) fn is_virtual_time() -> bool {
    env::var_os(VIRTUAL_TIME_VARIABLE).is_some()
}

/// A command that runs a function named in [`workloads!`], with the arguments added to it.
pub(crate) fn workload_command(name: &str) -> Command {
    let mut command = Command::new(PROGRAM_PATH);
    command.args([WORKLOAD_ARGUMENT, name]);
    command
}

pub(crate) fn print_catalogue() -> ExitCode {
    let catalogue: Vec<_> = Check::all().map(Check::info).collect();
    match io::stdout().write_all(&encode(&catalogue)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

/// The main function of a check's process.
pub(crate) fn run_check(name: &str) -> ExitCode {
    panic::set_hook(Box::new(|panic| {
        let payload = panic.payload();
        let text = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        journal::conclude(Verdict::Fail(Failure {
            location: panic.location().map(ToString::to_string),
            ..Failure::new(format!("the check panicked: {}", text.unwrap_or("")))
        }));
    }));
    let outcome = match Check::all().find(|check| check.name() == name) {
        Some(check) => (check.run)(),
        None => Err(anyhow::anyhow!("the guest has no check named {name}")),
    };
    journal::conclude(expect::verdict(outcome));
    ExitCode::SUCCESS
}

/// Fails the check from a process that it has forked.
pub(crate) fn report_failure(error: anyhow::Error) {
    journal::conclude(expect::verdict(Err(error)));
}

/// The main function of a workload's process.
pub(crate) fn run_workload(name: &str, args: &[String]) -> ExitCode {
    match Workload::find(name).and_then(|workload| (workload.run)(args)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("workload {name}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

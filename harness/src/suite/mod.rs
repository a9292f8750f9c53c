//! Runs checks on a kernel: selects them, plans their boots and gathers the results.

mod boot;
mod counters;
mod expected;
mod ledger;
mod live;
pub(crate) mod mutant;
mod plan;
mod results;
mod seats;
mod select;
mod tap;
mod user_tests;
mod watch;

use std::{
    collections::BTreeSet,
    num::NonZero,
    ops::ControlFlow,
    path::PathBuf,
    sync::{Mutex, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
pub(crate) use expected::Expected;
pub(crate) use ledger::Ledger;
use perfclock_protocol::CheckInfo;
pub(crate) use results::{CheckResult, Report, Totals, Verdict};
use seats::{GUESTS_PER_SEAT, Seats};
pub(crate) use select::Shard;
use user_tests::Programs;
pub(crate) use user_tests::Wanted;

use crate::{
    coverage::Counters,
    kbuild::Kernel,
    payload::program,
    progress::Step,
    target::{Build, Machine, Target},
    vm::Launcher,
};

pub(crate) const DEFAULT_SEED: u64 = 1;

pub(crate) struct Options {
    pub filters: Vec<String>,
    /// If there are any, they take the place of our checks.
    pub user_tests: Wanted,
    pub seed: u64,
    pub repeat: u32,
    pub fail_fast: bool,
    /// A command that is still running after this long has passed.
    pub survive: Option<Duration>,
    /// Whether to show all that commands print, as it comes.
    pub live: bool,
    pub shard: Shard,
    pub jobs: Option<NonZero<usize>>,
    /// Where to keep each boot's logs.
    pub log_dir: Option<PathBuf>,
}

impl Options {
    /// Each once.
    pub(crate) fn new(filters: Vec<String>, user_tests: Wanted) -> Self {
        Self {
            filters,
            user_tests,
            seed: DEFAULT_SEED,
            repeat: 1,
            fail_fast: false,
            survive: None,
            live: false,
            shard: Shard::WHOLE,
            jobs: None,
            log_dir: None,
        }
    }

    fn jobs(&self, machine: &Machine) -> usize {
        if machine.is_exclusive() {
            return 1;
        }
        let watched = machine.gdb || machine.console;
        let cpus = thread::available_parallelism().map_or(1, NonZero::get);
        self.jobs
            .map_or(if watched { 1 } else { cpus.min(2) }, NonZero::get)
    }
}

/// The tests that the options mean, ready for any number of kernels.
pub(crate) struct Suite<'a> {
    options: &'a Options,
    checks: Vec<CheckInfo>,
    programs: Programs,
}

impl<'a> Suite<'a> {
    /// A mistyped filter is refused here, before it has cost a kernel.
    pub(crate) fn prepare(options: &'a Options, target: &Target) -> Result<Self> {
        let mut programs = options.user_tests.programs(target)?;
        let mut checks = Vec::new();
        if options.user_tests.is_empty() {
            checks = options
                .shard
                .of(select::select(program::catalogue()?, &options.filters)?)?;
        } else if options.user_tests.kunit.is_empty() {
            programs.tests = select::select_user_tests(programs.tests, &options.filters)?;
        }
        Ok(Self {
            options,
            checks,
            programs,
        })
    }

    /// `build` with the config that the tests ask for.
    pub(crate) fn fitted(&self, build: &Build) -> Build {
        let mut build = build.clone();
        build
            .fragments
            .extend(self.programs.fragments.iter().cloned());
        build
    }

    /// Only a kernel knows its KUnit tests, so `kernel` is called if any are wanted.
    pub(crate) fn names(
        &self,
        machine: &Machine,
        kernel: impl FnOnce() -> Result<Kernel>,
    ) -> Result<Vec<String>> {
        let user_tests = match self.options.user_tests.kunit.is_empty() {
            true if self.programs.tests.is_empty() => Vec::new(),
            true => self.options.shard.of(self.programs.tests.clone())?,
            false => self.user_tests(&Launcher::new(&kernel()?, machine, None)?)?,
        };
        let ours = self.checks.iter().map(|check| check.name.clone());
        Ok(ours
            .chain(user_tests.into_iter().map(|test| test.name))
            .collect())
    }

    fn user_tests(&self, launcher: &Launcher) -> Result<Vec<user_tests::Test>> {
        let all = [
            self.programs.tests.clone(),
            self.options.user_tests.suites(launcher)?,
        ]
        .concat();
        let options = self.options;
        (options.shard).of(select::select_user_tests(all, &options.filters)?)
    }

    /// Runs the tests, and prints nothing but progress.
    pub(crate) fn run(&self, kernel: &Kernel, machine: &Machine) -> Result<Report> {
        self.run_watched(kernel, machine, &Ledger::default(), |_| Ok(()))
    }

    /// Enters each result in `ledger` as it comes, and hands it to `show` in an order that is the
    /// same every time.
    pub(crate) fn run_watched(
        &self,
        kernel: &Kernel,
        machine: &Machine,
        ledger: &Ledger,
        show: impl FnMut(&CheckResult) -> Result<()>,
    ) -> Result<Report> {
        let options = self.options;
        let mut machine = machine.clone();
        machine.disk.extend(self.programs.disk.clone());
        let launcher = Launcher::new(kernel, &machine, options.log_dir.as_deref())?;
        let plan = match options.user_tests.is_empty() {
            true => plan::plan(&self.checks, &launcher, options)?,
            false => plan::plan_user_tests(&self.user_tests(&launcher)?, &launcher, options),
        };
        carry_out(plan, &launcher, options, ledger, show)
    }
}

/// From the thread that watches a guest.
enum Update {
    /// The kernel's version.
    Booted(String),
    /// The place of a boot's first test, and the verdict on its log, which has a report.
    BootFailed(usize, Box<CheckResult>),
    /// A test's place, its result with no verdict yet, and where its cases will gather.
    Started(usize, Box<CheckResult>, ledger::Printed),
    Accepted(BTreeSet<String>),
    Finished(usize, Vec<CheckResult>),
    Counted(Counters),
}

/// Runs these checks of ours once each, and prints nothing but progress.
pub(crate) fn run_named(kernel: &Kernel, machine: &Machine, names: Vec<String>) -> Result<Report> {
    let suite = Suite {
        checks: select::select(program::catalogue()?, &names)?,
        options: &Options::new(names, Wanted::default()),
        programs: Programs::default(),
    };
    suite.run(kernel, machine)
}

fn carry_out(
    plan: plan::Plan,
    launcher: &Launcher,
    options: &Options,
    ledger: &Ledger,
    show: impl FnMut(&CheckResult) -> Result<()>,
) -> Result<Report> {
    let total = plan.skipped.len() + plan.boots.iter().map(|boot| boot.runs.len()).sum::<usize>();
    let plural = if total == 1 { "" } else { "s" };
    *ledger.entries() = ledger::Entries {
        about: Report {
            arch: launcher.kernel.arch.name(),
            accelerator: launcher.accel().to_string(),
            ..Report::default()
        },
        started: Some(Instant::now()),
        results: plan.skipped,
        running: Default::default(),
    };
    let mut gatherer = Gatherer {
        step: Step::start(format_args!("Running {total} check{plural}")),
        launcher,
        ledger,
        total,
        show,
        shown: 0,
        first_bad_boot: total,
        fail_fast: options.fail_fast,
    };
    let jobs = options.jobs(launcher.machine).min(plan.boots.len());
    let (seats, queue) = (Seats::new(jobs), Mutex::new(plan.boots.iter()));
    let next_boot = || Some((seats.take()?, queue.lock().ok()?.next()?));
    thread::scope(|scope| {
        let (sender, updates) = mpsc::channel();
        for _ in 0..(jobs * GUESTS_PER_SEAT).min(plan.boots.len()) {
            let sender = sender.clone();
            scope.spawn(move || {
                let tell = |update| sender.send(Ok(update)).ok().context("the run has ended");
                let mut boots = std::iter::from_fn(next_boot);
                let run = |(seat, boot)| boot::run(boot, seat, launcher, &tell);
                if let Err(error) = boots.try_for_each(run) {
                    let _ = sender.send(Err(error));
                }
            });
        }
        drop(sender);
        // The first places may be skips, which no guest tells of.
        let first = gatherer.show_next();
        let later = updates.iter().map(|update| gatherer.take(update?));
        let mut flows = std::iter::once(first).chain(later);
        let last = flows.find(|flow| !matches!(flow, Ok(ControlFlow::Continue(()))));
        launcher.cancel();
        last.transpose().map(drop)
    })?;
    gatherer.finish()?;
    Ok(ledger.report())
}

/// Puts the results of guests that run side by side back in order.
struct Gatherer<'a, Show> {
    step: Step,
    launcher: &'a Launcher<'a>,
    ledger: &'a Ledger,
    /// The number of tests. The place after theirs is for the verdict on the boot log.
    total: usize,
    show: Show,
    /// How many places have been shown.
    shown: usize,
    /// The first place whose boot had a report, or else `total`.
    first_bad_boot: usize,
    fail_fast: bool,
}

impl<Show: FnMut(&CheckResult) -> Result<()>> Gatherer<'_, Show> {
    fn take(&mut self, update: Update) -> Result<ControlFlow<()>> {
        let mut entries = self.ledger.entries();
        match update {
            Update::Booted(version) => {
                entries.about.kernel = Some(version);
                entries.about.accelerator = self.launcher.accel().to_string();
            }
            Update::BootFailed(place, result) if place < self.first_bad_boot => {
                self.first_bad_boot = place;
                entries.results.insert(self.total, vec![*result]);
            }
            Update::BootFailed(..) => {}
            Update::Started(place, whole, printed) => {
                let done = entries.results.len().min(self.total);
                self.step
                    .update(format_args!("{done}/{} {}", self.total, whole.name));
                entries.running.insert(place, (*whole, printed));
            }
            Update::Accepted(reports) => entries.about.accepted_reports.extend(reports),
            Update::Counted(counters) => entries.about.counters.push(counters),
            Update::Finished(place, results) => {
                entries.running.remove(&place);
                entries.results.insert(place, results);
            }
        }
        drop(entries);
        self.show_next()
    }

    /// Showing can block, so it gets a copy and leaves the ledger free.
    fn show_next(&mut self) -> Result<ControlFlow<()>> {
        while self.shown < self.total {
            let Some(results) = self.ledger.entries().results.get(&self.shown).cloned() else {
                break;
            };
            results.iter().try_for_each(&mut self.show)?;
            self.shown += 1;
            let failed = results.iter().any(|result| result.failure().is_some());
            if self.fail_fast && (failed || self.first_bad_boot < self.shown) {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Drops what `--fail-fast` has not come to, since the host decides how much of that has
    /// ended, and shows the verdict on the boot log.
    fn finish(&mut self) -> Result<()> {
        let mut later = self.ledger.entries().results.split_off(&self.shown);
        if let Some(boot) = later
            .remove(&self.total)
            .filter(|_| self.first_bad_boot < self.shown)
        {
            self.ledger
                .entries()
                .results
                .insert(self.total, boot.clone());
            boot.iter().try_for_each(&mut self.show)?;
        }
        Ok(())
    }
}

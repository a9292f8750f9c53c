//! Runs checks on a kernel: selects them, plans their boots and gathers the results.

mod boot;
mod counters;
mod expected;
pub(crate) mod mutant;
mod plan;
mod results;
mod select;
mod tap;
mod user_tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZero,
    path::PathBuf,
    sync::{Mutex, mpsc},
    thread,
    time::Instant,
};

use anyhow::{Context, Result};
pub(crate) use expected::Expected;
use perfclock_protocol::CheckInfo;
pub(crate) use results::{CheckResult, Report, Totals, Verdict};
pub(crate) use user_tests::Wanted;

use crate::{
    coverage::Counters,
    kbuild::Kernel,
    payload::program,
    progress::Step,
    target::{Build, Fragment, Machine, Target},
    vm::Launcher,
};

pub(crate) const DEFAULT_SEED: u64 = 1;

pub(crate) struct Options {
    pub filters: Vec<String>,
    /// If there are any, they take the place of our checks.
    pub user_tests: Wanted,
    pub seed: u64,
    pub repeat: u32,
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
            jobs: None,
            log_dir: None,
        }
    }

    fn jobs(&self, machine: &Machine) -> usize {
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
    programs: Vec<user_tests::Test>,
    fragments: Vec<Fragment>,
}

impl<'a> Suite<'a> {
    /// A mistyped filter is refused here, before it has cost a kernel.
    pub(crate) fn prepare(options: &'a Options, target: &Target) -> Result<Self> {
        let (mut programs, fragments) = options.user_tests.programs(target)?;
        let mut checks = Vec::new();
        if options.user_tests.is_empty() {
            checks = select::select(program::catalogue()?, &options.filters)?;
        } else if options.user_tests.kunit.is_empty() {
            programs = select::select_user_tests(programs, &options.filters)?;
        }
        Ok(Self {
            options,
            checks,
            programs,
            fragments,
        })
    }

    /// `build` with the config that the tests ask for.
    pub(crate) fn fitted(&self, build: &Build) -> Build {
        let mut build = build.clone();
        build.fragments.extend(self.fragments.iter().cloned());
        build
    }

    /// Only a kernel knows its KUnit tests, so `kernel` is called if any are wanted.
    pub(crate) fn names(
        &self,
        machine: &Machine,
        kernel: impl FnOnce() -> Result<Kernel>,
    ) -> Result<Vec<String>> {
        let user_tests = match self.options.user_tests.kunit.is_empty() {
            true => self.programs.clone(),
            false => self.user_tests(&Launcher::new(&kernel()?, machine, None)?)?,
        };
        let ours = self.checks.iter().map(|check| check.name.clone());
        Ok(ours
            .chain(user_tests.into_iter().map(|test| test.name))
            .collect())
    }

    fn user_tests(&self, launcher: &Launcher) -> Result<Vec<user_tests::Test>> {
        let all = [
            self.programs.clone(),
            self.options.user_tests.suites(launcher)?,
        ]
        .concat();
        select::select_user_tests(all, &self.options.filters)
    }

    /// Runs the tests, and hands `show` each result, in an order that is the same every time.
    pub(crate) fn run(
        &self,
        kernel: &Kernel,
        machine: &Machine,
        show: impl FnMut(&CheckResult) -> Result<()>,
    ) -> Result<Report> {
        let options = self.options;
        let launcher = Launcher::new(kernel, machine, options.log_dir.as_deref())?;
        let plan = match options.user_tests.is_empty() {
            true => plan::plan(&self.checks, &launcher, options)?,
            false => plan::plan_user_tests(&self.user_tests(&launcher)?, &launcher, options),
        };
        carry_out(plan, &launcher, options.jobs(machine), show)
    }
}

/// From the thread that watches a guest.
enum Update {
    /// The kernel's version.
    Booted(String),
    /// The verdict on a boot log that has a report.
    BootFailed(Box<CheckResult>),
    Started(String),
    Accepted(BTreeSet<String>),
    Finished(usize, Vec<CheckResult>),
    Counted(Counters),
}

/// Runs these checks of ours once each, and prints nothing but progress.
pub(crate) fn run_named(kernel: &Kernel, machine: &Machine, names: Vec<String>) -> Result<Report> {
    let suite = Suite {
        checks: select::select(program::catalogue()?, &names)?,
        options: &Options::new(names, Wanted::default()),
        programs: Vec::new(),
        fragments: Vec::new(),
    };
    suite.run(kernel, machine, |_| Ok(()))
}

fn carry_out(
    plan: plan::Plan,
    launcher: &Launcher,
    jobs: usize,
    show: impl FnMut(&CheckResult) -> Result<()>,
) -> Result<Report> {
    let started = Instant::now();
    let total = plan.skipped.len() + plan.boots.iter().map(|boot| boot.runs.len()).sum::<usize>();
    let plural = if total == 1 { "" } else { "s" };
    let mut gatherer = Gatherer {
        step: Step::start(format_args!("Running {total} check{plural}")),
        total,
        show,
        early: plan.skipped,
        released: 0,
        accepted: BTreeSet::new(),
        results: Vec::new(),
        counters: Vec::new(),
        version: None,
        boot_failure: None,
    };
    let queue = Mutex::new(plan.boots.iter());
    let next_boot = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        let (sender, updates) = mpsc::channel();
        for _ in 0..jobs.min(plan.boots.len()) {
            let sender = sender.clone();
            scope.spawn(move || {
                let tell = |update| sender.send(Ok(update)).ok().context("the run has ended");
                let mut boots = std::iter::from_fn(next_boot);
                if let Err(error) = boots.try_for_each(|boot| boot::run(boot, launcher, &tell)) {
                    let _ = sender.send(Err(error));
                }
            });
        }
        drop(sender);
        let gathered = updates
            .into_iter()
            .try_for_each(|update| gatherer.take(update?));
        launcher.cancel();
        gathered
    })?;
    gatherer.finish()?;
    Ok(Report {
        kernel: gatherer.version,
        arch: launcher.kernel.arch.name(),
        accepted_reports: gatherer.accepted,
        accelerator: launcher.accel().to_string(),
        seconds: started.elapsed().as_secs_f64(),
        results: gatherer.results,
        counters: gatherer.counters,
    })
}

/// Puts the results of guests that run side by side back in order.
struct Gatherer<Show> {
    step: Step,
    total: usize,
    show: Show,
    /// Results that wait for one in an earlier place.
    early: BTreeMap<usize, Vec<CheckResult>>,
    /// How many places are in `results`.
    released: usize,
    accepted: BTreeSet<String>,
    results: Vec<CheckResult>,
    counters: Vec<Counters>,
    version: Option<String>,
    boot_failure: Option<CheckResult>,
}

impl<Show: FnMut(&CheckResult) -> Result<()>> Gatherer<Show> {
    fn take(&mut self, update: Update) -> Result<()> {
        match update {
            Update::Booted(version) => self.version = Some(version),
            Update::BootFailed(result) => _ = self.boot_failure.get_or_insert(*result),
            Update::Started(name) => {
                let done = self.released + self.early.len();
                self.step
                    .update(format_args!("{done}/{} {name}", self.total));
            }
            Update::Accepted(reports) => self.accepted.extend(reports),
            Update::Counted(counters) => self.counters.push(counters),
            Update::Finished(place, result) => _ = self.early.insert(place, result),
        }
        self.release()
    }

    fn release(&mut self) -> Result<()> {
        while let Some(results) = self.early.remove(&self.released) {
            results.iter().try_for_each(&mut self.show)?;
            self.results.extend(results);
            self.released += 1;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.early.extend(
            self.boot_failure
                .take()
                .map(|result| (self.total, vec![result])),
        );
        self.release()
    }
}

//! What each command does. The longer ones have a file each.

pub(crate) mod bench;
pub(crate) mod clean;
pub(crate) mod doctor;
pub(crate) mod each_step;
pub(crate) mod matrix;
pub(crate) mod mutants;
pub(crate) mod port;
pub(crate) mod set_up;
pub(crate) mod targets;

use std::{
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::{
    coverage::Coverage,
    exit::Exit,
    kbuild::{Kernel, Recipe},
    progress,
    report::{
        self, Outputs, Reporter, Rerun,
        comparison::{Comparison, Expectation},
    },
    suite::{Expected, Options, Report, Suite, Totals},
    target::{Build, Target},
    target_table::TargetTable,
    vm::parallel_qemu,
};

/// What `build` is to come up with.
pub(crate) enum Goal {
    Image,
    Headers,
    Tarball,
}

pub(crate) fn build(build: &Build, goal: Goal) -> Result<Exit> {
    let path = match goal {
        Goal::Image => Kernel::prepare(build)?.image,
        Goal::Headers => {
            let recipe = Recipe::new(build)?;
            recipe.headers(&recipe.tree()?)?.path().join("include")
        }
        Goal::Tarball => Recipe::new(build)?
            .tarball()
            .context("the source is a directory, not a tarball")?
            .into(),
    };
    ensure!(path.exists(), "{} does not exist", path.display());
    writeln!(io::stdout(), "{}", path.display())?;
    Ok(Exit::PASSED)
}

pub(crate) fn list(target: &Target, options: &Options) -> Result<Exit> {
    let suite = Suite::prepare(options, target)?;
    for name in suite.names(&target.machine, || {
        Kernel::prepare(&suite.fitted(&target.build))
    })? {
        writeln!(io::stdout(), "{name}")?;
    }
    Ok(Exit::PASSED)
}

/// A `target` that is in error must not leave an earlier run's reports standing either.
pub(crate) fn test(
    target: Result<Target>,
    options: &Options,
    outputs: &Outputs,
    rerun: Rerun,
) -> Result<(Exit, Report)> {
    let mut reporter = Reporter::open(outputs, rerun, options.repeat > 1)?;
    target
        .and_then(|target| test_and_report(&target, options, outputs, &mut reporter))
        .inspect_err(|error| reporter.cut_short(error))
}

fn test_and_report(
    target: &Target,
    options: &Options,
    outputs: &Outputs,
    reporter: &mut Reporter,
) -> Result<(Exit, Report)> {
    let suite = Suite::prepare(options, target)?;
    let coverage = outputs
        .coverage
        .then(|| Coverage::of_patches(&target.build))
        .transpose()?;
    let kernel = Kernel::prepare(&suite.fitted(&target.build))?;
    let lacks_pmu = kernel
        .options("y")
        .is_some_and(|options| !options.contains("PERF_WALLCLOCK"));
    if lacks_pmu && options.user_tests.is_empty() && !target.build.unpatched {
        progress::warn(
            "this kernel has no wallclock PMU; `series apply` puts the series on a tree, \
             and --exec, --kselftest and --kunit run tests of your own",
        );
    }
    let qemu = parallel_qemu::Chosen::new(&target.machine, kernel.arch);
    reporter.start(&kernel, qemu.program())?;
    let ledger = reporter.ledger();
    let mut report =
        suite.run_watched(&kernel, &target.machine, &ledger, |it| reporter.show(it))?;
    if let Some(mut coverage) = coverage {
        (report.counters.iter()).try_for_each(|boot| coverage.add(&kernel, boot))?;
        reporter.show_coverage(&coverage)?;
        report.coverage = Some(coverage.totals());
    }
    // A row expects verdicts only of our checks.
    let Some(row) = target
        .row
        .as_ref()
        .filter(|_| options.user_tests.is_empty())
    else {
        reporter.finish(&report)?;
        return Ok((Totals::of(&report.results).exit(), report));
    };
    let all = TargetTable::load()?;
    let row = all.row(row)?;
    let expected = Expected::new(&all, row, &target.build, &report);
    if let Some(objection) = expected.objection(&report.results) {
        reporter.show(&objection)?;
        report.results.push(objection);
    }
    reporter.finish(&report)?;
    let exit = expected.exit(&report.results);
    if row.unpatched && exit == Exit::PASSED {
        progress::info("That is as expected without the series.");
    }
    Ok((exit, report))
}

pub(crate) fn compare(
    target: &Target,
    baseline: &Build,
    options: &Options,
    notes: bool,
    expectation: Option<Expectation>,
    json: Option<&Path>,
) -> Result<Exit> {
    // Both kernels get the patched tree's tests, since a fix often brings its own.
    let suite = Suite::prepare(options, target)?;
    let prepare = |build| Kernel::prepare(&suite.fitted(build));
    let (unpatched, patched) = (prepare(baseline)?, prepare(&target.build)?);
    let run = |kernel| suite.run(kernel, &target.machine);
    let (before, after) = (run(&unpatched)?, run(&patched)?);
    report::keep_json(
        json,
        &serde_json::json!({ "before": before, "after": after }),
    )?;
    let comparison = Comparison::of(&before, &after);
    io::stdout().write_all(comparison.table(notes).as_bytes())?;
    let verdict = Totals::of(&after.results).exit();
    Ok(match expectation {
        Some(_) if verdict != Exit::PASSED && verdict != Exit::FAILED => verdict,
        Some(expectation) if comparison.meets(expectation) => Exit::PASSED,
        Some(_) => Exit::FAILED,
        None => verdict,
    })
}

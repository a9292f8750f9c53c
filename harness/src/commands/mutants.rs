use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, bail, ensure};
use perfclock_protocol::Failure;

use crate::{
    exit::{Exit, Fault},
    host::bundle,
    kbuild::{Kernel, Recipe, tree::Tree},
    payload::program,
    report,
    suite::{
        self, CheckResult, Options, Report, Suite, Verdict, Wanted,
        mutant::{Mutant, Outcome},
    },
    target::Target,
    target_table::TargetTable,
};

pub(crate) fn run(
    target: &Target,
    from: Option<PathBuf>,
    filters: &[String],
    no_build: bool,
    user_tests: Wanted,
    json: Option<&Path>,
) -> Result<Exit> {
    let Target {
        build,
        machine,
        row,
    } = target;
    ensure!(
        !build.unpatched,
        "mutants go on top of the series; drop --unpatched"
    );
    let dirs = from.map_or_else(|| usual_directories(row.as_deref()), |dir| Ok(vec![dir]))?;
    let mutants = Mutant::select(&dirs, filters)?;
    let options = Options::new(Vec::new(), user_tests);
    let own = (!options.user_tests.is_empty())
        .then(|| Suite::prepare(&options, target))
        .transpose()?;
    if let Some(Mutant { name, .. }) = mutants.iter().find(|m| own.is_none() && m.check.is_none()) {
        bail!("{name}.patch has no `Caught-by: CHECK` line");
    }
    let run = |kernel: &Kernel, mutants: &[Mutant]| match &own {
        Some(suite) => suite.run(kernel, machine),
        None => suite::run_named(
            kernel,
            machine,
            mutants.iter().flat_map(|m| m.check.clone()).collect(),
        ),
    };
    let recipe = Recipe::new(
        &own.as_ref()
            .map_or(build.clone(), |suite| suite.fitted(build)),
    )?;
    let sound = recipe.tree()?;
    let trees: Vec<Tree> = mutants
        .iter()
        .map(|mutant| mutant.applied_to(&sound))
        .collect::<Result<_>>()?;
    if own.is_none() {
        require_known_checks(&mutants)?;
    }
    if no_build {
        writeln!(io::stdout(), "Each mutant applies ({}).", mutants.len())?;
        return Ok(Exit::PASSED);
    }
    // A check that fails on the sound kernel would catch anything.
    let baseline = run(&recipe.build(&sound)?, &mutants)?;
    baseline.require_passes().context("without any mutant")?;

    let mut table = Table::start(&mutants)?;
    thread::scope(|scope| {
        // Linking takes one CPU, so the next kernel is built while this one runs.
        let (sender, kernels) = mpsc::sync_channel(0);
        let (recipe, trees) = (&recipe, &trees);
        scope.spawn(move || {
            trees
                .iter()
                .all(|t| sender.send(recipe.build_mutant(t)).is_ok())
        });
        mutants
            .iter()
            .zip(kernels)
            .try_for_each(|(mutant, kernel)| {
                let outcome = kernel.and_then(|kernel| run(&kernel, std::slice::from_ref(mutant)));
                table.add(mutant, outcome)
            })
    })?;
    report::keep_json(json, &table.report)?;
    table.finish()
}

fn usual_directories(row: Option<&str>) -> Result<Vec<PathBuf>> {
    let (all, top) = (
        TargetTable::load()?,
        bundle::root()?.join("kernel-patches/mutants"),
    );
    Ok(match row.map(|name| all.row(name)).transpose()? {
        Some(row) if !row.mutants.is_empty() => row.mutants.iter().map(|d| top.join(d)).collect(),
        _ => vec![top],
    })
}

fn require_known_checks(mutants: &[Mutant]) -> Result<()> {
    let known = program::catalogue()?;
    for Mutant { name, check, .. } in mutants {
        let Some(check) = check else { continue };
        ensure!(
            known.iter().any(|known| known.name == *check),
            "the mutant {name} names {check}, which `test --list` does not"
        );
    }
    Ok(())
}

/// Printed a row at a time, since each takes a build.
struct Table {
    widths: [usize; 2],
    /// How many were caught, survived, or ended in an error.
    counts: [usize; 3],
    /// A catch is a pass.
    report: Report,
}

impl Table {
    fn start(mutants: &[Mutant]) -> Result<Self> {
        let widest = |len: fn(&Mutant) -> usize| mutants.iter().map(len).max().unwrap_or(0).max(6);
        let table = Self {
            widths: [
                widest(|m| m.name.len()),
                widest(|m| m.check.as_ref().map_or(0, String::len)),
            ],
            counts: [0; 3],
            report: Report::default(),
        };
        table.row(["verdict", "mutant", "check", "evidence"])?;
        Ok(table)
    }

    fn row(&self, [verdict, mutant, check, evidence]: [&str; 4]) -> Result<()> {
        let [first, second] = self.widths;
        let row = format!("{verdict:<8}  {mutant:<first$}  {check:<second$}  {evidence}");
        Ok(crate::progress::suspend(|| {
            writeln!(io::stdout(), "{row}")
        })?)
    }

    /// A mutant that does not build or boot gets a row. Any other error is the host's.
    fn add(&mut self, mutant: &Mutant, report: Result<Report>) -> Result<()> {
        let mut check = mutant.check.clone().unwrap_or_default();
        let outcome = match report {
            Err(error) if error.is::<Fault>() => Outcome::Error(format!("{error:#}")),
            report => match mutant.witness(&report?.results) {
                Some(result) => {
                    check.clone_from(&result.name);
                    mutant.judge(result)
                }
                None => Outcome::Error("no result has that name".into()),
            },
        };
        let (verdict, kind, evidence) = match outcome {
            Outcome::Caught(evidence) => ("caught", 0, evidence),
            Outcome::Survived(evidence) => ("SURVIVED", 1, evidence),
            Outcome::Error(evidence) => ("ERROR", 2, evidence),
        };
        self.counts[kind] += 1;
        let judged = match kind {
            0 => Verdict::Pass,
            _ => Verdict::Fail(Failure::new(format!("{verdict}: {evidence}"))),
        };
        (self.report.results).push(CheckResult::new(&mutant.name, 0, judged));
        self.row([verdict, &mutant.name, &check, &evidence])
    }

    fn finish(self) -> Result<Exit> {
        let [caught, survived, errors] = self.counts;
        writeln!(
            io::stdout(),
            "{caught} caught, {survived} survived, {errors} in error"
        )?;
        Ok(match (survived, errors) {
            (0, 0) => Exit::PASSED,
            (_, 0) => Exit::FAILED,
            _ => Exit::TROUBLE,
        })
    }
}

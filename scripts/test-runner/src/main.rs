//! `scripts/test`: runs the project's tests in steps, and remembers those that passed.

mod actions;
mod attempt;
mod checkout;
mod inputs;
mod memory;
mod races;
mod results;
mod steps;
mod summary;
mod targets;

use std::{
    io::{self, Write},
    process::{ExitCode, Stdio},
    thread,
    time::Instant,
};

use anyhow::Result;
use clap::Parser;
use serde_json::json;

use attempt::Attempt;
use checkout::{Checkout, root, tethered};
use inputs::{Files, Surroundings};
use memory::Memory;
use results::{Outcome, Verdict};
use steps::Step;
use summary::Row;
use targets::Targets;

/// Set the host up, and run the project's tests. A step whose inputs have passed before does not
/// run again, unless the variable CI is set.
#[derive(Parser)]
#[command(
    bin_name = "scripts/test",
    after_help = "Exit status: 0 every step passed, 1 one failed or was skipped, 2 usage or host trouble."
)]
struct Cli {
    /// Steps such as lint, 7.3 or mutants@distro, or a kind such as mutants [default: CI's]
    #[arg(value_name = "STEP")]
    steps: Vec<String>,

    /// Add the slow steps
    #[arg(long, conflicts_with = "steps")]
    full: bool,

    /// Run the steps even if they have passed
    #[arg(long)]
    again: bool,

    /// Print the steps as JSON, and stop
    #[arg(long)]
    list: bool,
}

fn main() -> ExitCode {
    match Cli::parse().run() {
        Ok(passed) => u8::from(!passed).into(),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            2.into()
        }
    }
}

impl Cli {
    fn run(&self) -> Result<bool> {
        let targets = Targets::load()?;
        let mut steps = Vec::new();
        for word in &self.steps {
            let mut meant = steps::named(&targets, word)?;
            meant.retain(|step| !steps.contains(step));
            steps.extend(meant);
        }
        if self.steps.is_empty() {
            steps = steps::usual(&targets, self.full)?;
        }
        if !self.list {
            return run_steps(&targets, &steps, self.again);
        }
        let describe =
            |step: &Step| json!({ "name": step.to_string(), "target": step.target.name });
        writeln!(
            io::stdout(),
            "{}",
            json!(Vec::from_iter(steps.iter().map(describe)))
        )?;
        Ok(true)
    }
}

fn run_steps(targets: &Targets, steps: &[Step], again: bool) -> Result<bool> {
    let (started, checkout) = (Instant::now(), Checkout::open()?);
    // Before the build, so that no program is older than the files that it is taken to stand for.
    let read_files = || Files::read(root(), &checkout.target_dir);
    let files = read_files()?;
    checkout.build()?;
    let host = checkout.set_up(&Vec::from_iter(steps.iter().flat_map(Step::groups)))?;
    let surroundings = Surroundings::read(&checkout, targets, steps, host)?;
    let memory = Memory::open(&checkout.cache);
    let key = |step| surroundings.key(step, &files);
    let recall = |step| memory.recall(&key(step)).filter(|_| !again);

    build_ahead(
        &checkout,
        steps.iter().filter(|&&step| recall(step).is_none()),
    );
    let mut rows = Vec::new();
    for &step in steps {
        let mut time = None;
        let outcome = match recall(step) {
            Some(pass) => Outcome::Pass(pass),
            None => {
                writeln!(io::stdout(), "==== {step}")?;
                memory.forget(&key(step));
                let (started, mut attempt) = (Instant::now(), Attempt::start(&checkout, step)?);
                if let Err(error) = actions::run(&mut attempt, targets, surroundings.host()) {
                    attempt.add("scripts/test", Verdict::Fail(format!("{error:#}")));
                }
                time = Some(started.elapsed());
                Outcome::of(step.kind, &attempt.parts)
            }
        };
        // After an edit in mid-run, it is not known which files have passed.
        if let Outcome::Pass(pass) = &outcome
            && time.is_some()
            && read_files().is_ok_and(|now| now.of(step) == files.of(step))
        {
            memory.remember(&key(step), pass);
        }
        let step = step.to_string();
        rows.push(Row {
            step,
            outcome,
            time,
        });
    }
    summary::print(&rows, started.elapsed())?;
    Ok(rows
        .iter()
        .all(|row| matches!(row.outcome, Outcome::Pass(_))))
}

/// A guest leaves CPU time over. The later steps' kernels get it, and each step then finds its
/// kernel in the cache or waits for it there. The step reports any failure.
fn build_ahead<'a>(checkout: &Checkout, steps: impl Iterator<Item = &'a Step<'a>>) {
    let build = |step: &Step| {
        let nice = checkout.sh.cmd("nice").arg("-n19").arg(&checkout.harness);
        tethered(nice.args(["build", "--target", &step.target.name]))
    };
    let builds = Vec::from_iter(steps.filter(|step| step.kind.boots_its_target()).map(build));
    thread::spawn(|| {
        for mut build in builds {
            let _ = build.stdout(Stdio::null()).stderr(Stdio::null()).status();
        }
    });
}

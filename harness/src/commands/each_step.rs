//! `test` after each patch of a series, or on each commit of a range.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};

use crate::{
    exit::{self, Exit, Fault},
    kbuild::{Recipe, source},
    report::{Outputs, Rerun},
    suite::Options,
    target::{Build, Stop, Target},
    text::printable,
};

pub(crate) enum Steps {
    Patches,
    /// A range, as git takes it.
    Commits(String),
}

/// Stops at the first that does not build, boot or pass.
pub(crate) fn run(
    steps: &Steps,
    mut target: Target,
    mut options: Options,
    rerun: &Rerun,
) -> Result<Exit> {
    // Our checks need the whole series.
    if options.user_tests.is_empty() && options.filters.is_empty() {
        options.user_tests.exec.push("true".into());
    }
    let (all, mut untested) = (list(steps, &target.build)?, Vec::new());
    let total = all.len();
    for (number, (stop, title)) in (1..).zip(all) {
        let title = format!("{number}/{total} {}", printable(&title));
        writeln!(io::stdout(), "{title}")?;
        let mut rerun = rerun.clone();
        rerun.flags.push(match &stop {
            Stop::Patches(count) => format!("--up-to-patch={count}").into(),
            Stop::Commit(id) => format!("--at-commit={id}").into(),
        });
        target.build.stop = Some(stop);
        options.user_tests.may_come_later = number < total;
        let outcome = super::test(Ok(target.clone()), &options, &Outputs::default(), rerun);
        let exit = match outcome {
            Ok((exit, _)) => exit,
            Err(error) if error.is::<Fault>() => {
                exit::of_error(&error);
                Exit::FAILED
            }
            Err(error) => return Err(error),
        };
        writeln!(io::stdout())?;
        if exit == Exit::UNTESTED {
            untested.push(title);
        } else if exit != Exit::PASSED {
            writeln!(io::stdout(), "The first that fails is {title}")?;
            return Ok(exit);
        }
    }
    if untested.is_empty() {
        writeln!(io::stdout(), "Each of the {total} passes.")?;
        return Ok(Exit::PASSED);
    }
    writeln!(
        io::stdout(),
        "None fails, but these have no verdict:\n{}",
        untested.join("\n")
    )?;
    Ok(Exit::UNTESTED)
}

fn list(steps: &Steps, build: &Build) -> Result<Vec<(Stop, String)>> {
    match steps {
        Steps::Patches => {
            let patches = Recipe::new(build)?.parts()?.1.patches;
            ensure!(
                !patches.is_empty(),
                "there is no patch; give --patches, or --each-commit for a git tree"
            );
            let numbered = (1..).zip(&patches);
            Ok(Vec::from_iter(numbered.map(|(count, it)| {
                (Stop::Patches(count), it.title().into())
            })))
        }
        Steps::Commits(range) => {
            let dir = build.source.as_ref().filter(|source| source.is_dir());
            let commits = source::commits(
                dir.context("--each-commit needs a git tree as --source")?,
                range,
            )?;
            ensure!(!commits.is_empty(), "{range} has no commit");
            let steps = commits.into_iter();
            Ok(Vec::from_iter(steps.map(|(id, subject)| {
                (Stop::Commit(id.clone()), format!("{id} {subject}"))
            })))
        }
    }
}

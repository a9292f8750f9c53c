//! The command line as `perfclock.toml` completes it, for one kernel or for several.

mod file;

use std::env;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgMatches, CommandFactory};
use file::Project;

use super::{Cli, Command, StepFlags, flags, prepare};
use crate::{
    commands::matrix,
    exit::Exit,
    progress,
    report::{Outputs, Rerun},
    suite::Options,
};

/// A whole command line, for one kernel.
pub(super) struct Invocation {
    /// Its name in `perfclock.toml`, if it has one.
    kernel: String,
    pub matches: ArgMatches,
    pub rerun: Rerun,
}

/// The command line with the flags of `perfclock.toml`, once for each kernel that is meant.
pub(super) fn with_the_project(typed: &ArgMatches) -> Result<Vec<Invocation>> {
    let cli = Cli::command();
    let (verb, flags) = typed.subcommand().expect("a command is required");
    let invocation = |kernel: Option<&str>, matches| Invocation {
        kernel: kernel.unwrap_or_default().into(),
        matches,
        rerun: flags::rerun((verb == "test").then_some(flags), kernel),
    };
    if !cli.find_subcommand(verb).is_some_and(file::applies_to) {
        return Ok(vec![invocation(None, typed.clone())]);
    }
    let Some(project) = Project::find()? else {
        ensure!(
            !flags.contains_id("kernel"),
            "--kernel names a table of perfclock.toml, and there is none here or above"
        );
        return Ok(vec![invocation(None, typed.clone())]);
    };
    progress::info(format_args!("Using {}", project.path.display()));
    let with_flags = |kernel| {
        let mut words: Vec<_> = env::args_os().collect();
        let after_verb = words
            .iter()
            .skip(1)
            .take_while(|word| *word != verb)
            .count()
            + 2;
        let added = project.flags(&cli, (verb, flags), kernel)?;
        words.splice(after_verb..after_verb, added.into_iter().map(Into::into));
        let matches = cli.clone().try_get_matches_from(words).map_err(|error| {
            let text = error.to_string();
            anyhow!(
                "{}",
                text.trim_start_matches("error: ")
                    .split("\n\n")
                    .next()
                    .unwrap_or_default()
            )
        })?;
        Ok(invocation(kernel, matches))
    };
    let all = project
        .chosen(flags)
        .and_then(|names| match names.is_empty() {
            true => Ok(vec![with_flags(None)?]),
            false => names.into_iter().map(Some).map(with_flags).collect(),
        });
    all.with_context(|| format!("cannot use {}", project.path.display()))
}

pub(super) fn test_each(invocations: Vec<Invocation>) -> Result<Exit> {
    let mut columns = Vec::new();
    for Invocation {
        kernel,
        matches,
        rerun,
    } in invocations
    {
        let Command::Test {
            list: false,
            fail_fast,
            steps:
                StepFlags {
                    each_patch: false,
                    each_commit: None,
                },
            suite,
            target,
            reports,
        } = prepare(&matches)?
        else {
            bail!("only a plain `test` takes several kernels; give one --kernel");
        };
        ensure!(
            Outputs::from(reports) == Outputs::default(),
            "a report is of one kernel; run `test` for each --kernel, with a file for each"
        );
        columns.push(matrix::Column {
            target: target
                .resolve()
                .with_context(|| format!("for the kernel {kernel}"))?,
            name: kernel,
            options: Options {
                fail_fast,
                ..suite.options(None)
            },
            rerun,
        });
    }
    matrix::run(columns)
}

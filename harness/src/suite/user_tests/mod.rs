//! The user's own tests: commands, kselftests and KUnit suites.

mod kunit;
mod selftests;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use perfclock_protocol::{CommandSpec, Failure};

use super::{
    CheckResult, Verdict,
    tap::{Case, Outcome},
};
use crate::{
    payload::{Files, kselftest::Gaps},
    target::{Disk, Fragment, Target},
    text::printable,
    vm::{Launcher, Shape, command_at},
};

/// The deadline of a command, and of a KUnit suite.
const DEFAULT_SECONDS: u32 = 300;
const SKIP_STATUS: u8 = 4;
const MAX_COMPLAINTS: usize = 20;
const MAX_LABEL: usize = 60;

/// Each field is the flag of that name.
#[derive(Default)]
pub(crate) struct Wanted {
    pub exec: Vec<String>,
    pub kselftest: Vec<String>,
    pub kselftest_source: Option<PathBuf>,
    pub kunit: Vec<String>,
    /// This is no flag: a selftest that the tree lacks is left out, as a later patch may add it.
    pub may_come_later: bool,
}

#[derive(Clone)]
pub(crate) struct Test {
    pub name: String,
    pub(super) seconds: u32,
    /// Whether `--survive` is for it. A selftest that does not end has hung.
    pub(super) may_be_endless: bool,
    pub(super) start: Start,
    /// Those of a selftest that is a script.
    pub(super) gaps: Option<Gaps>,
}

/// The tests that are programs, and what all the tests ask of the kernel and the machine.
#[derive(Default)]
pub(super) struct Programs {
    pub tests: Vec<Test>,
    pub fragments: Vec<Fragment>,
    /// It comes after the user's.
    pub disk: Option<Disk>,
}

#[derive(Clone)]
pub(super) enum Start {
    Command(CommandSpec, Arc<Files>, Shape),
    /// The kernel runs it while it boots.
    Boot(Shape),
    /// It does not build, for this reason.
    Never(String),
}

impl Wanted {
    pub(crate) fn is_empty(&self) -> bool {
        self.exec.is_empty() && self.kselftest.is_empty() && self.kunit.is_empty()
    }

    /// Builds the tests that are programs.
    pub(super) fn programs(&self, target: &Target) -> Result<Programs> {
        let mut all = Programs::default();
        let command = |line: &str| Test {
            name: format!("exec::{}", label(line)),
            seconds: DEFAULT_SECONDS,
            may_be_endless: true,
            gaps: None,
            start: Start::Command(
                command_at(None, &["sh", "-c", line]),
                Files::new(target.build.arch).into(),
                Shape::default(),
            ),
        };
        for line in &self.exec {
            ensure!(
                !line.trim().is_empty(),
                "--exec takes a command, and this one is empty"
            );
            all.tests.push(command(line));
        }
        all.fragments.extend((!self.kunit.is_empty()).then(|| {
            Fragment {
                origin: "--kunit".into(),
                // Only a boot that asks for them runs them.
                text: "CONFIG_KUNIT=y\nCONFIG_KUNIT_ALL_TESTS=y\nCONFIG_KUNIT_DEFAULT_ENABLED=n"
                    .into(),
            }
        }));
        if !self.kselftest.is_empty() {
            selftests::add(self, target, &mut all)?;
        }
        if self.may_come_later && all.tests.is_empty() && !self.kselftest.is_empty() {
            all.tests.push(command("true"));
        }
        number_repeats(all.tests.iter_mut().map(|test| &mut test.name));
        Ok(all)
    }

    /// Asks the kernel which suites the globs match. Each gets a boot, so a crash costs no other.
    pub(super) fn suites(&self, launcher: &Launcher) -> Result<Vec<Test>> {
        let mut tests = Vec::new();
        for glob in &self.kunit {
            let suites = kunit::suites(glob, launcher)?.into_iter();
            tests.extend(suites.map(|(suite, shape)| Test {
                name: format!("kunit::{suite}"),
                seconds: DEFAULT_SECONDS,
                may_be_endless: false,
                gaps: None,
                start: Start::Boot(shape),
            }));
        }
        number_repeats(tests.iter_mut().map(|test| &mut test.name));
        Ok(tests)
    }
}

/// Fit for a name: one short line.
fn label(command: &str) -> String {
    let words: Vec<_> = command.split_whitespace().collect();
    let line = printable(&words.join(" "));
    match line.chars().count() > MAX_LABEL {
        true => format!("{line:.MAX_LABEL$}..."),
        false => line,
    }
}

/// Makes the names unique, since results are compared and rerun by name.
fn number_repeats<'a>(names: impl Iterator<Item = &'a mut String>) {
    let mut counts = BTreeMap::new();
    for name in names {
        let count = counts
            .entry(name.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        if *count > 1 {
            *name += &format!(" ({count})");
        }
    }
}

/// Takes the verdict from a failure that one of `gaps` may have caused.
pub(super) fn excuse(result: &mut CheckResult, gaps: &Gaps) {
    if result.failure().is_some()
        && let Some(why) = gaps.explain(&result.name, &result.output)
    {
        result.verdict = Verdict::Error(why);
    }
}

/// A result for each named case. `whole` gets the verdict of the others, and of the exit status.
pub(super) fn judge(
    whole: &mut CheckResult,
    cases: Vec<Case>,
    status: Option<u8>,
) -> Vec<CheckResult> {
    let (mut results, mut complaints, mut skip) = (Vec::new(), Vec::new(), None);
    let suite = whole.name.strip_prefix("kunit::");
    for Case { path, outcome, log } in cases {
        let path =
            &path[usize::from(suite.is_some() && path.first().map(String::as_str) == suite)..];
        let verdict = match outcome {
            Outcome::OffPlan(_) if path.is_empty() && status == Some(SKIP_STATUS) => continue,
            Outcome::OffPlan(_) if whole.was_ended => continue,
            Outcome::Pass => Verdict::Pass,
            Outcome::Skip(why) => Verdict::Skip(why),
            Outcome::Fail(why) | Outcome::BailOut(why) | Outcome::OffPlan(why) => {
                Verdict::Fail(Failure::new(why))
            }
        };
        match verdict {
            Verdict::Fail(failure) if path.is_empty() => complaints.push(failure.message),
            Verdict::Skip(why) if path.is_empty() => skip = Some(why),
            _ if path.is_empty() => {}
            _ => results.push(CheckResult {
                test: Some(whole.name.clone()),
                output: log,
                ..CheckResult::new(
                    &printable(&format!("{} / {}", whole.name, path.join(" / "))),
                    whole.seed,
                    verdict,
                )
            }),
        }
    }
    complaints.truncate(MAX_COMPLAINTS);
    number_repeats(results.iter_mut().map(|result| &mut result.name));
    match status {
        None | Some(0) => {}
        Some(SKIP_STATUS) => {
            skip = skip
                .or(whole.output.lines().last().map(Into::into))
                .or(Some("it exited with status 4".into()))
        }
        Some(_) if results.iter().any(|result| result.failure().is_some()) => {}
        Some(status) => {
            whole.could_not_start = results.is_empty() && matches!(status, 126 | 127);
            let hint = if whole.could_not_start {
                "; --add, --share or --host-root brings programs in"
            } else {
                ""
            };
            complaints.insert(0, format!("it exited with status {status}{hint}"));
        }
    }
    complaints.splice(..0, whole.failure().map(|failure| failure.message.clone()));
    whole.verdict = match skip {
        _ if !complaints.is_empty() => Verdict::Fail(Failure::new(complaints.join("\n"))),
        Some(why) => Verdict::Skip(why),
        None => Verdict::Pass,
    };
    results
}

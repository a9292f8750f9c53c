//! A deliberate bug on top of the series, and what counts as catching it.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use perfclock_protocol::Failure;

use super::{CheckResult, Verdict};
use crate::{
    kbuild::tree::Tree,
    patches::patch::{Patch, PatchFile},
    text::{printable, shell_line},
    vm::Frame,
};

pub(crate) struct Mutant {
    pub name: String,
    /// The check that must fail. Of the user's own tests any will do, unless this names one.
    pub check: Option<String>,
    /// The kernel function in which a CPU must then be stuck.
    spins_in: Option<String>,
    patch: Patch,
}

/// Each with its evidence.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Caught(String),
    Survived(String),
    Error(String),
}

impl Mutant {
    /// The mutants in `dirs` that match the filters, those of one source file together.
    pub(crate) fn select(dirs: &[PathBuf], filters: &[String]) -> Result<Vec<Self>> {
        let mut mutants = Vec::new();
        for dir in dirs {
            let files = PatchFile::read_dir(dir)?;
            ensure!(!files.is_empty(), "{} holds no mutant", dir.display());
            mutants.extend(files.iter().map(Self::read).collect::<Result<Vec<_>>>()?);
        }
        let matches = |mutant: &Self, filter: &String| {
            mutant.name.to_lowercase().contains(&filter.to_lowercase())
        };
        for filter in filters {
            let found = mutants.iter().any(|mutant| matches(mutant, filter));
            ensure!(
                found,
                "no mutant in {} matches `{filter}`",
                shell_line(dirs)
            );
        }
        mutants.retain(|m| filters.is_empty() || filters.iter().any(|f| matches(m, f)));
        // Moving on to another file costs a compile of the one that is put back.
        mutants.sort_by(|a, b| a.patch.paths.cmp(&b.patch.paths));
        Ok(mutants)
    }

    fn read(file: &PatchFile) -> Result<Self> {
        let path = file.path.display();
        let Ok([patch]) = <[Patch; 1]>::try_from(file.patches()?) else {
            bail!("{path} must hold exactly one patch");
        };
        let name = file.path.file_stem().unwrap_or_default();
        Ok(Self {
            name: name.to_string_lossy().into_owned(),
            check: patch.trailer("Caught-by").map(str::to_owned),
            spins_in: patch.trailer("Spins-in").map(str::to_owned),
            patch,
        })
    }

    pub(crate) fn applied_to(&self, sound: &Tree) -> Result<Tree> {
        let mut tree = sound.clone();
        tree.apply(&self.patch)?;
        Ok(tree)
    }

    /// The result that decides: of those that count, a failure, or else one that ran.
    pub(crate) fn witness<'a>(&self, results: &'a [CheckResult]) -> Option<&'a CheckResult> {
        let named = |result: &&CheckResult| match &self.check {
            Some(check) => result.is_a_check() && result.name.contains(check),
            None => true,
        };
        results
            .iter()
            .filter(named)
            .min_by_key(|result| match result.verdict {
                Verdict::Fail(_) => 0,
                Verdict::Stalled(_) | Verdict::Error(_) => 1,
                Verdict::Pass => 2,
                Verdict::Skip(_) => 3,
            })
    }

    pub(crate) fn judge(&self, result: &CheckResult) -> Outcome {
        let cpus = result.post_mortem.iter().flat_map(|found| &found.cpus);
        let places: Vec<_> = cpus.filter_map(|cpu| cpu.frames.first()).collect();
        judge(&result.verdict, self.spins_in.as_deref(), &places)
    }
}

/// `places` has each CPU's program counter, if the guest hung or died.
fn judge(verdict: &Verdict, spins_in: Option<&str>, places: &[&Frame]) -> Outcome {
    let failure = match verdict {
        Verdict::Pass => return Outcome::Survived("the check passed".into()),
        Verdict::Skip(why) | Verdict::Stalled(why) | Verdict::Error(why) => {
            return Outcome::Error(why.clone());
        }
        Verdict::Fail(failure) => summary(failure),
    };
    let Some(symbol) = spins_in else {
        return Outcome::Caught(failure);
    };
    match places
        .iter()
        .position(|pc| pc.symbol.as_deref() == Some(symbol))
    {
        Some(cpu) => Outcome::Caught(format!("CPU {cpu} spins at {}", places[cpu])),
        None => {
            let seen: Vec<_> = places.iter().map(ToString::to_string).collect();
            let seen = seen.join(", ");
            Outcome::Survived(format!("no CPU was in {symbol} [{seen}]; {failure}"))
        }
    }
}

fn summary(failure: &Failure) -> String {
    let first_line = |text: &str| printable(text.lines().next().unwrap_or_default());
    let message = first_line(&failure.message);
    match (&failure.expected, &failure.observed) {
        (Some(expected), Some(observed)) => {
            let (expected, observed) = (first_line(expected), first_line(observed));
            format!("{message}: expected {expected}, observed {observed}")
        }
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_is_a_catch() {
        let judge = |verdict| judge(&verdict, None, &[]);
        assert!(matches!(judge(Verdict::Pass), Outcome::Survived(_)));
        assert!(matches!(
            judge(Verdict::Skip("no PMU".into())),
            Outcome::Error(_)
        ));
        let failed = Verdict::Fail(Failure::new("size\nmore"));
        assert_eq!(judge(failed), Outcome::Caught("size".into()));
    }

    #[test]
    fn a_hang_counts_only_in_the_function_named() {
        let at = |symbol: &str| Frame {
            address: 0,
            symbol: Some(symbol.into()),
            offset: 4,
            guessed: false,
            source: Vec::new(),
        };
        let hung = Verdict::Fail(Failure::new("no answer"));
        let (idle, accessor) = (at("default_idle"), at("ktime_get_raw"));
        let judge = |places: &[&Frame]| judge(&hung, Some("ktime_get_raw"), places);
        assert!(matches!(judge(&[]), Outcome::Survived(_)));
        assert!(matches!(judge(&[&idle]), Outcome::Survived(_)));
        let evidence = "CPU 1 spins at ktime_get_raw+0x4";
        assert_eq!(judge(&[&idle, &accessor]), Outcome::Caught(evidence.into()));
    }
}

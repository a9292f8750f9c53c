//! The table of steps, and the words that choose among them.

use std::fmt;

use Kind::*;
use When::*;
use anyhow::{Result, bail};

use crate::targets::{Target, Targets};

/// What a step does. Those from `Suite` on do it to a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Lint,
    Rust,
    Bindings,
    Wallprof,
    Programs,
    Install,
    Stock,
    Workbench,
    Suite,
    Tools,
    Locking,
    Drills,
    Kselftests,
    Coverage,
    Mutants,
    Stress,
    Races,
    Compile,
    Link,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum When {
    Always,
    /// `--full` has a step that includes it.
    CiOnly,
    FullOnly,
}

const HOST: &str = "";

/// In the order in which they run. Kernels are built ahead in this order too, so the steps that
/// need none come early, and those that need both cores for ten minutes come last.
///
/// Each target is a whole kernel build. On two cores, CI has room for three.
const TABLE: &[(When, Kind, &str)] = &[
    (Always, Lint, HOST),
    (Always, Suite, "6.12"),
    (Always, Rust, HOST),
    (Always, Bindings, HOST),
    (Always, Wallprof, HOST),
    (Always, Tools, "6.12"),
    (Always, Suite, "7.3"),
    (CiOnly, Locking, "debug"),
    (FullOnly, Suite, "debug"),
    (FullOnly, Drills, "debug"),
    (FullOnly, Programs, HOST),
    (FullOnly, Stock, HOST),
    (FullOnly, Suite, "distro"),
    (FullOnly, Suite, "rt"),
    (FullOnly, Suite, "arm64"),
    (FullOnly, Suite, "6.1"),
    (FullOnly, Suite, "unpatched"),
    (FullOnly, Tools, "7.3"),
    (FullOnly, Mutants, "7.3"),
    (FullOnly, Mutants, "6.12"),
    (FullOnly, Mutants, "distro"),
    (FullOnly, Mutants, "debug"),
    (FullOnly, Coverage, "distro"),
    (FullOnly, Kselftests, "7.3"),
    (FullOnly, Link, "7.3"),
    // Debian 12's sparse is too old for 7.3.
    (FullOnly, Compile, "6.12"),
    (FullOnly, Install, HOST),
    (FullOnly, Workbench, HOST),
    (FullOnly, Stress, "debug"),
    (FullOnly, Races, "kcsan"),
];

/// The parts of a step that may be skipped, by the end of their names. Any other skip fails it.
/// Those of the kernel's checks are in `harness/targets.toml`.
const EXPECTED_SKIPS: &[(Kind, &str)] = &[
    // Debian has no package of it.
    (Lint, "actionlint"),
    // Debian 12's is too old for 7.3.
    (Link, "sparse"),
    // Tracing the host takes root.
    (Programs, "::host"),
    // The snapshots hold x86-64's registers.
    #[cfg(not(target_arch = "x86_64"))]
    (Rust, "_is_as_reviewed"),
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Step<'a> {
    pub kind: Kind,
    /// For a kind that has none of its own, the default one, whose kernel its tests boot.
    pub target: &'a Target,
}

impl Kind {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn has_target(self) -> bool {
        self >= Suite
    }

    /// Whether it boots its target's kernel as that is.
    pub(crate) fn boots_its_target(self) -> bool {
        !matches!(
            self,
            Lint | Bindings | Stock | Workbench | Kselftests | Coverage | Compile | Link
        )
    }

    pub(crate) fn may_skip(self, part: &str) -> bool {
        (EXPECTED_SKIPS.iter()).any(|&(kind, end)| kind == self && part.ends_with(end))
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.kind {
            Suite => self.target.name.clone(),
            kind if kind.has_target() => format!("{}@{}", kind.name(), self.target.name),
            kind => kind.name(),
        })
    }
}

impl Step<'_> {
    /// The groups of `harness/host-tools.txt` that it needs.
    pub(crate) fn groups(&self) -> Vec<String> {
        let arch = self.target.arch();
        let guest = format!("modules perf run-{arch} cross-{arch}");
        let more = match self.kind {
            Lint => "test-lint series-check".into(),
            Bindings => "headers cross-arm64 cross-x86_64 test-bindgen".into(),
            Compile | Link => "series-check cross-arm64 cross-x86_64".into(),
            Rust => format!(
                "{guest} headers series-check cross-arm64 test-wallprof test-shares test-gdb"
            ),
            Wallprof => format!("{guest} cross-arm64 test-wallprof"),
            Programs => format!("{guest} test-wallprof test-programs"),
            Workbench => format!("{guest} llvm test-gdb headers"),
            Tools | Kselftests => format!("{guest} headers"),
            Stress | Races => format!("{guest} parallel"),
            Install | Stock | Suite | Locking | Drills | Coverage | Mutants => guest,
        };
        let has_libclang = std::env::var_os("LIBCLANG_PATH").is_some();
        let groups = ["rust", "base", "download"]
            .into_iter()
            .chain(more.split(' '));
        let groups = groups.filter(|&group| !(has_libclang && group == "test-bindgen"));
        groups.map(String::from).collect()
    }
}

fn rows(targets: &Targets, wanted: impl Fn(When, Kind) -> bool) -> Result<Vec<Step<'_>>> {
    let step = |&(_, kind, name): &(When, Kind, &str)| {
        let target = targets.named(if name == HOST { &targets.default } else { name })?;
        Ok(Step { kind, target })
    };
    let rows = TABLE.iter().filter(|row| wanted(row.0, row.1));
    rows.map(step).collect()
}

/// What CI runs, or with `full` everything.
pub(crate) fn usual(targets: &Targets, full: bool) -> Result<Vec<Step<'_>>> {
    rows(targets, |when, _| {
        when != if full { CiOnly } else { FullOnly }
    })
}

/// A kind alone stands for its rows of the table. `KIND@TARGET` need not be in the table.
pub(crate) fn named<'a>(targets: &'a Targets, word: &str) -> Result<Vec<Step<'a>>> {
    let is_series = |kind| word == "series" && matches!(kind, Compile | Link);
    let of_kind = rows(targets, |_, kind| kind.name() == word || is_series(kind))?;
    if !of_kind.is_empty() {
        return Ok(of_kind);
    }
    let kinds = TABLE.iter().map(|row| row.1).filter(|it| it.has_target());
    let mut all =
        kinds.flat_map(|kind| targets.all.iter().map(move |target| Step { kind, target }));
    if let Some(step) = all.find(|step| step.to_string() == word) {
        return Ok(vec![step]);
    }
    let all = rows(targets, |_, _| true)?;
    let all = Vec::from_iter(all.iter().map(Step::to_string)).join(" ");
    bail!("there is no step `{word}`; the steps are {all}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(word: &str) -> String {
        let steps = Targets::load().and_then(|targets| {
            Ok(Vec::from_iter(
                named(&targets, word)?.iter().map(Step::to_string),
            ))
        });
        steps.map_or_else(|error| error.to_string(), |steps| steps.join(" "))
    }

    #[test]
    fn a_word_is_a_step_or_a_kind() {
        assert_eq!(names("lint"), "lint");
        assert_eq!(names("6.12.95"), "6.12.95");
        assert_eq!(names("compile@6.1"), "compile@6.1");
        assert_eq!(names("tools"), "tools@6.12 tools@7.3");
        assert_eq!(names("series"), "link@7.3 compile@6.12");
        for wrong in ["x86_64", "lint@7.3", "tools@5.4"] {
            assert!(names(wrong).starts_with("there is no step"), "{wrong}");
        }
    }

    #[test]
    fn the_full_run_has_each_directory_of_mutants_once() {
        let targets = Targets::load().unwrap();
        let steps = usual(&targets, true).unwrap();
        let steps = steps.iter().filter(|step| step.kind == Mutants);
        let mut taken = Vec::from_iter(steps.flat_map(|step| step.target.mutants.clone()));
        let top = crate::checkout::root().join("kernel-patches/mutants");
        let entries = std::fs::read_dir(top).unwrap().flatten();
        let dirs = entries.filter(|entry| entry.path().is_dir());
        let mut present = Vec::from_iter(dirs.map(|dir| dir.file_name().into_string().unwrap()));
        present.push(".".into());
        taken.sort();
        present.sort();
        assert_eq!(taken, present);
    }
}

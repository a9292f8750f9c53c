//! `targets.toml`: the sources, the targets, and the verdicts expected of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use perfclock_qemu::Arch;
use serde::Deserialize;

use crate::target::{Build, Profile};

/// What a skip can depend on, besides the names of the sources.
const CONDITIONS: [&str; 10] = [
    "x86_64", "arm64", "distro", "debug", "kcsan", "rt", "coverage", "kvm", "foreign", "debian",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TargetTable {
    pub default: String,
    #[serde(rename = "source")]
    pub sources: BTreeMap<String, Packaged>,
    #[serde(rename = "target")]
    pub rows: Vec<Row>,
    #[serde(rename = "skip")]
    pub skips: Vec<Skip>,
}

/// A kernel source that the harness knows how to get.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Packaged {
    /// What is taken from kernel.org.
    pub release: String,
    /// The suites that have Debian's package.
    pub debian: Vec<String>,
    /// Whether only `release` will do, and not a later one from Debian.
    #[serde(default)]
    pub pinned: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Row {
    pub name: String,
    pub source: String,
    pub arch: Option<Arch>,
    pub profiles: BTreeSet<Profile>,
    pub unpatched: bool,
    pub cpus: Option<u32>,
    pub memory: Option<u32>,
    pub append: Vec<String>,
    /// Directories under `kernel-patches/mutants`.
    pub mutants: Vec<String>,
    /// The checks that need not fail without the series.
    pub may_pass: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Skip {
    /// Any one of these conditions allows it.
    when: Vec<String>,
    pub checks: BTreeSet<String>,
}

impl TargetTable {
    pub(crate) fn load() -> Result<Self> {
        Self::parse(include_str!("../targets.toml")).context("harness/targets.toml is wrong")
    }

    fn parse(text: &str) -> Result<Self> {
        let all: Self = toml::from_str(text)?;
        all.row(&all.default)?;
        let mut names = BTreeSet::new();
        for Row { name, source, .. } in &all.rows {
            ensure!(
                !name.is_empty() && names.insert(name),
                "each target needs a name of its own, which `{name}` is not"
            );
            all.source(Some(source))
                .with_context(|| format!("in the target {name}"))?;
        }
        for condition in all.skips.iter().flat_map(|skip| &skip.when) {
            let word = condition.strip_prefix("not ").unwrap_or(condition);
            ensure!(
                CONDITIONS.contains(&word) || all.sources.contains_key(word),
                "`{word}` is neither a source nor one of {}",
                CONDITIONS.join(", ")
            );
        }
        Ok(all)
    }

    pub(crate) fn row(&self, name: &str) -> Result<&Row> {
        let mut rows = self.rows.iter();
        rows.find(|row| row.name.eq_ignore_ascii_case(name))
            .with_context(|| {
                let names: Vec<_> = self.rows.iter().map(|row| row.name.as_str()).collect();
                format!(
                    "there is no target `{name}`; the targets are {}",
                    names.join(", ")
                )
            })
    }

    /// The source of that name, or else the default target's.
    pub(crate) fn source(&self, name: Option<&str>) -> Result<&Packaged> {
        let name = name.unwrap_or(&self.row(&self.default)?.source);
        self.sources
            .get(name)
            .with_context(|| format!("there is no source `{name}`"))
    }
}

impl Row {
    pub(crate) fn build(&self) -> Build {
        Build {
            packaged: Some(self.source.clone()),
            unpatched: self.unpatched,
            profiles: self.profiles.clone(),
            ..Build::plain(self.arch.unwrap_or(Arch::X86_64))
        }
    }
}

impl Skip {
    /// `facts` are the conditions that hold.
    pub(crate) fn applies(&self, facts: &BTreeSet<String>) -> bool {
        self.when
            .iter()
            .any(|condition| match condition.strip_prefix("not ") {
                Some(word) => !facts.contains(word),
                None => facts.contains(condition),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_the_table_is_named() {
        let table = include_str!("../targets.toml");
        TargetTable::parse(table).unwrap();
        for (right, wrong, complaint) in [
            ("not distro", "not distor", "`distor` is neither"),
            ("source = \"6.1\"", "source = \"6.2\"", "no source `6.2`"),
            ("name = \"rt\"", "name = \"debug\"", "a name of its own"),
            ("may-pass", "may-passs", "unknown field `may-passs`"),
        ] {
            let error = TargetTable::parse(&table.replace(right, wrong)).err();
            let error = format!("{:#}", error.expect(wrong));
            assert!(error.contains(complaint), "{error}");
        }
    }
}

//! What the steps need to know of `harness/targets.toml`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

#[derive(Deserialize)]
pub(crate) struct Targets {
    pub default: String,
    #[serde(rename = "target")]
    pub all: Vec<Target>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default)]
pub(crate) struct Target {
    pub name: String,
    pub source: String,
    arch: Option<String>,
    pub unpatched: bool,
    pub mutants: Vec<String>,
}

impl Targets {
    pub(crate) fn load() -> Result<Self> {
        Ok(toml::from_str(include_str!(
            "../../../harness/targets.toml"
        ))?)
    }

    pub(crate) fn named(&self, name: &str) -> Result<&Target> {
        let found = self.all.iter().find(|target| target.name == name);
        found.with_context(|| format!("harness/targets.toml has no target {name}"))
    }

    /// The first target of each source.
    pub(crate) fn one_for_each_source(&self) -> impl Iterator<Item = &Target> {
        let by_source = self.all.iter().rev().map(|target| (&target.source, target));
        BTreeMap::from_iter(by_source).into_values()
    }
}

impl Target {
    pub(crate) fn arch(&self) -> &str {
        self.arch.as_deref().unwrap_or("x86_64")
    }

    /// Its directory in `kernel-patches/`.
    pub(crate) fn series(&self) -> String {
        Vec::from_iter(self.source.split('.').take(2)).join(".")
    }
}

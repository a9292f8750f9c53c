//! Compiling part of a tree in one configuration, and comparing the outcome with the base's.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::objects;
use crate::{
    host::{
        cache::{read_json, remove_path, write_json},
        job,
        key::Key,
    },
    kbuild::{Recipe, config::Config, tree::Tree, work_tree::WorkTree},
    progress::Step,
};

/// What gcc calls for a 64-bit division on a 32-bit machine, and the kernel does not provide.
const LIBGCC: [&str; 6] = [
    "__udivdi3",
    "__umoddi3",
    "__divdi3",
    "__moddi3",
    "__udivmoddi4",
    "__divmoddi4",
];

/// One way to compile.
pub(super) struct Compiler<'a> {
    pub recipe: &'a Recipe,
    /// The work tree.
    pub label: &'a str,
    /// Options that override the recipe's.
    pub options: &'a [(&'a str, &'a str)],
    /// For make, such as `W=1`.
    pub flags: &'a [&'a str],
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Outcome {
    /// The objects that the configuration has.
    pub objects: Vec<String>,
    /// Kbuild goes on without a sparse that is too old for the tree.
    pub sparse_refused: bool,
    warnings: Vec<String>,
    defined: BTreeSet<String>,
    undefined: BTreeSet<String>,
}

impl Compiler<'_> {
    fn config(&self, mut config: Config) -> Config {
        for (name, value) in self.options {
            config.require(name, value, "series check");
        }
        config
    }

    /// Compiles those of `objects` that the configuration has.
    pub(super) fn compile(
        &self,
        tree: &Tree,
        objects: &BTreeSet<String>,
        title: &str,
    ) -> Result<Outcome> {
        let config = self.config(self.recipe.config(tree)?.clone());
        let key = Key::default().with(tree.image_key()).with(config.key());
        let mut key = key.with("outcome 2");
        if self.flags.contains(&"C=1") {
            key = key.with(job::output(Command::new("sparse").arg("--version"))?);
        }
        let key = objects
            .iter()
            .fold(key.with(self.flags.join(" ")), Key::with);
        let entry = self.recipe.product(tree, self.label, key, |work, dir| {
            work.configure(&config)?;
            let outcome = self.compile_in(
                work,
                objects,
                &Step::start(format_args!("Compiling {title}")),
            )?;
            write_json(&dir.join("outcome.json"), &outcome)
        })?;
        read_json(&entry.path().join("outcome.json"))
            .ok_or_else(|| anyhow::anyhow!("{} is damaged; remove it", entry.path().display()))
    }

    fn compile_in(
        &self,
        work: &WorkTree,
        objects: &BTreeSet<String>,
        step: &Step,
    ) -> Result<Outcome> {
        let flags = || self.flags.iter().copied();
        work.make(step, flags().chain(["prepare"]))?;
        let mut outcome = Outcome::default();
        for object in objects {
            if objects::is_built(work, self.recipe.toolchain.source_arch(), object)? {
                // An object that is up to date would keep its warnings to itself.
                remove_path(&work.objects().join(object))?;
                outcome.objects.push(object.clone());
            }
        }
        if outcome.objects.is_empty() {
            return Ok(outcome);
        }
        let targets = outcome.objects.iter().map(String::as_str);
        let said = work.make(step, flags().chain(["--output-sync"]).chain(targets))?;
        outcome.sparse_refused = said.contains("is not available or not up to date");
        let is_warning = |line: &&str| line.contains("warning:") || line.contains("error:");
        outcome.warnings = said.lines().filter(is_warning).map(str::to_owned).collect();

        let mut nm = self.recipe.toolchain.tool("nm");
        nm.args(["--extern-only", "--portability"])
            .args(&outcome.objects);
        for line in job::output(nm.current_dir(work.objects()))?.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [name, "U", ..] => outcome.undefined.insert(name.to_owned()),
                [name, kind, ..] if kind != "w" => outcome.defined.insert(name.to_owned()),
                _ => false,
            };
        }
        Ok(outcome)
    }

    /// Builds and links a whole kernel from `tinyconfig` and the options alone.
    pub(super) fn link(&self, tree: &Tree, title: &str) -> Result<()> {
        let mut smallest = Config::default();
        smallest.require("PERF_EVENTS", "y", "series check");
        let config = self.config(smallest);
        let key = Key::default().with(tree.image_key()).with(config.key());
        self.recipe
            .product(tree, self.label, key.with("link"), |work, dir| {
                work.configure(&config)?;
                work.make(&Step::start(format_args!("Linking {title}")), ["vmlinux"])?;
                Ok(fs::write(dir.join("linked"), title)?)
            })?;
        Ok(())
    }
}

impl Outcome {
    pub(super) fn has_warnings(&self) -> bool {
        !self.warnings.is_empty()
    }

    /// The symbols that this defines and `base` does not.
    pub(super) fn new_symbols(&self, base: &Self) -> BTreeSet<String> {
        self.defined.difference(&base.defined).cloned().collect()
    }

    /// What the linker would miss, given the symbols that only the series' objects can define.
    pub(super) fn link_errors(&self, ours: &BTreeSet<String>) -> Vec<String> {
        self.undefined
            .difference(&self.defined)
            .filter(|name| ours.contains(*name) || LIBGCC.contains(&name.as_str()))
            .map(|name| format!("undefined reference to `{name}'"))
            .collect()
    }

    /// Warnings are matched without their line numbers, which a patch shifts.
    pub(super) fn new_warnings(&self, base: &Self) -> Vec<String> {
        let mut known: BTreeMap<String, usize> = BTreeMap::new();
        for warning in &base.warnings {
            *known.entry(without_numbers(warning)).or_default() += 1;
        }
        let is_new = |warning: &&String| match known.get_mut(&without_numbers(warning)) {
            // A header's old warning comes once more with each new file that includes it.
            Some(_) if warning.split(':').next().is_some_and(|f| f.ends_with(".h")) => false,
            Some(left) if *left > 0 => {
                *left -= 1;
                false
            }
            _ => true,
        };
        self.warnings.iter().filter(is_new).cloned().collect()
    }
}

fn without_numbers(warning: &str) -> String {
    warning.replace(|c: char| c.is_ascii_digit(), "")
}

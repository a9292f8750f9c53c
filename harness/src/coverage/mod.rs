//! Which of the lines that the patches add were run.

mod gcov;
mod tables;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use similar::{DiffTag, TextDiff};

use crate::{
    kbuild::{Kernel, Recipe, toolchain::Toolchain, tree::kernel_paths},
    target::Build,
};

/// By path in the kernel's source.
pub(crate) struct Coverage {
    files: BTreeMap<String, File>,
    toolchain: Toolchain,
}

/// The added lines, by number.
type File = BTreeMap<usize, Line>;

struct Line {
    text: String,
    /// Nothing unless code with counters was made from it.
    runs: Option<Runs>,
}

#[derive(Default)]
struct Runs {
    function: String,
    count: u64,
}

/// Of the added lines that have counters.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub(crate) struct Totals {
    run: usize,
    lines: usize,
}

/// The content of gcov's data files, by their paths among the objects.
pub(crate) type Counters = Vec<(PathBuf, Vec<u8>)>;

impl Coverage {
    /// With nothing run yet.
    pub(crate) fn of_patches(build: &Build) -> Result<Self> {
        let recipe = Recipe::new(build)?;
        let ((before, series), after) = (recipe.parts()?, recipe.tree()?);
        let mut files = BTreeMap::new();
        for path in kernel_paths(&series) {
            if path.ends_with(".c") || path.ends_with(".h") {
                let [old, new] =
                    [before.text(&path)?, after.text(&path)?].map(Option::unwrap_or_default);
                files.insert(path, added_lines(&old, &new));
            }
        }
        files.retain(|_, lines| !lines.is_empty());
        ensure!(
            !files.is_empty(),
            "--coverage is of the kernel's C lines that patches add, and there are none; \
             for a tree of your own, check out its base and give --patches"
        );
        let toolchain = recipe.toolchain;
        Ok(Self { files, toolchain })
    }

    /// Adds what one boot counted.
    pub(crate) fn add(&mut self, kernel: &Kernel, counters: &Counters) -> Result<()> {
        for file in gcov::read(&self.toolchain, kernel, counters)? {
            let Some(lines) = self.files.get_mut(&file.source_path()) else {
                continue;
            };
            for counted in file.lines {
                if let Some(line) = lines.get_mut(&counted.line_number) {
                    let runs = line.runs.get_or_insert_default();
                    // A header's line may be in a function in only some of the objects.
                    if !counted.function_name.is_empty() {
                        runs.function = counted.function_name;
                    }
                    // CPUs race on the counters, and gcov's sums of them can come out negative.
                    runs.count = runs.count.saturating_add(counted.count.unsigned_abs());
                }
            }
        }
        Ok(())
    }
}

fn added_lines(old: &str, new: &str) -> File {
    let diff = TextDiff::from_lines(old, new);
    let changes = diff
        .ops()
        .iter()
        .filter(|step| step.tag() != DiffTag::Equal);
    let added = BTreeSet::from_iter(changes.flat_map(|step| step.new_range()));
    let lines = new
        .lines()
        .enumerate()
        .filter(|(index, _)| added.contains(index));
    let line = |text: &str| Line {
        text: text.trim().into(),
        runs: None,
    };
    lines.map(|(index, text)| (index + 1, line(text))).collect()
}

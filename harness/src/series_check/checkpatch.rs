//! The kernel's own `scripts/checkpatch.pl`.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use crate::{
    host::{
        cache::{Cache, Shelf},
        job,
        key::Key,
    },
    kbuild::tree::Tree,
    patches::patch::Patch,
};

pub(super) struct Findings {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

/// Runs the checkpatch of `base`, an unpatched tree. A missing sign-off is not held against it.
pub(super) fn run(cache: &Cache, base: &Tree, patch: &Patch) -> Result<Findings> {
    let key = Key::default().with(base.key()).with(&patch.mail).finish();
    let entry = cache.entry(Shelf::Products, &format!("checkpatch-{key}"))?;
    entry.ensure(|dir, lock| {
        fs::write(dir.join("patch"), &patch.mail)?;
        let mut perl = Command::new("perl");
        perl.args([
            "scripts/checkpatch.pl",
            "--no-signoff",
            "--terse",
            "--showfile",
        ])
        .args(["--show-types", "--color=never"])
        .arg(dir.join("patch"))
        .current_dir(base.base_directory());
        let finished = job::run(perl, lock, |_| ())?;
        let report = finished.output;
        ensure!(
            finished.succeeded || report.contains("total: "),
            "checkpatch did not run: {}",
            report.trim()
        );
        Ok(fs::write(dir.join("report"), report)?)
    })?;
    let report = fs::read_to_string(entry.path().join("report"))?;
    let lines = |level| {
        let found = report.lines().filter(|line| line.contains(level));
        found
            .map(|line| line.trim_start_matches([':', ' ']).to_owned())
            .collect()
    };
    Ok(Findings {
        errors: lines(" ERROR:"),
        warnings: lines(" WARNING:"),
    })
}

//! Prints `targets.toml`, for people and for `scripts/test`.

use std::io::{self, Write};

use anyhow::Result;

use crate::{exit::Exit, target_table::TargetTable};

pub(crate) fn table() -> Result<Exit> {
    let all = TargetTable::load()?;
    let line = |[name, linux, arch, kernel, ci, full]: [&str; 6]| {
        let line = format!("{name:15} {linux:9} {arch:7} {kernel:14} {ci:13} {full}");
        writeln!(io::stdout(), "{}", line.trim_end())
    };
    line(["target", "Linux", "arch", "kernel", "CI", "--full"])?;
    for row in &all.rows {
        let (build, source) = (row.build(), all.source(Some(&row.source))?);
        let name = match row.name == all.default {
            true => &format!("{} (default)", row.name),
            false => &row.name,
        };
        let mut kernel: Vec<_> = build.profile_names().collect();
        kernel.extend(row.unpatched.then(|| "unpatched".into()));
        line([
            name,
            &source.release,
            build.arch.name(),
            &kernel.join(","),
            &row.ci.join(","),
            &row.full.join(","),
        ])?;
    }
    Ok(Exit::PASSED)
}

/// A line `WHEN KIND TARGET` for each step, where WHEN is `ci` or `full`.
pub(crate) fn steps() -> Result<Exit> {
    let all = TargetTable::load()?;
    for row in &all.rows {
        for (when, kinds) in [("ci", &row.ci), ("full", &row.full)] {
            for kind in kinds {
                writeln!(io::stdout(), "{when} {kind} {}", row.name)?;
            }
        }
    }
    Ok(Exit::PASSED)
}

//! Prints `targets.toml`.

use std::io::{self, Write};

use anyhow::Result;

use crate::{exit::Exit, target_table::TargetTable};

pub(crate) fn run() -> Result<Exit> {
    let all = TargetTable::load()?;
    let line = |[name, linux, arch, kernel]: [&str; 4]| {
        let line = format!("{name:15} {linux:9} {arch:7} {kernel}");
        writeln!(io::stdout(), "{}", line.trim_end())
    };
    line(["target", "Linux", "arch", "kernel"])?;
    for row in &all.rows {
        let (build, source) = (row.build(), all.source(Some(&row.source))?);
        let name = match row.name == all.default {
            true => &format!("{} (default)", row.name),
            false => &row.name,
        };
        let mut kernel: Vec<_> = build.profile_names().collect();
        kernel.extend(row.unpatched.then(|| "unpatched".into()));
        line([name, &source.release, build.arch.name(), &kernel.join(",")])?;
    }
    Ok(Exit::PASSED)
}

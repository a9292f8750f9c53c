//! Counts the instructions that the series costs, beside its peers. The guest's `bench::` checks measure.

pub(crate) mod tables;

use std::io::{self, Write};

use anyhow::{Context, Result};
use tables::Table;

use crate::{
    exit::Exit,
    kbuild::Kernel,
    suite::{self, Report},
    target::{Build, Machine, Target},
};

/// A missed target is a finding, not a failure: the status says whether everything was measured.
pub(crate) fn run(target: &Target, baseline: &Build, chosen: &[&str]) -> Result<Exit> {
    let wanted = |table: &&Table| chosen.is_empty() || chosen.contains(&table.name);
    let (mut text, mut release) = (String::new(), None);
    for table in tables::ALL.iter().filter(wanted) {
        let machine = Machine {
            cpus: table.cpus.or(target.machine.cpus),
            icount: table.cpus.is_some() || target.machine.icount,
            ..target.machine.clone()
        };
        let patched = Metrics::measure(&target.build, table.patched, &machine)?;
        let unpatched = Metrics::measure(baseline, table.unpatched, &machine)?;
        text += &format!("\n{}", (table.render)(&patched, &unpatched)?);
        release = patched
            .0
            .as_ref()
            .and_then(Report::release)
            .map(String::from);
    }
    let release = release.as_deref().unwrap_or("of unknown release");
    let arch = target.build.arch;
    let text = format!("Linux {release}, {arch}, guest instructions counted by QEMU\n{text}");
    io::stdout().write_all(text.as_bytes())?;
    Ok(Exit::PASSED)
}

/// What one kernel's checks measured, if it had any to run. Otherwise it is not even built.
struct Metrics(Option<Report>);

impl Metrics {
    fn measure(build: &Build, checks: &[&str], machine: &Machine) -> Result<Self> {
        let filters = Vec::from_iter(checks.iter().map(|check| format!("bench::{check}")));
        if filters.is_empty() {
            return Ok(Self(None));
        }
        let report = suite::run_named(&Kernel::prepare(build)?, machine, filters)?;
        report.require_passes().context("nothing was measured")?;
        Ok(Self(Some(report)))
    }

    fn get(&self, check: &str, metric: &str) -> Result<f64> {
        let mut results = self.0.iter().flat_map(|report| &report.results);
        let result = results.find(|result| result.name.strip_prefix("bench::") == Some(check));
        let value = result.and_then(|result| result.metrics.get(metric));
        value
            .copied()
            .with_context(|| format!("bench::{check} did not report `{metric}`"))
    }
}

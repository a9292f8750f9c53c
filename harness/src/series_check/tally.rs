//! Printing and counting the verdicts.

use std::{io::Write, path::Path};

use anyhow::Result;
use perfclock_protocol::Failure;

use crate::{
    exit::{Exit, Fault},
    report,
    suite::{CheckResult, Report, Totals, Verdict},
};

#[derive(Default)]
pub(super) struct Tally(Report);

impl Tally {
    /// A tree that does not build is a failure. Any other error is the host's, and ends the run.
    pub(super) fn record(&mut self, title: &str, problems: Result<Vec<String>>) -> Result<()> {
        let problems = match problems {
            Err(error) if error.downcast_ref() == Some(&Fault::Unbuildable) => {
                vec![format!("{error:#}")]
            }
            other => other?,
        };
        let (word, verdict) = match problems.is_empty() {
            true => ("ok  ", Verdict::Pass),
            false => ("FAIL", Verdict::Fail(Failure::new(problems.join("\n")))),
        };
        self.0.results.push(CheckResult::new(title, 0, verdict));
        writeln!(std::io::stdout(), "{word} {title}")?;
        self.remark(&problems)
    }

    pub(super) fn remark(&self, remarks: &[String]) -> Result<()> {
        for line in remarks.iter().flat_map(|remark| remark.lines()) {
            writeln!(std::io::stdout(), "       {line}")?;
        }
        Ok(())
    }

    pub(super) fn skip(&mut self, title: &str, reason: &str) -> Result<()> {
        let verdict = Verdict::Skip(reason.into());
        self.0.results.push(CheckResult::new(title, 0, verdict));
        Ok(writeln!(std::io::stdout(), "SKIP {title}: {reason}")?)
    }

    pub(super) fn finish(self, json: Option<&Path>) -> Result<Exit> {
        report::keep_json(json, &self.0)?;
        let totals = Totals::of(&self.0.results);
        writeln!(std::io::stdout(), "{totals}")?;
        Ok(if totals.failed > 0 {
            Exit::FAILED
        } else {
            Exit::PASSED
        })
    }
}

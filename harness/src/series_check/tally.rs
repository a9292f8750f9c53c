//! Printing and counting the verdicts.

use std::io::Write;

use anyhow::Result;

use crate::exit::{Exit, Fault};

#[derive(Default)]
pub(super) struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
}

impl Tally {
    /// A tree that does not build is a failure. Any other error is the host's, and ends the run.
    pub(super) fn record(&mut self, title: &str, problems: Result<Vec<String>>) -> Result<()> {
        let problems = match problems {
            Err(error) if error.downcast_ref() == Some(&Fault::Unbuildable) => {
                vec![format!("{error:#}")]
            }
            other => other?,
        };
        let (word, count) = if problems.is_empty() {
            ("ok  ", &mut self.passed)
        } else {
            ("FAIL", &mut self.failed)
        };
        *count += 1;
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
        self.skipped += 1;
        Ok(writeln!(std::io::stdout(), "SKIP {title}: {reason}")?)
    }

    pub(super) fn finish(self) -> Result<Exit> {
        let Self {
            passed,
            failed,
            skipped,
        } = self;
        writeln!(
            std::io::stdout(),
            "{passed} passed, {failed} failed, {skipped} skipped"
        )?;
        Ok(if failed > 0 {
            Exit::FAILED
        } else {
            Exit::PASSED
        })
    }
}

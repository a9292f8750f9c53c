//! What a run of checks found. With `--json` this is also a stored format.

use std::collections::{BTreeMap, BTreeSet};

use perfclock_protocol::{self as protocol, Failure, Findings};
use serde::Serialize;

use crate::{
    exit::{Exit, Fault},
    text::printable,
    vm::PostMortem,
};

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Report {
    /// The guest's `/proc/version`, if there was a boot.
    pub kernel: Option<String>,
    pub arch: &'static str,
    pub accelerator: String,
    pub seconds: f64,
    /// The first lines of the kernel reports that `--accept-report` matched.
    pub accepted_reports: BTreeSet<String>,
    pub results: Vec<CheckResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<crate::coverage::Totals>,
    /// Of each boot, if the kernel was built for coverage.
    #[serde(skip)]
    pub counters: Vec<crate::coverage::Counters>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct CheckResult {
    pub name: String,
    /// The user's test that printed this result, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    pub seed: u64,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// On the host's clock.
    pub seconds: f64,
    pub notes: Vec<String>,
    pub metrics: BTreeMap<String, f64>,
    /// The end of what its processes printed.
    pub output: String,
    pub kernel_log: Vec<String>,
    pub post_mortem: Option<PostMortem>,
    /// The command was not found, which is no fault of the kernel's.
    #[serde(skip)]
    pub could_not_start: bool,
    /// `--survive` ended the command.
    #[serde(skip)]
    pub was_ended: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", content = "reason", rename_all = "lowercase")]
pub(crate) enum Verdict {
    Pass,
    Fail(Failure),
    Skip(String),
    /// The host stalled during every attempt, so the check's failure means nothing.
    Stalled(String),
    /// The test does not build or lacks a program, so it says nothing of the kernel.
    Error(String),
}

impl Report {
    /// Such as `6.12.9`, if there was a boot.
    pub(crate) fn release(&self) -> Option<&str> {
        self.kernel.as_ref()?.split(' ').nth(2)
    }

    /// For a command that builds on these checks. A failure is the kernel's fault.
    pub(crate) fn require_passes(&self) -> anyhow::Result<()> {
        for CheckResult {
            name,
            verdict,
            test,
            ..
        } in &self.results
        {
            let error = |why| {
                let (label, why) = (verdict.label(), printable(why));
                anyhow::anyhow!("{name} is a {label}: {why}; `test` shows more")
            };
            match verdict {
                Verdict::Pass => {}
                Verdict::Skip(_) if test.is_some() => {}
                Verdict::Fail(failure) => return Err(error(&failure.message).context(Fault::Guest)),
                Verdict::Skip(why) | Verdict::Stalled(why) | Verdict::Error(why) => {
                    return Err(error(why));
                }
            }
        }
        Ok(())
    }
}

impl Verdict {
    /// Of several verdicts on one test, the gravest stands.
    pub(crate) fn gravity(&self) -> u8 {
        match self {
            Self::Skip(_) => 0,
            Self::Pass => 1,
            Self::Stalled(_) | Self::Error(_) => 2,
            Self::Fail(_) => 3,
        }
    }

    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Pass => "PASS",
            Self::Fail(_) => "FAIL",
            Self::Skip(_) => "SKIP",
            Self::Stalled(_) => "STALL",
            Self::Error(_) => "ERROR",
        }
    }
}

impl CheckResult {
    pub(crate) fn new(name: &str, seed: u64, verdict: Verdict) -> Self {
        Self {
            name: name.into(),
            seed,
            verdict,
            seconds: 0.0,
            notes: Vec::new(),
            metrics: BTreeMap::new(),
            output: String::new(),
            kernel_log: Vec::new(),
            post_mortem: None,
            test: None,
            could_not_start: false,
            was_ended: false,
        }
    }

    pub(super) fn found(name: &str, seed: u64, findings: Findings) -> Self {
        let verdict = match findings.verdict {
            protocol::Verdict::Pass => Verdict::Pass,
            protocol::Verdict::Fail(failure) => Verdict::Fail(failure),
            protocol::Verdict::Skip(why) => Verdict::Skip(why),
        };
        Self {
            notes: findings.notes,
            metrics: findings.metrics.into_iter().collect(),
            output: findings.output,
            ..Self::new(name, seed, verdict)
        }
    }

    /// What to run to get this result.
    pub(crate) fn test_name(&self) -> &str {
        self.test.as_ref().unwrap_or(&self.name)
    }

    /// The harness adds verdicts of its own, on the boot log, the target and the run, to any checks.
    pub(crate) fn is_a_check(&self) -> bool {
        let own = ["boot::", "target::", "harness::"];
        !own.iter().any(|group| self.name.starts_with(group))
    }

    pub(crate) fn failure(&self) -> Option<&Failure> {
        match &self.verdict {
            Verdict::Fail(failure) => Some(failure),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Totals {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub stalled: usize,
    pub errors: usize,
    #[serde(skip)]
    could_not_start: bool,
}

impl Totals {
    pub(crate) fn of<'a>(results: impl IntoIterator<Item = &'a CheckResult>) -> Self {
        let mut totals = Self::default();
        for result in results {
            *match result.verdict {
                Verdict::Pass => &mut totals.passed,
                Verdict::Fail(_) => &mut totals.failed,
                Verdict::Skip(_) => &mut totals.skipped,
                Verdict::Stalled(_) => &mut totals.stalled,
                Verdict::Error(_) => &mut totals.errors,
            } += 1;
            totals.could_not_start |= result.could_not_start;
        }
        totals
    }

    pub(crate) fn without_verdict(self) -> usize {
        self.stalled + self.errors
    }

    /// A run that proved nothing is not green.
    pub(crate) fn exit(self) -> Exit {
        if self.could_not_start {
            Exit::NOT_STARTED
        } else if self.failed > 0 {
            Exit::FAILED
        } else if self.without_verdict() > 0 || self.passed == 0 {
            Exit::UNTESTED
        } else {
            Exit::PASSED
        }
    }
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (passed, failed, skipped) = (self.passed, self.failed, self.skipped);
        write!(f, "{passed} passed, {failed} failed, {skipped} skipped")?;
        if let stalled @ 1.. = self.stalled {
            write!(f, ", {stalled} without a verdict because the host stalled")?;
        }
        if let errors @ 1.. = self.errors {
            write!(f, ", {errors} could not run")?;
        }
        Ok(())
    }
}

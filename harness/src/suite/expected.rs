//! Holds a run's verdicts against what `targets.toml` expects of its target.

use std::collections::BTreeSet;

use perfclock_protocol::Failure;
use perfclock_qemu::{Accel, Arch};

use super::{CheckResult, Report, Totals, Verdict};
use crate::{
    exit::Exit,
    host::debian,
    target::Build,
    target_table::{Row, TargetTable},
};

/// The name under which the verdicts that a target does not expect are filed.
const TARGET_CHECK: &str = "target::verdicts_are_as_expected";

pub(crate) struct Expected<'a> {
    row: &'a Row,
    may_skip: BTreeSet<&'a String>,
}

impl<'a> Expected<'a> {
    /// `build` is the row with the user's flags, and `report` says what the host ran it with.
    pub(crate) fn new(all: &'a TargetTable, row: &'a Row, build: &Build, report: &Report) -> Self {
        let host = [
            ("kvm", report.accelerator == Accel::Kvm.to_string()),
            ("foreign", build.arch != Arch::HOST),
            ("debian", debian::is_host()),
        ];
        let mut facts: BTreeSet<_> = build.profile_names().collect();
        facts.extend([row.source.clone(), build.arch.to_string()]);
        facts.extend(host.iter().filter(|fact| fact.1).map(|fact| fact.0.into()));
        let rules = all.skips.iter().filter(|rule| rule.applies(&facts));
        let may_skip = rules.flat_map(|rule| &rule.checks).collect();
        Self { row, may_skip }
    }

    /// A failed result that lists what was not expected. Plain failures speak for themselves.
    pub(crate) fn objection(&self, results: &[CheckResult]) -> Option<CheckResult> {
        let surprises: BTreeSet<_> = results.iter().filter_map(|r| self.surprise(r)).collect();
        let (target, list) = (&self.row.name, Vec::from_iter(surprises).join("\n"));
        let message = format!("the target {target} does not expect these verdicts:\n{list}");
        let verdict = Verdict::Fail(Failure::new(message));
        (!list.is_empty()).then(|| CheckResult::new(TARGET_CHECK, 0, verdict))
    }

    fn surprise(&self, result: &CheckResult) -> Option<String> {
        let (name, control) = (&result.name, self.row.unpatched);
        let what = match &result.verdict {
            Verdict::Skip(why) if !self.may_skip.contains(name) => &format!("was skipped: {why}"),
            Verdict::Pass if control && !self.row.may_pass.contains(name) => {
                "passed without the series"
            }
            Verdict::Fail(_) if control && !result.is_a_check() => "failed",
            _ => return None,
        };
        Some(format!("{name} {what}"))
    }

    /// Without the series, the checks' own failures are what is wanted.
    pub(crate) fn exit(&self, results: &[CheckResult]) -> Exit {
        let mut totals = Totals::of(results);
        if self.row.unpatched {
            let wanted = Totals::of(results.iter().filter(|result| result.is_a_check())).failed;
            totals.failed -= wanted;
            totals.passed += wanted;
        }
        totals.exit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEEDS_A_PMU: &str = "timing::cycle_counter_nmis_carry_all_five_clocks";
    const NEEDS_DISTRO: &str = "wallclock::stack_in_swap_looks_missing";

    /// The status of a run with this verdict, beside a check that did as it should.
    fn status(target: &str, accel: Accel, check: &str, verdict: Verdict) -> Exit {
        let all = TargetTable::load().unwrap();
        let row = all.row(target).unwrap();
        let usual = if row.unpatched {
            failed()
        } else {
            Verdict::Pass
        };
        let results = [("a::usual", usual), (check, verdict)];
        let mut report = Report {
            accelerator: accel.to_string(),
            results: results
                .map(|(name, verdict)| CheckResult::new(name, 1, verdict))
                .into(),
            ..Report::default()
        };
        let expected = Expected::new(&all, row, &row.build(), &report);
        report.results.extend(expected.objection(&report.results));
        expected.exit(&report.results)
    }

    fn failed() -> Verdict {
        Verdict::Fail(Failure::new("no"))
    }

    #[test]
    fn a_skip_is_green_only_where_the_table_allows_it() {
        let skips =
            |target, accel, check| status(target, accel, check, Verdict::Skip("why".into()));
        assert_eq!(skips("6.12", Accel::Tcg, "a::other"), Exit::FAILED);
        assert_eq!(skips("6.12", Accel::Tcg, NEEDS_DISTRO), Exit::PASSED);
        assert_eq!(skips("distro", Accel::Tcg, NEEDS_DISTRO), Exit::FAILED);
        assert_eq!(skips("arm64", Accel::Tcg, NEEDS_A_PMU), Exit::FAILED);
        assert_eq!(skips("arm64", Accel::Kvm, NEEDS_A_PMU), Exit::PASSED);
    }

    #[test]
    fn without_the_series_only_the_named_checks_may_pass() {
        let all = TargetTable::load().unwrap();
        let named = all.row("unpatched").unwrap().may_pass.first().unwrap();
        let unpatched = |check, verdict| status("unpatched", Accel::Tcg, check, verdict);
        assert_eq!(unpatched("a::other", failed()), Exit::PASSED);
        assert_eq!(unpatched("a::other", Verdict::Pass), Exit::FAILED);
        assert_eq!(unpatched(named, Verdict::Pass), Exit::PASSED);
        assert_eq!(
            unpatched("boot::kernel_log_is_clean", failed()),
            Exit::FAILED
        );
        assert_eq!(
            unpatched("a::other", Verdict::Stalled("why".into())),
            Exit::UNTESTED
        );
        assert_eq!(
            status("6.12", Accel::Tcg, "a::other", failed()),
            Exit::FAILED
        );
    }
}

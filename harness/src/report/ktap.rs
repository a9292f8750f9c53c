//! KTAP version 1, with each group as a subtest.

use anyhow::Result;

use super::{Rerun, by_group, split_name, terminal};
use crate::{
    suite::{CheckResult, Report, Totals, Verdict},
    text::{prefixed, printable},
};

pub(super) fn render(report: &Report, rerun: &Rerun) -> Result<String> {
    let groups = by_group(report);
    let mut text = format!("KTAP version 1\n1..{}\n", groups.len());
    for (number, (group, results)) in (1..).zip(groups) {
        let mut subtest = format!("KTAP version 1\n# Subtest: {group}\n1..{}\n", results.len());
        for (number, result) in (1..).zip(results) {
            // The bar keeps a check's own output from looking like a result or a directive.
            subtest += &prefixed("# | ", &terminal::body(result, rerun));
            subtest += &result_line(number, result);
        }
        text += &prefixed("    ", &subtest);
        let totals = Totals::of(results);
        text += &match (totals.failed + totals.without_verdict(), totals.passed) {
            (0, 0) => format!("ok {number} {group} # SKIP\n"),
            (0, _) => format!("ok {number} {group}\n"),
            _ => format!("not ok {number} {group}\n"),
        };
    }
    Ok(text)
}

fn result_line(number: usize, result: &CheckResult) -> String {
    // A reader would take what follows a bare `#` for a directive.
    let name = split_name(result).1.replace('#', "\\#");
    let one_line = |text| printable(text).replace('\n', " ");
    match &result.verdict {
        Verdict::Pass => format!("ok {number} {name}\n"),
        Verdict::Fail(_) => format!("not ok {number} {name}\n"),
        Verdict::Skip(why) => format!("ok {number} {name} # SKIP {}\n", one_line(why)),
        Verdict::Stalled(why) | Verdict::Error(why) => {
            format!("not ok {number} {name} # ERROR {}\n", one_line(why))
        }
    }
}

//! Results for people.

use std::collections::HashSet;

use super::{Rerun, rates};
use crate::{
    suite::{CheckResult, Report, Totals, Verdict},
    text::{prefixed, printable},
};

const INDENT: &str = "      ";

pub(super) fn result(result: &CheckResult, rerun: &Rerun, colour: bool) -> String {
    format!(
        "{} {}\n{}",
        label(&result.verdict, colour),
        result.name,
        prefixed(INDENT, &body(result, rerun))
    )
}

fn label(verdict: &Verdict, colour: bool) -> String {
    let code = match verdict {
        Verdict::Pass => 32,
        Verdict::Fail(_) => 31,
        Verdict::Skip(_) | Verdict::Stalled(_) | Verdict::Error(_) => 33,
    };
    match colour {
        true => format!("\x1b[{code}m{:5}\x1b[0m", verdict.label()),
        false => format!("{:5}", verdict.label()),
    }
}

/// A line for each name among the results of all the runs of one test.
pub(super) fn rates(results: &[CheckResult], colour: bool) -> String {
    let seeds: HashSet<_> = results.iter().map(|result| result.seed).collect();
    let line = |runs: Vec<&CheckResult>| {
        let (verdict, text) = rates::describe(&runs, seeds.len());
        let text = printable(&text);
        format!("{} {}: {text}\n", label(verdict, colour), runs[0].name)
    };
    rates::by_name(results).into_iter().map(line).collect()
}

/// The details, and after a failure the line that reruns the check.
pub(super) fn body(result: &CheckResult, rerun: &Rerun) -> String {
    match result.failure() {
        Some(_) => format!(
            "{}rerun: {}\n",
            details(result),
            printable(&rerun.line(result))
        ),
        None => details(result),
    }
}

/// The reason for the verdict and the notes, and after a failure all the evidence.
fn details(result: &CheckResult) -> String {
    let mut text = match &result.verdict {
        Verdict::Pass => String::new(),
        Verdict::Skip(why) | Verdict::Stalled(why) | Verdict::Error(why) => prefixed("", why),
        Verdict::Fail(failure) => [
            ("", Some(&failure.message)),
            ("expected: ", failure.expected.as_ref()),
            ("observed: ", failure.observed.as_ref()),
            ("at ", failure.location.as_ref()),
        ]
        .iter()
        .filter_map(|&(label, value)| Some(prefixed(label, value?)))
        .collect(),
    };
    text.extend(result.notes.iter().map(|note| prefixed("", note)));
    if let Some(failure) = result.failure() {
        let log = result.kernel_log.join("\n");
        let sections = (failure.attachments.iter())
            .map(|attachment| (attachment.title.as_str(), &attachment.text))
            .chain([("output", &result.output), ("kernel log", &log)])
            .filter(|(_, body)| !body.is_empty());
        text.extend(sections.map(|(title, body)| format!("{title}:\n{}", prefixed("  ", body))));
        text.extend(result.post_mortem.iter().map(ToString::to_string));
    }
    printable(&text)
}

pub(super) fn summary(report: &Report) -> String {
    let totals = Totals::of(&report.results);
    let mut named = HashSet::new();
    let failed = (report.results.iter())
        .filter(|result| result.failure().is_some() && named.insert(&result.name));
    let mut text = String::from("\n");
    text.extend(failed.map(|result| format!("failed: {}\n", result.name)));
    text.extend(
        report
            .accepted_reports
            .iter()
            .map(|line| format!("accepted: {}\n", printable(line))),
    );
    text += &match report.release() {
        Some(release) => format!(
            "{totals} in {:.1} s (Linux {release}, {}, {})\n",
            report.seconds, report.arch, report.accelerator
        ),
        None => format!("{totals}\n"),
    };
    if totals.skipped == report.results.len() {
        text += "Every check was skipped, so nothing was proved.\n";
    }
    text
}

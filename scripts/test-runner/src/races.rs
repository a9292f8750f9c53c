//! Tells the data races that the series must answer for from mainline's own.
//!
//! KCSAN names the function on each side of a race. Whatever the series adds or relies on is
//! written from `kernel/events/`, so a race is ours if either side is defined there.

use std::collections::BTreeSet;

use anyhow::Result;
use regex_lite::Regex;
use serde_json::Value;
use xshell::cmd;

use crate::attempt::Attempt;

pub(crate) const REPORT: &str = "KCSAN: data-race";

/// Races in perf that are there without the series: a function, and those that it may race with.
const MAINLINES: &[(&str, &[&str])] = &[
    // These read an event's state with no lock.
    (
        "perf_event_set_state",
        &[
            "__do_sys_perf_event_open",
            "_perf_ioctl",
            "inherit_event",
            "perf_event_alloc",
            "perf_event_release_kernel",
            "perf_event_set_output",
            "perf_event_update_userpage",
            "perf_fasync",
            "perf_install_in_context",
            "perf_mmap",
            "perf_poll",
            "perf_read",
        ],
    ),
    // perf_mmap() updates an event's time with no lock, and then copies it to the user page.
    ("perf_event_update_time", TIME_WRITERS),
    ("perf_event_update_userpage", TIME_WRITERS),
    ("calc_timer_values", TIME_WRITERS),
];

const TIME_WRITERS: &[&str] = &[
    "ctx_sched_in",
    "ctx_sched_out",
    "perf_event_set_state",
    "perf_event_update_time",
];

pub(crate) fn judge(attempt: &mut Attempt, report: &Value) -> Result<()> {
    let (sh, target) = (&attempt.checkout.sh, attempt.step.target);
    let tarball = attempt.checkout.tarball(&target.name)?;
    let extract = cmd!(
        sh,
        "tar -xOf {tarball} --wildcards --no-wildcards-match-slash"
    );
    let mut code = extract.arg("*/kernel/events/*.[ch]").read()?;
    for patch in sh.read_dir(format!("kernel-patches/{}", target.series()))? {
        code += &added_to_perf(&sh.read_file(patch)?);
    }
    let functions = functions_in(&code)?;

    let races = report["accepted_reports"].as_array().into_iter().flatten();
    let races = Vec::from_iter(races.filter_map(Value::as_str));
    let blind = "it reported none of mainline's races either, so its silence proves nothing";
    attempt.require("KCSAN works", races.is_empty().then(|| blind.into()));
    let ours = Vec::from_iter(races.into_iter().filter(|race| is_ours(race, &functions)));
    attempt.require(
        "no race in perf",
        (!ours.is_empty()).then(|| ours.join("\n")),
    );
    Ok(())
}

fn added_to_perf(patch: &str) -> String {
    let files = patch.split("\n+++ b/");
    let lines = files
        .filter(|it| it.starts_with("kernel/events/"))
        .flat_map(str::lines);
    let added = lines.filter_map(|line| line.strip_prefix('+'));
    added.flat_map(|line| ["\n", line]).collect()
}

/// In the kernel's style, a function's name is the last word before a `(` on an unindented line.
fn functions_in(code: &str) -> Result<BTreeSet<&str>> {
    let definition = Regex::new(r"(?m)^(?:\w[\w *]*[ *])?(\w+)\(")?;
    let names = definition.captures_iter(code).filter_map(|it| it.get(1));
    Ok(names.map(|name| name.as_str()).collect())
}

fn is_ours(race: &str, functions: &BTreeSet<&str>) -> bool {
    let (_, sides) = race.split_once(" in ").unwrap_or_default();
    // The compiler's copies end in `.isra.0` and the like, and a lone side has an offset.
    let sides = Vec::from_iter(
        sides
            .split(" / ")
            .filter_map(|it| it.split(['.', '+']).next()),
    );
    let is_perfs = |side: &&str| functions.contains(side) || side.contains("sys_perf_event_open");
    let is_listed = |a, b| (MAINLINES.iter()).any(|known| known.0 == a && known.1.contains(&b));
    let is_mainlines = matches!(sides[..], [a, b] if is_listed(a, b) || is_listed(b, a));
    sides.iter().any(is_perfs) && !is_mainlines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_race_is_ours_if_either_side_is_in_perfs_directory() {
        let core = "static u64 __perf_event_read_value(struct perf_event *event)\n{\n\
                    \thrtimer_active(timer);\n}\nstatic void\nctx_sched_in(void)\nperf_read(void)\n";
        let patch = "\n+++ b/kernel/events/wallclock/core.c\n+static struct part *take(void)\n\
                     \n+++ b/kernel/sched/core.c\n+void elsewhere(void)\n";
        let code = core.to_owned() + &added_to_perf(patch);
        let functions = functions_in(&code).unwrap();
        for (sides, expected) in [
            ("__perf_event_read_value / __perf_update_times", true),
            ("__schedule / ctx_sched_in", true),
            ("memset / take.isra.0", true),
            ("take+0x10/0x80", true),
            ("perf_read / perf_event_set_state", false),
            ("perf_read / take", true),
            ("elsewhere / hrtimer_active", false),
        ] {
            let race = format!("BUG: {REPORT} in {sides}");
            assert_eq!(is_ours(&race, &functions), expected, "{sides}");
        }
    }
}

//! The end of the log, which may be all that a CI service keeps.

use std::{
    io::{self, Write},
    time::Duration,
};

use crate::results::{Outcome, Pass};

const SHOWN_PROBLEMS: usize = 5;
const SHOWN_LINES: usize = 25;

pub(crate) struct Row {
    pub step: String,
    pub outcome: Outcome,
    /// `None` for a pass that was remembered.
    pub time: Option<Duration>,
}

pub(crate) fn print(rows: &[Row], time: Duration) -> io::Result<()> {
    let mut out = io::stdout();
    for Row { step, outcome, .. } in rows {
        if let Outcome::Fail(problems) | Outcome::Skip(problems) = outcome {
            writeln!(out, "==== what is wrong in {step}")?;
            for problem in problems.iter().take(SHOWN_PROBLEMS) {
                (problem.lines().take(SHOWN_LINES)).try_for_each(|line| writeln!(out, "{line}"))?;
            }
        }
    }
    writeln!(out, "==== summary after {} s", time.as_secs())?;
    let mut counts = [0; 3];
    for Row {
        step,
        outcome,
        time,
    } in rows
    {
        let time = time.map_or("remembered".into(), |time| format!("{} s", time.as_secs()));
        let (column, word, detail) = match outcome {
            Outcome::Pass(pass) => (0, "ok", describe(pass)),
            Outcome::Fail(problems) => (1, "FAILED", format!("{} wrong", problems.len())),
            Outcome::Skip(_) => (
                2,
                "SKIPPED",
                "that was not expected, so the run fails".into(),
            ),
        };
        counts[column] += 1;
        writeln!(out, "{word:7} {step:16} {time:>10}  {detail}")?;
    }
    let [passed, failed, skipped] = counts;
    writeln!(
        out,
        "steps: {passed} passed, {failed} failed, {skipped} skipped"
    )
}

fn describe(pass: &Pass) -> String {
    let remarks = pass.remarks.iter().map(|it| format!("\n        SKIP {it}"));
    let remarks = String::from_iter(remarks);
    match (pass.passed, pass.skipped) {
        (passed, 0) => format!("{passed} passed"),
        (passed, skipped) => format!("{passed} passed, {skipped} skipped as expected{remarks}"),
    }
}

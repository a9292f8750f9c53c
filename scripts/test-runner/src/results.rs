//! The verdicts on a step's parts, as read from JSON, and what they add up to.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::steps::Kind;

/// A Rust test that cannot run panics with this and its reason. So it never passes.
const SKIP_MARK: &str = "SKIP: ";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Pass,
    Fail(String),
    Skip(String),
    /// A skip that the harness has held against its target's expectations.
    ExpectedSkip,
}

/// A check, a test, a mutant or a linter.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub name: String,
    pub verdict: Verdict,
}

impl Part {
    pub(crate) fn new(name: impl Into<String>, verdict: Verdict) -> Self {
        let name = name.into();
        Self { name, verdict }
    }

    /// From a line of libtest's JSON, if that is the end of a test that ran.
    pub(crate) fn of_rust_test(event: &Value) -> Option<Self> {
        let said = event["stdout"].as_str().unwrap_or_default();
        let verdict = match (event["type"].as_str()?, event["event"].as_str()?) {
            ("test", "ok") => Verdict::Pass,
            ("test", "failed") => {
                let after_panic = said
                    .lines()
                    .skip_while(|line| !line.contains("panicked at"));
                match after_panic
                    .take(2)
                    .last()
                    .and_then(|it| it.strip_prefix(SKIP_MARK))
                {
                    Some(why) => Verdict::Skip(why.into()),
                    None => Verdict::Fail(said.trim().into()),
                }
            }
            _ => return None,
        };
        Some(Self::new(event["name"].as_str()?, verdict))
    }

    /// From the `results` of one of the harness's reports.
    pub(crate) fn all_in(report: &Value) -> Vec<Self> {
        let part = |result: &Value| {
            let text = |value: &Value| value.as_str().map(String::from);
            let reason = &result["reason"];
            let values =
                ["expected", "observed"].map(|it| Some(format!("{it}: {}", text(&reason[it])?)));
            let lines = [text(reason), text(&reason["message"])]
                .into_iter()
                .chain(values);
            let why = Vec::from_iter(lines.flatten()).join("\n");
            let verdict = match result["verdict"].as_str() {
                Some("pass") => Verdict::Pass,
                Some("skip") => Verdict::Skip(why),
                _ => Verdict::Fail(why),
            };
            Self::new(text(&result["name"]).unwrap_or_default(), verdict)
        };
        let results = report["results"].as_array().into_iter().flatten();
        results.map(part).collect()
    }
}

/// What is kept of a step that passed.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub passed: usize,
    pub skipped: usize,
    /// The reason for each skip that the table of steps expects.
    pub remarks: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Pass(Pass),
    Fail(Vec<String>),
    /// Nothing failed, but a part that should have run did not. That fails the run.
    Skip(Vec<String>),
}

impl Outcome {
    pub(crate) fn of(kind: Kind, parts: &[Part]) -> Self {
        let (mut failures, mut surprises, mut remarks) = (Vec::new(), Vec::new(), Vec::new());
        for Part { name, verdict } in parts {
            match verdict {
                Verdict::Pass | Verdict::ExpectedSkip => {}
                Verdict::Fail(why) => failures.push(format!("{name}: {why}")),
                Verdict::Skip(why) if kind.may_skip(name) => remarks.push(format!("{name}: {why}")),
                Verdict::Skip(why) => surprises.push(format!("{name} was skipped: {why}")),
            }
        }
        let passed = parts
            .iter()
            .filter(|it| it.verdict == Verdict::Pass)
            .count();
        if !failures.is_empty() {
            Self::Fail([failures, surprises].concat())
        } else if !surprises.is_empty() {
            Self::Skip(surprises)
        } else if passed == 0 {
            Self::Fail(vec!["nothing ran".into()])
        } else {
            let skipped = parts.len() - passed;
            Self::Pass(Pass {
                passed,
                skipped,
                remarks,
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rust_test(event: &str, said: &str) -> Option<Verdict> {
        let event = json!({ "type": "test", "event": event, "name": "t", "stdout": said });
        Part::of_rust_test(&event).map(|part| part.verdict)
    }

    #[test]
    fn only_a_panic_that_begins_with_the_mark_is_a_skip() {
        let skip = "\nthread 't' panicked at a.rs:1:1:\nSKIP: no go\nnote: run with";
        assert_eq!(
            rust_test("failed", skip),
            Some(Verdict::Skip("no go".into()))
        );
        let quoted = "SKIP: early\nthread 't' panicked at a.rs:1:1:\nwrong output:\nSKIP: no go";
        assert!(matches!(
            rust_test("failed", quoted),
            Some(Verdict::Fail(_))
        ));
        assert_eq!(rust_test("ignored", ""), None);
    }

    #[test]
    fn a_skip_is_green_only_where_the_table_expects_it() {
        let parts = [
            Part::new("rustfmt", Verdict::Pass),
            Part::new("actionlint", Verdict::Skip("absent".into())),
        ];
        assert!(matches!(Outcome::of(Kind::Lint, &parts), Outcome::Pass(_)));
        assert!(matches!(Outcome::of(Kind::Rust, &parts), Outcome::Skip(_)));
    }

    #[test]
    fn a_step_that_ran_nothing_fails() {
        let skipped = [Part::new("a", Verdict::ExpectedSkip)];
        for parts in [&[][..], &skipped] {
            assert!(matches!(Outcome::of(Kind::Suite, parts), Outcome::Fail(_)));
        }
    }

    #[test]
    fn a_stall_is_no_pass() {
        let report =
            json!({ "results": [{ "name": "a", "verdict": "stalled", "reason": "busy" }] });
        assert_eq!(
            Part::all_in(&report),
            [Part::new("a", Verdict::Fail("busy".into()))]
        );
    }
}

//! For `--repeat`: one line for all the runs of a test.

use std::collections::HashMap;

use crate::suite::{CheckResult, Verdict};

const SEEDS_SHOWN: usize = 20;

/// The results of one name each, in the order in which the names first appear.
pub(super) fn by_name(results: &[CheckResult]) -> Vec<Vec<&CheckResult>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::new());
    for result in results {
        let place = *places.entry(&result.name).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[place].push(result);
    }
    groups
}

/// The verdict that matters most among these runs, and what to say of them. A result that only
/// some of a test's `total` runs have, such as a missed deadline, is still a share of them all.
pub(super) fn describe<'a>(runs: &[&'a CheckResult], total: usize) -> (&'a Verdict, String) {
    let verdicts = runs.iter().map(|run| &run.verdict);
    let worst = verdicts
        .max_by_key(|verdict| verdict.gravity())
        .unwrap_or(&Verdict::Pass);
    let alike = runs
        .iter()
        .filter(|run| run.verdict.label() == worst.label());
    let mut seeds: Vec<_> = alike.map(|run| run.seed.to_string()).collect();
    let count = seeds.len();
    let mut text = format!("{count} of {total} runs");
    match worst {
        Verdict::Pass => {}
        Verdict::Skip(why) | Verdict::Stalled(why) | Verdict::Error(why) => {
            text += &format!(": {why}")
        }
        Verdict::Fail(_) if count == total && total > 1 => {}
        Verdict::Fail(_) => {
            if count > SEEDS_SHOWN {
                seeds.splice(SEEDS_SHOWN.., ["...".into()]);
            }
            let noun = if count == 1 { "seed" } else { "seeds" };
            text += &format!(", with {noun} {}", seeds.join(", "));
        }
    }
    (worst, text)
}

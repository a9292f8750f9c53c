//! Which checks a list of filters means.

use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use perfclock_protocol::{CheckInfo, Need};

use super::user_tests::Test;

/// A filter is a check's whole name or any part of it, in any letter case. It reaches checks
/// outside the default suite only if it matches nothing inside. No filter means the default suite.
pub(super) fn select(mut catalogue: Vec<CheckInfo>, filters: &[String]) -> Result<Vec<CheckInfo>> {
    let is_default = |check: &CheckInfo| !check.needs.contains(&Need::OnlyWhenNamed);
    let mut chosen = Vec::new();
    for filter in filters {
        let wanted = filter.trim().to_lowercase();
        let matches = |check: &CheckInfo| check.name.to_lowercase().contains(&wanted);
        let rules: [&dyn Fn(&CheckInfo) -> bool; 3] = [
            &|check| check.name.to_lowercase() == wanted,
            &|check| matches(check) && is_default(check),
            &matches,
        ];
        let rule = rules.iter().find(|rule| catalogue.iter().any(rule));
        let found = catalogue
            .iter()
            .filter(|check| rule.is_some_and(|rule| rule(check)));
        ensure!(
            rule.is_some(),
            "no check matches `{filter}`; `test --list` names them"
        );
        chosen.extend(found.map(|check| check.name.clone()));
    }
    catalogue.retain(|check| match filters {
        [] => is_default(check),
        _ => chosen.contains(&check.name),
    });
    Ok(catalogue)
}

/// The same for the user's tests.
pub(super) fn select_user_tests(mut tests: Vec<Test>, filters: &[String]) -> Result<Vec<Test>> {
    let entry = |test: &Test| CheckInfo {
        name: test.name.clone(),
        needs: Vec::new(),
    };
    let chosen = select(tests.iter().map(entry).collect(), filters)?;
    tests.retain(|test| chosen.iter().any(|check| check.name == test.name));
    Ok(tests)
}

/// One of several parts of the tests, which together are all of them.
#[derive(Clone, Copy)]
pub(crate) struct Shard {
    /// From 1.
    number: usize,
    count: usize,
}

impl Shard {
    pub(crate) const WHOLE: Self = Self {
        number: 1,
        count: 1,
    };

    /// Neighbours go to different shards, since they often take as long as each other.
    pub(super) fn of<T>(self, tests: Vec<T>) -> Result<Vec<T>> {
        let (Self { number, count }, total) = (self, tests.len());
        ensure!(
            number <= total,
            "shard {number}/{count} has none of the {total} tests; use fewer shards"
        );
        Ok(tests.into_iter().skip(number - 1).step_by(count).collect())
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers = text.split_once('/');
        let numbers = numbers.and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
        let (number, count) = numbers
            .filter(|&(number, count)| (1..=count).contains(&number))
            .context("give one from 1/N to N/N, such as 2/4")?;
        Ok(Self { number, count })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(filters: &[&str]) -> Result<Vec<String>> {
        let catalogue = [
            ("a::one", vec![]),
            ("a::one_more", vec![]),
            ("a::slow", vec![Need::OnlyWhenNamed]),
        ];
        let catalogue = catalogue.map(|(name, needs)| CheckInfo {
            name: name.into(),
            needs,
        });
        let filters: Vec<_> = filters.iter().map(ToString::to_string).collect();
        Ok(select(catalogue.into(), &filters)?
            .into_iter()
            .map(|check| check.name)
            .collect())
    }

    #[test]
    fn a_whole_name_selects_that_check_alone() {
        assert_eq!(names(&["a::one"]).unwrap(), ["a::one"]);
        assert_eq!(names(&["ONE"]).unwrap(), ["a::one", "a::one_more"]);
    }

    #[test]
    fn a_long_check_runs_only_when_singled_out() {
        assert_eq!(names(&[]).unwrap(), ["a::one", "a::one_more"]);
        assert_eq!(names(&["a::"]).unwrap(), ["a::one", "a::one_more"]);
        assert_eq!(
            names(&["slow", "more"]).unwrap(),
            ["a::one_more", "a::slow"]
        );
    }

    #[test]
    fn every_filter_must_match() {
        assert!(
            names(&["one", "typo"])
                .unwrap_err()
                .to_string()
                .contains("`typo`")
        );
    }

    #[test]
    fn the_shards_together_have_each_test_once() {
        let shard = |text: &str| text.parse::<Shard>()?.of(vec![1, 2, 3, 4, 5]);
        let parts = ["1/3", "2/3", "3/3"].map(|text| shard(text).unwrap());
        assert_eq!(parts, [vec![1, 4], vec![2, 5], vec![3]]);
        for wrong in ["0/3", "4/3", "1/0", "2", "6/6"] {
            assert!(shard(wrong).is_err(), "{wrong}");
        }
    }
}

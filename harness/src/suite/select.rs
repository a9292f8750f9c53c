//! Which checks a list of filters means.

use anyhow::{Result, ensure};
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
}

//! Keeps the kernel's log, and finds the bug reports in it.

use std::collections::{BTreeSet, VecDeque};

use perfclock_protocol::LogLine;
use regex_lite::Regex;

use super::report_kinds::{begins_a_report, cause_of_taint};
use crate::target::ReportRules;

/// So many reports in one test are a storm. More would say nothing new, and are slow to come.
pub(super) const STORM: usize = 50;

/// So many different accepted reports are listed.
const KEPT_ACCEPTED: usize = 10_000;

const LOCKDEP_OFF: &str = "lockdep has switched itself off";

/// So many lines are kept from the first report on, and so many more from the end.
const KEPT_LINES: usize = 200;

#[derive(Clone, Debug, Default)]
pub(crate) struct KernelLog {
    /// The first line of the first report.
    pub report: Option<String>,
    /// The first lines of the reports that `--accept-report` matched.
    pub accepted: BTreeSet<String>,
    /// How many reports were not accepted.
    reports: usize,
    pinned: Vec<String>,
    dropped: usize,
    recent: VecDeque<String>,
}

pub(super) fn format(line: &LogLine) -> String {
    let (seconds, fraction) = (line.microseconds / 1_000_000, line.microseconds % 1_000_000);
    let origin = if line.from_kernel {
        ""
    } else {
        "(not the kernel) "
    };
    format!("[{seconds:5}.{fraction:06}] {origin}{}", line.text)
}

impl KernelLog {
    pub(super) fn push(&mut self, line: &LogLine, rules: &ReportRules) {
        let matches = |patterns: &[Regex]| patterns.iter().any(|it| it.is_match(&line.text));
        let starts_report =
            line.from_kernel && (begins_a_report(&line.text) || matches(&rules.patterns));
        let is_accepted = starts_report && matches(&rules.accepted);
        self.reports += usize::from(starts_report && !is_accepted);
        if is_accepted {
            if self.accepted.len() < KEPT_ACCEPTED {
                self.accepted.insert(line.text.clone());
            }
        } else if starts_report && self.report.is_none() {
            self.report = Some(line.text.clone());
            // A WARN's message comes just before its first line.
            let context = self.recent.split_off(self.recent.len().saturating_sub(5));
            self.pinned = context.into();
            self.recent.clear();
            self.dropped = 0;
        }
        if self.report.is_some() && self.pinned.len() < KEPT_LINES {
            self.pinned.push(format(line));
            return;
        }
        self.recent.push_back(format(line));
        if self.recent.len() > KEPT_LINES {
            self.recent.pop_front();
            self.dropped += 1;
        }
    }

    pub(super) fn taint(&mut self, bits: u64) {
        if let Some(cause) = cause_of_taint(bits) {
            self.report
                .get_or_insert(format!("a taint left by {cause}"));
        }
    }

    /// It is `excused` after an accepted report, which may have been lockdep's own.
    pub(super) fn lockdep_is_off(&mut self, excused: bool) {
        match excused {
            true => _ = self.accepted.insert(LOCKDEP_OFF.into()),
            false => _ = self.report.get_or_insert(LOCKDEP_OFF.into()),
        }
    }

    pub(super) fn is_storm(&self) -> bool {
        self.reports >= STORM
    }

    pub(super) fn rewrite(&mut self, new: impl Fn(&str) -> String) {
        for line in self.pinned.iter_mut().chain(&mut self.recent) {
            *line = new(line);
        }
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let gap = (self.dropped > 0).then(|| format!("({} lines left out)", self.dropped));
        let lines = self.pinned.iter().chain(&gap).chain(&self.recent);
        lines.cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log_of(from_kernel: bool, texts: &[&str]) -> KernelLog {
        let mut log = KernelLog::default();
        let rules = ReportRules {
            patterns: vec![crate::text::regex("^toy: .*timeout")],
            accepted: vec![crate::text::regex("at known\\.c")],
        };
        for &text in texts {
            let line = LogLine {
                microseconds: 0,
                from_kernel,
                text: text.into(),
            };
            log.push(&line, &rules);
        }
        log
    }

    #[test]
    fn reports_count_only_from_the_kernel() {
        for text in ["[ BUG: Invalid wait context ]", "toy: a timeout"] {
            assert_eq!(log_of(true, &[text]).report.as_deref(), Some(text));
            assert_eq!(log_of(false, &[text]).report, None);
        }
    }

    #[test]
    fn only_reports_that_are_not_accepted_make_a_storm() {
        assert!(log_of(true, &["BUG: again"; STORM]).is_storm());
        assert!(!log_of(true, &["BUG: again"; STORM - 1]).is_storm());
        assert!(!log_of(true, &["BUG: at known.c:1"; STORM]).is_storm());
    }

    #[test]
    fn an_accepted_report_excuses_no_other() {
        let (known, other) = ("WARNING: at known.c:1", "WARNING: at other.c:1");
        assert_eq!(log_of(true, &[known]).report, None);
        let log = log_of(true, &[known, other, known]);
        assert_eq!(log.report.as_deref(), Some(other));
        assert_eq!(Vec::from_iter(log.accepted), [known]);
    }

    #[test]
    fn a_flood_does_not_push_a_report_out() {
        let mut texts = vec!["noise"; 10_000];
        texts[5000] = "BUG: here";
        let lines = log_of(true, &texts).lines();
        assert!(lines.len() <= 2 * KEPT_LINES + 1);
        assert!(lines.iter().any(|line| line.ends_with("BUG: here")));
    }
}

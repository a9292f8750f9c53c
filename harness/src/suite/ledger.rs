//! What a run has found so far. It is shared, so that a run that is cut short can still report.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use perfclock_protocol::Failure;

use super::{CheckResult, Report, Verdict};

/// The name under which it is filed that a run did not reach its end.
const RUN_CHECK: &str = "harness::run_is_complete";

#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Mutex<Entries>>);

#[derive(Default)]
pub(super) struct Entries {
    /// All but the results and the time.
    pub about: Report,
    pub started: Option<Instant>,
    /// Each test's results, by its place in the report.
    pub results: BTreeMap<usize, Vec<CheckResult>>,
}

impl Ledger {
    pub(super) fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn report(&self) -> Report {
        let entries = self.entries();
        Report {
            seconds: (entries.started).map_or(0.0, |started| started.elapsed().as_secs_f64()),
            results: entries.results.values().flatten().cloned().collect(),
            ..entries.about.clone()
        }
    }

    /// The results so far, and a failure that keeps any reader from taking them for all.
    pub(crate) fn cut_short(&self, why: &str) -> Report {
        let (mut report, verdict) = (self.report(), Verdict::Fail(Failure::new(why)));
        report.results.push(CheckResult::new(RUN_CHECK, 0, verdict));
        report
    }
}

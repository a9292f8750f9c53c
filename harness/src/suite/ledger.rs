//! What a run has found so far. It is shared, so that a run that is cut short can still report.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use perfclock_protocol::Failure;

use super::{CheckResult, Report, Verdict, tap::Parser, user_tests};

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
    /// The tests that have started and not ended, likewise.
    pub running: BTreeMap<usize, (CheckResult, Printed)>,
}

/// The TAP that a running test has printed so far.
#[derive(Clone, Default)]
pub(super) struct Printed(Arc<Mutex<Parser>>);

impl Printed {
    pub(super) fn parser(&self) -> MutexGuard<'_, Parser> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the cases out, as [`user_tests::judge`] makes them.
    pub(super) fn judge(&self, whole: &mut CheckResult, status: Option<u8>) -> Vec<CheckResult> {
        user_tests::judge(whole, mem::take(&mut *self.parser()).finish(), status)
    }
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
        let (mut entries, mut why) = (self.entries(), why.to_owned());
        for (place, (mut whole, printed)) in mem::take(&mut entries.running) {
            why += &format!("\n{} was running, with seed {}", whole.name, whole.seed);
            (entries.results).insert(place, printed.judge(&mut whole, None));
        }
        drop(entries);
        let (mut report, verdict) = (self.report(), Verdict::Fail(Failure::new(why)));
        report.results.push(CheckResult::new(RUN_CHECK, 0, verdict));
        report
    }
}

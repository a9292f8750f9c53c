//! Keeps something for each thread whose latest sample is of a wait that goes on.

use rustc_hash::FxHashMap;

use crate::model::{Context, Ending, Sample, Tasks, ThreadId};

/// Each has the time at which the next piece of its wait would start.
pub(super) struct Ongoing<T>(FxHashMap<ThreadId, (T, u64)>);

impl<T> Default for Ongoing<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T> Ongoing<T> {
    /// If the sample is of such a wait, `update` gets what was kept of its earlier pieces.
    pub(super) fn follow(
        &mut self,
        sample: &Sample,
        context: &Context,
        update: impl FnOnce(Option<T>) -> T,
    ) {
        let before = (!self.0.is_empty()).then(|| self.0.remove(&sample.thread));
        if context.ending == Ending::Ongoing && sample.state.is_blocked() {
            let before = before.flatten().filter(|it| it.1 == context.interval.start);
            let kept = update(before.map(|it| it.0));
            self.0.insert(sample.thread, (kept, context.interval.end));
        }
    }

    /// Those whose threads have not exited, in no order.
    pub(super) fn finish(self, tasks: &Tasks) -> impl Iterator<Item = T> {
        let all = self.0.into_iter();
        all.filter_map(|(thread, (kept, _))| tasks.exit_of(thread).is_none().then_some(kept))
    }
}

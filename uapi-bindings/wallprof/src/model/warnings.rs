//! Says what makes the time that is shown less than the truth.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Replay, StackId};
use crate::symbols::{Flaw, Frame};
use crate::text::{percent, seconds, warn};

const PYTHON: &str = "Python's stacks end in its interpreter; to see its functions, run Python 3.12 \
    or later with -X perf or PYTHONPERFSUPPORT=1, or use `py-spy record --idle` on one that runs";
const GO: &str = "a goroutine that waits for a channel, a lock, a timer or the network has no thread, \
    so Go's waits end in its scheduler; `go tool trace` and the block profile of runtime/pprof show them";

/// For a frame of a runtime that keeps the program's own stacks to itself.
fn advice(frame: &Frame) -> Option<&'static str> {
    match frame.is_in_go_runtime() {
        true => Some(GO),
        false => frame.is_in_python().then_some(PYTHON),
    }
}

impl Replay {
    /// Warns of whatever makes the stacks that are shown, with their time, less than the truth.
    pub(crate) fn warn(
        &self,
        shown: impl IntoIterator<Item = (StackId, u64)>,
        nothing_selected: bool,
    ) {
        for gap in self
            .recording
            .gaps(self.lost_earlier, |tid| self.is_selected(tid))
        {
            self.say(gap);
        }
        if self.samples == 0 && !self.summary().unsampled.is_empty() {
            self.say("the recording holds no samples");
        } else if self.samples == 0 {
            self.say("the recording holds no samples; record for longer, or with a higher -F");
        } else if nothing_selected {
            self.say(format_args!(
                "no sample matches the selection; the recording lasts {} s, and `wallprof report` \
                 lists its threads",
                seconds(self.recorded().end - self.recorded().start)
            ));
        }
        self.warn_of_stacks(shown);
    }

    pub(crate) fn is_selected(&self, tid: u32) -> bool {
        (self.tasks.with_tid(tid)).is_none_or(|thread| self.scope.has(thread))
    }

    pub(crate) fn say(&self, warning: impl std::fmt::Display) {
        warn(format_args!("{}{warning}", self.subject));
    }

    fn warn_of_stacks(&self, shown: impl IntoIterator<Item = (StackId, u64)>) {
        let mut sites = FxHashSet::default();
        let (mut flawed, mut total) = (BTreeMap::<Flaw, u64>::new(), 0);
        let (frames, mut opaque) = (&self.stacks.frames, BTreeMap::<&str, u64>::new());
        let telltale = |id| Some((id, advice(&frames[id])?));
        let telltales = FxHashMap::from_iter(frames.ids().filter_map(telltale));
        let has_scripts = frames.ids().any(|id| frames[id].name.starts_with("py::"));
        for (stack, ns) in shown {
            if !telltales.is_empty()
                && let Some(&advice) = self.stacks.ids(stack).find_map(|id| telltales.get(&id))
                && !(advice == PYTHON && has_scripts)
            {
                let sum = opaque.entry(advice).or_default();
                *sum = ns.saturating_add(*sum);
            }
            let path = self.stacks.places(stack);
            let path = path.filter_map(|place| self.stacks.site(place));
            let path = path.inspect(|&site| _ = sites.insert(site));
            if let Some(flaw) = path.filter_map(|site| self.resolver.flaw(site)).min() {
                let sum = flawed.entry(flaw).or_default();
                *sum = ns.saturating_add(*sum);
            }
            total = ns.saturating_add(total);
        }
        self.resolver.warn_of_binaries(sites.into_iter());
        for (advice, _) in opaque.into_iter().filter(|it| percent(it.1, total) >= 5.0) {
            self.say(advice);
        }
        for (flaw, ns) in flawed.into_iter().filter(|&(_, ns)| ns > 0) {
            if let Some(warning) = flaw.warning(percent(ns, total), self.settings().stack_size) {
                self.say(warning);
            }
        }
    }
}

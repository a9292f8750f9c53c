//! Where a critical path ends at some moment, and through which threads it came there.

use rustc_hash::FxHashMap;

use crate::analysis::subjects::SubjectId;
use crate::model::state::State;
use crate::model::{Ending, Replay, StackId, ThreadId};
use crate::text::printable;

/// Why the path ends at the thread where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum End {
    /// It does not wait for anything but, perhaps, a CPU.
    Awake,
    /// It runs on the CPU that the thread before it waits for.
    InTheWay,
    /// Its cgroup's quota keeps it from a CPU.
    Throttled,
    /// That, or other threads. Who had the CPU may be known.
    PerhapsThrottled(Option<ThreadId>),
    /// It waits for a disk, and so does this thread of another program.
    DiskShared(ThreadId),
    /// Its wait ended otherwise than by a recorded thread.
    Wait(Ending),
    /// Its wait timed out, and what it waited for never came.
    Timeout,
    /// Its wait for the GIL timed out, as they do every 5 ms.
    Gil,
    /// Its waker had left the recording, on its way out.
    Exiting(ThreadId),
    /// Its waker has no sample there, or none that fits.
    Unsampled(ThreadId),
}

impl End {
    pub(super) fn has_remark(self) -> bool {
        !matches!(self, Self::Awake | Self::InTheWay)
    }

    /// The last frame of a chain that ends so.
    pub(super) fn remark(self, replay: &Replay) -> Option<String> {
        let unfollowed = |why: &str| Some(format!("not followed: {why}"));
        let name = |thread: ThreadId| &replay.tasks[thread].name;
        match self {
            Self::Awake | Self::InTheWay => None,
            Self::Throttled => Some("throttled by its cgroup's quota".into()),
            Self::PerhapsThrottled(rival) => {
                let behind = rival.map(|it| format!(" behind {}", name(it)));
                let behind = behind.unwrap_or_default();
                Some(format!("waits for its cgroup's quota or a CPU{behind}"))
            }
            Self::DiskShared(rival) => Some(format!("waits for a disk beside {}", name(rival))),
            Self::Gil => Some("waits for the GIL".into()),
            Self::Timeout => Some("times out".into()),
            Self::Wait(Ending::Timer) => Some("waits for a timer".into()),
            Self::Wait(Ending::Interrupt) => Some("waits for an interrupt".into()),
            Self::Wait(Ending::Ongoing) => unfollowed("never woken"),
            Self::Wait(Ending::Hidden) => unfollowed("the waker is hidden"),
            Self::Wait(Ending::Stranger(pid, tid)) => {
                let names = &replay.summary().strangers;
                let name = names.get(&pid).or(names.get(&tid));
                let name = name.map_or("a process".into(), |name| printable(name.as_bytes()));
                unfollowed(&format!("{name}, pid {pid}, is not recorded"))
            }
            Self::Wait(_) => unfollowed("no waker is known"),
            Self::Exiting(waker) => unfollowed(&format!("{} exits", name(waker))),
            Self::Unsampled(waker) => unfollowed(&format!("no sample of {}", name(waker))),
        }
    }
}

/// The last thread of a chain of waits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Leaf {
    pub(super) thread: ThreadId,
    pub(super) state: State,
    pub(super) end: End,
    pub(super) subject: Option<SubjectId>,
    /// The stacks of all the chain's threads, joined.
    pub(super) stack: StackId,
    pub(super) route: RouteId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct RouteId(u32);

/// The threads of each chain, as paths in a tree.
#[derive(Default)]
pub(super) struct Routes {
    nodes: Vec<(Option<RouteId>, ThreadId)>,
    ids: FxHashMap<(Option<RouteId>, ThreadId), RouteId>,
}

impl Routes {
    pub(super) fn extend(&mut self, route: Option<RouteId>, thread: ThreadId) -> RouteId {
        *self.ids.entry((route, thread)).or_insert_with(|| {
            self.nodes.push((route, thread));
            RouteId(self.nodes.len() as u32 - 1)
        })
    }

    /// Last thread first.
    pub(super) fn threads(&self, route: RouteId) -> impl Iterator<Item = ThreadId> {
        let node = |id: RouteId| self.nodes[id.0 as usize];
        std::iter::successors(Some(node(route)), move |it| it.0.map(node)).map(|it| it.1)
    }
}

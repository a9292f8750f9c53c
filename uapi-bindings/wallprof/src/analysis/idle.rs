//! Tells waiting for work from waiting inside the work.
//!
//! A thread waits for work if it sleeps at about the shallowest stack of all threads like it, for
//! an arrival, or for an event outside any job. A doubt counts against hiding.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::futex::Kind;
use super::manner::Manner;
use crate::model::state::{State, Times};
use crate::model::{Context, FrameId, ProcessId, Replay, StackId, ThreadId};

/// What the sleeps at one stack were for. One doubt outweighs all the rest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    #[default]
    Unknown,
    /// A signal, a new connection, or the end of a child or a thread.
    Arrival,
    Event,
    Doubtful,
    Lock,
}

impl Purpose {
    pub(super) fn of(manner: Manner, context: &Context, replay: &Replay) -> Self {
        match manner {
            Manner::Futex(wait) if wait.kind.is_lock() => Self::Lock,
            Manner::Futex(wait) if wait.kind == Kind::PythonLock => Self::Doubtful,
            Manner::Futex(wait) if wait.kind == Kind::Join => Self::Arrival,
            Manner::Futex(_) => Self::Event,
            Manner::Arrival => Self::Arrival,
            Manner::Poll => match context.awaited.map(|set| replay.thing(set)) {
                Some(set) if set.carries_data => Self::Doubtful,
                Some(set) if set.listens => Self::Arrival,
                Some(_) => Self::Event,
                None => Self::Unknown,
            },
            Manner::Timer | Manner::Other | Manner::Unknown => Self::Doubtful,
        }
    }
}

/// Threads are alike if they have the same name up to any digit, the same first function and
/// the same parent process.
type Kin<'a> = (&'a str, Option<FrameId>, Option<ProcessId>);

/// A thread's time at one stack.
pub(super) struct Place<'a> {
    pub(super) thread: ThreadId,
    pub(super) stack: StackId,
    pub(super) purpose: Purpose,
    pub(super) times: &'a Times,
}

/// For each, whether the thread waits for work when it sleeps there.
pub(super) fn judge(places: &[Place], replay: &Replay) -> Vec<bool> {
    // Nearly all of a machine is asleep, and that would bury the rest.
    if replay.shows_a_machine() {
        return places
            .iter()
            .map(|it| it.times[State::Sleep] > 0 && it.purpose != Purpose::Lock)
            .collect();
    }
    let mut shapes = Shapes::new(replay);
    let mut waits = shallowest_waits(places, &mut shapes);
    show_rival_waits(places, &mut waits);
    let is_settled = |(wait, place): (&Option<(Kin, Shape)>, &Place)| {
        wait.is_none_or(|(_, shape)| place.purpose == Purpose::Arrival || shape.call.is_none())
    };
    // Only this needs the stacks at which threads run, and they are by far the most.
    if !waits.iter().zip(places).all(is_settled) {
        let work = Work::of(places, &waits, &mut shapes);
        for (wait, place) in waits.iter_mut().zip(places) {
            wait.take_if(|(kin, shape)| {
                place.purpose == Purpose::Event && !work.is_apart(place.stack, *kin, shape, replay)
            });
        }
    }
    waits.iter().map(Option::is_some).collect()
}

/// Those sleeps for an arrival or an event that are about the shallowest of their kin.
fn shallowest_waits<'a>(
    places: &[Place],
    shapes: &mut Shapes<'a>,
) -> Vec<Option<(Kin<'a>, Shape)>> {
    let asleep = |place: &Place| (place.times[State::Sleep] > 0).then(|| shapes.of(place))?;
    let mut sleeps = Vec::from_iter(places.iter().map(asleep));
    let mut times = FxHashMap::<Kin, BTreeMap<usize, u64>>::default();
    for (sleep, place) in sleeps.iter().zip(places) {
        if let &Some((kin, Shape { depth, .. })) = sleep {
            *times.entry(kin).or_default().entry(depth).or_default() += place.times[State::Sleep];
        }
    }
    let shallowest = FxHashMap::from_iter(times.iter().map(|(kin, it)| (kin, shallowest(it))));
    for (sleep, place) in sleeps.iter_mut().zip(places) {
        sleep.take_if(|(kin, shape)| {
            let is_for_room = place.purpose == Purpose::Event && shape.hands_on;
            let may_be_idle = matches!(place.purpose, Purpose::Arrival | Purpose::Event);
            !may_be_idle || is_for_room || !is_near(shape.depth, shallowest[&*kin])
        });
    }
    sleeps
}

/// If a thread's first function waits for events at several lines, any of them may be in a job.
fn show_rival_waits(places: &[Place], waits: &mut [Option<(Kin, Shape)>]) {
    let own_line = |shape: &Shape, place: &Place| {
        let is_own = place.purpose == Purpose::Event && shape.call.is_none();
        shape.line.filter(|_| is_own)
    };
    let mut lines = FxHashMap::<Kin, FxHashSet<FrameId>>::default();
    for (wait, place) in waits.iter().zip(places) {
        if let Some((kin, shape)) = wait {
            lines
                .entry(*kin)
                .or_default()
                .extend(own_line(shape, place));
        }
    }
    for (wait, place) in waits.iter_mut().zip(places) {
        wait.take_if(|(kin, shape)| own_line(shape, place).is_some() && lines[&*kin].len() > 1);
    }
}

/// A sample that falls into a thread's start or end by chance must not decide for all its time.
fn shallowest(times: &BTreeMap<usize, u64>) -> usize {
    const MOMENT: u64 = 100_000_000;
    let least = MOMENT.min(times.values().sum::<u64>() / 50);
    let mut so_far = 0;
    let found = times.iter().find(|&(_, ns)| {
        so_far += ns;
        so_far >= least
    });
    found.map_or(0, |(&depth, _)| depth)
}

/// One loop may have two ways to wait, a frame or two apart.
fn is_near(depth: usize, shallowest: usize) -> bool {
    depth <= shallowest + shallowest / 5
}

/// The program's frames in a stack.
#[derive(Clone, Copy, Default)]
struct Shape {
    depth: usize,
    /// The outermost function.
    first: Option<FrameId>,
    /// The outermost that is no dependency's, and the one that it has called.
    caller: Option<FrameId>,
    call: Option<FrameId>,
    /// Where in `caller` it is.
    line: Option<FrameId>,
    in_main_crate: bool,
    /// Whether it may wait for room in a full queue.
    hands_on: bool,
    /// Whether it has reached Rust's start-up code, which a `main` of the compiler's calls.
    is_past_main: bool,
    /// Whether any frame is of generated code, and the native one that entered that.
    is_generated: bool,
    runtime: Option<FrameId>,
}

struct Shapes<'a> {
    replay: &'a Replay,
    /// `None` for a stack that is not whole.
    known: FxHashMap<StackId, Option<Shape>>,
    /// The shape of a single frame.
    frames: Vec<Option<Shape>>,
}

impl<'a> Shapes<'a> {
    fn new(replay: &'a Replay) -> Self {
        Self {
            replay,
            known: FxHashMap::default(),
            frames: Vec::from_iter(replay.stacks.frames.ids().map(|_| None)),
        }
    }

    fn of(&mut self, place: &Place) -> Option<(Kin<'a>, Shape)> {
        let (replay, stack) = (self.replay, place.stack);
        let find = || {
            let frames = replay.stacks.ids(stack).map(|id| {
                *self.frames[id.index()].get_or_insert_with(|| Shape::of_frame(id, replay))
            });
            (replay.is_whole(stack)).then(|| frames.fold(Shape::default(), Shape::called_by))
        };
        let shape = (*self.known.entry(stack).or_insert_with(find))?;
        let thread = &replay.tasks[place.thread];
        let name = thread.name.split(|c: char| c.is_ascii_digit()).next();
        let parent = replay.tasks[thread.process].parent;
        Some(((name.unwrap_or_default(), shape.first, parent), shape))
    }
}

impl Shape {
    fn of_frame(id: FrameId, replay: &Replay) -> Self {
        let frames = &replay.stacks.frames;
        let frame = &frames[id];
        let function = frame.role.is_the_programs().then(|| frames.function(id));
        let caller = function.filter(|_| !frame.is_in_a_dependency());
        Self {
            depth: function.is_some().into(),
            first: function,
            caller,
            line: caller.and(Some(id)),
            in_main_crate: frame.is_in_main_crate(),
            hands_on: !frame.kernel && frame.hands_on(),
            is_past_main: frame.name.starts_with("std::rt::lang_start"),
            is_generated: frame.is_generated(),
            ..Self::default()
        }
    }

    fn called_by(self, frame: Self) -> Self {
        let caller = frame.caller.filter(|_| !self.is_past_main);
        Self {
            depth: self.depth + frame.depth,
            first: frame.first.or(self.first),
            caller: caller.or(self.caller),
            call: caller.map_or(self.call, |_| self.caller),
            line: caller.and(frame.line).or(self.line),
            in_main_crate: self.in_main_crate || frame.in_main_crate,
            hands_on: self.hands_on || frame.hands_on,
            is_past_main: self.is_past_main || frame.is_past_main,
            is_generated: self.is_generated || frame.is_generated,
            runtime: match frame.is_generated {
                true => None,
                false => self.runtime.or(frame.first.filter(|_| self.is_generated)),
            },
        }
    }
}

/// What threads do when they are not in one of the shallowest waits.
#[derive(Default)]
struct Work<'a> {
    /// By the function that their first has called.
    by_call: FxHashMap<(Kin<'a>, FrameId), u64>,
    total: FxHashMap<Kin<'a>, u64>,
    in_main_crate: FxHashSet<Kin<'a>>,
    /// The binaries that run generated code.
    runtimes: FxHashSet<&'a str>,
}

impl<'a> Work<'a> {
    fn of(places: &[Place], waits: &[Option<(Kin, Shape)>], shapes: &mut Shapes<'a>) -> Self {
        let (mut work, frames) = (Self::default(), &shapes.replay.stacks.frames);
        for (place, wait) in places.iter().zip(waits) {
            let Some((kin, shape)) = shapes.of(place) else {
                continue;
            };
            // A wait for a CPU is mostly at the stack of the sleep before it.
            let waited = wait.map_or(0, |_| place.times[State::Sleep]);
            let ns = place.times.total() - place.times[State::Runnable] - waited;
            if let Some(call) = shape.call {
                *work.by_call.entry((kin, call)).or_default() += ns;
                *work.total.entry(kin).or_default() += ns;
            }
            (work.in_main_crate).extend(shape.in_main_crate.then_some(kin));
            (work.runtimes).extend(shape.runtime.and_then(|id| frames[id].binary.as_deref()));
        }
        work
    }

    /// Whether a wait is known to be outside any job. In a pool that is never idle, the job's
    /// own wait is the shallowest, and all else that is seen lies in the same call as that.
    fn is_apart(&self, stack: StackId, kin: Kin<'a>, wait: &Shape, replay: &Replay) -> bool {
        let Some(call) = wait.call else {
            return true;
        };
        let mut binaries = (replay.stacks.innermost_first(stack)).flat_map(|it| &it.binary);
        let is_a_runtime_s = !wait.is_generated && binaries.any(|it| self.runtimes.contains(&**it));
        let is_a_crate_s = !wait.in_main_crate && self.in_main_crate.contains(&kin);
        let inside = self.by_call[&(kin, call)];
        let beside = self.total[&kin] - inside;
        is_a_runtime_s || is_a_crate_s || beside > inside.max(replay.period())
    }
}

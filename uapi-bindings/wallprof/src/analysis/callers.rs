//! Finds the frame of a stack that its programmer would recognise, and what that one called.

use crate::model::{Frame, Role};

/// How many frames name a call site.
const SITE_DEPTH: usize = 3;

/// One thread's frames, innermost first.
#[derive(Clone)]
pub(crate) struct Site<'a> {
    frames: Vec<&'a Frame>,
    /// Where the program's own function is among them, and the call that it makes.
    pub(crate) own: usize,
    pub(crate) called: Option<usize>,
}

impl<'a> Site<'a> {
    /// `None` if there are no frames.
    pub(crate) fn of(frames: Vec<&'a Frame>) -> Option<Self> {
        let rank = |frame: &Frame| (frame.role, frame.is_in_the_scheduler());
        let own = (0..frames.len()).min_by_key(|&at| rank(frames[at]))?;
        let called = called(&frames, own);
        Some(Self {
            frames,
            own,
            called,
        })
    }

    pub(crate) fn function(&self) -> &'a Frame {
        self.frames[self.own]
    }

    /// The function of the runtime, or the nameless one, that the program called.
    pub(crate) fn call(&self) -> Option<&'a Frame> {
        Some(self.frames[self.called?])
    }

    /// Outward from the function, without the runtime's frames and the nameless ones between.
    pub(crate) fn callers(&self) -> impl Iterator<Item = &'a Frame> {
        self.outer().filter(|frame| !frame.is_nameless())
    }

    fn outer(&self) -> impl Iterator<Item = &'a Frame> {
        let role = self.function().role;
        let outer = self.frames[self.own + 1..].iter().copied();
        outer.filter(move |frame| frame.role == role)
    }

    /// Such as `append (log.c:56) <- handle (log.c:66) <- serve (log.c:73)`.
    pub(crate) fn with_lines(&self) -> String {
        let frames = [self.function()].into_iter().chain(self.outer());
        Vec::from_iter(frames.take(SITE_DEPTH).map(located)).join(" <- ")
    }

    /// Such as `poll <- query (db.c:32)`.
    pub(crate) fn with_call(&self) -> String {
        let call = self.call().map(|call| format!("{call} <- "));
        call.unwrap_or_default() + &located(self.function())
    }

    /// The same, and then all its callers.
    pub(crate) fn whole(&self) -> String {
        let callers = self.callers().map(|frame| format!(" <- {frame}"));
        self.with_call() + &String::from_iter(callers)
    }
}

fn called(frames: &[&Frame], own: usize) -> Option<usize> {
    let user = frames.iter().take_while(|it| it.kernel).count().min(own);
    let outermost = |end: usize, is_it: &dyn Fn(&Frame) -> bool| {
        (user..end).rfind(|&at| is_it(frames[at]) && !frames[at].inlined)
    };
    let runtime_end = (user..own).find(|&at| frames[at].role.is_the_programs());
    let runtime_end = runtime_end.unwrap_or(own);
    // An interpreter's own functions say nothing about the script that it runs.
    let is_interpreter =
        || frames[own].role.is_script() && frames[user].binary == frames[own - 1].binary;
    outermost(own, &|frame| frame.role == Role::ScriptLibrary)
        .or_else(|| outermost(runtime_end, &|frame| !frame.is_nameless()))
        .or_else(|| outermost(runtime_end, &|_| true))
        .or_else(|| (runtime_end < own && !is_interpreter()).then_some(runtime_end))
}

/// `name (file:line)`, with no directories.
pub(crate) fn located(frame: &Frame) -> String {
    let source = frame.source();
    match source.as_deref().and_then(|path| path.rsplit('/').next()) {
        Some(source) => format!("{frame} ({source})"),
        None => frame.to_string(),
    }
}

/// The frames of the innermost calls, with all that was inlined into them. The layers through
/// which glibc 2.41 makes every blocking call do not count.
pub(super) fn innermost_calls<'a>(
    user: &[&'a Frame],
    count: usize,
) -> impl Iterator<Item = &'a Frame> {
    let calls = user.split_inclusive(|frame| !frame.inlined);
    let is_layer = |call: &&[&Frame]| call[call.len() - 1].name.contains("syscall_cancel");
    calls.skip_while(is_layer).take(count).flatten().copied()
}

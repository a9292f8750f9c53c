//! Tells how a sleeping thread waits, from the system call that it is in.

use rustc_hash::FxHashMap;

use super::callers::innermost_calls;
use super::futex::{self, Kind, Waiter};
use crate::arch::Syscall;
use crate::model::state::State;
use crate::model::{Context, Frame, Sample, StackId, Stacks};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Manner {
    /// It only lets time pass.
    Timer,
    /// On a futex, or for a file's lock.
    Futex(futex::Wait),
    /// For a child, a signal or a new connection.
    Arrival,
    /// For any of a set of descriptors.
    Poll,
    Other,
    /// It is not asleep, or nothing says in which call.
    Unknown,
}

impl Manner {
    /// Whether it is a wait that the end of any child would end.
    pub(super) fn takes_any_child(self, syscall: Option<Syscall>) -> bool {
        // These begin with a PID, a kind of id or a descriptor, unless they are for any child.
        let takes_any = |it: Syscall| {
            matches!(it.name, Some("pause" | "rt_sigsuspend" | "rt_sigtimedwait"))
                || it.args[0] as i32 <= 0
        };
        self == Self::Arrival && syscall.is_none_or(takes_any)
    }

    pub(super) fn futex(self) -> Option<futex::Wait> {
        match self {
            Self::Futex(wait) => Some(wait),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Sleep,
    Futex,
    Futexes,
    Flock,
    Fcntl,
    Arrival,
    /// Which argument counts the descriptors, if any does.
    Poll(Option<usize>),
    Other,
}

impl Call {
    /// By the name of the system call, or of the C library's function for it.
    fn named(name: &str) -> Self {
        match name {
            "clock_nanosleep" | "nanosleep" => Self::Sleep,
            "futex" | "futex_wait" => Self::Futex,
            "futex_waitv" => Self::Futexes,
            "flock" => Self::Flock,
            "fcntl" | "fcntl64" | "lockf" | "lockf64" => Self::Fcntl,
            "accept" | "accept4" | "pause" | "rt_sigsuspend" | "rt_sigtimedwait" | "sigsuspend"
            | "sigtimedwait" | "wait4" | "waitid" | "waitpid" => Self::Arrival,
            "epoll_pwait" | "epoll_pwait2" | "epoll_wait" => Self::Poll(None),
            "poll" | "ppoll" => Self::Poll(Some(1)),
            "pselect" | "pselect6" | "select" => Self::Poll(Some(0)),
            _ => Self::Other,
        }
    }

    /// For a sample that lacks the number: without the series that of a short wait does, and on
    /// x86-64 so do all in formats 1 and 2.
    fn in_frames(frames: &[&Frame], waiter: Waiter) -> Option<Self> {
        const WRAPPER_DEPTH: usize = 4;
        let (kernel, user) = frames.split_at(frames.iter().take_while(|it| it.kernel).count());
        let is_telling = |call: &Self| *call != Self::Other;
        if kernel.iter().any(|frame| !frame.is_nameless()) {
            let entries = kernel.iter().rev().filter_map(|frame| {
                let after_prefix = frame.name.split_once("sys_").map(|it| it.1);
                after_prefix.or(frame.name.strip_prefix("do_"))
            });
            return Some(
                entries
                    .map(Self::named)
                    .find(is_telling)
                    .unwrap_or(Self::Other),
            );
        }
        let wrappers = innermost_calls(user, WRAPPER_DEPTH)
            .filter(|frame| !frame.role.is_the_programs())
            .map(|frame| {
                frame
                    .name
                    .trim_start_matches('_')
                    .trim_start_matches("libc_")
            });
        let known = wrappers.map(Self::named).find(is_telling);
        known.or(waiter.kind.map(|_| Self::Futex))
    }
}

/// Remembers what each stack has said.
#[derive(Default)]
pub(super) struct Manners(FxHashMap<StackId, (Waiter, Option<Call>)>);

impl Manners {
    /// The sample must still have its kernel frames.
    pub(super) fn of(&mut self, sample: &Sample, context: &Context, stacks: &Stacks) -> Manner {
        if sample.state != State::Sleep {
            return Manner::Unknown;
        }
        let clues = self.0.entry(sample.stack);
        let (waiter, seen) = *clues.or_insert_with(|| clues_in(&stacks.frames_of(sample.stack)));
        classify(context.syscall, waiter, seen)
    }
}

fn clues_in(frames: &[&Frame]) -> (Waiter, Option<Call>) {
    let waiter = Waiter::of(frames);
    (waiter, Call::in_frames(frames, waiter))
}

fn classify(syscall: Option<Syscall>, waiter: Waiter, seen: Option<Call>) -> Manner {
    let call = syscall.and_then(|it| it.name).map(Call::named).or(seen);
    let on_futex = |wait: Option<futex::Wait>| match wait {
        Some(wait) if wait.kind == Kind::Sleep => Manner::Timer,
        wait => wait.map_or(Manner::Unknown, Manner::Futex),
    };
    let is_empty = |count: usize| syscall.is_some_and(|it| it.args[count] as u32 == 0);
    let locks = |it: Syscall| matches!(it.args[1] as i32, libc::F_SETLKW | libc::F_OFD_SETLKW);
    match call {
        Some(Call::Fcntl) if !syscall.is_none_or(locks) => Manner::Other,
        Some(Call::Flock | Call::Fcntl) => Manner::Futex(futex::FOR_A_FILE),
        Some(Call::Sleep) => Manner::Timer,
        Some(Call::Poll(Some(count))) if is_empty(count) => Manner::Timer,
        Some(Call::Poll(_)) => Manner::Poll,
        Some(Call::Arrival) => Manner::Arrival,
        Some(Call::Other) => Manner::Other,
        Some(Call::Futexes) => on_futex(syscall.map(futex::several)),
        Some(Call::Futex) => on_futex(syscall.and_then(|it| futex::one(it, waiter))),
        None => {
            let likely = syscall.filter(|&it| futex::has_its_flags(it, waiter));
            on_futex(likely.and_then(|it| futex::one(it, waiter)))
        }
    }
}

#[cfg(test)]
mod tests;

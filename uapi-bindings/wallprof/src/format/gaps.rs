//! The time that a recording lacks, and what to say of it.

use serde::{Deserialize, Serialize};

use super::Summary;
use crate::text::{counted, printable, seconds};

/// How many threads or programs a warning names.
const NAMED: usize = 3;

/// What a thread's samples fall short of its life, after a ring overflowed.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LostTime {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) name: String,
    pub(crate) nanoseconds: u64,
}

/// A privileged program, which the kernel stopped sampling at its `exec`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Unsampled {
    pub(crate) pid: u32,
    pub(crate) name: String,
    pub(crate) since: u64,
    pub(crate) until: u64,
    /// Whether it was gone already when the recorder looked, at `until`.
    pub(crate) ended_sooner: bool,
    pub(crate) attached_again: bool,
}

impl Summary {
    /// The warnings about the threads that are `shown`, by TID.
    pub(crate) fn gaps(&self, shown: impl Fn(u32) -> bool) -> Vec<String> {
        let lost = Vec::from_iter(self.lost_time.iter().filter(|it| shown(it.tid)));
        let unsampled = Vec::from_iter(self.unsampled.iter().filter(|it| shown(it.pid)));
        let lost = (self.overflowed > 0).then(|| self.of_lost_time(&lost));
        let unsampled = (!unsampled.is_empty()).then(|| of_unsampled(unsampled));
        lost.into_iter().chain(unsampled).collect()
    }

    fn of_lost_time(&self, lost: &[&LostTime]) -> String {
        let total = lost
            .iter()
            .map(|it| it.nanoseconds)
            .fold(0, u64::saturating_add);
        let each = |it: &&LostTime| {
            let name = printable(it.name.as_bytes());
            format!("{} s of {name} (TID {})", seconds(it.nanoseconds), it.tid)
        };
        let remedy = match self.at_lock_limit {
            true => "raise `ulimit -l` or record as root, which allows larger buffers",
            false => "record with a larger --buffer",
        };
        let counted = match lost.len() as u64 {
            0 => "the time of the threads that began or ended meanwhile is lost".into(),
            threads => format!(
                "at least {} s of {} is lost: {}",
                seconds(total),
                counted(threads, "thread"),
                list(lost, each)
            ),
        };
        format!(
            "a buffer was full for {} s, and {counted}; unless wallprof was stopped meanwhile, {remedy}",
            seconds(self.overflowed)
        )
    }
}

fn of_unsampled(mut programs: Vec<&Unsampled>) -> String {
    let length = |it: &Unsampled| it.until.saturating_sub(it.since);
    programs.sort_by_key(|it| std::cmp::Reverse((!it.ended_sooner, length(it))));
    let each = |it: &&Unsampled| {
        format!(
            "{} (pid {}) for {}{} s{}",
            printable(it.name.as_bytes()),
            it.pid,
            if it.ended_sooner { "at most " } else { "" },
            seconds(length(it)),
            if it.attached_again {
                ", until wallprof attached again"
            } else {
                ""
            },
        )
    };
    let remedy = match programs.iter().any(|it| it.attached_again) {
        true => "",
        false => "; only root can attach to such a program again",
    };
    format!(
        "the kernel stops sampling a program that is set-uid or gains privilege, and its children: {}{remedy}",
        list(&programs, each)
    )
}

fn list<T>(all: &[T], each: impl Fn(&T) -> String) -> String {
    let mut named = Vec::from_iter(all.iter().take(NAMED).map(each));
    named.extend((all.len() > NAMED).then(|| format!("and {} more", all.len() - NAMED)));
    named.join(", ")
}

pub(crate) fn loss_warning(lost: u64) -> String {
    format!(
        "the kernel dropped {} because a buffer was full, and their time is missing; \
         record with a larger --buffer, or with perf a larger -m",
        counted(lost, "record")
    )
}

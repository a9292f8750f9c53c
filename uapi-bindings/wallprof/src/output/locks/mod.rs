//! `wallprof locks`: any deadlock, and waits ranked by lock and by caller.

mod stuck;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io::Write;

use anyhow::Result;

use super::phrases::NAME_WIDTH;
use crate::analysis::callers::Site;
use crate::analysis::critical_path::NO_WAKERS;
use crate::analysis::futex::Kind;
use crate::analysis::locks::{Lock, Locks};
use crate::analysis::subjects::ranked;
use crate::model::{Replay, StackId};
use crate::text::{counted, percent, seconds};

pub(crate) fn write(mut all: Locks, top: usize, out: &mut impl Write) -> Result<()> {
    all.replay.stacks.frames.abridge(NAME_WIDTH);
    let (all, replay) = (&all, &all.replay);
    stuck::write(all, top, out)?;

    let of_kind = |wanted: fn(Kind) -> bool| {
        Vec::from_iter((all.locks.iter()).filter(|lock| lock.waited > 0 && wanted(lock.kind)))
    };
    let (locks, ownerless) = (of_kind(Kind::is_lock), of_kind(Kind::may_be_lock));
    let is_event = |kind: Kind| !kind.is_lock() && !kind.may_be_lock() && kind != Kind::Unknown;
    let mut gap = "\n";
    if !locks.is_empty() {
        write_locks("Contended locks", &locks, replay, top, out)?;
        if !replay.has_wakers() {
            writeln!(out, "Holders are not shown: {NO_WAKERS}.")?;
        }
        write_callers(&locks, replay, top, out)?;
    } else if ownerless.is_empty() && !all.stuck.has_unseen {
        writeln!(out, "{}", no_locks(replay))?;
    } else {
        gap = "";
    }
    for (title, locks) in [
        (
            "Semaphores and Python locks, which serve as locks or as events",
            ownerless,
        ),
        ("Waits for an event, not for a lock", of_kind(is_event)),
        ("Other futex waits", of_kind(|kind| kind == Kind::Unknown)),
    ] {
        if !locks.is_empty() {
            write!(out, "{}", std::mem::replace(&mut gap, "\n"))?;
            write_locks(title, &locks, replay, top, out)?;
        }
    }
    Ok(())
}

/// What is not known to be absent must not read as absent.
fn no_locks(replay: &Replay) -> &'static str {
    let frames = &replay.stacks.frames;
    let has = |name: &str| frames.ids().any(|id| frames[id].name == name);
    if frames.ids().any(|id| frames[id].is_in_go_runtime()) {
        "Go keeps its locks to itself: a goroutine that waits for one has no thread. \
         The mutex profile of runtime/pprof shows them."
    } else if has("Unsafe_Park") {
        "No thread waited for a monitor. A lock of java.util.concurrent is known only in compiled \
         code; otherwise its waits are among the events below."
    } else {
        "No thread was seen waiting for a lock of the C library's, of Rust's or of a file's. A \
         program that builds its own locks, as a database does, keeps them to itself. \
         `wallprof report` and `wallprof waits` show those waits."
    }
}

/// Such as `mutex journal_lock at 0x4040`.
fn name(lock: &Lock) -> String {
    if let (Kind::FileLock, Some(file)) = (lock.kind, &lock.symbol) {
        return format!("file lock on {file}");
    }
    let symbol = lock.symbol.as_ref().map(|symbol| format!(" {symbol}"));
    let address = match lock.address {
        Some(address) => format!(" at {address:#x}"),
        None if lock.kind == Kind::Gil => String::new(),
        None if matches!(lock.kind, Kind::Monitor | Kind::JavaLock | Kind::FileLock) => {
            ", told by its caller".into()
        }
        None => " of parking_lot, told by its caller".into(),
    };
    format!(
        "{}{}{address}",
        lock.kind.name(),
        symbol.unwrap_or_default()
    )
}

fn write_locks(
    title: &str,
    locks: &[&Lock],
    replay: &Replay,
    top: usize,
    out: &mut impl Write,
) -> Result<()> {
    let total = locks.iter().map(|lock| lock.waited).sum();
    let mut ranked = locks.to_vec();
    ranked.sort_by_key(|lock| (Reverse(lock.waited), lock.process, lock.address));
    writeln!(out, "{title} ({} of {})", top.min(locks.len()), locks.len())?;
    for lock in ranked.into_iter().take(top) {
        let pids = BTreeSet::from_iter(lock.threads.iter().map(|&id| replay.tasks[id].pid));
        let process = match Vec::from_iter(pids)[..] {
            [pid] => format!("pid {pid}"),
            ref pids => format!("{} processes", pids.len()),
        };
        writeln!(
            out,
            "{:>6.1}% {:>9} s  {}, {process}, {}",
            percent(lock.waited, total),
            seconds(lock.waited),
            name(lock),
            counted(lock.threads.len() as u64, "thread"),
        )?;
        for (caller, waited) in callers(&[lock], replay).into_iter().take(top) {
            writeln!(out, "{:>17} s    from {caller}", seconds(waited))?;
        }
        let verb = match lock.kind {
            Kind::Gil => "meanwhile",
            kind if kind.is_lock() => "held by",
            _ => "released by",
        };
        for (holder, held) in holders(lock, replay).into_iter().take(top) {
            writeln!(out, "{:>17} s    {verb} {holder}", seconds(held))?;
        }
    }
    Ok(())
}

/// One call site can wait on many locks, such as those of a hash table's buckets.
fn write_callers(locks: &[&Lock], replay: &Replay, top: usize, out: &mut impl Write) -> Result<()> {
    let callers = callers(locks, replay);
    let total = callers.iter().map(|(_, waited)| waited).sum();
    writeln!(
        out,
        "\nCallers that waited for a lock ({} of {})",
        top.min(callers.len()),
        callers.len()
    )?;
    for (caller, waited) in callers.into_iter().take(top) {
        let (share, waited) = (percent(waited, total), seconds(waited));
        writeln!(out, "{share:>6.1}% {waited:>9} s  {caller}")?;
    }
    Ok(())
}

fn callers(locks: &[&Lock], replay: &Replay) -> Vec<(String, u64)> {
    let stacks = locks.iter().flat_map(|lock| &lock.callers);
    let place = |stack| site(stack, replay).map(|site| site.with_lines());
    ranked(stacks.map(|(&stack, &ns)| (place(stack).unwrap_or_default(), ns)))
}

fn holders(lock: &Lock, replay: &Replay) -> Vec<(String, u64)> {
    ranked(lock.holders.iter().flat_map(|(&(thread, stack), times)| {
        let thread = &replay.tasks[thread].name;
        let place = site(stack, replay).map_or_else(String::new, |site| {
            let call = site.call().map(|frame| format!("{frame} <- "));
            call.unwrap_or_default() + &site.with_lines()
        });
        (times.spent())
            .map(move |(state, ns)| (format!("{thread}: {} in {place}", state.name()), ns))
    }))
}

fn site(stack: StackId, replay: &Replay) -> Option<Site<'_>> {
    Site::of(replay.stacks.frames_of(stack))
}

//! Deadlocks, and the other threads that never woke.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;

use super::name;
use crate::analysis::callers::located;
use crate::analysis::futex::Kind;
use crate::analysis::locks::Locks;
use crate::analysis::locks::stuck::{Owner, Waiter};
use crate::model::ThreadId;
use crate::text::{counted, seconds};

pub(super) fn write(all: &Locks, top: usize, out: &mut impl Write) -> Result<()> {
    for cycle in &all.stuck.cycles {
        let threads = counted(cycle.len() as u64, "thread");
        writeln!(out, "Found a deadlock of {threads}")?;
        for (waiter, before) in cycle.iter().zip(cycle.iter().cycle().skip(cycle.len() - 1)) {
            writeln!(
                out,
                "  {}, for {} s",
                thread(all, waiter.thread),
                seconds(waiter.waited)
            )?;
            let held = before.lock.map(|lock| &all.locks[lock]);
            if let Some(held) = held.filter(|lock| lock.kind != Kind::Join) {
                writeln!(out, "    holds {}", name(held))?;
            }
            write_wait(all, waiter, out)?;
        }
        writeln!(out)?;
    }

    let mut groups = BTreeMap::<_, Vec<&Waiter>>::new();
    for waiter in &all.stuck.others {
        let for_lock = waiter.lock.map(|lock| all.locks[lock].kind);
        let key = (for_lock.is_none(), for_lock, waiter.lock, waiter.stack);
        groups.entry(key).or_default().push(waiter);
    }
    if groups.is_empty() {
        return Ok(());
    }
    let shown = groups.values().take(top);
    writeln!(
        out,
        "Threads that never woke from their last wait ({} of {})",
        shown.clone().map(Vec::len).sum::<usize>(),
        all.stuck.others.len()
    )?;
    for group in shown {
        let more = match group.len() - 1 {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let (who, waited) = (thread(all, group[0].thread), seconds(group[0].waited));
        writeln!(out, "  {who}{more}, for {waited} s")?;
        write_wait(all, group[0], out)?;
    }
    Ok(writeln!(out)?)
}

fn thread(all: &Locks, id: ThreadId) -> String {
    let thread = &all.replay.tasks[id];
    format!("{} (TID {})", thread.name, thread.tid)
}

fn write_wait(all: &Locks, waiter: &Waiter, out: &mut impl Write) -> Result<()> {
    match (waiter.lock.map(|lock| &all.locks[lock]), waiter.owner) {
        (Some(lock), Owner::Thread(owner)) if lock.kind == Kind::Join => {
            writeln!(out, "    waits for {} to end", thread(all, owner))?
        }
        (Some(lock), owner) if lock.kind.is_lock() || lock.kind.may_be_lock() => {
            let owner = match owner {
                Owner::Thread(owner) => format!("held by {}", thread(all, owner)),
                Owner::Stranger(tid) => format!("held by TID {tid}, which is not recorded"),
                Owner::Gone => "whose owner has exited, or is in another PID namespace".into(),
                Owner::Nobody if lock.kind == Kind::RwLock => {
                    "held by readers, who leave no name".into()
                }
                Owner::Nobody => "which names no owner".into(),
                Owner::NotKept if lock.kind == Kind::FileLock => {
                    "whose holder `lslocks` names".into()
                }
                Owner::NotKept => "which has no owner to read".into(),
                Owner::NotRead => "whose owner was not read; `wallprof record` reads it as it \
                                   stops, if it may ptrace the thread"
                    .into(),
            };
            writeln!(out, "    wants {}, {owner}", name(lock))?
        }
        (Some(lock), _) => writeln!(out, "    waits on {}", name(lock))?,
        (None, _) => {}
    }
    let (replay, stack) = (&all.replay, waiter.stack);
    for frame in replay.stacks.innermost_first(replay.user_part(stack)) {
        writeln!(out, "        {}", located(frame))?;
    }
    Ok(())
}

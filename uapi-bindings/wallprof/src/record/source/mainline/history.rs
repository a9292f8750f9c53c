//! Turns the items, once they are in order, into records.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use perfclock::record::{RawRecord, Thread};
use perfclock::wallclock::State;
use perfclock::{Parser, Record};

use super::encode::Encoder;
use super::intake::Item;
use super::look::{Found, Look};
use super::roster::RollCall;
use super::threads::Threads;
use crate::machine::{self, cgroup};
use crate::record::kernel::KernelSymbols;
use crate::record::source::drain::Arrival;
use crate::record::source::{Delivery, Sink};

pub(super) struct History {
    pub(super) parser: Parser,
    pub(super) threads: Threads,
    pub(super) encoder: Encoder,
    pub(super) kernel: Option<Rc<KernelSymbols>>,
    pub(super) lost: u64,
    pub(super) overflows: u64,
    /// The one that is recorded.
    pub(super) cgroup: Option<PathBuf>,
}

impl History {
    pub(super) fn follow(&mut self, time: u64, arrival: Arrival<Item>, sink: Sink) -> Result<()> {
        let item = match arrival {
            Arrival::Item(item) => item,
            Arrival::Overflow(end) => {
                self.overflows += 1;
                self.threads.overflow(time..end);
                self.write_charges(time, sink)?;
                return sink(Delivery::Overflow(time..end));
            }
        };
        let mut passed_on = None;
        match item {
            Item::SideBand(_, record) => {
                match self.parser.parse(record.as_raw())? {
                    Record::Fork(task) => {
                        self.enter(task.parent, time, sink)?;
                        self.threads.fork(task.thread, time);
                    }
                    Record::Comm(comm) if comm.exec => self.threads.exec(comm.thread, time),
                    Record::Comm(comm) => self.enter(comm.thread, time, sink)?,
                    Record::Mmap(mmap) => self.enter(mmap.thread, time, sink)?,
                    Record::Exit(task) => self.threads.exit(task.thread, time),
                    Record::Lost(lost) => self.lost += lost.count,
                    _ => {}
                }
                passed_on = Some(record);
            }
            Item::Switch(thread, cpu, direction, record) => {
                self.threads.place(thread, time, cpu);
                let is_news = self.threads.switch(thread, time, direction);
                passed_on = record.filter(|_| is_news).map(|record| *record);
            }
            Item::Tick(thread, cpu, stack) => {
                self.threads.place(thread, time, cpu);
                self.threads.tick(thread, time, *stack);
            }
            Item::Parting(thread, parting) => self.threads.parting(thread, time, parting),
            Item::Waking(tid, waker) => self.threads.waking(tid, time, waker),
            Item::Look(thread, look) => self.look(thread, *look),
            Item::RollCall(call) => self.roll_call(&call, time, sink)?,
            Item::Move(id, path) => self.follow_move(id, &path, time, sink)?,
            Item::Realtime(offset) => self.encoder.realtime_offset = offset,
        }
        self.write_charges(time, sink)?;
        passed_on.map_or(Ok(()), |record| sink(Delivery::Record(record.as_raw())))
    }

    /// Takes in a thread that has been in the cgroup at `time`, unless it is known.
    fn enter(&mut self, thread: Thread, time: u64, sink: Sink) -> Result<()> {
        let Some(path) = self
            .cgroup
            .as_ref()
            .filter(|_| !self.threads.has(thread.tid))
        else {
            return Ok(());
        };
        self.threads.enter(thread, time);
        // What it has gone on to do outside is not ours to record.
        match cgroup::holds(path, thread.tid) {
            true => sink(Delivery::Entered(thread, time)),
            false => Ok(()),
        }
    }

    /// It was last known to be in the cgroup at `until`.
    fn leave(&mut self, thread: Thread, until: u64, time: u64, sink: Sink) -> Result<()> {
        self.threads.cut(thread, until);
        self.threads.forget(thread);
        self.write_charges(time, sink)?;
        sink(Delivery::Left(thread, time))
    }

    fn follow_move(&mut self, id: u32, path: &str, time: u64, sink: Sink) -> Result<()> {
        let is_inside = (self.cgroup.as_ref()).map(|own| Path::new(path).starts_with(own));
        for thread in self.threads.meant_by(id) {
            match is_inside {
                Some(false) => self.leave(thread, time, time, sink)?,
                _ => self.threads.cut(thread, time),
            }
        }
        self.write_charges(time, sink)?;
        if is_inside == Some(true) {
            // One that is gone by now has only its records to go by.
            let first = machine::thread::with_tid(id).unwrap_or(Thread { pid: id, tid: id });
            let others = (first.pid == id).then(|| machine::thread::all_of(id));
            for tid in others.into_iter().flatten().chain([id]) {
                self.enter(Thread { tid, ..first }, time, sink)?;
            }
        }
        sink(Delivery::Moved(id, path, time))
    }

    fn roll_call(&mut self, call: &RollCall, time: u64, sink: Sink) -> Result<()> {
        for thread in self.threads.absent_from(call) {
            self.leave(thread, call.previous, time, sink)?;
        }
        let new = Vec::from_iter(call.tids.iter().filter(|&&tid| !self.threads.has(tid)));
        let mut alive = (new.into_iter()).filter_map(|&tid| machine::thread::with_tid(tid));
        alive.try_for_each(|thread| self.enter(thread, time, sink))
    }

    pub(super) fn look(&mut self, thread: Thread, mut look: Look) {
        // The next roll call says so to those who have been told of the thread.
        if self.cgroup.is_some() && look.found == Found::Gone {
            return;
        }
        if let (Some(kernel), Some(stack), Some(text)) =
            (&self.kernel, &mut look.stack, &look.kernel_frames)
        {
            stack.kernel = kernel.addresses_in(text);
        }
        if let Some(cpu) = look.cpu {
            self.threads.place(thread, look.began, cpu);
        }
        (self.threads).look(thread, look.began, look.found, look.stack);
    }

    pub(super) fn write_charges(&mut self, time: u64, sink: Sink) -> Result<()> {
        for mut charge in self.threads.charges().drain(..) {
            if let (State::Dsleep, Some(kernel), Some(stack)) =
                (charge.state, &self.kernel, &charge.stack)
                && kernel.waits_for_io(&stack.kernel)
            {
                charge.state = State::Iowait;
            }
            let record = self.encoder.sample(&charge, time.max(charge.interval.end));
            sink(Delivery::Record(RawRecord::new(record)?))?;
        }
        Ok(())
    }
}

//! Follows a wait from waker to waker.

use std::ops::Range;

use anyhow::Result;

use super::leaf::{End, Leaf, RouteId, Routes};
use crate::analysis::futex::Kind;
use crate::analysis::history::{Found, Stretch, Track, Window};
use crate::model::state::State;
use crate::model::{Ending, Replay, StackId, ThreadId, Throttled};

pub(super) struct Walk<'a> {
    window: Window<'a>,
    /// By the number of the lock.
    kinds: &'a [Kind],
    pub(super) routes: Routes,
    /// Each waits for the next. Most of it still holds at the position before.
    chain: Vec<Link>,
}

struct Link {
    stretch: Stretch,
    /// The chain up to here holds down to this position.
    floor: u64,
    /// Its stack on top of those before it.
    stack: StackId,
    route: RouteId,
    /// The creator that stands in for a waker not yet born, and until when. Positions only fall.
    ancestor: Option<(ThreadId, u64)>,
    /// It has ended no wait, but has the CPU that the link before it waits for.
    is_in_the_way: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(window: Window<'a>, kinds: &'a [Kind]) -> Self {
        Self {
            window,
            kinds,
            routes: Routes::default(),
            chain: Vec::new(),
        }
    }

    /// Divides all the selected positions of a stretch among leaves, latest first.
    pub(super) fn through(
        &mut self,
        stretch: &Stretch,
        replay: &mut Replay,
        mut charge: impl FnMut(Range<u64>, Leaf),
    ) -> Result<()> {
        let Range { start, mut end } = stretch.selected;
        self.chain.clear();
        self.chain.push(Link {
            stretch: self.with_retries(stretch.clone(), u64::MAX),
            floor: start,
            stack: stretch.stack,
            route: self.routes.extend(None, stretch.thread),
            ancestor: None,
            is_in_the_way: false,
        });
        while end > start {
            let holding = self.chain.partition_point(|link| link.floor < end);
            self.chain.truncate(holding);
            let (floor, why) = self.extend(end - 1, replay)?;
            let last = self.last();
            let stack = match why.remark(replay) {
                Some(text) => replay.stacks.remark(last.stack, &text),
                None => last.stack,
            };
            let leaf = Leaf {
                thread: last.stretch.thread,
                state: last.stretch.state,
                end: why,
                subject: (last.stretch.wait.subject).filter(|_| last.stretch.state.is_blocked()),
                stack,
                route: last.route,
            };
            let floor = floor.max(last.floor);
            charge(floor..end, leaf);
            end = floor;
        }
        Ok(())
    }

    fn last(&self) -> &Link {
        &self.chain[self.chain.len() - 1]
    }

    fn kind(&self, wait: &Stretch) -> Option<Kind> {
        Some(self.kinds[wait.wait.lock? as usize])
    }

    /// Takes a wait and its repeats as one, unless the thread acted between them, at `acted`.
    fn with_retries(&self, mut wait: Stretch, acted: u64) -> Stretch {
        let for_gil = self.kind(&wait) == Some(Kind::Gil);
        wait.retried = wait.retried.filter(|&(end, _)| end < acted && !for_gil);
        let outlasted = wait.outlasted.filter(|&(end, _)| end < acted);
        if let Some(answer) = outlasted.or(wait.retried) {
            (wait.interval.end, wait.ending) = answer;
        }
        wait
    }

    /// Returns why the chain ends, and down to which position that reason holds.
    fn extend(&mut self, position: u64, replay: &mut Replay) -> Result<(u64, End)> {
        loop {
            let last = &self.last().stretch;
            let for_gil = self.kind(last) == Some(Kind::Gil);
            let waker = match last.ending {
                _ if self.last().is_in_the_way => return Ok((0, End::InTheWay)),
                _ if last.state == State::Runnable => {
                    return self.explain_queueing(position, replay);
                }
                _ if !last.state.is_blocked() => return Ok((0, End::Awake)),
                Ending::Thread(waker) => waker,
                Ending::Interrupt if last.state == State::Iowait && self.window.with_cpus => {
                    return self.explain_disk_wait(position, replay);
                }
                Ending::Timer if for_gil => return Ok((0, End::Gil)),
                Ending::Timer if last.wait.place.is_some() => return Ok((0, End::Timeout)),
                ending => return Ok((0, End::Wait(ending))),
            };
            let (floor, found) = self.find(waker, position, replay)?;
            let Some(stretch) = found else {
                // An expiry can be anywhere in its period.
                let gone = replay.tasks.exit_of(waker);
                return Ok(
                    match gone.map(|time| time.saturating_sub(replay.period())) {
                        Some(gone) if gone <= position => (floor.max(gone), End::Exiting(waker)),
                        _ => (floor, End::Unsampled(waker)),
                    },
                );
            };

            let last = self.last();
            // Those who queue for the same lock only pass it on.
            let only_queues = self.kind(&stretch).is_some_and(Kind::is_lock)
                && stretch.wait.lock == last.stretch.wait.lock
                && matches!(stretch.ending, Ending::Thread(_));
            let remark = (!only_queues).then(|| {
                let how = last.stretch.retried.map_or("", |_| ", after timeouts");
                format!("waits for {}{how}", replay.tasks[stretch.thread].name)
            });
            let link = self.next_link(stretch, floor, remark, replay);
            self.chain.push(link);
        }
    }

    /// Without a remark, it adds nothing to the stack or the route.
    fn next_link(
        &mut self,
        stretch: Stretch,
        floor: u64,
        remark: Option<String>,
        replay: &mut Replay,
    ) -> Link {
        let last = self.last();
        let (floor, mut stack, mut route) = (floor.max(last.floor), last.stack, last.route);
        if let Some(text) = remark {
            let outer = replay.stacks.remark(stack, &text);
            stack = replay.stacks.join(outer, stretch.stack);
            route = self.routes.extend(Some(route), stretch.thread);
        }
        Link {
            stretch,
            floor,
            stack,
            route,
            ancestor: None,
            is_in_the_way: false,
        }
    }

    /// Like [`Self::extend`], for a chain whose last thread waits for a CPU.
    fn explain_queueing(&mut self, position: u64, replay: &mut Replay) -> Result<(u64, End)> {
        let Stretch { cpu, wait, .. } = self.last().stretch;
        let found = match wait.throttled {
            Throttled::Yes => return Ok((0, End::Throttled)),
            _ if self.window.with_cpus => self.window.at(Track::Cpu(cpu), position)?,
            Throttled::Perhaps => return Ok((0, End::PerhapsThrottled(None))),
            Throttled::No => return Ok((0, End::Awake)),
        };
        let stretch = match (found, wait.throttled) {
            (Found::Stretch(stretch), Throttled::No) => stretch,
            (Found::Stretch(it), _) => {
                return Ok((it.positions.start, End::PerhapsThrottled(Some(it.thread))));
            }
            (Found::Nothing(floor), Throttled::No) => return Ok((floor, End::Awake)),
            (Found::Nothing(floor), _) if !replay.sees_everyone() => {
                return Ok((floor, End::PerhapsThrottled(None)));
            }
            // Nothing else keeps a thread from an idle CPU.
            (Found::Nothing(floor), _) => return Ok((floor, End::Throttled)),
        };
        let (name, floor) = (&replay.tasks[stretch.thread].name, stretch.positions.start);
        let remark = format!("waits for a CPU behind {name}");
        let mut link = self.next_link(stretch, floor, Some(remark), replay);
        link.is_in_the_way = true;
        self.chain.push(link);
        Ok((0, End::InTheWay))
    }

    /// The same for one that waits for a disk. Samples do not say which disk that is.
    fn explain_disk_wait(&mut self, position: u64, replay: &Replay) -> Result<(u64, End)> {
        let process = |thread: ThreadId| replay.tasks[thread].pid;
        let own = Vec::from_iter(self.chain.iter().map(|it| process(it.stretch.thread)));
        let is_a_stranger = |thread| !own.contains(&process(thread));
        let (floor, rival) = self.window.disk_user(position, is_a_stranger)?;
        Ok((
            floor,
            rival.map_or(End::Wait(Ending::Interrupt), End::DiskShared),
        ))
    }

    /// The waker's stretch, or its creator's if it was not yet born, and where that answer ends.
    fn find(
        &mut self,
        waker: ThreadId,
        position: u64,
        replay: &Replay,
    ) -> Result<(u64, Option<Stretch>)> {
        let Range { start, end } = self.last().stretch.interval;
        let (mut thread, mut end) = self.last().ancestor.unwrap_or((waker, end));
        let (mut floor, mut all_unborn) = (0, true);
        loop {
            let first = replay.tasks[thread].first;
            match self.window.at(Track::Thread(first), position)? {
                Found::Stretch(stretch) => {
                    let stretch = self.with_retries(stretch, end);
                    // A thread has to be woken before it can act. That also rules cycles out.
                    let fits = !stretch.state.is_blocked() || stretch.interval.end < end;
                    return Ok((floor.max(stretch.positions.start), fits.then_some(stretch)));
                }
                Found::Nothing(down_to) => floor = floor.max(down_to),
            }
            let Some((creator, born)) = replay.tasks[first].birth.filter(|it| it.1 > start) else {
                return Ok((floor, None));
            };
            let surely_born = born.saturating_add(replay.period());
            if surely_born <= position {
                return Ok((floor.max(surely_born), None));
            }
            (thread, end) = (creator, end.min(born));
            all_unborn &= position.saturating_add(replay.period()) < born;
            if all_unborn && let Some(last) = self.chain.last_mut() {
                last.ancestor = Some((thread, end));
            }
        }
    }
}

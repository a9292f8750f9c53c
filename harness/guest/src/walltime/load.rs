//! The heaviest use that can be made of perf events, and what it does to other threads.

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use perfclock::attr::{Frames, Notify, ReadFormat, RegisterSet, Source};
use perfclock::sys::bindings as abi;
use perfclock::{Attr, Builder, Event, Fields};

use super::{PingPong, SharedWord, Subject, US, become_real_time, now, sleep_until};
use crate::support::process::as_ordinary_user;

/// The most user stack that a sample can ask for.
pub(crate) const LARGEST_STACK: u16 = 65_528;

/// How many wallclock events a task can have for one CPU, and again for any CPU.
const SLOTS: usize = 16;

/// Events whose samples are as large and as frequent as can be.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    attr: Attr,
    per_thread: usize,
    group_size: usize,
}

impl Load {
    /// `per_thread` events with registers and [`LARGEST_STACK`].
    pub(crate) fn of<S: Source>(builder: Builder<S>, per_thread: usize) -> Self {
        let builder = builder
            .exclude_kernel()
            .user_registers(RegisterSet::ALL)
            .user_stack(LARGEST_STACK);
        Self {
            attr: builder.attr(),
            per_thread,
            group_size: 1,
        }
    }

    pub(crate) fn wallclock(period: u64, per_thread: usize) -> Result<Self> {
        let builder = Builder::wallclock()?.period(Duration::from_nanos(period));
        Ok(Self::of(builder, per_thread))
    }

    /// Adds every other field that takes time, the largest groups, and a wake-up for each sample.
    pub(crate) fn heaviest() -> Result<Self> {
        let builder = Builder::wallclock()?
            .wakers()
            .period(Duration::from_nanos(10 * US))
            .fields(Fields::IP | Fields::TID | Fields::TIME | Fields::CPU | Fields::RAW)
            .fields(Fields::READ | Fields::CODE_PAGE_SIZE | Fields::DATA_PAGE_SIZE)
            .read_format(ReadFormat::GROUP | ReadFormat::ID | ReadFormat::LOST)
            .callchain(Frames::User)
            .interrupt_registers(RegisterSet::ALL)
            .notify(Notify::Samples(1));
        Ok(Self {
            group_size: 4,
            ..Self::of(builder, 2 * SLOTS)
        })
    }

    /// The events for CPU 0 share one ring. Any past those follow their thread, with a ring for each.
    pub(crate) fn open(self, tids: &[i32]) -> Result<Vec<Event>> {
        let mut events = self.open_on_one_ring(tids, 0, self.per_thread.min(SLOTS))?;
        for &tid in tids {
            let rest = self.per_thread.saturating_sub(SLOTS);
            events.extend(self.open_on_one_ring(&[tid], -1, rest)?);
        }
        events.iter().try_for_each(Event::enable)?;
        Ok(events)
    }

    fn open_on_one_ring(self, tids: &[i32], cpu: i32, each: usize) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        for &tid in tids.iter().flat_map(|tid| std::iter::repeat_n(tid, each)) {
            let (output, place) = (abi::PERF_FLAG_FD_OUTPUT, events.len() % self.group_size);
            let (other, flags) = match (events.first(), place) {
                (None, _) => (None, 0),
                (first, 0) => (first, output | abi::PERF_FLAG_FD_NO_GROUP),
                _ => (events.get(events.len() - place), output),
            };
            let event = Event::open_raw(&self.attr, tid, cpu, other, flags)?;
            if events.is_empty() {
                map_overwrite_ring(&event)?;
            }
            events.push(event);
        }
        Ok(events)
    }

    /// Starts `pairs` of threads that wake each other on deep stacks, with these events on each.
    pub(crate) fn on_rallies(self, pairs: usize) -> Result<(Vec<PingPong>, Vec<Event>)> {
        let endless = |_| on_a_deep_stack(|| PingPong::hold(u64::MAX / 4));
        let mut rallies = (0..pairs).map(endless).collect::<Result<Vec<_>>>()?;
        let tids: Vec<_> = rallies.iter().flat_map(PingPong::pids).collect();
        let events = self.open(&tids)?;
        rallies.iter_mut().try_for_each(PingPong::start)?;
        Ok((rallies, events))
    }
}

/// Such a ring is never full, so every sample is written. It stays until the process exits.
pub(crate) fn map_overwrite_ring(event: &Event) -> Result<()> {
    const BYTES: NonZeroUsize = NonZeroUsize::new((256 + 4) << 10).unwrap();
    // SAFETY: this is a new mapping, and nothing refers to it.
    unsafe {
        mmap(
            None,
            BYTES,
            ProtFlags::PROT_READ,
            MapFlags::MAP_SHARED,
            event,
            0,
        )
    }?;
    Ok(())
}

/// Calls `body` below more frames and more written stack than a sample can hold.
pub(crate) fn on_a_deep_stack<T>(body: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn descend<T>(frames: usize, body: impl FnOnce() -> T) -> T {
        let filling = black_box([1_u8; 512]);
        let result = match frames {
            0 => body(),
            _ => descend(frames - 1, body),
        };
        black_box(&filling);
        result
    }
    descend(150, body)
}

/// How late a real-time thread wakes, at worst, for `length` after an ordinary user's `set_up`.
pub(crate) fn worst_wake_up<T>(length: u64, set_up: impl FnOnce() -> Result<T>) -> Result<u64> {
    let (worst, done) = (SharedWord::new()?, SharedWord::new()?);
    let mut probe = Subject::hold(|| {
        become_real_time(50)?;
        let (mut random, end) = (fastrand::Rng::with_seed(0), now() + length);
        while now() < end {
            let due = now() + random.u64(50 * US..400 * US);
            sleep_until(due);
            let late = now() - due;
            worst.set(worst.get().max(late));
        }
        done.set(1);
        Ok(())
    })?;
    as_ordinary_user(|| {
        let _load = set_up()?;
        probe.release()?;
        done.await_set()?;
        Ok(())
    })?;
    probe.wait()?;
    Ok(worst.get())
}

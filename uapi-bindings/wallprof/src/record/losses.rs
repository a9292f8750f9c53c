//! Counts the time that is lost when a ring overflows: what each thread's life has more than its samples.

use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use perfclock::record::Thread;
use perfclock::wallclock::Interval;
use perfclock::{Record, Sample};
use rustc_hash::FxHashMap;

use super::expiries::Expiries;
use crate::format::LostTime;
use crate::machine;

struct Account {
    name: Rc<str>,
    born: u64,
    /// When it was last known to live.
    seen: u64,
    sampled: u64,
}

pub(super) struct Losses {
    expiries: Expiries,
    /// No thread is sampled before this.
    pub(super) start: u64,
    /// The times whose records may be missing, in the order of their starts.
    overflows: Vec<Range<u64>>,
    /// When the last of them ended.
    pub(super) overflowed_until: u64,
    accounts: FxHashMap<Thread, Account>,
    lost: Vec<LostTime>,
}

impl Losses {
    pub(super) fn new(expiries: Expiries) -> Self {
        Self {
            expiries,
            start: 0,
            overflows: Vec::new(),
            overflowed_until: 0,
            accounts: FxHashMap::default(),
            lost: Vec::new(),
        }
    }

    pub(super) fn overflow(&mut self, times: Range<u64>) {
        self.overflowed_until = self.overflowed_until.max(times.end);
        match self.overflows.last_mut() {
            Some(last) if times.start <= last.end => last.end = self.overflowed_until,
            _ => self.overflows.push(times.start..self.overflowed_until),
        }
    }

    /// Empty accounts, for a recording that begins at `start`.
    pub(super) fn anew(&self, start: u64) -> Self {
        let mut anew = Self {
            start: self.start.max(start),
            ..Self::new(self.expiries)
        };
        let later = self.overflows.iter().filter(|it| it.end > start);
        later.for_each(|it| anew.overflow(it.start.max(start)..it.end));
        anew
    }

    /// For `--keep`, which counts each recording's losses [`Self::anew`].
    pub(super) fn forget_results(&mut self) {
        self.lost.clear();
    }

    pub(super) fn overflowed(&self) -> u64 {
        self.overflows
            .iter()
            .map(|it| it.end.saturating_sub(it.start))
            .sum()
    }

    /// When the first overflow began that was not over by `time`.
    pub(super) fn doubt_since(&self, time: u64) -> Option<u64> {
        let over = self.overflows.partition_point(|it| it.end <= time);
        Some(self.overflows.get(over)?.start)
    }

    pub(super) fn follow(&mut self, record: &Record, time: u64) {
        match record {
            Record::Comm(comm) => {
                let name = String::from_utf8_lossy(comm.name.as_bytes());
                self.account(comm.thread, time).name = name.into();
            }
            Record::Fork(task) => {
                self.accounts.remove(&task.thread);
                let name = self
                    .accounts
                    .get(&task.parent)
                    .map(|it| Rc::clone(&it.name));
                let child = self.account(task.thread, time);
                child.name = name.unwrap_or_else(|| Rc::clone(&child.name));
            }
            Record::Exit(task) => {
                if let Some(account) = self.accounts.remove(&task.thread) {
                    self.close(task.thread, &account, time);
                }
            }
            _ => {}
        }
    }

    pub(super) fn follow_sample(&mut self, sample: &Sample) {
        if let (Some(thread), Some(interval), Some(weight)) =
            (sample.thread(), sample.interval(), sample.period())
        {
            self.sampled(thread, &interval, weight);
        }
    }

    pub(super) fn sampled(&mut self, thread: Thread, interval: &Interval, weight: u64) {
        let account = self.account(thread, interval.start);
        account.sampled += weight;
        account.seen = interval.end;
    }

    fn account(&mut self, thread: Thread, born: u64) -> &mut Account {
        self.accounts.entry(thread).or_insert_with(|| {
            let born = born.max(self.start);
            Account {
                name: "[unnamed]".into(),
                born,
                seen: born,
                sampled: 0,
            }
        })
    }

    fn close(&mut self, thread: Thread, account: &Account, end: u64) {
        let life = self
            .expiries
            .weight(&self.expiries.within(account.born..end));
        if self.doubt_since(account.born).is_some() && life > account.sampled {
            self.lost.push(LostTime {
                pid: thread.pid,
                tid: thread.tid,
                name: account.name.to_string(),
                nanoseconds: life - account.sampled,
            });
        }
    }

    /// Call it while the threads are still there. The largest comes first.
    pub(super) fn finish(&mut self, end: u64) -> Vec<LostTime> {
        // What was lost as the recording stopped has no later record to tell of it.
        self.overflow(end..end + 1);
        for (thread, account) in std::mem::take(&mut self.accounts) {
            // If its exit is lost too, it lived at least until the ring was full.
            let end = match machine::thread::is_alive(thread) {
                true => end,
                false => self
                    .doubt_since(account.seen)
                    .unwrap_or(end)
                    .max(account.seen),
            };
            self.close(thread, &account, end);
        }
        self.lost
            .sort_by_key(|it| (std::cmp::Reverse(it.nanoseconds), it.tid));
        std::mem::take(&mut self.lost)
    }
}

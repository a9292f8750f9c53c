//! Reads and unpacks a recording in a thread of its own, while the analysis has the other CPU.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::{mem, thread, vec};

use anyhow::{Context, Result};

use super::view::View;
use crate::format::Reader;

/// Small enough to be still in the cache when it is read.
const BATCH_SIZE: usize = 256 << 10;
const BATCHES_AHEAD: usize = 16;

/// Where a record is in its batch, and where in the file.
type Place = (Range<usize>, u64);

struct Batch {
    bytes: Vec<u8>,
    places: Vec<Place>,
}

pub(super) struct ReadAhead {
    /// `None` is the end of the file.
    batches: Receiver<Result<Option<Batch>>>,
    spent: Sender<Vec<u8>>,
    places: vec::IntoIter<Place>,
    has_ended: bool,
}

impl ReadAhead {
    pub(super) fn start(reader: Reader<View>) -> Result<Self> {
        let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
        let (spent, spare) = mpsc::channel();
        thread::Builder::new()
            .spawn(move || read(reader, &sender, &spare))
            .context("cannot start a thread")?;
        Ok(Self {
            batches,
            spent,
            places: Vec::new().into_iter(),
            has_ended: false,
        })
    }

    /// The next record, and its place in the file. `batch` keeps its neighbours between calls.
    pub(super) fn next<'a>(&mut self, batch: &'a mut Vec<u8>) -> Result<Option<(&'a [u8], u64)>> {
        while !self.has_ended {
            if let Some((range, at)) = self.places.next() {
                return Ok(Some((&batch[range], at)));
            }
            match self
                .batches
                .recv()
                .context("the file's reader has died")??
            {
                Some(next) => {
                    let _ = self.spent.send(mem::replace(batch, next.bytes));
                    self.places = next.places.into_iter();
                }
                None => self.has_ended = true,
            }
        }
        Ok(None)
    }
}

/// Ends with the file, or when nobody takes the batches any more.
fn read(
    mut reader: Reader<View>,
    batches: &SyncSender<Result<Option<Batch>>>,
    spare: &Receiver<Vec<u8>>,
) {
    loop {
        let (mut bytes, mut places) = (spare.try_recv().unwrap_or_default(), Vec::new());
        bytes.clear();
        bytes.reserve(BATCH_SIZE + usize::from(u16::MAX));
        let end = loop {
            let start = bytes.len();
            if start >= BATCH_SIZE {
                break None;
            }
            match reader.next_record(&mut bytes) {
                Ok(Some(at)) => places.push((start..bytes.len(), at)),
                end => break Some(end.map(|_| None)),
            }
        };
        if batches.send(Ok(Some(Batch { bytes, places }))).is_err() {
            return;
        }
        if let Some(end) = end {
            let _ = batches.send(end);
            return;
        }
    }
}

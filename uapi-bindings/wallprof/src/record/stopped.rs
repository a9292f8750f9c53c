//! A recording that lacks only its summary.

use std::path::Path;

use anyhow::{Context, Result};
use perfclock::Record;
use rustc_hash::FxHashMap;

use super::destination::{Destination, cannot_create};
use super::file::{Front, Recording};
use super::notes::Notes;
use super::window::{self, View};
use crate::text::{seconds, warn};

pub(super) struct Stopped {
    recording: Recording,
    of_window: Option<OfWindow>,
}

struct OfWindow {
    destination: Destination,
    since: u64,
    older: FxHashMap<u32, (u32, u64)>,
}

impl Stopped {
    pub(super) fn whole(recording: Recording, end: u64, lost: u64, notes: &mut Notes) -> Self {
        notes.take_stock(&(0..end), lost, None);
        Self {
            recording,
            of_window: None,
        }
    }

    /// Writes the seconds that `--keep` has.
    pub(super) fn of_window(
        view: &View,
        front: &Front,
        path: &Path,
        notes: &mut Notes,
    ) -> Result<Self> {
        if view.is_cut {
            let kept = seconds(view.end.saturating_sub(view.since));
            let limit = window::MEMORY >> 20;
            warn(format_args!(
                "only the last {kept} s fit in {limit} MiB; a lower -F keeps more"
            ));
        }
        let (mut recording, destination) = front.create(path)?;
        let (mut losses, mut lost) = (notes.losses.anew(view.since), 0);
        view.replay(|raw, parser| {
            match parser.parse(raw)? {
                Record::Sample(sample) => losses.follow_sample(&sample),
                Record::Lost(gap) => lost += gap.count,
                record => losses.follow(&record, parser.origin(raw)?.time.unwrap_or(0)),
            }
            recording.add(raw.bytes())
        })
        .with_context(|| cannot_create(path))?;
        let lost = lost.max(u64::from(losses.overflowed_until != 0));
        notes.take_stock(&(view.since..view.end), lost, Some(&mut losses));
        let of_window = Some(OfWindow {
            destination,
            since: view.since,
            older: view.older_programs(),
        });
        Ok(Self {
            recording,
            of_window,
        })
    }

    pub(super) fn finish(self, notes: &mut Notes) -> Result<()> {
        let (mut summary, binaries) = notes.summary();
        let Some(window) = self.of_window else {
            return self.recording.finish(summary, &binaries, || Ok(()));
        };
        summary.arguments = notes.arguments.since(window.since, &window.older);
        // Whoever waits for the name is to find the file whole.
        (self.recording).finish(summary, &binaries, || window.destination.claim())
    }
}

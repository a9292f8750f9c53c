//! The patches for one version of Linux, and the postings in which they are mailed.

use std::ops::Range;

use anyhow::{Result, bail};

use super::patch::{self, Patch, PatchFile};
use crate::progress;

#[derive(Default)]
pub(crate) struct Series {
    /// In the order in which they apply.
    pub patches: Vec<Patch>,
    pub postings: Vec<Posting>,
    /// Says so if the series was written for another version.
    pub caveat: Option<String>,
}

/// Consecutive patches with a cover letter and a numbering of their own.
pub(crate) struct Posting {
    pub cover: Option<PatchFile>,
    /// Its part of the series' patches.
    pub range: Range<usize>,
}

impl Series {
    /// Each cover letter opens a posting. A lone one covers all files, wherever its name sorts.
    pub(super) fn parse(files: &[PatchFile]) -> Result<Self> {
        let several = files.iter().filter(|file| file.is_cover_letter()).count() > 1;
        let mut series = Self::default();
        for files in files.chunk_by(|_, next| !(several && next.is_cover_letter())) {
            let start = series.patches.len();
            series.patches.extend(read_posting(files)?);
            series.postings.push(Posting {
                cover: files.iter().find(|file| file.is_cover_letter()).cloned(),
                range: start..series.patches.len(),
            });
        }
        Ok(series)
    }

    /// The index of the posting that has the patch at `index`.
    pub(super) fn posting_of(&self, index: usize) -> usize {
        self.postings.partition_point(|p| p.range.end <= index)
    }

    /// The index of the patch that has this title.
    pub(super) fn position(&self, title: &str) -> Option<usize> {
        self.patches.iter().position(|patch| patch.title() == title)
    }
}

/// The patches of these files, in order. What a mailbox lacks must be in another of them.
fn read_posting(files: &[PatchFile]) -> Result<Vec<Patch>> {
    let chosen = files.iter().map(PatchFile::choose);
    let (patches, choices): (Vec<_>, Vec<_>) = chosen.collect::<Result<_>>()?;
    for (index, (file, choice)) in files.iter().zip(&choices).enumerate() {
        for gap in &choice.gaps {
            let others = patches[..index].iter().chain(&patches[index + 1..]);
            if let Some(missing) = gap.unfilled(others.flatten().map(|p| p.subject.as_str())) {
                bail!(
                    "{} lacks {missing}; save the whole thread, as from lore.kernel.org/all/, or \
                     to apply only some patches, put them in a directory, one to a file",
                    file.path.display()
                );
            }
        }
        if let Some(summary) = choice.summary(&file.name()) {
            progress::info_once(summary);
        }
    }
    let mut patches: Vec<_> = patches.into_iter().flatten().collect();
    patch::put_in_order(&mut patches);
    Ok(patches)
}

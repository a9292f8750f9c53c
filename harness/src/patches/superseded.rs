//! Leaving out a fix on a source that has somebody else's fix for the same bug.

use std::sync::LazyLock;

use anyhow::Result;
use regex_lite::Regex;

use super::series::Series;
use crate::{
    progress,
    text::{on_one_line, regex},
};

/// A cover letter's `[ 6.12: drop "SUBJECT" if the source has "TEXT": Why. ]`, on one line.
static NOTE: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"\[ ?[\d.]+: drop "(.+?)" if the source has "(.+?)":"#));

impl Series {
    /// Takes out the patches that the source does not need. `read` gives the text of its files.
    pub(crate) fn drop_superseded(
        &mut self,
        read: impl Fn(&str) -> Result<Option<String>>,
    ) -> Result<()> {
        while let Some(index) = self.first_superseded(&read)? {
            let name = self.patches.remove(index).name;
            progress::info_once(format!("Leaving out {name}: the source has that fix"));
            for posting in &mut self.postings {
                for bound in [&mut posting.range.start, &mut posting.range.end] {
                    *bound -= usize::from(*bound > index);
                }
            }
        }
        Ok(())
    }

    /// The index of a patch that touches a file which has the text of its note.
    pub(super) fn first_superseded(
        &self,
        read: impl Fn(&str) -> Result<Option<String>>,
    ) -> Result<Option<usize>> {
        for cover in self.postings.iter().filter_map(|p| p.cover.as_ref()) {
            for note in NOTE.captures_iter(&on_one_line(&cover.text())) {
                let Some(index) = self.position(&note[1]) else {
                    continue;
                };
                for path in &self.patches[index].paths {
                    if read(path)?.is_some_and(|text| on_one_line(&text).contains(&note[2])) {
                        return Ok(Some(index));
                    }
                }
            }
        }
        Ok(None)
    }
}

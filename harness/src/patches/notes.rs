//! The bracketed notes in which a backport says how it differs from the master, and why.

use anyhow::{Context, Result, bail, ensure};

use super::{patch::Patch, series::Series, version::Version};
use crate::text::on_one_line;

/// `[ 6.12: Why. (drift 0123abcd) ]`, from the start of a line to the matching bracket.
pub(super) struct Note {
    pub version: Version,
    /// What is between the colon and the bracket, on one line.
    text: String,
    /// As it was written.
    verbatim: String,
}

/// A commit message or a cover letter, taken apart.
pub(super) struct Message {
    /// Without the notes, and with single blank lines between its paragraphs.
    pub prose: String,
    pub notes: Vec<Note>,
}

impl Message {
    pub(super) fn of(patch: &Patch) -> Result<Self> {
        Self::parse(&patch.message).with_context(|| format!("in {}", patch.name))
    }

    fn parse(text: &str) -> Result<Self> {
        let (mut prose, mut notes) = (String::new(), Vec::new());
        let mut lines = text.lines().map(str::trim_end);
        while let Some(line) = lines.next() {
            if let Some(version) = opening(line) {
                notes.push(Note::read(version, line, &mut lines)?);
            } else if !(line.is_empty() && prose.ends_with("\n\n")) {
                prose.extend([line, "\n"]);
            }
        }
        let prose = prose.trim_matches('\n').to_owned();
        Ok(Self { prose, notes })
    }

    /// `prose` followed by this message's notes.
    pub(super) fn with_prose(&self, prose: &str) -> String {
        let notes = self.notes.iter().map(|note| note.verbatim.as_str());
        let parts: Vec<_> = [prose].into_iter().chain(notes).collect();
        // Git finds the trailers only if no blank line parts a note from them.
        let last = prose.lines().last().and_then(|line| line.split_once(": "));
        let ends_in_trailer = last.is_some_and(|(key, _)| !key.contains(' '));
        parts.join(if ends_in_trailer { "\n" } else { "\n\n" })
    }
}

fn opening(line: &str) -> Option<Version> {
    let (label, _) = line.strip_prefix('[')?.split_once(':')?;
    Version::parse(label.trim())
}

impl Note {
    fn read<'a>(
        version: Version,
        first: &str,
        rest: &mut impl Iterator<Item = &'a str>,
    ) -> Result<Self> {
        let mut verbatim = first.to_owned();
        while verbatim.matches('[').count() > verbatim.matches(']').count() {
            let line = rest.next();
            let line = line.with_context(|| format!("the note `{first}` lacks its closing `]`"))?;
            verbatim.extend(["\n", line]);
        }
        let inside = verbatim
            .split_once(':')
            .and_then(|(_, t)| t.strip_suffix(']'));
        let inside = inside.with_context(|| format!("the note `{first}` must end its line"))?;
        Ok(Self {
            version,
            text: on_one_line(inside),
            verbatim,
        })
    }

    /// The reason, and the fingerprint of the difference that it was written for.
    pub(super) fn parts(&self) -> (&str, Option<&str>) {
        let parts = self.text.strip_suffix(')');
        match parts.and_then(|text| text.rsplit_once("(drift ")) {
            Some((reason, fingerprint)) => (reason.trim(), Some(fingerprint)),
            None => (&self.text, None),
        }
    }
}

/// What a backport's cover letters leave out: `[ 6.1: without tools/, "A subject": Why. ]`.
#[derive(Default)]
pub(super) struct Omissions {
    pub titles: Vec<String>,
    pub paths: Vec<String>,
}

impl Omissions {
    pub(super) fn of(series: &Series, version: Version) -> Result<Self> {
        let mut omissions = Self::default();
        for cover in series.postings.iter().filter_map(|p| p.cover.as_ref()) {
            let place = || format!("in {}", cover.path.display());
            for note in Message::parse(&cover.text()).with_context(place)?.notes {
                omissions.add(&note, version).with_context(place)?;
            }
        }
        Ok(omissions)
    }

    fn add(&mut self, note: &Note, version: Version) -> Result<()> {
        let Some(mut rest) = note.text.strip_prefix("without ") else {
            return Ok(());
        };
        let malformed = || {
            let form = format!("[ {version}: without PATH, \"SUBJECT\": REASON ]");
            format!("`{}` is not of the form `{form}`", note.verbatim)
        };
        ensure!(note.version == version, malformed());
        loop {
            let (list, text, ends) = match rest.strip_prefix('"') {
                Some(text) => (&mut self.titles, text, ["\",", "\":"]),
                None => (&mut self.paths, rest, [",", ":"]),
            };
            // A subject may have quotes of its own, in pairs.
            let found = ends.iter().flat_map(|end| text.match_indices(end));
            let found = found.filter(|(at, _)| text[..*at].matches('"').count() % 2 == 0);
            let (length, end) = found.min().with_context(malformed)?;
            list.push(text[..length].to_owned());
            rest = text[length + end.len()..].trim_start();
            if length == 0 || rest.is_empty() {
                bail!(malformed());
            } else if end.ends_with(':') {
                return Ok(());
            }
        }
    }

    pub(super) fn has_title(&self, title: &str) -> bool {
        self.titles.iter().any(|listed| listed == title)
    }

    pub(super) fn has_path(&self, path: &str) -> bool {
        self.paths.iter().any(|listed| is_under(path, listed))
    }

    /// Whether the backport may lack this patch of the master.
    pub(super) fn excuse(&self, patch: &Patch) -> bool {
        self.has_title(patch.title()) || patch.paths.iter().all(|path| self.has_path(path))
    }
}

pub(super) fn is_under(path: &str, listed: &str) -> bool {
    std::path::Path::new(path).starts_with(listed)
}

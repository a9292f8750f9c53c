//! Patches as people save them: `git format-patch` files, plain diffs, mails and mailboxes.

use std::{
    collections::BTreeSet,
    fs,
    path::{Component, Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result, ensure};
use regex_lite::Regex;

use super::{
    mail::{self, Author, Mail},
    mailbox::{self, Choice},
    subject::{self, Tags},
};
use crate::{host::input, text::regex};

const LIMIT_MIB: u64 = 64;

/// A browser names a second download `t.mbox (1).gz`. Only gzip can be read, but a file in another
/// packing is better refused than passed over.
static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)^[^.].*\.(patch|diff|mbox|mbx|eml)(( ?\(\d+\))?\.(gz|xz|bz2|zst))?$")
});

/// A file that holds patches, not yet taken apart.
#[derive(Clone)]
pub(crate) struct PatchFile {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
}

#[derive(Clone)]
pub(crate) struct Patch {
    /// What to call it in a message: the file's name, and the subject if the file holds several.
    pub name: String,
    /// With its `[PATCH n/m]` prefix.
    pub subject: String,
    pub author: Author,
    pub message: String,
    pub diff: Vec<u8>,
    /// The whole mail, with Unix line ends.
    pub mail: Vec<u8>,
    /// The files that it changes, creates or deletes.
    pub paths: BTreeSet<String>,
}

impl PatchFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            bytes: input::read(path, LIMIT_MIB)?,
        })
    }

    /// The patch files in a directory, in the order of their names.
    pub(crate) fn read_dir(dir: &Path) -> Result<Vec<Self>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
            let path = entry?.path();
            if FILE_NAME.is_match(&name(&path)) {
                paths.push(path);
            }
        }
        paths.sort();
        let files = paths.iter().map(|path| Self::read(path));
        let mut files = files.collect::<Result<Vec<_>>>()?;
        // As `gunzip -k` leaves them.
        files.dedup_by(|packed, file| {
            packed.path.with_extension("") == file.path && packed.bytes == file.bytes
        });
        Ok(files)
    }

    pub(super) fn name(&self) -> String {
        name(&self.path)
    }

    /// With Unix line ends.
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).replace("\r\n", "\n")
    }

    pub(crate) fn is_cover_letter(&self) -> bool {
        self.name().contains("cover-letter")
    }

    pub(super) fn is_mailbox(&self) -> bool {
        mail::has_several(&self.bytes)
    }

    /// The patches that the file means to be applied.
    pub(crate) fn patches(&self) -> Result<Vec<Patch>> {
        Ok(self.choose()?.0)
    }

    /// Those patches, and how they were chosen.
    pub(super) fn choose(&self) -> Result<(Vec<Patch>, Choice)> {
        let file = self.path.display();
        let unreadable = || format!("cannot read {file} as a patch");
        let mails = mail::split(&self.bytes).with_context(unreadable)?;
        let choice = match &mails[..] {
            // To give one patch of a series is a choice, and no gap.
            [mail] => Choice {
                patches: Vec::from_iter(mail.is_patch().then_some(0)),
                ..Choice::default()
            },
            _ => mailbox::choose(&mails).with_context(|| format!("in {file}"))?,
        };
        ensure!(
            !choice.patches.is_empty()
                || mails.iter().any(Mail::is_cover_letter)
                || self.is_cover_letter(),
            "{file} holds no unified diff"
        );
        let patches = choice.patches.iter().map(|&index| {
            let mail = &mails[index];
            let name = match choice.patches.len() {
                1 => self.name(),
                _ => format!("\"{}\" in {}", mail.subject, self.name()),
            };
            Patch::new(name, mail).with_context(unreadable)
        });
        Ok((patches.collect::<Result<_>>()?, choice))
    }
}

impl Patch {
    fn new(name: String, mail: &Mail) -> Result<Self> {
        Ok(Self {
            name,
            subject: mail.subject.clone(),
            author: mail.author.clone(),
            message: mail.message.clone(),
            diff: mail.diff.clone(),
            mail: mail.whole.clone(),
            paths: touched_paths(&mail.diff_text())?,
        })
    }

    /// The subject without its bracketed prefixes, or the name if there is no subject.
    pub(crate) fn title(&self) -> &str {
        let title = subject::title(&self.subject);
        if title.is_empty() { &self.name } else { title }
    }

    /// The `n` of `[PATCH n/m]`.
    fn number(&self) -> Option<u32> {
        Some(Tags::of(&self.subject).place?.0)
    }

    /// The value of a `Name: value` line in the message.
    pub(crate) fn trailer(&self, name: &str) -> Option<&str> {
        self.message.lines().find_map(|line| {
            let (key, value) = line.split_once(':')?;
            key.eq_ignore_ascii_case(name).then(|| value.trim())
        })
    }
}

/// Mail arrives in any order, so one numbered series is sorted by its numbers.
pub(super) fn put_in_order(patches: &mut [Patch]) {
    let numbers: Option<BTreeSet<u32>> = patches.iter().map(Patch::number).collect();
    if numbers.is_some_and(|numbers| numbers.len() == patches.len()) {
        patches.sort_by_key(Patch::number);
    }
}

fn name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

fn touched_paths(diff: &str) -> Result<BTreeSet<String>> {
    mail::labels(diff)
        .into_iter()
        .filter(|&label| label != "/dev/null")
        .map(|label| {
            let (_, path) = label.split_once('/').unwrap_or_default();
            let mut parts = Path::new(path).components();
            ensure!(
                !path.is_empty() && parts.all(|part| matches!(part, Component::Normal(_))),
                "`{label}` is not a path inside the tree, such as a/kernel/fork.c"
            );
            Ok(path.to_owned())
        })
        .collect()
}

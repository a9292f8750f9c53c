//! Taking a file apart into mails. Git's own tools split it, and undo CRLF and the encodings.

use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    sync::LazyLock,
};

use anyhow::{Result, ensure};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use regex_lite::Regex;

use super::subject::{self, Tags};
use crate::{host::job, text::regex};

/// Each costs a process.
const MAX_MAILS: usize = 10_000;

/// `git format-patch` puts this date on the line that starts a mail.
const WRITTEN_BY_GIT: &[u8] = b" Mon Sep 17 00:00:00 2001";

/// lore.kernel.org starts each mail with this.
const ARCHIVED: &[u8] = b"From mboxrd@z ";

static BRACKETED: LazyLock<Regex> = LazyLock::new(|| regex(r"<([^<>]+)>"));

/// Each part is empty if the patch is a plain diff.
#[derive(Clone, PartialEq)]
pub(crate) struct Author {
    pub name: String,
    pub email: String,
    pub date: String,
}

pub(super) struct Mail {
    pub subject: String,
    pub tags: Tags,
    pub author: Author,
    pub message: String,
    pub diff: Vec<u8>,
    /// All of it, with Unix line ends.
    pub whole: Vec<u8>,
    pub envelope: Envelope,
}

/// Where a mail stands in its thread.
pub(super) struct Envelope {
    pub id: Option<String>,
    /// The ids of the mails above it, its parent's last.
    pub above: Vec<String>,
    /// Unknown in git's files, which name each commit's author instead.
    pub sender: Option<String>,
    /// Unknown without an id: the date is then a commit's.
    pub sent: Option<Timestamp>,
}

/// Whether the file seems to hold more than one mail, which costs no process to tell.
pub(super) fn has_several(bytes: &[u8]) -> bool {
    lines(bytes).skip(1).any(|line| line.starts_with(b"From "))
}

pub(super) fn split(bytes: &[u8]) -> Result<Vec<Mail>> {
    let starts = lines(bytes).filter(|line| line.starts_with(b"From "));
    ensure!(
        starts.count() <= MAX_MAILS,
        "it is over the limit of {MAX_MAILS} mails; save only the series' thread"
    );
    let Some(first) = lines(bytes.trim_ascii()).next().filter(|l| !l.is_empty()) else {
        return Ok(Vec::new());
    };
    // Git would take all of it for one mail, with the diffs of every version and reply.
    ensure!(
        first.starts_with(b"From ") || !lines(bytes).any(|line| line.starts_with(ARCHIVED)),
        "it holds a thread, but its first line does not start with `From `; save the thread again"
    );
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path();
    fs::write(dir.join("mailbox"), bytes)?;
    // Archives and mail clients put a `>` before a line that starts with `From `. Git does not.
    let escaped = first.starts_with(b"From ") && !first.ends_with(WRITTEN_BY_GIT);
    let mut mailsplit = git(dir, &["mailsplit", "-b", "-o."]);
    mailsplit.args(escaped.then_some("--mboxrd")).arg("mailbox");
    (1..=job::output(&mut mailsplit)?.trim().parse()?)
        .map(|number: u32| Mail::read(dir, &dir.join(format!("{number:04}"))))
        .collect()
}

impl Mail {
    fn read(scratch: &Path, file: &Path) -> Result<Self> {
        let whole = fs::read(file)?;
        let headers = Headers::of(&whole);
        let args = ["mailinfo", "-k", "--quoted-cr=strip", "message", "diff"];
        let decoded = match job::output(git(scratch, &args).stdin(File::open(file)?)) {
            Ok(decoded) => Headers(decoded),
            // Of a reply, only its place in the thread matters.
            Err(_) if Tags::of(headers.get("Subject")).reply => Headers::of(&whole),
            Err(error) => return Err(error),
        };
        let by_git = lines(&whole).take(1).any(|l| l.ends_with(WRITTEN_BY_GIT));
        Ok(Self {
            subject: decoded.get("Subject").to_owned(),
            tags: Tags::of(decoded.get("Subject")),
            author: Author {
                name: decoded.get("Author").to_owned(),
                email: decoded.get("Email").to_owned(),
                date: decoded.get("Date").to_owned(),
            },
            message: String::from_utf8_lossy(&fs::read(scratch.join("message"))?).into_owned(),
            diff: fs::read(scratch.join("diff"))?,
            envelope: Envelope::of(&headers, by_git),
            whole,
        })
    }

    pub(super) fn title(&self) -> &str {
        subject::title(&self.subject)
    }

    /// A patch without a number is 1 of 1.
    pub(super) fn place(&self) -> (u32, u32) {
        self.tags.place.unwrap_or((1, 1))
    }

    pub(super) fn is_cover_letter(&self) -> bool {
        !self.tags.reply && self.place().0 == 0
    }

    pub(super) fn is_patch(&self) -> bool {
        !self.tags.reply && self.place().0 > 0 && !labels(&self.diff_text()).is_empty()
    }

    pub(super) fn diff_text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.diff)
    }
}

/// The names that a diff gives its files, such as `a/kernel/fork.c` and `/dev/null`.
pub(super) fn labels(diff: &str) -> Vec<&str> {
    let lines: Vec<&str> = diff.lines().collect();
    let mut labels = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        if let Some(pair) = line.strip_prefix("diff --git ") {
            labels.extend(pair.split_whitespace());
        } else if let Some(old) = line.strip_prefix("--- ")
            && let Some(new) = lines.get(index + 1).and_then(|l| l.strip_prefix("+++ "))
        {
            labels.extend(
                [old, new]
                    .iter()
                    .filter_map(|l| l.split_whitespace().next()),
            );
        }
    }
    labels
}

impl Envelope {
    fn of(headers: &Headers, by_git: bool) -> Self {
        let bracketed = |name| {
            let found = BRACKETED.captures_iter(headers.get(name));
            found.map(|inside| inside[1].to_owned())
        };
        let id = bracketed("Message-ID").next();
        let sender = bracketed("From").last();
        let sender = sender.as_deref().unwrap_or(headers.get("From"));
        let dates = DateTimeParser::new().relaxed_weekday(true);
        let sent = dates.parse_timestamp(headers.get("Date")).ok();
        Self {
            above: bracketed("References")
                .chain(bracketed("In-Reply-To").take(1))
                .collect(),
            sender: (!by_git).then(|| sender.to_lowercase()),
            sent: sent.filter(|_| id.is_some()),
            id,
        }
    }
}

/// One to a line.
struct Headers(String);

impl Headers {
    fn of(mail: &[u8]) -> Self {
        let head: Vec<_> = lines(mail).take_while(|line| !line.is_empty()).collect();
        let head = String::from_utf8_lossy(&head.join(&b'\n')).into_owned();
        Self(head.replace("\n ", " ").replace("\n\t", " "))
    }

    fn get(&self, name: &str) -> &str {
        let mut headers = self.0.lines().filter_map(|line| line.split_once(':'));
        let found = headers.find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map_or("", |(_, value)| value.trim())
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|&byte| byte == b'\n');
    lines.map(<[u8]>::trim_ascii_end)
}

fn git(dir: &Path, args: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.current_dir(dir).args(args);
    git
}

//! Choosing the mails of a mailbox that are meant to be applied.
//!
//! Mails form threads, the patches in them form rounds, and rounds form works. The latest version
//! of each work applies.

mod round;
mod threads;
mod work;

use std::{collections::BTreeSet, fmt};

use anyhow::Result;

use self::{round::Round, threads::Threads, work::Work};
use super::{
    mail::Mail,
    subject::{Revision, Tags},
};
use crate::text::printable;

/// Part of a mailbox's key in the cache. Change it whenever the same mails would give other patches.
pub(super) const RULES: &str = "mailbox 2";

/// Missing patches to name.
const SHOWN: usize = 20;

#[derive(Default)]
pub(super) struct Choice {
    /// Indices of mails, in the order in which they apply.
    pub patches: Vec<usize>,
    pub gaps: Vec<Gap>,
    pub left_out: LeftOut,
    /// The highest among the patches.
    pub revision: Option<Revision>,
}

/// A series of which some patches are absent.
pub(super) struct Gap {
    subject: String,
    round: Round,
}

#[derive(Default, PartialEq)]
pub(super) struct LeftOut {
    superseded: usize,
    duplicates: usize,
    notices: usize,
    replies: usize,
    /// Their subjects, since to tell these from the series takes the most guessing.
    proposals: Vec<String>,
}

pub(super) fn choose(mails: &[Mail]) -> Result<Choice> {
    let threads = Threads::new(mails);
    let mut choice = Choice::default();
    let mut posted = sift(&threads, &mut choice.left_out);
    posted.sort_by_key(|&mail| mails[mail].envelope.sent);
    let mut works = Work::gather(&threads, Round::gather(&threads, &posted))?;
    works.sort_by_key(|work| work.rounds.iter().map(Round::head).min());
    for work in works {
        let round = work.latest(&threads);
        let subject = printable(&mails[round.head()].subject);
        if work.is_proposal {
            choice.left_out.proposals.push(subject);
            continue;
        }
        let taken = BTreeSet::from_iter(round.patches());
        let all = work.rounds.iter().flat_map(Round::patches);
        for old in all.filter(|mail| !taken.contains(mail)) {
            match taken.iter().any(|&new| mails[new].diff == mails[old].diff) {
                true if threads.revision(old) == round.revision => choice.left_out.duplicates += 1,
                _ => choice.left_out.superseded += 1,
            }
        }
        choice.patches.extend(round.patches());
        choice.revision = choice.revision.max(Some(round.revision));
        if !round.is_complete() {
            choice.gaps.push(Gap { subject, round });
        }
    }
    Ok(choice)
}

/// The cover letters and patches, without what is said about them.
fn sift(threads: &Threads, left_out: &mut LeftOut) -> Vec<usize> {
    let (mut posted, mut untagged) = (Vec::new(), Vec::new());
    for (index, mail) in threads.mails.iter().enumerate() {
        if threads.is_copy(index) {
            left_out.duplicates += 1;
        } else if !mail.is_patch() && !mail.is_cover_letter() {
            left_out.replies += 1;
        } else if mail.tags.patch {
            posted.push(index);
        } else {
            untagged.push(index);
        }
    }
    // A robot's notice is as good as the patch, if that is absent.
    let is_about = |a, b| threads.same_thread(a, b) || threads.same_title(a, b);
    let (notices, others): (Vec<_>, Vec<_>) =
        (untagged.iter()).partition(|&&a| posted.iter().any(|&b| is_about(a, b)));
    left_out.notices = notices.len();
    posted.extend::<Vec<usize>>(others);
    posted.sort();
    posted
}

impl Gap {
    /// Names the patches that the subjects from other files do not supply either.
    pub(super) fn unfilled<'a>(&self, subjects: impl Iterator<Item = &'a str>) -> Option<String> {
        let (round, total) = (&self.round, self.round.total);
        let supplied: BTreeSet<_> = subjects
            .map(Tags::of)
            .filter(|tags| tags.revision.unwrap_or(Revision::FIRST) == round.revision)
            .filter_map(|tags| tags.place)
            .collect();
        let mut missing = (1..=total)
            .filter(|n| !round.mails.contains_key(n) && !supplied.contains(&(*n, total)))
            .map(|number| format!("{number}/{total}"));
        let shown: Vec<_> = missing.by_ref().take(SHOWN).collect();
        let noun = match shown.len() {
            0 => return None,
            1 => "patch",
            _ => "patches",
        };
        let more = missing.next().map_or("", |_| " and more");
        let (shown, subject) = (shown.join(", "), &self.subject);
        Some(format!("{noun} {shown}{more} of \"{subject}\""))
    }
}

impl Choice {
    /// One line for the user, if anything was left out of the file `name`.
    pub(super) fn summary(&self, name: &str) -> Option<String> {
        let patches = counted(self.patches.len(), "patch", "patches")?;
        let revision = self.revision.filter(|&highest| highest > Revision::FIRST);
        let revision = revision.map_or(String::new(), |highest| format!(", up to {highest}"));
        let left_out = Some(&self.left_out).filter(|&l| *l != LeftOut::default())?;
        Some(format!(
            "Taking {patches} from {name}{revision}; leaving out {left_out}"
        ))
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = [
            counted(self.superseded, "superseded patch", "superseded patches"),
            counted(self.duplicates, "duplicate", "duplicates"),
            counted(self.notices, "notice", "notices"),
            counted(self.replies, "reply", "replies"),
        ];
        let proposals =
            (self.proposals.iter()).map(|subject| format!("the proposal \"{subject}\""));
        let parts: Vec<_> = counts.into_iter().flatten().chain(proposals).collect();
        f.write_str(&parts.join(", "))
    }
}

fn counted(count: usize, one: &str, several: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {}", if count == 1 { one } else { several }))
}

//! A work: all the versions of one series or patch.

use anyhow::{Result, bail};

use super::{round::Round, threads::Threads};
use crate::text::printable;

const REMEDY: &str = "save the patches that you mean in a directory, one to a file";

pub(super) struct Work {
    /// Oldest first. Never empty.
    pub rounds: Vec<Round>,
    /// It was offered in the discussion of another.
    pub is_proposal: bool,
}

enum Role {
    /// Of the work with this index.
    Version(usize),
    Proposal,
    Unrelated,
}

impl Work {
    pub(super) fn gather(threads: &Threads, rounds: Vec<Round>) -> Result<Vec<Self>> {
        let mut works: Vec<Self> = Vec::new();
        for round in rounds {
            match role(threads, &works, &round)? {
                Role::Version(index) => works[index].rounds.push(round),
                role => works.push(Self {
                    rounds: vec![round],
                    is_proposal: matches!(role, Role::Proposal),
                }),
            }
        }
        Ok(works)
    }

    /// The latest version, with whatever was resent on its own.
    pub(super) fn latest(&self, threads: &Threads) -> Round {
        // The count of versions starts anew when a series stops being an RFC.
        let left_rfc = !is_rfc(threads, self.last());
        let mut rounds = self.rounds.clone();
        rounds.sort_by_key(|round| (!(left_rfc && is_rfc(threads, round)), round.revision));
        let follow = |earlier, round: Round| round.amend(threads, &earlier).unwrap_or(round);
        let latest = rounds.into_iter().reduce(follow);
        latest.expect("a work has a round")
    }

    fn last(&self) -> &Round {
        self.rounds.last().expect("a work has a round")
    }
}

fn is_rfc(threads: &Threads, round: &Round) -> bool {
    threads.mails[round.head()].tags.rfc
}

fn role(threads: &Threads, works: &[Work], round: &Round) -> Result<Role> {
    let head = round.head();
    let find = |test: &dyn Fn(&Work, &Round) -> bool| {
        (works.iter()).position(|work| work.rounds.iter().any(|other| test(work, other)))
    };
    let alike = find(&|_, other| round.resembles(threads, other));
    let nearby = || find(&|work, r| !work.is_proposal && threads.same_thread(head, r.head()));
    let Some(index) = alike.or_else(nearby) else {
        return Ok(Role::Unrelated);
    };
    let (work, last) = (&works[index], works[index].last());
    let is_newer = work.rounds.iter().all(|r| r.revision < round.revision);
    let from_another = !threads.same_sender(head, last.head());
    let takes_over = is_newer && alike.is_some() && !round.revision.has_a_point();
    if from_another && !takes_over && threads.same_thread(head, last.head()) {
        return Ok(Role::Proposal);
    }
    let subjects = || [last.head(), head].map(|mail| printable(&threads.mails[mail].subject));
    let answers_a_patch = last.patches().any(|patch| threads.answers(head, patch));
    if is_newer && alike.is_none() && round.total == 1 && last.total > 1 && answers_a_patch {
        let [series, patch] = subjects();
        bail!("\"{patch}\" may replace one patch of \"{series}\", or all of them; {REMEDY}")
    }
    let leaves_rfc = is_rfc(threads, last) && !is_rfc(threads, round);
    let follows_review = (threads.parent(head)).is_some_and(|mail| threads.mails[mail].tags.reply);
    let is_version = alike.is_some()
        || is_newer
        || (leaves_rfc && (round.total > 1 || last.total == 1))
        || last.patches().next().is_none()
        || round.amend(threads, &work.latest(threads)).is_some();
    Ok(match (round.total, last.total) {
        _ if is_version => Role::Version(index),
        (1, 1) if follows_review => Role::Version(index),
        (1, 1) => Role::Unrelated,
        (1, _) => Role::Proposal,
        _ => {
            let [a, b] = subjects();
            bail!(
                "one thread has both \"{a}\" and \"{b}\", and the second is not marked as a later \
                 version; {REMEDY}"
            )
        }
    })
}

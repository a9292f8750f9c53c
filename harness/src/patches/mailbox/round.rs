//! A round: the mails that were sent together, as one version of a series or a part of one.

use std::{cmp::Reverse, collections::BTreeMap};

use super::threads::Threads;
use crate::patches::subject::Revision;

#[derive(Clone)]
pub(super) struct Round {
    pub revision: Revision,
    /// The `m` of `n/m`.
    pub total: u32,
    /// By `n`, with any cover letter at 0. Never empty.
    pub mails: BTreeMap<u32, usize>,
}

impl Round {
    /// Groups cover letters and patches, which must be oldest first, as the rounds will be.
    pub(super) fn gather(threads: &Threads, mails: &[usize]) -> Vec<Self> {
        let mut rounds: Vec<(usize, Self)> = Vec::new();
        // Cover letters go last, or one would join an earlier series that has none.
        let mut mails = Vec::from_iter(mails.iter().copied().enumerate());
        mails.sort_by_key(|&(_, mail)| threads.mails[mail].is_cover_letter());
        for (age, mail) in mails {
            let (revision, (number, total)) = (threads.revision(mail), threads.mails[mail].place());
            let open = rounds.iter_mut().filter(|(_, round)| {
                (round.revision, round.total) == (revision, total)
                    && !round.mails.contains_key(&number)
            });
            // Of those that fit alike, the next to begin, or else the last that began.
            let ranked = open.filter_map(|(began, round)| {
                let nearness = (*began > age, Reverse(began.abs_diff(age)));
                Some(((round.fit(threads, mail)?, nearness), round))
            });
            if let Some((_, round)) = ranked.max_by_key(|(rank, _)| *rank) {
                round.mails.insert(number, mail);
            } else {
                let mails = [(number, mail)].into();
                let round = Self {
                    revision,
                    total,
                    mails,
                };
                rounds.push((age, round));
            }
        }
        rounds.sort_by_key(|(age, _)| *age);
        rounds.into_iter().map(|(_, round)| round).collect()
    }

    /// How much speaks for the mail being of this round, if anything does.
    fn fit(&self, threads: &Threads, mail: usize) -> Option<u8> {
        let unthreaded = |mail: usize| threads.mails[mail].envelope.above.is_empty();
        if threads.same_thread(mail, self.head()) {
            Some(2)
        } else if threads.mails[mail].is_cover_letter() {
            self.patches().all(unthreaded).then_some(0)
        } else if threads.same_sender(mail, self.head()) {
            Some(1)
        } else {
            unthreaded(mail).then_some(0)
        }
    }

    /// The mail that stands for the round.
    pub(super) fn head(&self) -> usize {
        *self.mails.values().next().expect("a round has a mail")
    }

    pub(super) fn patches(&self) -> impl Iterator<Item = usize> {
        self.mails.range(1..).map(|(_, &mail)| mail)
    }

    pub(super) fn is_complete(&self) -> bool {
        (1..=self.total).all(|number| self.mails.contains_key(&number))
    }

    /// Whether the cover letters have one title, or half of the shorter round's patches do.
    pub(super) fn resembles(&self, threads: &Threads, other: &Self) -> bool {
        // Commits may well share a title, as `git format-patch -N` then shows.
        let is_commit = |r: &Self| r.total == 1 && threads.mails[r.head()].envelope.id.is_none();
        if is_commit(self) && is_commit(other) && self.revision == other.revision {
            return false;
        }
        let is_shared = |&a: &usize| other.patches().any(|b| threads.same_title(a, b));
        let shared = self.patches().filter(is_shared).count();
        let fewer = self.patches().count().min(other.patches().count());
        let covers = self.mails.get(&0).zip(other.mails.get(&0));
        // Git's blank cover letters all have one title.
        let covers = covers.filter(|(a, _)| !threads.mails[**a].title().starts_with("***"));
        covers.is_some_and(|(&a, &b)| threads.same_title(a, b)) || shared * 2 >= fewer.max(1)
    }

    /// `earlier` with this round's patches in their places, if they were resent on their own.
    ///
    /// A new version must answer the very patch that it replaces. Otherwise a version that merely
    /// lost a mail would be filled up with old patches.
    pub(super) fn amend(&self, threads: &Threads, earlier: &Self) -> Option<Self> {
        let only_announces = self.patches().next().is_none() && self.revision != earlier.revision;
        if only_announces || (self.total == earlier.total && self.is_complete()) {
            return None;
        }
        let mut amended = earlier.clone();
        amended.revision = self.revision;
        for (&number, &mail) in self.mails.range(1..) {
            let number = if self.total == earlier.total {
                number
            } else {
                let mut patches = earlier.mails.range(1..).filter(|_| self.total == 1);
                *patches.find(|(_, old)| threads.same_title(mail, **old))?.0
            };
            let old = amended.mails.insert(number, mail);
            let resent = self.revision == earlier.revision
                && old.is_none_or(|old| threads.same_title(mail, old));
            let answers =
                !self.mails.contains_key(&0) && old.is_some_and(|old| threads.answers(mail, old));
            (resent || answers).then_some(())?;
        }
        Some(amended)
    }
}

//! Which mail answers which.

use std::{collections::HashMap, iter};

use crate::patches::{mail::Mail, subject::Revision};

/// A mail is known by its index in the file.
pub(super) struct Threads<'a> {
    pub mails: &'a [Mail],
    by_id: HashMap<&'a str, usize>,
    /// The same for all mails of one thread, even if those that link them are absent.
    labels: Vec<usize>,
}

impl<'a> Threads<'a> {
    pub(super) fn new(mails: &'a [Mail]) -> Self {
        let (mut by_id, mut mentions) = (HashMap::new(), HashMap::new());
        let mut labels = Vec::from_iter(0..mails.len());
        for (index, Mail { envelope, .. }) in mails.iter().enumerate() {
            if let Some(id) = &envelope.id {
                by_id.entry(id.as_str()).or_insert(index);
            }
            for id in envelope.id.iter().chain(&envelope.above) {
                let (old, new) = (labels[index], labels[*mentions.entry(id).or_insert(index)]);
                if old != new {
                    let joined = labels.iter_mut().filter(|label| **label == old);
                    joined.for_each(|label| *label = new);
                }
            }
        }
        Self {
            mails,
            by_id,
            labels,
        }
    }

    /// Whether an earlier mail has the same id.
    pub(super) fn is_copy(&self, mail: usize) -> bool {
        let id = self.mails[mail].envelope.id.as_deref();
        id.is_some_and(|id| self.by_id[id] != mail)
    }

    pub(super) fn same_thread(&self, a: usize, b: usize) -> bool {
        self.labels[a] == self.labels[b]
    }

    pub(super) fn same_sender(&self, a: usize, b: usize) -> bool {
        self.mails[a].envelope.sender == self.mails[b].envelope.sender
    }

    pub(super) fn same_title(&self, a: usize, b: usize) -> bool {
        self.mails[a].title() == self.mails[b].title()
    }

    /// The nearest mail above this one that the file has.
    pub(super) fn parent(&self, mail: usize) -> Option<usize> {
        let mut above = self.mails[mail].envelope.above.iter().rev();
        above.find_map(|id| self.by_id.get(id.as_str()).copied())
    }

    /// The mail and those above it. Ids can form a loop, hence the bound.
    fn upwards(&self, mail: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(mail), |&mail| self.parent(mail)).take(self.mails.len())
    }

    /// Whether the mail is below that patch, or below another version of it.
    pub(super) fn answers(&self, mail: usize, patch: usize) -> bool {
        let place = self.mails[patch].place();
        let is_it = |above: &Mail| !above.tags.reply && above.place() == place;
        (self.upwards(mail).skip(1)).any(|above| is_it(&self.mails[above]))
    }

    /// Some senders state it only on the cover letter or the first patch.
    pub(super) fn revision(&self, mail: usize) -> Revision {
        let tags = &self.mails[mail].tags;
        let inherited = || {
            let (_, total) = tags.place.filter(|&(number, _)| number > 0)?;
            let above = self.upwards(mail).map(|above| &self.mails[above]);
            let mut series = above.take_while(|m| !m.tags.reply && m.place().1 == total);
            series.find_map(|m| m.tags.revision)
        };
        tags.revision.or_else(inherited).unwrap_or(Revision::FIRST)
    }
}

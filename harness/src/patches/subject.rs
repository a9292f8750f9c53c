//! What a mail's subject says of it, as in `[RFC PATCH v2 1/3] Title`.

use std::{fmt, sync::LazyLock};

use regex_lite::Regex;

use crate::text::regex;

/// A list may put its own tag first.
static REPLY: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)^\s*(\[[^\]]*\]\s*)*(re|aw):"));
/// The brackets, and the words with a colon among them, such as `Fwd:` and `RFC:`.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| regex(r"^(\s*(\w+:\s*)*\[[^\]]*\])+"));
/// A pair such as `6.1/6.6` names releases.
static NUMBER: LazyLock<Regex> = LazyLock::new(|| regex(r"[^\d./](\d+)(?: ?/ ?| of )(\d+)[^\d./]"));
static REVISION: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:patch|rfc)?[-_]?v(\d+)(?:\.(\d+))?$"));

/// The `v2` or `v2.1` of a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Revision(u32, u32);

impl Revision {
    pub(super) const FIRST: Self = Self(1, 0);

    /// Then it may as well name a kernel, as in a backport's `v6.12`.
    pub(super) fn has_a_point(self) -> bool {
        self.1 > 0
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(major, 0) => write!(f, "v{major}"),
            Self(major, minor) => write!(f, "v{major}.{minor}"),
        }
    }
}

pub(super) struct Tags {
    /// The `n` and `m` of `n/m`, in whichever of the brackets it is.
    pub place: Option<(u32, u32)>,
    pub revision: Option<Revision>,
    pub rfc: bool,
    /// Whether it calls itself a patch, as a robot's `[tip: perf/core]` does not.
    pub patch: bool,
    pub reply: bool,
}

impl Tags {
    pub(super) fn of(subject: &str) -> Self {
        let prefix = PREFIX.find(subject).map_or("", |found| found.as_str());
        let place = NUMBER.captures_iter(prefix).last();
        let place = place.and_then(|pair| pair[1].parse().ok().zip(pair[2].parse().ok()));
        let prefix = prefix.to_lowercase();
        let words = || prefix.split([' ', ',', ';', '[', ']']);
        let revisions = words().filter_map(|word| {
            let parts = REVISION.captures(word)?;
            let minor = parts.get(2).map_or("0", |minor| minor.as_str());
            Some(Revision(parts[1].parse().ok()?, minor.parse().ok()?))
        });
        let has = |start| words().any(|word| word.starts_with(start));
        Self {
            place,
            // Beside a `v2`, `v6.12` names a release.
            revision: revisions.min_by_key(|revision| revision.1),
            rfc: has("rfc"),
            patch: place.is_some() || ["patch", "rfc", "resend"].into_iter().any(has),
            reply: REPLY.is_match(subject),
        }
    }
}

/// The subject without its bracketed prefixes.
pub(super) fn title(subject: &str) -> &str {
    let mut title = subject.trim();
    while let Some((_, rest)) = title.strip_prefix('[').and_then(|t| t.split_once(']')) {
        title = rest.trim_start();
    }
    title
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_is_found_in_any_lists_prefix() {
        for prefix in [
            "[PATCH 2/3]",
            "[RFC][PATCH 2/3]",
            "[Intel-gfx] [RFC] [PATCH v4 02/03]",
            "[PATCH 2/3][v2]",
            "[PATCH 2/3 net-next RESEND]",
            "[PATCH 6.1/6.6 2/3]",
            "[PATCH v2,2/3]",
            "[PATCHv2 2 of 3]",
            "Fwd: [patch 2/3]",
        ] {
            let tags = Tags::of(&format!("{prefix} fix a[1/4]"));
            assert_eq!(tags.place, Some((2, 3)), "{prefix}");
        }
        for unnumbered in [
            "[PATCH] use 1/2 of it",
            "[PATCH 5.10/5.15] fix",
            "fix a[1/4]",
        ] {
            assert_eq!(Tags::of(unnumbered).place, None, "{unnumbered}");
        }
    }

    #[test]
    fn the_revision_is_a_word_of_the_prefix() {
        for (subject, expected) in [
            ("[PATCH V2] fix", Some(Revision(2, 0))),
            ("[PATCH -v2 1/3] fix", Some(Revision(2, 0))),
            ("[net-next,v2,1/3] fix", Some(Revision(2, 0))),
            ("[PATCH v6.12 v2] fix", Some(Revision(2, 0))),
            ("[PATCHv2.1] fix", Some(Revision(2, 1))),
            ("[PATCH v4l2 ipv6] fix v3", None),
        ] {
            assert_eq!(Tags::of(subject).revision, expected, "{subject}");
        }
    }
}

//! The number of a release, and whether the project's series is known to apply to it.

use std::fmt;

use anyhow::{Context, Result};

use crate::{
    patches::version::Version,
    target_table::{Packaged, TargetTable},
};

/// Such as 6.12.95, or 7.3 with a point release of 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Number(pub Version, u16);

/// How a release lies outside the range of its series, with a sentence that says so.
pub(crate) enum Outside {
    Older(String),
    Newer(String),
}

impl Number {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim_start_matches(['v', 'V']).split('.');
        let numbers: Vec<u16> = numbers.map(|n| n.parse().ok()).collect::<Option<_>>()?;
        match numbers[..] {
            [major, minor] => Some(Self(Version(major, minor), 0)),
            [major, minor, point] => Some(Self(Version(major, minor), point)),
            _ => None,
        }
    }

    pub(super) fn of(Packaged { release, .. }: &Packaged) -> Result<Self> {
        Self::parse(release).with_context(|| format!("`{release}` in targets.toml is no release"))
    }

    /// A version's sources in `targets.toml` and their names, oldest first.
    fn known(version: Version) -> Result<Vec<(Self, String)>> {
        let mut known = Vec::new();
        for (name, source) in TargetTable::load()?.sources {
            known.push((Self::of(&source)?, name));
        }
        known.retain(|(number, _)| number.0 == version);
        known.sort();
        Ok(known)
    }

    pub(crate) fn oldest_source(version: Version) -> Result<Option<String>> {
        Ok(Self::known(version)?
            .into_iter()
            .next()
            .map(|(_, name)| name))
    }

    /// A version that `targets.toml` lacks has no range.
    pub(crate) fn outside_known_range(self) -> Result<Option<Outside>> {
        let known = Self::known(self.0)?;
        let (Some(&(oldest, _)), Some(&(newest, _))) = (known.first(), known.last()) else {
            return Ok(None);
        };
        let range = match oldest == newest {
            true => oldest.to_string(),
            false => format!("{oldest} to {newest}"),
        };
        let say = |side| {
            format!("Linux {self} is {side} than what the series is known to apply to, {range}")
        };
        Ok(if self < oldest {
            Some(Outside::Older(say("older")))
        } else {
            (self > newest).then(|| Outside::Newer(say("newer")))
        })
    }
}

/// As in the name of kernel.org's tarball.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(version, 0) => version.fmt(f),
            Self(version, point) => write!(f, "{version}.{point}"),
        }
    }
}

//! Config fragments: reading them, merging them, and noticing what Kconfig dropped.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::Path,
};

use anyhow::{Result, bail};

use crate::{
    host::{input, key::Key},
    target::Fragment,
};

const LIMIT_MIB: u64 = 4;

/// Dropped options to list. A whole distribution config can lose hundreds.
const SHOWN: usize = 20;

/// Kconfig starts every `.config` with this. Tools such as syzkaller put their own comments first.
const GENERATED: &str = "# Automatically generated file; DO NOT EDIT.";

/// Ends a line of ours that only some kernels can honour.
const OPTIONAL: &str = "# if available";

/// Ends a line of ours for a device of the guest, which a whole `.config` cannot turn off.
const ESSENTIAL: &str = "# always";

#[derive(Clone, Copy, PartialEq)]
enum Author {
    Project,
    ProjectIfAvailable,
    User,
    /// Such as a collection of selftests, whose list is for all architectures and many releases.
    Tests,
    /// Much of a whole `.config` describes the compiler and the tree that it was made with.
    Kconfig,
}

#[derive(Clone)]
struct Setting {
    /// `n` stands for "is not set".
    value: String,
    /// The file and line that asked for it.
    origin: String,
    author: Author,
}

/// Options by name, without `CONFIG_`. A later fragment overrides an earlier one.
#[derive(Clone, Default)]
pub(crate) struct Config {
    settings: BTreeMap<String, Setting>,
    /// Of two members of one choice, Kconfig takes the one that it reads last.
    order: Vec<String>,
    essential: Vec<String>,
}

impl Config {
    pub(super) fn add_ours(&mut self, path: &Path) -> Result<()> {
        self.add(&read(path)?, path, Author::Project)
    }

    pub(super) fn add_users(&mut self, path: &Path) -> Result<()> {
        let text = read(path)?;
        let lines = text.split(['\n', '\r']);
        let mut preamble = lines.take_while(|line| parse_line(line).is_none());
        let whole = preamble.any(|line| line.trim() == GENERATED);
        let author = if whole { Author::Kconfig } else { Author::User };
        self.add(&text, path, author)
    }

    pub(super) fn add_wanted(&mut self, fragment: &Fragment) -> Result<()> {
        self.add(&fragment.text, fragment.origin.as_ref(), Author::Tests)
    }

    fn add(&mut self, text: &str, path: &Path, author: Author) -> Result<()> {
        for (index, line) in text.split(['\n', '\r']).enumerate() {
            let origin = format!("{}:{}", path.display(), index + 1);
            match parse_line(line) {
                // What the guest needs stays built in.
                Some((name, value))
                    if matches!(author, Author::Kconfig | Author::Tests)
                        && value == "m"
                        && self.has(&name) => {}
                Some((name, _)) if author == Author::Kconfig && self.essential.contains(&name) => {}
                Some((name, value)) if author == Author::Project && line.ends_with(ESSENTIAL) => {
                    self.essential.push(name.clone());
                    self.insert(name, value, origin, author);
                }
                Some((name, value))
                    if matches!(author, Author::Project | Author::Tests)
                        && line.ends_with(OPTIONAL) =>
                {
                    self.insert(name, value, origin, Author::ProjectIfAvailable);
                }
                Some((name, value)) => self.insert(name, value, origin, author),
                None if author == Author::Tests => {}
                None if line.trim().is_empty() || line.trim().starts_with('#') => {}
                None => bail!(
                    "{origin}: expected `CONFIG_NAME=value`, `# CONFIG_NAME is not set` \
                     or a comment, found `{:.80}`",
                    line.trim()
                ),
            }
        }
        Ok(())
    }

    /// Sets an option as a user's fragment would.
    pub(crate) fn require(&mut self, name: &str, value: &str, origin: &str) {
        self.insert(name.into(), value.into(), origin.into(), Author::User);
    }

    fn has(&self, name: &str) -> bool {
        self.settings.get(name).is_some_and(|s| s.value == "y")
    }

    fn insert(&mut self, name: String, value: String, origin: String, author: Author) {
        let setting = Setting {
            value,
            origin,
            author,
        };
        if self.settings.insert(name.clone(), setting).is_some() {
            self.order.retain(|earlier| *earlier != name);
        }
        self.order.push(name);
    }

    pub(crate) fn key(&self) -> String {
        Key::of(self.to_string()).finish()
    }

    /// The text of a `.config` with these options in place of its own.
    pub(super) fn merge_into(&self, dot_config: &str) -> String {
        let kept = dot_config
            .lines()
            .filter(|line| parse_line(line).is_some_and(|(n, _)| !self.settings.contains_key(&n)));
        kept.flat_map(|line| [line, "\n"]).collect::<String>() + &self.to_string()
    }

    /// Fails if the `.config` lacks an option that was asked for.
    ///
    /// A user's fragment may well displace options of ours, as `CONFIG_SMP=n` does. Those come
    /// back as a warning, and so does what a whole `.config` loses.
    pub(super) fn verify(&self, dot_config: &str) -> Result<Option<String>> {
        let actual: BTreeMap<_, _> = dot_config.lines().filter_map(parse_line).collect();
        let customised = (self.settings.values())
            .any(|s| !matches!(s.author, Author::Project | Author::ProjectIfAvailable));
        let (mut fatal, mut displaced, mut lost) = (Vec::new(), Vec::new(), Vec::new());
        let mut unmet = Vec::new();
        for (name, wanted) in &self.settings {
            let found = actual.get(name).map(String::as_str);
            if found.unwrap_or("n") == wanted.value {
                continue;
            }
            let outcome = match found {
                Some(value) => format!("came out as {value}"),
                None => "is unknown, or depends on an option that is off".to_owned(),
            };
            let Setting { value, origin, .. } = wanted;
            match wanted.author {
                Author::ProjectIfAvailable => {}
                Author::Tests if matches!(found, Some("y" | "m")) && value != "n" => {}
                Author::Tests => unmet.push(format!("CONFIG_{name}={value} ({origin})")),
                Author::Kconfig => lost.push(format!("CONFIG_{name}")),
                Author::Project if customised => displaced.push(format!("CONFIG_{name}={value}")),
                _ => fatal.push(format!("  CONFIG_{name}={value} ({origin}) {outcome}")),
            }
        }
        if !fatal.is_empty() {
            let count = fatal.len();
            fatal.truncate(SHOWN);
            bail!("Kconfig dropped {count} option(s):\n{}", fatal.join("\n"));
        }
        let mut warnings = Vec::new();
        if !displaced.is_empty() {
            warnings.push(format!("--config displaced {}", displaced.join(", ")));
        }
        if !unmet.is_empty() {
            let (count, shown) = (unmet.len(), unmet[..unmet.len().min(SHOWN)].join(", "));
            warnings.push(format!(
                "this kernel lacks {count} option(s) that the tests want, or what those depend on: {shown}"
            ));
        }
        if !lost.is_empty() {
            let (count, shown) = (lost.len(), lost[..lost.len().min(SHOWN)].join(", "));
            warnings.push(format!(
                "{count} option(s) of the whole .config came out otherwise here: {shown}"
            ));
        }
        Ok((!warnings.is_empty()).then(|| warnings.join("; ")))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.order
            .iter()
            .try_for_each(|name| match self.settings[name].value.as_str() {
                "n" => writeln!(f, "# CONFIG_{name} is not set"),
                value => writeln!(f, "CONFIG_{name}={value}"),
            })
    }
}

/// The names of the options that have this value.
pub(super) fn set_to(wanted: &str, dot_config: &str) -> BTreeSet<String> {
    let settings = dot_config.lines().filter_map(parse_line);
    settings
        .filter(|(_, value)| value == wanted)
        .map(|(name, _)| name)
        .collect()
}

fn read(path: &Path) -> Result<String> {
    let bytes = input::read(path, LIMIT_MIB)?;
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

fn parse_line(line: &str) -> Option<(String, String)> {
    let (name, value) = match line.trim().strip_prefix('#') {
        Some(comment) => {
            let setting = comment.split('#').next()?.to_ascii_lowercase();
            let words: Vec<_> = setting.split_whitespace().collect();
            (words.get(1..)? == ["is", "not", "set"]).then_some(())?;
            (comment.split_whitespace().next()?, "n")
        }
        None => line.split_once('=')?,
    };
    // A few symbols have small letters of their own, so only a small prefix is taken as a slip.
    let name = match name.trim().strip_prefix("CONFIG_") {
        Some(name) => name.to_owned(),
        None => name.trim().to_uppercase().strip_prefix("CONFIG_")?.into(),
    };
    let value = value.trim();
    let value = if value.starts_with('"') {
        value[..=value.rfind('"')?].to_owned()
    } else {
        match value.split('#').next()?.trim() {
            tristate @ ("Y" | "M" | "N") => tristate.to_lowercase(),
            other => other.to_owned(),
        }
    };
    let well_named = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (well_named && !name.is_empty() && !value.is_empty()).then_some((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours_then(users: &str) -> Config {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, users).unwrap();
        let mut config = Config::default();
        let ours = "CONFIG_CONSOLE=y";
        config.add(ours, "ours".as_ref(), Author::Project).unwrap();
        config.add_users(file.path()).unwrap();
        config
    }

    #[test]
    fn a_whole_config_leaves_built_in_what_the_guest_needs() {
        let config = ours_then(&format!("#\n{GENERATED}\nCONFIG_CONSOLE=m\nCONFIG_FS=m"));
        assert_eq!(config.to_string(), "CONFIG_CONSOLE=y\nCONFIG_FS=m\n");
    }

    #[test]
    fn only_a_fragment_can_turn_off_a_device_of_the_guest() {
        let (ours, off) = (
            "CONFIG_DISK=y # always\nCONFIG_SMP=y",
            "CONFIG_DISK=n\nCONFIG_SMP=n",
        );
        for (author, stays) in [(Author::Kconfig, true), (Author::User, false)] {
            let mut config = Config::default();
            config.add(ours, "ours".as_ref(), Author::Project).unwrap();
            config.add(off, "theirs".as_ref(), author).unwrap();
            assert_eq!((config.has("DISK"), config.has("SMP")), (stays, false));
        }
    }

    #[test]
    fn only_a_whole_config_may_lose_an_option() {
        let (asked, got) = ("CONFIG_GCC_VERSION=1", "CONFIG_CONSOLE=y");
        assert!(ours_then(asked).verify(got).is_err());
        let warning = ours_then(&format!("#\r\n{GENERATED}\r\n{asked}")).verify(got);
        assert!(warning.unwrap().unwrap().ends_with("CONFIG_GCC_VERSION"));
    }

    #[test]
    fn an_option_that_only_some_kernels_have_excuses_no_other() {
        let mut config = Config::default();
        let ours = "CONFIG_NEW=y # if available\nCONFIG_OLD=y";
        config.add(ours, "ours".as_ref(), Author::Project).unwrap();
        assert_eq!(config.to_string(), "CONFIG_NEW=y\nCONFIG_OLD=y\n");
        assert_eq!(config.verify("CONFIG_OLD=y").unwrap(), None);
        assert!(config.verify("CONFIG_NEW=y").is_err());
    }

    #[test]
    fn lines_are_read_as_people_type_them() {
        for (line, expected) in [
            ("CONFIG_A=y", Some(("A", "y"))),
            ("  CONFIG_A = Y  # why", Some(("A", "y"))),
            ("config_a=n", Some(("A", "n"))),
            ("CONFIG_MT76x0U=m", Some(("MT76x0U", "m"))),
            ("#CONFIG_A  is not set # why", Some(("A", "n"))),
            ("CONFIG_A=\"b # c\" # why", Some(("A", "\"b # c\""))),
            ("# CONFIG_A=y", None),
            ("# This is not set", None),
            ("#", None),
            ("CONFIG_A=", None),
            ("A=y", None),
        ] {
            let parsed = parse_line(line);
            let parsed = parsed.as_ref().map(|(n, v)| (n.as_str(), v.as_str()));
            assert_eq!(parsed, expected, "{line}");
        }
    }
}

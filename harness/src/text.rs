//! Keeps other people's text from being taken for anything but text.

use std::ffi::OsStr;

use regex_lite::Regex;

/// For a pattern that is written in the source.
pub(crate) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Words quoted so that a shell reads them back as they are.
pub(crate) fn shell_line(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    shell_words::join(
        words
            .into_iter()
            .map(|word| word.as_ref().to_string_lossy().into_owned()),
    )
}

/// Spells out control characters other than newline and tab, which would drive a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            _ if character.is_control() => shown.extend(character.escape_default()),
            // XML forbids two of these, and some readers end a line at the others.
            '\u{fffe}' | '\u{ffff}' | '\u{2028}' | '\u{2029}' => {
                shown.push(char::REPLACEMENT_CHARACTER)
            }
            _ => shown.push(character),
        }
    }
    shown
}

/// Each line of `text` after `prefix`, and ended by a newline.
pub(crate) fn prefixed(prefix: &str, text: &str) -> String {
    text.lines().flat_map(|line| [prefix, line, "\n"]).collect()
}

pub(crate) fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

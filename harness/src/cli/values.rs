//! Parsers for the values that several flags take.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// A word, its help, and what it means.
pub(super) type Choice<T> = (&'static str, &'static str, T);

pub(super) fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [Choice<T>; N],
) -> impl TypedValueParser<Value = T> {
    let words = choices.map(|(word, help, _)| PossibleValue::new(word).help(help));
    PossibleValuesParser::new(words).try_map(move |given| {
        let found = choices.iter().find(|c| c.0.eq_ignore_ascii_case(&given));
        found.map(|choice| choice.2).ok_or("no such value")
    })
}

pub(super) fn parse_size(text: &str) -> Result<u64, parse_size::Error> {
    // As in du and df, K, M and G are powers of 1024.
    parse_size::Config::new().with_binary().parse_size(text)
}

//! Bounds the memory that one test's TAP takes on the host.

use std::fmt;

pub(super) const MAX_RESULTS: usize = 100_000;
pub(super) const MAX_DEPTH: usize = 64;
/// For names and reasons. A name counts once for each result that it is part of.
const MAX_TEXT_MIB: usize = 32;
/// About what a string costs beyond its text.
const STRING_BYTES: usize = 32;
/// Only failures keep their output past this, and none past twice as much.
pub(super) const LOG_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(super) enum Limit {
    Results,
    Text,
    Depth,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its TAP has more than ")?;
        match self {
            Self::Results => write!(f, "{MAX_RESULTS} results"),
            Self::Text => write!(f, "{MAX_TEXT_MIB} MiB of names and reasons"),
            Self::Depth => write!(f, "{MAX_DEPTH} levels"),
        }?;
        f.write_str(
            ", which is the limit for one test; if it is not stuck in a loop, split it up, or \
             send its output to a file and let its status decide",
        )
    }
}

#[derive(Default)]
pub(super) struct Budget {
    pub passed: Option<Limit>,
    results: usize,
    text_bytes: usize,
    log_bytes: usize,
}

impl Budget {
    /// Returns whether there was room, as does [`Self::take_text`].
    pub(super) fn take_result(&mut self) -> bool {
        self.results += 1;
        self.require(self.results <= MAX_RESULTS, Limit::Results)
    }

    pub(super) fn take_text(&mut self, text: &str, copies: usize) -> bool {
        self.text_bytes += (text.len() + STRING_BYTES) * copies;
        self.require(self.text_bytes <= MAX_TEXT_MIB << 20, Limit::Text)
    }

    /// A talkative test is no wrong one, so this drops the log and passes no limit.
    pub(super) fn take_log(&mut self, log: &str, of_failure: bool) -> String {
        if self.log_bytes >= LOG_BYTES * if of_failure { 2 } else { 1 } {
            return String::new();
        }
        self.log_bytes += log.len();
        log.into()
    }

    pub(super) fn require(&mut self, within: bool, limit: Limit) -> bool {
        self.passed = self.passed.or((!within).then_some(limit));
        self.passed.is_none()
    }
}

//! Shows what a command prints while it runs. The verdicts still come at its end.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::tap;
use crate::{progress, text::printable};

/// The cases of a test that ends sooner would only be shown twice.
const LONG_TEST: Duration = Duration::from_secs(3);
const MAX_LINE: usize = 4096;
const MAX_HELD: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    Nothing,
    Cases,
    Everything,
}

pub(super) struct Live<'a> {
    test: &'a str,
    shown: Shown,
    started: Instant,
    /// The unfinished line of standard output, and that of standard error.
    partial: [Vec<u8>; 2],
    held: Vec<String>,
}

impl<'a> Live<'a> {
    pub(super) fn new(test: &'a str, shown: Shown) -> Self {
        Self {
            test,
            shown,
            started: Instant::now(),
            partial: Default::default(),
            held: Vec::new(),
        }
    }

    pub(super) fn feed(&mut self, bytes: &[u8], is_stderr: bool) {
        if self.shown == Shown::Nothing || self.shown == Shown::Cases && is_stderr {
            return;
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = &mut self.partial[usize::from(is_stderr)];
            line.extend(part);
            if part.ends_with(b"\n") || line.len() > MAX_LINE {
                let line = mem::take(line);
                self.take(&line);
            }
        }
    }

    fn take(&mut self, line: &[u8]) {
        let text = || printable(String::from_utf8_lossy(line).trim_end());
        if self.shown == Shown::Everything {
            progress::line(format_args!("{} | {}", self.test, text()));
        } else if self.held.len() < MAX_HELD && tap::is_a_result(line) {
            self.held.push(text());
        }
    }

    /// Call it often, also while the command is silent.
    pub(super) fn tick(&mut self) {
        if self.started.elapsed() >= LONG_TEST {
            for line in self.held.drain(..) {
                progress::info(format_args!("{} | {line}", self.test));
            }
        }
    }

    pub(super) fn finish(mut self) {
        for line in mem::take(&mut self.partial)
            .iter()
            .filter(|it| !it.is_empty())
        {
            self.take(line);
        }
    }
}

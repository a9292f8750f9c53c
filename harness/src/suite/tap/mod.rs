//! Reads TAP and KTAP as a flat list of results.
//!
//! A level is nested in another by indentation, or by `# ` as kselftest's runner does it. Its
//! results come before the line of the outer level that names them all.

mod budget;
mod level;
mod line;
#[cfg(test)]
mod tests;

use std::mem;

use budget::{Budget, Limit, MAX_DEPTH};
use level::Level;
pub(super) use line::unstamped;
use line::{Line, Point, Version};

/// The most that is kept of a line, and of the text before a result.
const KEPT_BYTES: usize = 16 << 10;
/// A YAML block that quotes more lines of TAP than this is taken for none.
const MAX_QUOTED: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Outcome {
    Pass,
    Fail(String),
    Skip(String),
    /// A failure that nothing excuses.
    BailOut(String),
    /// A failure, unless the test says that it was skipped.
    OffPlan(String),
}

#[derive(Debug)]
pub(super) struct Case {
    /// From the outermost name on. Empty if it is about the whole stream.
    pub path: Vec<String>,
    pub outcome: Outcome,
    /// What was printed since the result before.
    pub log: String,
}

#[derive(Default)]
pub(super) struct Parser {
    outermost: Level,
    deeper: Vec<Level>,
    partial: Vec<u8>,
    after_return: bool,
    log: String,
    /// The prefix of the last result, while a YAML block can still follow it.
    last_result: Option<String>,
    yaml: Option<Yaml>,
    budget: Budget,
    /// For what may be prose, of which a test can print any amount.
    prose_budget: Budget,
}

struct Yaml {
    prefix: String,
    /// Its lines that look like TAP. They count if the block never ends, as it was none.
    quoted: Vec<String>,
}

impl Outcome {
    fn is_failure(&self) -> bool {
        !matches!(self, Self::Pass | Self::Skip(_))
    }
}

impl Case {
    fn paid_for(outcome: Outcome, log: &str, budget: &mut Budget) -> Option<Self> {
        use Outcome::{BailOut, Fail, OffPlan, Pass, Skip};
        let fits = match &outcome {
            Pass => true,
            Fail(why) | Skip(why) | BailOut(why) | OffPlan(why) => budget.take_text(why, 1),
        };
        (fits && budget.take_result()).then(|| Self {
            path: Vec::new(),
            log: budget.take_log(log, outcome.is_failure()),
            outcome,
        })
    }
}

/// Whether this line, taken alone, looks like a result at some level.
pub(super) fn is_a_result(line: &[u8]) -> bool {
    let line = line::plain(line);
    let line = line.trim_start_matches([' ', '#']);
    line.starts_with("ok ") || line.starts_with("not ok")
}

/// Appends `text`, and drops the start when there is too much.
pub(super) fn keep_end(kept: &mut String, text: &str) {
    kept.push_str(text);
    if kept.len() > 2 * KEPT_BYTES {
        let start = (kept.len() - KEPT_BYTES..).find(|&index| kept.is_char_boundary(index));
        kept.drain(..start.unwrap_or(0));
    }
}

impl Parser {
    pub(super) fn feed(&mut self, bytes: &[u8]) {
        for part in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
            if self.is_flooded() {
                return;
            }
            if mem::replace(&mut self.after_return, part.ends_with(b"\r")) && part == b"\n" {
                continue;
            }
            let room = KEPT_BYTES - self.partial.len();
            self.partial
                .extend_from_slice(&part[..part.len().min(room)]);
            if self.after_return || part.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    /// Text that is evidence for the next result, and never one itself.
    pub(super) fn remark(&mut self, bytes: &[u8]) {
        keep_end(&mut self.log, &String::from_utf8_lossy(bytes));
    }

    /// Past a limit, nothing more is read, and the only result is a failure that says so.
    pub(super) fn is_flooded(&self) -> bool {
        self.budget.passed.is_some()
    }

    pub(super) fn finish(mut self) -> Vec<Case> {
        self.end_line();
        self.abandon_yaml();
        self.enter("");
        let cases = self.outermost.finish(&mut self.budget);
        self.budget.passed.map_or(cases, |limit| {
            vec![Case {
                path: Vec::new(),
                outcome: Outcome::BailOut(limit.to_string()),
                log: String::new(),
            }]
        })
    }

    fn end_line(&mut self) {
        let line = line::plain(&mem::take(&mut self.partial));
        let line = line.trim_end();
        keep_end(&mut self.log, line);
        self.log.push('\n');
        let line = unstamped(line);
        if !self.is_yaml(line) {
            self.read(line);
        }
    }

    fn is_yaml(&mut self, line: &str) -> bool {
        let (prefix, text) = line::split_prefix(line);
        if matches!(text, "" | "#") {
            return true;
        }
        if let Some(yaml) = &mut self.yaml {
            if line.starts_with(&yaml.prefix) && yaml.quoted.len() < MAX_QUOTED {
                yaml.quoted.extend(Line::read(text).map(|_| line.into()));
                self.yaml
                    .take_if(|yaml| yaml.prefix == prefix && text == "...");
                return true;
            }
            self.abandon_yaml();
        }
        let is_indented = |outer: &mut String| {
            (prefix.strip_prefix(outer.as_str())).is_some_and(|more| more.starts_with("  "))
        };
        if text == "---" && self.last_result.take_if(is_indented).is_some() {
            self.yaml = Some(Yaml {
                prefix: prefix.into(),
                quoted: Vec::new(),
            });
        }
        self.yaml.is_some()
    }

    fn abandon_yaml(&mut self) {
        for line in self.yaml.take().into_iter().flat_map(|yaml| yaml.quoted) {
            self.read(&line);
        }
    }

    fn read(&mut self, line: &str) {
        let (prefix, text) = line::split_prefix(line);
        let comment = self.is_comment(prefix);
        let line = Line::read(text);
        if !comment {
            self.last_result = matches!(line, Some(Line::Result(_))).then(|| prefix.into());
        }
        match line {
            Some(Line::Subtest(name)) => {
                if let Some(level) = (self.deeper.last_mut()).filter(|it| it.document.seen() == 0) {
                    level.name = Some(name.into());
                }
            }
            Some(Line::Program) if prefix.ends_with("# ") => self.enter(prefix).0.announced = true,
            _ if comment && self.outermost.document.version == Some(Version::Tap14) => {}
            Some(Line::Version(version)) => {
                let (level, budget, _) = self.enter(prefix);
                level.version(version, budget);
            }
            Some(Line::Plan(count, reason)) => {
                let (level, budget, _) = self.enter(prefix);
                level.plan(count, reason, budget);
            }
            Some(Line::BailOut(why)) if !comment => {
                let why = format!("it bailed out: {}", line::unescape(why));
                let (level, budget, _) = self.enter(prefix);
                level.add(Outcome::BailOut(why.trim_end().into()), budget);
            }
            Some(Line::Result(point)) => self.result(prefix, &point, comment),
            _ => {}
        }
    }

    fn is_comment(&self, prefix: &str) -> bool {
        let marks = prefix.trim_end();
        !marks.is_empty()
            && !(self.deeper.iter()).any(|it| it.announced && it.prefix.trim_end() == marks)
    }

    fn result(&mut self, prefix: &str, point: &Point, comment: bool) {
        let doubtful = point.doubtful || comment;
        let mut ended = (self.deeper.iter()).filter(|level| !prefix.starts_with(&level.prefix));
        if doubtful && ended.any(|level| comment || level.document.outlasts_prose()) {
            return;
        }
        let log = mem::take(&mut self.log);
        let (level, budget, prose_budget) = self.enter(prefix);
        if !doubtful || level.awaits_a_name() {
            return level.result(point, &log, budget);
        }
        match level.document.has_header() {
            true => level.doubtful_result(point, budget),
            false => level.doubtful_result(point, prose_budget),
        }
        self.log = log;
    }

    /// Closes the levels that `prefix` does not lie in, and opens its own if need be. Returns that
    /// with the budget, and the one for prose.
    fn enter(&mut self, prefix: &str) -> (&mut Level, &mut Budget, &mut Budget) {
        while let Some(closed) = (self.deeper).pop_if(|level| !prefix.starts_with(&level.prefix)) {
            // An outer level may have had no line yet.
            let outer = self.deeper.last().map_or("", |level| &level.prefix);
            if closed.prefix.starts_with(prefix) && prefix.len() > outer.len() {
                self.deeper.push(Level::new(prefix));
            }
            let outer = self.deeper.last_mut().unwrap_or(&mut self.outermost);
            outer.nest(closed, &mut self.budget);
        }
        if self.deeper.last().map_or("", |level| &level.prefix) != prefix {
            self.deeper.push(Level::new(prefix));
            (self.budget).require(self.deeper.len() < MAX_DEPTH, Limit::Depth);
        }
        let level = self.deeper.last_mut().unwrap_or(&mut self.outermost);
        (level, &mut self.budget, &mut self.prose_budget)
    }
}

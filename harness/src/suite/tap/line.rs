//! What one line of TAP says, whatever stands around it.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::Outcome;
use crate::text::regex;

/// The time and the caller that the kernel puts before a line on its console.
static STAMP: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\[ *(?:\d+\.|[TC])\d+\])+ "));
static PLAN: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^1\.\.(\d+)\s*(?:$|#\s*(?:(?i)skip\S*)?\s*)"));

const BAIL_OUT: &str = "Bail out!";
/// How kselftest's runner starts the name of a program.
const PROGRAM: &str = "selftests: ";
const DIRECTIVES: [&str; 7] = [
    "skip", "todo", "xfail", "xpass", "timeout", "error", "exit=",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    Ktap,
    /// Also what most selftests print, which keep to KTAP's looser rules.
    Tap13,
    Tap14,
}

pub(super) enum Line<'a> {
    Version(Version),
    /// With the reason that a plan of no results gives.
    Plan(usize, &'a str),
    Result(Point<'a>),
    BailOut(&'a str),
    Subtest(&'a str),
    /// The runner is about to print a program's output behind `# `.
    Program,
}

/// A line that starts with `ok` or `not ok`.
pub(super) struct Point<'a> {
    pub number: Option<usize>,
    /// It may as well be prose, as in "ok then".
    pub doubtful: bool,
    ok: bool,
    description: &'a str,
    /// From after its `#` to the end of the line.
    directive: &'a str,
}

/// The text without colours, control characters and byte-order marks.
pub(super) fn plain(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    anstream::adapter::strip_str(&text).collect()
}

pub(in crate::suite) fn unstamped(line: &str) -> &str {
    let stamp = line.starts_with('[').then(|| STAMP.find(line)).flatten();
    &line[stamp.map_or(0, |stamp| stamp.end())..]
}

/// The indentation and the `# ` that give a line's level, and the rest.
pub(super) fn split_prefix(line: &str) -> (&str, &str) {
    let mut text = line.trim_start();
    while let Some(rest) = text.strip_prefix("# ") {
        text = rest.trim_start();
    }
    line.split_at(line.len() - text.len())
}

impl<'a> Line<'a> {
    pub(super) fn read(text: &'a str) -> Option<Self> {
        if let Some(number) = text.strip_prefix("KTAP version ") {
            (number.parse::<u32>().is_ok()).then_some(Self::Version(Version::Ktap))
        } else if let Some(number) = text.strip_prefix("TAP version ") {
            Some(Self::Version(match number.parse::<u32>().ok()? {
                14.. => Version::Tap14,
                _ => Version::Tap13,
            }))
        } else if text.starts_with("1..") {
            let plan = PLAN.captures(text)?;
            let count = plan[1].parse().unwrap_or(usize::MAX);
            Some(Self::Plan(count, &text[plan[0].len()..]))
        } else if starts_in_any_case(text, BAIL_OUT) {
            Some(Self::BailOut(text[BAIL_OUT.len()..].trim_start()))
        } else if text.starts_with(PROGRAM) {
            Some(Self::Program)
        } else if let Some(name) = text.strip_prefix("Subtest: ") {
            Some(Self::Subtest(name))
        } else {
            Point::read(text).map(Self::Result)
        }
    }
}

impl<'a> Point<'a> {
    fn read(text: &'a str) -> Option<Self> {
        let (ok, rest) = match first_word(text) {
            ("ok", rest) if is_proves_time(rest) => return None,
            ("ok", rest) => (true, rest),
            ("not", rest) => match first_word(rest) {
                ("ok" | "ok:", rest) => (false, rest),
                _ => return None,
            },
            _ => return None,
        };
        let number = first_word(rest).0.parse().ok();
        let rest = number.map_or(rest, |_| first_word(rest).1);
        let dash = first_word(rest).0 == "-";
        let (description, directive) = split_directive(&rest[usize::from(dash)..], ok);
        Some(Self {
            number,
            doubtful: ok && number.is_none() && !dash && directive.is_empty(),
            ok,
            description: description.trim(),
            directive,
        })
    }

    pub(super) fn name(&self, version: Option<Version>) -> Option<String> {
        let description = match self.description.split_once(" # ") {
            Some((name, _data)) if version == Some(Version::Ktap) => name,
            _ => self.description,
        };
        // Older selftests put the name after the directive.
        let mut names = [description, self.reason()].into_iter();
        names.find(|name| !name.is_empty()).map(unescape)
    }

    pub(super) fn outcome(&self) -> Outcome {
        // In small letters, these are only words.
        let broke = matches!(first_word(self.directive).0, "TIMEOUT" | "ERROR");
        if starts_in_any_case(self.directive, "skip") {
            Outcome::Skip(unescape(self.reason()))
        } else if self.ok && !broke || self.expects_failure() {
            Outcome::Pass
        } else {
            Outcome::Fail(format!("not ok {}", self.directive).trim_end().into())
        }
    }

    /// The runner's XFAIL is only a program's status, which does not overrule its cases.
    pub(super) fn excuses_subtests(&self) -> bool {
        self.expects_failure() && !self.description.starts_with(PROGRAM)
    }

    fn expects_failure(&self) -> bool {
        starts_in_any_case(self.directive, "todo") || starts_in_any_case(self.directive, "xfail")
    }

    fn reason(&self) -> &str {
        first_word(self.directive).1
    }
}

/// `prove --timer` ends each file with a line such as `ok  653 ms ( 0.00 usr ...)`.
fn is_proves_time(text: &str) -> bool {
    let unit = first_word(text).1;
    unit.starts_with("ms (") && unit.contains(" usr ")
}

fn split_directive(text: &str, ok: bool) -> (&str, &str) {
    let mut wanted = &DIRECTIVES[..];
    for (index, _) in text.match_indices('#') {
        let (before, after) = (&text[..index], &text[index + 1..]);
        let backslashes = before.len() - before.trim_end_matches('\\').len();
        let in_a_word = before.ends_with(|c: char| !c.is_whitespace() && c != '\\');
        if backslashes % 2 == 1 || in_a_word {
            continue;
        }
        let directive = after.trim_start();
        // Only a whole word excuses a failure: `#todolist` and `# skip_list` are part of a name.
        let is_letter = |c: char| c.is_alphanumeric() || c == '_';
        let whole = directive
            .split(|c| !is_letter(c))
            .next()
            .unwrap_or_default();
        let is_meant = |word: &&str| match *word {
            "skip" if !ok => ["skip", "skipped"]
                .iter()
                .any(|it| whole.eq_ignore_ascii_case(it)),
            "todo" | "xfail" => whole.eq_ignore_ascii_case(word),
            _ => starts_in_any_case(directive, word),
        };
        if wanted.iter().any(is_meant) {
            return (before, directive);
        }
        // A later `#` excuses no failure. But few escape their names, and a skip is no pass.
        if directive != after {
            wanted = if ok { &["skip"] } else { &[] };
        }
    }
    (text, "")
}

pub(super) fn unescape(text: &str) -> String {
    let parts: Vec<_> = (text.split(r"\\"))
        .map(|part| part.replace(r"\#", "#"))
        .collect();
    parts.join(r"\")
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn starts_in_any_case(text: &str, start: &str) -> bool {
    (text.get(..start.len())).is_some_and(|found| found.eq_ignore_ascii_case(start))
}

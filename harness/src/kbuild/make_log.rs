//! What Kbuild says: its progress, its complaints, and which modules it has built.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{host::job, progress};

/// Lines of compiler warnings to pass on.
const WARNING_LINES: usize = 40;

/// Lines shown before and after the first error.
const BEFORE: usize = 8;
const AFTER: usize = 30;

/// The file in a progress line such as `  CC      kernel/fork.o`.
pub(super) fn target(line: &str) -> Option<&str> {
    let (verb, rest) = line.strip_prefix("  ")?.split_once(' ')?;
    let is_verb = verb.starts_with(|c: char| c.is_ascii_uppercase()) && verb == verb.to_uppercase();
    is_verb.then(|| rest.trim())
}

/// Everything but progress, with paths relative to the top of the source so that an editor
/// started there finds them.
pub(super) fn diagnostics(log: &str) -> String {
    log.lines()
        .filter(|line| target(line).is_none())
        .map(|line| line.trim_start_matches("../").replace("from ../", "from ") + "\n")
        .collect()
}

pub(super) fn first_error(diagnostics: &str) -> String {
    let lines: Vec<_> = diagnostics.lines().collect();
    let marks = ["error", "Error", "undefined reference", "***"];
    let first = lines
        .iter()
        .position(|line| marks.iter().any(|mark| line.contains(mark)))
        .unwrap_or(lines.len());
    lines[first.saturating_sub(BEFORE)..lines.len().min(first + AFTER)].join("\n")
}

/// Whether the failure is a missing host tool or header, which no other commit would cure.
pub(super) fn blames_the_host(diagnostics: &str) -> bool {
    let marks = ["Error 127", "elf.h: No such file", "fatal error: openssl/"];
    passing_trouble(diagnostics).is_some() || marks.iter().any(|mark| diagnostics.contains(mark))
}

/// The line that says that the host ran out of memory or disk.
pub(crate) fn passing_trouble(said: &str) -> Option<&str> {
    (said.lines()).find(|line| line.contains("Killed signal") || job::tells_of_a_full_disk(line))
}

pub(super) fn show_warnings(diagnostics: &str) {
    if diagnostics.contains("warning:") {
        diagnostics
            .lines()
            .take(WARNING_LINES)
            .for_each(progress::info);
    }
}

/// The modules that make has built in `dir`, relative to it or absolute.
pub(super) fn built_modules(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let order = fs::read_to_string(dir.join("modules.order"))?;
    Ok(Vec::from_iter(
        order
            .lines()
            .map(|line| Path::new(line).with_extension("ko")),
    ))
}

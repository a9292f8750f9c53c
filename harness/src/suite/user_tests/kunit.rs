//! Finds a kernel's KUnit suites, and the boot that runs each alone.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use perfclock_protocol::Task;

use super::DEFAULT_SECONDS;
use crate::{
    payload::Files,
    suite::{DEFAULT_SEED, tap::unstamped},
    text::regex,
    vm::{Launcher, Shape},
};

/// Classes that leave out all else, for what would end the suite's glob or the kernel's argument.
const ONLY_A_DOT: &str = "[! --/-~]";
const ONLY_A_QUOTE: &str = "[! -!#-~]";

pub(super) fn suites(glob: &str, launcher: &Launcher) -> Result<Vec<(String, Shape)>> {
    let mut listing = boot(glob);
    listing.boot_args.push("kunit.action=list".into());
    let nothing = Files::new(launcher.kernel.arch);
    // An ordinary boot settles the accelerator, and reports a kernel that cannot boot.
    launcher.boot(&listing, &nothing, Task::Nothing, DEFAULT_SEED)?;
    let mut console = Vec::new();
    let keep = |bytes: &[u8]| {
        console.extend_from_slice(bytes);
        true
    };
    let patience = launcher.deadline(DEFAULT_SECONDS);
    let (mut session, death) = launcher.watch_boot(&listing, DEFAULT_SEED, patience, keep)?;
    if let Some(death) = death {
        return Err(session.obituary(death, &format!("{death} while listing KUnit's tests")));
    }
    let console = String::from_utf8_lossy(&console);
    let suites = listed(&console);
    ensure!(
        !suites.is_empty(),
        "no KUnit test in this kernel matches `{glob}`; a glob is SUITE or SUITE.CASE, \
         and --config turns on what a test depends on"
    );
    let cases = glob.split_once('.').map_or("*", |(_, cases)| cases);
    let alone = |suite: &str| (suite.into(), boot(&format!("{}.{cases}", literal(suite))));
    Ok(suites.into_iter().map(alone).collect())
}

fn boot(glob: &str) -> Shape {
    let glob = glob.replace('"', ONLY_A_QUOTE);
    Shape {
        boot_args: vec![format!(
            "loglevel=7 kunit.enable=1 kunit.filter_glob=\"{glob}\""
        )],
        ..Shape::default()
    }
}

/// A glob that matches only this suite.
fn literal(suite: &str) -> String {
    let escaped = regex(r"[*?\[\\]").replace_all(suite, r"\$0");
    escaped.replace('.', ONLY_A_DOT)
}

/// After a KTAP header, the list has a line `SUITE`, and then `SUITE.CASE` for each of its cases.
/// Either name can hold anything, and other messages come in between and after.
fn listed(console: &str) -> Vec<&str> {
    let lines = (console.lines().map(unstamped))
        .skip_while(|line| !line.contains("TAP version"))
        .take_while(|line| !line.starts_with("Freeing unused"));
    let (mut earlier, mut suites) = (BTreeSet::new(), Vec::new());
    for line in lines.clone() {
        let starts = line.match_indices('.').map(|(dot, _)| &line[..dot]);
        suites.extend(starts.filter(|start| !start.is_empty() && earlier.contains(start)));
        earlier.insert(line);
    }
    if suites.is_empty() {
        // Older kernels, such as 6.1, list only the cases.
        let case = regex(r"^([\w -]+)\.\w");
        suites.extend(lines.filter_map(|line| Some(case.captures(line)?.get(1)?.as_str())));
    }
    let mut seen = BTreeSet::new();
    suites.retain(|suite| seen.insert(*suite));
    suites
}

#[cfg(test)]
mod tests {
    use super::*;

    fn console(lines: &[&str]) -> String {
        let before = ["early", "early.bird", "KTAP version 1"];
        let after = ["Freeing unused kernel memory: 4K", "Run init.sh"];
        let all = [&before, lines, &after].concat();
        all.iter()
            .flat_map(|line| ["[    0.5] ", line, "\r\n"])
            .collect()
    }

    #[test]
    fn every_suite_is_listed_once_whatever_the_names() {
        let lines = [
            "API tests",
            "API tests.no sock->file",
            "v1.2",
            "tsc: 2.4 MHz",
            "v1.2.a",
            "[it's] \"*\"",
            "[it's] \"*\".a.b",
            "API tests",
            "API tests.again",
            "Loading X.509 certificates",
        ];
        assert_eq!(
            listed(&console(&lines)),
            ["API tests", "v1.2", "[it's] \"*\""]
        );
    }

    #[test]
    fn an_older_kernel_lists_only_cases() {
        let lines = ["a.one", "a.two", "tsc: 2.4 MHz", "b c.three-four five"];
        assert_eq!(listed(&console(&lines)), ["a", "b c"]);
    }

    #[test]
    fn a_suites_name_reaches_the_kernel_as_a_literal() {
        let shape = boot(&literal(r#"a b.[*?\""#));
        let glob = r#"filter_glob="a b[! --/-~]\[\*\?\\[! -!#-~]""#;
        assert!(shape.boot_args[0].ends_with(glob), "{:?}", shape.boot_args);
    }
}

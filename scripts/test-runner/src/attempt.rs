//! One run of one step: its commands, its log, and the verdicts on its parts.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::PathBuf,
    process::ExitStatus,
};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Cmd, cmd};

use crate::{
    checkout::{Checkout, tethered},
    results::{Part, Verdict},
    steps::Step,
};

/// libtest writes JSON only with this variable, which in cargo's own environment would rebuild
/// the crates that look for it.
const TEST_RUNNER: &str =
    "target.'cfg(all())'.runner=['setpriv','--pdeathsig=TERM','env','RUSTC_BOOTSTRAP=1']";

pub(crate) struct Attempt<'a> {
    pub checkout: &'a Checkout,
    pub step: Step<'a>,
    pub artifacts: PathBuf,
    pub parts: Vec<Part>,
    log: File,
}

impl<'a> Attempt<'a> {
    pub(crate) fn start(checkout: &'a Checkout, step: Step<'a>) -> Result<Self> {
        let artifacts = checkout.fresh_artifacts(&step.to_string())?;
        Ok(Self {
            log: File::create(artifacts.with_file_name(format!("{step}.txt")))?,
            checkout,
            step,
            artifacts,
            parts: Vec::new(),
        })
    }

    pub(crate) fn add(&mut self, name: &str, verdict: Verdict) {
        self.parts.push(Part::new(name, verdict));
    }

    /// A part that passes unless there is a `complaint`.
    pub(crate) fn require(&mut self, name: &str, complaint: Option<String>) {
        self.add(name, complaint.map_or(Verdict::Pass, Verdict::Fail));
    }

    /// Shows and logs what `edit` makes of each line that the command prints.
    fn watch(&mut self, cmd: Cmd, mut edit: impl FnMut(String) -> Option<String>) -> Result<Ended> {
        let (reader, writer) = io::pipe()?;
        let child = tethered(cmd)
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn();
        let mut child = child.context("cannot run setpriv, which is part of util-linux")?;
        let mut lines = Vec::new();
        for line in BufReader::new(reader).split(b'\n') {
            if let Some(line) = edit(String::from_utf8_lossy(&line?).into()) {
                writeln!(io::stdout(), "{line}")?;
                writeln!(self.log, "{line}")?;
                lines.push(line);
            }
        }
        let status = child.wait()?;
        Ok(Ended { status, lines })
    }

    /// A part whose verdict is a command's status.
    pub(crate) fn command(&mut self, name: &str, cmd: Cmd) -> Result<()> {
        let ended = self.watch(cmd, Some)?;
        self.require(name, ended.complaint());
        Ok(())
    }

    /// Each test of `cargo test` is a part.
    pub(crate) fn rust_tests(&mut self, which: &[&str], filters: &[&str]) -> Result<()> {
        let (sh, mut parts) = (&self.checkout.sh, Vec::new());
        let cargo = cmd!(
            sh,
            "cargo test --locked --workspace --no-fail-fast {which...}"
        );
        let cargo = cargo.args(["--config", TEST_RUNNER, "--", "-Zunstable-options"]);
        // A test program that dies reports no failure, but leaves its suite open.
        let mut open_suites = 0;
        let ended = self.watch(cargo.arg("--format=json").args(filters), |line| {
            let Ok(event @ Value::Object(_)) = serde_json::from_str(&line) else {
                return Some(line);
            };
            if event["type"] == "suite" {
                open_suites += if event["event"] == "started" { 1 } else { -1 };
            }
            let part = Part::of_rust_test(&event)?;
            parts.push(part.clone());
            Some(match part.verdict {
                Verdict::Fail(why) => format!("FAIL  {}\n{why}", part.name),
                Verdict::Skip(why) => format!("SKIP  {}\n      {why}", part.name),
                _ => format!("PASS  {}", part.name),
            })
        })?;
        let is_explained = open_suites == 0 && parts.iter().any(|it| it.verdict != Verdict::Pass);
        if !ended.status.success() && !is_explained {
            self.require("cargo test", ended.complaint());
        } else if parts.is_empty() {
            self.require("cargo test", Some(format!("no test matches {filters:?}")));
        }
        self.parts.extend(parts);
        Ok(())
    }

    /// Runs a command of the harness's that writes JSON to `report`, and returns that. A bad status
    /// that no result explains is a part of its own.
    fn reported(&mut self, cmd: Cmd, report: &str) -> Result<Value> {
        let path = self.artifacts.join(report);
        self.checkout.sh.remove_path(&path)?;
        let ended = self.watch(cmd, Some)?;
        let report = fs::read(&path)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        let report: Value = report.unwrap_or_default();
        let has_failed = |part: &Part| matches!(part.verdict, Verdict::Fail(_));
        let is_explained =
            !self.step.target.unpatched && Part::all_in(&report).iter().any(has_failed);
        if let Some(complaint) = ended.complaint().filter(|_| !is_explained) {
            self.require("perfclock-harness", Some(complaint));
        } else if report.is_null() {
            self.require("perfclock-harness", Some("it wrote no report".into()));
        }
        Ok(report)
    }

    /// The report of `test` on the step's target.
    pub(crate) fn test(&mut self, args: &[&str]) -> Result<Value> {
        let test = self.checkout.harness().arg("test").args(args);
        let test = test.args(["--target", &self.step.target.name, "--artifacts"]);
        self.reported(test.arg(&self.artifacts), "results.json")
    }

    /// The same, with each check as a part.
    pub(crate) fn checks(&mut self, args: &[&str]) -> Result<Value> {
        let report = self.test(args)?;
        for Part { name, verdict } in Part::all_in(&report) {
            match verdict {
                Verdict::Skip(_) => self.add(&name, Verdict::ExpectedSkip),
                verdict => self.add(&name, verdict),
            }
        }
        Ok(report)
    }

    /// The results of `compare`, `mutants` or `series check`.
    pub(crate) fn harness(&mut self, args: &[&str]) -> Result<Value> {
        let harness = self.checkout.harness().arg("--keep-json");
        let harness = harness.arg(self.artifacts.join("results.json")).args(args);
        self.reported(harness, "results.json")
    }
}

struct Ended {
    status: ExitStatus,
    lines: Vec<String>,
}

impl Ended {
    /// For a failure, its status and the end of what it said.
    fn complaint(&self) -> Option<String> {
        let end = self.lines[self.lines.len().saturating_sub(20)..].join("\n");
        (!self.status.success()).then(|| format!("{}\n{end}", self.status))
    }
}

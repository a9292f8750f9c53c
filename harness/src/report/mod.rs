//! The forms that results take: terminal, KTAP, JUnit, JSON and a folder of artifacts.

mod artifacts;
pub(crate) mod comparison;
mod junit;
mod ktap;
mod rates;
mod terminal;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Write},
    mem,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};

use crate::{
    coverage::Coverage,
    host::{cache, interrupt},
    kbuild::Kernel,
    progress,
    suite::{CheckResult, Ledger, Report, Totals},
    text::shell_line,
};

const JSON_VERSION: u32 = 1;

/// Where each format goes. `-` is standard output.
#[derive(Default, PartialEq)]
pub(crate) struct Outputs {
    pub ktap: Option<PathBuf>,
    pub junit: Option<PathBuf>,
    pub json: Option<PathBuf>,
    pub artifacts: Option<PathBuf>,
    pub coverage: bool,
    pub tracefile: Option<PathBuf>,
}

/// The command line that runs one check again, on the same kernel and machine.
#[derive(Clone)]
pub(crate) struct Rerun {
    pub program: OsString,
    pub flags: Vec<OsString>,
}

impl Rerun {
    fn line(&self, result: &CheckResult) -> String {
        let mut words = vec![self.program.clone(), "test".into()];
        if result.is_a_check() {
            words.push(result.test_name().into());
        }
        if result.is_a_check() || result.name.starts_with("boot::") {
            words.extend(["--seed".into(), result.seed.to_string().into()]);
        }
        shell_line(words.iter().chain(&self.flags))
    }
}

type Render = fn(&Report, &Rerun) -> Result<String>;

type Sink = Box<dyn Write + Send>;

/// The reports that are written once, at the end, by whichever thread ends the run.
struct Documents {
    unwritten: Mutex<Vec<(PathBuf, Sink, Render)>>,
    rerun: Rerun,
    ledger: Ledger,
    /// With `--repeat`, the runs so far of the test whose rate is still to be shown.
    runs: Mutex<Option<Vec<CheckResult>>>,
}

impl Documents {
    /// One that cannot be written does not cost the others.
    fn write(&self, report: &Report) -> Result<()> {
        let mut unwritten = (self.unwritten.lock()).unwrap_or_else(PoisonError::into_inner);
        let write = |(path, mut sink, render): (PathBuf, Sink, Render)| {
            let written = sink.write_all(render(report, &self.rerun)?.as_bytes());
            written.with_context(|| format!("cannot write {}", path.display()))
        };
        let outcomes: Vec<_> = unwritten.drain(..).map(write).collect();
        outcomes.into_iter().collect()
    }

    /// The run has an error to tell already.
    fn cut_short(&self, why: &str) {
        let _ = self.write(&self.ledger.cut_short(why));
        let _ = io::stderr().write_all(self.take_rates(false).as_bytes());
    }

    fn runs(&self) -> MutexGuard<'_, Option<Vec<CheckResult>>> {
        self.runs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_rates(&self, colour: bool) -> String {
        let runs = self.runs().as_mut().map(mem::take).unwrap_or_default();
        terminal::rates(&runs, colour)
    }
}

pub(crate) struct Reporter {
    documents: Arc<Documents>,
    _on_signal: interrupt::Guard,
    tracefile: Option<(PathBuf, Sink)>,
    /// Standard output, unless a format has taken that.
    terminal: Box<dyn Write>,
    colour: bool,
    artifacts: Option<PathBuf>,
}

impl Reporter {
    /// Opens every file now, so that a bad path costs no build and no old result outlives a
    /// run that fails.
    pub(crate) fn open(wanted: &Outputs, rerun: Rerun, repeats: bool) -> Result<Self> {
        let formats: [(_, _, Render); 3] = [
            (&wanted.ktap, "results.ktap", ktap::render),
            (&wanted.junit, "results.xml", junit::render),
            (&wanted.json, "results.json", render_json),
        ];
        if let Some(dir) = &wanted.artifacts {
            artifacts::prepare(dir).with_context(|| format!("cannot use {}", dir.display()))?;
        }
        let mut outputs: Vec<(PathBuf, _, _)> = Vec::new();
        let tracefile = wanted.tracefile.clone();
        let tracefile = tracefile
            .map(|path| create(&path).map(|file| (path, file)))
            .transpose()?;
        let is_taken = |outputs: &[(PathBuf, _, _)], path: &Path| {
            let mut paths = outputs.iter().map(|it| &it.0).chain(&wanted.tracefile);
            paths.any(|other| other == path)
        };
        for (chosen, name, render) in formats {
            let artifact = wanted.artifacts.as_ref().map(|dir| dir.join(name));
            for path in chosen.iter().chain(&artifact) {
                ensure!(
                    !is_taken(&outputs, path),
                    "two reports cannot go to one place; give each its own file"
                );
                outputs.push((path.clone(), create(path)?, render));
            }
        }
        let (is_terminal, terminal): (_, Box<dyn Write>) = if is_taken(&outputs, Path::new("-")) {
            (io::stderr().is_terminal(), Box::new(io::stderr()))
        } else {
            (io::stdout().is_terminal(), Box::new(io::stdout()))
        };
        let documents = Arc::new(Documents {
            unwritten: outputs.into(),
            rerun,
            ledger: Ledger::default(),
            runs: repeats.then(Vec::new).into(),
        });
        let shared = Arc::clone(&documents);
        Ok(Self {
            documents,
            _on_signal: interrupt::on_signal(move || shared.cut_short("a signal ended the run")),
            tracefile,
            terminal,
            colour: is_terminal && std::env::var_os("NO_COLOR").is_none(),
            artifacts: wanted.artifacts.clone(),
        })
    }

    /// What is entered here is reported even if the run is cut short.
    pub(crate) fn ledger(&self) -> Ledger {
        self.documents.ledger.clone()
    }

    pub(crate) fn cut_short(&self, error: &anyhow::Error) {
        self.documents.cut_short(&format!("{error:#}"));
    }

    pub(crate) fn start(&self, kernel: &Kernel, qemu: Option<&Path>) -> Result<()> {
        let Some(dir) = &self.artifacts else {
            return Ok(());
        };
        artifacts::describe(dir, kernel, qemu)
            .with_context(|| format!("cannot write in {}", dir.display()))
    }

    /// Of a repeated test, only the first failure of each name is shown whole.
    pub(crate) fn show(&mut self, result: &CheckResult) -> Result<()> {
        let is_other = |run: &CheckResult| run.test_name() != result.test_name();
        if self.documents.runs().iter().flatten().take(1).any(is_other) {
            self.show_rates()?;
        }
        if let Some(runs) = self
            .documents
            .runs()
            .as_mut()
            .filter(|_| result.is_a_check())
        {
            let fails_alike =
                |run: &CheckResult| run.failure().is_some() && run.name == result.name;
            let is_news = result.failure().is_some() && !runs.iter().any(fails_alike);
            runs.push(result.clone());
            if !is_news {
                return Ok(());
            }
        }
        self.print(&terminal::result(
            result,
            &self.documents.rerun,
            self.colour,
        ))
    }

    fn show_rates(&mut self) -> Result<()> {
        self.print(&self.documents.take_rates(self.colour))
    }

    pub(crate) fn show_coverage(&mut self, coverage: &Coverage) -> Result<()> {
        self.show_rates()?;
        if let Some((path, output)) = &mut self.tracefile {
            let written = output.write_all(coverage.tracefile().as_bytes());
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.print(&coverage.text())
    }

    pub(crate) fn finish(&mut self, report: &Report) -> Result<()> {
        self.documents.write(report)?;
        self.show_rates()?;
        self.print(&terminal::summary(report))
    }

    fn print(&mut self, text: &str) -> Result<()> {
        progress::suspend(|| self.terminal.write_all(text.as_bytes()))
            .context("cannot print the results")
    }
}

fn create(path: &Path) -> Result<Sink> {
    if path == Path::new("-") {
        return Ok(Box::new(io::stdout()));
    }
    let name = path.display().to_string();
    ensure!(
        !name.contains("::"),
        "`{name}` looks like a filter, not a file; put filters before the report's flag"
    );
    Ok(Box::new(
        File::create(path).with_context(|| format!("cannot write {name}"))?,
    ))
}

fn render_json(report: &Report, _: &Rerun) -> Result<String> {
    #[derive(serde::Serialize)]
    struct Document<'a> {
        version: u32,
        totals: Totals,
        #[serde(flatten)]
        report: &'a Report,
    }
    let document = Document {
        version: JSON_VERSION,
        totals: Totals::of(&report.results),
        report,
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

/// For `scripts/test`, from the commands that have no reports of their own.
pub(crate) fn keep_json(path: Option<&Path>, value: &impl serde::Serialize) -> Result<()> {
    path.map_or(Ok(()), |path| cache::write_json(path, value))
}

/// The results in runs of one group each.
fn by_group(report: &Report) -> Vec<(&str, &[CheckResult])> {
    let group = |result| split_name(result).0;
    let runs = (report.results).chunk_by(|a, b| split_name(a).0 == split_name(b).0);
    runs.map(|results| (group(&results[0]), results)).collect()
}

fn split_name(result: &CheckResult) -> (&str, &str) {
    result.name.split_once("::").unwrap_or(("", &result.name))
}

//! `test` on several of a project's kernels, and the table of their verdicts.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use anyhow::Result;

use crate::{
    exit::{self, Exit},
    report::{Outputs, Rerun},
    suite::{Options, Report, Verdict},
    target::Target,
    text::printable,
};

/// The width of the longest verdict.
const LABEL: usize = "STALL".len();

pub(crate) struct Column {
    pub name: String,
    pub target: Target,
    pub options: Options,
    pub rerun: Rerun,
}

/// A kernel that does not build or boot costs the others nothing.
pub(crate) fn run(columns: Vec<Column>) -> Result<Exit> {
    let (mut reports, mut worst) = (Vec::new(), Exit::PASSED);
    for column in columns {
        let name = printable(&column.name);
        writeln!(io::stdout(), "Kernel {name}")?;
        let (exit, report) = super::test(
            Ok(column.target),
            &column.options,
            &Outputs::default(),
            column.rerun,
        )
        .unwrap_or_else(|error| (exit::of_error(&error), Report::default()));
        writeln!(io::stdout())?;
        if worst == Exit::PASSED || exit == Exit::FAILED {
            worst = exit;
        }
        reports.push((name, report));
    }
    io::stdout().write_all(table(&reports).as_bytes())?;
    Ok(worst)
}

/// The verdicts come first, so that long names do not push them out.
fn table(reports: &[(String, Report)]) -> String {
    let (mut tests, mut rows) = (Vec::new(), HashMap::new());
    for (column, (_, report)) in reports.iter().enumerate() {
        for result in &report.results {
            let row: &mut Vec<Option<&Verdict>> = rows.entry(&result.name).or_insert_with(|| {
                tests.push(&result.name);
                vec![None; reports.len()]
            });
            let both = row[column].into_iter().chain([&result.verdict]);
            row[column] = both.max_by_key(|verdict| verdict.gravity());
        }
    }
    let line = |cells: Vec<&str>, test: &str| {
        let widths = reports
            .iter()
            .map(|(name, _)| name.chars().count().max(LABEL));
        let cells = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        (cells.collect::<String>() + test).trim_end().to_owned() + "\n"
    };
    let mut text = line(reports.iter().map(|(name, _)| name.as_str()).collect(), "");
    for test in tests {
        let labels = rows[test]
            .iter()
            .map(|cell| cell.map_or("-", Verdict::label));
        text += &line(labels.collect(), test);
    }
    text
}

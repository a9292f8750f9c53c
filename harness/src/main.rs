//! The `perfclock-harness` command: source, patches, build, boot, report.

mod cli;
mod commands;
mod coverage;
mod exit;
mod host;
mod kbuild;
mod patches;
mod payload;
mod progress;
mod report;
mod run_command;
mod series_check;
mod suite;
mod target;
mod target_table;
mod text;
mod vm;

fn main() -> std::process::ExitCode {
    cli::run()
}

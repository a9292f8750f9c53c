//! What is generated from the flags: shell completions and man pages.

use std::{
    fs,
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Cli;
use crate::exit::Exit;

pub(super) fn completions(shell: clap_complete::Shell) -> Result<Exit> {
    // The generator panics if it cannot write, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "perfclock-harness", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::PASSED)
}

pub(super) fn man_pages(dir: &Path) -> Result<Exit> {
    fs::create_dir_all(dir)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), dir))
        .with_context(|| format!("cannot write to the directory {}", dir.display()))?;
    Ok(Exit::PASSED)
}

//! Where a recording comes from, and which kind it is.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};

use super::view::View;
use super::{Recording, own, stock};
use crate::format::{HEADER_SIZE, MAGIC, PERF_MAGIC};

/// Can be opened again, even if it is a pipe.
#[derive(Clone)]
pub(crate) struct Source {
    path: PathBuf,
    /// For a recording that perf made on another kernel.
    kallsyms: Option<PathBuf>,
    view: View,
}

impl Source {
    /// The path `-` is standard input.
    pub(crate) fn new(path: PathBuf, kallsyms: Option<PathBuf>) -> Result<Self> {
        let file = seekable(&path).with_context(|| name(&path))?;
        Ok(Self {
            path,
            kallsyms,
            view: file.into(),
        })
    }

    pub(crate) fn open(&self) -> Result<Recording> {
        let open = || {
            let start = read_start(&mut self.view.clone())?;
            if start.get(HEADER_SIZE as usize..) == Some(MAGIC) {
                own::open(self.view.clone())
            } else {
                stock::open(&self.view, self.kallsyms.as_deref())
            }
        };
        let contents = open().with_context(|| self.name())?;
        Ok(Recording::new(self.clone(), contents))
    }

    pub(crate) fn name(&self) -> String {
        name(&self.path)
    }

    pub(super) fn file(&self) -> Arc<File> {
        Arc::clone(&self.view.file)
    }

    pub(super) fn modified(&self) -> Option<SystemTime> {
        self.view.file.metadata().ok()?.modified().ok()
    }
}

fn name(path: &Path) -> String {
    match path.to_str() {
        Some("-") => "standard input".into(),
        _ => path.display().to_string(),
    }
}

/// What is not a regular file is copied to a temporary one.
fn seekable(path: &Path) -> Result<File> {
    let mut file = match path.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        _ => File::open(path)?,
    };
    let kind = file.metadata()?.file_type();
    ensure!(
        !kind.is_dir() && !file.is_terminal(),
        "a recording must be a regular file or a pipe"
    );
    if kind.is_file() {
        return Ok(file);
    }
    let start = read_start(&mut file)?;
    let mut spool = || {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut start.chain(&mut file), &mut copy).map(|_| copy)
    };
    spool().context("cannot copy it to a temporary file (TMPDIR says where)")
}

/// As much as tells the kinds apart, if it is a recording at all.
fn read_start(file: &mut impl Read) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(HEADER_SIZE + 8).read_to_end(&mut start)?;
    ensure!(
        !start.is_empty(),
        "the file is empty; make a recording with `wallprof record`"
    );
    ensure!(
        !start.starts_with(b"2ELIFREP"),
        "a big-endian recording; wallclock exists only on x86-64 and arm64"
    );
    ensure!(
        PERF_MAGIC.starts_with(&start[..start.len().min(8)]),
        "not a recording; make one with `wallprof record`, or unpack this one"
    );
    Ok(start)
}

//! The recording's name, which it takes from an older file only once it has started.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;

use crate::format::is_unfinished;
use crate::text::note;

/// Leaves the directory as it was found, unless it is claimed.
pub(super) struct Destination {
    path: PathBuf,
    temporary: TempPath,
}

impl Destination {
    pub(super) fn create(path: &Path) -> Result<(Self, File)> {
        let existing = path.symlink_metadata().ok();
        ensure!(
            path != Path::new("-")
                && !path.as_os_str().as_bytes().ends_with(b"/")
                && existing.as_ref().is_none_or(fs::Metadata::is_file),
            "a recording must be a regular file, not a directory, link, pipe or device"
        );
        let old = with_suffix(path, ".old");
        ensure!(
            existing.is_none() || !old.is_dir(),
            "{} is a directory, so the file that is there cannot be kept",
            old.display()
        );
        // With mode 0600: stack bytes can hold anything that the program knows.
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".wallprof")
            .tempfile_in(path.parent().unwrap_or(path))?
            .into_parts();
        let path = path.to_owned();
        Ok((Self { path, temporary }, file))
    }

    pub(super) fn claim(self) -> Result<()> {
        let claim = || {
            move_aside(&self.path)?;
            anyhow::Ok(self.temporary.persist(&self.path)?)
        };
        claim().with_context(|| cannot_create(&self.path))
    }
}

pub(super) fn cannot_create(path: &Path) -> String {
    format!("cannot create {}", path.display())
}

/// What a failed attempt left behind never displaces the recording before it.
fn move_aside(path: &Path) -> Result<()> {
    if !path.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(());
    }
    let mut aside = with_suffix(path, ".old");
    if aside.exists() && File::open(path).is_ok_and(is_unfinished) {
        aside = with_suffix(path, ".unfinished");
        note(format_args!(
            "{} was never finished; keeping it as {}",
            path.display(),
            aside.display()
        ));
    }
    fs::rename(path, &aside).with_context(|| format!("cannot keep it as {}", aside.display()))
}

/// A name beside `path` that has the time of day, and that no file has.
pub(super) fn dated(path: &Path) -> PathBuf {
    let date = jiff::ZonedDateTime::now()
        .strftime(".%Y%m%d-%H%M%S")
        .to_string();
    let suffixes = (2..).map(|number| format!("{date}-{number}"));
    let mut names = [date.clone()]
        .into_iter()
        .chain(suffixes)
        .map(|it| with_suffix(path, &it));
    names
        .find(|name| name.symlink_metadata().is_err())
        .unwrap_or_default()
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

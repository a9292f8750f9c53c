//! Where a kernel source comes from.

mod directory;
mod download;
mod history;
mod number;
pub(crate) mod packaged;
mod tarball;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
pub(crate) use history::{commits, go_to_commit};
pub(crate) use number::{Number, Outside};

use super::tree::Tree;
use crate::{host::cache::Cache, patches::version::is_kernel_tree, target_table::TargetTable};

pub(crate) enum Source {
    Tarball(tarball::Tarball),
    Directory(PathBuf),
}

impl Source {
    /// The source of this name in `targets.toml`, or the default one.
    pub(crate) fn packaged(name: Option<&str>, cache: &Cache) -> Result<Self> {
        packaged::obtain(TargetTable::load()?.source(name)?, cache).map(Self::Tarball)
    }

    /// Interprets `--source`.
    pub(crate) fn locate(path: &Path, cache: &Cache) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Directory(directory::validate(path)?));
        }
        if path.is_file() {
            return Ok(Self::Tarball(tarball::Tarball::open(path, None, cache)?));
        }
        match release_to_download(path) {
            Some(release) => Ok(Self::Tarball(download::fetch(release, cache)?)),
            None => bail!(
                "--source {}: no such directory or tarball, and not a release such as 6.12.100",
                path.display()
            ),
        }
    }

    /// Names the content, if that is known without unpacking or scanning anything.
    pub(super) fn id(&self) -> Option<&str> {
        match self {
            Self::Tarball(tarball) => Some(&tarball.id),
            Self::Directory(_) => None,
        }
    }

    pub(crate) fn tree(&self, cache: &Cache) -> Result<Tree> {
        match self {
            Self::Tarball(tarball) => tarball.unpack(cache),
            Self::Directory(path) => directory::scan(path, cache),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tarball(tarball) => tarball.path.display().fmt(f),
            Self::Directory(path) => path.display().fmt(f),
        }
    }
}

/// A path that exists wins over a release of the same name.
pub(crate) fn release_to_download(given: &Path) -> Option<Number> {
    Number::parse(given.to_str()?).filter(|_| !given.exists())
}

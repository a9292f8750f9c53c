//! Finding the series that suits a kernel version.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};

use super::{mailbox, patch::PatchFile, series::Series, version::Version};
use crate::host::key::Key;

/// The series to choose from. One without a version suits any kernel.
pub(crate) struct Catalog(BTreeMap<Option<Version>, Vec<PatchFile>>);

impl Catalog {
    /// Reads one file, a directory of patch files, or a directory of those named by version.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let catalog = Self::read_files(path)?;
        // A cached kernel needs no patch to be parsed, yet every run should say what it leaves out.
        if let Some(files) = catalog.0.get(&None)
            && files.iter().any(PatchFile::is_mailbox)
        {
            Series::parse(files)?;
        }
        Ok(catalog)
    }

    fn read_files(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Ok(Self([(None, vec![PatchFile::read(path)?])].into()));
        }
        let mut series = BTreeMap::new();
        for entry in
            fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))?
        {
            let entry = entry?;
            if let Some(version) = entry.file_name().to_str().and_then(Version::parse) {
                series.insert(Some(version), PatchFile::read_dir(&entry.path())?);
            }
        }
        if series.is_empty() {
            series.insert(None, PatchFile::read_dir(path)?);
        }
        series.retain(|_, files| !files.is_empty());
        ensure!(
            !series.is_empty(),
            "{} holds no *.patch, *.diff, *.mbox or *.eml file",
            path.display()
        );
        Ok(Self(series))
    }

    pub(crate) fn key(&self) -> String {
        let mut key = Key::default();
        for (version, files) in &self.0 {
            key = key.with(format!("{version:?}"));
            key = files.iter().fold(key, |key, file| key.with(&file.bytes));
            if files.iter().any(PatchFile::is_mailbox) {
                key = key.with(mailbox::RULES);
            }
        }
        key.finish()
    }

    /// The series for `wanted`, or else the nearest; the newer one if two are as near.
    pub(crate) fn choose(&self, wanted: Version) -> Result<Series> {
        let (version, files) = self
            .0
            .iter()
            .rev()
            .min_by_key(|(version, _)| version.map(|v| (v != wanted, v.distance(wanted))))
            .context("there is no series")?;
        let series = Series::parse(files)?;
        ensure!(
            !series.patches.is_empty(),
            "the series is only a cover letter"
        );
        let caveat = version.filter(|&version| version != wanted).map(|version| {
            format!("there is no series for Linux {wanted}; trying the nearest, for {version}")
        });
        Ok(Series { caveat, ..series })
    }

    /// The newest version is the master.
    pub(crate) fn master_and_backports(&self) -> Result<(Version, Vec<Version>)> {
        let mut versions = self.0.keys().rev().flatten().copied();
        let master = versions.next();
        let master =
            master.context("the patches are not in directories named by version, such as 6.12/")?;
        Ok((master, versions.collect()))
    }
}

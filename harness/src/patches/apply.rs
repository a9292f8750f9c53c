//! `series apply`.

use std::{io::Write, path::PathBuf};

use anyhow::{Result, ensure};

use super::{
    catalog::Catalog,
    git::{Repository, base_setting},
    stage::Stage,
};
use crate::{exit::Exit, host::bundle, progress};

pub(crate) struct Request {
    pub tree: PathBuf,
    pub branch: String,
    pub patches: Option<PathBuf>,
}

/// The commits are made in a private index, and the user's tree changes only in the last step.
/// So unlike `git am`, a failure or an interruption leaves nothing to abort.
pub(crate) fn run(request: &Request) -> Result<Exit> {
    let repository = Repository::open(&request.tree)?;
    let branch = repository.run(&["check-ref-format", "--branch", &request.branch])?;
    ensure!(
        repository.commit(&format!("refs/heads/{branch}")).is_err(),
        "the branch {branch} exists already; choose another with --branch"
    );
    let base = repository.commit("HEAD")?;
    let release = repository.release()?;
    let catalog = match &request.patches {
        Some(path) => Catalog::read(path)?,
        None => Catalog::read(&bundle::root()?.join("kernel-patches"))?,
    };
    let mut series = catalog.choose(release.version)?;
    series.caveat.iter().for_each(progress::warn);
    series.drop_superseded(|path| Ok(repository.text(&base, path)))?;

    let commits = Stage::new(&repository)?.apply(&base, &series.patches, &release.name)?;
    let tip = &commits[series.patches.len()];
    repository.run(&["switch", "--no-overwrite-ignore", "--create", &branch, tip])?;
    repository.run(&["config", &base_setting(&branch), &base])?;

    let (count, top) = (series.patches.len(), repository.top.display());
    writeln!(
        std::io::stdout(),
        "{count} patches are on the new branch {branch} of {top}"
    )?;
    Ok(Exit::PASSED)
}

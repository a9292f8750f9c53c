//! `series export`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::{
    git::{Repository, base_setting},
    outbox::Outbox,
};
use crate::{exit::Exit, host::bundle, progress};

/// More commits than this mean that the base is wrong, as it is after a rebase.
const MOST_PATCHES: usize = 200;

pub(crate) struct Request {
    pub tree: PathBuf,
    pub base: Option<String>,
    pub to: Option<PathBuf>,
    /// The commits that open postings. Without any, the directory's postings are kept.
    pub postings: Vec<String>,
}

pub(crate) fn run(request: &Request) -> Result<Exit> {
    let repository = Repository::open(&request.tree)?;
    let range = commit_range(&repository, request.base.as_deref())?;
    let dir = match &request.to {
        Some(dir) => dir.clone(),
        None => project_directory(&repository)?,
    };
    let status = ["--no-optional-locks", "status", "--porcelain", "-uno"];
    if !repository.run(&status)?.is_empty() {
        progress::warn("the tree has uncommitted changes, which are not exported");
    }
    let outbox = Outbox::new(&repository, &range, &dir)?;
    outbox.refuse_to_lose_a_superseded_patch()?;
    let starts = if request.postings.is_empty() {
        outbox.inherited_starts()?
    } else {
        let start = |revision: &String| {
            let commit = repository.commit(revision)?;
            let index = outbox.commits.iter().position(|other| *other == commit);
            index
                .with_context(|| format!("--posting {revision} is not among the commits to export"))
        };
        request.postings.iter().map(start).collect::<Result<_>>()?
    };
    let changed = outbox.write(starts)?;
    let (count, dir) = (outbox.commits.len(), dir.display());
    writeln!(
        std::io::stdout(),
        "{count} patches are in {dir}; {changed} files changed"
    )?;
    Ok(Exit::PASSED)
}

fn commit_range(repository: &Repository, base: Option<&str>) -> Result<String> {
    let base = match base {
        Some(base) => base.to_owned(),
        None => {
            let branch = repository.run(&["branch", "--show-current"])?;
            let recorded = repository.run(&["config", &base_setting(&branch)]).ok();
            recorded.context(
                "`series apply` did not make this branch; say where it starts with --base",
            )?
        }
    };
    let range = format!("{}..HEAD", repository.commit(&base)?);
    let count: usize = repository.run(&["rev-list", "--count", &range])?.parse()?;
    let merges = repository.run(&["rev-list", "--merges", "-n1", &range])?;
    ensure!(count > 0, "there is no commit after {base}");
    ensure!(
        count <= MOST_PATCHES && merges.is_empty(),
        "the {count} commits after {base} are not a linear series of at most {MOST_PATCHES}; \
         say where it starts with --base"
    );
    Ok(range)
}

fn project_directory(repository: &Repository) -> Result<PathBuf> {
    let root = bundle::checkout()
        .context("an installed harness has no checkout; say where to write with --to")?;
    let version = repository.release()?.version.to_string();
    Ok(root.join("kernel-patches").join(version))
}

//! Making trees and commits in a private index, so that the work tree is not touched.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::{git::Repository, mail::Author, patch::Patch};
use crate::{exit::Fault, host::job};

pub(super) struct Stage<'a> {
    repository: &'a Repository,
    dir: tempfile::TempDir,
}

impl<'a> Stage<'a> {
    pub(super) fn new(repository: &'a Repository) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        Ok(Self { repository, dir })
    }

    pub(super) fn git(&self, args: &[&str]) -> Result<String> {
        self.feed(args, b"", &[])
    }

    fn feed(&self, args: &[&str], input: &[u8], variables: &[(&str, &str)]) -> Result<String> {
        let file = self.dir.path().join("input");
        fs::write(&file, input)?;
        let mut git = self.repository.command(args);
        git.env("GIT_INDEX_FILE", self.dir.path().join("index"))
            .envs(variables.iter().copied().filter(|(_, v)| !v.is_empty()))
            .stdin(fs::File::open(file)?);
        Ok(job::output(&mut git)?.trim_end().to_owned())
    }

    /// A commit without a parent that has those of `paths` that `source` has.
    pub(super) fn import(&self, source: &Path, paths: &[&str]) -> Result<String> {
        let work_tree = format!("--work-tree={}", std::path::absolute(source)?.display());
        self.git(&["read-tree", "--empty"])?;
        self.git(
            &[
                &[&work_tree, "update-index", "--add", "--remove", "--"],
                paths,
            ]
            .concat(),
        )?;
        self.git(&["commit-tree", "-m", "Base", &self.git(&["write-tree"])?])
    }

    /// Commits each patch on top of the last. Returns `base` and then those commits.
    pub(super) fn apply(
        &self,
        base: &str,
        patches: &[Patch],
        release: &str,
    ) -> Result<Vec<String>> {
        self.git(&["read-tree", base])?;
        let mut commits = vec![base.to_owned()];
        for (parent, patch) in patches.iter().enumerate() {
            let apply = ["apply", "--cached", "--whitespace=nowarn"];
            self.feed(&apply, &patch.diff, &[])
                .with_context(|| format!("{} does not apply to Linux {release}", patch.name))
                .context(Fault::Unbuildable)?;
            let message = format!("{}\n\n{}", patch.title(), patch.message.trim());
            let tree = self.git(&["write-tree"])?;
            commits.push(self.commit(&tree, &commits[parent], &message, &patch.author)?);
        }
        Ok(commits)
    }

    pub(super) fn commit(
        &self,
        tree: &str,
        parent: &str,
        message: &str,
        author: &Author,
    ) -> Result<String> {
        let message = format!("{}\n", message.trim_end());
        let author = [
            ("GIT_AUTHOR_NAME", author.name.as_str()),
            ("GIT_AUTHOR_EMAIL", &author.email),
            ("GIT_AUTHOR_DATE", &author.date),
        ];
        self.feed(
            &["commit-tree", "-p", parent, tree],
            message.as_bytes(),
            &author,
        )
    }

    /// The tree of `revision`, but with `paths` as they are in `donor`.
    pub(super) fn graft(&self, revision: &str, donor: &str, paths: &[&str]) -> Result<String> {
        self.git(&["read-tree", revision])?;
        if !paths.is_empty() {
            self.git(&[&["reset", "-q", donor, "--"], paths].concat())?;
        }
        self.git(&["write-tree"])
    }
}

//! Running git in one repository.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::version::{Release, is_kernel_tree};
use crate::host::job;

pub(crate) struct Repository {
    pub top: PathBuf,
}

impl Repository {
    /// The user's kernel tree.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let name = dir.display();
        ensure!(dir.is_dir(), "{name} is not a directory");
        let top = Self { top: dir.into() }
            .run(&["rev-parse", "--show-toplevel"])
            .with_context(|| format!("{name} is not in a git work tree"))?;
        ensure!(
            is_kernel_tree(top.as_ref()),
            "{top} is not a Linux source tree; name the kernel's git tree"
        );
        Ok(Self { top: top.into() })
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut git = Command::new("git");
        git.current_dir(&self.top).args(args);
        // Under a hook or `git rebase --exec`, these would send git to the caller's repository.
        for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            git.env_remove(variable);
        }
        git
    }

    /// Runs git and returns its output without the last newline.
    pub(crate) fn run(&self, args: &[&str]) -> Result<String> {
        Ok(job::output(&mut self.command(args))?.trim_end().to_owned())
    }

    pub(crate) fn commit(&self, revision: &str) -> Result<String> {
        let parse = |name: &str| self.run(&["rev-parse", "--verify", "--end-of-options", name]);
        // In two steps, since `:/subject` would take the suffix for part of its pattern.
        parse(revision)
            .and_then(|object| parse(&format!("{object}^{{commit}}")))
            .with_context(|| format!("{revision} is not a commit in {}", self.top.display()))
    }

    pub(super) fn tree(&self, commit: &str) -> Result<String> {
        self.run(&["rev-parse", &format!("{commit}^{{tree}}")])
    }

    /// The text of a file in a commit, if it has the file.
    pub(super) fn text(&self, commit: &str, path: &str) -> Option<String> {
        self.run(&["show", &format!("{commit}:{path}")]).ok()
    }

    /// The files that have conflicts.
    pub(super) fn unmerged(&self) -> Result<Vec<String>> {
        let paths = self.run(&["diff", "--name-only", "--diff-filter=U"])?;
        Ok(paths.lines().map(str::to_owned).collect())
    }

    pub(super) fn release(&self) -> Result<Release> {
        Release::from_makefile(&self.run(&["show", "HEAD:Makefile"])?)
    }
}

/// The git setting in which `apply` tells `export` where a branch starts.
pub(super) fn base_setting(branch: &str) -> String {
    format!("branch.{branch}.perfclockBase")
}

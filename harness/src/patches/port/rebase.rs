//! The scratch repository in which git does the merging, and a person resolves its conflicts.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

use super::todo::Todo;
use crate::{
    host::{job, key::Key},
    patches::{git::Repository, mail::Author, series::Series},
};

/// In place of the user's settings, where those would get in the way.
const SETTINGS: [(&str, &str); 8] = [
    ("core.hooksPath", "/dev/null"),
    ("core.autocrlf", "false"),
    // A message may have lines that begin with #.
    ("core.commentChar", ";"),
    ("commit.gpgSign", "false"),
    ("gc.auto", "0"),
    ("rebase.missingCommitsCheck", "ignore"),
    ("rebase.updateRefs", "false"),
    ("rerere.enabled", "true"),
];

/// Names the backport that the rebase started from. It is set last, so it marks a sound start.
const STARTED_FROM: &str = "perfclock.startedFrom";

/// The commits of the new backport.
pub(super) const RANGE: &str = "base..HEAD";

pub(super) struct Rebase(pub Repository);

impl Rebase {
    pub(super) fn at(top: PathBuf) -> Self {
        Self(Repository { top })
    }

    /// Whether an earlier run left work here, which `git rebase --abort` has not undone.
    pub(super) fn is_under_way(&self) -> bool {
        self.0.top.join(".git").is_dir()
            && self.0.run(&["config", "--local", STARTED_FROM]).is_ok()
            && (self.is_stopped() || self.0.commit("HEAD").ok() != self.0.commit("base").ok())
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.0.top.join(".git/rebase-merge").exists()
    }

    /// Returns whether there was anything to remove.
    pub(super) fn remove(&self) -> Result<bool> {
        let (top, exists) = (&self.0.top, self.0.top.exists());
        if exists {
            fs::remove_dir_all(top).with_context(|| format!("cannot remove {}", top.display()))?;
        }
        Ok(exists)
    }

    /// An empty repository. `committer` shows only in a new cover letter.
    pub(super) fn create(&self, committer: &Author) -> Result<()> {
        self.remove()?;
        let top = &self.0.top;
        fs::create_dir(top).with_context(|| format!("cannot create {}", top.display()))?;
        self.0.run(&["init", "-q", "--template="])?;
        let identity = [
            ("user.name", &*committer.name),
            ("user.email", &committer.email),
        ];
        for (name, value) in SETTINGS
            .iter()
            .chain(&identity)
            .filter(|(_, v)| !v.is_empty())
        {
            self.0.run(&["config", name, value])?;
        }
        Ok(())
    }

    pub(super) fn start(&self, todo: &Todo, backport: &Series) -> Result<()> {
        self.0.run(&["update-ref", "refs/tags/base", &todo.base])?;
        self.0
            .run(&["checkout", "-q", "--force", "-B", "port", "base"])?;
        fs::write(self.0.top.join(".git/todo"), &todo.list)?;
        self.rebase(&["--interactive", "--empty=keep", "--no-autosquash", "base"])?;
        self.0.run(&["config", STARTED_FROM, &key(backport)])?;
        Ok(())
    }

    /// Goes on as far as it can, if the person has not done so.
    pub(super) fn resume(&self, backport: &Series) -> Result<()> {
        ensure!(
            self.0.run(&["config", STARTED_FROM])? == key(backport),
            "its patches were edited after the port began, and would be overwritten; \
             undo that, or start again after `series port --abort`"
        );
        if self.is_stopped() && self.0.unmerged()?.is_empty() {
            self.rebase(&["--continue"])?;
        }
        Ok(())
    }

    /// A conflict is no error.
    fn rebase(&self, args: &[&str]) -> Result<()> {
        let mut git = self.0.command(&["rebase"]);
        git.args(args)
            .env("GIT_EDITOR", "true")
            .env("GIT_SEQUENCE_EDITOR", "cp .git/todo");
        match job::output(&mut git) {
            Err(error) if self.0.unmerged()?.is_empty() => {
                Err(error.context(format!("see `git status` in {}", self.0.top.display())))
            }
            _ => Ok(()),
        }
    }

    /// Fails if the finished rebase is not fit to export.
    pub(super) fn verify(&self) -> Result<()> {
        let top = self.0.top.display();
        ensure!(
            self.0.run(&["status", "--porcelain", "-uno"])?.is_empty(),
            "{top} has uncommitted changes; commit or discard them"
        );
        let marked = self
            .0
            .run(&["log", "--format=%s", "-G^(<{7}|>{7}) ", RANGE])?;
        ensure!(
            marked.is_empty(),
            "\"{}\" has conflict markers; remove them with `git rebase -i base` in {top}",
            marked.lines().last().unwrap_or_default()
        );
        Ok(())
    }
}

fn key(series: &Series) -> String {
    let mails = series.patches.iter().map(|patch| &patch.mail);
    mails.fold(Key::default(), Key::with).finish()
}

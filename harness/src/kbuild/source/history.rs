//! The commits of the user's git tree, read without checking any out.

use std::{collections::HashSet, ffi::OsString, os::unix::ffi::OsStringExt, path::Path};

use anyhow::{Context, Result, ensure};

use crate::{
    kbuild::{
        node::Node,
        tree::{Change, Tree},
    },
    patches::git::Repository,
};

/// Oldest first, each as its id and its subject.
pub(crate) fn commits(dir: &Path, range: &str) -> Result<Vec<(String, String)>> {
    ensure!(
        range.contains(".."),
        "`{range}` is no range; for the commits after it, give {range}.."
    );
    let list = [
        "rev-list",
        "--reverse",
        "--topo-order",
        "--oneline",
        "--end-of-options",
        range,
        "--",
    ];
    let list = Repository::open(dir)?
        .run(&list)
        .with_context(|| format!("cannot list the commits {range}"))?;
    let commits = list
        .lines()
        .map(|line| line.split_once(' ').unwrap_or((line, "")));
    Ok(commits
        .map(|(id, subject)| (id.into(), subject.into()))
        .collect())
}

/// Turns `tree`, which is `dir` as it stands, into `commit`.
pub(crate) fn go_to_commit(tree: &mut Tree, dir: &Path, commit: &str) -> Result<()> {
    let git = Repository::open(dir)?;
    let untracked = git.run(&["ls-files", "-z", "--others", "--exclude-standard"])?;
    (tree.changes).extend(
        untracked
            .split_terminator('\0')
            .map(|path| (path.into(), Change::Deleted)),
    );
    let id = git.commit(commit)?;
    let raw = git.run(&["diff-index", "--raw", "-z", "--no-renames", &id, "--"])?;
    // That also has each file whose date alone has changed, which after a copy is all of them.
    let staged = [
        "diff-index",
        "--cached",
        "--name-only",
        "-z",
        "--no-renames",
        &id,
        "--",
    ];
    let lists = [
        git.run(&staged)?,
        git.run(&["ls-files", "-z", "--modified"])?,
    ];
    let differing = HashSet::<_>::from_iter(lists.iter().flat_map(|list| list.split('\0')));
    // Each is `:MODE MODE BLOB BLOB STATUS` and a path, with the commit's side first.
    for pair in Vec::from_iter(raw.split('\0')).chunks_exact(2) {
        let (fields, path) = (Vec::from_iter(pair[0].split(' ')), pair[1]);
        if !differing.contains(path) {
            continue;
        }
        let content = || {
            let blob = git.command(&["cat-file", "blob", fields[2]]).output()?;
            ensure!(blob.status.success(), "git cannot read {commit}:{path}");
            Ok(blob.stdout)
        };
        let change = match fields[0] {
            ":000000" | ":160000" => Change::Deleted,
            ":120000" => Change::Patched(Node::Link(OsString::from_vec(content()?).into())),
            mode => Change::Patched(Node::File {
                bytes: content()?,
                executable: mode == ":100755",
            }),
        };
        tree.changes.insert(path.into(), change);
    }
    Ok(())
}

//! A module's source, and the copy of it in which make runs.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

use crate::{
    host::{
        cache::{self, remove_path},
        key::Key,
    },
    kbuild::node::Node,
};

const MAX_FILES: usize = 20_000;
/// A larger file goes by its time stamp, and is not read.
const MAX_READ: u64 = 8 << 20;
/// A larger one is taken for a disk image, and left out.
const MAX_COPIED: u64 = 256 << 20;
/// What an earlier build in the user's directory has left. Make would take it for its own.
const LEFTOVERS: [&str; 9] = [
    ".o",
    ".ko",
    ".mod",
    ".mod.c",
    ".cmd",
    ".o.d",
    "modules.order",
    "Module.symvers",
    "built-in.a",
];
/// Beside the copy: the files that were put in it.
const LIST: &str = "copied.json";

enum Content {
    Read(Node),
    Large(PathBuf),
}

pub(super) struct Source {
    files: BTreeMap<PathBuf, Content>,
    pub key: Key,
}

pub(crate) fn check(dir: &Path) -> Result<()> {
    ensure!(
        dir.metadata()?.is_dir(),
        "it is not a directory; give the one with the module's source"
    );
    ensure!(
        ["Kbuild", "Makefile"]
            .iter()
            .any(|name| dir.join(name).is_file()),
        "it has no Kbuild or Makefile; one with the line `obj-m += NAME.o` builds NAME.c"
    );
    ensure!(!holds_kbuild(dir), "it is a kernel; --source takes that");
    Ok(())
}

/// A kernel's source, build or headers. `is_kernel_tree` would also take a module with a Kconfig.
fn holds_kbuild(dir: &Path) -> bool {
    dir.join("scripts/Kbuild.include").exists() || dir.join("include/config").is_dir()
}

fn is_wanted(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    match entry.file_type().is_dir() {
        _ if entry.depth() == 0 => true,
        true => {
            name != ".git"
                && !holds_kbuild(entry.path())
                && !entry.path().join("CACHEDIR.TAG").exists()
        }
        false => !LEFTOVERS.iter().any(|end| name.ends_with(end)),
    }
}

impl Source {
    pub(super) fn read(dir: &Path) -> Result<Self> {
        let (mut files, mut key) = (BTreeMap::new(), Key::default());
        let walk = WalkDir::new(dir).follow_links(true).sort_by_file_name();
        // An error is a link that leads nowhere or in a circle, or what we may not read.
        for entry in walk.into_iter().filter_entry(is_wanted).flatten() {
            if !entry.file_type().is_file() {
                continue;
            }
            ensure!(
                files.len() < MAX_FILES,
                "it has over {MAX_FILES} files; give the module's own directory"
            );
            let (real, found) = (entry.path().canonicalize()?, entry.metadata()?);
            let name = entry.path().strip_prefix(dir)?;
            let (content, version) = match found.len() {
                size if size > MAX_COPIED => continue,
                size if size > MAX_READ => (
                    Content::Large(real),
                    format!("{}.{}", found.ctime(), found.ctime_nsec()),
                ),
                _ => {
                    let node = Node::read(&real)
                        .with_context(|| format!("cannot read {}", entry.path().display()))?;
                    let Some(node) = node else { continue };
                    let version = node.digest();
                    (Content::Read(node), version)
                }
            };
            key = key.with(name.as_os_str().as_encoded_bytes()).with(version);
            files.insert(name.to_owned(), content);
        }
        Ok(Self { files, key })
    }

    /// Writes only the files that differ, so that make compiles only those.
    pub(super) fn copy_to(&self, copy: &Path) -> Result<()> {
        let list = copy.with_file_name(LIST);
        let names = Vec::from_iter(self.files.keys().map(|name| name.to_string_lossy()));
        let earlier: Option<Vec<String>> = cache::read_json(&list);
        // The object of a file that has gone would still be linked.
        if !earlier.is_some_and(|all| {
            all.iter()
                .all(|name| self.files.contains_key(Path::new(name)))
        }) {
            remove_path(copy)?;
        }
        cache::write_json(&list, &names)?;
        fs::create_dir_all(copy)?;
        for (name, content) in &self.files {
            let path = copy.join(name);
            match content {
                Content::Read(node) if Node::read(&path)?.as_ref() == Some(node) => {}
                Content::Read(node) => node.write(&path)?,
                Content::Large(file) => {
                    let changed =
                        |file: &Path| file.metadata().ok().map(|it| (it.ctime(), it.ctime_nsec()));
                    if changed(&path) <= changed(file) {
                        fs::create_dir_all(path.parent().unwrap_or(copy))?;
                        remove_path(&path).and_then(|()| fs::copy(file, &path))?;
                    }
                }
            }
        }
        Ok(())
    }
}

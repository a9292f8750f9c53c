//! `series port`, given the sources that the kernel build knows how to find.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{
    exit::Exit,
    host::cache::Cache,
    kbuild::{
        source::{Number, Source},
        tree::Tree,
    },
    patches::{
        port::{self, Request},
        version::{Release, Version},
    },
};

pub(crate) fn run(request: &Request, given: &[PathBuf]) -> Result<Exit> {
    let mut sources = Sources::default();
    for path in given {
        let cache = Cache::open()?;
        sources.add(Source::locate(path, &cache)?, &cache)?;
    }
    port::run(request, &mut |version| sources.directory(version))
}

#[derive(Default)]
struct Sources {
    directories: BTreeMap<Version, PathBuf>,
    /// Keeps `clean` away from what was unpacked.
    held: Vec<Tree>,
}

impl Sources {
    fn add(&mut self, source: Source, cache: &Cache) -> Result<()> {
        let dir = match source {
            // Few of its files are needed, so it is not copied into the cache.
            Source::Directory(dir) => dir,
            tarball @ Source::Tarball(_) => {
                let tree = tarball.tree(cache)?;
                let dir = tree.base_directory().to_owned();
                self.held.push(tree);
                dir
            }
        };
        let version = Release::from_makefile(&fs::read_to_string(dir.join("Makefile"))?)?.version;
        let earlier = self.directories.insert(version, dir);
        ensure!(
            earlier.is_none(),
            "two sources are Linux {version}; give one for each version"
        );
        Ok(())
    }

    fn directory(&mut self, version: Version) -> Result<PathBuf> {
        let missing = || format!("there is no source for Linux {version}; give one with --source");
        if !self.directories.contains_key(&version) {
            // A later release may have superseded a patch.
            let name = Number::oldest_source(version)?.with_context(missing)?;
            let cache = Cache::open()?;
            self.add(Source::packaged(Some(&name), &cache)?, &cache)?;
        }
        self.directories
            .get(&version)
            .cloned()
            .with_context(missing)
    }
}

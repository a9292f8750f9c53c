//! A place where make runs, kept between builds so that an edit costs only what depends on it.
//!
//! `linux/` is hard links into the shared source, except for the files that differ from it.
//! Objects go to `linux/.build`: from directly below the source, Kbuild records relative paths,
//! so a copy of a work tree is as up to date as its original.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{config::Config, make_log, node::Node, recovery, toolchain::Toolchain, tree::Tree};
use crate::{
    exit::Fault,
    host::{
        cache::{self, Cache, Entry, Shelf, WriteLock, remove_path},
        job,
        key::Key,
    },
    progress::Step,
};

const SOURCE: &str = "linux";
const OBJECTS: &str = "linux/.build";
const LOG: &str = "make.log";
const STATE: &str = "state.json";
/// Exists from the start of a make until one succeeds.
const UNFINISHED: &str = "unfinished";

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The digest of each file that differs from the base; empty while it is being replaced.
    changed: BTreeMap<String, String>,
    toolchain: String,
    /// The key of what `.config` was made from.
    configured: String,
    /// The key of the kernel whose modules can be built here as the tree stands, if any.
    #[serde(default)]
    ready_for_modules: String,
}

/// A work tree that this process alone may use.
pub(crate) struct WorkTree {
    entry: Entry,
    lock: WriteLock,
    state: State,
    toolchain: Toolchain,
    kconfig_key: String,
}

impl WorkTree {
    /// Opens the work tree called `label` and makes its source equal to `tree`.
    ///
    /// A new one called `a-b` starts as a copy of `a`, whose objects make reuses where it can.
    pub(crate) fn open(
        cache: &Cache,
        tree: &Tree,
        toolchain: &Toolchain,
        label: &str,
    ) -> Result<Self> {
        ensure_kbuild_accepts(cache.root())?;
        job::require(["make", "flex", "bison", "bc"])?;
        let family = format!("{}-{}-", tree.base.id, toolchain.arch);
        let entry = cache.entry(Shelf::Trees, &format!("{family}{label}"))?;
        let read_state = |dir: &Path| cache::read_json::<State>(&dir.join(STATE));
        entry.ensure_sound(
            |dir| read_state(dir).is_some(),
            |dir, lock| {
                let _step = Step::start("Laying out a work tree");
                if let Some((parent, _)) = label.rsplit_once('-') {
                    let relative = cache.entry(Shelf::Trees, &format!("{family}{parent}"))?;
                    if copy_relative(&relative, dir, entry.path(), lock)? {
                        return Ok(());
                    }
                }
                job::copy("--link", &tree.base.root, &dir.join(SOURCE), lock)?;
                cache::write_json(&dir.join(STATE), &State::default())
            },
        )?;
        let lock = entry.lock()?;
        let mut work = Self {
            state: read_state(entry.path()).context("the work tree lost its state")?,
            toolchain: toolchain.clone(),
            kconfig_key: tree.kconfig_key(),
            entry,
            lock,
        };
        work.recover()?;
        work.sync(tree)?;
        Ok(work)
    }

    pub(crate) fn source(&self) -> PathBuf {
        self.entry.path().join(SOURCE)
    }

    pub(crate) fn objects(&self) -> PathBuf {
        self.entry.path().join(OBJECTS)
    }

    fn save(&self) -> Result<()> {
        cache::write_json(&self.entry.path().join(STATE), &self.state)
    }

    /// Throws away the objects that cannot be trusted.
    fn recover(&mut self) -> Result<()> {
        if self.state.toolchain != self.toolchain.key {
            self.state.configured.clear();
            self.state.ready_for_modules.clear();
            self.save()?;
            remove_path(&self.objects())?;
            self.state.toolchain.clone_from(&self.toolchain.key);
            self.save()?;
        }
        fs::create_dir_all(self.objects())?;
        let unfinished = self.entry.path().join(UNFINISHED);
        if let Ok(marker) = unfinished.metadata() {
            recovery::remove_torn_files(&self.objects(), marker.modified()?)?;
            fs::remove_file(unfinished)?;
        }
        remove_path(&self.temporary())?;
        Ok(fs::create_dir(self.temporary())?)
    }

    fn temporary(&self) -> PathBuf {
        self.entry.path().join("tmp")
    }

    /// Rewrites the files whose content differs from `tree`, and no others.
    fn sync(&mut self, tree: &Tree) -> Result<()> {
        let wanted: BTreeMap<String, String> = tree
            .changes
            .iter()
            .map(|(path, change)| (path.clone(), change.digest()))
            .collect();
        let outdated: BTreeSet<String> = (wanted.keys().chain(self.state.changed.keys()))
            .filter(|path| wanted.get(*path) != self.state.changed.get(*path))
            .cloned()
            .collect();
        if outdated.is_empty() {
            return Ok(());
        }
        let in_flight = outdated.iter().map(|path| (path.clone(), String::new()));
        self.state.changed.extend(in_flight);
        self.state.ready_for_modules.clear();
        self.save()?;
        // In path order, a file goes before the directory that takes its name is filled.
        for path in &outdated {
            let file = self.source().join(path);
            let node = tree.read(path)?;
            if node != Node::read(&file)? {
                node.map_or_else(|| remove_path(&file), |node| node.write(&file))?;
            }
        }
        self.state.changed = wanted;
        self.save()
    }

    /// Makes `.config` from `tinyconfig` and `config`, unless it was made from the same before.
    /// Returns a warning, if there is one.
    pub(crate) fn configure(&mut self, config: &Config) -> Result<Option<String>> {
        let dot_config = self.objects().join(".config");
        let key = Key::of(config.key()).with(&self.kconfig_key).finish();
        if self.state.configured != key || !dot_config.exists() {
            let step = Step::start("Configuring");
            self.state.configured.clear();
            self.state.ready_for_modules.clear();
            self.save()?;
            self.make(&step, ["tinyconfig"])?;
            let merged = config.merge_into(&fs::read_to_string(&dot_config)?);
            fs::write(&dot_config, merged)?;
            self.make(&step, ["olddefconfig"])?;
            self.state.configured = key;
            self.save()?;
        }
        config
            .verify(&fs::read_to_string(&dot_config)?)
            .context(Fault::Unbuildable)
    }

    /// Makes these goals, which leave what the modules of the kernel `key` are built against.
    pub(super) fn prepare_for_modules(&mut self, key: &str, goals: [&str; 3]) -> Result<()> {
        if self.state.ready_for_modules != key {
            let step = Step::start("Preparing the kernel's tree for modules");
            self.make(&step, goals)?;
            step.done();
            self.state.ready_for_modules = key.into();
            self.save()?;
        }
        Ok(())
    }

    /// Runs the kernel's make, and returns what it said besides its progress lines.
    pub(crate) fn make<'a>(
        &self,
        step: &Step,
        args: impl IntoIterator<Item = &'a str>,
    ) -> Result<String> {
        let mut make = self.make_command();
        make.arg("O=.build").args(args);
        self.run(step, make)
    }

    /// A `make` at the top of the source, with the architecture and compiler set, but not `O=`.
    pub(crate) fn make_command(&self) -> Command {
        let mut make = self.toolchain.make();
        make.current_dir(self.source()).env("PWD", self.source());
        make
    }

    /// Runs a build command, which must write only below `objects()` or outside the work tree.
    pub(crate) fn run(&self, step: &Step, command: Command) -> Result<String> {
        let (succeeded, diagnostics) = self.try_run(step, command)?;
        if !succeeded {
            let (shown, log) = (
                make_log::first_error(&diagnostics),
                self.entry.path().join(LOG),
            );
            let error = anyhow!(
                "make failed:\n{shown}\nThe whole log is in {}",
                log.display()
            );
            return Err(if make_log::blames_the_host(&diagnostics) {
                error.context("the host lacks something; try `perfclock-harness doctor`")
            } else {
                error.context(Fault::Unbuildable)
            });
        }
        Ok(diagnostics)
    }

    /// The same for one that may fail. Also returns whether it succeeded.
    pub(crate) fn try_run(&self, step: &Step, mut command: Command) -> Result<(bool, String)> {
        let unfinished = self.entry.path().join(UNFINISHED);
        if !unfinished.exists() {
            fs::write(&unfinished, "")?;
        }
        command.env("TMPDIR", self.temporary());
        let mut done = 0;
        let finished = job::run(command, &self.lock, |line| {
            if let Some(target) = make_log::target(line) {
                done += 1;
                step.update(format_args!("{done} files, {target}"));
            }
        })?;
        fs::write(self.entry.path().join(LOG), &finished.output)?;
        if finished.succeeded {
            fs::remove_file(unfinished)?;
        }
        Ok((finished.succeeded, make_log::diagnostics(&finished.output)))
    }
}

/// The part of an object's absolute path that follows the objects' directory.
pub(crate) fn among_objects(path: &Path) -> Option<PathBuf> {
    let objects = path.ancestors().find(|dir| dir.ends_with(OBJECTS))?;
    Some(path.strip_prefix(objects).ok()?.into())
}

/// Copies `relative` to `dir`, which will be renamed `home`, if it is idle and in good order.
fn copy_relative(relative: &Entry, dir: &Path, home: &Path, lock: &WriteLock) -> Result<bool> {
    let (from, idle) = (relative.path(), relative.try_lock()?);
    if idle.is_none() || !from.join(STATE).exists() || from.join(UNFINISHED).exists() {
        return Ok(false);
    }
    job::copy("--link", &from.join(SOURCE), &dir.join(SOURCE), lock)?;
    remove_path(&dir.join(OBJECTS))?;
    let (objects, their_copy) = (from.join(OBJECTS), dir.join(OBJECTS));
    job::copy("--reflink=auto", &objects, &their_copy, lock)?;
    fs::copy(from.join(STATE), dir.join(STATE))?;

    // objtool's own build records absolute paths. Were it rebuilt, every object would follow.
    let (from, home) = (from.to_string_lossy(), home.to_string_lossy());
    let tools = WalkDir::new(dir.join(OBJECTS).join("tools"));
    for file in tools.into_iter().flatten() {
        if file.path().extension() == Some("cmd".as_ref()) {
            let record = fs::read_to_string(file.path())?;
            fs::write(file.path(), record.replace(&*from, &home))?;
        }
    }
    Ok(true)
}

pub(crate) fn ensure_kbuild_accepts(path: &Path) -> Result<()> {
    let path = path.to_string_lossy();
    let bad = path
        .chars()
        .find(|&c| !c.is_alphanumeric() && !"/._-+@~".contains(c));
    match bad {
        None => Ok(()),
        Some(bad) => Err(anyhow!(
            "Kbuild cannot work in {path}, which has a {bad:?} in it; \
             set PERFCLOCK_CACHE to a path without spaces or punctuation"
        )),
    }
}

//! The steps from a source to a kernel, each skipped if the cache has its result.

use std::{fs, path::Path};

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Kernel,
    config::{self, Config},
    counters,
    external::{self, Headers},
    make_log,
    source::{self, Number, Outside, Source},
    stored::{self, Manifest},
    toolchain::Toolchain,
    tree::{Tree, kernel_paths},
    work_tree::WorkTree,
};
use crate::{
    exit::Fault,
    host::{
        bundle,
        cache::{Cache, Entry, Shelf},
        key::Key,
    },
    patches::{catalog::Catalog, series::Series},
    progress::{self, Step},
    target::{Build, Profile, Stop},
    text::shell_line,
};

/// Finished kernels to keep. An afternoon of edits would otherwise leave gigabytes.
const KERNELS_KEPT: usize = 64;
/// Enough for all of the project's, so that an edit to a check builds none of them again.
const MUTANTS_KEPT: usize = 128;

/// Everything that decides what kernel is built, read once.
pub(crate) struct Recipe {
    pub cache: Cache,
    pub toolchain: Toolchain,
    build: Build,
    source: Source,
    catalog: Option<Catalog>,
    config_with_series: Config,
    config_without_series: Config,
}

/// What a recipe led to last time. It spares a warm run from patching anything.
#[derive(Serialize, Deserialize)]
struct Shortcut {
    kernel: String,
    caveat: Option<String>,
}

impl Recipe {
    pub(crate) fn new(build: &Build) -> Result<Self> {
        ensure!(
            build.image.is_none(),
            "this needs the kernel's source, so it cannot work with --image"
        );
        let root = bundle::root()?;
        let config_with_series = read_config(build, root, true)?;
        let config_without_series = read_config(build, root, false)?;
        let cache = Cache::open()?;
        let toolchain = Toolchain::find(build.arch, build.llvm)?;
        let given = build.patches.as_deref().map(Catalog::read).transpose()?;
        let release = build
            .source
            .as_deref()
            .and_then(source::release_to_download);
        let ours = || Catalog::read(&root.join("kernel-patches"));
        if let Some(release) = release.filter(|_| build.has_our_series()) {
            announce_doubts(release, &ours()?, root)?;
        }
        let source = match &build.source {
            Some(path) => Source::locate(path, &cache),
            None => Source::packaged(build.packaged.as_deref(), &cache),
        };
        let source = source.map_err(|error| cache.explain(error))?;
        let catalog = match &source {
            Source::Tarball(_) if build.has_our_series() => Some(ours()?),
            _ => given,
        };
        Ok(Self {
            build: build.clone(),
            cache,
            toolchain,
            source,
            catalog,
            config_with_series,
            config_without_series,
        })
    }

    /// The source before any patch, and the series that belongs on it.
    pub(crate) fn parts(&self) -> Result<(Tree, Series)> {
        let tree = self.source.tree(&self.cache);
        let mut tree = tree.map_err(|error| self.cache.explain(error))?;
        if let Some(Stop::Commit(commit)) = &self.build.stop {
            let Source::Directory(dir) = &self.source else {
                bail!("--at-commit needs a git tree as --source");
            };
            source::go_to_commit(&mut tree, dir, commit)?;
        }
        let mut series = match &self.catalog {
            Some(catalog) => {
                let release = tree.release()?;
                self.warn_if_out_of_range(&release.name)?;
                catalog.choose(release.version)?
            }
            None => Series::default(),
        };
        series.caveat.iter().for_each(progress::warn_once);
        series.drop_superseded(|path| tree.text(path))?;
        if let Some(Stop::Patches(count)) = self.build.stop {
            series.patches.truncate(count);
        }
        Ok((tree, series))
    }

    /// For a tarball of the user's, whose release shows only once it is unpacked.
    fn warn_if_out_of_range(&self, release: &str) -> Result<()> {
        if self.build.source.is_some()
            && self.build.has_our_series()
            && let Some(number) = release.split('-').next().and_then(Number::parse)
            && let Some(Outside::Older(doubt) | Outside::Newer(doubt)) =
                number.outside_known_range()?
        {
            progress::warn_once(doubt);
        }
        Ok(())
    }

    /// The tarball, if the source is one.
    pub(crate) fn tarball(&self) -> Option<&Path> {
        match &self.source {
            Source::Tarball(tarball) => Some(&tarball.path),
            Source::Directory(_) => None,
        }
    }

    /// The source with its series applied.
    pub(crate) fn tree(&self) -> Result<Tree> {
        Ok(self.tree_and_caveat()?.0)
    }

    fn has_counters(&self) -> bool {
        self.build.profiles.contains(&Profile::Coverage)
    }

    fn tree_and_caveat(&self) -> Result<(Tree, Option<String>)> {
        let (mut tree, series) = self.parts()?;
        series.patches.iter().try_for_each(|p| tree.apply(p))?;
        if self.has_counters() {
            counters::add(&mut tree, &kernel_paths(&series))?;
        }
        ensure!(
            !(self.build.unpatched && tree.has_series()?),
            "--unpatched, but {} has the series in it; check out its base instead",
            self.source
        );
        Ok((tree, series.caveat))
    }

    pub(super) fn kernel(&self) -> Result<Kernel> {
        let memo = self
            .source
            .id()
            .filter(|_| self.build.stop.is_none())
            .map(|source| {
                Key::of(source)
                    .with(self.catalog.as_ref().map(Catalog::key).unwrap_or_default())
                    .with(self.config_with_series.key())
                    .with(self.config_without_series.key())
                    .with(&self.toolchain.key)
                    .finish()
            });
        if let Some(known) = memo.as_ref().and_then(|m| self.cache.recall::<Shortcut>(m)) {
            let entry = self.cache.entry(Shelf::Kernels, &known.kernel)?;
            if let Some(manifest) = Manifest::read(entry.path()) {
                known.caveat.iter().for_each(progress::warn_once);
                let kernel = manifest.into_kernel(entry, self.build.arch);
                return self.with_modules(kernel, &known.kernel, || self.tree());
            }
        }
        let (tree, caveat) = self.tree_and_caveat()?;
        let built = self.build(&tree)?;
        if let Some(memo) = memo {
            let kernel = self.kernel_key(&tree)?;
            self.cache.remember(&memo, &Shortcut { kernel, caveat });
        }
        Ok(built)
    }

    pub(crate) fn config(&self, tree: &Tree) -> Result<&Config> {
        Ok(if tree.has_series()? {
            &self.config_with_series
        } else {
            &self.config_without_series
        })
    }

    fn kernel_key(&self, tree: &Tree) -> Result<String> {
        let key = Key::of(tree.image_key());
        let key = key.with(self.config(tree)?.key());
        Ok(key.with(&self.toolchain.key).finish())
    }

    /// Builds any variation of this recipe's tree, in the recipe's own work tree.
    pub(crate) fn build(&self, tree: &Tree) -> Result<Kernel> {
        self.build_on(Shelf::Kernels, KERNELS_KEPT, tree)
    }

    pub(crate) fn build_mutant(&self, tree: &Tree) -> Result<Kernel> {
        self.build_on(Shelf::Mutants, MUTANTS_KEPT, tree)
    }

    fn build_on(&self, shelf: Shelf, kept: usize, tree: &Tree) -> Result<Kernel> {
        let key = self.kernel_key(tree)?;
        let entry = self.cache.entry(shelf, &key)?;
        let is_sound = |dir: &Path| Manifest::read(dir).is_some();
        let made = entry.ensure_sound(is_sound, |dir, _| self.compile(tree, &key, dir));
        made.map_err(|error| self.cache.explain(error))?;
        self.cache.trim(shelf, kept)?;
        let manifest = Manifest::read(entry.path());
        let manifest = manifest.ok_or_else(|| anyhow::anyhow!("the kernel left the cache"))?;
        let kernel = manifest.into_kernel(entry, self.build.arch);
        self.with_modules(kernel, &key, || Ok(tree.clone()))
    }

    /// Adds those of `--module` to the kernel `key`, which was made from `tree`.
    fn with_modules(
        &self,
        mut kernel: Kernel,
        key: &str,
        tree: impl Fn() -> Result<Tree>,
    ) -> Result<Kernel> {
        kernel.require_modules(&self.build.modules)?;
        let headers = || self.module_headers(&kernel, key, &tree()?);
        kernel.external =
            external::build(&self.build.modules, Key::of(key), &self.toolchain, headers)?;
        Ok(kernel)
    }

    fn module_headers(&self, kernel: &Kernel, key: &str, tree: &Tree) -> Result<Headers> {
        let mut work = self.work_tree(tree)?;
        work.configure(self.config(tree)?)?;
        let image = kernel.image.file_name().unwrap_or_default();
        let (image, version) = (image.to_string_lossy(), version_argument(key));
        work.prepare_for_modules(key, [&image, "modules", &version])?;
        Ok(Headers::Ours(work.into()))
    }

    /// For `kernel`, which this recipe has made.
    pub(super) fn headers_of(&self, kernel: &Kernel) -> Result<Headers> {
        let tree = self.tree()?;
        self.module_headers(kernel, &self.kernel_key(&tree)?, &tree)
    }

    fn work_tree(&self, tree: &Tree) -> Result<WorkTree> {
        // Other patches than ours are seldom in sched.h, so both sides of a comparison share objects.
        let home = self.label(tree.has_series()?);
        WorkTree::open(&self.cache, tree, &self.toolchain, &home)
    }

    /// The variant's name. Those whose objects would nearly all differ get work trees of their own.
    fn label(&self, patched: bool) -> String {
        let mut label = match self.source {
            Source::Directory(_) => "directory",
            Source::Tarball(_) if patched => "patched",
            Source::Tarball(_) => "unpatched",
        }
        .to_owned();
        for variant in self
            .build
            .profile_names()
            .chain(self.build.llvm.then(|| "llvm".into()))
        {
            label = format!("{label}+{variant}");
        }
        if !self.build.config.is_empty() || !self.build.fragments.is_empty() {
            label += "-custom";
        }
        label
    }

    fn compile(&self, tree: &Tree, key: &str, dir: &Path) -> Result<()> {
        let (arch, release) = (self.build.arch, tree.release()?.name);
        let label = self.label(!self.build.unpatched);
        let mut work = self.work_tree(tree)?;
        let warning = work.configure(self.config(tree)?)?;
        let dot_config = fs::read_to_string(work.objects().join(".config"))?;
        let image = stored::image_path(arch, &dot_config);
        let has_modules = !config::set_to("m", &dot_config).is_empty();
        let has_scripts = config::set_to("y", &dot_config).contains("GDB_SCRIPTS");

        let step = Step::start(format_args!("Building Linux {release} ({arch}, {label})"));
        let version = version_argument(key);
        let goals = [stored::file_name(image)]
            .into_iter()
            .chain(has_modules.then_some("modules"));
        let said = work.make(&step, goals.chain([&*version]))?;
        if has_scripts {
            work.make(&step, [&version, "scripts_gdb"])?;
            stored::collect_gdb_scripts(&work.objects(), dir)?;
        }
        if self.has_counters() {
            stored::collect_gcov_notes(&work.objects(), dir)?;
        }
        if has_modules {
            stored::collect_modules(&work.objects(), dir)?;
        }
        make_log::show_warnings(&said);
        step.done();
        Manifest {
            source: self.source.to_string(),
            compiler: self.toolchain.compiler.clone(),
            image: stored::file_name(image).to_owned(),
            image_size: stored::collect(&work.objects(), image, dir)?,
            release,
            identity: identity(key),
            warning,
        }
        .write(dir)
    }

    /// A directory of things other than a kernel, made from `tree` once for each `key`.
    ///
    /// `make` gets the work tree called `label`, and the empty directory to fill.
    pub(crate) fn product(
        &self,
        tree: &Tree,
        label: &str,
        key: Key,
        make: impl FnOnce(&mut WorkTree, &Path) -> Result<()>,
    ) -> Result<Entry> {
        let name = format!("{label}-{}", key.with(&self.toolchain.key).finish());
        let entry = self.cache.entry(Shelf::Products, &name)?;
        let work = || WorkTree::open(&self.cache, tree, &self.toolchain, label);
        let made = entry.ensure(|dir, _| make(&mut work()?, dir));
        made.map_err(|error| self.cache.explain(error))?;
        Ok(entry)
    }

    /// A directory whose `include/` holds the patched tree's installed headers.
    pub(crate) fn headers(&self, tree: &Tree) -> Result<Entry> {
        let key = Key::of(tree.image_key());
        self.product(tree, "headers", key, |work, dir| {
            crate::host::job::require(["rsync"])?;
            let step = Step::start(format_args!("Installing {} headers", self.build.arch));
            let destination = format!("INSTALL_HDR_PATH={}", dir.display());
            work.make(&step, [&destination, "headers_install"])?;
            step.done();
            Ok(())
        })
    }
}

fn identity(key: &str) -> String {
    format!("perfclock-{key}")
}

/// Makes the identity part of `uname -v`, at the cost of recompiling one small file.
fn version_argument(key: &str) -> String {
    format!("KBUILD_BUILD_VERSION={}", identity(key))
}

/// Says before the download that the series may not apply, and stops where that is likely.
fn announce_doubts(release: Number, ours: &Catalog, root: &Path) -> Result<()> {
    match release.outside_known_range()? {
        Some(Outside::Older(doubt)) => {
            let anyway = shell_line([Path::new("--patches"), &root.join("kernel-patches")]);
            let error = anyhow!("{doubt}; choose a later release, or try it anyway with {anyway}");
            return Err(error.context(Fault::Unbuildable));
        }
        Some(Outside::Newer(doubt)) => progress::warn_once(doubt),
        None => ours
            .choose(release.0)?
            .caveat
            .iter()
            .for_each(progress::warn_once),
    }
    Ok(())
}

fn read_config(build: &Build, root: &Path, with_series: bool) -> Result<Config> {
    let mut ours = vec![
        "qemu/config/base.config".to_owned(),
        format!("qemu/config/{}.config", build.arch),
    ];
    for profile in build.profile_names() {
        ours.push(format!("qemu/config/{profile}.config"));
        let for_arch = format!("qemu/config/{profile}-{}.config", build.arch);
        ours.extend(root.join(&for_arch).exists().then_some(for_arch));
    }
    ours.push("harness/config/perf.config".into());
    if with_series {
        ours.push("harness/config/series.config".into());
    }
    let mut config = Config::default();
    for fragment in ours {
        config.add_ours(&root.join(fragment))?;
    }
    for fragment in &build.fragments {
        config.add_wanted(fragment)?;
    }
    for fragment in &build.config {
        config.add_users(fragment)?;
    }
    Ok(config)
}

//! Out-of-tree modules, built against a kernel without a write to the user's directory.

mod copy;

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use copy::Source;
pub(crate) use copy::check;
use serde::{Deserialize, Serialize};

use super::{
    make_log,
    toolchain::Toolchain,
    work_tree::{WorkTree, ensure_kbuild_accepts},
};
use crate::{
    exit::Fault,
    host::{
        cache::{self, Cache, Entry, Shelf},
        job,
        key::Key,
    },
    progress::Step,
};

const BUILDS_KEPT: usize = 32;
const MANIFEST: &str = "modules.json";
/// A shell changes these from one command to the next, so make does not get them.
const FLEETING: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];
pub(super) const SYMBOL_LIST: &str = "Module.symvers";

#[derive(Clone, Debug)]
pub(crate) struct External {
    /// Such as `dm-foo.ko`.
    pub file_name: String,
    pub with_debug_info: PathBuf,
    pub stripped: PathBuf,
    /// Where source files were for the build, and where the user knows them to be.
    pub moved: [(PathBuf, PathBuf); 2],
    _entry: Arc<Entry>,
}

impl External {
    pub(crate) fn guest_path(&self) -> String {
        format!("/run/perfclock-modules/{}", self.file_name)
    }
}

/// What `make -C` is given to build a module.
pub(crate) enum Headers {
    Ours(Box<WorkTree>),
    Given(PathBuf),
}

impl Headers {
    pub(crate) fn dir(&self) -> Result<PathBuf> {
        match self {
            Self::Ours(work) => Ok(work.objects()),
            Self::Given(dir) => Ok(dir.canonicalize()?),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    file_names: Vec<String>,
    copy: PathBuf,
    kernel_source: PathBuf,
}

/// `kernel` names the kernel, whose `headers` are asked for only if something has to be built.
/// A later directory's modules can use what an earlier one's export.
pub(super) fn build(
    dirs: &[PathBuf],
    kernel: Key,
    toolchain: &Toolchain,
    headers: impl Fn() -> Result<Headers>,
) -> Result<Vec<External>> {
    let cache = Cache::open()?;
    let mut key = kernel.with(&toolchain.key).with(environment());
    let (mut modules, mut symbol_lists) = (Vec::<External>::new(), Vec::new());
    for dir in dirs {
        let source = Source::read(dir)
            .with_context(|| format!("cannot use the module in {}", dir.display()))?;
        key = key.with(source.key.clone().finish());
        let entry = Arc::new(cache.entry(Shelf::Modules, &key.clone().finish())?);
        let made = entry.ensure(|out, _| {
            let job = Compilation {
                cache: &cache,
                toolchain,
                dir,
                symbol_lists: &symbol_lists,
            };
            job.run(&source, &headers()?, out)
        });
        made.map_err(|error| cache.explain(error))?;
        let manifest: Manifest =
            cache::read_json(&entry.path().join(MANIFEST)).context("the module left the cache")?;
        for file_name in manifest.file_names {
            ensure!(
                modules.iter().all(|it| it.file_name != file_name),
                "--module builds {file_name} twice"
            );
            modules.push(External {
                with_debug_info: entry.path().join("debug").join(&file_name),
                stripped: entry.path().join(&file_name),
                moved: [
                    (manifest.copy.clone(), dir.clone()),
                    (manifest.kernel_source.clone(), PathBuf::new()),
                ],
                file_name,
                _entry: Arc::clone(&entry),
            });
        }
        symbol_lists.push(entry.path().join(SYMBOL_LIST).display().to_string());
    }
    cache.trim(Shelf::Modules, BUILDS_KEPT)?;
    Ok(modules)
}

/// All of it counts, since a Makefile can compute a variable's name, or run a script that reads it.
fn environment() -> String {
    let lasting = env::vars_os().filter(|(name, _)| !FLEETING.iter().any(|it| name == it));
    format!("{:?}", BTreeMap::from_iter(lasting))
}

struct Compilation<'a> {
    cache: &'a Cache,
    toolchain: &'a Toolchain,
    dir: &'a Path,
    symbol_lists: &'a [String],
}

impl Compilation<'_> {
    fn run(&self, source: &Source, headers: &Headers, out: &Path) -> Result<()> {
        ensure_kbuild_accepts(self.cache.root())?;
        let kbuild = headers.dir()?;
        let kernel_source = match headers {
            Headers::Ours(work) => work.source(),
            Headers::Given(_) => PathBuf::new(),
        };
        let name = Key::of(format!("{:?}", (self.dir.canonicalize()?, &kbuild))).finish();
        let work = self.cache.entry(Shelf::Trees, &format!("module-{name}"))?;
        work.ensure(|_, _| Ok(()))?;
        let (lock, copy) = (work.lock()?, work.path().join("module"));
        source.copy_to(&copy)?;

        let step = Step::start(format_args!(
            "Building the module in {}",
            self.dir.display()
        ));
        let mut make = self.toolchain.make();
        for name in FLEETING {
            make.env_remove(name);
        }
        make.current_dir(&copy)
            .env("PWD", &copy)
            .arg("-C")
            .arg(&kbuild);
        make.arg(format!("M={}", copy.display()));
        make.env("KBUILD_EXTRA_SYMBOLS", self.symbol_lists.join(" "));
        make.args(["KCFLAGS=-g", "modules"]);
        let finished = job::run(make, &lock, |_| ())?;
        let (ours, theirs) = (copy.display().to_string(), self.dir.display().to_string());
        let said = make_log::diagnostics(&finished.output).replace(&ours, &theirs);
        if !finished.succeeded {
            let mut shown = make_log::first_error(&said);
            if shown.contains("../") && shown.contains("No ") {
                shown += "\nOnly that directory is copied for the build. To use files above it, \
                    give one above, whose Kbuild has `obj-m += SUBDIRECTORY/`.";
            }
            return Err(anyhow!(shown).context(Fault::UnbuildableModule));
        }
        make_log::show_warnings(&said);

        let mut file_names = Vec::new();
        fs::create_dir(out.join("debug"))?;
        for module in make_log::built_modules(&copy).unwrap_or_default() {
            let name = module
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            let (built, stripped) = (copy.join(module), out.join(&name));
            fs::copy(&built, out.join("debug").join(&name))?;
            job::output(
                self.toolchain
                    .objcopy()
                    .arg("--strip-debug")
                    .args([built, stripped]),
            )?;
            file_names.push(name);
        }
        ensure!(
            !file_names.is_empty(),
            "{theirs} builds no module; if its Makefile has `obj-$(CONFIG_NAME)`, set CONFIG_NAME=m in the environment"
        );
        fs::copy(copy.join(SYMBOL_LIST), out.join(SYMBOL_LIST))?;
        step.done();
        cache::write_json(
            &out.join(MANIFEST),
            &Manifest {
                file_names,
                copy,
                kernel_source,
            },
        )
    }
}

//! A kernel's modules, laid out and indexed as `modprobe` wants them.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use object::{LittleEndian, Object, ObjectSection, read::elf::ElfFile64};
use walkdir::WalkDir;

use super::{Kernel, external::External, make_log};
use crate::{
    host::{
        cache::{Cache, Entry, Shelf, WriteLock, remove_path},
        job,
        key::Key,
    },
    progress::Step,
};

const ORDER: &str = "modules.order";
const RELEASE: &str = "include/config/kernel.release";
/// What a build tree says about its modules. An installed kernel has all but the first.
pub(super) const TREE_FILES: [&str; 4] =
    [RELEASE, ORDER, "modules.builtin", "modules.builtin.modinfo"];
/// Endings of compressed modules, and their programs. Not every `modprobe` or kernel can read them.
const PACKERS: [(&str, &str); 3] = [("xz", "xz"), ("zst", "zstd"), ("gz", "gzip")];

pub(crate) struct Modules {
    /// `/lib/modules/RELEASE`.
    pub guest_dir: PathBuf,
    pub host_dir: PathBuf,
    pub bytes: u64,
    pub entry: Arc<Entry>,
    /// The `modules.dep` of the kernel's own modules, if it has any.
    own_index: Option<PathBuf>,
}

impl Modules {
    /// The kernel's own, and those of `--module`. Nothing if there are none.
    pub(crate) fn of(kernel: &Kernel) -> Result<Option<Self>> {
        let own = kernel
            .modules
            .as_deref()
            .map(Self::prepare)
            .transpose()?
            .flatten();
        match kernel.external.is_empty() {
            true => Ok(own),
            false => {
                let mut all = Self::with_links(own.as_ref(), &kernel.external)?;
                all.own_index = own.and_then(|own| own.own_index);
                Ok(Some(all))
            }
        }
    }

    /// From a build tree or an installed kernel's directory, which is only read. Nothing if it has none.
    fn prepare(from: &Path) -> Result<Option<Self>> {
        let (release, files) = survey(from)?;
        if files.is_empty() {
            return Ok(None);
        }
        let key =
            (files.values()).try_fold(Key::of(&release), |key, path| key.with_version_of(path))?;
        let modules = Self::cached(&release, key, |base, dir, _| {
            let step = Step::start(format_args!("Preparing the modules of Linux {release}"));
            install(from, &files, dir)?;
            index(base, &release)?;
            step.done();
            Ok(())
        });
        modules.map(Some)
    }

    /// `own` with links to where the guest gets the `external` ones. It outlasts edits to their code.
    fn with_links(own: Option<&Self>, external: &[External]) -> Result<Self> {
        let (mut key, mut release) = (
            Key::of(format!("{:?}", own.map(|it| &it.host_dir))),
            String::new(),
        );
        for module in external {
            let facts = interface(&module.stripped)?;
            let magic = facts
                .iter()
                .find_map(|fact| fact.strip_prefix("vermagic=")?.split(' ').next());
            release = magic
                .with_context(|| format!("{} has no vermagic", module.file_name))?
                .into();
            key = key.with(&module.file_name).with(facts.join("\n"));
        }
        Self::cached(&release, key, |base, dir, lock| {
            let _step = Step::start("Indexing the modules");
            // depmod prefers what is there to the kernel's own of the same name.
            let updates = dir.join("updates");
            fs::create_dir_all(&updates)?;
            if let Some(own) = own {
                job::copy("--link", &own.host_dir, dir, lock)?;
            }
            let link = |target: &Path, module: &External| {
                let path = updates.join(&module.file_name);
                remove_path(&path).and_then(|()| symlink(target, &path))
            };
            external.iter().try_for_each(|it| link(&it.stripped, it))?;
            index(base, &release)?;
            Ok(external
                .iter()
                .try_for_each(|it| link(it.guest_path().as_ref(), it))?)
        })
    }

    /// `fill` gets an empty directory, and the path of `lib/modules/RELEASE` in it.
    fn cached(
        release: &str,
        key: Key,
        fill: impl FnOnce(&Path, &Path, &WriteLock) -> Result<()>,
    ) -> Result<Self> {
        let cache = Cache::open()?;
        let entry = cache.entry(Shelf::Products, &format!("modules-{}", key.finish()))?;
        let relative = Path::new("lib/modules").join(release);
        let made = entry.ensure(|base, lock| fill(base, &base.join(&relative), lock));
        made.map_err(|error| cache.explain(error))?;
        let host_dir = entry.path().join(&relative);
        let installed = WalkDir::new(&host_dir).into_iter().flatten();
        Ok(Self {
            bytes: installed
                .filter_map(|file| Some(file.metadata().ok()?.len()))
                .sum(),
            guest_dir: Path::new("/").join(relative),
            own_index: Some(host_dir.join("modules.dep")),
            host_dir,
            entry: entry.into(),
        })
    }

    /// Those of `names` that are the kernel's own modules, each after what it depends on, relative to the directory.
    pub(crate) fn load_order(&self, names: &[&str]) -> Result<Vec<String>> {
        let index = self
            .own_index
            .as_ref()
            .map(fs::read_to_string)
            .transpose()?
            .unwrap_or_default();
        let mut order = Vec::new();
        for name in names {
            let mut lines = index.lines().filter_map(|line| line.split_once(':'));
            if let Some((module, needs)) =
                lines.find(|(path, _)| path.ends_with(&format!("/{name}.ko")))
            {
                for path in needs.split_whitespace().rev().chain([module]) {
                    if !order.iter().any(|earlier| earlier == path) {
                        order.push(path.to_owned());
                    }
                }
            }
        }
        Ok(order)
    }
}

fn index(base: &Path, release: &str) -> Result<()> {
    // Ordinary users seldom have it on `PATH`.
    let depmod = job::find("depmod")
        .or_else(|| Some("/sbin/depmod".into()).filter(|path: &PathBuf| path.exists()));
    let depmod = depmod.context("modules need depmod (Debian: kmod)")?;
    job::output(Command::new(depmod).arg("--basedir").arg(base).arg(release)).map(drop)
}

/// All that depmod takes from a module.
fn interface(module: &Path) -> Result<Vec<String>> {
    let bytes = fs::read(module)?;
    let elf = ElfFile64::<LittleEndian>::parse(&*bytes)?;
    let mut facts = Vec::new();
    for section in [".modinfo", "__ksymtab_strings"]
        .iter()
        .filter_map(|name| elf.section_by_name(name))
    {
        facts.extend(
            String::from_utf8_lossy(section.data()?)
                .split('\0')
                .map(String::from),
        );
    }
    facts.retain(|fact| !fact.starts_with("srcversion="));
    Ok(facts)
}

/// The release, and for each place below `/lib/modules/RELEASE` the module that belongs there.
fn survey(from: &Path) -> Result<(String, BTreeMap<PathBuf, PathBuf>)> {
    if let Ok(release) = fs::read_to_string(from.join(RELEASE)) {
        let built = make_log::built_modules(from)?
            .into_iter()
            .filter(|path| from.join(path).exists());
        let files = built.map(|path| (Path::new("kernel").join(&path), from.join(path)));
        return Ok((release.trim().into(), files.collect()));
    }
    let mut files = BTreeMap::new();
    for file in WalkDir::new(from) {
        let file = file?;
        let name = file.file_name().to_string_lossy();
        if file.file_type().is_file() && name.split('.').nth(1) == Some("ko") {
            files.insert(file.path().strip_prefix(from)?.into(), file.into_path());
        }
    }
    let release = from.file_name().unwrap_or_default().to_string_lossy();
    Ok((release.into(), files))
}

fn install(from: &Path, files: &BTreeMap<PathBuf, PathBuf>, dir: &Path) -> Result<()> {
    for (place, file) in files {
        let copy = dir.join(place);
        fs::create_dir_all(copy.parent().unwrap_or(dir))?;
        fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    for list in TREE_FILES[1..]
        .iter()
        .filter(|list| from.join(list).exists())
    {
        fs::copy(from.join(list), dir.join(list))?;
    }
    for (ending, program) in PACKERS {
        let packed: Vec<_> = files
            .keys()
            .filter(|path| path.extension() == Some(ending.as_ref()))
            .collect();
        for batch in packed.chunks(500) {
            job::output(
                Command::new(program)
                    .current_dir(dir)
                    .args(["-d", "--"])
                    .args(batch),
            )?;
        }
        // zstd keeps the original.
        packed
            .iter()
            .for_each(|path| _ = fs::remove_file(dir.join(path)));
    }
    Ok(())
}

//! From a `Build` to a kernel that is ready to boot.
//!
//! A `Source` gives a `Tree`, patches change it, and a `WorkTree` is brought into line with it for
//! make. `Recipe` runs those steps and keeps their results in the `Cache`.

pub(crate) mod config;
mod counters;
pub(crate) mod external;
pub(crate) mod make_log;
pub(crate) mod modules;
mod node;
mod recipe;
mod recovery;
pub(crate) mod source;
mod stored;
pub(crate) mod toolchain;
pub(crate) mod tree;
pub(crate) mod work_tree;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use external::{External, Headers};
use perfclock_qemu::{Arch, image_release};
pub(crate) use recipe::Recipe;

use toolchain::Toolchain;

use crate::{
    host::{cache, key::Key},
    progress,
    target::{Build, Fragment},
};

pub(crate) const NO_HEADERS: &str = "needs this kernel's headers; install them \
    (Debian: linux-headers-RELEASE), or keep the image in its build tree, after `make modules`";

/// A kernel that is ready to boot.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    /// What QEMU's `-kernel` is given.
    pub image: PathBuf,
    pub vmlinux: Option<PathBuf>,
    pub system_map: Option<PathBuf>,
    pub config: Option<PathBuf>,
    /// A build tree, or a directory such as `/lib/modules/RELEASE`.
    pub modules: Option<PathBuf>,
    /// Those of `--module`.
    pub external: Vec<External>,
    /// Where make can build modules for an `--image`.
    headers: Option<PathBuf>,
    /// A JSON file that names the release, the source and the compiler.
    pub manifest: Option<PathBuf>,
    pub arch: Arch,
    /// Text that the guest's `/proc/version` must contain.
    pub identity: Option<String>,
    /// What was asked for, unless it is a variation such as a mutant.
    pub build: Option<Build>,
    /// Keeps `clean` away from the files.
    _entry: Option<Arc<cache::Entry>>,
}

impl Kernel {
    pub(crate) fn prepare(build: &Build) -> Result<Self> {
        let mut kernel = match &build.image {
            Some(image) => Self::ready_made(image, build.arch)
                .warn_of_unmet(&build.fragments)?
                .with_modules(build)?,
            None => Recipe::new(build)?.kernel()?,
        };
        kernel.build = Some(build.clone());
        Ok(kernel)
    }

    /// Adds those of `--module` to a ready kernel.
    fn with_modules(mut self, build: &Build) -> Result<Self> {
        if build.modules.is_empty() {
            return Ok(self);
        }
        self.require_modules(&build.modules)?;
        let headers = (self.headers.clone()).with_context(|| format!("--module {NO_HEADERS}"))?;
        let is_clangs = self
            .options("y")
            .is_some_and(|options| options.contains("CC_IS_CLANG"));
        let toolchain = Toolchain::find(self.arch, is_clangs)?;
        let key = Key::default().with_version_of(&self.image)?;
        self.external = external::build(&build.modules, key, &toolchain, || {
            Ok(Headers::Given(headers.clone()))
        })?;
        Ok(self)
    }

    /// Nothing for an `--image` that has none.
    pub(crate) fn module_headers(&self) -> Result<Option<Headers>> {
        match self.build.as_ref().filter(|build| build.image.is_none()) {
            Some(build) => Recipe::new(build)?.headers_of(self).map(Some),
            None => Ok(self.headers.clone().map(Headers::Given)),
        }
    }

    /// A ready kernel cannot be given the options that its tests want.
    fn warn_of_unmet(self, fragments: &[Fragment]) -> Result<Self> {
        let mut wanted = config::Config::default();
        fragments.iter().try_for_each(|it| wanted.add_wanted(it))?;
        if let Some(text) = self
            .config
            .as_ref()
            .and_then(|it| fs::read_to_string(it).ok())
        {
            wanted.verify(&text)?.iter().for_each(progress::warn_once);
        }
        Ok(self)
    }

    fn require_modules(&self, wanted: &[PathBuf]) -> Result<()> {
        ensure!(
            wanted.is_empty()
                || self
                    .options("y")
                    .is_none_or(|options| options.contains("MODULES")),
            "--module needs a kernel with CONFIG_MODULES"
        );
        Ok(())
    }

    /// The file of one of the kernel's own modules that is likeliest to have debug information.
    pub(crate) fn own_module(&self, is_wanted: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        let dir = self.modules.as_ref()?;
        let module = make_log::built_modules(dir)
            .ok()?
            .into_iter()
            .find(|it| is_wanted(it))?;
        let in_debug_package = (self.vmlinux.as_ref().zip(dir.file_name()))
            .map(|(vmlinux, release)| vmlinux.with_file_name("../lib/modules").join(release));
        let mut files = in_debug_package
            .iter()
            .chain([dir])
            .map(|dir| dir.join(&module));
        files.find(|file| file.exists())
    }

    /// The options that have this value, by name without `CONFIG_`. `None` if there is no `.config`.
    pub(crate) fn options(&self, value: &str) -> Option<BTreeSet<String>> {
        let text = fs::read_to_string(self.config.as_ref()?).ok()?;
        Some(config::set_to(value, &text))
    }

    /// Finds the files that go with an image where a build, or a distribution, puts them.
    fn ready_made(image: &Path, arch: Arch) -> Self {
        let real = image.canonicalize().unwrap_or(image.into());
        let beside = real.parent().unwrap_or(&real);
        let top = real
            .ancestors()
            .nth(4)
            .filter(|top| beside.starts_with(top.join("arch")));
        let tree = top.unwrap_or(beside);
        let in_name = || Some(real.file_name()?.to_str()?.split_once('-')?.1.to_owned());
        let release = image_release(image).or_else(in_name);
        // A pattern with a `*` is for the release.
        let near = |patterns: &[&str]| {
            let names = patterns
                .iter()
                .filter_map(|pattern| match pattern.contains('*') {
                    true => Some(pattern.replace('*', release.as_ref()?)),
                    false => Some((*pattern).to_owned()),
                });
            let mut paths = names.flat_map(|name| [beside.join(&name), tree.join(&name)]);
            paths.find(|path| path.exists())
        };
        let lists = [
            "modules.order",
            "../lib/modules/*/modules.order",
            "../usr/lib/modules/*/modules.order",
        ];
        let symbol_lists = [
            "",
            "../lib/modules/*/build/",
            "../usr/lib/modules/*/build/",
            "/lib/modules/*/build/",
        ];
        let symbol_lists = symbol_lists.map(|dir| dir.to_owned() + external::SYMBOL_LIST);
        let symbol_list = near(&symbol_lists.each_ref().map(String::as_str));
        Self {
            external: Vec::new(),
            headers: symbol_list.and_then(|list| Some(list.parent()?.to_owned())),
            image: image.to_owned(),
            vmlinux: near(&["../usr/lib/debug/boot/vmlinux-*", "vmlinux"]),
            system_map: near(&[
                "../usr/lib/debug/boot/System.map-*",
                "System.map-*",
                "System.map",
            ]),
            config: near(&["config-*", ".config"]),
            modules: near(&lists).and_then(|list| Some(list.parent()?.to_owned())),
            manifest: None,
            arch,
            identity: None,
            build: None,
            _entry: None,
        }
    }
}

//! A finished kernel in the cache: the files that a boot needs, and what they were made from.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result};
use perfclock_qemu::Arch;
use serde::{Deserialize, Serialize};

use super::{Kernel, make_log, modules};
use crate::host::cache::{self, Entry};

const MANIFEST: &str = "kernel.json";
const GDB_SCRIPTS: &str = "scripts/gdb/linux";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub release: String,
    pub source: String,
    pub compiler: String,
    pub identity: String,
    /// The name of the file to boot.
    pub image: String,
    pub image_size: u64,
    /// Repeated whenever the kernel is used.
    pub warning: Option<String>,
}

impl Manifest {
    /// Nothing if the entry is missing, or its image has been tampered with.
    pub(super) fn read(dir: &Path) -> Option<Self> {
        let manifest: Self = cache::read_json(&dir.join(MANIFEST))?;
        let size = dir.join(&manifest.image).metadata().ok()?.len();
        (size == manifest.image_size).then_some(manifest)
    }

    pub(super) fn write(&self, dir: &Path) -> Result<()> {
        cache::write_json(&dir.join(MANIFEST), self)
    }

    pub(super) fn into_kernel(self, entry: Entry, arch: Arch) -> Kernel {
        if let Some(warning) = self.warning {
            crate::progress::warn(warning);
        }
        let found = Kernel::ready_made(&entry.path().join(self.image), arch);
        Kernel {
            manifest: Some(entry.path().join(MANIFEST)),
            identity: Some(self.identity),
            _entry: Some(Arc::new(entry)),
            ..found
        }
    }
}

/// The file to boot, relative to the objects. Its name is also make's target.
pub(super) fn image_path(arch: Arch, dot_config: &str) -> &'static str {
    match arch {
        // QEMU boots an ELF kernel through its PVH entry, which saves compressing and unpacking.
        Arch::X86_64 if dot_config.lines().any(|line| line == "CONFIG_PVH=y") => "vmlinux",
        Arch::X86_64 => "arch/x86/boot/bzImage",
        Arch::Arm64 => "arch/arm64/boot/Image",
    }
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Copies the build's results to `dir`, durably, and returns the image's size.
pub(super) fn collect(objects: &Path, image: &str, dir: &Path) -> Result<u64> {
    for path in std::collections::BTreeSet::from([image, "vmlinux", "System.map", ".config"]) {
        let copy = dir.join(file_name(path));
        fs::copy(objects.join(path), &copy).with_context(|| format!("cannot keep {path}"))?;
        fs::File::open(copy)?.sync_all()?;
    }
    Ok(dir.join(file_name(image)).metadata()?.len())
}

/// Keeps them as the build tree has them, which is how those of `--image` are found too.
pub(super) fn collect_modules(objects: &Path, dir: &Path) -> Result<()> {
    let lists = modules::TREE_FILES.map(Into::into).into_iter();
    lists
        .chain(make_log::built_modules(objects)?)
        .try_for_each(|path| keep(objects, &path, dir))
}

/// In the build tree, most of them are links into the source.
pub(super) fn collect_gdb_scripts(objects: &Path, dir: &Path) -> Result<()> {
    keep(objects, "vmlinux-gdb.py".as_ref(), dir)?;
    for file in fs::read_dir(objects.join(GDB_SCRIPTS))? {
        let path = Path::new(GDB_SCRIPTS).join(file?.file_name());
        if path.extension() == Some("py".as_ref()) {
            keep(objects, &path, dir)?;
        }
    }
    Ok(())
}

/// What gcov needs to make sense of the counters.
pub(super) fn collect_gcov_notes(objects: &Path, dir: &Path) -> Result<()> {
    for file in walkdir::WalkDir::new(objects) {
        let file = file?;
        if file.path().extension() == Some("gcno".as_ref()) {
            keep(objects, file.path().strip_prefix(objects)?, dir)?;
        }
    }
    Ok(())
}

fn keep(objects: &Path, path: &Path, dir: &Path) -> Result<()> {
    let copy = dir.join(path);
    fs::create_dir_all(copy.parent().unwrap_or(dir))?;
    fs::copy(objects.join(path), copy)
        .with_context(|| format!("cannot keep {}", path.display()))?;
    Ok(())
}

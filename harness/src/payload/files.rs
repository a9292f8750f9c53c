//! The host's files that a guest is to have.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Read,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use object::{
    LittleEndian as LE, ReadCache,
    elf::{DT_SONAME, FileHeader64},
    read::elf::{Dyn, FileHeader},
};
use perfclock_qemu::Arch;
use walkdir::WalkDir;

use super::interpreter;
use crate::{
    host::{cache::Entry, job, key::Key},
    progress,
};

/// The guest mounts its own file systems here, over anything in the initramfs.
const MOUNT_POINTS: [&str; 3] = ["/dev", "/proc", "/sys"];
const FIRST_ON_PATH: &str = "/usr/local/bin";
const LIBGCC: &str = "libgcc_s.so.1";

#[derive(Clone, Debug)]
pub(super) enum Source {
    /// The host's file or directory.
    Copy(PathBuf),
    /// A symbolic link to this.
    Link(PathBuf),
}

#[derive(Clone, Debug)]
pub(crate) struct Files {
    arch: Arch,
    /// What is to be at each path in the guest.
    pub(super) sources: BTreeMap<PathBuf, Source>,
    /// The needs of the programs so far. Most programs have the same as another.
    analysed: BTreeSet<Vec<u8>>,
    /// Where the shared libraries are, for a guest that has no `ld.so.cache`.
    pub library_dirs: BTreeSet<PathBuf>,
    /// Each boot reads the files anew, so `clean` must keep away from those in the cache.
    claims: Vec<Arc<Entry>>,
}

impl Files {
    pub(crate) fn new(arch: Arch) -> Self {
        Self {
            arch,
            sources: BTreeMap::new(),
            library_dirs: BTreeSet::new(),
            analysed: BTreeSet::new(),
            claims: Vec::new(),
        }
    }

    /// Adds a file or a whole directory at the path that it has on the host. A bare name that is
    /// neither is looked for on `PATH`.
    pub(crate) fn add(&mut self, path: &Path) -> Result<()> {
        let added = Self::locate(path).and_then(|found| match job::is_executable(&found) {
            true => self.add_program(&found, path.to_str().filter(|_| found != path)),
            false => self.add_tree(path, &absolute(path)?),
        });
        added.with_context(|| format!("cannot add {}", path.display()))
    }

    /// What [`Self::add`] takes `path` to mean.
    pub(crate) fn locate(path: &Path) -> Result<PathBuf> {
        match path
            .to_str()
            .filter(|name| !name.contains('/') && !path.exists())
        {
            Some(name) => job::find(name).context("No such file here, and no such program on PATH"),
            None => Ok(path.metadata().map(|_| path.into())?),
        }
    }

    /// Adds a program with its standard library, and puts it on the guest's `PATH` as `name`.
    pub(super) fn add_program(&mut self, program: &Path, name: Option<&str>) -> Result<()> {
        let program = &absolute(program)?;
        if self.sources.contains_key(program) && name.is_none() {
            return Ok(());
        }
        let runtime = interpreter::runtime(program, self.arch)?;
        let real = runtime.as_ref().map_or(program, |runtime| &runtime.program);
        let on_path = name.map(|name| Path::new(FIRST_ON_PATH).join(name));
        for link in on_path.iter().chain([program]).filter(|link| *link != real) {
            self.sources
                .insert(link.clone(), Source::Link(real.clone()));
        }
        self.add_tree(real, real)?;
        for dir in runtime.iter().flat_map(|runtime| &runtime.libraries) {
            self.add_directory(dir, dir, interpreter::is_needed)?;
        }
        Ok(())
    }

    /// Adds what the first line of `script` names, unless busybox is that.
    pub(crate) fn add_interpreter(&mut self, script: &Path) -> Result<()> {
        let Some(wanted) = interpreter::of(script)? else {
            return Ok(());
        };
        let name = wanted.to_str().filter(|name| !name.contains('/'));
        let found = match name {
            Some(name)
                if self
                    .sources
                    .contains_key(&Path::new(FIRST_ON_PATH).join(name)) =>
            {
                return Ok(());
            }
            Some(name) => job::find(name),
            None => Some(wanted.clone()).filter(|path| path.is_file()),
        };
        match found.filter(|_| self.arch == Arch::HOST) {
            Some(program) => self.add_program(&program, name)?,
            None => progress::warn_once(format_args!(
                "the host has no {} for the guest",
                wanted.display()
            )),
        }
        Ok(())
    }

    /// Adds a file or a whole directory at `guest_path`. Programs bring their shared libraries.
    pub(crate) fn add_as(&mut self, path: &Path, guest_path: impl AsRef<Path>) -> Result<()> {
        self.add_tree(path, guest_path.as_ref())
            .with_context(|| format!("cannot add {}", path.display()))
    }

    /// Adds a file as it is, whatever it holds.
    pub(crate) fn add_data(&mut self, path: PathBuf, guest_path: PathBuf) {
        self.sources.insert(guest_path, Source::Copy(path));
    }

    /// Keeps `clean` away from what has been added out of this entry.
    pub(crate) fn claim(&mut self, entry: impl Into<Arc<Entry>>) {
        self.claims.push(entry.into());
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.sources.extend(other.sources.clone());
        self.library_dirs.extend(other.library_dirs.clone());
        self.claims.extend(other.claims.clone());
    }

    /// `key` with all that the guest gets. Nothing if a file has changed too lately to have a stamp.
    pub(crate) fn add_to(&self, key: Key) -> Option<Key> {
        self.sources.iter().try_fold(key, |key, (path, source)| {
            let key = key.with(path.as_os_str().as_encoded_bytes());
            match source {
                Source::Copy(file) => key.with_stamp_of(file),
                Source::Link(text) => Some(key.with(text.as_os_str().as_encoded_bytes())),
            }
        })
    }

    /// Whether a mount in the guest would hide this path.
    pub(crate) fn is_hidden(guest_path: &Path) -> bool {
        MOUNT_POINTS.iter().any(|dir| guest_path.starts_with(dir))
    }

    fn add_tree(&mut self, root: &Path, guest_root: &Path) -> Result<()> {
        let metadata = root.metadata()?;
        ensure!(
            metadata.is_file() || metadata.is_dir(),
            "it is neither a file nor a directory"
        );
        ensure!(
            !Self::is_hidden(guest_root) && guest_root.parent().is_some(),
            "the guest has its own /dev, /proc and /sys; copy it somewhere else"
        );
        if metadata.is_dir() {
            return self.add_directory(root, guest_root, |_| true);
        }
        self.add_data(root.into(), guest_root.into());
        self.add_libraries(root, true)?;
        self.add_interpreter(root)
    }

    fn add_directory(
        &mut self,
        root: &Path,
        guest_root: &Path,
        wanted: fn(&Path) -> bool,
    ) -> Result<()> {
        let mut links = Vec::new();
        let entries = WalkDir::new(root).into_iter();
        for entry in entries.filter_entry(|entry| entry.depth() == 0 || wanted(entry.path())) {
            let entry = entry?;
            let mut guest_path = guest_root.to_owned();
            guest_path.extend(entry.path().strip_prefix(root)?);
            let kind = entry.file_type();
            if kind.is_symlink() && entry.depth() > 0 {
                let text = entry.path().read_link()?;
                links.push((entry.into_path(), guest_path.with_file_name(&text)));
                self.sources.insert(guest_path, Source::Link(text));
            } else if kind.is_file() {
                self.add_libraries(entry.path(), false)?;
                self.add_data(entry.into_path(), guest_path);
            } else if kind.is_dir() || entry.depth() == 0 {
                self.add_data(entry.into_path(), guest_path);
            }
        }
        // What a link leads to comes along, so that it leads somewhere in the guest too.
        for (link, target) in links {
            let Ok(target) = absolute(&target) else {
                continue;
            };
            let is_near = target.starts_with(guest_root) || guest_root.starts_with(&target);
            if is_near || Self::is_hidden(&target) || self.sources.contains_key(&target) {
                continue;
            }
            if link.is_dir() {
                self.add_directory(&link, &target, wanted)?;
            } else if link.is_file() {
                self.add_libraries(&link.canonicalize()?, false)?;
                self.add_data(link, target);
            }
        }
        Ok(())
    }

    /// A file that was asked for by name must be able to run; one found in a directory need not.
    fn add_libraries(&mut self, path: &Path, named: bool) -> Result<()> {
        let mut header = Vec::new();
        File::open(path)?.take(20).read_to_end(&mut header)?;
        let arch = match header[..] {
            // A 64-bit executable or shared object, and its `e_machine`.
            [0x7f, b'E', b'L', b'F', 2, .., 2 | 3, 0, 62, 0] => Arch::X86_64,
            [0x7f, b'E', b'L', b'F', 2, .., 2 | 3, 0, 183, 0] => Arch::Arm64,
            _ => return Ok(()),
        };
        if arch != self.arch {
            ensure!(
                !named,
                "it is a program for {arch}, and the guest is {}",
                self.arch
            );
            return Ok(());
        }
        if !named && needs_of(path).is_some_and(|needs| !self.analysed.insert(needs)) {
            return Ok(());
        }
        // Where Debian's cross toolchains keep their libraries.
        let cross_root = PathBuf::from(format!("/usr/{}-linux-gnu", arch.gnu_name()));
        let root = if arch == Arch::HOST {
            Path::new("/")
        } else {
            &cross_root
        };
        let analyzer = lddtree::DependencyAnalyzer::new(root.into());
        let tree = match analyzer.add_library_path(root.join("lib")).analyze(path) {
            Ok(tree) => tree,
            // It only starts like a program.
            Err(_) => return Ok(()),
        };
        for library in tree.libraries.into_values() {
            let Some(source) = library.realpath else {
                ensure!(
                    !named,
                    "it needs {}, which is not on this host",
                    library.name
                );
                continue;
            };
            let found = absolute(&library.path)?;
            let guest_path = Path::new("/").join(found.strip_prefix(root).unwrap_or(&found));
            self.library_dirs
                .extend(guest_path.parent().map(Into::into));
            // glibc loads this one by itself, for pthread_exit() and backtrace().
            let unwinder = source.with_file_name(LIBGCC);
            if library.name == "libc.so.6" && unwinder.exists() {
                self.add_data(unwinder, guest_path.with_file_name(LIBGCC));
            }
            self.add_data(source, guest_path);
        }
        Ok(())
    }
}

/// All that decides which libraries a program gets: its directory and its dynamic section's names.
fn needs_of(path: &Path) -> Option<Vec<u8>> {
    let data = ReadCache::new(File::open(path).ok()?);
    let sections = FileHeader64::<LE>::parse(&data)
        .ok()?
        .sections(LE, &data)
        .ok()?;
    let mut needs = path.parent()?.as_os_str().as_encoded_bytes().to_vec();
    if let Some((entries, strings)) = sections.dynamic(LE, &data).ok()? {
        let strings = sections.strings(LE, &data, strings).ok()?;
        for entry in entries
            .iter()
            .filter(|entry| entry.is_string(LE) && entry.d_tag(LE) != DT_SONAME)
        {
            needs.extend([b"\0", entry.string(LE, strings).ok()?].concat());
        }
    }
    Some(needs)
}

/// Removes each `..`, and resolves only the links that come before one.
pub(crate) fn absolute(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        resolved.push(component);
        if component == Component::ParentDir {
            resolved = resolved.canonicalize()?;
        }
    }
    Ok(resolved)
}

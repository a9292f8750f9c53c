//! Keeps the binaries that would not be found later: deleted, replaced, or in a container.
//!
//! Each is opened through the process that maps it, and held open until the recording ends.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::resource::{Resource, getrlimit};
use perfclock::record::Mmap;

use super::identity::Identity;
use super::image;
use super::relevant::Relevant;
use crate::machine;
use crate::symbols::{KeptBinary, build_id, open_regular};

/// An executable mapping.
#[derive(Clone)]
pub(super) struct Code {
    pub(super) range: Range<u64>,
    path: PathBuf,
    identity: Identity,
}

impl Code {
    pub(super) fn new(mmap: &Mmap) -> Self {
        Self {
            range: mmap.address..mmap.address.saturating_add(mmap.length),
            path: mmap.path.into(),
            identity: Identity::of(mmap),
        }
    }

    pub(super) fn is_file(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        path.starts_with(b"/") && !path.starts_with(b"//")
    }

    fn key(&self) -> (PathBuf, Identity) {
        (self.path.clone(), self.identity.clone())
    }

    fn is(&self, file: &File) -> bool {
        match &self.identity {
            Identity::BuildId(id) => build_id(file).as_ref() == Some(id),
            Identity::Inode(inode) => machine::has_inode(file, *inode) && is_elf(file),
        }
    }
}

fn is_elf(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG
}

/// The names by which a file that a thread has mapped may be opened. Check what each leads to.
pub(super) fn routes(tid: u32, range: &Range<u64>, path: &[u8]) -> impl Iterator<Item = PathBuf> {
    let routes = [
        // The first works for any deleted file, but takes privilege. The last is for a program's own.
        format!("/proc/{tid}/map_files/{:x}-{:x}", range.start, range.end).into_bytes(),
        [format!("/proc/{tid}/root").as_bytes(), path].concat(),
        path.into(),
        format!("/proc/{tid}/exe").into_bytes(),
    ];
    routes
        .into_iter()
        .map(|route| OsStr::from_bytes(&route).into())
}

struct Held {
    code: Code,
    file: File,
    /// Whether it was put together from the process's memory.
    is_image: bool,
    /// Whether a process that has it was sampled.
    is_needed: bool,
}

pub(super) struct Binaries {
    held: BTreeMap<(PathBuf, Identity), Held>,
    /// Most descriptors are left to the rest of the recorder.
    most: usize,
}

impl Binaries {
    pub(super) fn new() -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        Self {
            held: BTreeMap::new(),
            most: (limit / 4) as usize,
        }
    }

    pub(super) fn hold(&mut self, tid: u32, code: &Code) {
        let key = code.key();
        if !code.is_file() || self.held.contains_key(&key) || self.held.len() >= self.most {
            return;
        }
        let routes = routes(tid, &code.range, code.path.as_os_str().as_bytes());
        let open_files = fs::read_dir(format!("/proc/{tid}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        // A file in memory is loaded through a descriptor, which often stays open.
        let is_named_so = |route: &PathBuf| route.read_link().is_ok_and(|it| it == code.path);
        let routes = routes.chain(open_files.map(|it| it.path()).filter(is_named_so));
        let opened = routes
            .filter_map(|it| open_regular(&it).ok())
            .find(|it| code.is(it));
        let is_image = opened.is_none();
        let fits = |image: &File| matches!(code.identity, Identity::Inode(_)) || code.is(image);
        let inode = match code.identity {
            Identity::Inode(inode) => Some(inode),
            Identity::BuildId(_) => None,
        };
        if let Some(file) =
            opened.or_else(|| image::read(tid, code.range.start, inode).filter(fits))
        {
            let code = code.clone();
            self.held.insert(
                key,
                Held {
                    code,
                    file,
                    is_image,
                    is_needed: false,
                },
            );
        }
    }

    pub(super) fn need(&mut self, tid: u32, code: &Code) {
        self.hold(tid, code);
        if let Some(held) = self.held.get_mut(&code.key()) {
            held.is_needed = true;
        }
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.held.retain(|file, _| relevant.files.contains(file));
    }

    /// Those that are needed, and are not at their paths now.
    pub(super) fn missing(&self) -> Vec<(KeptBinary, File)> {
        let missing = self
            .held
            .values()
            .filter(|it| it.is_needed && it.is_missing());
        let mut kept = Vec::from_iter(missing.filter_map(|Held { code, file, .. }| {
            let binary = KeptBinary {
                path: code.path.to_string_lossy().into(),
                build_id: match &code.identity {
                    Identity::BuildId(id) => id.clone(),
                    Identity::Inode(_) => Vec::new(),
                },
                size: file.metadata().ok()?.len(),
                offset: 0,
            };
            Some((binary, file.try_clone().ok()?))
        }));
        kept.sort_by(|(a, _), (b, _)| a.build_id.cmp(&b.build_id));
        kept.dedup_by(|(a, _), (b, _)| !a.build_id.is_empty() && a.build_id == b.build_id);
        kept
    }
}

impl Held {
    fn is_missing(&self) -> bool {
        let place = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
        let is_there = open_regular(Path::new(&self.code.path)).is_ok_and(|there| {
            let has_id = matches!(self.code.identity, Identity::BuildId(_));
            place(&there) == place(&self.file) || has_id && self.code.is(&there)
        });
        // One that has been overwritten in place is gone for good.
        !is_there && (self.is_image || self.code.is(&self.file))
    }
}

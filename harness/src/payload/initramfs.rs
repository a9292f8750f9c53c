//! Packs the guest's root file system, in memory.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    time::UNIX_EPOCH,
};

use anyhow::{Context, Result, ensure};
use cpio::NewcBuilder;
use nix::sys::memfd::{MFdFlags, memfd_create};
use perfclock_protocol::{CONFIG_PATH, OVERLAY_PATH, PROGRAM_PATH, SETUP_PATH, Setup, encode};
use perfclock_qemu::VIRTUAL_EPOCH;

use super::{Files, files::Source};

const DIRECTORIES: &[&str] = &[
    "/bin",
    "/dev",
    "/etc",
    "/proc",
    "/root",
    "/run",
    "/sbin",
    "/sys",
    "/tmp",
    "/usr/bin",
    "/usr/sbin",
    "/var/tmp",
];
const WORLD_WRITABLE: &[&str] = &["/tmp", "/var/tmp"];
const TEXTS: &[(&str, &str)] = &[
    (
        "/etc/passwd",
        "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\n",
    ),
    ("/etc/group", "root:x:0:\nuser:x:1000:\n"),
    ("/etc/hosts", "127.0.0.1 localhost perfclock\n"),
];

/// The guest holds the archive and its unpacked files at once, and needs room to work.
const MEMORY_PER_BYTE: u64 = 3;
/// Every boot packs megabytes, which would take over a thousand system calls at the default size.
const BUFFER_BYTES: usize = 256 << 10;

/// `memory` is the guest's, in MiB. An archive for an exact run leaves the host's dates out.
pub(crate) fn pack(files: &Files, setup: &Setup, memory: u32, is_exact: bool) -> Result<File> {
    let sizes = files.sources.values().filter_map(|source| match source {
        Source::Copy(path) => Some(path.metadata().ok()?.len()),
        Source::Link(_) => None,
    });
    let needed = (sizes.sum::<u64>() * MEMORY_PER_BYTE) >> 20;
    ensure!(
        needed < memory.into(),
        "the added files do not fit in a guest with {memory} MiB; add fewer, use --share or --host-root, or give --memory {}",
        (needed + 1).next_multiple_of(256)
    );

    let now = match is_exact {
        true => VIRTUAL_EPOCH,
        false => UNIX_EPOCH.elapsed()?,
    };
    let file = File::from(memfd_create("initramfs", MFdFlags::MFD_CLOEXEC)?);
    let mut archive = Archive {
        output: BufWriter::with_capacity(BUFFER_BYTES, file.try_clone()?),
        directories: BTreeSet::new(),
        now: now.as_secs().cast_signed(),
        is_exact,
    };
    for dir in DIRECTORIES {
        archive.directory(Path::new(dir), None)?;
    }
    for (path, text) in TEXTS {
        archive.bytes(Path::new(path), libc::S_IFREG | 0o644, text.as_bytes())?;
    }
    let on_hosts_root = setup.on_hosts_root;
    for (path, source) in &files.sources {
        let is_early = path == Path::new(PROGRAM_PATH)
            || path == Path::new(CONFIG_PATH)
            || setup.modules.iter().any(|module| path == Path::new(module));
        let on_top = Path::new(OVERLAY_PATH).join(path.strip_prefix("/")?);
        let places = [
            (is_early || !on_hosts_root).then_some(path),
            on_hosts_root.then_some(&on_top),
        ];
        for place in places.into_iter().flatten() {
            let added = match source {
                Source::Copy(source) => archive.copy(place, source),
                Source::Link(text) => {
                    archive.bytes(place, libc::S_IFLNK | 0o777, text.as_os_str().as_bytes())
                }
            };
            added.with_context(|| format!("cannot add {}", path.display()))?;
        }
    }
    archive.bytes(Path::new(SETUP_PATH), libc::S_IFREG | 0o600, &encode(setup))?;
    cpio::newc::trailer(archive.output)?.flush()?;
    Ok(file)
}

struct Archive {
    output: BufWriter<File>,
    /// With the links, which may stand for directories.
    directories: BTreeSet<String>,
    now: i64,
    is_exact: bool,
}

impl Archive {
    /// The kernel does not make missing parents, so this does.
    fn entry(&mut self, path: &Path, mode: u32, modified: i64) -> Result<NewcBuilder> {
        self.directory(path.parent().unwrap_or(path), None)?;
        let modified = modified.clamp(0, u32::MAX.into()) as u32;
        Ok(NewcBuilder::new(name(path)?).mode(mode).mtime(modified))
    }

    fn directory(&mut self, path: &Path, modified: Option<i64>) -> Result<()> {
        if path.parent().is_some() && self.directories.insert(name(path)?.into()) {
            let shared = WORLD_WRITABLE.iter().any(|dir| Path::new(dir) == path);
            let mode = libc::S_IFDIR | if shared { 0o1777 } else { 0o755 };
            let entry = self.entry(path, mode, modified.unwrap_or(self.now))?;
            entry.write(&mut self.output, 0).finish()?;
        }
        Ok(())
    }

    fn bytes(&mut self, path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
        self.directories.insert(name(path)?.into());
        let entry = self.entry(path, mode, self.now)?;
        self.write(entry, bytes.len() as u64, bytes)
    }

    fn write(&mut self, entry: NewcBuilder, length: u64, data: impl Read) -> Result<()> {
        let size = length.try_into().context("it is over 4 GiB")?;
        let mut writer = entry.write(&mut self.output, size);
        let mut data = BufReader::with_capacity(BUFFER_BYTES, data.take(length));
        let copied = io::copy(&mut data, &mut writer)?;
        ensure!(copied == length, "it shrank while it was being read");
        writer.finish()?;
        Ok(())
    }

    /// Any user in the guest can read the copy, and run it if anyone can run the original.
    fn copy(&mut self, path: &Path, source: &Path) -> Result<()> {
        let metadata = source.metadata()?;
        // A package's files have the same dates on every host, and Python's caches depend on them.
        let is_packaged = metadata.is_file() && source.starts_with("/usr");
        let modified = match self.is_exact && !is_packaged {
            true => self.now,
            false => metadata.mtime(),
        };
        if metadata.is_dir() {
            return self.directory(path, Some(modified));
        }
        let mode = if metadata.mode() & 0o111 != 0 {
            0o755
        } else {
            0o644
        };
        let entry = self.entry(path, libc::S_IFREG | mode, modified)?;
        self.write(entry, metadata.len(), File::open(source)?)
    }
}

fn name(path: &Path) -> Result<&str> {
    let name = path
        .to_str()
        .with_context(|| format!("{} is not UTF-8", path.display()))?;
    Ok(name.trim_start_matches('/'))
}

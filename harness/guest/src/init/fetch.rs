//! Sends a file or a directory to the host.

use std::{
    fs::File,
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

use anyhow::{Result, ensure};
use nix::sys::statfs::{self, FsType};
use perfclock_protocol::{ByteBuf, Event, LEFT_OUT, Node, NodeKind, Piece};
use walkdir::WalkDir;

use super::Channel;

/// File systems that hold ordinary files, even when they report no size: tmpfs, ramfs, hugetlbfs,
/// an overlay, FUSE and 9p.
const MAY_HAVE_NO_SIZE: [FsType; 6] = [
    statfs::TMPFS_MAGIC,
    FsType(0x8584_58f6),
    statfs::HUGETLBFS_MAGIC,
    statfs::OVERLAYFS_SUPER_MAGIC,
    statfs::FUSE_SUPER_MAGIC,
    FsType(0x0102_1997),
];

pub(super) fn send(channel: &Channel, path: &Path) {
    let outcome = send_nodes(channel, path).map_err(|error| format!("{error:#}"));
    channel.send(&Event::Fetched(Piece::End(outcome)));
}

fn send_nodes(channel: &Channel, path: &Path) -> Result<()> {
    let root = path.canonicalize()?;
    let bytes = |path: &Path| ByteBuf::from(path.as_os_str().as_bytes());
    let mut ordinary_devices = vec![root.metadata()?.dev()];
    let mut entries = WalkDir::new(&root).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry.map_err(io::Error::from)?;
        let metadata = entry.metadata()?;
        let announce = |kind, mode| {
            channel.send(&Event::Fetched(Piece::Node(Node {
                path: bytes(entry.path().strip_prefix(&root)?),
                kind,
                mode,
                modified: metadata.modified()?,
            })));
            anyhow::Ok(())
        };
        if !metadata.is_symlink() && !ordinary_devices.contains(&metadata.dev()) {
            if is_made_by_kernel(entry.path())? {
                if metadata.is_dir() {
                    entries.skip_current_dir();
                }
                announce(NodeKind::Directory, LEFT_OUT)?;
                continue;
            }
            ordinary_devices.push(metadata.dev());
        }
        // Unlike the directory's entry, this tells of what is mounted on it.
        let (kind, file) = match metadata.file_type() {
            kind if kind.is_dir() => (NodeKind::Directory, None),
            kind if kind.is_symlink() => (NodeKind::Link(bytes(&entry.path().read_link()?)), None),
            kind if kind.is_file() => (NodeKind::File, Some(File::open(entry.path())?)),
            // A device that is named, such as the scratch disk, comes as a file.
            _ if entry.depth() == 0 => {
                ensure!(metadata.rdev() != 0, "it is a pipe or a socket");
                (NodeKind::File, Some(File::open(entry.path())?))
            }
            _ => {
                announce(NodeKind::File, LEFT_OUT)?;
                continue;
            }
        };
        announce(kind, metadata.mode())?;
        if let Some(file) = file {
            channel.forward(file, |bytes| Event::Fetched(Piece::Data(bytes)))?;
        }
    }
    Ok(())
}

/// As in proc or tracefs, where reading a file may never end.
fn is_made_by_kernel(path: &Path) -> Result<bool> {
    let found = statfs::statfs(path)?;
    Ok(found.blocks() == 0 && !MAY_HAVE_NO_SIZE.contains(&found.filesystem_type()))
}

//! The files behind the guest's disks.

use std::{fs::File, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result, ensure};

use crate::{host::cache::Cache, target::Disk};

const SECTOR: u64 = 512;
const QCOW_MAGIC: [u8; 4] = *b"QFI\xfb";

/// For one boot.
pub(crate) fn open(disk: &Disk) -> Result<File> {
    match disk {
        Disk::Scratch(size) => {
            let file = tempfile::tempfile_in(Cache::open()?.root())?;
            file.set_len(*size)
                .context("cannot make a scratch disk of that size")?;
            Ok(file)
        }
        Disk::Kept(path) => {
            open_image(path).with_context(|| format!("cannot use the disk {}", path.display()))
        }
    }
}

fn open_image(path: &Path) -> Result<File> {
    ensure!(
        path.exists(),
        "it is neither a file nor a size such as 512M; `truncate -s 1G FILE` makes an empty one"
    );
    ensure!(path.is_file(), "it is not a regular file");
    let file = File::options().read(true).write(true).open(path)?;
    ensure!(
        file.try_lock().is_ok(),
        "another guest has it, or it is given twice"
    );
    ensure!(
        file.metadata()?.len() >= SECTOR,
        "it has no room; give it some with `truncate -s 1G FILE`"
    );
    let mut start = [0; 4];
    file.read_exact_at(&mut start, 0)?;
    ensure!(
        start != QCOW_MAGIC,
        "it is not a raw image; make one with `qemu-img convert -O raw`"
    );
    Ok(file)
}

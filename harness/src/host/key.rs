//! Names for things in the cache, derived from content.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use sha2::{Digest, Sha256};

/// Hex digits kept of a hash.
const LENGTH: usize = 20;

/// Hashes a sequence of byte strings, with the boundaries between them.
#[derive(Clone, Default)]
pub(crate) struct Key(Sha256);

impl Key {
    pub(crate) fn of(first: impl AsRef<[u8]>) -> Self {
        Self::default().with(first)
    }

    #[must_use]
    pub(crate) fn with(mut self, part: impl AsRef<[u8]>) -> Self {
        let part = part.as_ref();
        self.0.update((part.len() as u64).to_le_bytes());
        self.0.update(part);
        self
    }

    /// Adds the file's path and its [`stamp`], if it has one.
    pub(crate) fn with_stamp_of(self, file: &Path) -> Option<Self> {
        let stamp = stamp(&file.metadata().ok()?)?;
        Some(self.with(file.as_os_str().as_encoded_bytes()).with(stamp))
    }

    /// Adds the file's path and what tells its versions apart, which is quick unless it is new.
    pub(crate) fn with_version_of(self, file: &Path) -> io::Result<Self> {
        let version = stamp(&file.metadata()?).map_or_else(|| sha256(file), Ok)?;
        Ok(self.with(file.as_os_str().as_encoded_bytes()).with(version))
    }

    pub(crate) fn finish(self) -> String {
        format!("{:.LENGTH$x}", self.0.finalize())
    }
}

/// The file's SHA-256, as `sha256sum` prints it.
pub(crate) fn sha256(path: &Path) -> io::Result<String> {
    let mut hash = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hash)?;
    Ok(format!("{:x}", hash.finalize()))
}

/// Text that changes whenever the file does, so that its content need not be read again.
///
/// It includes the ctime, which an edit cannot put back. A file that changed just now has no
/// stamp, because a second change within the file system's clock tick would not show.
pub(crate) fn stamp(file: &Metadata) -> Option<String> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs();
    (now.abs_diff(file.ctime().unsigned_abs()) > 2).then(|| {
        let (inode, size, mtime) = (file.ino(), file.size(), file.mtime());
        format!(
            "{inode}:{size}:{mtime}:{}.{}",
            file.ctime(),
            file.ctime_nsec()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_between_parts_count() {
        let key = |a, b| Key::of(a).with(b).finish();
        assert_ne!(key("ab", "c"), key("a", "bc"));
        assert_eq!(key("a", "b").len(), LENGTH);
    }
}

//! What tells a mapped file from another that has had its path.

use perfclock::record::{FileId, Mmap};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Identity {
    BuildId(Vec<u8>),
    Inode(u64),
}

impl Identity {
    pub(super) fn of(mmap: &Mmap) -> Self {
        match mmap.file_id {
            Some(FileId::BuildId(id)) => Self::BuildId(id.into()),
            Some(FileId::Inode { inode, .. }) => Self::Inode(inode),
            None => Self::Inode(0),
        }
    }
}

//! What a recording holds, besides its records, for naming and unwinding.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::arch::Arch;

pub(crate) struct Recorded {
    pub(crate) arch: Arch,
    /// How many bytes of stack each sample asked for.
    pub(crate) stack_size: u32,
    pub(crate) vdso: Vec<u8>,
    /// By start address.
    pub(crate) kernel_symbols: BTreeMap<u64, String>,
    pub(crate) jit: Vec<JitFile>,
    /// Of the binaries that have no build id, by path.
    pub(crate) fingerprints: BTreeMap<String, Fingerprint>,
    /// The binaries that are in the recording, and its file.
    pub(crate) kept: Option<(Vec<KeptBinary>, Arc<File>)>,
    /// A binary with neither a build id nor a fingerprint is trusted only if it is older.
    pub(crate) ended: Option<SystemTime>,
}

impl Recorded {
    pub(crate) fn new(arch: Arch) -> Self {
        Self {
            arch,
            stack_size: 0,
            vdso: Vec::new(),
            kernel_symbols: BTreeMap::new(),
            jit: Vec::new(),
            fingerprints: BTreeMap::new(),
            kept: None,
            ended: None,
        }
    }
}

/// A binary that was not at its path when the recording ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeptBinary {
    pub(crate) path: String,
    /// Empty if the records have none for it.
    pub(crate) build_id: Vec<u8>,
    pub(crate) size: u64,
    /// Where it is in the recording.
    #[serde(skip)]
    pub(crate) offset: u64,
}

/// A perf map or a jitdump.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JitFile {
    pub(crate) pid: u32,
    pub(crate) bytes: Vec<u8>,
}

/// The size and CRC-32 of what a binary loads, which copying and stripping leave alone.
#[derive(Clone, Copy, Debug, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub(super) size: u64,
    pub(super) crc32: u32,
    /// The file's ctime in nanoseconds and its length. While they stay, the code is not read again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) stamp: Option<(u64, u64)>,
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        (self.size, self.crc32) == (other.size, other.crc32)
    }
}

impl Fingerprint {
    /// For a path that held several binaries during one recording. It matches no file.
    pub(crate) const AMBIGUOUS: Self = Self {
        size: 0,
        crc32: 0,
        stamp: None,
    };
}

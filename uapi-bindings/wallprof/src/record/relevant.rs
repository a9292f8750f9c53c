//! What the records that `--keep` still has can refer to. Notes on anything else can go.

use std::path::PathBuf;

use rustc_hash::FxHashSet;

use super::identity::Identity;

pub(super) struct Relevant {
    /// No older record is left.
    pub(super) since: u64,
    pub(super) pids: FxHashSet<u32>,
    /// The threads that were alive then.
    pub(super) older_tids: FxHashSet<u32>,
    /// The programs that ran then, each by the process and the time of its `exec`.
    pub(super) programs: FxHashSet<(u32, u64)>,
    pub(super) files: FxHashSet<(PathBuf, Identity)>,
}

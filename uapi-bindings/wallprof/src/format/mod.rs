//! The recording: a perf.data file with two additions where stock tools do not look.
//!
//! ```text
//! perf header | preamble | attr | compressed records | perf's features | summary
//! ```
//!
//! The preamble comes first so that a file that was cut short can still be read.
//! docs/wallprof-format.md specifies the layout.

mod compression;
mod gaps;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::arch::Arch;
use crate::symbols::{Fingerprint, JitFile, KeptBinary};
pub(crate) use compression::{Bundle, Bundler};
pub(crate) use gaps::{LostTime, Unsampled, loss_warning};
pub(crate) use read::{Reader, is_unfinished};
pub(crate) use write::{Host, Writer};

pub(crate) const PERF_MAGIC: &[u8; 8] = b"PERFILE2";
pub(crate) const MAGIC: &[u8; 8] = b"WALLPROF";
const VERSION: u64 = 3;
pub(crate) const HEADER_SIZE: u64 = 104;
/// Where version 1 kept the summary. `perf inject` crashes on a feature that it does not know.
const V1_FEATURE_SUMMARY: usize = 250;
/// Record types from here on are made by tools, not by the kernel.
const FIRST_TOOL_RECORD: u32 = 64;

/// What is known when a recording starts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Preamble {
    pub(crate) settings: Settings,
    /// The `perf_event_attr` as the kernel got it, second clock included.
    pub(crate) attr: Vec<u8>,
    /// The vDSO's image, which no file holds.
    pub(crate) vdso: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) arch: Arch,
    pub(crate) target: String,
    #[serde(default)]
    pub(crate) whole_machine: bool,
    /// Whether the recorder was in a PID namespace, and so could not see who runs outside it.
    #[serde(default)]
    pub(crate) confined: bool,
    pub(crate) frequency: u32,
    pub(crate) stack_size: u32,
    pub(crate) switches: bool,
    /// Whether a wait for a disk, or for a CPU after a wake-up, can be in `sleep`.
    #[serde(default)]
    pub(crate) coarse_states: bool,
    /// The recorder's time zone, for log stamps that name none.
    pub(crate) zone: Option<String>,
    pub(crate) utc_offset_seconds: i32,
}

impl Settings {
    pub(crate) fn time_zone(&self) -> TimeZone {
        let named = self.zone.as_ref().and_then(|it| TimeZone::get(it).ok());
        let offset = Offset::from_seconds(self.utc_offset_seconds).unwrap_or(Offset::UTC);
        named.unwrap_or(offset.to_time_zone())
    }
}

/// What is known only when a recording ends.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// Includes loss at the very end, which no LOST record reports.
    pub(crate) lost: u64,
    /// For how many nanoseconds a ring was full.
    #[serde(default)]
    pub(crate) overflowed: u64,
    /// What those records cost each thread, the most first.
    #[serde(default)]
    pub(crate) lost_time: Vec<LostTime>,
    /// Whether the rings were as large as the user could lock.
    #[serde(default)]
    pub(crate) at_lock_limit: bool,
    #[serde(default)]
    pub(crate) unsampled: Vec<Unsampled>,
    /// The kernel functions that were sampled, by start address.
    pub(crate) kernel_symbols: BTreeMap<u64, String>,
    /// By process, and by the time of the `exec`: 0 for a process that already existed.
    #[serde(default)]
    pub(crate) arguments: BTreeMap<u32, BTreeMap<u64, Vec<String>>>,
    /// Of the binaries that have no build id, by path.
    #[serde(default)]
    pub(crate) fingerprints: BTreeMap<String, Fingerprint>,
    #[serde(default)]
    pub(crate) awaited: Awaited,
    #[serde(default)]
    pub(crate) cgroups: Cgroups,
    /// The names of the wakers that were not recorded, and of their processes, by TID.
    #[serde(default)]
    pub(crate) strangers: BTreeMap<u32, String>,
    /// By TID, the futex waits that all went on at one moment after the last sample.
    #[serde(default)]
    pub(crate) last_waits: BTreeMap<u32, LastWait>,
    /// Their contents follow the JIT files.
    #[serde(default)]
    pub(crate) binaries: Vec<KeptBinary>,
    /// These follow the JSON.
    #[serde(skip)]
    pub(crate) jit: Vec<JitFile>,
}

/// What some waits were seen to be for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Awaited {
    pub(crate) things: Vec<Thing>,
    /// Each is a TID, when its wait began, and an index into `things`.
    pub(crate) waits: Vec<(u32, u64, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Thing {
    pub(crate) name: String,
    /// Whether it is, or includes, a file or a connection.
    pub(crate) carries_data: bool,
    /// Whether it is, or includes, a socket that takes new connections.
    #[serde(default)]
    pub(crate) listens: bool,
}

/// Each cgroup goes by its index in `paths`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cgroups {
    pub(crate) paths: Vec<String>,
    /// By PID, each cgroup after the time from which on the process is in it.
    pub(crate) members: BTreeMap<u32, Vec<(u64, u32)>>,
    /// For each cgroup, the times within which its quota held it back, in order.
    pub(crate) throttled: Vec<Vec<Range<u64>>>,
    /// Where samples name their cgroup, each by its id. The times in `members` are then 0.
    #[serde(default)]
    pub(crate) ids: BTreeMap<u64, u32>,
}

/// How many words from a futex on can name its lock's owner.
pub(crate) const LOCK_WORDS: usize = 7;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastWait {
    pub(crate) address: u64,
    /// Each word from there on as a TID that the recorder would use; 0 if it is no thread's.
    pub(crate) tids: [u32; LOCK_WORDS],
    /// Which of the others are not zero, and so may name a thread that is gone.
    pub(crate) unmatched: [bool; LOCK_WORDS],
    /// The thread whose descriptor in the C library holds the futex, or 0. Format 2 lacks it.
    #[serde(default)]
    pub(crate) thread: Option<u32>,
}

impl Summary {
    pub(crate) fn arguments(&self, pid: u32, exec_time: u64) -> Option<&[String]> {
        Some(self.arguments.get(&pid)?.get(&exec_time)?)
    }
}

pub(crate) fn corrupt_record(at: u64) -> String {
    format!("the record at byte {at} is corrupt (`head -c {at}` saves those before it)")
}

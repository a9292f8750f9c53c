//! Writes side-band records as the kernel would have, for what it did not report.

use perfclock::Descendant;
use perfclock::record::Thread;
use perfclock::sys::bindings as abi;

use crate::machine::Region;

const MAX_BUILD_ID: usize = 20;

/// The time that the records are to have. It is 0 for what existed before the recording.
#[derive(Clone, Copy)]
pub(super) struct At(pub(super) u64);

impl At {
    /// That one process started another.
    pub(super) fn descent(self, Descendant { pid, parent }: Descendant) -> Vec<u8> {
        let body = self.task(Thread { pid, tid: pid }, parent);
        // The flag keeps perf from giving the child its parent's mappings.
        self.record(
            abi::PERF_RECORD_FORK,
            abi::PERF_RECORD_MISC_FORK_EXEC,
            (pid, pid),
            &body,
        )
    }

    pub(super) fn exit(self, thread @ Thread { pid, tid }: Thread) -> Vec<u8> {
        let body = self.task(thread, pid);
        self.record(abi::PERF_RECORD_EXIT, 0, (pid, tid), &body)
    }

    /// The fields of a fork or an exit.
    fn task(self, Thread { pid, tid }: Thread, parent: u32) -> Vec<u8> {
        let ids = [pid, parent, tid, parent].map(u32::to_le_bytes);
        [ids.as_flattened(), &self.0.to_le_bytes()].concat()
    }

    pub(super) fn name(self, Thread { pid, tid }: Thread, name: &[u8]) -> Vec<u8> {
        self.named_record(abi::PERF_RECORD_COMM, 0, (pid, tid), &[], name)
    }

    pub(super) fn exec(self, pid: u32, name: &[u8]) -> Vec<u8> {
        let misc = abi::PERF_RECORD_MISC_COMM_EXEC;
        self.named_record(abi::PERF_RECORD_COMM, misc, (pid, pid), &[], name)
    }

    pub(super) fn user_mapping(self, pid: u32, region: &Region, build_id: &[u8]) -> Vec<u8> {
        self.mapping(abi::PERF_RECORD_MISC_USER, pid, region, build_id)
    }

    /// The mapping of another record, which may be that of a parent.
    pub(super) fn mapping_again(self, pid: u32, record: &[u8]) -> Vec<u8> {
        const TRAILER: usize = 32;
        let (mut record, thread) = (record.to_vec(), [pid, pid].map(u32::to_le_bytes));
        let trailer = record.len() - TRAILER;
        for at in [8, trailer] {
            record[at..][..8].copy_from_slice(thread.as_flattened());
        }
        record[trailer + 8..][..8].copy_from_slice(&self.0.to_le_bytes());
        record
    }

    /// From this stock perf learns where the kernel was, and which kernel.
    pub(super) fn kernel(self, text_start: u64, build_id: &[u8]) -> Vec<u8> {
        let code = Region {
            shared: false,
            range: text_start..u64::MAX,
            executable: true,
            writable: false,
            inode: 0,
            file_offset: text_start,
            path: b"[kernel.kallsyms]_stext",
        };
        self.mapping(abi::PERF_RECORD_MISC_KERNEL, u32::MAX, &code, build_id)
    }

    fn mapping(self, mut misc: u32, pid: u32, region: &Region, build_id: &[u8]) -> Vec<u8> {
        const READ: u32 = 1;
        const WRITE: u32 = 2;
        const EXECUTE: u32 = 4;
        const PRIVATE: u32 = 2;
        let mut identity = [0; 4 + MAX_BUILD_ID];
        if (1..=MAX_BUILD_ID).contains(&build_id.len()) {
            misc |= abi::PERF_RECORD_MISC_MMAP_BUILD_ID;
            identity[0] = build_id.len() as u8;
            identity[4..][..build_id.len()].copy_from_slice(build_id);
        } else {
            identity[8..16].copy_from_slice(&region.inode.to_le_bytes());
        }
        let place = [
            region.range.start,
            region.range.end - region.range.start,
            region.file_offset,
        ]
        .map(u64::to_le_bytes);
        let protection = if region.executable {
            READ | EXECUTE
        } else {
            misc |= abi::PERF_RECORD_MISC_MMAP_DATA;
            READ
        };
        let protection = protection | if region.writable { WRITE } else { 0 };
        let access = [protection, PRIVATE].map(u32::to_le_bytes);
        let fields = [place.as_flattened(), &identity, access.as_flattened()].concat();
        self.named_record(
            abi::PERF_RECORD_MMAP2,
            misc,
            (pid, pid),
            &fields,
            region.path,
        )
    }

    fn named_record(
        self,
        kind: u32,
        misc: u32,
        (pid, tid): (u32, u32),
        fields: &[u8],
        name: &[u8],
    ) -> Vec<u8> {
        let thread = [pid, tid].map(u32::to_le_bytes);
        let mut body = [thread.as_flattened(), fields, name, &[0]].concat();
        body.resize(body.len().next_multiple_of(8), 0);
        self.record(kind, misc, (pid, tid), &body)
    }

    /// The trailer is that of our event: the thread, the time, and zeros for the CPU and the id.
    fn record(self, kind: u32, misc: u32, (pid, tid): (u32, u32), fields: &[u8]) -> Vec<u8> {
        let thread = [pid, tid].map(u32::to_le_bytes);
        let body = [
            fields,
            thread.as_flattened(),
            &self.0.to_le_bytes(),
            &[0; 16],
        ]
        .concat();
        let size = body.len() as u16 + 8;
        [
            &kind.to_le_bytes()[..],
            &(misc as u16).to_le_bytes(),
            &size.to_le_bytes(),
            &body,
        ]
        .concat()
    }
}

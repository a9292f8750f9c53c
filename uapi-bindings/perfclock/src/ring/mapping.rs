//! The memory shared with the kernel: a control page, then the data.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr, slice};

use perfclock_sys::bindings::perf_event_mmap_page;

use crate::syscall;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

#[derive(Debug)]
pub(super) struct Mapping {
    base: *mut u8,
    data_offset: usize,
    size: usize,
    /// Our copies of the control words. The kernel leaves the bytes between them alone.
    head: u64,
    tail: u64,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: nothing is written through `&self`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `size` bytes of data, a power of two. Without an event it is plain memory, for tests.
    pub(super) fn new(event: Option<BorrowedFd<'_>>, size: usize) -> io::Result<Self> {
        let data_offset = syscall::page_size();
        let (flags, fd) = match event {
            // Before Linux 6.14 the reader would otherwise take a fault for each page.
            Some(fd) => (libc::MAP_SHARED | libc::MAP_POPULATE, fd.as_raw_fd()),
            None => (libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1),
        };
        // Being writable is what tells the kernel to respect the tail.
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let base = unsafe {
            libc::mmap(
                ptr::null_mut(),
                data_offset + size,
                protection,
                flags,
                fd,
                0,
            )
        };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self {
            base: base.cast(),
            data_offset,
            size,
            head: 0,
            tail: 0,
        })
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    #[inline]
    fn control_word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: HEAD and TAIL are aligned words of the control page, only ever accessed atomically.
        unsafe { AtomicU64::from_ptr(self.base.add(offset).cast()) }
    }

    /// Takes in what the kernel has written since the last call.
    #[inline]
    pub(super) fn refresh(&mut self) {
        // Pairs with barrier B, the smp_wmb() in perf_output_put_handle(): the data is seen whole.
        self.head = self.control_word(HEAD).load(Ordering::Acquire);
    }

    /// The number of bytes taken in and not yet released.
    #[inline]
    pub(super) fn len(&self) -> usize {
        (self.head.wrapping_sub(self.tail) as usize).min(self.size)
    }

    /// Those bytes: the part up to the ring's end, and the part that wrapped to its start.
    #[inline]
    pub(super) fn unread(&self) -> (&[u8], &[u8]) {
        let start = self.tail as usize & (self.size - 1);
        let first = self.len().min(self.size - start);
        // SAFETY: both ranges lie within the data, between the tail and the head. The kernel does
        // not write there until `release` moves the tail, which needs these borrows to have ended.
        unsafe {
            let data = self.base.add(self.data_offset);
            (
                slice::from_raw_parts(data.add(start), first),
                slice::from_raw_parts(data, self.len() - first),
            )
        }
    }

    /// Gives the oldest `bytes` back to the kernel.
    #[inline]
    pub(super) fn release(&mut self, bytes: usize) {
        self.tail = self.tail.wrapping_add(bytes.min(self.len()) as u64);
        // Pairs with barrier A, the control dependency in __perf_output_begin(): our reads are
        // over before the kernel writes.
        self.control_word(TAIL).store(self.tail, Ordering::Release);
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no borrow of it is left.
        unsafe { libc::munmap(self.base.cast(), self.data_offset + self.size) };
    }
}

#[cfg(test)]
impl Mapping {
    /// Plays the kernel: appends `record` unless it would overwrite what has not been released.
    pub(super) fn write_as_kernel(&mut self, record: &[u8]) -> bool {
        let [head, tail] =
            [HEAD, TAIL].map(|word| self.control_word(word).load(Ordering::Relaxed) as usize);
        if head - tail + record.len() > self.size {
            return false;
        }
        for (position, &byte) in (head..).zip(record) {
            // SAFETY: the offset is within the data, and `&mut self` rules out readers.
            unsafe {
                self.base
                    .add(self.data_offset + position % self.size)
                    .write(byte)
            };
        }
        self.control_word(HEAD)
            .store((head + record.len()) as u64, Ordering::Relaxed);
        true
    }
}

//! A sleeper's stack, after what memory management does to one.

use std::fs;
use std::hint::black_box;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::thread;

use nix::errno::Errno;
use perfclock::attr::Frames;

use crate::prelude::*;
use crate::support::cpu;
use crate::support::process::{mapping, shell};
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    untouched_pages_do_not_cost_the_frames_above: [VirtualTime],
    forbidden_pages_are_flagged_and_not_read: [VirtualTime],
    callchain_that_meets_a_forbidden_page_says_so: [VirtualTime],
    stack_in_swap_looks_missing: [Config("SWAP"), Config("BLK_DEV_RAM")],
    stack_is_read_under_a_protection_key: [X86_64, Config("X86_INTEL_MEMORY_PROTECTION_KEYS")],
    hidden_page_is_let_go_after_it_is_read: [X86_64, Config("X86_INTEL_MEMORY_PROTECTION_KEYS"), Config("SWAP"), Config("BLK_DEV_RAM")],
    hidden_stack_is_read_from_a_huge_page: [X86_64, Config("X86_INTEL_MEMORY_PROTECTION_KEYS"), Config("TRANSPARENT_HUGEPAGE")],
    stack_is_read_after_numa_balancing: [Smp, Config("NUMA_BALANCING"), Config("NUMA_EMU"), BootArg("numa=fake=2")],
}

const PAGE: usize = 4096;
const FILLING: u8 = 0xab;

/// The samples of a wait: one by a worker while it lasts, and one at its end.
fn sample_twice(waiter: Waiters, stack_bytes: u16) -> anyhow::Result<[Slice; 2]> {
    let recorder = Recorder::every(MS)?.with(|b| Mark::fields(b).user_stack(stack_bytes));
    let recorder = recorder.with(|builder| builder.states(&[State::Sleep]));
    let mut recording = recorder.thread(waiter.pid())?.start()?;
    sleep(10 * MS);
    recording.disable()?;
    recording.enable()?;
    sleep(10 * MS);
    waiter.wake()?;
    waiter.wait()?;
    let mut slices = recording.finish()?.slices.into_iter();
    let during = slices.find(|slice| slice.ongoing);
    let after = slices.find(|slice| !slice.ongoing);
    Ok([
        during.context("no sample during the wait")?,
        after.context("no sample at its end")?,
    ])
}

/// Waits below four filled pages, after `change` has had the middle two. Those must be zeros, and
/// not what an earlier snapshot left, which may have been another user's.
fn expect_hole(change: impl FnOnce(*mut libc::c_void) -> i32, gap: Option<Gap>) -> Outcome {
    #[repr(align(4096))]
    struct Frame([[u8; PAGE]; 4]);

    let waiter = Waiters::start_within(|wait| {
        let mut frame = Frame([[FILLING; PAGE]; 4]);
        Errno::result(change(black_box(&mut frame).0[1].as_mut_ptr().cast()))?;
        wait();
        black_box(&frame);
        Ok(())
    })?;
    // The kernel's buffer lives as long as this, and now holds a stack without zeros.
    let stranger = on_a_deep_stack(|| {
        let recorder = Recorder::every(MS)?.with(|builder| builder.user_stack(32 << 10));
        let mut recording = recorder.thread(0)?.start()?;
        sleep(5 * MS);
        recording.disable().map(|_| recording)
    })?;
    for slice in sample_twice(waiter, 32 << 10)? {
        let first = slice.stack.windows(PAGE).position(|w| w == [FILLING; PAGE]);
        let pages = slice.stack[first.context("the frame is missing")?..].chunks(PAGE);
        let uniform = |page: &[u8]| page.iter().all(|&b| b == page[0]).then_some(page[0]);
        let pages: Vec<_> = pages.take(4).filter_map(uniform).collect();
        expect_eq!(pages, [FILLING, 0, 0, FILLING], "the pages in {slice}");
        expect_eq!(slice.gap, gap, "what {slice} says that it lacks");
    }
    stranger.finish().map(drop)
}

fn untouched_pages_do_not_cost_the_frames_above() -> Outcome {
    // SAFETY: the pages are the frame's own, and zeros are valid bytes.
    let discard = |pages| unsafe { libc::madvise(pages, 2 * PAGE, libc::MADV_DONTNEED) };
    expect_hole(discard, None)
}

fn forbidden_pages_are_flagged_and_not_read() -> Outcome {
    // SAFETY: the pages are the frame's own, and the process ends without using them again.
    let forbid = |pages| unsafe { libc::mprotect(pages, 2 * PAGE, libc::PROT_NONE) };
    expect_hole(forbid, Some(Gap::Unreadable))
}

fn callchain_that_meets_a_forbidden_page_says_so() -> Outcome {
    /// Where a waiter's frame record is, above its stack pointer.
    const RECORD: u64 = if cfg!(target_arch = "x86_64") { 8 } else { 16 };
    let forbidden = SharedWord::new()?;
    let waiter = Waiters::start_within(|wait| {
        forbidden.set(1);
        // SAFETY: the word has its page to itself, and this process does not use it again.
        Errno::result(unsafe { libc::mprotect(forbidden.as_ptr().cast(), PAGE, libc::PROT_NONE) })?;
        wait();
        Ok(())
    })?;
    let tid = waiter.pid();
    let call = fs::read_to_string(format!("/proc/{tid}/syscall"))?;
    let sp = call.rsplit(" 0x").nth(1).context("no stack pointer")?;
    let memory = fs::File::options()
        .write(true)
        .open(format!("/proc/{tid}/mem"))?;
    let link = (forbidden.as_ptr() as u64).to_ne_bytes();
    memory.write_all_at(&link, u64::from_str_radix(sp, 16)? + RECORD)?;

    let recorder = Recorder::every(MS)?.with(|builder| builder.callchain(Frames::User));
    let recording = recorder.thread(tid)?.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    let slice = profile.slices.first().context("no sample")?;
    expect_eq!(slice.user_frames, Mark::of(tid).frames, "frames of {slice}");
    expect_eq!(
        slice.gap,
        Some(Gap::Unreadable),
        "what {slice} says that it lacks"
    );
    Ok(())
}

fn stack_in_swap_looks_missing() -> Outcome {
    expect_swapped_out(|| Waiters::start(1))
}

fn hidden_page_is_let_go_after_it_is_read() -> Outcome {
    expect_swapped_out(|| {
        let waiter = waiter_under_a_key(|wait| {
            wait();
            Ok(())
        })?;
        let recording = Recorder::user_side(MS)?.thread(waiter.pid())?.start()?;
        sleep(10 * MS);
        let slice = recording.finish()?.slices.pop().context("no sample")?;
        Mark::of(waiter.pid()).expect_in(&slice)?;
        Ok(waiter)
    })
}

fn expect_swapped_out(waiter: impl FnOnce() -> anyhow::Result<Waiters>) -> Outcome {
    // A new page waits in a list of its CPU, and MADV_PAGEOUT drains only the caller's.
    cpu::pin(0)?;
    let waiter = waiter()?;
    let swap = |command: &str| shell(&format!("{command} /dev/ram0"));
    swap("mkswap")?;
    swap("swapon")?;
    page_out(
        waiter.pid(),
        mapping(waiter.pid(), "[stack]", "rw-")?.addresses,
    )?;
    fs::write("/proc/sys/vm/stat_refresh", "1")?;
    let counters = fs::read_to_string("/proc/vmstat")?;
    let slices = sample_twice(waiter, 64);
    swap("swapoff")?;
    // A page that cannot be freed is unmapped all the same, and stays in the swap cache.
    let cached = counters.lines().find(|it| it.starts_with("nr_swapcached"));
    expect_eq!(cached, Some("nr_swapcached 0"), "pages that were not freed");
    for slice in slices? {
        let shown = (slice.gap, slice.stack_size);
        expect_eq!(shown, (Some(Gap::Unreadable), 0), "gap and size of {slice}");
    }
    Ok(())
}

fn page_out(pid: i32, range: Range<usize>) -> Outcome {
    let range = libc::iovec {
        iov_base: range.start as _,
        iov_len: range.len(),
    };
    // SAFETY: the descriptor is new, and the kernel only reads `range`, which is another process's.
    unsafe {
        let process = Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))?;
        let process = OwnedFd::from_raw_fd(process as i32);
        let (call, fd) = (libc::SYS_process_madvise, process.as_raw_fd());
        Errno::result(libc::syscall(call, fd, &range, 1, libc::MADV_PAGEOUT, 0))?;
    }
    Ok(())
}

fn expect_marks(waiter: Waiters) -> Outcome {
    let mark = Mark::of(waiter.pid());
    let slices = sample_twice(waiter, 64)?;
    slices.iter().try_for_each(|slice| mark.expect_in(slice))
}

/// Gives the waiter's stack a protection key before `body` waits.
fn waiter_under_a_key(body: impl FnOnce(&dyn Fn()) -> Outcome) -> anyhow::Result<Waiters> {
    if !fs::read_to_string("/proc/cpuinfo")?.contains(" ospke") {
        skip!("the CPU has no protection keys");
    }
    Waiters::start_within(|wait| {
        let stack = mapping(std::process::id() as i32, "[stack]", "rw-")?.addresses;
        let (call, access) = (libc::SYS_pkey_mprotect, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the new key allows this thread all that it could do before.
        unsafe {
            let key = Errno::result(libc::syscall(libc::SYS_pkey_alloc, 0, 0))?;
            Errno::result(libc::syscall(call, stack.start, stack.len(), access, key))?;
        }
        body(wait)
    })
}

fn stack_is_read_under_a_protection_key() -> Outcome {
    expect_marks(waiter_under_a_key(|wait| {
        wait();
        Ok(())
    })?)
}

fn hidden_stack_is_read_from_a_huge_page() -> Outcome {
    const HUGE: usize = 2 << 20;

    #[inline(never)]
    fn descend<T>(body: impl FnOnce(usize) -> T) -> T {
        let frame = [FILLING; HUGE];
        let result = body(black_box(&frame).as_ptr() as usize);
        black_box(&frame);
        result
    }

    expect_marks(waiter_under_a_key(|wait| {
        descend(|bottom| {
            // The stack must cover all of the page in which the wait will be.
            descend(drop);
            let page = (bottom & !(HUGE - 1)) as _;
            // SAFETY: this changes how the stack is backed, and not what it holds.
            Errno::result(unsafe { libc::madvise(page, HUGE, libc::MADV_COLLAPSE) })?;
            wait();
            Ok(())
        })
    })?)
}

/// A thread's own CPU time drives the scan of its process, so the sleeper needs a busy sibling.
fn stack_is_read_after_numa_balancing() -> Outcome {
    let _balancing = Override::set("kernel/numa_balancing", 1)?;
    let hidden_pages = || {
        let counters = fs::read_to_string("/proc/vmstat")?;
        let line = counters
            .lines()
            .find_map(|line| line.strip_prefix("numa_pte_updates "));
        anyhow::Ok(line.context("no numa_pte_updates")?.parse::<u64>()?)
    };
    let before = hidden_pages()?;
    let waiter = Waiters::start_within(|wait| {
        thread::spawn(|| spin(1000 * SECOND));
        wait();
        Ok(())
    })?;
    await_that("a page was hidden", 100 * MS, || {
        Ok(hidden_pages()? != before)
    })?;
    // One pass covers a process of this size.
    sleep(100 * MS);
    expect_marks(waiter)
}

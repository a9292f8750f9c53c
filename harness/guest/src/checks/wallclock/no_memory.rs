//! The error paths, with the kernel's fault injection.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use anyhow::Result;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork, gettid};
use perfclock::attr::{Frames, Inherit};
use perfclock::{Builder, Target};

use crate::prelude::*;
use crate::support::kernel_threads::KernelThread;
use crate::support::symbols::KernelSymbols;
use crate::walltime::*;

checks! {
    each_allocation_can_fail_without_a_leak:
        [Smp, Config("FAILSLAB"), Config("FAULT_INJECTION_STACKTRACE_FILTER"),
         Config("DEBUG_KMEMLEAK"), BootArg("kmemleak=on"), OwnBoot, Timeout(300)],
    worker_without_memory_keeps_the_time: [VirtualTime, Config("FAILSLAB"), OwnBoot],
}

const DEBUGFS: &str = "/sys/kernel/debug";
const ALLOCATORS: [&str; 2] = ["failslab", "fail_page_alloc"];
const MOST_ALLOCATIONS: u32 = 500;
/// kmemleak reports nothing younger.
const LEAK_AGE: u64 = 5 * SECOND;

fn set(name: &str, value: &str) -> Outcome {
    fs::write(format!("{DEBUGFS}/{name}"), value).with_context(|| format!("setting {name}"))
}

fn fail_only_below(callers: Range<u64>) -> Outcome {
    for allocator in ALLOCATORS {
        for (name, address) in [("start", callers.start), ("end", callers.end)] {
            set(&format!("{allocator}/require-{name}"), &address.to_string())?;
        }
    }
    Ok(())
}

/// Marked tasks get no slab memory, for as many `times` as are set.
fn prepare_injection() -> Outcome {
    for allocator in ALLOCATORS {
        set(&format!("{allocator}/verbose"), "0")?;
        set(&format!("{allocator}/ignore-gfp-wait"), "N")?;
    }
    set("failslab/times", "0")?;
    set("failslab/task-filter", "Y")?;
    set("failslab/probability", "100")
}

/// Fails the action's first allocation, then its second, and so on. Returns how often it noticed.
fn sweep(mut action: impl FnMut() -> Result<(), Option<i32>>) -> Result<u32> {
    let open =
        |name| (File::options().read(true).write(true)).open(format!("/proc/thread-self/{name}"));
    let (countdown, mark) = (open("fail-nth")?, open("make-it-fail")?);
    let mut refusals = 0;
    for nth in 1..=MOST_ALLOCATIONS {
        let mut left = [0];
        // kvmalloc() tries a second way, so the allocation after the chosen one must fail too.
        for followers in ["0", "1"] {
            set("failslab/times", followers)?;
            countdown.write_at(nth.to_string().as_bytes(), 0)?;
            mark.write_at(b"1", 0)?;
            let outcome = action();
            mark.write_at(b"0", 0)?;
            countdown.read_at(&mut left, 0)?;
            countdown.write_at(b"0", 0)?;
            if let Err(errno) = outcome {
                expect_eq!(
                    errno,
                    Some(libc::ENOMEM),
                    "errno when allocation {nth} fails"
                );
                expect_eq!(&left, b"0", "countdown after a refusal");
                refusals += 1;
            }
        }
        if &left != b"0" {
            return Ok(refusals);
        }
    }
    fail!(MOST_ALLOCATIONS, "more", "allocations")
}

/// Sweeps the allocations below `function`, of which there must be `least`, and then all of them.
///
/// How many come before `function` varies with the kernel's caches, so a sweep of all may miss
/// some of its own. That one is for undoing its work after a later failure.
fn sweep_through(
    symbols: &KernelSymbols,
    function: &str,
    least: u32,
    action: impl Fn() -> Result<(), Option<i32>>,
) -> Result<u32> {
    fail_only_below(symbols.extent_of(function)?)?;
    let refusals = sweep(&action)?;
    expect_in!(refusals, least.., "refusals from {function}()");
    fail_only_below(0..u64::MAX)?;
    Ok(refusals + sweep(&action)?)
}

fn fork_and_reap() -> Result<(), Option<i32>> {
    // SAFETY: the child only exits.
    match unsafe { fork() }.map_err(|errno| Some(errno as i32))? {
        // SAFETY: _exit() has no preconditions.
        ForkResult::Child => unsafe { libc::_exit(0) },
        ForkResult::Parent { child } => waitpid(child, None).map(drop).map_err(|_| None),
    }
}

fn each_allocation_can_fail_without_a_leak() -> Outcome {
    let counter = Builder::wallclock()?.inherit(Inherit::All);
    let sampler = (counter.period(Duration::from_millis(1)).wakers()).callchain(Frames::User);
    let this_thread = Target::thread(gettid().as_raw().cast_unsigned()).on_cpu(0);
    let symbols = KernelSymbols::load()?;
    prepare_injection()?;

    let open = |builder: Builder<_>| builder.open(this_thread).map(drop).map_err(|e| e.errno());
    sweep(|| open(counter))?;
    // Closing the only event frees the stack buffers, so each attempt allocates them again.
    let buffers = cpu_count()? as u32;
    let opens = sweep_through(&symbols, "wallclock_event_init", buffers, || open(sampler))?;

    let events = [
        sampler.enabled().open(this_thread)?,
        counter.enabled().open(this_thread)?,
    ];
    let inherited = events.len() as u32;
    let forks = sweep_through(&symbols, "perf_event_init_task", inherited, fork_and_reap)?;
    drop(events);
    note!("refused: {opens} opens, {forks} forks");

    // An object counts as leaked only once it has stayed the same from one scan to the next.
    sleep(LEAK_AGE);
    (0..2).try_for_each(|_| set("kmemleak", "scan"))?;
    expect_eq!(
        fs::read_to_string(format!("{DEBUGFS}/kmemleak"))?,
        "",
        "leaks"
    );
    Ok(())
}

fn worker_without_memory_keeps_the_time() -> Outcome {
    let recorder = Recorder::user_side(MS)?;
    let subject = Subject::hold(|| Ok(()))?;
    let recording = recorder.thread(subject.pid())?.start()?;
    sleep(100 * MS);
    prepare_injection()?;
    for KernelThread { tid } in KernelThread::all()? {
        fs::write(format!("/proc/{tid}/make-it-fail"), "1")?;
    }
    set("failslab/times", "-1")?;
    let profile = recording.finish();
    set("failslab/times", "0")?;

    let profile = profile?;
    let gaps = Vec::from_iter(profile.slices.iter().map(|slice| slice.gap));
    expect_eq!(gaps, [Some(Gap::Shed)], "what each sample lacks");
    profile.expect_whole_window(subject.pid())
}

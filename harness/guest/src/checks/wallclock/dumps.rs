//! A dump holds its thread's stack, and neither padding nor other memory.

use std::cell::Cell;
use std::ffi::c_void;
use std::hint::black_box;
use std::mem::MaybeUninit;
use std::num::NonZeroUsize;
use std::os::unix::process::CommandExt;
use std::ptr;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use crate::prelude::*;
use crate::walltime::*;

checks! {
    dump_has_no_padding: [VirtualTime],
    dump_ends_with_a_threads_stack: [VirtualTime],
    dump_ends_with_the_stack_of_a_bare_clone: [VirtualTime],
    dump_ends_with_a_signal_stack: [VirtualTime],
    dump_ends_at_the_guard_above_a_coroutine: [VirtualTime],
    dump_ends_at_a_guard_marker: [VirtualTime],
    dump_leaves_the_environment_out: [VirtualTime],
    dump_leaves_the_next_programs_environment_out: [VirtualTime],
    dump_has_the_arguments_for_a_second_of_each_program: [VirtualTime],
}

workloads! { sleep_briefly, nap_then_exec, exec_in_place }

const PAGE: usize = 4096;
const STACK: usize = 64 * PAGE;
const SECRET: &str = "not for any recording";
const OWN: &[u8; 16] = b"of its own stack";

fn recorder() -> anyhow::Result<Recorder> {
    Ok(Recorder::user_side(MS)?.with(|builder| builder.user_stack(LARGEST_STACK)))
}

fn holds(slice: &Slice, text: &[u8]) -> bool {
    slice.stack.windows(text.len()).any(|bytes| bytes == text)
}

fn dump_has_no_padding() -> Outcome {
    let waiter = Waiters::start(1)?;
    let recording = recorder()?.thread(waiter.pid())?.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    let slice = profile.slices.first().context("no sample")?;
    Mark::of(waiter.pid()).expect_in(slice)?;
    let used = slice.stack.len().next_multiple_of(8);
    expect_eq!(slice.stack_size, used, "room for the stack in {slice}");
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Guard {
    None,
    Mapping,
    /// It leaves the mapping whole. Kernels before 6.13 have none, and get a mapping.
    Marker,
}

/// A stack, and the secret above it.
fn stack_below_a_secret(guard: Guard) -> anyhow::Result<*mut c_void> {
    const MADV_GUARD_INSTALL: i32 = 102;
    const BYTES: NonZeroUsize = NonZeroUsize::new(STACK + 2 * PAGE).unwrap();
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the mapping is new and stays, and the offsets lie within it.
    unsafe {
        let stack = mmap_anonymous(None, BYTES, access, MapFlags::MAP_PRIVATE)?.as_ptr();
        let secret = stack.add(STACK + PAGE * usize::from(guard != Guard::None));
        ptr::copy(SECRET.as_ptr(), secret.cast(), SECRET.len());
        let is_marked = guard == Guard::Marker
            && libc::madvise(stack.add(STACK), PAGE, MADV_GUARD_INSTALL) == 0;
        if guard != Guard::None && !is_marked {
            Errno::result(libc::mprotect(stack.add(STACK), PAGE, libc::PROT_NONE))?;
        }
        Ok(stack)
    }
}

/// What `record_a_sleep` found, as it cannot return anything from a stack of its own.
static RECORDED: Mutex<Option<anyhow::Result<Profile>>> = Mutex::new(None);

extern "C" fn record_a_sleep() {
    let own = *OWN;
    black_box(&own);
    let profile = recorder().and_then(|recorder| {
        let recording = recorder.thread(0)?.start()?;
        sleep(10 * MS);
        recording.finish()
    });
    black_box(&own);
    *RECORDED.lock().unwrap() = Some(profile);
}

fn expect_only_its_own_stack() -> Outcome {
    let profile = RECORDED.lock().unwrap().take().context("it never ran")??;
    expect!(profile.seen().next().is_some(), "expected a sample");
    for slice in profile.seen() {
        expect!(holds(slice, OWN), "{slice} lacks the outermost frame");
        expect!(
            !holds(slice, SECRET.as_bytes()),
            "{slice} holds the memory above its stack"
        );
    }
    Ok(())
}

/// The C library keeps the thread's own variables at the top of the memory that it was given.
fn dump_ends_with_a_threads_stack() -> Outcome {
    thread_local!(static LOCAL: Cell<[u8; 64]> = const { Cell::new([0; 64]) });
    extern "C" fn thread(_: *mut c_void) -> *mut c_void {
        // SAFETY: the secret fits. It goes there straight, so that no frame holds a copy.
        LOCAL.with(|it| unsafe { ptr::copy(SECRET.as_ptr(), it.as_ptr().cast(), SECRET.len()) });
        record_a_sleep();
        ptr::null_mut()
    }
    let stack = stack_below_a_secret(Guard::None)?;
    let (mut attr, mut id) = (MaybeUninit::uninit(), 0);
    // SAFETY: `attr` is initialised before it is used, and the stack is the thread's alone.
    let error = unsafe {
        libc::pthread_attr_init(attr.as_mut_ptr());
        libc::pthread_attr_setstack(attr.as_mut_ptr(), stack, STACK);
        match libc::pthread_create(&raw mut id, attr.as_ptr(), thread, ptr::null_mut()) {
            0 => libc::pthread_join(id, ptr::null_mut()),
            error => error,
        }
    };
    expect_eq!(error, 0, "errno of the thread's start");
    expect_only_its_own_stack()
}

fn dump_ends_with_the_stack_of_a_bare_clone() -> Outcome {
    extern "C" fn child(_: *mut c_void) -> i32 {
        record_a_sleep();
        0
    }
    let stack = stack_below_a_secret(Guard::None)?;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES;
    // SAFETY: the stack is the child's alone, and this thread waits while the child has its TLS.
    Errno::result(unsafe { libc::clone(child, stack.add(STACK), flags, ptr::null_mut()) })?;
    expect_only_its_own_stack()
}

fn as_stack(memory: *mut c_void) -> libc::stack_t {
    libc::stack_t {
        ss_sp: memory,
        ss_flags: 0,
        ss_size: STACK,
    }
}

fn dump_ends_with_a_signal_stack() -> Outcome {
    extern "C" fn handler(_: i32) {
        record_a_sleep();
    }
    let stack = as_stack(stack_below_a_secret(Guard::None)?);
    let action = SigAction::new(
        SigHandler::Handler(handler),
        SaFlags::SA_ONSTACK,
        SigSet::empty(),
    );
    // SAFETY: the stack is the handler's alone, and the handler interrupts nothing but raise().
    unsafe {
        Errno::result(libc::sigaltstack(&raw const stack, ptr::null_mut()))?;
        sigaction(Signal::SIGUSR1, &action)?;
    }
    raise(Signal::SIGUSR1)?;
    expect_only_its_own_stack()
}

fn dump_ends_at_the_guard_above_a_coroutine() -> Outcome {
    expect_only_a_coroutines_stack(Guard::Mapping)
}

fn dump_ends_at_a_guard_marker() -> Outcome {
    expect_only_a_coroutines_stack(Guard::Marker)
}

fn expect_only_a_coroutines_stack(guard: Guard) -> Outcome {
    let stack = as_stack(stack_below_a_secret(guard)?);
    let mut contexts = [MaybeUninit::<libc::ucontext_t>::zeroed(); 2];
    let [caller, coroutine] = contexts.each_mut().map(MaybeUninit::as_mut_ptr);
    // SAFETY: both contexts outlive the coroutine, which has its stack to itself and returns to
    // the call that started it.
    unsafe {
        Errno::result(libc::getcontext(coroutine))?;
        ((*coroutine).uc_stack, (*coroutine).uc_link) = (stack, caller);
        libc::makecontext(coroutine, record_a_sleep, 0);
        Errno::result(libc::swapcontext(caller, coroutine))?;
    }
    expect_only_its_own_stack()
}

fn sleep_briefly(_: &[String]) -> Outcome {
    sleep(20 * MS);
    Ok(())
}

/// The arguments stay, since they tell processes of one name apart.
fn dump_leaves_the_environment_out() -> Outcome {
    let mut command = workload_command("sleep_briefly");
    let mut child = command.arg("an argument").env("TOKEN", SECRET).spawn()?;
    let tid = child.id().cast_signed();
    await_syscall(tid, libc::SYS_clock_nanosleep)?;
    let recording = recorder()?.thread(tid)?.start()?;
    child.wait()?;
    let profile = recording.finish()?;
    let slice = profile.slices.first().context("no sample")?;
    expect!(
        holds(slice, b"an argument\0"),
        "{slice} lacks the arguments"
    );
    expect!(
        !holds(slice, SECRET.as_bytes()),
        "{slice} holds the environment"
    );
    Ok(())
}

/// Without randomisation, the next program's environment lands where this one's stack is.
fn exec_in_place(_: &[String]) -> Outcome {
    sleep(20 * MS);
    let mut next = workload_command("sleep_briefly");
    Err(next.env("TOKEN", SECRET.repeat(5000)).exec().into())
}

fn dump_leaves_the_next_programs_environment_out() -> Outcome {
    // SAFETY: it takes no pointer, and changes only the programs that this process starts.
    Errno::result(unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as _) })?;
    let mut child = workload_command("exec_in_place").spawn()?;
    let tid = child.id().cast_signed();
    await_syscall(tid, libc::SYS_clock_nanosleep)?;
    let recorder = Recorder::user_side(MS / 50)?.with(|builder| builder.user_stack(512));
    let recording = recorder.thread(tid)?.start()?;
    child.wait()?;
    let profile = recording.finish()?;
    let leak = profile.seen().find(|slice| holds(slice, SECRET.as_bytes()));
    expect_eq!(
        leak.map(ToString::to_string),
        None,
        "a dump with the environment"
    );
    let is_in_exec = |slice: &Slice| slice.gap == Some(Gap::Unreadable);
    expect!(
        profile.seen().any(is_in_exec),
        "no sample fell into the exec"
    );
    Ok(())
}

fn nap_then_exec(_: &[String]) -> Outcome {
    (0..15).for_each(|_| sleep(100 * MS));
    let error = workload_command("sleep_briefly").arg("the second").exec();
    Err(error.into())
}

/// Below them lies a random gap, which would be most of every dump.
fn dump_has_the_arguments_for_a_second_of_each_program() -> Outcome {
    let mut child = workload_command("nap_then_exec").arg("the first").spawn()?;
    let tid = child.id().cast_signed();
    await_syscall(tid, libc::SYS_clock_nanosleep)?;
    let recording = recorder()?.thread(tid)?.start()?;
    child.wait()?;
    let profile = recording.finish()?;
    let is_nap = |slice: &&Slice| slice.state == State::Sleep && slice.end - slice.start > 15 * MS;
    let naps = Vec::from_iter(profile.seen().filter(is_nap));
    let (last, naps) = naps.split_last().context("no sample")?;
    expect_eq!(naps.len(), 15, "naps of the first program");
    for nap in naps {
        let age = nap.end - naps[0].end;
        let has_them = holds(nap, b"the first\0");
        expect_eq!(has_them, age < 1000 * MS, "whether {nap} has the arguments");
    }
    expect!(holds(last, b"the second\0"), "{last} lacks the arguments");
    Ok(())
}

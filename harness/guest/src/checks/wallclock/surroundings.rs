//! Threads among the features that distributions turn on.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use io_uring::{IoUring, opcode, squeue, types};
use perfclock::attr::{Frames, Software};
use perfclock::{Builder, Event, Fields};

use crate::prelude::*;
use crate::support::process::mapping;
use crate::support::symbols::KernelSymbols;
use crate::walltime::*;

checks! {
    throttled_thread_is_runnable: [VirtualTime, Config("CFS_BANDWIDTH")],
    frozen_thread_sleeps: [VirtualTime],
    remote_sample_names_the_sleepers_cgroup: [VirtualTime, Config("CFS_BANDWIDTH")],
    io_uring_worker_is_accounted_for: [VirtualTime, Config("IO_URING")],
    busy_loopback_socket_loses_no_time: [Config("INET")],
    return_probe_does_not_hide_a_sleepers_caller: [Config("UPROBE_EVENTS")],
    wait_channel_is_found_in_a_moved_kernel: [X86_64, Config("RANDOMIZE_BASE"), BootArg("kaslr")],
}

fn throttled_thread_is_runnable() -> Outcome {
    let subject = Subject::start(|| spinning(u64::MAX))?;
    let tid = subject.pid();
    Group::throttling(tid)?;
    let (recording, before) = (Recorder::every(MS)?.thread(tid)?.start()?, cpu_time(tid)?);
    sleep(500 * MS);
    let (ran, profile) = (cpu_time(tid)? - before, recording.finish()?);

    profile.expect_whole_window(tid)?;
    expect_in!(ran, ..100 * MS, "CPU time under the limit");
    let rest = profile.total(tid) - profile.time_in(tid, State::Runnable);
    expect_eq!(rest, profile.time_in(tid, State::Running), "other time");
    let error = profile.sampling_error(0.1);
    expect_in!(rest, ran.saturating_sub(error)..ran + error, "running time");
    Ok(())
}

fn frozen_thread_sleeps() -> Outcome {
    let subject = Subject::start(|| spinning(u64::MAX))?;
    let (tid, group) = (subject.pid(), Group::around(subject.pid())?);
    let recording = Recorder::every(MS)?.thread(tid)?.start()?;
    group.set("cgroup.freeze", "1")?;
    await_that("the group froze", MS, || {
        Ok(fs::read_to_string(group.0.join("cgroup.events"))?.contains("frozen 1"))
    })?;
    // It counts as frozen a moment before it leaves its CPU.
    await_blocked(tid)?;
    let start = now();
    sleep(100 * MS);
    let (name, state, end) = ("the freeze", State::Sleep, now());
    group.set("cgroup.freeze", "0")?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    profile.expect_whole_window(tid)?;
    profile.expect_phase(
        tid,
        Phase {
            name,
            state,
            start,
            end,
        },
    )
}

fn remote_sample_names_the_sleepers_cgroup() -> Outcome {
    let waiter = Waiters::start(1)?;
    Group::enable_controllers()?;
    let id = Group::around(waiter.pid())?.0.metadata()?.ino();
    let recorder = Recorder::every(MS)?.with(|builder| builder.fields(Fields::CGROUP));
    let recording = recorder.thread(waiter.pid())?.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    let slice = profile.slices.first().context("no sample")?;
    expect_eq!(slice.cgroup, Some(id), "cgroup of {slice}");
    Ok(())
}

/// Such a worker has no user side, so `exclude_kernel` leaves nothing of it but its time.
fn io_uring_worker_is_accounted_for() -> Outcome {
    let subject = Subject::start(|| {
        let mut ring = IoUring::new(1)?;
        let zeroes = File::open("/dev/zero")?;
        let mut buffer = vec![0_u8; 1 << 20];
        let read = opcode::Read::new(types::Fd(zeroes.as_raw_fd()), buffer.as_mut_ptr(), 1 << 20);
        let read = read.build().flags(squeue::Flags::ASYNC);
        loop {
            // SAFETY: the buffer and the file outlive the request, which is waited for.
            unsafe { ring.submission().push(&read) }?;
            ring.submit_and_wait(1)?;
            ring.completion().next();
            sleep(5 * MS);
        }
    })?;
    await_that("a worker started", MS, || {
        Ok(threads_of(subject.pid())?.len() > 1)
    })?;
    let tids = threads_of(subject.pid())?;
    let recorder = Recorder::every(100 * US)?.with(|b| Mark::fields(b).exclude_kernel());
    let recording = recorder.threads(&tids)?.start()?;
    sleep(100 * MS);
    let profile = recording.finish()?;
    expect_in!(profile.time_in(tids[1], State::Running), 1.., "its work");
    tids.iter()
        .try_for_each(|&tid| profile.expect_whole_window(tid))
}

/// Much of this time is spent in softirqs, some of them in the middle of a switch.
fn busy_loopback_socket_loses_no_time() -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut sender = TcpStream::connect(listener.local_addr()?)?;
    let mut receiver = listener.accept()?.0;
    let ends = [
        Subject::start(|| {
            loop {
                sender.write_all(&[0; 4096])?;
                sender.read_exact(&mut [0; 4096])?;
            }
        })?,
        Subject::start(|| Ok(io::copy(&mut receiver.try_clone()?, &mut receiver).map(drop)?))?,
    ];
    let recorder = Recorder::every(2 * MS)?.with(Mark::fields);
    for tid in ends.iter().map(Subject::pid) {
        let recording = recorder.thread(tid)?.start()?;
        sleep(300 * MS);
        let profile = recording.finish()?;
        profile.expect_no_gaps()?;
        profile.expect_whole_window(tid)?;
    }
    Ok(())
}

fn return_probe_does_not_hide_a_sleepers_caller() -> Outcome {
    let mut waiter = Waiters::hold(1)?;
    let (tid, program) = (waiter.pid(), c"/proc/self/exe");
    let path = std::env::current_exe()?;
    let offset = Mark::function() - file_base(tid, &path.to_string_lossy())?;
    let mut probe = Builder::software(Software::Dummy).enabled().attr();
    let raw = probe.raw_mut();
    let kind = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    (raw.type_, raw.config) = (kind.trim().parse()?, 1);
    raw.__bindgen_anon_3.uprobe_path = program.as_ptr() as u64;
    raw.__bindgen_anon_4.probe_offset = offset;
    let probe = Event::open_raw(&probe, tid, -1, None, 0)?;
    waiter.release()?;

    let recording = Recorder::every(MS)?.with(Mark::fields).thread(tid)?;
    let recording = recording.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    waiter.wake()?;
    waiter.wait()?;
    expect_eq!(probe.read()?.value(), 1, "returns through the probe");
    Mark::of(tid).expect_in(profile.of(tid).next().context("no sample")?)
}

/// The address at which the program's code would have offset 0 in its file.
fn file_base(pid: i32, path: &str) -> anyhow::Result<u64> {
    let code = mapping(pid, path, "r-x")?;
    Ok((code.addresses.start - code.file_offset) as u64)
}

fn wait_channel_is_found_in_a_moved_kernel() -> Outcome {
    const UNMOVED: u64 = 0xffff_ffff_8100_0000;
    let symbols = KernelSymbols::load()?;
    if symbols.address_of("_text")? == UNMOVED {
        skip!("the kernel has not moved; only a bzImage can");
    }
    let waiter = Waiters::start(1)?;
    let recorder = Recorder::every(MS)?.with(|builder| builder.callchain(Frames::All));
    let recording = recorder.thread(waiter.pid())?.start()?;
    sleep(10 * MS);
    let profile = recording.finish()?;
    let slice = profile.slices.first().context("no sample")?;
    let wchan = fs::read_to_string(format!("/proc/{}/wchan", waiter.pid()))?;
    expect_eq!(symbols.name_at(slice.ip), Some(&*wchan), "IP of {slice}");
    Ok(())
}

//! What a sample says about where the thread is.

use std::fs::File;
use std::io::Read;
use std::process::{Command, Stdio};

use perfclock::record::CpuMode;
use perfclock::sys::bindings as abi;
use perfclock::{Clock, ErrorKind};

use crate::prelude::*;
use crate::support::kernel_threads::KernelThread;
use crate::support::symbols::KernelSymbols;
use crate::walltime::*;

checks! {
    futex_wait_carries_its_callchain_registers_and_stack: [VirtualTime],
    running_thread_is_sampled_inside_its_system_call: [VirtualTime],
    blocked_before_attach_keeps_its_stack,
    one_wait_has_one_stack_whoever_samples_it: [VirtualTime],
    remote_sample_carries_the_second_clock: [VirtualTime],
    task_of_32_bits_keeps_its_stack: [X86_64],
    kernel_threads_can_be_sampled,
}

fn futex_wait_carries_its_callchain_registers_and_stack() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    let recording = recorder.thread(tid)?.start()?;
    sleep(20 * MS);
    waiter.wake()?;
    waiter.wait()?;
    let profile = recording.finish()?;

    let wait = profile.of(tid).next().context("no sample")?;
    expect_eq!(
        (wait.state, wait.ongoing),
        (State::Sleep, false),
        "state of {wait}, and whether it is ongoing"
    );
    expect_eq!(wait.mode, CpuMode::Kernel, "mode of {wait}");
    expect_eq!(
        wait.kernel_frames.first(),
        Some(&wait.ip),
        "first kernel frame, against the IP"
    );
    let symbols = KernelSymbols::load()?;
    let channel = symbols.name_at(wait.ip).unwrap_or("no kernel symbol");
    expect!(
        channel.contains("futex"),
        "expected a futex function as the wait channel, observed {channel}"
    );
    Mark::of(tid).expect_in(wait)
}

fn running_thread_is_sampled_inside_its_system_call() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let subject = Subject::start(|| {
        let (mut zeros, mut buffer) = (File::open("/dev/zero")?, vec![0; 1 << 20]);
        loop {
            zeros.read_exact(&mut buffer)?;
        }
    })?;
    let recording = recorder.thread(subject.pid())?;
    sleep(20 * MS);
    let recording = recording.start()?;
    sleep(20 * MS);
    let profile = recording.finish()?;

    let symbols = KernelSymbols::load()?;
    let is_read = |&frame: &u64| symbols.name_at(frame) == Some("ksys_read");
    let reading = profile.weight(|slice| {
        (slice.state, slice.mode) == (State::Running, CpuMode::Kernel)
            && slice.kernel_frames.first() == Some(&slice.ip)
            && slice.kernel_frames.iter().any(is_read)
    });
    // The thread's own code is a few instructions for each megabyte.
    expect_in!(reading, 15 * MS.., "nanoseconds running below read()");
    Ok(())
}

fn blocked_before_attach_keeps_its_stack() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let waiters = Waiters::start(3)?;
    let tids = waiters.tids()?;
    let switches = || {
        tids.iter()
            .map(|&tid| context_switches(tid))
            .collect::<Result<Vec<_>, _>>()
    };
    let switches_before = switches()?;
    let recording = recorder.threads(&tids)?.start()?;
    sleep(100 * MS);
    let profile = recording.finish()?;

    expect_eq!(
        Vec::from_iter(profile.tids()),
        tids,
        "threads in the samples"
    );
    for slice in &profile.slices {
        expect_eq!(
            (slice.pid, slice.state),
            (waiters.pid(), State::Sleep),
            "process and state of {slice}"
        );
        Mark::of(slice.tid).expect_in(slice)?;
    }
    expect_eq!(
        switches()?,
        switches_before,
        "context switches of each thread"
    );
    tids.iter()
        .try_for_each(|&tid| profile.expect_whole_window(tid))
}

fn one_wait_has_one_stack_whoever_samples_it() -> Outcome {
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let waiter = Waiters::start(1)?;
    let tid = waiter.pid();
    let mut recording = recorder.thread(tid)?.start()?;
    sleep(20 * MS);
    recording.disable()?;
    recording.enable()?;
    sleep(20 * MS);
    waiter.wake()?;
    waiter.wait()?;
    let profile = recording.finish()?;

    let mut samples = profile.of(tid);
    let (remote, own) = samples
        .next()
        .zip(samples.next())
        .context("fewer than two samples")?;
    expect_eq!(
        (remote.ongoing, own.ongoing),
        (true, false),
        "which of the two samples is ongoing"
    );
    let symbols = KernelSymbols::load()?;
    let names = |slice: &Slice| {
        Vec::from_iter(
            slice
                .kernel_frames
                .iter()
                .map(|&frame| (frame, symbols.name_at(frame))),
        )
    };
    expect_eq!(
        names(remote),
        names(own),
        "kernel callchain of the remote sample, against the thread's own"
    );
    [remote, own]
        .into_iter()
        .try_for_each(|slice| Mark::of(tid).expect_in(slice))
}

fn remote_sample_carries_the_second_clock() -> Outcome {
    let recorder =
        Recorder::every(MS)?.with(|builder| Mark::fields(builder).second_clock(Clock::Realtime));
    let waiter = Waiters::start(1)?;
    let recording = recorder.thread(waiter.pid())?.start()?;
    sleep(20 * MS);
    let before = Clock::Realtime.now();
    let profile = recording.finish()?;

    let stamp = profile
        .slices
        .last()
        .and_then(|slice| slice.second_clock)
        .context("no stamped sample")?;
    expect_in!(
        stamp,
        before..=Clock::Realtime.now(),
        "second clock, against the time of DISABLE"
    );
    Ok(())
}

fn task_of_32_bits_keeps_its_stack() -> Outcome {
    const PAUSE: libc::c_long = 29;
    let recorder = Recorder::every(MS)?.with(Mark::fields);
    let mut child = match Command::new(Program::PARKED32.install()?)
        .stdout(Stdio::piped())
        .spawn()
    {
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
            skip!("the kernel runs no 32-bit programs")
        }
        child => child?,
    };
    let mut words = [[0; 4]; 3];
    child
        .stdout
        .take()
        .context("no pipe")?
        .read_exact(words.as_flattened_mut())?;
    let [resumed, returned, marker] = words.map(|word| u32::from_ne_bytes(word).into());
    let mark = Mark {
        abi: abi::PERF_SAMPLE_REGS_ABI_32,
        frames: [resumed, returned],
        marker,
    };
    let tid = child.id().cast_signed();
    await_syscall(tid, PAUSE)?;

    let recording = recorder.thread(tid)?.start()?;
    sleep(20 * MS);
    let profile = recording.finish()?;
    child.kill().and_then(|()| child.wait())?;
    profile.expect_whole_window(tid)?;
    profile.of(tid).try_for_each(|slice| mark.expect_in(slice))
}

/// All of them, so that the workers that take the remote samples are among the targets.
fn kernel_threads_can_be_sampled() -> Outcome {
    let symbols = KernelSymbols::load()?;
    let recorder = Recorder::every(5 * MS)?.with(Mark::fields).ring(32 << 10);
    let mut recordings = Vec::new();
    for KernelThread { tid, .. } in KernelThread::all()? {
        match recorder.thread(tid) {
            // An idle worker can retire at any time.
            Err(error)
                if error.downcast_ref().map(perfclock::Error::kind)
                    == Some(ErrorKind::NoSuchThread) => {}
            recording => recordings.push((tid, recording?)),
        }
    }
    // A few at a time, so that on a slow kernel no ring fills while the others are dealt with.
    for few in recordings.chunks_mut(8) {
        few.iter_mut().try_for_each(|(_, r)| r.enable().map(drop))?;
        sleep(50 * MS);
        few.iter_mut()
            .try_for_each(|(_, r)| r.disable().map(drop))?;
    }

    let mut idle_workers = 0;
    for (tid, recording) in recordings {
        let profile = recording.finish()?;
        if !profile.exits.contains_key(&tid) {
            profile.expect_whole_window(tid)?;
        }
        for slice in profile.of(tid) {
            let user_side = (
                slice.user_frames.len(),
                slice.user_registers.abi,
                slice.stack.len(),
            );
            expect_eq!(
                user_side,
                (0, 0, 0),
                "user frames, register ABI and stack bytes of {slice}"
            );
            if symbols.name_at(slice.ip) == Some("worker_thread") && slice.state != State::Running {
                expect!(
                    slice.state != State::Dsleep,
                    "expected an idle worker to count as asleep: {slice}"
                );
                idle_workers += 1;
            }
        }
    }
    expect!(
        idle_workers > 0,
        "expected some thread to wait in worker_thread"
    );
    Ok(())
}

//! What later kernels added to the scheduler and to perf. The answers are the same on every kernel.

use std::fs::{self, File};
use std::io::Seek;
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use perfclock::attr::{Frames, Software};
use perfclock::{Builder, Event, Parser, Record, Target};

use crate::prelude::*;
use crate::support::sysctl::Override;
use crate::walltime::*;

checks! {
    mutex_waiter_is_blocked_while_the_owner_runs: [VirtualTime],
    mutex_waiter_is_recognised_at_attach: [VirtualTime],
    throttled_leader_costs_its_member_no_time: [VirtualTime],
    user_frames_are_never_deferred,
}

/// With proxy execution the waiter stays on the run queue, and lends the owner its priority.
fn mutex_waiter_is_blocked_while_the_owner_runs() -> Outcome {
    let (_owner, mut waiter) = contend_for_a_file_position()?;
    let recording = Recorder::every(MS)?.thread(waiter.pid())?.start()?;
    release_into_dsleep(&mut waiter)?;
    expect_dsleep(waiter.pid(), recording)
}

fn mutex_waiter_is_recognised_at_attach() -> Outcome {
    let (_owner, mut waiter) = contend_for_a_file_position()?;
    release_into_dsleep(&mut waiter)?;
    let recording = Recorder::every(MS)?.thread(waiter.pid())?.start()?;
    expect_dsleep(waiter.pid(), recording)
}

/// The first process holds the position's mutex for one long read. The second will ask for it.
fn contend_for_a_file_position() -> anyhow::Result<(Subject, Subject)> {
    const CHUNK: usize = 1 << 20;
    const CHUNKS: usize = 1024;
    let sparse = File::from(memfd_create("sparse", MFdFlags::empty())?);
    sparse.set_len((CHUNK * CHUNKS) as u64)?;
    // Some kernels lock the position only of a file that went through `open`.
    let file = File::open(format!("/proc/self/fd/{}", sparse.as_raw_fd()))?;
    let waiter = Subject::hold(|| Ok((&file).stream_position().map(drop)?))?;
    let reading = SharedWord::new()?;
    let owner = Subject::start(|| {
        let mut buffer = vec![1_u8; CHUNK];
        let chunks = vec![
            libc::iovec {
                iov_base: buffer.as_mut_ptr().cast(),
                iov_len: CHUNK,
            };
            CHUNKS
        ];
        reading.set(1);
        // SAFETY: every chunk is the whole of `buffer`, which nothing else refers to.
        Errno::result(unsafe { libc::readv(file.as_raw_fd(), chunks.as_ptr(), CHUNKS as _) })?;
        Ok(())
    })?;
    become_real_time(1)?;
    reading.await_set()?;
    sleep(MS);
    Ok((owner, waiter))
}

/// `/proc/PID/syscall` would wait for the thread to leave the run queue. The state alone proves
/// nothing, as a thread can be preempted between setting it and going to sleep.
fn release_into_dsleep(waiter: &mut Subject) -> Outcome {
    let path = format!("/proc/{}/status", waiter.pid());
    let status = |key: &str| {
        let text = fs::read_to_string(&path)?;
        let value = text.lines().find_map(|line| line.strip_prefix(key));
        anyhow::Ok(value.context("a line is missing")?.trim().to_owned())
    };
    let sleeps = || status("voluntary_ctxt_switches:");
    let before = sleeps()?;
    waiter.release()?;
    await_that("the waiter blocked on the mutex", MS, || {
        Ok(sleeps()? != before && status("State:")?.starts_with('D'))
    })
}

fn expect_dsleep(tid: i32, recording: Recording) -> Outcome {
    let start = now();
    sleep(20 * MS);
    let phase = Phase {
        name: "the wait for the mutex",
        state: State::Dsleep,
        start,
        end: now(),
    };
    recording.finish()?.expect_phase(tid, phase)
}

/// On Linux 7.3 an event that interrupts too often stops its whole group.
fn throttled_leader_costs_its_member_no_time() -> Outcome {
    let _rate = Override::set("kernel/perf_event_max_sample_rate", 1000)?;
    let leader = Builder::software(Software::TaskClock).period(100 * US);
    let (parser, leader) = (
        Parser::new(&leader.attr())?,
        leader.open(Target::this_thread())?,
    );
    let mut ring = leader.ring(256 << 10)?;
    let member = Builder::wallclock()?.period(Duration::from_nanos(MS));
    let member = member.enabled().open_in_group(&leader)?;
    let ((), start) = timed(|| leader.enable())?;
    spin(100 * MS);
    let ((), end) = timed(|| leader.disable())?;

    let mut throttles = 0;
    while let Some(record) = ring.next_record()? {
        throttles += usize::from(matches!(parser.parse(record)?, Record::Throttle(_)));
    }
    expect_in!(throttles, 1.., "times that the leader was throttled");
    let sampled = member.read()?.value();
    expect_in!(sampled, start.until(end).weight(MS), "sampled nanoseconds");
    Ok(())
}

/// A deferred callchain comes at the return to user space, which a sleeper may never reach.
fn user_frames_are_never_deferred() -> Outcome {
    const DEFER_CALLCHAIN_AND_OUTPUT: u64 = 0b11;
    let waiter = Waiters::start(1)?;
    let builder = Builder::wallclock()?.period(Duration::from_nanos(MS));
    let mut attr = builder.callchain(Frames::All).attr();
    // The parser would refuse the flags, which must make no difference here.
    let parser = Parser::new(&attr)?;
    let mut probe = Builder::software(Software::Dummy).attr();
    probe.raw_mut().set___reserved_1(DEFER_CALLCHAIN_AND_OUTPUT);
    match Event::open_raw(&probe, 0, -1, None, 0) {
        Ok(_) => attr.raw_mut().set___reserved_1(DEFER_CALLCHAIN_AND_OUTPUT),
        Err(_) => note!("this kernel cannot be asked to defer"),
    }
    let event = Event::open_raw(&attr, waiter.pid(), -1, None, 0)?;
    let mut ring = event.ring(64 << 10)?;
    event.enable()?;
    sleep(10 * MS);
    event.disable()?;

    let record = ring.next_record()?.context("no sample")?;
    let sample = parser.sample(record)?;
    let chain = sample.callchain().context("no callchain")?;
    expect_in!(
        chain.user_frames().count(),
        2..,
        "user frames in the sample"
    );
    Ok(())
}

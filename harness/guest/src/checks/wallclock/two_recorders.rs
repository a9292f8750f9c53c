//! A recorder whose ring always has room must not cost one with a small ring anything.

use crate::prelude::*;
use crate::walltime::*;

checks! {
    flush_minds_its_ring_beside_a_roomy_one: [VirtualTime],
    machine_flush_minds_its_ring_beside_a_roomy_one: [VirtualTime],
    heartbeat_waits_for_a_reader_beside_a_roomy_ring: [VirtualTime, FullSpeed],
    machine_tells_recorders_apart_whose_threads_are_gone: [VirtualTime],
}

/// Their samples take more than twice the small ring.
const THREADS: usize = 200;
const SMALL_RING: usize = 8 << 10;
/// A flush waits 100 ms for a reader, and the kernel threads that wake meanwhile are sampled too.
/// With so few expiries, their samples fit in the quarter of the small ring that is kept free.
const FLUSHED_PERIOD: u64 = 50 * MS;

/// Opens the events in a thread that then exits, as a recorder of its own.
fn opened_elsewhere(recorder: Recorder) -> anyhow::Result<Recording> {
    let opened = std::thread::spawn(move || recorder.machine()).join();
    opened.ok().context("the opener panicked")?
}

fn expect_flush_leaves_out_what_does_not_fit(recording: Recording) -> Outcome {
    sleep(2 * FLUSHED_PERIOD);
    let left = recording.events()[0].flush()?;
    let lost = recording.events()[0].read()?.lost();
    expect_eq!(lost, Some(0), "lost records");
    expect_in!(left as usize, THREADS / 2.., "threads left out");
    Ok(())
}

fn flush_minds_its_ring_beside_a_roomy_one() -> Outcome {
    let recorder = Recorder::every(FLUSHED_PERIOD)?;
    let mut waiters = Waiters::hold(THREADS)?;
    let roomy = recorder.threads(&[waiters.pid()])?;
    let small = recorder.ring(SMALL_RING).threads(&[waiters.pid()])?;
    waiters.release()?;
    let _roomy = roomy.start()?;
    expect_flush_leaves_out_what_does_not_fit(small.start()?)
}

fn machine_flush_minds_its_ring_beside_a_roomy_one() -> Outcome {
    let recorder = Recorder::every(FLUSHED_PERIOD)?;
    let _waiters = Waiters::start(THREADS)?;
    let _roomy = opened_elsewhere(recorder)?.start()?;
    expect_flush_leaves_out_what_does_not_fit(recorder.ring(SMALL_RING).machine()?.start()?)
}

fn heartbeat_waits_for_a_reader_beside_a_roomy_ring() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let mut waiters = Waiters::hold(THREADS)?;
    let roomy = recorder.threads(&[waiters.pid()])?;
    let small = recorder.ring(SMALL_RING).threads(&[waiters.pid()])?;
    waiters.release()?;
    let (_roomy, mut small) = (roomy.start()?, small.start()?);
    for _ in 0..140 {
        sleep(10 * MS);
        small.drain()?;
    }
    expect_eq!(small.drain()?.tids().len(), THREADS, "threads heard of");
    Ok(())
}

fn machine_tells_recorders_apart_whose_threads_are_gone() -> Outcome {
    let recorder = Recorder::every(MS)?;
    let waiter = Waiters::start(1)?;
    let (first, second) = (opened_elsewhere(recorder)?, opened_elsewhere(recorder)?);
    let (first, second) = (first.start()?, second.start()?);
    sleep(50 * MS);
    first.finish()?;
    sleep(50 * MS);
    second.finish()?.expect_whole_window(waiter.pid())
}

//! The wakers in the samples, against a trace of every `sched_waking` in the same run.

use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use perfclock::attr::{ReadFormat, Software};
use perfclock::{Builder, Clock, Event, Fields, Parser};

use super::*;
use crate::support::tracepoints;

checks! { wakers_agree_with_a_trace_of_every_wake_up: [Smp, Config("EVENT_TRACING"), Timeout(300)] }

const TRACEPOINT: &str = "sched/sched_waking";
/// Of `common_flags`.
const HARDIRQ: u8 = 0x08;
const SOFTIRQ: u8 = 0x10;
const WORKERS: usize = 3;
const ROUNDS: usize = 150;

/// What the CPU was doing, by the woken thread and the time.
type Trace = BTreeMap<(u32, u64), (u8, Thread)>;

fn wakers_agree_with_a_trace_of_every_wake_up() -> Outcome {
    let recorder = Recorder::with_wakers(MS)?.ring(4 << 20);
    let subject = Subject::hold(service)?;
    let (profile, trace) = traced(|| recorder.until_exit(subject))?;

    let (mut ends, mut wrong) = (0, Vec::new());
    for slice in &profile.slices {
        if slice.state < State::Sleep || slice.ongoing || slice.merged {
            continue;
        }
        // The tracepoint comes straight after the stamp that ends the sleep.
        let tid = slice.tid.cast_unsigned();
        let traced = trace.range((tid, slice.end)..(tid + 1, 0)).next();
        let agrees = traced.is_some_and(|(_, &(flags, current))| match slice.waker {
            Some(Waker::Task(waker)) if flags & (HARDIRQ | SOFTIRQ) == 0 => waker == current,
            // A thread that has been reaped no longer has the ids.
            Some(Waker::Hidden) => current.tid == u32::MAX,
            // Only its peer sends to the client or to the server.
            Some(Waker::Task(waker)) => {
                let is_peer = |thread: Thread| thread.pid != slice.pid.cast_unsigned();
                flags & HARDIRQ == 0 && waker == current && is_peer(waker)
            }
            Some(Waker::HardInterrupt) => flags & HARDIRQ != 0,
            Some(Waker::SoftInterrupt) => flags & HARDIRQ == 0,
            Some(Waker::Timer) => flags & (HARDIRQ | SOFTIRQ) != 0,
            _ => false,
        });
        ends += 1;
        wrong.extend((!agrees).then(|| format!("{slice} {:?}, traced {traced:?}", slice.waker)));
    }
    note!("{} of {ends} wakers agree", ends - wrong.len());
    attach("disagreements", wrong.join("\n"));
    expect_in!(ends, ROUNDS.., "waits that were seen to end");
    expect_in!(
        wrong.len(),
        ..=ends / 100,
        "wakers that the trace contradicts"
    );
    Ok(())
}

fn traced<T>(run: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<(T, Trace)> {
    let builder = Builder::software(Software::Dummy).period(1);
    let builder = builder.fields(Fields::TID | Fields::TIME | Fields::RAW);
    let builder = builder
        .time_clock(Clock::Monotonic)
        .read_format(ReadFormat::LOST);
    let attr = tracepoints::aim(builder.enabled().attr(), TRACEPOINT)?;
    let format = tracepoints::read(TRACEPOINT, "format")?;
    let offset = |field: &str| {
        let (_, rest) = format.split_once(&format!(" {field};\toffset:"))?;
        rest.split(';').next()?.parse::<usize>().ok()
    };
    let (flags, woken) = (offset("common_flags").zip(offset("pid"))).context("unknown format")?;

    let mut rings = Vec::new();
    for cpu in 0..cpu_count()? {
        let event = Event::open_raw(&attr, -1, cpu as i32, None, 0)?;
        rings.push((event.ring(8 << 20)?, event));
    }
    let result = run()?;

    let (parser, mut trace) = (Parser::new(&attr)?, Trace::new());
    for (mut ring, event) in rings {
        event.disable()?;
        expect_eq!(event.read()?.lost(), Some(0), "lost trace records");
        while let Some(record) = ring.next_record()? {
            let sample = parser.sample(record)?;
            let entry = || {
                let raw = sample.raw()?;
                let tid = u32::from_ne_bytes(*raw[woken..].first_chunk()?);
                Some(((tid, sample.time()?), (raw[flags], sample.thread()?)))
            };
            trace.extend([entry().context("a trace record lacks a field")?]);
        }
    }
    Ok((result, trace))
}

/// Workers take a lock, and under it ask a server over TCP, which asks a helper thread that naps.
fn service() -> Outcome {
    fn ask(peer: &mut (impl Read + Write)) -> io::Result<()> {
        peer.write_all(&[0])?;
        peer.read_exact(&mut [0])
    }
    fn serve(mut peer: impl Read + Write, mut work: impl FnMut() -> io::Result<()>) -> Outcome {
        for _ in 0..WORKERS * ROUNDS {
            peer.read_exact(&mut [0])?;
            work()?;
            peer.write_all(&[0])?;
        }
        Ok(())
    }
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = Mutex::new(TcpStream::connect(listener.local_addr()?)?);
    let server = crate::support::process::Child::fork(|| {
        let (mut ours, theirs) = UnixStream::pair()?;
        let nap = || {
            sleep(MS / 2);
            Ok(())
        };
        std::thread::spawn(move || serve(theirs, nap));
        serve(listener.accept()?.0, || ask(&mut ours))
    })?;
    std::thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                for _ in 0..ROUNDS {
                    ask(&mut *client.lock().expect("no worker panics")).expect("a reply");
                    spin(MS / 4);
                }
            });
        }
    });
    server.wait()
}

//! Each way of ending a wait is told from the others.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::EventFd;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::Pid;
use perfclock::attr::{Notify, Software};
use perfclock::{Builder, Target};

use super::*;
use crate::support::kernel_threads::KernelThread;
use crate::support::process::Child;

checks! {
    waker_is_the_process_that_ends_the_wait: [VirtualTime],
    waker_of_a_parent_is_the_child_that_exits: [VirtualTime],
    waker_over_loopback_is_the_sender: [VirtualTime],
    waker_is_never_the_task_under_a_soft_interrupt: [VirtualTime],
    waker_of_a_timeout_is_a_timer: [VirtualTime],
    waker_of_block_io_is_an_interrupt: [VirtualTime],
    waker_is_never_the_task_under_a_hard_interrupt: [VirtualTime],
}

fn expect_named(
    how: &str,
    wait: impl FnOnce() -> Outcome,
    wake: impl FnOnce(Pid) -> Outcome,
) -> Outcome {
    let sleeper = blocked_in(wait)?;
    let mut waker = Subject::hold(|| wake(Pid::from_raw(sleeper.pid())))?;
    let observed = waker_of(sleeper, || waker.release())?;
    expect_eq!(observed, Some(process(waker.pid())), "waker through {how}");
    Ok(())
}

fn expect_writer_named(how: &str, (mut from, mut to): (impl Read, impl Write)) -> Outcome {
    expect_named(
        how,
        || Ok(from.read_exact(&mut [0])?),
        |_| Ok(to.write_all(&[0])?),
    )
}

fn waker_is_the_process_that_ends_the_wait() -> Outcome {
    expect_writer_named("a pipe", io::pipe()?)?;
    expect_writer_named("a Unix socket", UnixStream::pair()?)?;

    let word = SharedWord::new()?;
    let futex = |operation: i32, value: u32| {
        // SAFETY: the word is mapped for good, and there is no timeout.
        let result = unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, 0) };
        Ok(Errno::result(result).map(drop)?)
    };
    expect_named(
        "a futex",
        || futex(libc::FUTEX_WAIT, 0),
        |_| futex(libc::FUTEX_WAKE, 1),
    )?;

    let event = EventFd::new()?;
    let signal = |_| Ok(event.write(1).map(drop)?);
    expect_named("an eventfd", || Ok(event.read().map(drop)?), signal)?;

    let epoll = Epoll::new(EpollCreateFlags::empty())?;
    epoll.add(&event, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
    let wait = || epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::NONE);
    expect_named("epoll", || Ok(wait().map(drop)?), signal)?;

    let signals = SigSet::from(Signal::SIGUSR1);
    signals.thread_block()?;
    expect_named(
        "a signal",
        || Ok(signals.wait().map(drop)?),
        |sleeper| Ok(kill(sleeper, Signal::SIGUSR1)?),
    )
}

fn waker_of_a_parent_is_the_child_that_exits() -> Outcome {
    let child_pid = SharedWord::new()?;
    let parent = blocked_in(|| {
        let child = Child::fork(|| sleeping(now() + 100 * MS))?;
        child_pid.set(child.pid() as u64);
        child.wait()
    })?;
    let child = process(child_pid.get() as i32);
    expect_eq!(waker_of(parent, || Ok(()))?, Some(child), "waker");
    Ok(())
}

fn connection() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = TcpStream::connect(listener.local_addr()?)?;
    Ok((listener.accept()?.0, client))
}

fn waker_over_loopback_is_the_sender() -> Outcome {
    let name = |thread: &KernelThread| std::fs::read(format!("/proc/{}/comm", thread.tid));
    let threads = KernelThread::all()?;
    if threads
        .iter()
        .flat_map(name)
        .any(|name| name.starts_with(b"backlog_napi"))
    {
        skip!("a kernel thread delivers the packets here, and not their sender");
    }
    expect_writer_named("TCP", connection()?)
}

/// A corked byte is sent by a timer, on top of a bystander that was the last to send a packet.
fn waker_is_never_the_task_under_a_soft_interrupt() -> Outcome {
    let (mut from, mut to) = connection()?;
    let on: libc::c_int = 1;
    // SAFETY: the pointer and the size are those of `on`.
    Errno::result(unsafe {
        let (value, size) = ((&raw const on).cast(), size_of_val(&on) as _);
        libc::setsockopt(
            to.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_CORK,
            value,
            size,
        )
    })?;
    let reader = blocked_in(|| Ok(from.read_exact(&mut [0])?))?;
    let mut bystander = Subject::hold(|| {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.send_to(&[0], socket.local_addr()?)?;
        spinning(u64::MAX)
    })?;
    let observed = waker_of(reader, || {
        to.write_all(&[0])?;
        bystander.release()
    })?;
    expect_eq!(observed, Some(Waker::SoftInterrupt), "waker");
    Ok(())
}

fn waker_of_a_timeout_is_a_timer() -> Outcome {
    let _bystander = Subject::start(|| spinning(u64::MAX))?;
    let (mut socket, _peer) = UnixStream::pair()?;
    socket.set_read_timeout(Some(Duration::from_nanos(100 * MS)))?;
    let expect_timer = |timer: &str, wait: &mut dyn FnMut() -> Outcome| {
        let observed = waker_of(blocked_in(wait)?, || Ok(()))?;
        expect_eq!(observed, Some(Waker::Timer), "waker through {timer}");
        Ok(())
    };
    expect_timer("an hrtimer", &mut || sleeping(now() + 100 * MS))?;
    expect_timer("the timer wheel", &mut || {
        expect!(socket.read(&mut [0]).is_err(), "the read did not time out");
        Ok(())
    })
}

fn waker_of_block_io_is_an_interrupt() -> Outcome {
    tour::create_slow_disk()?;
    let reader = blocked_in(|| tour::reading(0))?;
    let _bystander = Subject::start(|| spinning(u64::MAX))?;
    let observed = waker_of(reader, || Ok(()))?;
    // PREEMPT_RT moves the completion to a soft interrupt.
    expect!(
        matches!(observed, Some(Waker::HardInterrupt | Waker::SoftInterrupt)),
        "expected an interrupt, observed {observed:?}"
    );
    Ok(())
}

/// A ring's reader is woken by an interrupt on top of the task that was sampled.
fn waker_is_never_the_task_under_a_hard_interrupt() -> Outcome {
    if std::fs::read_to_string("/proc/version")?.contains("PREEMPT_RT") {
        skip!("a kernel thread wakes a ring's reader here");
    }
    let mut bystander = Subject::hold(|| spinning(u64::MAX))?;
    let sampler = Builder::software(Software::TaskClock).period(10 * MS);
    let sampler = sampler.notify(Notify::Samples(1)).enabled();
    let ring = sampler
        .open(Target::thread(bystander.pid().cast_unsigned()))?
        .ring(4096)?;
    let reader = blocked_in(|| Ok(ring.wait(Duration::from_secs(10)).map(drop)?))?;
    let observed = waker_of(reader, || bystander.release())?;
    expect_eq!(observed, Some(Waker::HardInterrupt), "waker");
    Ok(())
}

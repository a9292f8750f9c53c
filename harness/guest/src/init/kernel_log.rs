//! Forwards the kernel's log. Unlike the console, `/dev/kmsg` says who wrote each line.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use perfclock_protocol::{Event, LogLine};

use super::Channel;

const LINES_PER_EVENT: usize = 512;

pub(super) struct KernelLog {
    channel: &'static Channel,
    kmsg: File,
    /// The taint bits already reported. Its lock also keeps the lines in order.
    taint: Mutex<u64>,
    told_of_lockdep: AtomicBool,
}

impl KernelLog {
    /// Sends the log so far, and from then on each line as it comes.
    pub(super) fn follow(channel: &'static Channel) -> Result<&'static Self> {
        let kmsg = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/kmsg")
            .context("cannot open /dev/kmsg: the kernel needs CONFIG_PRINTK=y")?;
        let taint = Mutex::new(0);
        let log: &Self = Box::leak(Box::new(Self {
            channel,
            kmsg,
            taint,
            told_of_lockdep: false.into(),
        }));
        log.flush();
        thread::spawn(|| {
            loop {
                let mut readable = [PollFd::new(log.kmsg.as_fd(), PollFlags::POLLIN)];
                let _ = poll(&mut readable, PollTimeout::NONE);
                log.forward();
            }
        });
        Ok(log)
    }

    /// Returns when everything logged before the call has been sent, and the state of lockdep.
    pub(super) fn flush(&self) {
        let lockdep_is_off = lockdep_is_off();
        self.forward();
        if lockdep_is_off && !self.told_of_lockdep.swap(true, Ordering::Relaxed) {
            self.channel.send(&Event::LockdepOff);
        }
    }

    fn forward(&self) {
        let mut reported = self.taint.lock().unwrap_or_else(PoisonError::into_inner);
        // The taint survives a flood that overwrites the report's text.
        let taint = fs::read_to_string("/proc/sys/kernel/tainted").unwrap_or_default();
        let taint = taint.trim_end().parse().unwrap_or(0);
        loop {
            let lines: Vec<_> = std::iter::from_fn(|| self.next_line())
                .take(LINES_PER_EVENT)
                .collect();
            if lines.is_empty() {
                break;
            }
            self.channel.send(&Event::KernelLog(lines));
        }
        if taint & !*reported != 0 {
            self.channel.send(&Event::Tainted(taint & !*reported));
            *reported |= taint;
        }
    }

    fn next_line(&self) -> Option<LogLine> {
        let mut record = [0; 8192];
        match (&self.kmsg).read(&mut record) {
            Ok(length) => parse(&String::from_utf8_lossy(&record[..length])),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Some(LogLine {
                microseconds: 0,
                from_kernel: false,
                text: "(lines were overwritten before they could be read)".into(),
            }),
            Err(_) => None,
        }
    }
}

/// It stops at its first report, when its tables are full, and at some taints, not always aloud.
fn lockdep_is_off() -> bool {
    let statistics = fs::read_to_string("/proc/lockdep_stats").unwrap_or_default();
    (statistics.lines()).any(|line| line.split_whitespace().eq(["debug_locks:", "0"]))
}

/// A record is `facility << 3 | level,sequence,microseconds,flags;text`, then lines of metadata.
fn parse(record: &str) -> Option<LogLine> {
    let (prefix, text) = record.lines().next()?.split_once(';')?;
    let mut numbers = prefix.split(',').map(|field| field.parse::<u64>().ok());
    Some(LogLine {
        from_kernel: numbers.next()?? >> 3 == 0,
        microseconds: numbers.nth(1)??,
        text: text.into(),
    })
}

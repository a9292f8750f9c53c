//! A command that resets its machine on purpose, and is started again in the next boot.

use std::{mem, sync::LazyLock, time::UNIX_EPOCH};

use anyhow::{Context, Result};
use perfclock_protocol::{BOOT_VARIABLE, ByteBuf, Decoder, Event, Job, LogLine, Request, Task};
use regex_lite::Regex;

use super::{Death, Session};
use crate::{text::regex, vm::KernelLog};

/// A panic and a triple fault reset the machine too, but without one of these.
const FAREWELLS: [&str; 2] = ["reboot: Restarting system", "sysrq: Resetting"];

static CONSOLE_LINE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\[ *(\d+)\.(\d{6})\](?:\[ *[CT]\d+\])? (.*)"));

fn parse(line: &str) -> Option<LogLine> {
    let (_, [seconds, fraction, text]) = CONSOLE_LINE.captures(line)?.extract();
    Some(LogLine {
        microseconds: format!("{seconds}{fraction}").parse().ok()?,
        from_kernel: true,
        text: text.trim_end().into(),
    })
}

pub(super) struct Reboots {
    job: Job,
    done: u32,
    /// x86's firmware resets the machine once more, before the kernel starts.
    is_in_firmware: bool,
    /// As it was at the reset.
    log: KernelLog,
}

impl Reboots {
    pub(super) fn of(job: &Job) -> Self {
        Self {
            job: job.clone(),
            done: 0,
            is_in_firmware: false,
            log: KernelLog::default(),
        }
    }
}

impl Session<'_> {
    /// Boots again, or else says how the guest died.
    pub(super) fn after_a_reset(&mut self) -> Result<Option<Death>> {
        if self
            .reboots
            .as_mut()
            .is_some_and(|it| mem::take(&mut it.is_in_firmware))
            && self.console.is_empty()
        {
            return self.qemu.vm.reboot().map(|()| None);
        }
        let console = String::from_utf8_lossy(&self.console);
        let mut last_words = Vec::from_iter(console.lines().filter_map(parse));
        let has = |start: &str| last_words.iter().any(|line| line.text.starts_with(start));
        if has("Kernel panic") || !FAREWELLS.into_iter().any(has) {
            return Ok(Some(Death::Panicked));
        }
        let allowed = self.setting.machine.reboots;
        let Some(reboots) = self.reboots.as_mut().filter(|it| it.done < allowed) else {
            return Ok(Some(Death::Rebooted));
        };
        (reboots.done, reboots.is_in_firmware) = (reboots.done + 1, true);
        // Init had no time to forward these, and one may be a report.
        last_words.retain(|line| line.microseconds > self.logged_until);
        self.absorb(Event::KernelLog(last_words))?;
        self.reboots
            .iter_mut()
            .for_each(|it| it.log = self.log.clone());
        self.forget_console();
        (self.decoder, self.logged_until, self.oopsed) = (Decoder::default(), 0, None);
        self.qemu.vm.reboot()?;
        Ok(None)
    }

    /// For the greeting of each boot after the first.
    pub(super) fn start_again(&mut self) -> Result<()> {
        let reboots = self
            .reboots
            .as_mut()
            .context("the guest has started anew")?;
        reboots.is_in_firmware = false;
        // The lines of a boot would bury a failure's own.
        if self.log.report == reboots.log.report {
            reboots.log.accepted.append(&mut self.log.accepted);
            self.log = mem::take(&mut reboots.log);
        }
        let (mut job, done) = (reboots.job.clone(), reboots.done);
        let number = ByteBuf::from((done + 1).to_string());
        job.environment.push((ByteBuf::from(BOOT_VARIABLE), number));
        job.entropy
            .iter_mut()
            .zip(done.to_le_bytes())
            .for_each(|(byte, other)| *byte ^= other);
        if !self.has_a_fixed_date() {
            job.date = UNIX_EPOCH.elapsed()?;
        }
        if let Task::Command(command) = &mut job.task {
            // The first boot has had what came through a pipe.
            command.takes_input &= command.terminal.is_some();
        }
        self.requests.send(&Request::Start(job));
        Ok(())
    }
}

//! One boot: the conversation with the guest, its logs, and its post-mortem.

mod examining;
mod rebooting;
mod syncing;

use std::{
    cell::OnceCell,
    fmt,
    fs::File,
    io::{self, Write},
    mem,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use perfclock_protocol::{Decoder, Event, Hello, Job, Request};
use perfclock_qemu::{self as qemu, Origin, Spec, Stop};

use super::{
    KernelLog, Requests, debugger::Debugger, doors::Doors, kernel_log, process::Process,
    replay::Recording, snapshots::Slot, symbols::Symbols,
};
use crate::{exit::Fault, kbuild::Kernel, progress, target::Machine, text::shell_line};

const CONSOLE_BYTES: usize = 16 << 10;
/// How long a guest that has missed its deadline gets to list its tasks.
const LAST_WORDS: Duration = Duration::from_secs(2);

const TAINT_DIE: u64 = 1 << 7;

/// What came of waiting for the guest.
pub(crate) enum Turn {
    Said(Event),
    Died(Death),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Death {
    Hung,
    PoweredOff,
    Panicked,
    /// On purpose, and more often than it may.
    Rebooted,
    /// It may well be alive, but the harness has stopped listening.
    Storm,
}

impl fmt::Display for Death {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Hung => "the guest hung",
            Self::PoweredOff => "the guest powered off",
            Self::Panicked => "the kernel panicked or rebooted",
            Self::Rebooted => "the guest rebooted more often than --reboots allows",
            Self::Storm => return write!(f, "the kernel made {} reports", kernel_log::STORM),
        })
    }
}

/// What the boots of one kernel share.
pub(super) struct Setting<'a> {
    pub kernel: &'a Kernel,
    pub machine: &'a Machine,
    pub cancelled: &'a AtomicBool,
}

pub(crate) struct Session<'a> {
    qemu: Process,
    debugger: Option<Debugger>,
    pub(super) recording: Option<Recording>,
    setting: Setting<'a>,
    pub requests: Requests,
    /// While a command runs.
    doors: Option<Doors>,
    /// For a command that may reboot.
    reboots: Option<rebooting::Reboots>,
    /// While a command runs on disks that are kept.
    syncing: Option<syncing::Syncing>,
    /// When the last line that init has forwarded was logged, in microseconds.
    logged_until: u64,
    decoder: Decoder,
    hello: Option<Hello>,
    log: KernelLog,
    /// Whether a report has been accepted in this boot, which accounts for a taint.
    excused: bool,
    /// When the kernel had an oops that was not accepted.
    oopsed: Option<Duration>,
    /// Whether a post-mortem got no answer.
    is_silent: bool,
    /// Whether a storm of reports has been told of.
    stormed: bool,
    symbols: OnceCell<Symbols>,
    console: Vec<u8>,
    /// The piece of it that came last.
    last_console: Vec<u8>,
    /// Files for the whole console and the whole kernel log.
    records: Option<[File; 2]>,
}

impl<'a> Session<'a> {
    pub(super) fn start(
        mut spec: Spec,
        origin: Origin,
        setting: Setting<'a>,
        logs: Option<&Path>,
    ) -> Result<Self> {
        // A run that is recorded gets its debugger afterwards.
        let is_debugged = setting.machine.gdb && !matches!(origin, Origin::Record(..));
        let debugger = is_debugged.then(Debugger::new).transpose()?;
        spec.gdb_socket = debugger.as_ref().map(Debugger::socket);
        let qemu = Process::start(spec, origin)?;
        let command_line = shell_line(qemu.vm.command_line());
        if setting.machine.print_qemu {
            progress::line(&command_line);
        }
        if let Some(debugger) = &debugger {
            debugger.announce(setting.kernel);
        }
        let records = logs.map(|stem| -> io::Result<_> {
            std::fs::write(stem.with_extension("qemu.txt"), command_line + "\n")?;
            let create = |extension| File::create(stem.with_extension(extension));
            Ok([create("console.log")?, create("kernel.log")?])
        });
        Ok(Self {
            requests: Requests::over(qemu.vm.port_writer()?),
            doors: None,
            reboots: None,
            syncing: None,
            logged_until: 0,
            qemu,
            debugger,
            recording: None,
            setting,
            decoder: Decoder::default(),
            hello: None,
            log: KernelLog::default(),
            excused: false,
            oopsed: None,
            stormed: false,
            is_silent: false,
            symbols: OnceCell::new(),
            console: Vec::new(),
            last_console: Vec::new(),
            records: records
                .transpose()
                .context("cannot write the boot's logs")?,
        })
    }

    /// Returns how the guest died, if it did. Meanwhile `read` gets all that the console says, and
    /// can end the wait by returning false.
    pub(super) fn await_hello(
        &mut self,
        patience: Duration,
        mut read: impl FnMut(&[u8]) -> bool,
    ) -> Result<Option<Death>> {
        loop {
            let turn = self.poll()?;
            if !read(&mem::take(&mut self.last_console)) {
                return Ok(None);
            }
            match turn {
                Some(Turn::Said(Event::Hello(hello))) => {
                    self.hello = Some(hello);
                    return Ok(None);
                }
                Some(Turn::Said(event)) => return Err(Self::out_of_turn(&event)),
                Some(Turn::Died(death)) => return Ok(Some(death)),
                None if self.is_past(patience) => return Ok(Some(Death::Hung)),
                None => {}
            }
        }
    }

    /// Saves a guest that waits for its job. One whose boot had a report is not fit to stand for
    /// all boots.
    pub(super) fn save(&mut self, slot: &Slot) -> Result<()> {
        let saved = match self.has_report() {
            true => Ok(()),
            false => slot.fill(|dir| self.qemu.vm.save(dir)),
        };
        self.qemu.vm.forgo_saving();
        saved
    }

    /// Gives a waiting guest its job. Returns how the guest died, if it did.
    pub(super) fn assign(&mut self, job: Job, patience: Duration) -> Result<Option<Death>> {
        self.reboots = job.may_reboot.then(|| rebooting::Reboots::of(&job));
        self.requests.send(&Request::Start(job));
        match self.next(Some(self.now() + patience))? {
            Turn::Said(Event::Started) => Ok(None),
            Turn::Said(event) => Err(Self::out_of_turn(&event)),
            Turn::Died(death) => Ok(Some(death)),
        }
    }

    /// Lets `--forward` and `attach` in, until `command` has ended.
    pub(super) fn open_doors(&mut self, command: &str) -> Result<()> {
        let ports = &self.setting.machine.forward;
        self.doors = Some(Doors::open(&self.requests, ports, command)?);
        Ok(())
    }

    /// Ends the guest. If its run was recorded, this then replays it for gdb.
    pub(crate) fn end(mut self) -> Result<()> {
        if !self.is_silent {
            self.sync_disks()?;
        }
        let Some(recording) = self.recording else {
            return Ok(());
        };
        self.qemu
            .quit()
            .context("cannot finish the run's recording")?;
        recording.serve(self.setting.kernel)
    }

    /// The port is read first, so the console may lag. This hands `read` the rest.
    pub(super) fn catch_up(&mut self, mut read: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let deadline = self.now() + LAST_WORDS;
        loop {
            let bytes = match self.qemu.vm.next_event()? {
                qemu::Event::Port(bytes) => {
                    self.decoder.feed(&bytes);
                    Vec::new()
                }
                qemu::Event::Console(bytes) => bytes,
                qemu::Event::Stopped(_) | qemu::Event::Quiet => return Ok(()),
            };
            self.keep_console(&bytes)?;
            if !read(&bytes) || self.now() > deadline {
                return Ok(());
            }
        }
    }

    /// Whether a CPU is in the kernel, and not in firmware. It pauses the guest.
    pub(super) fn is_in_the_kernel(&mut self) -> Result<bool> {
        Ok(self.qemu.vm.pause()?.iter().any(|cpu| cpu.pc >> 63 == 1))
    }

    /// Whether the guest's date has nothing to do with the host's.
    pub(crate) fn has_a_fixed_date(&self) -> bool {
        self.setting.machine.icount
    }

    pub(crate) fn hello(&self) -> &Hello {
        self.hello
            .as_ref()
            .expect("only a booted session is handed out")
    }

    /// The clock of deadlines, which stands still while the host withholds the CPU.
    pub(crate) fn now(&self) -> Duration {
        self.qemu.vm.elapsed()
    }

    /// The longest time since the last call for which the host did not run the guest.
    pub(crate) fn take_longest_stall(&mut self) -> Duration {
        self.qemu.vm.take_longest_stall()
    }

    /// The kernel's log since the last call.
    pub(crate) fn take_log(&mut self) -> KernelLog {
        let mut log = mem::take(&mut self.log);
        if log.report.is_some() {
            log.rewrite(|line| self.symbols().annotate(line));
        }
        log
    }

    /// Whether the kernel has reported a bug since the last [`Self::take_log`].
    pub(crate) fn has_report(&self) -> bool {
        self.log.report.is_some()
    }

    /// When the kernel had an oops that was not accepted, by [`Self::now`].
    pub(crate) fn oopsed(&self) -> Option<Duration> {
        self.oopsed
    }

    /// Kernel text with the file and line of each place that it names, where those are known.
    pub(crate) fn annotate(&self, text: &str) -> String {
        let lines: Vec<_> = text
            .lines()
            .map(|line| self.symbols().annotate(line))
            .collect();
        lines.join("\n")
    }

    fn symbols(&self) -> &Symbols {
        self.symbols
            .get_or_init(|| Symbols::of(self.setting.kernel))
    }

    /// Leaves the console so far out of any later post-mortem.
    pub(crate) fn forget_console(&mut self) {
        self.console.clear();
    }

    /// The guest's next event other than its log, or its death. It has hung at `deadline`.
    pub(crate) fn next(&mut self, deadline: Option<Duration>) -> Result<Turn> {
        loop {
            if let Some(turn) = self.poll()? {
                return Ok(turn);
            }
            if deadline.is_some_and(|deadline| self.is_past(deadline)) {
                return Ok(Turn::Died(Death::Hung));
            }
        }
    }

    /// Under a debugger, no deadline ever passes.
    pub(crate) fn is_past(&self, deadline: Duration) -> bool {
        self.debugger.is_none() && self.now() > deadline
    }

    /// Waits for the same, but only for a moment.
    pub(crate) fn poll(&mut self) -> Result<Option<Turn>> {
        if let Some(event) = self.decode()? {
            return Ok(Some(Turn::Said(event)));
        }
        if self.log.is_storm() && self.debugger.is_none() && !mem::replace(&mut self.stormed, true)
        {
            return Ok(Some(Turn::Died(Death::Storm)));
        }
        ensure!(
            !self.setting.cancelled.load(Ordering::Relaxed),
            "the run has ended"
        );
        match self.qemu.vm.next_event()? {
            qemu::Event::Port(bytes) => self.decoder.feed(&bytes),
            qemu::Event::Console(bytes) => self.keep_console(&bytes)?,
            qemu::Event::Stopped(Stop::PowerOff) => return Ok(Some(Turn::Died(Death::PoweredOff))),
            qemu::Event::Stopped(Stop::Reset) => return Ok(self.after_a_reset()?.map(Turn::Died)),
            qemu::Event::Quiet => {}
        }
        Ok(self.decode()?.map(Turn::Said))
    }

    fn decode(&mut self) -> Result<Option<Event>> {
        while let Some(event) = (self.decoder.next_message())
            .context("its messages make no sense; was the harness built from older source?")
            .context(Fault::Guest)?
        {
            if let Some(event) = self.absorb(event)? {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn absorb(&mut self, event: Event) -> Result<Option<Event>> {
        match event {
            Event::KernelLog(lines) => {
                let rules = &self.setting.machine.report_rules;
                lines.iter().for_each(|line| self.log.push(line, rules));
                self.logged_until =
                    (lines.iter().map(|line| line.microseconds)).fold(self.logged_until, u64::max);
                self.excused |= !self.log.accepted.is_empty();
                if let Some([_, file]) = &mut self.records {
                    let text: String = lines
                        .iter()
                        .map(|line| kernel_log::format(line) + "\n")
                        .collect();
                    file.write_all(text.as_bytes())
                        .context("cannot write the kernel's log")?;
                }
            }
            Event::Tainted(_) if self.excused => {}
            Event::Tainted(bits) => {
                self.oopsed = self.oopsed.or((bits & TAINT_DIE != 0).then(|| self.now()));
                self.log.taint(bits);
            }
            Event::LockdepOff => self.log.lockdep_is_off(self.excused),
            Event::Broken(why) => return Err(anyhow!(why).context(Fault::Guest)),
            Event::Hello(_) if self.hello.is_some() => self.start_again()?,
            Event::Synced => self.syncing.iter_mut().for_each(|it| it.take_answer()),
            Event::Tunnel(..) if self.doors.is_none() => {}
            Event::Exited(_) => {
                (self.doors, self.reboots, self.syncing) = (None, None, None);
                return Ok(Some(event));
            }
            event => match &self.doors {
                Some(doors) => return Ok(doors.absorb(event)),
                None => return Ok(Some(event)),
            },
        }
        Ok(None)
    }

    fn keep_console(&mut self, bytes: &[u8]) -> Result<()> {
        if self.setting.machine.console {
            let _ = progress::suspend(|| io::stderr().write_all(bytes));
        }
        if let Some([file, _]) = &mut self.records {
            file.write_all(bytes)
                .context("cannot write the console's log")?;
        }
        self.console.extend_from_slice(bytes);
        self.last_console = bytes.into();
        if self.console.len() > 2 * CONSOLE_BYTES {
            self.console.drain(..self.console.len() - CONSOLE_BYTES);
        }
        Ok(())
    }

    pub(crate) fn out_of_turn(event: &Event) -> anyhow::Error {
        anyhow!("it spoke out of turn: {:.200}", format!("{event:?}")).context(Fault::Guest)
    }
}

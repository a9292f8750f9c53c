//! Runs one command in the guest as if it ran here.

pub(crate) mod attach;
mod fetch;
mod keyboard;
mod streams;

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use keyboard::ESCAPE_NAME;
use perfclock_protocol::{Event, Request, Task};
use streams::Streams;

use crate::{
    exit::{Exit, Fault},
    host::interrupt::Grace,
    kbuild::Kernel,
    payload::Files,
    progress,
    target::Target,
    text::printable,
    vm::{Death, Launcher, Session, Shape, Turn, command_at, warn_of_inexact_run},
};

/// A guest that has been silent for this long is asked whether it is alive,
const SILENCE: Duration = Duration::from_secs(10);
/// or under `--icount`, where the question changes the run, after this long,
const EXACT_SILENCE: Duration = Duration::from_secs(300);
/// and has this long to answer. So long, too, have its processes to die.
const ANSWER_SECONDS: u32 = 20;

enum Ending {
    Exited(u8),
    /// By a signal, which waits for the files to be fetched.
    Cancelled,
    /// With the headline for its post-mortem.
    Died(Death, String),
}

struct Relay<'a, 'b> {
    session: &'a mut Session<'b>,
    streams: Streams,
    /// Whether a kernel report has been shown. From then on, all that the kernel says is.
    reported: bool,
}

pub(crate) fn execute(
    target: &Target,
    argv: &[OsString],
    interactive: bool,
    fetch: &[PathBuf],
    seed: u64,
) -> Result<Exit> {
    fetch::check(fetch)?;
    let kernel = Kernel::prepare(&target.build)?;
    let launcher = Launcher::new(&kernel, &target.machine, None)?;

    let spec = streams::fitted(command_at(None, argv), interactive);
    if spec.takes_input && target.machine.icount {
        warn_of_inexact_run("standard input");
    }
    let (nothing, task) = (Files::new(kernel.arch), Task::Command(spec.clone()));
    let mut session = launcher.boot(&Shape::default(), &nothing, task, seed)?;
    if spec.terminal.is_some() {
        progress::info(format_args!(
            "`exit` ends the guest. {ESCAPE_NAME} ends it at any time, with a post-mortem."
        ));
    }
    let mut relay = Relay {
        streams: Streams::open(&spec, session.requests.clone())?,
        session: &mut session,
        reported: false,
    };
    let grace = (!fetch.is_empty()).then(Grace::offer);
    let ending = relay.until_the_end(&launcher, grace.as_ref());
    relay.streams.give_the_terminal_back();
    relay.show_log();
    let reported = relay.reported;

    let directory = Path::new(OsStr::from_bytes(&spec.directory));
    let patience = launcher.deadline(ANSWER_SECONDS);
    let ending = ending?;
    if let Ending::Cancelled = ending {
        progress::info("Fetching what there is. A second Ctrl-C ends that.");
        fetch::all(&mut session, fetch, directory, patience);
    }
    drop(grace);
    let exit = match ending {
        Ending::Cancelled => Ok(Exit::TROUBLE),
        Ending::Exited(status) => {
            let has_all = fetch::all(&mut session, fetch, directory, patience);
            Ok(match status {
                0 if !has_all && !reported => Exit::TROUBLE,
                _ => Exit::of_command(status, reported),
            })
        }
        Ending::Died(death, headline) => {
            let found = session.post_mortem(death).context(headline.clone())?;
            if found.tasks.is_some() {
                fetch::all(&mut session, fetch, directory, patience);
            } else if !fetch.is_empty() {
                progress::error(
                    "nothing was fetched, as the guest no longer answers; a --share keeps files as they are written",
                );
            }
            Err(
                anyhow::anyhow!("{headline}\n{}", found.to_string().trim_end())
                    .context(Fault::Guest),
            )
        }
    };
    session.end()?;
    exit
}

impl Relay<'_, '_> {
    /// Passes the command's output on.
    fn until_the_end(&mut self, launcher: &Launcher, grace: Option<&Grace>) -> Result<Ending> {
        let patience = launcher.deadline(ANSWER_SECONDS);
        let timeout = launcher.chosen_deadline();
        let mut limit = timeout.map(|time| {
            (
                self.session.now() + time,
                format!("the command timed out after {time:?}"),
            )
        });
        let is_exact = launcher.machine.icount;
        let silence = if is_exact { EXACT_SILENCE } else { SILENCE };
        let (mut heard, mut asked) = (self.session.now(), false);
        loop {
            let died = |death| {
                Ok(Ending::Died(
                    death,
                    format!("{death} before the command ended"),
                ))
            };
            match self.session.poll()? {
                Some(Turn::Said(Event::Exited(status))) => return Ok(Ending::Exited(status)),
                Some(Turn::Said(Event::Reaping)) => {
                    let headline = "the command ended, but left a process that cannot be killed";
                    limit = Some((self.session.now() + patience, headline.into()));
                }
                Some(Turn::Said(event)) => {
                    self.pass_on(event)?;
                    (heard, asked) = (self.session.now(), false);
                }
                Some(Turn::Died(death)) => return died(death),
                None if self.session.is_past(heard + silence + patience) => {
                    return died(Death::Hung);
                }
                None if !asked && self.session.is_past(heard + silence) => {
                    if is_exact {
                        warn_of_inexact_run("asking a silent guest whether it is alive");
                    }
                    self.session.requests.send(&Request::Ping);
                    asked = true;
                }
                None => {}
            }
            if let Some((_, headline)) = limit.take_if(|(end, _)| self.session.is_past(*end)) {
                return Ok(Ending::Died(Death::Hung, headline));
            }
            if grace.is_some_and(Grace::has_begun) {
                return Ok(Ending::Cancelled);
            }
            if self.streams.has_escaped() {
                return Ok(Ending::Died(
                    Death::Hung,
                    format!("{ESCAPE_NAME} was pressed"),
                ));
            }
            self.tend_terminal();
        }
    }

    fn pass_on(&mut self, event: Event) -> Result<()> {
        match self.streams.pass_on(event)? {
            None | Some(Event::Alive | Event::Started) => Ok(()),
            Some(event) => Err(Session::out_of_turn(&event)),
        }
    }

    fn tend_terminal(&mut self) {
        self.streams.follow_the_terminals_size();
        if self.streams.has_terminal() && (self.reported || self.session.has_report()) {
            self.show_log();
        }
    }

    fn show_log(&mut self) {
        let log = self.session.take_log();
        let mut lines: Vec<_> = log
            .accepted
            .iter()
            .map(|report| format!("accepted: {report}"))
            .collect();
        match &log.report {
            Some(report) => lines.extend(
                [format!("error: the kernel reported: {report}")]
                    .into_iter()
                    .chain(log.lines()),
            ),
            None if self.reported => lines.push(self.session.annotate(&log.lines().join("\n"))),
            None => {}
        }
        self.reported |= log.report.is_some();
        // A raw terminal does not return to the margin by itself.
        let end = if self.streams.has_terminal() {
            "\r"
        } else {
            ""
        };
        for line in printable(&lines.join("\n")).lines() {
            progress::line(format_args!("{line}{end}"));
        }
    }
}

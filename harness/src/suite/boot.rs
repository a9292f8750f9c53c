//! Runs one boot's checks, and boots again after any that leaves the guest unfit for the next.

use std::time::{Duration, Instant};

use anyhow::Result;
use perfclock_protocol::{AFTERMATH, CheckRun, Event, Failure, Task};

use super::{
    CheckResult, Update, Verdict, counters,
    ledger::Printed,
    plan::{Action, Boot, Run},
    seats::Seat,
    user_tests,
    watch::{died, unjudged, watch},
};
use crate::{
    progress,
    target::Profile,
    vm::{KernelLog, Launcher, Session, Turn},
};

/// The name under which a bug report from before the first check is filed.
const BOOT_CHECK: &str = "boot::kernel_log_is_clean";
/// A host that withholds the CPU for this long voids a failure in real time.
const STALL: Duration = Duration::from_secs(1);
/// How late a guest may be in saying that a test's aftermath is over.
const SETTLING_SECONDS: u32 = 30;
const MAX_STALLED_ATTEMPTS: u32 = 3;

/// Stops at the first error from `tell`.
pub(super) fn run(
    boot: &Boot,
    seat: Seat,
    launcher: &Launcher,
    tell: &impl Fn(Update) -> Result<()>,
) -> Result<()> {
    let (machine, mut seat) = (launcher.machine, Some(seat));
    // In virtual time even an idle guest keeps the host busy.
    let stays_seated = machine.icount || machine.console || machine.gdb || machine.is_exclusive();
    let mut aftermath = |session: &mut Session, whole: &mut CheckResult| {
        seat.take_if(|_| !stays_seated);
        await_settling(session, whole, launcher)
    };
    if let [
        run @ Run {
            action: Action::Boot,
            ..
        },
    ] = &boot.runs[..]
    {
        return watch_boot(boot, run, launcher, &mut aftermath, tell);
    }
    let virtual_time = boot.shape.virtual_time || launcher.machine.icount;
    let mut remaining = &boot.runs[..];
    let mut attempt = 1;
    while let [first, ..] = remaining {
        let task = task(remaining, virtual_time);
        let mut session = launcher.boot(&boot.shape, &boot.files, task, first.seed)?;
        tell(Update::Booted(session.hello().version.clone()))?;
        let log = session.take_log();
        if log.report.is_some() {
            let mut booted = CheckResult::new(BOOT_CHECK, first.seed, Verdict::Pass);
            file_log(&mut booted, &log);
            tell(Update::BootFailed(first.place, booted.into()))?;
        }
        tell(Update::Accepted(log.accepted))?;

        while let [run, rest @ ..] = remaining {
            let printed = announce(run, tell)?;
            let (mut whole, status) = watch(&mut session, run, &boot.files, &printed)?;
            // A later stall excuses nothing.
            let stall = session.take_longest_stall();
            if status.is_some() {
                aftermath(&mut session, &mut whole)?;
            }
            let flooded = printed.parser().is_flooded();
            let mut cases = match run.action {
                Action::Check => Vec::new(),
                _ => printed.judge(&mut whole, status),
            };
            // No gap excuses a hang or a crash, nor the report that is filed below.
            if let Some(gaps) = &run.gaps {
                let has_ended = status.is_some() && whole.post_mortem.is_none();
                let results = cases.iter_mut().chain(has_ended.then_some(&mut whole));
                results.for_each(|result| user_tests::excuse(result, gaps));
            }
            let log = session.take_log();
            file_log(&mut whole, &log);
            let cut_short = flooded || whole.was_ended || whole.post_mortem.is_some();
            // After a report, WARN_ONCE and lockdep stay silent, so the kernel is spent.
            let spent = log.report.is_some() || !log.accepted.is_empty() || cut_short;
            let mut results = together(cases, whole);

            if stall >= STALL
                && !virtual_time
                && !cut_short
                && a_stall_could_explain(&results, &log)
            {
                let why = format!("the host stalled for {:.1} s", stall.as_secs_f64());
                // A kept disk is no longer as the test found it.
                if attempt < MAX_STALLED_ATTEMPTS && !machine.keeps_a_disk() {
                    progress::warn(format_args!("{why} during {}; running it again", run.name));
                    attempt += 1;
                    break;
                }
                for result in results
                    .iter_mut()
                    .filter(|result| result.failure().is_some())
                {
                    result.verdict = Verdict::Stalled(why.clone());
                }
            }
            tell(Update::Accepted(log.accepted))?;
            tell(Update::Finished(run.place, results))?;
            (remaining, attempt) = (rest, 1);
            if spent || rest.is_empty() {
                count(&mut session, launcher, !cut_short && rest.is_empty(), tell)?;
            }
            if spent {
                break;
            }
        }
        session.end()?;
    }
    Ok(())
}

/// Waits out a test's aftermath, and fails the test if its guest does not live through that.
type Aftermath<'a> = &'a mut dyn FnMut(&mut Session, &mut CheckResult) -> Result<()>;

fn await_settling(
    session: &mut Session,
    whole: &mut CheckResult,
    launcher: &Launcher,
) -> Result<()> {
    let deadline = session.now() + AFTERMATH + launcher.deadline(SETTLING_SECONDS);
    loop {
        match session.next(Some(deadline))? {
            Turn::Said(Event::Settled) => return Ok(()),
            // A command that was taken for endless has ended just as its guest was asked.
            Turn::Said(Event::Alive) => {}
            Turn::Said(event) => return Err(Session::out_of_turn(&event)),
            Turn::Died(death) => {
                whole.verdict = Verdict::Fail(Failure::new(format!("{death} just after the test")));
                whole.post_mortem = Some(session.post_mortem(death)?);
                return Ok(());
            }
        }
    }
}

fn announce(run: &Run, tell: &impl Fn(Update) -> Result<()>) -> Result<Printed> {
    let printed = Printed::default();
    tell(Update::Started(
        run.place,
        unjudged(run).into(),
        printed.clone(),
    ))?;
    Ok(printed)
}

/// Only a guest that is `at_rest`, alive and with nothing left to run, is asked for its counters.
fn count(
    session: &mut Session,
    launcher: &Launcher,
    at_rest: bool,
    tell: &impl Fn(Update) -> Result<()>,
) -> Result<()> {
    if !(launcher.kernel.build.iter()).any(|build| build.profiles.contains(&Profile::Coverage)) {
        return Ok(());
    }
    let why = match at_rest.then(|| counters::fetch(session, launcher)) {
        Some(Ok(counters)) => return tell(Update::Counted(counters)),
        Some(Err(error)) => format!("{error:#}"),
        None => "it was cut short".into(),
    };
    progress::warn(format_args!("the coverage leaves a boot out: {why}"));
    Ok(())
}

/// A boot has only checks, or one command.
fn task(runs: &[Run], virtual_time: bool) -> Task {
    if let Action::Command(command) = &runs[0].action {
        return Task::Command(command.clone());
    }
    let checks = runs.iter().map(|run| CheckRun {
        name: run.name.clone(),
        seed: run.seed,
    });
    Task::Checks {
        runs: checks.collect(),
        virtual_time,
    }
}

/// A test that printed results of its own has one more only if there is more to say.
fn together(mut cases: Vec<CheckResult>, whole: CheckResult) -> Vec<CheckResult> {
    match (cases.last_mut(), &whole.verdict) {
        (Some(last), Verdict::Pass | Verdict::Skip(_))
            if whole.verdict == Verdict::Pass || matches!(last.verdict, Verdict::Skip(_)) =>
        {
            last.seconds = whole.seconds;
            last.notes.extend(whole.notes);
        }
        _ => cases.push(whole),
    }
    cases
}

fn watch_boot(
    boot: &Boot,
    run: &Run,
    launcher: &Launcher,
    aftermath: Aftermath,
    tell: &impl Fn(Update) -> Result<()>,
) -> Result<()> {
    let (printed, started) = (announce(run, tell)?, Instant::now());
    let read = |bytes: &[u8]| {
        let mut parser = printed.parser();
        parser.feed(bytes);
        !parser.is_flooded()
    };
    let (mut session, death) = launcher.watch_boot(&boot.shape, run.seed, run.deadline, read)?;
    let flooded = printed.parser().is_flooded();
    let mut whole = match death {
        Some(death) => died(&mut session, run, death)?,
        None => unjudged(run),
    };
    whole.seconds = started.elapsed().as_secs_f64();
    if death.is_none() && !flooded {
        tell(Update::Booted(session.hello().version.clone()))?;
        aftermath(&mut session, &mut whole)?;
    }
    let at_rest = whole.post_mortem.is_none() && !flooded;
    let cases = printed.judge(&mut whole, None);
    if cases.is_empty() && whole.verdict == Verdict::Pass {
        whole.verdict = Verdict::Fail(Failure::new("the console has no result of it"));
    }
    let log = session.take_log();
    file_log(&mut whole, &log);
    tell(Update::Accepted(log.accepted))?;
    count(&mut session, launcher, at_rest, tell)?;
    tell(Update::Finished(run.place, together(cases, whole)))?;
    session.end()
}

/// A stall can upset a measurement or a watchdog, but it does not cause a crash or a WARN.
fn a_stall_could_explain(results: &[CheckResult], log: &KernelLog) -> bool {
    let is_watchdog = |report: &String| {
        let words = ["stall", "lockup", "LOCKUP", "non-responsive CSD lock"];
        words.iter().any(|word| report.contains(word))
    };
    results.iter().any(|result| result.failure().is_some())
        && log.report.as_ref().is_none_or(is_watchdog)
}

/// A bug report in the log fails the check, whatever it thought itself.
fn file_log(result: &mut CheckResult, log: &KernelLog) {
    result.kernel_log = log.lines();
    result.notes.extend(
        log.accepted
            .iter()
            .map(|report| format!("accepted: {report}")),
    );
    let Some(report) = &log.report else { return };
    let message = format!("the kernel reported: {report}");
    match &mut result.verdict {
        Verdict::Fail(failure) => failure.message = format!("{message}\n{}", failure.message),
        verdict => *verdict = Verdict::Fail(Failure::new(message)),
    }
}

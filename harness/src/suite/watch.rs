//! Follows one check or command from its start to its end.

use std::time::{Duration, Instant};

use anyhow::Result;
use perfclock_protocol::{Event, Failure, Request};

use super::{CheckResult, Verdict, ledger::Printed, live::Live, plan::Run, tap};
use crate::{
    payload::{Files, kselftest},
    vm::{Death, Session, Turn},
};

/// An oops often leaves a lock held, and the test has failed anyway. So it gets only this long to end.
const AFTER_AN_OOPS: Duration = Duration::from_secs(5);
/// How long the kernel gets to finish the report that ends an endless test.
const REST_OF_A_REPORT: Duration = Duration::from_secs(1);
/// How long the guest of an endless test has to show that it is alive.
const ANSWER: Duration = Duration::from_secs(20);

pub(super) fn unjudged(run: &Run) -> CheckResult {
    CheckResult::new(&run.name, run.seed, Verdict::Pass)
}

/// When a run is over, if it does not end by itself.
struct Deadline {
    end: Duration,
    /// The run is endless, and its guest has yet to be asked whether it lives.
    asks_first: bool,
}

impl Deadline {
    /// Whether the guest has hung.
    fn is_missed(&mut self, session: &Session) -> bool {
        if let Some(oopsed) = session.oopsed().filter(|_| !self.asks_first) {
            self.end = self.end.min(oopsed + AFTER_AN_OOPS);
        }
        if self.asks_first && session.has_report() {
            self.end = self.end.min(session.now() + REST_OF_A_REPORT);
        }
        if self.asks_first && session.is_past(self.end) {
            session.requests.send(&Request::Ping);
            (self.end, self.asks_first) = (session.now() + ANSWER, false);
        }
        session.is_past(self.end)
    }
}

/// The verdict so far on the whole run, and the status of a command that has ended.
pub(super) fn watch(
    session: &mut Session,
    run: &Run,
    files: &Files,
    printed: &Printed,
) -> Result<(CheckResult, Option<u8>)> {
    session.take_longest_stall();
    session.forget_console();
    let (started, mut live) = (Instant::now(), Live::new(&run.name, run.shown));
    let mut deadline = Deadline {
        end: session.now() + run.deadline,
        asks_first: run.is_endless,
    };
    let mut output = String::new();
    let (mut whole, status) = loop {
        if printed.parser().is_flooded() {
            break (unjudged(run), None);
        }
        live.tick();
        let turn = match session.poll()? {
            // A command that never stops printing has a deadline too.
            None | Some(Turn::Said(Event::Stdout(_) | Event::Stderr(_)))
                if deadline.is_missed(session) =>
            {
                Turn::Died(Death::Hung)
            }
            Some(turn) => turn,
            None => continue,
        };
        if let Turn::Said(event @ (Event::Stdout(bytes) | Event::Stderr(bytes))) = &turn {
            tap::keep_end(&mut output, &String::from_utf8_lossy(bytes));
            live.feed(bytes, matches!(event, Event::Stderr(_)));
        }
        let noted = |note| CheckResult {
            notes: vec![note],
            ..unjudged(run)
        };
        match turn {
            Turn::Said(Event::CheckFinished(findings)) => {
                break (CheckResult::found(&run.name, run.seed, findings), None);
            }
            Turn::Said(Event::Stdout(bytes)) => printed.parser().feed(&bytes),
            Turn::Said(Event::Stderr(bytes)) => printed.parser().remark(&bytes),
            Turn::Said(Event::Reaping | Event::Started) => {}
            Turn::Said(Event::Alive) => {
                let mut whole = match session.has_report() {
                    true => unjudged(run),
                    false => noted(format!("it was still running after {:?}", run.deadline)),
                };
                whole.was_ended = true;
                break (whole, None);
            }
            Turn::Said(Event::Exited(status)) if kselftest::is_xfail(status, files)? => {
                let note =
                    format!("the kernel's runner takes status {status} for an expected failure");
                break (noted(note), Some(0));
            }
            Turn::Said(Event::Exited(status)) => break (unjudged(run), Some(status)),
            Turn::Said(event) => return Err(Session::out_of_turn(&event)),
            Turn::Died(death) => break (died(session, run, death)?, None),
        }
    };
    live.finish();
    whole.seconds = started.elapsed().as_secs_f64();
    whole.output += &output;
    Ok((whole, status))
}

pub(super) fn died(session: &mut Session, run: &Run, death: Death) -> Result<CheckResult> {
    let post_mortem = session.post_mortem(death)?;
    let message = match (death, &post_mortem.tasks) {
        (Death::Hung, _) if session.oopsed().is_some() => "it did not end after the oops".into(),
        (Death::Hung, _) if run.is_endless => format!("{death}: no answer within {ANSWER:?}"),
        (Death::Hung, Some(_)) => format!("the check did not end within {:?}", run.deadline),
        (Death::Hung, None) => format!("{death}: no answer within {:?}", run.deadline),
        _ => format!("{death} during the check"),
    };
    Ok(CheckResult {
        post_mortem: Some(post_mortem),
        ..CheckResult::new(&run.name, run.seed, Verdict::Fail(Failure::new(message)))
    })
}

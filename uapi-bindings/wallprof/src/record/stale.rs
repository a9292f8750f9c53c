//! After an overflow, makes sure that a sample is still of the program that the records know.
//!
//! The record of an `exec` may be among those lost. Each program's code and stack are at random
//! addresses, so a sample that lies in the known ones is of the same program.

use perfclock::Sample;
use perfclock::record::Thread;

use super::existing::Live;
use super::losses::Losses;
use super::spaces::Space;
use crate::arch::Arch;

pub(super) enum Verdict {
    Sound,
    /// It is of this program, whose names and mappings may be incomplete.
    Outdated(Live),
    /// It is of a later program: this one, or one that is gone.
    Replaced(Option<Live>),
    /// Nothing tells. Its time counts as lost.
    Doubtful,
}

pub(super) fn judge(
    sample: &Sample,
    thread: Thread,
    time: u64,
    space: &mut Space,
    losses: &Losses,
) -> Verdict {
    let Some(since) = losses.doubt_since(space.vouched) else {
        return Verdict::Sound;
    };
    let is_over = time >= losses.overflowed_until;
    let place = sample.user_registers().and_then(|registers| {
        registers
            .get(Arch::HOST.perf_ip())
            .zip(registers.get(Arch::HOST.perf_sp()))
    });
    // An `exec` ends all other threads.
    let is_survivor =
        thread.tid != thread.pid && space.threads.get(&thread.tid).is_some_and(|&it| it < since);
    let is_in_place =
        place.is_some_and(|(ip, sp)| space.executable.contains(ip) && space.writable.contains(sp));
    // One that has only just had its `exec` has no code yet, and the old program's registers.
    let is_starting = space.code.is_empty() && space.threads.contains_key(&thread.tid);
    if (is_survivor || is_in_place || is_starting) && !is_over {
        return Verdict::Sound;
    }

    let live = Live::read(thread.pid);
    let has_code = |address| {
        live.regions()
            .any(|it| it.executable && it.range.contains(&address))
    };
    let is_same = match space.code.is_empty() {
        true => place.map_or(live.regions().next().is_some(), |(ip, _)| has_code(ip)),
        false => space
            .code
            .iter()
            .take(3)
            .all(|code| has_code(code.range.start)),
    };
    let verdict = match place {
        _ if is_same => Verdict::Outdated(live),
        _ if is_survivor || is_in_place || space.code.is_empty() => Verdict::Sound,
        Some((ip, _)) => Verdict::Replaced(has_code(ip).then_some(live)),
        None => return Verdict::Doubtful,
    };
    space.vouched = losses.overflowed_until;
    verdict
}

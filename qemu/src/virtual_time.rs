//! QEMU's arguments for a run that depends on nothing but its seed.

use std::time::Duration;

/// When a guest under icount starts, since 1970. It is later than the files that it is given.
pub const VIRTUAL_EPOCH: Duration = Duration::from_secs(2_051_222_400);
const VIRTUAL_DATE: &str = "2035-01-01T00:00:00";

/// The shortest turn that a CPU gets, in microseconds, for each seed in turn. With none, a CPU
/// runs until the guest's next timer, which is often milliseconds away.
const TURNS: [Option<u64>; 4] = [Some(16), None, Some(256), Some(64)];

pub(crate) fn arguments(seed: u64, cpus: u32) -> Vec<String> {
    let mut line =
        format!("-icount shift=0,sleep=off -rtc base={VIRTUAL_DATE},clock=vm -seed {seed}");
    if let Some(turn) = turn(seed).filter(|_| cpus > 1) {
        // A turn ends at any timer of QEMU's. This filter has one that the guest cannot see.
        line += &format!(
            " -netdev hubport,id=turns,hubid=0 \
             -object filter-buffer,id=turns,netdev=turns,interval={turn}"
        );
    }
    line.split(' ').map(Into::into).collect()
}

/// Up to twice the shortest, so that seeds also differ in where the turns end.
fn turn(seed: u64) -> Option<u64> {
    let kinds = TURNS.len() as u64;
    TURNS[(seed % kinds) as usize].map(|shortest| shortest + seed / kinds % shortest)
}

//! Everything at once, at random. Most of the judging falls to the debug kernel's own checkers.
//!
//! In each round, processes fork, exit and migrate while observers open, toggle and close events on
//! them, on their cgroups and on the machine, and a CPU comes and goes. One recording spans the round,
//! in half of them with one of the machine, and each must come out exact. In every
//! other round both CPUs also switch tasks as fast as they can, or they would seldom meet.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use fastrand::Rng;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, gettid, setpgid};
use perfclock::attr::{Inherit, Software};
use perfclock::{Builder, Clock, ErrorKind, Fields, Support, Target};

use crate::prelude::*;
use crate::support::cpu;
use crate::support::process::Child;
use crate::walltime::*;

checks! {
    stress_briefly: [Smp, Timeout(120)],
    stress_for_ten_minutes: [Smp, OnlyWhenNamed, Timeout(900)],
}

/// For each observer and round, so that a slow machine does not get off lightly.
const LEAST_RECORDINGS: u64 = 10;

fn stress_briefly() -> Outcome {
    stress(2 * SECOND)
}

fn stress_for_ten_minutes() -> Outcome {
    stress(600 * SECOND)
}

fn stress(length: u64) -> Outcome {
    let witness = Recorder::with_wakers(10 * MS)?.ring(4 << 20);
    set_child_subreaper(true)?;
    let mut random = Rng::with_seed(seed());
    let end = now() + length;
    let mut tally = Tally::default();
    while now() < end {
        // Long enough for heartbeats.
        let round_end = now() + random.u64(2 * SECOND..5 * SECOND).min(length);
        round(witness, &mut random, round_end, &mut tally)
            .with_context(|| format!("round {}", tally.rounds))?;
    }
    let Tally {
        rounds,
        threads,
        recordings,
        unplugs,
    } = tally;
    note!(
        "{rounds} rounds, {threads} threads followed from fork to exit, {recordings} other recordings, {unplugs} CPU unplugs"
    );
    Ok(())
}

#[derive(Default)]
struct Tally {
    rounds: u64,
    threads: usize,
    recordings: u64,
    unplugs: u64,
}

fn round(witness: Recorder, random: &mut Rng, end: u64, tally: &mut Tally) -> Outcome {
    let (cpus, newest) = (cpu_count()?, SharedWord::new()?);
    let busiest = tally
        .rounds
        .is_multiple_of(2)
        .then(SharedWord::new)
        .transpose()?;
    let churn = Churn {
        cpus,
        newest,
        busiest,
    };
    let blocked = Waiters::start(2)?;
    let moving = Vec::from_iter(busiest.into_iter().chain([newest]));
    moving.iter().for_each(|id| id.set(blocked.pid() as u64));
    let mut churn_random = random.fork();
    let mut root = Subject::hold(|| churn.forever(&mut churn_random))?;
    let group = Pid::from_raw(root.pid());
    setpgid(group, group)?;
    let residents = [blocked.tids()?, vec![root.pid()]].concat();
    let mut recording = witness.threads(&residents)?.start()?;
    // Without one, the observers' events start and stop the tracking of every task.
    let has_machine = Support::probe()?.cpu_wide;
    let mut machine = (has_machine && tally.rounds % 4 < 2)
        .then(|| witness.machine()?.start())
        .transpose()?;
    root.release()?;

    let group_of_round = Group::beside(root.pid())?;
    let groups = [
        group_of_round.below("inner")?,
        group_of_round,
        Group::root(),
    ];
    let mut observers = Vec::new();
    for _ in 0..2 {
        let (mut random, done) = (random.fork(), SharedWord::new()?);
        let observer = Child::fork(|| {
            while done.get() < LEAST_RECORDINGS || now() < end {
                let target = match moving.get(random.usize(..=moving.len())) {
                    Some(id) => id.get() as i32,
                    None => residents[random.usize(..residents.len())],
                };
                meddle(&mut random, target, &groups)?;
                done.set(done.get() + 1);
            }
            Ok(())
        })?;
        observers.push((observer, done));
    }
    loop {
        sleep(random.u64(..SECOND / 2));
        let offline = Offline::take(random.usize(1..cpus))?;
        sleep(random.u64(..SECOND / 4));
        drop(offline);
        tally.unplugs += 1;
        recording.drain()?;
        machine.as_mut().map(Recording::drain).transpose()?;
        if now() >= end {
            break;
        }
    }
    for (observer, done) in observers {
        observer.wait()?;
        tally.recordings += done.get();
    }

    killpg(group, Signal::SIGKILL)?;
    root.kill();
    while waitpid(Pid::from_raw(-group.as_raw()), None).is_ok() {}
    let profile = recording.finish()?;
    let machine = machine.map(Recording::finish).transpose()?;
    for profile in [&profile].into_iter().chain(&machine) {
        (blocked.tids()?.into_iter()).try_for_each(|tid| profile.expect_whole_window(tid))?;
    }
    profile.expect_no_gaps()?;
    if let Some(mut machine) = machine {
        // The others go on while the CPUs' events are disabled, one after the other.
        (machine.slices).retain(|slice| profile.forks.contains_key(&slice.tid));
        machine.expect_no_gaps()?;
    }
    tally.threads += profile.forks.len();
    tally.rounds += 1;
    Ok(())
}

/// The workload.
#[derive(Clone, Copy)]
struct Churn {
    cpus: usize,
    /// The id of the thread that started last, for observers to pounce on.
    newest: SharedWord,
    /// The id of one that never stops switching, if this round is to have any.
    busiest: Option<SharedWord>,
}

impl Churn {
    fn forever(self, random: &mut Rng) -> Outcome {
        let mut games = Vec::new();
        for busiest in [self.busiest; 2].into_iter().flatten() {
            let mut game = PingPong::hold(u32::MAX.into())?;
            game.start()?;
            busiest.set(game.pids()[0] as u64);
            games.push(game);
        }
        loop {
            let mut family = || {
                let mut random = random.fork();
                Child::fork(|| self.family(&mut random))
            };
            let (awaited, killed) = (family()?, family()?);
            self.fidget(random);
            awaited.wait()?;
            drop(killed);
        }
    }

    /// Exits with some threads still at work, or executes another program under them.
    fn family(self, random: &mut Rng) -> Outcome {
        let threads = (0..random.usize(1..4)).map(|_| {
            let mut random = random.fork();
            thread::spawn(move || self.fidget(&mut random))
        });
        let threads: Vec<_> = threads.collect();
        self.fidget(random);
        match random.u8(..4) {
            0 => Ok(()),
            1 => Err(Command::new("true").exec().into()),
            _ => threads
                .into_iter()
                .try_for_each(|thread| thread.join().ok().context("a thread panicked")),
        }
    }

    fn fidget(self, random: &mut Rng) {
        self.newest.set(gettid().as_raw() as u64);
        for _ in 0..random.usize(1..12) {
            match random.u8(..4) {
                0 => spin(random.u64(..2 * MS)),
                1 => sleep(random.u64(..5 * MS)),
                2 => thread::yield_now(),
                // This fails while the CPU is offline.
                _ => drop(cpu::pin(random.usize(..self.cpus))),
            }
        }
    }
}

/// Takes one recording through a random life. The target may exit at any point of it.
fn meddle(random: &mut Rng, target: i32, groups: &[Group]) -> Outcome {
    let outcome = match random.u8(..10) {
        0 => overload(random, target),
        _ => record_at_random(random, target, groups),
    };
    match outcome {
        Err(error) if has_exited(&error) || met_an_offline_cpu(&error) => Ok(()),
        outcome => outcome,
    }
}

/// In a process of its own, which takes the rings with it.
fn overload(random: &mut Rng, target: i32) -> Outcome {
    let period = (10 * US) << random.u8(..6);
    let load = Load::wallclock(period, random.usize(1..=6))?;
    let length = random.u64(..200 * MS);
    let child = Child::fork(|| match load.open(&[target]) {
        Ok(_events) => sleeping(now() + length),
        Err(error) if has_exited(&error) => Ok(()),
        Err(error) => Err(error),
    });
    child?.wait()
}

fn has_exited(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(perfclock::Error::kind) == Some(ErrorKind::NoSuchThread)
}

fn has_cgroup_events() -> bool {
    let dummy = Builder::software(Software::Dummy).fields(Fields::CGROUP);
    dummy.open(Target::this_thread()).is_ok() && Group::enable_controllers().is_ok()
}

fn met_an_offline_cpu(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(perfclock::Error::errno) == Some(libc::ENODEV)
}

fn record_at_random(random: &mut Rng, target: i32, groups: &[Group]) -> Outcome {
    let states: Vec<_> = State::ALL.into_iter().filter(|_| random.bool()).collect();
    let recorder = Recorder::every(random.u64(2 * MS..20 * MS))?
        .ring(4096 << random.u8(..5))
        .with(|builder| {
            let builder = Mark::fields(builder).states(&states);
            let builder = if random.bool() {
                builder.wakers().waits()
            } else {
                builder
            };
            let builder = if random.bool() {
                builder.exclude_kernel()
            } else {
                builder
            };
            if random.bool() {
                builder.enabled()
            } else {
                builder
            }
        });
    let inherit = random.bool();
    let by_cpu = Support::probe()?.cpu_wide && random.u8(..4) == 0;
    let mut recording = match (by_cpu, inherit) {
        (true, false) if has_cgroup_events() => {
            recorder.cgroup(&groups[random.usize(..groups.len())])?
        }
        (true, _) => recorder.machine()?,
        (false, true) => recorder.threads(&[target])?,
        (false, false) => recorder.thread(target)?,
    };
    // A counter has its context scheduled and swapped, and a sampling event alone does not.
    let counter = Builder::wallclock()?.inherit(Inherit::All).enabled();
    let counter = match random.bool() {
        true => counter,
        false => counter.period(std::time::Duration::from_secs(1)),
    };
    let counter = counter.open(Target::thread(target.cast_unsigned()))?;
    let member = Builder::software(Software::TaskClock)
        .time_clock(Clock::Monotonic)
        .enabled();
    let _member = (!inherit && !by_cpu && random.bool())
        .then(|| member.open_in_group(&recording.events()[0]));

    for _ in 0..random.usize(..12) {
        match random.u8(..12) {
            0 | 1 => drop(recording.enable()?),
            7 => drop(recording.flush()?),
            8 => recording.pause(random.bool())?,
            2 => drop(recording.disable()?),
            3 => drop(recording.drain()?),
            4 => drop(counter.read()?),
            5 => counter.reset()?,
            6 => {
                let end = now() + random.u64(..20 * MS);
                while now() < end {
                    counter.read()?;
                }
            }
            // This fails once the target has exited.
            9 => drop(groups[random.usize(..groups.len())].admit(target)),
            _ => sleep(random.u64(..20 * MS)),
        }
    }
    if random.u8(..30) == 0 {
        sleep(random.u64(SECOND / 2..3 * SECOND / 2));
    }
    recording.drain()?.expect_sound_samples()
}

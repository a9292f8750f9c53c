use std::collections::BTreeMap;

use perfclock::record::Thread;
use perfclock::wallclock::{State, Waker};

use super::intake::{Direction, Parting};
use super::look::Found;
use super::runs::Ticks;
use super::stack::Stack;
use super::threads::{Rules, Threads};
use crate::record::expiries::Expiries;

const MS: u64 = 1_000_000;
const START: u64 = 1000 * MS;
const THREAD: Thread = Thread { pid: 7, tid: 8 };
const EXPIRIES: Expiries = Expiries { period: MS };

fn threads() -> Threads {
    let ticks = Ticks {
        interval: 618_034,
        miss_the_kernel: false,
    };
    let rules = Rules {
        expiries: EXPIRIES,
        ticks,
        sees_wakings: true,
        sees_the_dead: false,
    };
    Threads::new(rules, true)
}

fn marked(mark: u64) -> Stack {
    Stack {
        kernel: vec![mark],
        ..Stack::default()
    }
}

fn block(threads: &mut Threads, time: u64, state: State) {
    let parting = Parting {
        stack: marked(time),
        traced: Some((THREAD.tid, state)),
    };
    threads.parting(THREAD, time, Box::new(parting));
    threads.switch(THREAD, time, Direction::Blocked);
}

/// The state of each expiry that was charged, and its stack's mark.
fn charged(threads: &mut Threads) -> BTreeMap<u64, (State, Option<u64>)> {
    let mut all = BTreeMap::new();
    for charge in threads.charges().drain(..) {
        let mark = charge.stack.map(|it| it.kernel[0]);
        for expiry in charge.expiries {
            assert!(charge.interval.contains(&EXPIRIES.time(expiry)));
            assert_eq!(all.insert(expiry, (charge.state, mark)), None, "twice");
        }
    }
    all
}

#[test]
fn each_expiry_is_charged_once_in_the_state_and_the_wait_that_it_fell_into() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut threads, mut time, mut truth) = (threads(), START, BTreeMap::new());
        let mut pass = |threads: &mut Threads, state, mark| {
            let longest = 1 << random.u32(10..32);
            let length = random.u64(1..longest);
            let expiries = (time / MS..=(time + length) / MS)
                .filter(|&it| (time..time + length).contains(&EXPIRIES.time(it)));
            truth.extend(expiries.map(|expiry| (expiry, (state, mark))));
            threads.beat(time + length / 2);
            time += length;
            time
        };
        threads.fork(THREAD, START);
        let mut now = pass(&mut threads, State::Runnable, None);
        for round in 0..50 {
            threads.switch(THREAD, now, Direction::In);
            let left = pass(&mut threads, State::Running, None);
            let state = [State::Sleep, State::Dsleep][round % 2];
            block(&mut threads, left, state);
            // The copy from a second event.
            threads.switch(THREAD, left, Direction::Blocked);
            now = pass(&mut threads, state, Some(left));
            threads.waking(THREAD.tid, now, Waker::Timer);
            now = pass(&mut threads, State::Runnable, Some(left));
        }
        threads.settle(now);
        assert!(charged(&mut threads) == truth, "seed {seed}");
    }
}

#[test]
fn a_wake_up_that_overtakes_its_switch_leaves_the_thread_runnable() {
    let mut threads = threads();
    threads.exec(THREAD, START);
    threads.waking(THREAD.tid, START + 1, Waker::Timer);
    block(&mut threads, START + 2, State::Sleep);
    threads.switch(THREAD, START + 10 * MS, Direction::In);
    let states = Vec::from_iter(charged(&mut threads).into_values().map(|it| it.0));
    assert_eq!(states, [State::Runnable; 10]);
}

#[test]
fn a_look_that_began_before_the_wait_is_not_its_stack() {
    let mut threads = threads();
    threads.exec(THREAD, START);
    threads.switch(THREAD, START + 2, Direction::Blocked);
    threads.look(THREAD, START + 1, Found::NotAsked, Some(marked(1)));
    threads.look(THREAD, START + 3, Found::NotAsked, Some(marked(3)));
    threads.settle(START + MS);
    assert_eq!(charged(&mut threads)[&1000], (State::Sleep, Some(3)));
}

#[test]
fn nobody_is_charged_for_an_overflow_and_the_stack_before_it_is_forgotten() {
    let mut threads = threads();
    threads.exec(THREAD, START);
    block(&mut threads, START, State::Sleep);
    threads.overflow(START + MS..START + 5 * MS);
    assert_eq!(threads.unknown, [THREAD]);
    threads.look(THREAD, START + 6 * MS, Found::Blocked(State::Dsleep), None);
    threads.settle(START + 6 * MS);
    let expected = [
        (1000, (State::Sleep, Some(START))),
        (1005, (State::Dsleep, None)),
    ];
    assert_eq!(charged(&mut threads), expected.into());
}

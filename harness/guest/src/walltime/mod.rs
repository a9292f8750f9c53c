//! Recordings and workloads that the `wallclock::` checks and the benchmarks share.

mod bodies;
mod group;
mod hotplug;
mod load;
mod ping_pong;
mod profile;
mod programs;
mod recording;
mod slice;
mod subject;
mod time;
pub(crate) mod tour;
mod waiters;

pub(crate) use perfclock::wallclock::{Gap, State, Wait, Waker};

pub(crate) use self::bodies::{
    await_parked, become_real_time, parked, set_inherited_policy, set_policy, sleeping, spinning,
    work_and_rest,
};
pub(crate) use self::group::Group;
pub(crate) use self::hotplug::{Offline, cpu_count};
pub(crate) use self::load::{
    LARGEST_STACK, Load, map_overwrite_ring, on_a_deep_stack, worst_wake_up,
};
pub(crate) use self::ping_pong::{Game, PingPong};
pub(crate) use self::profile::{Phase, Profile};
pub(crate) use self::programs::Program;
pub(crate) use self::recording::{Recorder, Recording, require_cpu_wide};
pub(crate) use self::slice::Slice;
pub(crate) use self::subject::{
    SharedWord, Subject, await_blocked, await_syscall, context_switches, cpu_time, threads_of,
};
pub(crate) use self::time::{
    MS, Moment, SECOND, Span, US, await_idle_kernel, await_that, now, sleep, sleep_until, spin,
    spin_until, timed,
};
pub(crate) use self::waiters::{Mark, Waiters};

//! The guest's half of `perfclock-harness bench`. In virtual time a nanosecond is an instruction.
//!
//! These report metrics, and fail only if a measurement would be meaningless.

mod cpus;
mod latency;
mod second_clock;
mod sleepers;
mod switches;

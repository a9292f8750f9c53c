//! The wallclock PMU. Every recording is also held to the invariants in `Recording::finish`.

mod blocked;
mod counting;
mod dumps;
mod expiries;
mod flushes;
mod leftovers;
mod lifetime;
mod loss;
mod memory;
mod neighbours;
mod newer_kernels;
mod no_memory;
mod overload;
mod placement;
mod privilege;
mod refusals;
mod shares;
mod stacks;
mod states;
mod stock_perf;
mod stress;
mod surroundings;
mod switches;
mod vcpu;
mod waits;
mod wakers;

//! Events for every CPU, and for a cgroup on every CPU.

mod cgroups;
mod promises;
mod threads;

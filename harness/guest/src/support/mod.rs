//! What several groups of checks share, above all safe wrappers over system calls.

pub(crate) mod clocks;
pub(crate) mod cpu;
pub(crate) mod faults;
pub(crate) mod hardware;
pub(crate) mod kernel_log;
pub(crate) mod kernel_threads;
pub(crate) mod ntp;
pub(crate) mod process;
pub(crate) mod stats;
pub(crate) mod symbols;
pub(crate) mod sysctl;
pub(crate) mod tracepoints;

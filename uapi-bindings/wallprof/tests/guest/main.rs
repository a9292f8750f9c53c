//! wallprof end to end: each test boots a kernel or takes the host's, records a workload whose answer is
//! known, and judges the files that come back.
//!
//! They need QEMU and a kernel build, so they run only when asked:
//! `cargo test -p wallprof --test guest -- --ignored`.

mod analysis;
mod critical_path;
mod first_screen;
mod gaps;
mod harm;
mod keep;
mod locks;
mod losses;
mod machine;
mod mainline;
mod notes;
mod queueing;
mod real_programs;
mod recording;
mod stacks;
mod stacks_common;
mod stock;
mod symbols;
mod timeline;
mod vm;

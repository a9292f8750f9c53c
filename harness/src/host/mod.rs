//! The machine that the harness runs on: its cache, child processes, signals and terminal.

pub(crate) mod bundle;
pub(crate) mod cache;
mod carried;
pub(crate) mod debian;
pub(crate) mod input;
pub(crate) mod interrupt;
pub(crate) mod job;
pub(crate) mod key;
pub(crate) mod terminal;
pub(crate) mod tools;

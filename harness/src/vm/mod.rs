//! From a kernel and a job to a guest that is talking to the host.

mod accelerator;
mod debugger;
pub(crate) mod disks;
mod doors;
mod guest_setup;
mod kernel_log;
mod launcher;
mod orc;
pub(crate) mod parallel_qemu;
mod post_mortem;
mod process;
mod replay;
mod report_kinds;
mod requests;
mod session;
mod snapshots;
mod symbols;

pub(crate) use doors::Registry;
pub(crate) use guest_setup::{Shape, command_at};
pub(crate) use kernel_log::KernelLog;
pub(crate) use launcher::{Launcher, warn_of_inexact_run};
pub(crate) use post_mortem::{Frame, PostMortem};
pub(crate) use requests::Requests;
pub(crate) use session::{Death, Session, Turn};

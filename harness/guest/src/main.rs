//! The program inside the guest: init, the checks and their workloads, in one static binary.

// inventory's macro names a target_os that this compiler may not know.
#![allow(unexpected_cfgs)]

mod checks;
mod framework;
mod init;
mod support;
mod timeout;
mod walltime;

/// What every file of checks imports.
mod prelude {
    pub(crate) use anyhow::Context as _;

    pub(crate) use crate::framework::{
        Outcome, attach, checks, expect, expect_eq, expect_in, fail, is_virtual_time, metric, note,
        seed, skip, workload_command, workloads,
    };
}

use std::process::{self, ExitCode};

fn main() -> ExitCode {
    if timeout::is_called() {
        return timeout::main();
    }
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.as_slice() {
        [mode] if mode == perfclock_protocol::LIST_ARGUMENT => framework::print_catalogue(),
        [mode] if mode == init::visit::ARGUMENT => init::visit::main(),
        [mode, device, program, args @ ..] if mode == perfclock_protocol::ON_DISK_ARGUMENT => {
            init::on_disk::main(device, program, args)
        }
        [mode, name] if mode == framework::CHECK_ARGUMENT => framework::run_check(name),
        [mode, name, args @ ..] if mode == framework::WORKLOAD_ARGUMENT => {
            framework::run_workload(name, args)
        }
        _ if process::id() == 1 => init::main(),
        _ => {
            eprintln!("this is the init of a test guest; run `perfclock-harness test` instead");
            ExitCode::from(2)
        }
    }
}

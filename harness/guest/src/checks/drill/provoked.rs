//! One drill for each kind of kernel report, through the kernel's own crash module.

use std::{fs, process::Command};

use crate::prelude::*;
use crate::support::process::Child;

checks! {
    provokes_a_warn: [OnlyWhenNamed],
    provokes_a_bug: [OnlyWhenNamed],
    provokes_an_oops: [OnlyWhenNamed],
    // The lock stays held, so each later switch is a report. In real time that can be a storm.
    provokes_lockdep: [OnlyWhenNamed, VirtualTime],
    provokes_kasan: [OnlyWhenNamed],
    provokes_ubsan: [OnlyWhenNamed],
    provokes_a_call_of_user_memory: [OnlyWhenNamed],
    provokes_a_storm: [OnlyWhenNamed],
    provokes_a_hung_task: [OnlyWhenNamed, Timeout(3)],
    provokes_an_rcu_stall: [OnlyWhenNamed, Smp, Timeout(3), BootArg("rcupdate.rcu_cpu_stall_timeout=6")],
}

const TRIGGER: &str = "/sys/kernel/debug/provoke-crash/DIRECT";

fn require_crash_module() -> Outcome {
    if !fs::exists(TRIGGER)? {
        skip!("needs CONFIG_LKDTM, as in --profile debug");
    }
    Ok(())
}

/// In a process of its own, which the kernel may kill: only the report is to fail the drill.
fn provoke(kind: &str) -> Outcome {
    require_crash_module()?;
    Command::new("sh")
        .args(["-c", &format!("echo {kind} >{TRIGGER}")])
        .status()?;
    Ok(())
}

fn provokes_a_warn() -> Outcome {
    provoke("WARNING")
}

fn provokes_a_bug() -> Outcome {
    provoke("BUG")
}

fn provokes_an_oops() -> Outcome {
    provoke("EXEC_NULL")
}

/// The lock turns preemption off until the next switch. A page fault before that is fatal, and the
/// exit can then loop for ever. So the first round brings in the pages, and each ends in a switch.
fn provokes_lockdep() -> Outcome {
    require_crash_module()?;
    let provoker = Child::fork(|| {
        let trigger = fs::File::create(TRIGGER)?;
        for kind in ["", "SPINLOCKUP"] {
            let _ = nix::unistd::write(&trigger, kind.as_bytes());
            std::thread::yield_now();
        }
        Ok(())
    })?;
    provoker.wait()
}

fn provokes_kasan() -> Outcome {
    provoke("READ_AFTER_FREE")
}

fn provokes_ubsan() -> Outcome {
    provoke("ARRAY_BOUNDS")
}

fn provokes_a_call_of_user_memory() -> Outcome {
    provoke("EXEC_USERSPACE")
}

/// Only the harness can end it.
fn provokes_a_storm() -> Outcome {
    loop {
        provoke("WARNING")?;
    }
}

fn provokes_a_hung_task() -> Outcome {
    let _ = fs::write("/proc/sys/kernel/hung_task_timeout_secs", "2");
    provoke("HUNG_TASK")
}

fn provokes_an_rcu_stall() -> Outcome {
    provoke("SOFTLOCKUP")
}

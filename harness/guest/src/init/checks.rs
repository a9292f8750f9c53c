//! Runs checks, each in a process of its own. Their deadlines are kept by the host, which can
//! tell a slow check from a busy host and still works when the kernel does not.

use std::{
    fs::{self, File, Permissions},
    io::{Read, Seek, SeekFrom},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use anyhow::Result;
use perfclock_protocol::{
    ByteBuf, CheckRun, Event, Failure, Findings, PROGRAM_PATH, SEED_VARIABLE, Verdict,
};

use super::{Channel, KernelLog, processes, system};
use crate::framework::{CHECK_ARGUMENT, Journal, VIRTUAL_TIME_VARIABLE};

/// A check's working directory: empty, and writable by any user.
const SCRATCH: &str = "/run/check";
const OUTPUT: &str = "/run/perfclock-output";
const MAX_OUTPUT: u64 = 16 << 10;

pub(super) fn run_all(
    channel: &Channel,
    log: &KernelLog,
    environment: &[(ByteBuf, ByteBuf)],
    runs: &[CheckRun],
    virtual_time: bool,
) -> Result<()> {
    let mut environment = environment.to_vec();
    if virtual_time {
        environment.push((ByteBuf::from(VIRTUAL_TIME_VARIABLE), ByteBuf::from("1")));
    }
    for run in runs {
        let findings = run_one(run, &environment)?;
        system::bring_all_cpus_online();
        log.flush();
        channel.send(&Event::CheckFinished(findings));
    }
    Ok(())
}

fn run_one(run: &CheckRun, environment: &[(ByteBuf, ByteBuf)]) -> Result<Findings> {
    fs::create_dir_all(SCRATCH)?;
    fs::set_permissions(SCRATCH, Permissions::from_mode(0o1777))?;
    let journal = Journal::create()?;
    let output = File::create(OUTPUT)?;
    let mut command = processes::command(PROGRAM_PATH, environment);
    command
        .args([CHECK_ARGUMENT, &run.name])
        .env(SEED_VARIABLE, run.seed.to_string())
        .current_dir(SCRATCH)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output);
    let status = processes::wait(processes::start(command)?)?;
    processes::kill_all();
    let _ = fs::remove_dir_all(SCRATCH);

    let died = Verdict::Fail(Failure::new(format!(
        "the check's process ended without a verdict ({status})"
    )));
    let mut findings = journal.read(died.clone())?;
    if !status.success() && !matches!(findings.verdict, Verdict::Fail(_)) {
        findings.verdict = died;
    }
    findings.output = end_of_output()?;
    Ok(findings)
}

fn end_of_output() -> Result<String> {
    let mut file = File::open(OUTPUT)?;
    let start = file.metadata()?.len().saturating_sub(MAX_OUTPUT);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

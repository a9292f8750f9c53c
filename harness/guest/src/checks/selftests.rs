//! The series' kselftests, built from the patched tree.

use std::process::Command;

use crate::prelude::*;
use crate::support::clocks;
use crate::support::process::as_ordinary_user;

checks! {
    sample_clock_passes: [OnlyWhenNamed, Kit("selftests"), Timeout(120)],
    wallclock_passes: [OnlyWhenNamed, Kit("selftests"), Timeout(120)],
    both_pass_without_privilege: [OnlyWhenNamed, Kit("selftests"), Timeout(120)],
}

/// An emulated x86 has no PMU, and its kernel mode takes privilege.
const OPTIONAL: &str = "cannot sample cycles";
const ONLY_FOR_ROOT: &str = "CPU-wide events are not permitted";

fn sample_clock_passes() -> Outcome {
    // The selftest leaves the clocks alone, so by itself it cannot tell most of them apart.
    clocks::set_apart()?;
    passes("sample_clock")
}

fn wallclock_passes() -> Outcome {
    passes("wallclock")
}

fn both_pass_without_privilege() -> Outcome {
    as_ordinary_user(|| {
        ["sample_clock", "wallclock"]
            .into_iter()
            .try_for_each(passes)
    })
}

fn passes(name: &str) -> Outcome {
    let output = Command::new(format!("/opt/series/selftests/{name}")).output()?;
    let tap = String::from_utf8_lossy(&output.stdout);
    attach("results", &tap);
    attach("log", String::from_utf8_lossy(&output.stderr));

    let failed: Vec<_> = tap.lines().filter(|l| l.starts_with("not ok ")).collect();
    expect_eq!(failed, [""; 0], "cases of {name} that failed");
    expect!(output.status.success(), "{name}: {}", output.status);

    let passed: Vec<_> = tap.lines().filter(|l| l.starts_with("ok ")).collect();
    let skips: Vec<_> = passed
        .iter()
        .filter_map(|line| Some(line.split_once("# SKIP ")?.1))
        .collect();
    let is_root = nix::unistd::geteuid().is_root();
    let may_skip = |why: &str| why.starts_with(OPTIONAL) || why == ONLY_FOR_ROOT && !is_root;
    if let Some(reason) = skips.iter().find(|reason| !may_skip(reason)) {
        anyhow::bail!("the kernel lacks what {name} tests: {reason}");
    }

    let plan = tap.lines().find_map(|line| line.strip_prefix("1.."));
    let planned: usize = plan.context("no test plan")?.parse()?;
    expect_eq!(passed.len(), planned, "cases of {name} that reported");
    let (ran, skipped) = (planned - skips.len(), skips.len());
    note!("{name}: {ran} cases passed, {skipped} skipped for lack of a PMU or of privilege");
    Ok(())
}

//! What each kind of step does.

use std::{collections::BTreeMap, num::NonZero, path::PathBuf, thread};

use anyhow::Result;
use serde_json::Value;
use xshell::cmd;

use crate::{
    attempt::Attempt,
    checkout::Host,
    races,
    results::{Part, Verdict},
    steps::{self, Kind},
    targets::{Target, Targets},
};

const STRESS: &str = "wallclock::stress_for_ten_minutes";
const LEAST_COVERAGE_PERCENT: u64 = 90;

/// On a busy host, any kernel misses the deadlines of these selftests in real time.
const IN_VIRTUAL_TIME: &str = "--icount posix_timers nanosleep nsleep-lat set-timer-lat \
    mqueue-lat raw_skew rtcpie futex:: sigtrap_threads remove_on_exec watermark_signal";
/// These have none, and spin for longer than virtual time can afford.
const IN_REAL_TIME: &str = "inconsistency-check threadtest";

pub(crate) fn run(attempt: &mut Attempt, targets: &Targets, host: &Host) -> Result<()> {
    let (sh, target) = (&attempt.checkout.sh, attempt.step.target);
    match attempt.step.kind {
        Kind::Lint => lint(attempt, targets),
        Kind::Rust => {
            attempt.rust_tests(&["--tests"], &[])?;
            attempt.command(
                "doctests",
                cmd!(sh, "cargo test --locked --workspace --doc"),
            )
        }
        Kind::Bindings => attempt.command("bindings", cmd!(sh, "scripts/bindings --check")),
        Kind::Wallprof => slow_tests(
            attempt,
            "guest",
            "--skip unpatched --skip ::host --skip real_programs --skip queueing",
        ),
        Kind::Programs => slow_tests(attempt, "guest", "real_programs queueing unpatched ::host"),
        Kind::Install => slow_tests(attempt, "boot", "install::"),
        Kind::Stock => slow_tests(attempt, "boot", "stock::"),
        Kind::Workbench => slow_tests(attempt, "boot", "workbench:: selftests::"),
        Kind::Drills => slow_tests(attempt, "boot", "drills::"),
        Kind::Suite if target.unpatched => unpatched(attempt),
        Kind::Suite => attempt.checks(&[]).map(drop),
        Kind::Tools => attempt.checks(&["perf::", "selftests::"]).map(drop),
        Kind::Locking => attempt.checks(&["timing::", "wallclock::"]).map(drop),
        Kind::Kselftests => kselftests(attempt),
        Kind::Coverage => coverage(attempt),
        Kind::Mutants => {
            let report = attempt.harness(&["mutants", "--target", &target.name])?;
            attempt.parts.extend(Part::all_in(&report));
            Ok(())
        }
        Kind::Stress => stress(attempt, host, &[]).map(drop),
        Kind::Races => match stress(attempt, host, &["--accept-report", races::REPORT])? {
            Some(report) => races::judge(attempt, &report),
            None => Ok(()),
        },
        Kind::Compile => series_check(attempt, target, &[]),
        Kind::Link => series_check(attempt, target, &["--link"]),
    }
}

fn slow_tests(attempt: &mut Attempt, program: &str, filters: &str) -> Result<()> {
    let filters = Vec::from_iter(filters.split(' ').chain(["--ignored"]));
    attempt.rust_tests(&["--test", program], &filters)
}

fn series_check(attempt: &mut Attempt, target: &Target, flags: &[&str]) -> Result<()> {
    let tarball = attempt.checkout.tarball(&target.name)?;
    let check = ["series", "check", "--source", &tarball.to_string_lossy()];
    let report = attempt.harness(&[&check, flags].concat())?;
    attempt.parts.extend(Part::all_in(&report));
    Ok(())
}

fn lint(attempt: &mut Attempt, targets: &Targets) -> Result<()> {
    let sh = &attempt.checkout.sh;
    attempt.command("rustfmt", cmd!(sh, "cargo fmt --all --check"))?;
    let clippy = cmd!(
        sh,
        "cargo clippy --locked --workspace --all-targets -- --deny warnings"
    );
    attempt.command("clippy", clippy)?;
    let rustdoc = cmd!(sh, "cargo doc --locked --workspace --no-deps --lib");
    attempt.command("rustdoc", rustdoc.env("RUSTDOCFLAGS", "--deny warnings"))?;
    let workloads = sh.read_dir("uapi-bindings/wallprof/tests/workloads/planted")?;
    let is_shell = |file: &PathBuf| file.extension().is_some_and(|end| end == "sh");
    let scripts = sh
        .read_dir("scripts")?
        .into_iter()
        .filter(|it| it.is_file());
    let scripts = scripts.chain(workloads.into_iter().filter(is_shell));
    let others = [".ci/run", "uapi-bindings/wallprof/demo/run"];
    let shellcheck = cmd!(sh, "shellcheck --external-sources {scripts...} {others...}");
    attempt.command("shellcheck", shellcheck)?;
    for target in targets.one_for_each_source() {
        series_check(attempt, target, &["--no-build"])?;
    }
    for step in steps::named(targets, "mutants")? {
        let apply = ["mutants", "--no-build", "--target", &step.target.name];
        let apply = attempt.checkout.harness().args(apply);
        attempt.command(&format!("{step} apply"), apply)?;
    }
    actionlint(attempt)
}

fn actionlint(attempt: &mut Attempt) -> Result<()> {
    let (sh, prefix) = (
        &attempt.checkout.sh,
        attempt.checkout.cache.join("actionlint"),
    );
    let fetched = prefix.join("bin/actionlint");
    let runs = |program: &_| sh.cmd(program).arg("--version").quiet().output().is_ok();
    let find = || {
        ["actionlint".as_ref(), fetched.as_path()]
            .into_iter()
            .find(|it| runs(*it))
    };
    if find().is_none() && runs("micromamba".as_ref()) {
        sh.remove_path(&prefix)?;
        cmd!(
            sh,
            "micromamba create --quiet --yes --prefix {prefix} -c conda-forge actionlint"
        )
        .run()?;
    }
    match find() {
        Some(program) => attempt.command("actionlint", sh.cmd(program))?,
        None => attempt.add("actionlint", Verdict::Skip("it is not installed".into())),
    }
    Ok(())
}

/// The harness requires the failures. Each group must also say what the kernel lacks.
fn unpatched(attempt: &mut Attempt) -> Result<()> {
    let checks = Part::all_in(&attempt.test(&[])?);
    for group in ["layout::", "timing::", "wallclock::"] {
        let says_so = |check: &Part| {
            check.name.starts_with(group)
                && matches!(&check.verdict, Verdict::Fail(why) if why.contains("kernel lacks"))
        };
        let complaint = "no check says what the kernel lacks";
        attempt.require(
            group,
            (!checks.iter().any(says_so)).then(|| complaint.into()),
        );
    }
    Ok(())
}

/// The kernel's own tests of what the series touches. Those that the series adds are left out.
fn kselftests(attempt: &mut Attempt) -> Result<()> {
    let compare =
        "compare --expect same --kselftest timers --kselftest futex --kselftest perf_events";
    let target = ["--target", &attempt.step.target.name];
    for tests in [IN_VIRTUAL_TIME, IN_REAL_TIME] {
        let words = compare.split(' ').chain(target).chain(tests.split(' '));
        let reports = attempt.harness(&Vec::from_iter(words))?;
        // The harness has compared them. A case that passes on neither kernel proves nothing.
        let after = Part::all_in(&reports["after"]).into_iter();
        for (name, verdict) in BTreeMap::from_iter(after.map(|it| (it.name, it.verdict))) {
            match verdict {
                Verdict::Pass => attempt.add(&name, Verdict::Pass),
                _ => attempt.add(&name, Verdict::ExpectedSkip),
            }
        }
    }
    Ok(())
}

fn coverage(attempt: &mut Attempt) -> Result<()> {
    let tracefile = attempt.artifacts.join("coverage.info");
    let report = attempt.checks(&["--coverage", &tracefile.to_string_lossy()])?;
    let [run, lines] = ["run", "lines"].map(|it| report["coverage"][it].as_u64().unwrap_or(0));
    let is_enough = lines > 0 && run * 100 >= lines * LEAST_COVERAGE_PERCENT;
    let complaint = format!("{run} of {lines} added lines ran, not {LEAST_COVERAGE_PERCENT}%");
    attempt.require("coverage", (!is_enough).then_some(complaint));
    Ok(())
}

/// CPUs that take turns, in the guest or on the host, meet in hardly any race.
fn stress(attempt: &mut Attempt, host: &Host, flags: &[&str]) -> Result<Option<Value>> {
    let why = match &host.parallel {
        _ if thread::available_parallelism().map_or(1, NonZero::get) < 2 => "the host has one CPU",
        Some(Ok(accel)) => {
            let args = [&[STRESS, "--accel", accel], flags].concat();
            return attempt.checks(&args).map(Some);
        }
        Some(Err(why)) => why,
        None => "the host was not set up for it",
    };
    attempt.add(STRESS, Verdict::Skip(why.into()));
    Ok(None)
}

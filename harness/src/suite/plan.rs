//! Groups checks into boots by what they need.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use perfclock_protocol::{CheckInfo, CommandSpec, Need};
use perfclock_qemu::Arch;

use super::{
    CheckResult, Options, Verdict,
    live::Shown,
    user_tests::{Start, Test},
};
use crate::{
    payload::{
        Files,
        kits::{self, Kit},
        kselftest::Gaps,
    },
    vm::{Launcher, Shape},
};

const DEFAULT_SECONDS: u32 = 30;

pub(super) struct Plan {
    pub boots: Vec<Boot>,
    /// The checks that cannot run here, by place.
    pub skipped: BTreeMap<usize, Vec<CheckResult>>,
}

pub(super) struct Boot {
    pub shape: Shape,
    pub files: Arc<Files>,
    pub runs: Vec<Run>,
}

pub(super) struct Run {
    /// Its place in the report.
    pub place: usize,
    pub name: String,
    pub seed: u64,
    pub deadline: Duration,
    /// Whether still running at the deadline is a pass.
    pub is_endless: bool,
    pub shown: Shown,
    pub action: Action,
    pub gaps: Option<Gaps>,
}

pub(super) enum Action {
    Check,
    Command(CommandSpec),
    /// The boot itself is the test.
    Boot,
}

/// One check's needs, taken together.
struct Demands {
    shape: Shape,
    files: Files,
    seconds: u32,
    own_boot: bool,
}

pub(super) fn plan(checks: &[CheckInfo], launcher: &Launcher, options: &Options) -> Result<Plan> {
    let mut kits = BTreeMap::new();
    let mut boots = BTreeMap::new();
    let mut skipped = BTreeMap::new();
    let mut places = 0..;
    for check in checks {
        let demands = demands(check, launcher, &mut kits)?;
        for (round, place) in (0..options.repeat.into()).zip(&mut places) {
            let seed = options.seed.wrapping_add(round);
            match &demands {
                Err(why) => {
                    let verdict = Verdict::Skip(why.clone());
                    skipped.insert(place, vec![CheckResult::new(&check.name, seed, verdict)]);
                }
                Ok(demands) => {
                    let key = (demands.own_boot.then_some(place), demands.shape.clone());
                    let boot = boots.entry(key).or_insert_with(|| Boot {
                        shape: demands.shape.clone(),
                        files: Files::new(launcher.kernel.arch).into(),
                        runs: Vec::new(),
                    });
                    Arc::make_mut(&mut boot.files).extend(&demands.files);
                    let deadline = launcher.deadline(demands.seconds);
                    boot.runs.push(Run {
                        place,
                        name: check.name.clone(),
                        seed,
                        deadline: launcher.chosen_deadline().unwrap_or(deadline),
                        is_endless: false,
                        shown: Shown::Nothing,
                        action: Action::Check,
                        gaps: None,
                    });
                }
            }
        }
    }
    let boots = boots.into_values().collect();
    Ok(Plan { boots, skipped })
}

/// Each run gets a guest of its own.
pub(super) fn plan_user_tests(tests: &[Test], launcher: &Launcher, options: &Options) -> Plan {
    let nothing = Arc::new(Files::new(launcher.kernel.arch));
    let rounds = |test| (0..options.repeat.into()).map(move |round| (test, round));
    let (mut boots, mut skipped) = (Vec::new(), BTreeMap::new());
    for (place, (test, round)) in tests.iter().flat_map(rounds).enumerate() {
        let seed = options.seed.wrapping_add(round);
        let (shape, files, action) = match &test.start {
            Start::Command(command, files, shape) => {
                (shape.clone(), files, Action::Command(command.clone()))
            }
            Start::Boot(shape) => (shape.clone(), &nothing, Action::Boot),
            Start::Never(why) => {
                skipped.insert(
                    place,
                    vec![CheckResult::new(
                        &test.name,
                        seed,
                        Verdict::Error(why.clone()),
                    )],
                );
                continue;
            }
        };
        let survive = options.survive.filter(|_| test.may_be_endless);
        let run = Run {
            place,
            name: test.name.clone(),
            seed,
            deadline: (survive.or(launcher.chosen_deadline()))
                .unwrap_or(launcher.deadline(test.seconds)),
            is_endless: survive.is_some(),
            shown: match (options.live, options.repeat) {
                (true, _) => Shown::Everything,
                (false, 1) => Shown::Cases,
                (false, _) => Shown::Nothing,
            },
            action,
            gaps: test.gaps.clone(),
        };
        boots.push(Boot {
            shape,
            files: Arc::clone(files),
            runs: vec![run],
        });
    }
    Plan { boots, skipped }
}

/// The inner error is the reason for a skip.
fn demands(
    check: &CheckInfo,
    launcher: &Launcher,
    kits: &mut BTreeMap<String, Kit>,
) -> Result<Result<Demands, String>> {
    let (arch, machine) = (launcher.kernel.arch, launcher.machine);
    let mut demands = Demands {
        shape: Shape::default(),
        files: Files::new(arch),
        seconds: DEFAULT_SECONDS,
        // Its seed alone must bring its run back.
        own_boot: machine.icount,
    };
    for need in &check.needs {
        match need {
            Need::X86_64 if arch != Arch::X86_64 => return Ok(Err("needs --arch x86_64".into())),
            Need::Arm64 if arch != Arch::Arm64 => return Ok(Err("needs --arch arm64".into())),
            Need::Smp if machine.icount => return Ok(Err("needs real time, not --icount".into())),
            Need::Smp if machine.cpus == Some(1) => {
                return Ok(Err("needs --cpus 2 or more".into()));
            }
            Need::FullSpeed if launcher.is_slow() => {
                return Ok(Err(
                    "needs a kernel without sanitizers, lockdep or coverage".into(),
                ));
            }
            Need::X86_64 | Need::Arm64 | Need::Smp | Need::FullSpeed | Need::OnlyWhenNamed => {}
            Need::Config(name) => match &launcher.options {
                Some(options) if options.contains(name) => {}
                Some(_) => {
                    return Ok(Err(format!(
                        "needs CONFIG_{name}, as in --profile distro,debug"
                    )));
                }
                None => {
                    return Ok(Err(format!(
                        "needs CONFIG_{name}, and --image has no .config"
                    )));
                }
            },
            Need::VirtualTime => demands.shape.virtual_time = true,
            Need::Memory(memory) => demands.shape.memory = *memory,
            Need::BootArg(word) => demands.shape.boot_args.push(word.clone()),
            Need::Timeout(seconds) => demands.seconds = *seconds,
            Need::OwnBoot => demands.own_boot = true,
            Need::Kit(name) => {
                if !kits.contains_key(name) {
                    kits.insert(name.clone(), kits::provide(name, launcher.kernel)?);
                }
                match &kits[name] {
                    Kit::Files(files) => demands.files.extend(files),
                    Kit::Missing(why) => return Ok(Err(why.clone())),
                }
            }
        }
    }
    Ok(Ok(demands))
}

//! The flags that several commands share, and the plain data that they become.

use std::{
    env,
    num::NonZero,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::{ArgMatches, Args, parser::ValueSource, value_parser};
use perfclock_qemu::Arch;

use super::{
    host_files::HostFileFlags,
    machine::MachineFlags,
    values::{Choice, one_of},
};
use crate::{
    kbuild::external,
    patches::version::is_kernel_tree,
    report::{Outputs, Rerun},
    suite,
    target::{Build, Fragment, Profile, Stop, Target},
    target_table::{Row, TargetTable},
    text::shell_line,
};

const MAX_REPEAT: i64 = 10_000;

#[rustfmt::skip]
const PROFILES: [Choice<Option<Profile>>; 6] = [
    ("plain", "Nothing", None),
    ("distro", "What distributions turn on: ORC, NUMA balancing, nohz_full, Yama, KASLR, KVM and more", Some(Profile::Distro)),
    ("debug", "Lockdep, KASAN, UBSAN, the hung-task detector, atomic-sleep and object debugging", Some(Profile::Debug)),
    ("kcsan", "The data-race detector", Some(Profile::Kcsan)),
    ("rt", "PREEMPT_RT", Some(Profile::Rt)),
    ("trace", "ftrace, kprobes and debugfs", Some(Profile::Trace)),
];

#[derive(clap::Args)]
pub(super) struct TargetFlags {
    #[command(flatten)]
    build: BuildFlags,

    #[command(flatten)]
    machine: MachineFlags,

    #[command(flatten)]
    host_files: HostFileFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kernel")]
pub(super) struct BuildFlags {
    /// Use the flags of [kernels.NAME] in perfclock.toml. `test` takes several, and prints a table
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    kernel: Vec<String>,

    /// Start from one of the supported `targets`; with `test`, also require the verdicts it expects
    #[arg(long, value_name = "NAME")]
    target: Option<String>,

    /// A tree to build as it stands, or a tarball or kernel.org release to patch and build
    /// [default: the target's]
    #[arg(long, value_name = "DIR|TARBALL|RELEASE")]
    source: Option<PathBuf>,

    /// Apply these instead of the project's series: a directory, a patch or an mbox
    #[arg(long, value_name = "PATH", conflicts_with = "unpatched")]
    patches: Option<PathBuf>,

    /// Leave the series out
    #[arg(long)]
    unpatched: bool,

    /// Add a config fragment; later ones win
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// Add a set of options to the minimal kernel; repeat it, or use commas, to combine them
    #[arg(long, value_parser = one_of(PROFILES), value_delimiter = ',', ignore_case = true)]
    profile: Vec<Option<Profile>>,

    /// Build with debug information, for files and lines in reports, and for source in gdb
    #[arg(long, conflicts_with = "image")]
    debug_info: bool,

    /// Build with Clang and lld
    #[arg(long)]
    llvm: bool,

    /// x86_64 or arm64 [default: the target's, or else the host's]
    #[arg(long)]
    arch: Option<Arch>,

    /// Boot this kernel instead of building one
    #[arg(long, value_name = "FILE", conflicts_with_all = ["source", "patches", "config"])]
    image: Option<PathBuf>,

    /// Build the out-of-tree module in this directory against the kernel; `modprobe` finds it
    #[arg(long, value_name = "DIR")]
    module: Vec<PathBuf>,

    /// Apply only the first so many patches
    #[arg(long, value_name = "N", conflicts_with_all = ["image", "unpatched"])]
    up_to_patch: Option<usize>,

    /// Build this commit of --source's git tree, without checking it out
    #[arg(long, value_name = "COMMIT", conflicts_with_all = ["image", "up_to_patch"])]
    at_commit: Option<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Checks")]
pub(super) struct SuiteFlags {
    /// Run the checks whose names contain any of these [default: the default suite]
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,

    #[command(flatten)]
    pub user_tests: UserTestFlags,

    #[command(flatten)]
    seed: SeedFlag,

    /// Run each test so many times, with consecutive seeds, and say which of them fail
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..=MAX_REPEAT))]
    repeat: u32,

    /// Pass an --exec command that is still running after so long, with no kernel report
    #[arg(long, value_name = "SECONDS", conflicts_with_all = ["timeout", "reboots"], value_parser = value_parser!(u32).range(1..))]
    survive: Option<u32>,

    /// Copy all that your commands print to standard error, as it comes
    #[arg(long)]
    live: bool,

    /// Run only this part of the tests, such as 2/4, for a CI service's parallel jobs
    #[arg(long, value_name = "I/N")]
    shard: Option<suite::Shard>,

    /// Tests to run at once [default: 2, or 1 on a host with one CPU]
    #[arg(long, short, value_name = "N")]
    jobs: Option<NonZero<usize>>,
}

#[derive(clap::Args)]
pub(super) struct SeedFlag {
    /// The guest's PERFCLOCK_SEED. With --icount it decides the whole run
    #[arg(long, value_name = "N", default_value_t = suite::DEFAULT_SEED)]
    pub seed: u64,
}

#[derive(clap::Args)]
pub(super) struct UserTestFlags {
    /// Run this shell command in place of our checks. Status 0 passes, 4 skips, and TAP is read
    #[arg(long, value_name = "CMD")]
    exec: Vec<String>,

    /// Build and run this directory of tools/testing/selftests in place of our checks, or one of
    /// its programs, as in 'net:udpgso.sh -v'
    #[arg(long, value_name = "COLLECTION[:COMMAND]")]
    pub kselftest: Vec<String>,

    /// Take the selftests from here [default: the kernel's source]
    #[arg(long, value_name = "DIR|TARBALL|RELEASE")]
    kselftest_source: Option<PathBuf>,

    /// Build and run the KUnit tests that match SUITE or SUITE.CASE in place of our checks
    #[arg(long, value_name = "GLOB")]
    kunit: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(super) struct ReportFlags {
    /// Write KTAP to FILE, or to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    ktap: Option<PathBuf>,

    /// Write JUnit XML to FILE, or to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    junit: Option<PathBuf>,

    /// Write JSON to FILE, or to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,

    /// Keep all three here, with the config, the versions, the accelerator and each boot's logs
    #[arg(long, value_name = "DIR")]
    artifacts: Option<PathBuf>,

    /// Say which of the lines that the patches add were run, and write an lcov tracefile to FILE
    #[arg(long, value_name = "FILE", conflicts_with_all = ["image", "llvm", "unpatched"])]
    coverage: Option<Option<PathBuf>>,
}

impl BuildFlags {
    fn row<'a>(&self, all: &'a TargetTable) -> Result<Option<&'a Row>> {
        self.target.as_ref().map(|name| all.row(name)).transpose()
    }

    /// The flags add to the row's lists, and replace its single values.
    pub(super) fn resolve(self) -> Result<Build> {
        if self.target.is_none() && self.source.is_none() && self.image.is_none() {
            refuse_inside_a_kernel_tree()?;
        }
        let mut base = self
            .row(&TargetTable::load()?)?
            .map_or(Build::plain(Arch::HOST), Row::build);
        ensure!(
            !(base.unpatched && self.patches.is_some()),
            "this target is unpatched; drop --patches, or choose another"
        );
        base.profiles.extend(self.profile.into_iter().flatten());
        base.profiles
            .extend(self.debug_info.then_some(Profile::DebugInfo));
        ensure!(
            !base
                .profiles
                .is_superset(&[Profile::Debug, Profile::Kcsan].into()),
            "the kernel cannot have both KASAN and KCSAN; drop the profile debug or kcsan"
        );
        for dir in &self.module {
            external::check(dir)
                .with_context(|| format!("cannot use the module in {}", dir.display()))?;
        }
        Ok(Build {
            llvm: self.llvm,
            source: self.source,
            patches: self.patches,
            unpatched: self.unpatched || base.unpatched,
            config: self.config,
            arch: self.arch.unwrap_or(base.arch),
            image: self.image,
            modules: self.module,
            stop: (self.up_to_patch.map(Stop::Patches)).or(self.at_commit.map(Stop::Commit)),
            ..base
        })
    }
}

/// A verdict on the default kernel would be taken there for one on the tree.
fn refuse_inside_a_kernel_tree() -> Result<()> {
    let here = env::current_dir().unwrap_or_default();
    // A Makefile and a Kconfig are also in most directories below the top, and in other projects.
    let is_top = |dir: &&Path| is_kernel_tree(dir) && dir.join("kernel/fork.c").is_file();
    let Some(top) = here.ancestors().find(is_top) else {
        return Ok(());
    };
    let source = shell_line([if top == here { Path::new(".") } else { top }]);
    bail!(
        "this is a kernel tree, and no flag says which kernel is meant; \
         give --source {source} for this one, or --target {} for the project's",
        TargetTable::load()?.default
    )
}

impl TargetFlags {
    pub(super) fn resolve(self) -> Result<Target> {
        let (all, no_row) = (TargetTable::load()?, Row::default());
        let row = self.build.row(&all)?.unwrap_or(&no_row);
        let row_name = self.build.target.clone();
        let mut build = self.build.resolve()?;
        if self.machine.numa > 1 && !build.profiles.contains(&Profile::Distro) {
            build.fragments.push(Fragment {
                origin: "--numa".into(),
                text: "CONFIG_NUMA=y".into(),
            });
        }
        let host_files = self.host_files.resolve(build.arch)?;
        let machine = self.machine.resolve(row, host_files)?;
        Ok(Target {
            row: row_name,
            build,
            machine,
        })
    }
}

impl SuiteFlags {
    pub(super) fn options(self, log_dir: Option<PathBuf>) -> suite::Options {
        suite::Options {
            filters: self.filters,
            user_tests: self.user_tests.into(),
            seed: self.seed.seed,
            fail_fast: false,
            survive: self
                .survive
                .map(|seconds| Duration::from_secs(seconds.into())),
            live: self.live,
            shard: self.shard.unwrap_or(suite::Shard::WHOLE),
            repeat: self.repeat,
            jobs: self.jobs,
            log_dir,
        }
    }
}

impl From<UserTestFlags> for suite::Wanted {
    fn from(
        UserTestFlags {
            exec,
            kselftest,
            kselftest_source,
            kunit,
        }: UserTestFlags,
    ) -> Self {
        Self {
            exec,
            kselftest,
            kselftest_source,
            kunit,
            may_come_later: false,
        }
    }
}

impl From<ReportFlags> for Outputs {
    fn from(flags: ReportFlags) -> Self {
        Self {
            ktap: flags.ktap,
            junit: flags.junit,
            json: flags.json,
            artifacts: flags.artifacts,
            coverage: flags.coverage.is_some(),
            tracefile: flags.coverage.flatten(),
        }
    }
}

/// Keeps the flags that chose the target and the user's tests, as they were typed for `test`.
pub(super) fn rerun(test: Option<&ArgMatches>, kernel: Option<&str>) -> Rerun {
    let mut flags = Vec::from_iter(kernel.map(|name| format!("--kernel={name}").into()));
    let kept = UserTestFlags::augment_args(TargetFlags::augment_args(clap::Command::new("")));
    let kept = kept.arg(clap::Arg::new("survive").long("survive"));
    let kept = kept
        .get_arguments()
        .filter(|flag| flag.get_id() != "kernel");
    for (flag, matches) in kept.filter_map(|flag| Some((flag, test?))) {
        let id = flag.get_id().as_str();
        let typed = matches.value_source(id) == Some(ValueSource::CommandLine);
        for value in matches.get_raw(id).filter(|_| typed).into_iter().flatten() {
            flags.extend(flag.get_long().map(|long| format!("--{long}").into()));
            flags.extend(flag.get_action().takes_values().then(|| value.into()));
        }
    }
    let program = env::args_os().next().unwrap_or_default();
    Rerun { program, flags }
}

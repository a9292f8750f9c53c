//! Arguments in, plain data out. Nothing below knows clap.

mod flags;
mod host_files;
mod machine;
mod manuals;
mod project;
mod series;
mod values;

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches};
use flags::{BuildFlags, ReportFlags, SeedFlag, SuiteFlags, TargetFlags, UserTestFlags};
use perfclock_qemu::Arch;
use project::{Invocation, test_each, with_the_project};
use values::{one_of, parse_size};

use crate::{
    commands::{
        self, Goal, bench, clean, doctor,
        each_step::{self, Steps},
        mutants, set_up, targets,
    },
    exit::{self, Exit},
    host::interrupt,
    progress,
    report::{Outputs, Rerun, comparison::Expectation},
    run_command,
    suite::Options,
    target::{Build, Profile, Target},
};

#[rustfmt::skip]
const EXPECTATIONS: [(&str, &str, Expectation); 2] = [
    ("fix", "Something fails before and passes after, and nothing fails after", Expectation::Fix),
    ("same", "No verdict changes", Expectation::Same),
];

/// Test any Linux kernel patch: build it, boot it in QEMU, and run your tests or perfclock's checks.
#[derive(clap::Parser)]
#[command(
    name = "perfclock-harness",
    version,
    after_help = "Exit status: 0 passed, 1 a check or the kernel failed, 2 usage or host trouble."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print no progress
    #[arg(long, short, global = true, help_heading = "General")]
    quiet: bool,

    /// For `git bisect run`: exit 125 if this kernel cannot be tested, and 255 if none can
    #[arg(long, global = true, help_heading = "General")]
    bisect: bool,

    /// For the scripts: first install what the command needs
    #[arg(long, hide = true)]
    set_up: bool,

    /// For scripts/test: write the results of `compare`, `mutants` or `series check` as JSON
    #[arg(long, hide = true)]
    keep_json: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Boot the kernel and run the checks
    Test {
        /// Name the checks that would run, and stop
        #[arg(long)]
        list: bool,
        /// Stop at the first failure
        #[arg(long)]
        fail_fast: bool,
        #[command(flatten)]
        steps: StepFlags,
        #[command(flatten)]
        suite: SuiteFlags,
        #[command(flatten)]
        target: TargetFlags,
        #[command(flatten)]
        reports: ReportFlags,
    },
    /// Run a command as root in the guest; its output and exit status are the harness's
    Run {
        /// The command and its arguments. Busybox is on the guest's PATH
        #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
        #[command(flatten)]
        flags: CommandFlags,
    },
    /// Open a shell in the guest
    Shell(CommandFlags),
    /// Open a second shell, or run a second command, in a guest that is running
    Attach {
        /// Which one, if there are several: its name in the list, or its harness's process id
        guest: Option<String>,
        /// The command and its arguments, after -- [default: a shell]
        #[arg(value_name = "CMD", last = true)]
        command: Vec<OsString>,
    },
    /// Put the verdicts of the unpatched and the patched kernel side by side
    Compare {
        /// Add what each check noted on the patched kernel
        #[arg(long)]
        notes: bool,
        /// Exit with 0 only if the verdicts differ, or agree, in this way
        #[arg(long, value_parser = one_of(EXPECTATIONS), ignore_case = true)]
        expect: Option<Expectation>,
        #[command(flatten)]
        suite: SuiteFlags,
        #[command(flatten)]
        pair: PairFlags,
    },
    /// Count the instructions that the series costs, beside its peers
    Bench {
        /// The tables to print [default: all]
        #[arg(value_name = "TABLE", ignore_case = true)]
        #[arg(value_parser = one_of(bench::tables::ALL.map(|t| (t.name, t.about, t.name))))]
        tables: Vec<&'static str>,
        #[command(flatten)]
        pair: PairFlags,
    },
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write the man pages, one for each command
    Man {
        /// Such as ~/.local/share/man/man1
        dir: PathBuf,
    },
    /// Build the kernel and print the path of its image
    Build {
        /// Install the user-space headers instead, and print their directory
        #[arg(long, conflicts_with = "image")]
        headers: bool,
        /// Only fetch the source, and print the path of its tarball
        #[arg(long, conflicts_with_all = ["image", "headers"])]
        tarball: bool,
        #[command(flatten)]
        build: BuildFlags,
    },
    /// Put deliberate bugs in the kernel, and require that the checks catch each
    Mutants {
        /// Try the mutants whose names contain any of these [default: all]
        #[arg(value_name = "FILTER")]
        filters: Vec<String>,
        /// Take the mutants from here instead of kernel-patches/mutants
        #[arg(long, value_name = "DIR")]
        from: Option<PathBuf>,
        /// Only check that each mutant applies
        #[arg(long)]
        no_build: bool,
        #[command(flatten)]
        user_tests: UserTestFlags,
        #[command(flatten)]
        target: TargetFlags,
    },
    /// Move the series to and from a git branch, or check that it is ready to send
    Series(series::Args),
    /// List the kernels that the project supports, for --target
    Targets,
    /// For the scripts: install these groups of host-tools.txt, and describe the host
    #[command(hide = true)]
    SetUp { groups: Vec<String> },
    /// Check the host's tools, accelerator, disk and cache
    Doctor {
        /// Require what this architecture needs
        #[arg(long, default_value_t = Arch::HOST)]
        arch: Arch,
    },
    /// Shrink the cache
    Clean {
        /// Remove what was used longest ago until the cache fits, such as 500M or 4G
        #[arg(long, value_name = "SIZE", default_value = "8G", value_parser = parse_size)]
        max_size: u64,
        /// Remove everything that is not in use
        #[arg(long, conflicts_with = "max_size")]
        all: bool,
    },
}

#[derive(clap::Args)]
#[group(multiple = false, conflicts_with_all = ["list", "image", "up_to_patch", "at_commit", "ktap", "junit", "json", "artifacts", "coverage"])]
struct StepFlags {
    /// Build, boot and test after each patch, and name the first that fails
    #[arg(long)]
    each_patch: bool,
    /// The same for these commits of --source's git tree, such as origin/master..
    #[arg(long, value_name = "RANGE")]
    each_commit: Option<String>,
}

#[derive(clap::Args)]
struct CommandFlags {
    /// Afterwards, copy this file or directory from the guest into the current directory
    #[arg(long, value_name = "PATH")]
    fetch: Vec<PathBuf>,
    #[command(flatten)]
    seed: SeedFlag,
    #[command(flatten)]
    target: TargetFlags,
}

#[derive(clap::Args)]
struct PairFlags {
    #[command(flatten)]
    target: TargetFlags,
    /// With --image: the ready kernel to compare it with
    #[arg(long, value_name = "FILE", help_heading = "Kernel")]
    unpatched_image: Option<PathBuf>,
}

pub(crate) fn run() -> ExitCode {
    let matches = match Cli::command().try_get_matches() {
        Ok(matches) => matches,
        Err(error) if !error.use_stderr() => error.exit(),
        Err(error) => {
            let _ = error.print();
            return Exit::TROUBLE.code(env::args_os().any(|word| word == "--bisect"));
        }
    };
    let cli = parse(&matches);
    progress::set_quiet(cli.quiet);
    let result = interrupt::install().and_then(|()| {
        let mut all = with_the_project(&matches)?;
        if all.len() > 1 {
            return test_each(all);
        }
        let Invocation { matches, rerun, .. } = all.remove(0);
        prepare(&matches)?.run(rerun, cli.keep_json.as_deref())
    });
    exit::finish(result, cli.bisect)
}

fn parse(matches: &ArgMatches) -> Cli {
    Cli::from_arg_matches(matches).unwrap_or_else(|error| error.exit())
}

/// First installs what the command needs, if asked to.
fn prepare(matches: &ArgMatches) -> Result<Command> {
    let (cli, (_, own)) = (
        parse(matches),
        matches.subcommand().expect("a command is required"),
    );
    // Arguments that are wrong need nothing, and the command will say what is wrong.
    if cli.set_up {
        set_up::install(&parse(matches).command.needs(own).unwrap_or_default())?;
    }
    Ok(cli.command)
}

impl Command {
    fn needs(self, matches: &ArgMatches) -> Result<Vec<String>> {
        let words = |words: &str| words.split(' ').map(String::from).collect();
        match self {
            Self::Test {
                target,
                suite: SuiteFlags { user_tests, .. },
                ..
            }
            | Self::Mutants {
                target, user_tests, ..
            }
            | Self::Compare {
                pair: PairFlags { target, .. },
                suite: SuiteFlags { user_tests, .. },
                ..
            } => {
                let mut groups = set_up::to_boot(&target.resolve()?.build)?;
                if !user_tests.kselftest.is_empty() {
                    groups.extend(words("headers download"));
                }
                Ok(groups)
            }
            Self::Run {
                flags: CommandFlags { target, .. },
                ..
            }
            | Self::Shell(CommandFlags { target, .. })
            | Self::Bench {
                pair: PairFlags { target, .. },
                ..
            } => set_up::to_boot(&target.resolve()?.build),
            Self::Build { headers, build, .. } => {
                let mut groups = set_up::to_build(&build.resolve()?)?;
                groups.extend(headers.then(|| "headers".into()));
                Ok(groups)
            }
            Self::Series(_) => Ok(words(match matches.subcommand_name() {
                Some("check") => "base download series-check cross-arm64 cross-x86_64",
                Some("port") => "base download",
                _ => "base",
            })),
            Self::Attach { .. }
            | Self::Completions { .. }
            | Self::Man { .. }
            | Self::Targets
            | Self::SetUp { .. }
            | Self::Doctor { .. }
            | Self::Clean { .. } => Ok(Vec::new()),
        }
    }

    fn run(self, rerun: Rerun, json: Option<&Path>) -> Result<Exit> {
        match self {
            Self::Test {
                list,
                suite,
                target,
                ..
            } if list => commands::list(&target.resolve()?, &suite.options(None)),
            Self::Test {
                fail_fast,
                suite,
                target,
                reports,
                steps,
                ..
            } => {
                let outputs = Outputs::from(reports);
                let options = Options {
                    fail_fast,
                    ..suite.options(outputs.artifacts.clone())
                };
                let target = target.resolve().map(|mut target| {
                    (target.build.profiles).extend(outputs.coverage.then_some(Profile::Coverage));
                    target
                });
                match (steps.each_commit.map(Steps::Commits))
                    .or(steps.each_patch.then_some(Steps::Patches))
                {
                    Some(steps) => each_step::run(&steps, target?, options, &rerun),
                    None => Ok(commands::test(target, &options, &outputs, rerun)?.0),
                }
            }
            Self::Run { command, flags } => flags.execute(&command, false),
            Self::Shell(flags) => flags.execute(&["sh".into()], true),
            Self::Compare {
                notes,
                expect,
                suite,
                pair,
            } => {
                let (target, baseline) = pair.resolve()?;
                commands::compare(
                    &target,
                    &baseline,
                    &suite.options(None),
                    notes,
                    expect,
                    json,
                )
            }
            Self::Bench { tables, pair } => {
                let (target, baseline) = pair.resolve()?;
                bench::run(&target, &baseline, &tables)
            }
            Self::Attach { guest, command } => run_command::attach::run(guest.as_deref(), &command),
            Self::Completions { shell } => manuals::completions(shell),
            Self::Man { dir } => manuals::man_pages(&dir),
            Self::Build {
                headers,
                tarball,
                build,
            } => {
                let goal = match (headers, tarball) {
                    (true, _) => Goal::Headers,
                    (_, true) => Goal::Tarball,
                    _ => Goal::Image,
                };
                commands::build(&build.resolve()?, goal)
            }
            Self::Mutants {
                filters,
                from,
                no_build,
                user_tests,
                target,
            } => mutants::run(
                &target.resolve()?,
                from,
                &filters,
                no_build,
                user_tests.into(),
                json,
            ),
            Self::Series(args) => series::run(&args, json),
            Self::Targets => targets::run(),
            Self::SetUp { groups } => set_up::run(&groups),
            Self::Doctor { arch } => doctor::run(arch),
            Self::Clean { max_size, all } => clean::run((!all).then_some(max_size)),
        }
    }
}

impl CommandFlags {
    fn execute(self, argv: &[OsString], interactive: bool) -> Result<Exit> {
        run_command::execute(
            &self.target.resolve()?,
            argv,
            interactive,
            &self.fetch,
            self.seed.seed,
        )
    }
}

impl PairFlags {
    fn resolve(self) -> Result<(Target, Build)> {
        let target = self.target.resolve()?;
        let baseline = target.build.baseline(self.unpatched_image)?;
        Ok((target, baseline))
    }
}

//! Where things are, and the commands that all steps share.

use std::{
    collections::BTreeMap,
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde::Deserialize;
use xshell::{Cmd, Shell, cmd};

pub(crate) fn root() -> &'static Path {
    let this_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    this_crate.ancestors().nth(2).unwrap_or(this_crate)
}

/// What `perfclock-harness set-up` says.
#[derive(Deserialize)]
pub(crate) struct Host {
    /// By group, text that changes when one of its tools does.
    pub tools: BTreeMap<String, String>,
    /// The `--accel` under which the guest's CPUs run in parallel, or why there is none.
    pub parallel: Option<Result<String, String>>,
    pub kvm: bool,
}

pub(crate) struct Checkout {
    pub sh: Shell,
    pub target_dir: PathBuf,
    pub harness: PathBuf,
    /// What outlives the checkout: the memory of passes, and a linter.
    pub cache: PathBuf,
}

impl Checkout {
    pub(crate) fn open() -> Result<Self> {
        let program = env::current_exe()?;
        let target_dir = program.ancestors().nth(2).context("no target directory")?;
        let harness = program.with_file_name("perfclock-harness");
        let cache = (env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()))
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("there is no home directory; set XDG_CACHE_HOME")?;
        let sh = Shell::new()?;
        sh.change_dir(root());
        sh.set_var("CARGO_TARGET_DIR", target_dir);
        sh.set_var("PERFCLOCK_HARNESS", &harness);
        Ok(Self {
            sh,
            target_dir: target_dir.into(),
            harness,
            cache: cache.join("perfclock-tools"),
        })
    }

    /// The same build as `cargo test` makes, so that nothing compiles twice.
    pub(crate) fn build(&self) -> Result<()> {
        let build = cmd!(
            self.sh,
            "cargo build --quiet --locked --workspace --bins --tests"
        );
        Ok(build.quiet().run()?)
    }

    pub(crate) fn harness(&self) -> Cmd<'_> {
        self.sh.cmd(&self.harness).quiet()
    }

    /// Installs what the host lacks of these groups of `harness/host-tools.txt`.
    pub(crate) fn set_up(&self, groups: &[String]) -> Result<Host> {
        let said = self.harness().arg("set-up").args(groups).read()?;
        Ok(serde_json::from_str(&said)?)
    }

    /// Fetches it if need be.
    pub(crate) fn tarball(&self, target: &str) -> Result<PathBuf> {
        let fetch = self
            .harness()
            .args(["build", "--tarball", "--target", target]);
        Ok(fetch.read()?.into())
    }

    /// The directory for a step's reports and logs, with nothing left of an earlier run.
    pub(crate) fn fresh_artifacts(&self, step: &str) -> io::Result<PathBuf> {
        let dir = self.target_dir.join("artifacts").join(step);
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fs::create_dir_all(&dir).map(|()| dir)
    }
}

/// `cmd` with no input. It gets SIGTERM when the thread that starts it ends, in whatever way.
pub(crate) fn tethered(cmd: Cmd) -> Command {
    let (plain, mut command) = (Command::from(cmd), Command::new("setpriv"));
    command
        .args(["--pdeathsig", "TERM"])
        .arg(plain.get_program());
    command.args(plain.get_args()).current_dir(root());
    command.envs(
        plain
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command.stdin(Stdio::null());
    command
}

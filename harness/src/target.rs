//! What to build and boot, as plain data.

use std::{collections::BTreeSet, ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};
use perfclock_qemu::Arch;
use regex_lite::Regex;

#[derive(Clone)]
pub(crate) struct Target {
    pub build: Build,
    pub machine: Machine,
    /// The row of `targets.toml` that this started from.
    pub row: Option<String>,
}

/// Which kernel is wanted.
#[derive(Clone, Debug)]
pub(crate) struct Build {
    pub source: Option<PathBuf>,
    /// Without a `source`: the name of one in `targets.toml`, if not the default.
    pub packaged: Option<String>,
    /// In place of the project's series.
    pub patches: Option<PathBuf>,
    pub unpatched: bool,
    /// Where to stop, if not at the end of the patches and with the source as it stands.
    pub stop: Option<Stop>,
    pub config: Vec<PathBuf>,
    pub profiles: BTreeSet<Profile>,
    /// What the tests or the machine ask of the config.
    pub fragments: Vec<Fragment>,
    pub llvm: bool,
    pub arch: Arch,
    /// A ready kernel, in place of all the above.
    pub image: Option<PathBuf>,
    /// The directories of out-of-tree modules.
    pub modules: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub(crate) enum Stop {
    /// After so many patches.
    Patches(usize),
    /// At this commit of the source's git history.
    Commit(String),
}

/// Config options that are wanted where the kernel has them.
#[derive(Clone, Debug)]
pub(crate) struct Fragment {
    pub origin: String,
    pub text: String,
}

/// A set of config options. Where two disagree, the one that is listed later wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Profile {
    Distro,
    Debug,
    Kcsan,
    Rt,
    Trace,
    DebugInfo,
    Coverage,
}

/// How to boot the kernel. Each field is the flag of that name.
#[derive(Clone, Debug)]
pub(crate) struct Machine {
    pub cpus: Option<u32>,
    pub memory: Option<u32>,
    pub icount: bool,
    pub cold_boot: bool,
    pub accel: AccelChoice,
    pub timeout: Option<u32>,
    pub append: Vec<String>,
    pub qemu: Option<PathBuf>,
    pub gdb: bool,
    pub console: bool,
    pub print_qemu: bool,
    pub report_rules: ReportRules,
    pub numa: u32,
    pub disk: Vec<Disk>,
    pub reboots: u32,
    pub forward: Vec<Forward>,
    pub network: bool,
    pub qemu_arg: Vec<OsString>,
    pub host_files: HostFiles,
}

#[derive(Clone, Debug)]
pub(crate) enum Disk {
    /// An empty one of so many bytes, for each guest.
    Scratch(u64),
    Kept(PathBuf),
}

/// A TCP port on the host's loopback, and the one on the guest's that it leads to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Forward {
    pub host: u16,
    pub guest: u16,
}

impl Machine {
    pub(crate) fn keeps_a_disk(&self) -> bool {
        self.disk.iter().any(|disk| matches!(disk, Disk::Kept(_)))
    }

    /// Whether it has something that two guests cannot have at once.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.keeps_a_disk() || !self.forward.is_empty()
    }
}

/// What the user says of the kernel's log.
#[derive(Clone, Debug)]
pub(crate) struct ReportRules {
    /// Further lines that begin a report.
    pub patterns: Vec<Regex>,
    /// The reports that fail nothing.
    pub accepted: Vec<Regex>,
}

/// What the guest gets of the host's. Each field is the flag of that name.
#[derive(Clone, Debug)]
pub(crate) struct HostFiles {
    pub add: Vec<PathBuf>,
    pub share: Vec<PathBuf>,
    pub host_root: bool,
    pub env: Vec<(OsString, OsString)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AccelChoice {
    Auto,
    Kvm,
    Tcg,
    Mttcg,
}

impl Build {
    /// The default source with the project's series.
    pub(crate) fn plain(arch: Arch) -> Self {
        Self {
            source: None,
            packaged: None,
            patches: None,
            unpatched: false,
            config: Vec::new(),
            profiles: BTreeSet::new(),
            fragments: Vec::new(),
            llvm: false,
            arch,
            image: None,
            stop: None,
            modules: Vec::new(),
        }
    }

    /// Whether a tarball is to get the project's own series.
    pub(crate) fn has_our_series(&self) -> bool {
        self.patches.is_none() && !self.unpatched
    }

    pub(crate) fn profile_names(&self) -> impl Iterator<Item = String> {
        self.profiles
            .iter()
            .map(|p| format!("{p:?}").to_lowercase())
    }

    /// The same without the series. Beside a ready kernel, that must be a ready `image` too.
    pub(crate) fn baseline(&self, image: Option<PathBuf>) -> Result<Self> {
        ensure!(
            !self.unpatched,
            "this command runs both kernels; drop --unpatched"
        );
        ensure!(
            self.image.is_some() == image.is_some(),
            "give both --image and --unpatched-image, or neither"
        );
        // Below other patches than ours, a directory is as it stands, with the series or not.
        let as_it_stands =
            self.patches.is_some() && self.source.as_ref().is_some_and(|source| source.is_dir());
        Ok(Self {
            unpatched: !as_it_stands,
            patches: None,
            image,
            ..self.clone()
        })
    }
}

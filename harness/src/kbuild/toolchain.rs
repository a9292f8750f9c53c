//! The compiler for an architecture, and a `make` that the user's environment cannot sway.

use std::{env, num::NonZero, process::Command, thread};

use anyhow::Result;
use perfclock_qemu::Arch;

use crate::host::{job, key::Key};

/// Variables that Kbuild or make would obey although no cache key records them.
const SCRUBBED: [&str; 24] = [
    "ARCH",
    "C",
    "CFLAGS",
    "CROSS_COMPILE",
    "GNUMAKEFLAGS",
    "HOSTCFLAGS",
    "HOSTLDFLAGS",
    "KAFLAGS",
    "KCFLAGS",
    "KCPPFLAGS",
    "LDFLAGS",
    "LLVM",
    "LLVM_IAS",
    "M",
    "MAKEFILES",
    "MAKEFLAGS",
    "MAKELEVEL",
    "MFLAGS",
    "O",
    "OUTPUT",
    "V",
    "W",
    "objtree",
    "srctree",
];

#[derive(Clone)]
pub(crate) struct Toolchain {
    pub arch: Arch,
    /// The value of `ARCH=`.
    target: &'static str,
    prefix: String,
    llvm: bool,
    /// The first line of what the compiler says to `--version`.
    pub compiler: String,
    pub key: String,
}

impl Toolchain {
    /// What comes before `gcc`. `CROSS_COMPILE` counts only for a foreign architecture, because
    /// people leave it exported.
    pub(crate) fn prefix(arch: Arch) -> String {
        if arch == Arch::HOST {
            return String::new();
        }
        let chosen = env::var("CROSS_COMPILE").ok().filter(|p| !p.is_empty());
        chosen.unwrap_or_else(|| format!("{}-linux-gnu-", arch.gnu_name()))
    }

    pub(crate) fn find(arch: Arch, llvm: bool) -> Result<Self> {
        let prefix = Self::prefix(arch);
        let tools = match llvm {
            true => {
                job::require(["clang", "ld.lld", "llvm-ar"])?;
                ["clang", "ld.lld"].map(String::from)
            }
            false => ["gcc", "ld"].map(|tool| format!("{prefix}{tool}")),
        };
        let [compiler, linker] = tools.map(|tool| job::output(Command::new(tool).arg("--version")));
        let (compiler, linker) = (compiler?, linker?);
        Ok(Self {
            compiler: compiler.lines().next().unwrap_or_default().to_owned(),
            key: Key::of(arch.name()).with(compiler).with(linker).finish(),
            llvm,
            arch,
            target: arch.name(),
            prefix,
        })
    }

    /// Turns an x86-64 toolchain to 32-bit kernels.
    pub(crate) fn target_i386(&mut self) {
        self.target = "i386";
        self.key = Key::of(&self.key).with(self.target).finish();
    }

    /// The architecture's directory under `arch/`.
    pub(crate) fn source_arch(&self) -> &'static str {
        match self.arch {
            Arch::X86_64 => "x86",
            Arch::Arm64 => "arm64",
        }
    }

    pub(crate) fn tool(&self, name: &str) -> Command {
        Command::new(format!("{}{name}", self.prefix))
    }

    pub(super) fn objcopy(&self) -> Command {
        match self.llvm {
            true => Command::new("llvm-objcopy"),
            false => self.tool("objcopy"),
        }
    }

    pub(super) fn make(&self) -> Command {
        let mut make = Command::new("make");
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if SCRUBBED.contains(&&*text)
                || text.starts_with("KBUILD_")
                || text.starts_with("KCONFIG_")
            {
                make.env_remove(&name);
            }
        }
        let jobs = thread::available_parallelism().map_or(1, NonZero::get);
        make.arg(format!("-j{jobs}"))
            .arg("--no-print-directory")
            .arg(format!("ARCH={}", self.target))
            .arg(format!("CROSS_COMPILE={}", self.prefix))
            .args(self.llvm.then_some("LLVM=1"))
            .env("KBUILD_BUILD_USER", "perfclock")
            .env("KBUILD_BUILD_HOST", "perfclock")
            .env("LOCALVERSION", "");
        make
    }
}

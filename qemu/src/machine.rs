//! The files under `machines/`.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Accel, Arch};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Machine {
    pub program: String,
    /// The Debian package that has the program.
    pub package: String,
    pub machine: String,
    pub serial_device: String,
    /// Ends the name of a virtio device on this machine's bus.
    pub virtio_suffix: String,
    #[serde(default)]
    pub arguments: Vec<String>,
    pub boot_args: Vec<String>,
    /// Added to the CPU under icount, if it takes that for the kernel to get QEMU's random numbers.
    #[serde(default)]
    pub seeded_cpu: String,
    tcg: Variant,
    kvm: Variant,
    pub registers: Registers,
}

/// What depends on the accelerator.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Variant {
    pub cpu: String,
    #[serde(default)]
    pub boot_args: Vec<String>,
    /// For a kernel that is known to have the option.
    #[serde(default)]
    pub boot_args_with: BTreeMap<String, String>,
    pub tsc_khz_arg: Option<String>,
}

/// Their names in the monitor's `info registers`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Registers {
    pub pc: String,
    pub sp: String,
    pub fp: String,
}

impl Machine {
    pub(crate) fn of(arch: Arch) -> Self {
        let text = match arch {
            Arch::X86_64 => include_str!("../machines/x86_64.toml"),
            Arch::Arm64 => include_str!("../machines/arm64.toml"),
        };
        toml::from_str(text).expect("the built-in machines are valid")
    }

    pub(crate) fn variant(&self, accel: Accel) -> &Variant {
        match accel {
            Accel::Kvm => &self.kvm,
            Accel::Tcg | Accel::Mttcg | Accel::Icount => &self.tcg,
        }
    }
}

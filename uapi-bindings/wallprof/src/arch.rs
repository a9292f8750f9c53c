//! The registers that are sampled on each architecture, and what they say.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Arch {
    X86_64,
    Aarch64,
}

/// A register's number in DWARF.
pub(crate) type Register = u16;

/// A thread's general registers, as far as they are known.
#[derive(Clone, Debug)]
pub(crate) struct Registers {
    values: [u64; Self::COUNT as usize],
    known: u64,
}

/// The system call that a thread is in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Syscall {
    /// x86-64's registers do not have it, so it is missing unless the sample has the number.
    pub(crate) name: Option<&'static str>,
    pub(crate) args: [u64; 4],
    /// The words before and after the one that the first argument points at, if that is on the stack.
    pub(crate) neighbours: Option<[u64; 2]>,
}

impl Registers {
    const COUNT: Register = 33;
    /// Holds a system call's result on both architectures.
    pub(crate) const RESULT: Register = 0;
    pub(crate) const UNKNOWN: Self = Self {
        values: [0; Self::COUNT as usize],
        known: 0,
    };

    pub(crate) fn get(&self, register: Register) -> Option<u64> {
        let value = *self.values.get(usize::from(register))?;
        (self.known >> register & 1 == 1).then_some(value)
    }

    pub(crate) fn set(&mut self, register: Register, value: Option<u64>) {
        self.values[usize::from(register)] = value.unwrap_or(0);
        self.known = self.known & !(1 << register) | u64::from(value.is_some()) << register;
    }
}

impl Arch {
    pub(crate) const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Aarch64
    } else {
        Self::X86_64
    };

    pub(crate) const fn ip(self) -> Register {
        match self {
            Self::X86_64 => 16,
            Self::Aarch64 => 32,
        }
    }

    pub(crate) const fn sp(self) -> Register {
        match self {
            Self::X86_64 => 7,
            Self::Aarch64 => 31,
        }
    }

    pub(crate) const fn fp(self) -> Register {
        match self {
            Self::X86_64 => 6,
            Self::Aarch64 => 29,
        }
    }

    /// The stack pointer's number in `asm/perf_regs.h`.
    pub(crate) const fn perf_sp(self) -> u32 {
        match self {
            Self::X86_64 => 7,
            Self::Aarch64 => 31,
        }
    }

    pub(crate) const fn perf_ip(self) -> u32 {
        self.perf_sp() + 1
    }

    /// The registers of a thread in a system call, by their numbers in `asm/perf_regs.h`.
    pub(crate) fn in_syscall(
        self,
        number: u64,
        arguments: &[u64],
    ) -> impl Iterator<Item = (u32, u64)> {
        let (mark, places) = match self {
            Self::X86_64 => ((0, (-libc::ENOSYS) as u64), [5, 4, 3, 18, 16, 17]),
            Self::Aarch64 => ((8, number), [0, 1, 2, 3, 4, 5]),
        };
        places
            .into_iter()
            .zip(arguments.iter().copied())
            .chain([mark])
    }

    /// Pointer authentication keeps its signature above arm64's 48-bit addresses.
    pub(crate) fn code_address(self, pointer: u64) -> u64 {
        match self {
            Self::X86_64 => pointer,
            Self::Aarch64 => pointer & ((1 << 48) - 1),
        }
    }

    pub(crate) fn registers(self, sampled: perfclock::record::Registers) -> Registers {
        /// Their numbers in `asm/perf_regs.h`, of which no sample has 12 to 15.
        const X86_64: [u32; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
        let mut registers = Registers::UNKNOWN;
        // Finding a register by its number is slow, and nearly all samples have all twenty.
        if self == Self::X86_64
            && sampled.values.len() == 20
            && sampled.get(23) == sampled.values.get(19)
        {
            for (value, number) in registers.values.iter_mut().zip(X86_64) {
                let place = if number < 16 { number } else { number - 4 };
                *value = sampled.values.get(place as usize).unwrap_or(0);
            }
            registers.known = (1 << X86_64.len()) - 1;
            return registers;
        }
        for register in 0..=self.ip() {
            let number = match self {
                Self::X86_64 => X86_64[usize::from(register)],
                Self::Aarch64 => register.into(),
            };
            registers.set(register, sampled.get(number));
        }
        registers
    }

    pub(crate) fn syscall_name(self, number: u64) -> Option<&'static str> {
        let number = usize::try_from(number).ok()?;
        Some(match self {
            Self::X86_64 => syscalls::x86_64::Sysno::new(number)?.name(),
            Self::Aarch64 => syscalls::aarch64::Sysno::new(number)?.name(),
        })
    }

    /// Meaningful only for a thread that is in the kernel. `stack` starts at the stack pointer.
    pub(crate) fn syscall(
        self,
        number: Option<u32>,
        registers: &Registers,
        stack: &[u8],
    ) -> Option<Syscall> {
        let numbers = match self {
            Self::X86_64 => [5, 4, 1, 10, Registers::RESULT, self.sp()],
            Self::Aarch64 => [0, 1, 2, 3, 8, self.sp()],
        };
        let [a, b, c, d, mark, sp] = numbers.map(|register| registers.get(register));
        let (args, sp) = ([a?, b?, c?, d?], sp?);
        let number = match (self, number) {
            (_, Some(number)) => Some(number.into()),
            (Self::Aarch64, None) => mark,
            // ax holds -ENOSYS for as long as a system call lasts, and a restart code while a
            // signal interrupts it.
            (Self::X86_64, None) if matches!(mark? as i64, -38 | -516..=-512) => None,
            (Self::X86_64, None) => return None,
        };
        let word = |offset: i64| {
            let at = args[0].checked_sub(sp)?.checked_add_signed(offset)?;
            Some(u64::from_le_bytes(
                *stack.get(at as usize..)?.first_chunk()?,
            ))
        };
        let name = number.and_then(|number| self.syscall_name(number));
        Some(Syscall {
            name: name.filter(|&name| name != "restart_syscall"),
            args,
            neighbours: word(-8).zip(word(8)).map(Into::into),
        })
    }
}

/// The system call of this name, which x86-64 has more of than arm64.
pub(crate) fn syscall_named(name: &str) -> Option<&'static str> {
    static NAMES: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
        let all = syscalls::x86_64::Sysno::iter();
        all.map(|call| call.name()).collect()
    });
    NAMES.get(name).copied()
}

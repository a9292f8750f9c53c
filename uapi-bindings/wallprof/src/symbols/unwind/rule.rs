//! How to get from one frame's registers to its caller's.

use gimli::{EvaluationResult, Location};

use crate::arch::{Arch, Register, Registers};
use crate::symbols::elf::{Bytes, reader};

#[derive(Clone, Debug)]
pub(in crate::symbols) enum Rule {
    /// A thread's first function.
    Outermost,
    Step(Step),
    /// Unless `sure`, the function may keep no frame pointer, and following it then skips frames.
    FramePointer {
        sure: bool,
    },
    /// Just after the system call in `clone`, where the new thread has no caller. Holds the
    /// parent's rule.
    Clone(Box<Rule>),
    /// Where a Go thread left its goroutine's stack for its own. Some functions do that
    /// only if need be, and their frame pointer then leads off the sampled stack.
    GoSystemStack {
        unless_framed: bool,
    },
    /// `python -X perf`'s stub on x86-64, which has a frame pointer only in some releases.
    PythonTrampoline,
}

#[derive(Clone, Debug)]
pub(in crate::symbols) struct Step {
    /// The canonical frame address: the caller's stack pointer.
    pub(in crate::symbols) cfa: Value,
    pub(in crate::symbols) ip: Value,
    /// Other registers keep their values.
    pub(in crate::symbols) saved: Box<[(Register, Value)]>,
    /// The caller made no call: it was stopped before the instruction at `ip`.
    pub(in crate::symbols) interrupted: bool,
    pub(in crate::symbols) is_signal_return: bool,
}

/// Each `At` is the word in memory at the address that its sibling gives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::symbols) enum Value {
    Unknown,
    Register(Register, i64),
    At(Register, i64),
    /// The word at a register and an offset, plus a second offset.
    AtPlus(Register, i32, i32),
    Cfa(i64),
    AtCfa(i64),
    Expression(Bytes),
    AtExpression(Bytes),
}

/// What a value depends on and the sample does not have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Missing {
    Memory(u64),
    Other,
}

/// The sampled bytes, from the stack pointer upward.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    pub(super) start: u64,
    pub(super) bytes: &'a [u8],
    /// Stands for any word below `start`.
    pub(super) red_zone: Option<u64>,
}

impl Stack<'_> {
    pub(super) fn end(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    #[inline]
    pub(super) fn read(&self, address: u64) -> Result<u64, Missing> {
        let word = match address.checked_sub(self.start) {
            Some(at) => self
                .bytes
                .get(at as usize..)
                .and_then(<[u8]>::first_chunk)
                .copied()
                .map(u64::from_le_bytes),
            None => self.red_zone,
        };
        word.ok_or(Missing::Memory(address))
    }
}

impl Rule {
    /// For a function that has not touched the stack.
    pub(in crate::symbols) fn leaf(arch: Arch) -> Self {
        let (size, ip) = match arch {
            Arch::X86_64 => (8, Value::AtCfa(-8)),
            Arch::Aarch64 => (0, Value::Register(30, 0)),
        };
        Self::Step(Step::new(Value::Register(arch.sp(), size), ip, None))
    }

    pub(in crate::symbols) fn is_signal_return(&self) -> bool {
        matches!(self, Self::Step(step) if step.is_signal_return)
    }
}

impl Step {
    pub(in crate::symbols) fn new(
        cfa: Value,
        ip: Value,
        saved: impl IntoIterator<Item = (Register, Value)>,
    ) -> Self {
        Self {
            cfa,
            ip,
            saved: saved.into_iter().collect(),
            interrupted: false,
            is_signal_return: false,
        }
    }

    /// Turns a frame's registers into its caller's, or leaves them alone. `restored` is scratch space.
    #[inline]
    pub(super) fn apply(
        &self,
        arch: Arch,
        registers: &mut Registers,
        stack: &Stack,
        restored: &mut Registers,
    ) -> Result<(), Missing> {
        let cfa = self.cfa.get(registers, None, stack)?;
        let ip = self.ip.get(registers, Some(cfa), stack)?;
        let mut others = &self.saved[..];
        // Nearly all are saved so. No register then depends on another, and one pass is enough.
        let is_plain = |it: &(_, Value)| matches!(it.1, Value::AtCfa(_)) && it.0 != arch.sp();
        let all_plain = others.iter().all(is_plain);
        while all_plain && let [(register, Value::AtCfa(offset)), ref rest @ ..] = *others {
            match stack.read(cfa.wrapping_add_signed(offset)) {
                Err(Missing::Memory(address)) if address < stack.start => {}
                word => registers.set(register, word.ok()),
            }
            others = rest;
        }
        for &(register, value) in others {
            let value = match value.get(registers, Some(cfa), stack) {
                // Compilers leave a register's rule in force after the epilogue has popped it.
                Err(Missing::Memory(address)) if address < stack.start => registers.get(register),
                value => value.ok(),
            };
            restored.set(register, value);
        }
        registers.set(arch.sp(), Some(cfa));
        for &(register, _) in others {
            registers.set(register, restored.get(register));
        }
        registers.set(arch.ip(), Some(arch.code_address(ip)));
        Ok(())
    }
}

impl Value {
    #[inline(always)]
    fn get(self, registers: &Registers, cfa: Option<u64>, stack: &Stack) -> Result<u64, Missing> {
        let plus =
            |base: Option<u64>, offset| Ok(base.ok_or(Missing::Other)?.wrapping_add_signed(offset));
        match self {
            Self::AtCfa(offset) => stack.read(plus(cfa, offset)?),
            Self::Cfa(offset) => plus(cfa, offset),
            Self::At(register, offset) => stack.read(plus(registers.get(register), offset)?),
            Self::AtPlus(register, offset, more) => plus(
                Some(stack.read(plus(registers.get(register), offset.into())?)?),
                more.into(),
            ),
            Self::Register(register, offset) => plus(registers.get(register), offset),
            Self::AtExpression(code) => stack.read(evaluate(code, registers, cfa, stack)?),
            Self::Expression(code) => evaluate(code, registers, cfa, stack),
            Self::Unknown => Err(Missing::Other),
        }
    }
}

fn evaluate(
    code: Bytes,
    registers: &Registers,
    cfa: Option<u64>,
    stack: &Stack,
) -> Result<u64, Missing> {
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut evaluation = gimli::Expression(reader(code)).evaluation(encoding);
    evaluation.set_max_iterations(1000);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.or(Err(Missing::Other))? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = registers.get(register.0).ok_or(Missing::Other)?;
                evaluation.resume_with_register(gimli::Value::Generic(value))
            }
            EvaluationResult::RequiresMemory {
                address,
                size: size @ 1..=8,
                ..
            } => {
                let value = stack.read(address)? & u64::MAX >> (64 - 8 * size);
                evaluation.resume_with_memory(gimli::Value::Generic(value))
            }
            _ => return Err(Missing::Other),
        };
    }
    match evaluation.as_result().first().map(|piece| &piece.location) {
        Some(&Location::Address { address }) => Ok(address),
        _ => Err(Missing::Other),
    }
}

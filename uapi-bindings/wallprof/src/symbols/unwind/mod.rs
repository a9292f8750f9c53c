//! Walks a sampled user stack.
//!
//! Every register is followed, since unwind tables may use any. A return address counts only if a
//! call comes before it, and a stack is whole only if something marks its last frame as a thread's
//! first: zeros do not.

mod cfi;
pub(super) mod code;
mod rule;
#[cfg(test)]
mod tests;
pub(super) mod x86;

pub(super) use cfi::CallFrames;
use rule::{Missing, Stack};
pub(super) use rule::{Rule, Step, Value};

use crate::arch::{Arch, Registers};

/// A frame takes at least 8 bytes of a sample that is at most 64 KiB.
const MAX_FRAMES: usize = 8192;
/// What a function may use below its stack pointer on x86-64.
const RED_ZONE: u64 = 128;
/// An address further above the sample than a whole default stack is on another stack.
pub(crate) const LARGEST_STACK: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// The outermost frame was reached.
    Complete,
    /// The rest is on a goroutine's stack.
    GoSystemStack,
    /// The next frame lies beyond the sampled bytes.
    OutOfStack,
    /// Nothing says where the next frame is, or frames may have been skipped on the way.
    Lost,
}

/// The code of the process whose stack is walked.
pub(super) trait Code {
    /// Adds the frame that goes on at `ip` to the stack and gives its rule, unless `ip` should be
    /// a return address and cannot be one.
    fn enter(&mut self, ip: u64, is_return: bool) -> Option<&Rule>;

    fn is_return_address(&mut self, ip: u64) -> bool;

    /// How far above the stack pointer the frame pointer is, by the function's instructions.
    fn frame_pointer_height(&mut self, _ip: u64) -> Option<u64> {
        None
    }

    /// Whether `return_address` follows a direct call of the function that goes on at `ip`.
    fn is_called_before(&mut self, _ip: u64, _return_address: u64) -> bool {
        false
    }
}

pub(super) fn unwind(
    arch: Arch,
    registers: &Registers,
    bytes: &[u8],
    code: &mut impl Code,
) -> Ending {
    let start = registers.get(arch.sp()).unwrap_or(0);
    let mut walk = Walk {
        arch,
        stack: Stack {
            start,
            bytes,
            red_zone: None,
        },
        registers: registers.clone(),
        scratch: Registers::UNKNOWN,
        is_return: false,
        sure: true,
        knows_sp: true,
    };
    let ending = (0..MAX_FRAMES).find_map(|_| walk.advance(code).err());
    ending.filter(|_| walk.sure).unwrap_or(Ending::Lost)
}

struct Walk<'a> {
    arch: Arch,
    stack: Stack<'a>,
    registers: Registers,
    scratch: Registers,
    /// Whether the instruction pointer is a return address.
    is_return: bool,
    /// Whether every step so far is known to be right.
    sure: bool,
    /// An arm64 frame record does not say where its frame ends.
    knows_sp: bool,
}

impl Walk<'_> {
    fn advance(&mut self, code: &mut impl Code) -> Result<(), Ending> {
        let ip = self.registers.get(self.arch.ip()).ok_or(Ending::Lost)?;
        let sp = self.registers.get(self.arch.sp()).ok_or(Ending::Lost)?;
        let rule = match code.enter(ip, self.is_return).ok_or(Ending::Lost)? {
            // Go's `clone` also calls the thread's first function.
            Rule::Clone(_)
                if self.is_return || self.registers.get(Registers::RESULT) == Some(0) =>
            {
                &Rule::Outermost
            }
            Rule::Clone(parent) => parent,
            rule => rule,
        };
        let was_return = std::mem::replace(&mut self.is_return, true);
        let moved = match rule {
            Rule::Outermost | Rule::Clone(_) => return Err(Ending::Complete),
            Rule::GoSystemStack {
                unless_framed: true,
            } if self.follow_frame_pointer(sp).is_ok() => Ok(()),
            Rule::GoSystemStack { .. } => return Err(Ending::GoSystemStack),
            &Rule::FramePointer { sure } => {
                self.sure &= sure;
                self.follow_frame_pointer(sp)
            }
            Rule::PythonTrampoline if self.registers.get(self.arch.fp()) == Some(sp) => {
                self.follow_frame_pointer(sp)
            }
            Rule::PythonTrampoline => self.step(&Step::new(
                Value::Register(self.arch.sp(), 16),
                Value::AtCfa(-8),
                None,
            )),
            // A stack that was read through `/proc` comes without the frame pointer.
            Rule::Step(step)
                if matches!(step.cfa, Value::Register(base, _) if base == self.arch.fp())
                    && self.registers.get(self.arch.fp()) == Some(0) =>
            {
                let step = step.clone();
                let fp = match code.frame_pointer_height(ip) {
                    Some(height) => sp.checked_add(height),
                    None => self.find_frame_record(ip, sp, code),
                };
                self.registers.set(self.arch.fp(), fp);
                self.step(&step)
            }
            Rule::Step(step) => match self.step(step) {
                Err(Missing::Memory(address))
                    if sp.wrapping_sub(address) <= RED_ZONE && address < self.stack.start =>
                {
                    let step = step.clone();
                    self.step_without_red_zone(&step, code)
                }
                moved => moved,
            },
        };
        moved.map_err(|missing| self.ending(missing, sp))?;
        // Stacks grow down, so anything else would be a loop. A signal may have changed stacks.
        let caller_sp = self.registers.get(self.arch.sp()).ok_or(Ending::Lost)?;
        let rose = caller_sp > sp || caller_sp == sp && !was_return;
        if rose || !self.is_return {
            Ok(())
        } else {
            Err(Ending::Lost)
        }
    }

    /// For a frame whose size varies. An earlier call can have left its return address in the frame,
    /// so the answer must be the only one.
    fn find_frame_record(&self, ip: u64, sp: u64, code: &mut impl Code) -> Option<u64> {
        let mut records = (sp..self.stack.end()).step_by(8).filter(|record| {
            (self.stack.read(record + 8)).is_ok_and(|word| code.is_called_before(ip, word))
        });
        records.next().filter(|_| records.next().is_none())
    }

    fn ending(&self, missing: Missing, sp: u64) -> Ending {
        let end = self.stack.end();
        // A frame that starts well past the sample was interrupted on another stack.
        let is_here = sp <= end.saturating_add(16 << 10);
        match missing {
            Missing::Memory(address)
                if is_here && address.wrapping_sub(self.stack.start) < LARGEST_STACK =>
            {
                Ending::OutOfStack
            }
            _ => Ending::Lost,
        }
    }

    #[inline]
    fn step(&mut self, step: &Step) -> Result<(), Missing> {
        if !std::mem::replace(&mut self.knows_sp, true) {
            self.recover_sp(step);
        }
        step.apply(
            self.arch,
            &mut self.registers,
            &self.stack,
            &mut self.scratch,
        )?;
        self.is_return = !step.interrupted;
        Ok(())
    }

    /// The frame pointer points at the place where the tables say that the caller's was saved.
    fn recover_sp(&mut self, step: &Step) {
        let (sp, fp) = (self.arch.sp(), self.arch.fp());
        let record = step.saved.iter().find(|&&(register, _)| register == fp);
        if let (Value::Register(base, size), Some(&(_, Value::AtCfa(offset)))) = (step.cfa, record)
            && base == sp
        {
            let cfa = self
                .registers
                .get(fp)
                .map(|at| at.wrapping_sub(offset as u64));
            self.registers
                .set(sp, cfa.map(|cfa| cfa.wrapping_sub(size as u64)));
        }
    }

    fn follow_frame_pointer(&mut self, sp: u64) -> Result<(), Missing> {
        let arch = self.arch;
        let record = self
            .registers
            .get(arch.fp())
            .filter(|&fp| fp >= sp && fp % 8 == 0);
        let record = record.ok_or(Missing::Other)?;
        let (fp, ip) = (
            self.stack.read(record)?,
            self.stack.read(record.wrapping_add(8))?,
        );
        self.registers = Registers::UNKNOWN;
        self.registers.set(arch.fp(), Some(fp));
        self.registers.set(arch.sp(), Some(record.wrapping_add(16)));
        self.registers.set(arch.ip(), Some(arch.code_address(ip)));
        self.knows_sp = arch == Arch::X86_64;
        Ok(())
    }

    /// OpenSSL's AVX2 hashes keep their old stack pointer just below the new one, where a sample
    /// does not reach. Their frame has a copy: the first word that points up at a return address.
    fn step_without_red_zone(&mut self, step: &Step, code: &mut impl Code) -> Result<(), Missing> {
        const LARGEST_FRAME: usize = 4096;
        let callee = self.registers.clone();
        for address in (self.stack.start..self.stack.end())
            .take(LARGEST_FRAME)
            .step_by(8)
        {
            let word = self.stack.read(address)?;
            let stack = Stack {
                red_zone: Some(word),
                ..self.stack
            };
            self.registers = callee.clone();
            if word > address
                && matches!(step.cfa, Value::Expression(_))
                && step
                    .apply(self.arch, &mut self.registers, &stack, &mut self.scratch)
                    .is_ok()
                && self
                    .registers
                    .get(self.arch.ip())
                    .is_some_and(|ip| code.is_return_address(ip))
            {
                return Ok(());
            }
        }
        Err(Missing::Other)
    }
}

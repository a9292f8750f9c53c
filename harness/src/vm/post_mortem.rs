//! What each CPU was doing when the guest hung or died, read from outside.

use std::fmt;

use anyhow::Result;
use perfclock_qemu::{Arch, CpuState, Vm};
use serde::Serialize;

use super::{
    orc::{Orc, REGS_BP, REGS_IP, State},
    symbols::{Read, SourceLine, Symbols, Table, with_source},
};

const MAX_FRAMES: usize = 40;
const SCANNED_WORDS: u64 = 256;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct PostMortem {
    pub cpus: Vec<Cpu>,
    /// The user tasks and their kernel stacks, if the guest could still list them.
    pub tasks: Option<String>,
    /// The end of the console, where a panic's message is.
    pub console: String,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Cpu {
    pub registers: String,
    /// The program counter, then its callers.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Frame {
    #[serde(serialize_with = "as_hex")]
    pub address: u64,
    /// The kernel function, if the address is in one.
    pub symbol: Option<String>,
    pub offset: u64,
    /// Found by scanning the stack, and so perhaps stale.
    pub guessed: bool,
    /// With debug information: the innermost inlined function first.
    pub source: Vec<SourceLine>,
}

/// JSON's readers round numbers this large.
fn as_hex<S: serde::Serializer>(address: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{address:#x}"))
}

/// Pauses the guest and unwinds each CPU.
pub(super) fn examine(vm: &mut Vm, arch: Arch, symbols: &Symbols) -> Result<Vec<Cpu>> {
    let cpus = (0..).zip(vm.pause()?).map(|(index, state)| {
        let mut read = |address, count| {
            let words = vm.read_words(index, address, count).ok();
            words.filter(|words| words.len() == count)
        };
        let mut frames = unwind(&state, arch, &symbols.vmlinux, &mut read);
        name_places_in_modules(&mut frames, symbols, &mut read);
        Cpu {
            frames,
            registers: state.registers,
        }
    });
    Ok(cpus.collect())
}

fn name_places_in_modules(frames: &mut [Frame], symbols: &Symbols, read: &mut Read) {
    let is_unknown = |frame: &Frame| frame.symbol.is_none() && frame.address >> 63 == 1;
    let mut modules = None;
    for (depth, frame) in frames
        .iter_mut()
        .enumerate()
        .filter(|(_, it)| is_unknown(it))
    {
        let is_return = u64::from(depth > 0);
        let modules = modules.get_or_insert_with(|| symbols.loaded_modules(read));
        if let Some((name, offset, source)) =
            symbols.find_in_modules(modules, frame.address - is_return)
        {
            (frame.symbol, frame.offset, frame.source) = (Some(name), offset + is_return, source);
        }
    }
}

fn unwind(cpu: &CpuState, arch: Arch, symbols: &Table, read: &mut Read) -> Vec<Frame> {
    // A call that never returns can be the last instruction of its function.
    let frame = |address: u64, is_return: bool, guessed| {
        let inside = address.saturating_sub(is_return.into());
        let found = symbols.find(inside);
        Frame {
            address,
            symbol: found.map(|(name, _)| name.into()),
            offset: found.map_or(0, |(_, offset)| offset + u64::from(is_return)),
            guessed,
            source: found.map(|_| symbols.source(inside)).unwrap_or_default(),
        }
    };
    let orc = Orc::find(symbols, read);
    let first = State {
        pc: cpu.pc,
        sp: cpu.sp,
        bp: cpu.fp,
        is_return: false,
    };
    let states = std::iter::successors(Some(first), |&state| {
        let caller = match &orc {
            Some(orc) => symbols
                .find(state.pc.saturating_sub(1))
                .and_then(|_| orc.caller(state, read)),
            None => by_frame_pointer(state, arch, read),
        };
        caller.filter(|caller| caller.pc != 0)
    });
    let mut frames: Vec<_> = states
        .take(MAX_FRAMES)
        .map(|state| frame(state.pc, state.is_return, false))
        .collect();
    let has_callers = frames[1..].iter().any(|frame| frame.symbol.is_some());
    if frames[0].symbol.is_some() && !has_callers {
        frames.truncate(1);
        let words = (0..SCANNED_WORDS).map_while(|index| read(cpu.sp.wrapping_add(8 * index), 1));
        let guesses = words.map(|word| frame(word[0], true, true));
        frames.extend(
            guesses
                .filter(|frame| frame.symbol.is_some())
                .take(MAX_FRAMES),
        );
    }
    frames
}

fn by_frame_pointer(state: State, arch: Arch, read: &mut Read) -> Option<State> {
    // x86's interrupt entry points the frame pointer at the saved registers, plus one.
    let interrupted = arch == Arch::X86_64 && state.bp & 1 == 1;
    let (next_at, pc_at) = if interrupted {
        (REGS_BP, REGS_IP)
    } else {
        (0, 1)
    };
    let words = (state.bp >> 63 == 1).then(|| read(state.bp & !1, pc_at + 1))??;
    Some(State {
        pc: words[pc_at],
        bp: words[next_at],
        is_return: !interrupted,
        ..state
    })
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let doubt = if self.guessed { "? " } else { "" };
        match &self.symbol {
            Some(symbol) => write!(f, "{doubt}{symbol}+{:#x}", self.offset),
            None => write!(f, "{:#x}", self.address),
        }
    }
}

impl fmt::Display for PostMortem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut section = |title: &str, text: &str| {
            if !text.trim().is_empty() {
                writeln!(f, "{title}:")?;
            }
            text.trim_end()
                .lines()
                .try_for_each(|line| writeln!(f, "  {line}"))
        };
        section("end of the console", &self.console)?;
        section("tasks", self.tasks.as_deref().unwrap_or_default())?;
        for (index, cpu) in self.cpus.iter().enumerate() {
            let frames: Vec<_> = cpu
                .frames
                .iter()
                .map(|frame| with_source(&frame.to_string(), 0, &frame.source))
                .collect();
            section(&format!("CPU {index} stack"), &frames.join("\n"))?;
            section(&format!("CPU {index} registers"), &cpu.registers)?;
        }
        Ok(())
    }
}

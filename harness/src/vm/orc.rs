//! Unwinds an x86-64 kernel that has no frame pointers, by the ORC tables in its memory.

use super::symbols::{Read, Table};

const ENTRY_BYTES: u64 = 6;
/// Indices into `struct pt_regs`. From `REGS_IP` on, it is what the CPU itself pushes.
pub(super) const REGS_BP: usize = 4;
pub(super) const REGS_IP: usize = 16;
const REGS_SP: usize = 19;

#[derive(Clone, Copy)]
pub(super) struct State {
    pub pc: u64,
    pub sp: u64,
    pub bp: u64,
    /// Whether `pc` is the instruction after a call, and not one that was interrupted.
    pub is_return: bool,
}

struct Entry {
    sp_offset: i64,
    bp_offset: i64,
    sp_base: u8,
    bp_base: u8,
    kind: u8,
}

/// The numbers by which entries name what an offset is added to.
struct Bases {
    sp: u8,
    bp: u8,
    callers_sp: u8,
    at_sp: u8,
    at_bp: u8,
}

const NUMBERINGS: [Bases; 2] = [
    Bases {
        sp: 5,
        bp: 4,
        callers_sp: 1,
        at_sp: 9,
        at_bp: 8,
    },
    Bases {
        sp: 3,
        bp: 4,
        callers_sp: 8,
        at_sp: 9,
        at_bp: 10,
    },
];

struct Tables {
    /// 32-bit offsets to code, each from its own address, in the order of that code.
    starts: u64,
    entries: u64,
    count: u64,
    kind_mask: u8,
}

pub(super) struct Orc {
    tables: Tables,
    bases: &'static Bases,
    /// The kind of an ordinary frame. Those with all registers, and with the CPU's own, follow.
    call: u8,
}

impl Tables {
    fn find(&self, pc: u64, read: &mut Read) -> Option<Entry> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = u64::midpoint(low, high);
            let at = self.starts + 4 * middle;
            match at.wrapping_add_signed((read(at, 1)?[0] as i32).into()) <= pc {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        let word = read(self.entries + ENTRY_BYTES * low.checked_sub(1)?, 1)?[0];
        Some(Entry {
            sp_offset: (word as i16).into(),
            bp_offset: ((word >> 16) as i16).into(),
            sp_base: (word >> 32) as u8 & 15,
            bp_base: (word >> 36) as u8 & 15,
            kind: (word >> 40) as u8 & self.kind_mask,
        })
    }
}

impl Orc {
    /// Releases number things differently. The first instruction of a function shows how.
    pub(super) fn find(symbols: &Table, read: &mut Read) -> Option<Self> {
        let starts = symbols.address_of("__start_orc_unwind_ip")?;
        let tables = Tables {
            starts,
            entries: symbols.address_of("__start_orc_unwind")?,
            count: symbols
                .address_of("__stop_orc_unwind_ip")?
                .checked_sub(starts)?
                / 4,
            kind_mask: symbols.address_of("__start_orc_header").map_or(3, |_| 7),
        };
        let first = tables.find(symbols.address_of("schedule")?, read)?;
        let bases = NUMBERINGS.iter().find(|bases| bases.sp == first.sp_base)?;
        (first.sp_offset == 8).then_some(Self {
            tables,
            bases,
            call: first.kind,
        })
    }

    pub(super) fn caller(&self, state: State, read: &mut Read) -> Option<State> {
        let entry = self
            .tables
            .find(state.pc - u64::from(state.is_return), read)?;
        let (bases, plus_offset) = (self.bases, |base: u64| {
            base.wrapping_add_signed(entry.sp_offset)
        });
        let top = match entry.sp_base {
            base if base == bases.sp => plus_offset(state.sp),
            base if base == bases.bp => plus_offset(state.bp),
            base if base == bases.at_sp => plus_offset(read(state.sp, 1)?[0]),
            base if base == bases.at_bp => read(plus_offset(state.bp), 1)?[0],
            _ => return None,
        };
        let (pc, sp, bp, is_return) = match entry.kind.checked_sub(self.call)? {
            0 => (read(top.wrapping_sub(8), 1)?[0], top, state.bp, true),
            1 => read(top, REGS_SP + 1)
                .map(|regs| (regs[REGS_IP], regs[REGS_SP], regs[REGS_BP], false))?,
            2 => read(top, REGS_SP - REGS_IP + 1)
                .map(|regs| (regs[0], regs[REGS_SP - REGS_IP], state.bp, false))?,
            _ => return None,
        };
        let bp = match entry.bp_base {
            base if base == bases.callers_sp => {
                read(top.wrapping_add_signed(entry.bp_offset), 1)?[0]
            }
            base if base == bases.bp => read(state.bp.wrapping_add_signed(entry.bp_offset), 1)?[0],
            _ => bp,
        };
        Some(State {
            pc,
            sp,
            bp,
            is_return,
        })
    }
}

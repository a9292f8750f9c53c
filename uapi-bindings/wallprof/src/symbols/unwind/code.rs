//! What the machine code around an address says about its frame.

use iced_x86::{Decoder, DecoderOptions};

use super::{Rule, Step, Value};
use crate::arch::{Arch, Registers};

/// Whether the address after `code` can be a return address.
pub(in crate::symbols) fn ends_with_call(arch: Arch, code: &[u8]) -> bool {
    match arch {
        Arch::X86_64 => {
            matches!(code, [.., 0xe8, _, _, _, _])
                || (2..=7.min(code.len())).any(|length| {
                    let tail = &code[code.len() - length..];
                    tail[0] == 0xff && {
                        let instruction = Decoder::new(64, tail, DecoderOptions::NONE).decode();
                        instruction.is_call_near_indirect() && instruction.len() == length
                    }
                })
        }
        // `bl`, or `blr` with or without authentication.
        Arch::Aarch64 => words(code).next_back().is_some_and(|word| {
            word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000
        }),
    }
}

/// What the x86-64 instruction before `address` calls, if it names that. `code` ends at `address`.
pub(in crate::symbols) fn direct_callee(code: &[u8], address: u64) -> Option<u64> {
    let &[0xe8, distance @ ..] = code.last_chunk::<5>()? else {
        return None;
    };
    Some(address.wrapping_add_signed(i32::from_le_bytes(distance).into()))
}

/// The rule for the stub that a signal handler returns to. Only glibc's on x86-64 has tables.
pub(in crate::symbols) fn signal_return(arch: Arch, before: &[u8], after: &[u8]) -> Option<Rule> {
    // Both load the number of `rt_sigreturn` and make the call.
    let (stubs, last_instruction): (&[&[u8]], _) = match arch {
        Arch::X86_64 => (
            &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"],
            2,
        ),
        Arch::Aarch64 => (&[b"\x68\x11\x80\xd2\x01\0\0\xd4"], 4),
    };
    let is_inside = |stub: &&[u8]| {
        [0, stub.len() - last_instruction, stub.len()]
            .into_iter()
            .any(|at| before.ends_with(&stub[..at]) && after.starts_with(&stub[at..]))
    };
    if !stubs.iter().any(is_inside) {
        return None;
    }
    // Where the kernel's `struct rt_sigframe` has each register.
    let slot = |register| {
        const X86_64: [i64; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
        let offset = match arch {
            Arch::X86_64 => 40 + 8 * X86_64[usize::from(register)],
            Arch::Aarch64 => 312 + 8 * i64::from(register),
        };
        Value::At(arch.sp(), offset)
    };
    let saved = (0..arch.ip()).map(|register| (register, slot(register)));
    Some(Rule::Step(Step {
        interrupted: true,
        is_signal_return: true,
        ..Step::new(slot(arch.sp()), slot(arch.ip()), saved)
    }))
}

/// glibc's tables leave out the end of `clone` on x86-64. On arm64 they describe the parent.
pub(in crate::symbols) fn may_be_in_clone(arch: Arch, before: &[u8], has_tables: bool) -> bool {
    const SVC: u32 = 0xd400_0001;
    match arch {
        Arch::X86_64 => !has_tables,
        Arch::Aarch64 => words(before).rev().take(2).any(|word| word == SVC),
    }
}

/// Whether an arm64 function has made a frame record by the end of `code`.
pub(in crate::symbols) fn sets_x29(code: &[u8]) -> bool {
    // `add x29, sp, #N`.
    words(code)
        .take(16)
        .any(|word| word & 0xffc0_03ff == 0x9100_03fd)
}

/// Whether a thread is in `execve` or `execveat`. `before` is `None` if its code is no longer mapped.
pub(in crate::symbols) fn is_in_exec(
    arch: Arch,
    registers: &Registers,
    before: Option<&[u8]>,
) -> bool {
    const IN_SYSCALL: u64 = -38_i64 as u64;
    match arch {
        Arch::X86_64 => {
            let calls = [b"\xb8\x3b\0\0\0\x0f\x05", b"\xb8\x42\x01\0\0\x0f\x05"];
            registers.get(Registers::RESULT) == Some(IN_SYSCALL)
                && before.is_none_or(|code| calls.iter().any(|&call| code.ends_with(call)))
        }
        Arch::Aarch64 => matches!(registers.get(8), Some(221 | 281)),
    }
}

/// Whether `code` ends with the call by which musl's `clone` starts a thread. It has no tables.
pub(in crate::symbols) fn starts_musl_thread(code: &[u8]) -> bool {
    // `xor ebp, ebp; pop rdi; call r9`, and `ldp x1, x0, [sp], #16; blr x1`.
    code.ends_with(b"\x31\xed\x5f\x41\xff\xd1") || code.ends_with(b"\xe1\x03\xc1\xa8\x20\0\x3f\xd6")
}

fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_rchunks().1.iter().copied().map(u32::from_le_bytes)
}

//! Keeps all but a thread's own stack out of the recording.
//!
//! The kernel's copy of a stack includes the arguments, and above a coroutine's stack whatever
//! lies there. Without the series it goes on into thread-local storage and the environment too.
//! A copy is cut where its stack is known to end. Otherwise it keeps only the words that unwinding
//! needs, which are addresses of code and of the stack. Mappings do not tell where a stack ends:
//! they merge, split and grow.

use perfclock::Sample;
use perfclock::record::Registers;
use perfclock::sys::bindings::PERF_SAMPLE_REGS_ABI_64;
use perfclock::wallclock::{Interval, State};

use super::ranges::Ranges;
use super::source::Description;
use super::spaces::Spaces;
use crate::arch::Arch;
use crate::symbols::LARGEST_STACK;

const PAGE: u64 = 4096;
/// No thread's stack is smaller, so this much below its top is its own.
const SMALLEST_STACK: usize = 8 << 10;

static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

pub(super) struct Dumps {
    /// A shorter copy that ends inside a page has been ended by the kernel, at its stack's top.
    sure_below: usize,
    record: Vec<u8>,
}

impl Dumps {
    pub(super) fn new(source: &Description) -> Self {
        let asked = source.attr.raw().sample_stack_user as usize;
        Self {
            sure_below: match source.finds_stack_tops {
                true => asked.min(SMALLEST_STACK),
                false => 0,
            },
            record: Vec::new(),
        }
    }

    /// The sample's record as it may be stored.
    pub(super) fn confine<'a>(
        &'a mut self,
        sample: &Sample<'a>,
        interval: &Interval,
        spaces: &mut Spaces,
    ) -> &'a [u8] {
        let record = sample.record().bytes();
        let (Some(thread), Some(registers), Some(stack)) = (
            sample.thread(),
            sample.user_registers(),
            sample.user_stack().filter(|it| it.capacity > 0),
        ) else {
            return record;
        };
        let sp = registers.get(Arch::HOST.perf_sp()).unwrap_or(0);
        let copied = stack.bytes.len();
        let is_topped = copied < self.sure_below && sp.wrapping_add(copied as u64) % PAGE >= 8;
        if is_topped && thread.pid != thread.tid && copied == stack.capacity {
            return record;
        }
        let space = spaces.of(thread.pid);
        let depth = space.first_threads_depth(sp, stack.bytes);
        let (used, is_own) = (depth.unwrap_or(copied), depth.is_some() || is_topped);

        let start = stack.bytes.as_ptr().addr() - record.as_ptr().addr();
        let kept = used.next_multiple_of(8).max(8);
        let out = &mut self.record;
        out.clear();
        out.extend_from_slice(&record[..start - 8]);
        out.extend_from_slice(&(kept as u64).to_le_bytes());
        out.extend_from_slice(&stack.bytes[..if is_own { used } else { 0 }]);
        out.extend_from_slice(&ZEROS[..start + kept - out.len()]);
        if !is_own {
            let (from, to) = (&stack.bytes[..used], &mut out[start..][..used]);
            match registers.abi == u64::from(PERF_SAMPLE_REGS_ABI_64) {
                true => copy_addresses(sp, from, to, &space.executable, u64::from_le_bytes),
                false => copy_addresses(sp, from, to, &space.executable, read_short),
            }
            if interval.state == State::Sleep {
                copy_lock_addresses(sp, from, to, registers, interval);
            }
        }
        out.extend_from_slice(&(used as u64).to_le_bytes());
        out.extend_from_slice(&record[start + stack.capacity + 8..]);
        let size = out.len() as u16;
        out[6..8].copy_from_slice(&size.to_le_bytes());
        out
    }
}

/// Copies the words that point into `code`, or up the stack.
fn copy_addresses<const N: usize>(
    sp: u64,
    from: &[u8],
    to: &mut [u8],
    code: &Ranges,
    read: impl Fn([u8; N]) -> u64,
) {
    let first = (sp.wrapping_neg() as usize % N).min(from.len());
    let (from, to) = (from[first..].as_chunks().0, to[first..].as_chunks_mut().0);
    let (lowest, highest) = (code.span().start.max(1), code.span().end);
    for (at, &word) in from.iter().enumerate() {
        let value = read(word);
        let ip = Arch::HOST.code_address(value);
        // A return address may lie just past the end of its mapping.
        let is_code = || code.contains(ip) || ip.is_multiple_of(PAGE) && code.contains(ip - 1);
        if value.wrapping_sub(sp) < LARGEST_STACK || ip >= lowest && ip <= highest && is_code() {
            to[at] = word;
        }
    }
}

fn read_short(word: [u8; 4]) -> u64 {
    u32::from_le_bytes(word).into()
}

/// A futex on the stack, or a list of futexes, has the address of the lock itself beside it.
fn copy_lock_addresses(
    sp: u64,
    from: &[u8],
    to: &mut [u8],
    registers: Registers,
    interval: &Interval,
) {
    let number = interval.wait.and_then(|it| Some(it.syscall?.number));
    let call = Arch::HOST.syscall(number, &Arch::HOST.registers(registers), &[]);
    let Some(futex) = call.and_then(|it| it.args[0].checked_sub(sp)) else {
        return;
    };
    for at in [futex.wrapping_sub(8), futex.wrapping_add(8)].map(|it| it as usize) {
        if let Some(&word) = from.get(at..).and_then(<[u8]>::first_chunk)
            && (PAGE..1 << 48).contains(&u64::from_le_bytes(word))
        {
            to[at..][..8].copy_from_slice(&word);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SP: u64 = 0x7000_0000;

    fn code() -> Ranges {
        let mut code = Ranges::default();
        code.insert(0x40_0000..0x40_1000);
        code.insert(0x60_0000..0x60_1000);
        code
    }

    #[test]
    fn only_addresses_of_code_and_of_the_stack_are_kept() {
        let kept = [0x40_0123, 0x60_1000, SP + 64, SP + (1 << 20)];
        let dropped = [u64::from_le_bytes(*b"hunter2!"), 0x50_0000, 7, SP - 8];
        let from = [kept, dropped].map(|it| it.map(u64::to_le_bytes).concat());
        let mut to = [0; 64];
        copy_addresses(SP, &from.concat(), &mut to, &code(), u64::from_le_bytes);
        assert_eq!((&to[..32], &to[32..]), (&from[0][..], &[0; 32][..]));
    }

    #[test]
    fn the_words_of_a_32_bit_program_are_found_from_a_pointer_between_two() {
        let from = [&b"hu"[..], &0x40_0123u32.to_le_bytes(), b"nter2"].concat();
        let mut to = [0; 11];
        copy_addresses(SP + 2, &from, &mut to, &code(), read_short);
        assert_eq!(to, [0, 0, 0x23, 1, 0x40, 0, 0, 0, 0, 0, 0]);
    }
}

//! arm64 stacks, laid out by hand for a program that the cross assembler builds.

use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use object::{Object, ObjectSymbol};

use super::{Ending, unwind};
use crate::arch::{Arch, Registers};
use crate::symbols::binaries::Binaries;
use crate::symbols::elf::Elf;
use crate::symbols::jit::Jit;
use crate::symbols::search::Search;
use crate::symbols::sites::{Process, Site, Sites};
use crate::symbols::{AddressSpace, Mapping, Recorded};

const PROGRAM: &str = r"
    .macro function name
    .type \name, %function; \name:
    .endm
    .macro end name
    .size \name, . - \name
    .endm

    .globl _start
    function _start; .cfi_startproc; .cfi_undefined x30
    bl signing
    in_start: nop
    .cfi_endproc; end _start

    function signing; .cfi_startproc
    paciasp; .cfi_negate_ra_state
    stp x29, x30, [sp, -48]!; .cfi_def_cfa_offset 48; .cfi_offset x29, -48; .cfi_offset x30, -40
    mov x29, sp
    bl untabled
    in_signing: nop
    .cfi_endproc; end signing

    function untabled
    stp x29, x30, [sp, -32]!
    mov x29, sp
    bl leaf
    in_untabled: nop
    end untabled

    function leaf; .cfi_startproc
    in_leaf: ret
    .cfi_endproc; end leaf

    sigreturn: mov x8, 139; svc 0
";
const SP: u64 = 0x7000_0000;
const SIGNATURE: u64 = 0x0055 << 48;

struct Program {
    elf: Elf,
    _directory: tempfile::TempDir,
}

impl Program {
    fn build() -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("a.s"), PROGRAM).unwrap();
        for command in ["as a.s -o a.o", "ld a.o -o a"] {
            let (tool, arguments) = command.split_once(' ').unwrap();
            let mut tool = Command::new(format!("aarch64-linux-gnu-{tool}"));
            let status = tool
                .args(arguments.split(' '))
                .current_dir(&directory)
                .status();
            let status = status.unwrap_or_else(|_| panic!("SKIP: no binutils for aarch64"));
            assert!(status.success());
        }
        let elf = Elf::open(&directory.path().join("a")).unwrap();
        Self {
            elf,
            _directory: directory,
        }
    }

    fn at(&self, label: &str) -> u64 {
        self.elf.file.symbol_by_name(label).unwrap().address()
    }

    /// The frames of `untabled` and `signing`, for a stack pointer of `sp`.
    fn callers(&self, sp: u64) -> Vec<u64> {
        let untabled = [sp + 32, self.at("in_signing"), 0, 0];
        [
            &untabled[..],
            &[0, self.at("in_start") | SIGNATURE, 0, 0, 0, 0],
        ]
        .concat()
    }

    /// Walks from `leaf`, which has `link` in x30.
    fn walk(&self, link: u64, words: &[u64]) -> (String, Ending) {
        let arch = Arch::Aarch64;
        let mut binaries = Binaries::new(&Recorded::new(arch), Search::new(Vec::new()));
        let binary = binaries.intern(self.elf.path.as_os_str().as_bytes(), &[]);
        let start = self.at("_start") & !0xfff;
        let mut space = AddressSpace::new();
        space.map(Mapping {
            start,
            end: start + 0x1000,
            file_offset: 0,
            binary,
            pid: 1,
        });
        let mut registers = Registers::UNKNOWN;
        for (register, value) in [(29, SP), (30, link), (31, SP), (32, self.at("in_leaf"))] {
            registers.set(register, Some(value));
        }
        let (mut sites, mut stack) = (Sites::default(), Vec::new());
        let mut process = Process {
            arch,
            pid: 1,
            time: 0,
            space: &space,
            binaries: &binaries,
            jit: &Jit::default(),
            sites: &mut sites,
            stack: &mut stack,
            last: None,
        };
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        let ending = unwind(arch, &registers, &bytes, &mut process);
        let names = stack.iter().rev().map(|&site| match sites.get(site) {
            Site::Code(_, at) => binaries.get(binary).unwrap().frames(at, "").remove(0).name,
            Site::Note(note) => note.into(),
            other => format!("{other:?}"),
        });
        (Vec::from_iter(names).join(";"), ending)
    }
}

#[test]
fn a_signed_return_address_is_followed_after_a_frame_without_tables() {
    let program = Program::build();
    assert_eq!(
        program.walk(program.at("in_untabled"), &program.callers(SP)),
        ("_start;signing;untabled;leaf".into(), Ending::Complete)
    );
}

#[test]
fn a_signal_frame_restores_the_link_register_of_an_interrupted_leaf() {
    let program = Program::build();
    let mut words = vec![0; 600];
    let sp = SP + 8 * 600;
    // x29, x30, sp and pc follow a siginfo, the head of a ucontext, a fault address and x0 to x28.
    words[(128 + 176 + 8) / 8 + 29..][..4].copy_from_slice(&[
        sp,
        program.at("in_untabled"),
        sp,
        program.at("in_leaf"),
    ]);
    words.extend(program.callers(sp));
    assert_eq!(
        program.walk(program.at("sigreturn"), &words),
        (
            "_start;signing;untabled;leaf;[signal];leaf".into(),
            Ending::Complete
        )
    );
}

#[test]
fn neither_zeros_nor_the_end_of_the_sample_make_a_stack_whole() {
    let program = Program::build();
    let link = program.at("in_untabled");
    assert_eq!(
        program.walk(link, &[0; 10]),
        ("untabled;leaf".into(), Ending::Lost)
    );
    assert_eq!(
        program.walk(link, &program.callers(SP)[..4]),
        ("signing;untabled;leaf".into(), Ending::OutOfStack)
    );
}

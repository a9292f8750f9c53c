//! The seccomp filter that keeps a server from making set-id files and device nodes.

use std::{
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd, RawFd},
};

use nix::{
    errno::Errno,
    libc::{self, c_long, c_ulong, seccomp_data, sock_filter},
    unistd::geteuid,
};

use crate::Arch;

pub(super) const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
/// The bit that the modes of character and block devices have in common.
const DEVICE: u32 = libc::S_IFCHR & libc::S_IFBLK;
/// libc has no name for it on arm64.
pub(super) const SYS_FCHMODAT2: c_long = 452;

const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned();
const ABSENT: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned();
/// Leaves the call to the referee. With none, it is as `ABSENT`.
const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;

/// A call, one of its arguments, some bits, and what happens if the argument has any of them.
type Rule = (c_long, usize, u32, u32);

const RULES: &[Rule] = &[
    (libc::SYS_openat, 3, SET_ID, REFUSE),
    (libc::SYS_mknodat, 2, SET_ID | DEVICE, REFUSE),
    // A whiteout is a character device.
    (libc::SYS_renameat2, 4, libc::RENAME_WHITEOUT, REFUSE),
    // A filter cannot tell a directory from a file.
    (libc::SYS_fchmod, 1, SET_ID, ASK),
    (libc::SYS_fchmodat, 2, SET_ID, ASK),
    (SYS_FCHMODAT2, 2, SET_ID, ASK),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1, SET_ID, ASK),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2, SET_ID, REFUSE),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1, SET_ID, REFUSE),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1, SET_ID | DEVICE, REFUSE),
];

fn program() -> Vec<sock_filter> {
    let step = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset: usize| step(libc::BPF_LD | libc::BPF_ABS, offset as u32, 0, 0);
    let skip = |test, value, if_so, if_not| step(libc::BPF_JMP | test, value, if_so, if_not);
    let end = |action| step(libc::BPF_RET, action, 0, 0);

    // `AUDIT_ARCH_*`. A program of another architecture has other numbers for its calls.
    let host = match Arch::HOST {
        Arch::X86_64 => 0xc000_003e,
        Arch::Arm64 => 0xc000_00b7,
    };
    let mut program = vec![
        load(offset_of!(seccomp_data, arch)),
        skip(libc::BPF_JEQ, host, 1, 0),
        end(ABSENT),
    ];
    // Its mode is in memory, where a filter cannot look. Only a virtiofsd that cannot chroot needs
    // it, to stay inside its directory.
    let openat2 = if geteuid().is_root() { ABSENT } else { ASK };
    let openat2 = [(libc::SYS_openat2, 3, u32::MAX, openat2)];
    for &(call, argument, bits, action) in RULES.iter().chain(&openat2) {
        program.extend([
            load(offset_of!(seccomp_data, nr)),
            skip(libc::BPF_JEQ, call as u32, 0, 3),
            load(offset_of!(seccomp_data, args) + argument * size_of::<u64>()),
            skip(libc::BPF_JSET, bits, 0, 1),
            end(action),
        ]);
    }
    program.push(end(libc::SECCOMP_RET_ALLOW));
    program
}

/// Filters the calling thread. Returns what the referee listens to, if there can be one.
pub(super) fn install() -> nix::Result<Option<OwnedFd>> {
    match install_with(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
        // SAFETY: with that flag the call returns a new descriptor, which nothing else owns.
        Ok(listener) => Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })),
        // A process has one listener at most, and some containers have taken it.
        Err(_) => install_with(0).map(|_| None),
    }
}

fn install_with(flags: c_ulong) -> nix::Result<c_long> {
    let mut steps = program();
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // Older kernels would otherwise turn speculation off, and slow the guest down.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let operation = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the call reads `program` and the steps that it counts, which both outlive the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) })
}

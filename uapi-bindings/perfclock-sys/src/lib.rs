//! Raw bindings to `perf_event_open(2)` on a kernel with the perfclock series.
//!
//! [`bindings`] has the kernel's types and constants under their C names, [`perf_event_open`] is
//! the system call and [`ioctls`] has one function per request. The bindings are generated ahead
//! of time, so building this crate takes neither libclang nor kernel headers. Most programs want
//! the safe `perfclock` crate instead.
//!
//! # Staying compatible with other kernels
//!
//! `perf_event_attr` only ever grows, and zero always means "not used". Start from `default()`,
//! which is all zeroes, and set `size`. An older kernel accepts a longer struct as long as the part
//! that it does not know is zero; otherwise it fails with `E2BIG` and stores its own size in `size`.
//!
//! The series adds `PERF_SAMPLE_CLOCK`, `use_sample_clockid` and `sample_clockid` in space that
//! other kernels reserve, so they answer `EINVAL` instead of misreading them. These numbers are
//! private to the series and would change if it were merged.
//!
//! ```no_run
//! use perfclock_sys::{bindings, ioctls, perf_event_open};
//!
//! let mut attr = bindings::perf_event_attr {
//!     size: size_of::<bindings::perf_event_attr>() as u32,
//!     type_: bindings::PERF_TYPE_SOFTWARE,
//!     config: bindings::PERF_COUNT_SW_TASK_CLOCK.into(),
//!     sample_type: u64::from(bindings::PERF_SAMPLE_TIME) | bindings::PERF_SAMPLE_CLOCK,
//!     sample_clockid: libc::CLOCK_REALTIME as i16,
//!     ..Default::default()
//! };
//! attr.__bindgen_anon_1.sample_period = 1_000_000;
//! attr.set_use_sample_clockid(1);
//! attr.set_disabled(1);
//!
//! // SAFETY: `attr` is as long as its `size` says.
//! let fd = unsafe { perf_event_open(&mut attr, 0, -1, -1, 0) };
//! assert!(fd >= 0, "{}", std::io::Error::last_os_error());
//! // SAFETY: `fd` is a perf event, and the request takes no pointer.
//! unsafe { ioctls::ENABLE(fd, 0) };
//! ```
#![no_std]
#![warn(missing_docs)]

use core::ffi::{c_int, c_ulong};

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!(
    "perfclock-sys has bindings for little-endian 64-bit Linux on x86_64 and aarch64 only"
);

/// `linux/perf_event.h`, `linux/hw_breakpoint.h` and `asm/perf_regs.h`, as bindgen translates them.
#[allow(
    missing_docs,
    nonstandard_style,
    unnecessary_transmutes,
    unsafe_op_in_unsafe_fn
)]
#[allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    clippy::too_many_lines
)]
pub mod bindings {
    #[cfg(target_arch = "x86_64")]
    include!("bindings/x86_64.rs");
    #[cfg(target_arch = "aarch64")]
    include!("bindings/aarch64.rs");
}

/// The system call. Returns a descriptor, or -1 with `errno` set.
///
/// # Safety
///
/// `attr` must be valid for reading `attr.size` bytes, and for writing its `size` field.
pub unsafe fn perf_event_open(
    attr: *mut bindings::perf_event_attr,
    pid: libc::pid_t,
    cpu: c_int,
    group_fd: c_int,
    flags: c_ulong,
) -> c_int {
    let number = bindings::__NR_perf_event_open.into();
    // SAFETY: the caller vouches for the only pointer.
    unsafe { libc::syscall(number, attr, pid, cpu, group_fd, flags) as c_int }
}

/// The `PERF_EVENT_IOC_*` requests. Each returns 0, or -1 with `errno` set.
#[allow(non_snake_case)]
pub mod ioctls {
    use core::ffi::{c_char, c_int, c_uint};

    use crate::bindings::{self, perf_event_attr, perf_event_query_bpf};

    macro_rules! ioctls {
        ($($name:ident($argument:ty);)*) => {$(
            #[doc = concat!("`ioctl(fd, PERF_EVENT_IOC_", stringify!($name), ", argument)`.")]
            ///
            /// # Safety
            ///
            /// `fd` must be a perf event, and a pointer argument must be valid for the request.
            pub unsafe fn $name(fd: c_int, argument: $argument) -> c_int {
                // The kernel reads a whole register, and SET_OUTPUT compares all of it with -1.
                let argument = argument as isize;
                // SAFETY: the caller's promise.
                unsafe { libc::ioctl(fd, bindings::$name as libc::Ioctl, argument) }
            }
        )*};
    }

    ioctls! {
        ENABLE(c_uint);
        DISABLE(c_uint);
        REFRESH(c_int);
        RESET(c_uint);
        PERIOD(*const u64);
        SET_OUTPUT(c_int);
        SET_FILTER(*const c_char);
        ID(*mut u64);
        SET_BPF(u32);
        PAUSE_OUTPUT(u32);
        QUERY_BPF(*mut perf_event_query_bpf);
        MODIFY_ATTRIBUTES(*mut perf_event_attr);
        FLUSH(c_uint);
    }
}

//! Describing an event: the [`Builder`], its options, and the [`Attr`] that it produces.

mod builder;
mod options;
mod source;

use std::{fmt, ptr, slice};

use perfclock_sys::bindings::{self as abi, perf_event_attr};

pub use self::builder::Builder;
pub use self::options::{
    Access, Branches, Fields, Frames, Inherit, Notify, OnExec, Precision, ReadFormat, RegisterSet,
    SideBand, SteadyClock, Weight, Width,
};
pub use self::source::{Breakpoint, Counter, Hardware, Software, Source, Wallclock};
use crate::Clock;
use crate::error::ParseError;

/// An event's settings in the kernel's form, `struct perf_event_attr`.
///
/// [`Builder::attr`] makes one that is consistent. One from [`Attr::from`] or changed through
/// [`Attr::raw_mut`] can hold anything, and [`Event::open_raw`](crate::Event::open_raw) passes it
/// to the kernel unchecked.
#[derive(Clone, Copy)]
pub struct Attr(perf_event_attr);

impl Attr {
    /// Reads an attr that was stored in a file, perhaps by a program with an older or newer struct.
    ///
    /// All of `bytes` is the attr. What goes beyond the struct known here must be zero.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut padded = [0; size_of::<perf_event_attr>()];
        let (known, unknown) = bytes.split_at(bytes.len().min(padded.len()));
        if known.len() < abi::PERF_ATTR_SIZE_VER0 as usize {
            return Err(ParseError::Truncated);
        }
        if unknown.iter().any(|&byte| byte != 0) {
            return Err(ParseError::Unknown);
        }
        padded[..known.len()].copy_from_slice(known);
        // SAFETY: the struct is all integers, so any bytes make a valid one.
        Ok(Self(unsafe { ptr::read_unaligned(padded.as_ptr().cast()) }))
    }

    /// The whole struct as the kernel sees it, for storing beside the records.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the struct has no padding, and every member of a union fills it.
        unsafe {
            slice::from_raw_parts(ptr::from_ref(&self.0).cast(), size_of::<perf_event_attr>())
        }
    }

    /// The C struct.
    pub fn raw(&self) -> &perf_event_attr {
        &self.0
    }

    /// The C struct, to set what the builder cannot or will not.
    pub fn raw_mut(&mut self) -> &mut perf_event_attr {
        &mut self.0
    }

    pub(crate) fn config1(&self) -> u64 {
        // SAFETY: all members of this union are integers of one size.
        unsafe { self.0.__bindgen_anon_3.config1 }
    }

    /// The clock of [`Sample::clock`](crate::Sample::clock), if samples have that field.
    pub fn second_clock(&self) -> Option<Clock> {
        if self.0.sample_type & abi::PERF_SAMPLE_CLOCK == 0 {
            return None;
        }
        let id = match self.0.use_sample_clockid() {
            0 => libc::CLOCK_MONOTONIC,
            _ => self.0.sample_clockid.into(),
        };
        Clock::ALL.into_iter().find(|clock| clock.id() == id)
    }

    pub(crate) fn read_format(&self) -> ReadFormat {
        ReadFormat::from_bits_retain(self.0.read_format)
    }

    /// The sampling period, or with the `freq` flag the frequency.
    pub fn period_or_frequency(&self) -> u64 {
        // SAFETY: both members of the union are a u64.
        unsafe { self.0.__bindgen_anon_1.sample_period }
    }
}

impl From<perf_event_attr> for Attr {
    fn from(raw: perf_event_attr) -> Self {
        Self(raw)
    }
}

/// Lists the fields that are not zero.
impl fmt::Debug for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let raw = &self.0;
        let mut out = f.debug_struct("Attr");
        out.field("type", &raw.type_).field("size", &raw.size);
        // SAFETY: all members of these unions are integers of one size.
        let (wakeup, config1, config2) = unsafe {
            (
                raw.__bindgen_anon_2.wakeup_events,
                raw.__bindgen_anon_3.config1,
                raw.__bindgen_anon_4.config2,
            )
        };
        let masks = [
            ("config", raw.config),
            ("config1", config1),
            ("config2", config2),
            ("config3", raw.config3),
            ("sample_type", raw.sample_type),
            ("read_format", raw.read_format),
            ("flags", raw._bitfield_1.get(0, 64)),
            ("branch_sample_type", raw.branch_sample_type),
            ("sample_regs_user", raw.sample_regs_user),
            ("sample_regs_intr", raw.sample_regs_intr),
        ];
        for (name, mask) in masks.into_iter().filter(|&(_, mask)| mask != 0) {
            out.field(name, &format_args!("{mask:#x}"));
        }
        let numbers: [(_, i128); 8] = [
            (
                if raw.freq() == 1 {
                    "sample_freq"
                } else {
                    "sample_period"
                },
                self.period_or_frequency().into(),
            ),
            ("wakeup", wakeup.into()),
            ("bp_type", raw.bp_type.into()),
            ("sample_stack_user", raw.sample_stack_user.into()),
            ("sample_max_stack", raw.sample_max_stack.into()),
            ("aux_sample_size", raw.aux_sample_size.into()),
            ("clockid", raw.clockid.into()),
            ("sample_clockid", raw.sample_clockid.into()),
        ];
        for (name, number) in numbers.into_iter().filter(|&(_, number)| number != 0) {
            out.field(name, &number);
        }
        out.finish()
    }
}

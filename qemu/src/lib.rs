//! Starts, watches and stops a QEMU virtual machine that boots a Linux kernel.
//!
//! A [`Spec`] says what to boot and [`Vm::start`] boots it, or restores a [`Snapshot`] of it. The
//! guest gets a console and one virtio port. Everything reaches QEMU as an inherited descriptor,
//! so there are no temporary files or socket names, and QEMU dies with the thread that started it.
//!
//! This crate is internal to `perfclock-harness`, and any release may change it.

mod accel;
mod arch;
mod child;
mod cpu;
mod devices;
mod guard;
mod image;
mod machine;
mod origin;
mod qmp;
mod snapshot;
mod spec;
mod stopwatch;
mod tsc;
mod virtiofsd;
mod virtual_time;
mod vm;

pub use accel::{Accel, banner, probe_kvm};
pub use arch::Arch;
pub use cpu::CpuState;
pub use devices::{Devices, Export, Server};
pub use image::{check_image, image_release};
pub use origin::Origin;
pub use snapshot::Snapshot;
pub use spec::Spec;
pub use virtiofsd::Virtiofsd;
pub use virtual_time::VIRTUAL_EPOCH;
pub use vm::{Event, Stop, Vm};

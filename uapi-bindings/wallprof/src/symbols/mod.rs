//! From addresses to frames: unwinding, and names from symbols, debug information and JITs.

mod binaries;
mod binary;
mod debuginfod;
mod declarations;
mod demangle;
mod dwarf;
mod elf;
mod flaw;
mod frame;
mod go;
mod jit;
mod layout;
mod plt;
mod recorded;
mod resolve;
mod role;
mod search;
mod sites;
mod space;
mod table;
mod units;
mod unwind;

pub(crate) use demangle::parameters;
pub(crate) use elf::{build_id, fingerprint, open_regular};
pub(crate) use flaw::{Flaw, LARGEST_COPY};
pub(crate) use frame::{Frame, Origin, Role};
pub(crate) use recorded::{Fingerprint, JitFile, KeptBinary, Recorded};
pub(crate) use resolve::{Options, Resolver, kernel_addresses};
pub(crate) use sites::SiteId;
use space::BinaryId;
pub(crate) use space::{AddressSpace, Mapping};
pub(crate) use unwind::LARGEST_STACK;

//! The distinct places that stacks pass through. Each is looked up in its binary only once.

use rustc_hash::FxHashMap;

use super::binaries::Binaries;
use super::jit::{Jit, JitPlace};
use super::unwind::{Code, Rule, code};
use super::{AddressSpace, BinaryId, Flaw, Mapping};
use crate::arch::{Arch, Registers};

/// One frame of the machine's stack, which is several of the source's where calls were inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct SiteId(u32);

impl SiteId {
    /// Ids count up from zero.
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Site {
    Kernel(u64),
    /// With the linker's address.
    Code(BinaryId, u64),
    /// In a binary that is not to be had, or in generated code that has no name.
    Nameless(BinaryId),
    Jit(JitPlace),
    /// Says something in place of a function.
    Note(&'static str),
    Mark(Flaw),
}

#[derive(Default)]
pub(super) struct Sites {
    ids: FxHashMap<Site, SiteId>,
    all: Vec<Site>,
    /// By address, which is quicker to hash than a site.
    in_kernel: FxHashMap<u64, SiteId>,
    /// By offset in the file and by whether that is a return address, so that processes share them.
    /// `None` for what cannot be a return address.
    rules: FxHashMap<(BinaryId, u64, bool), Option<(SiteId, Rule)>>,
    frame_pointer_heights: FxHashMap<(BinaryId, u64), Option<u64>>,
}

impl Sites {
    pub(super) fn intern(&mut self, site: Site) -> SiteId {
        intern(&mut self.ids, &mut self.all, site)
    }

    #[inline]
    pub(super) fn in_kernel(&mut self, address: u64) -> SiteId {
        if let Some(&id) = self.in_kernel.get(&address) {
            return id;
        }
        let id = self.intern(Site::Kernel(address));
        self.in_kernel.insert(address, id);
        id
    }

    pub(super) fn get(&self, id: SiteId) -> Site {
        self.all[id.index()]
    }

    fn in_file(
        &mut self,
        binaries: &Binaries,
        mapping: &Mapping,
        ip: u64,
        is_return: bool,
    ) -> Option<(SiteId, &Rule)> {
        let (id, offset) = (mapping.binary, mapping.offset_of(ip));
        let found = self
            .rules
            .entry((id, offset, is_return))
            .or_insert_with(|| {
                let past = u64::from(is_return);
                let binary = binaries.get(id);
                let address =
                    binary.and_then(|binary| binary.layout.address(offset.wrapping_sub(past)));
                let (site, rule) = match binary.zip(address) {
                    Some((binary, address)) => {
                        match binary.locate(address.wrapping_add(past), is_return)? {
                            (_, rule) if rule.is_signal_return() => (Site::Note("[signal]"), rule),
                            (address, rule) => (Site::Code(id, address), rule),
                        }
                    }
                    None => (Site::Nameless(id), Rule::FramePointer { sure: false }),
                };
                Some((intern(&mut self.ids, &mut self.all, site), rule))
            });
        found.as_ref().map(|(site, rule)| (*site, rule))
    }
}

fn intern(ids: &mut FxHashMap<Site, SiteId>, all: &mut Vec<Site>, site: Site) -> SiteId {
    *ids.entry(site).or_insert_with(|| {
        all.push(site);
        SiteId(all.len() as u32 - 1)
    })
}

/// A process's code at the time of a sample, and the sites of that sample so far.
pub(super) struct Process<'a> {
    pub(super) arch: Arch,
    pub(super) pid: u32,
    pub(super) time: u64,
    pub(super) space: &'a AddressSpace,
    pub(super) binaries: &'a Binaries,
    pub(super) jit: &'a Jit,
    pub(super) sites: &'a mut Sites,
    pub(super) stack: &'a mut Vec<SiteId>,
    /// Most callers are in their callee's binary.
    pub(super) last: Option<&'a Mapping>,
}

impl<'a> Process<'a> {
    fn mapping(&mut self, address: u64) -> Option<&'a Mapping> {
        if !self.last.is_some_and(|last| last.contains(address)) {
            self.last = self.space.containing(address);
        }
        self.last
    }

    pub(super) fn is_in_exec(&mut self, registers: &Registers) -> bool {
        let ip = registers.get(self.arch.ip()).unwrap_or(0);
        let before = self.mapping(ip).map(|mapping| {
            let binary = self.binaries.get(mapping.binary)?;
            Some(
                binary
                    .elf
                    .around(binary.layout.address(mapping.offset_of(ip))?)
                    .0,
            )
        });
        code::is_in_exec(self.arch, registers, before.map(Option::unwrap_or_default))
    }

    /// The runtimes that name their code keep frame pointers, or can be told to.
    fn generated(
        &self,
        mapping: Option<&Mapping>,
        ip: u64,
        is_return: bool,
    ) -> Option<(Site, &'static Rule)> {
        let address = ip.wrapping_sub(u64::from(is_return));
        let mut owners = [self.pid]
            .into_iter()
            .chain(mapping.map(|mapping| mapping.pid));
        let place = owners.find_map(|pid| self.jit.find(pid, address, self.time));
        let is_python = place.is_some_and(|place| self.jit.is_python_trampoline(place));
        let rule = match (is_python, is_return) {
            (true, true) if self.arch == Arch::X86_64 => &Rule::PythonTrampoline,
            (true, false) => &Rule::FramePointer { sure: false },
            _ => &Rule::FramePointer { sure: true },
        };
        let site = place
            .map(Site::Jit)
            .or(mapping.map(|mapping| Site::Nameless(mapping.binary)));
        Some((site?, rule))
    }
}

impl Code for Process<'_> {
    #[inline]
    fn enter(&mut self, ip: u64, is_return: bool) -> Option<&Rule> {
        let (site, rule) = match self.mapping(ip.wrapping_sub(u64::from(is_return))) {
            Some(mapping) if !self.binaries.is_generated(mapping.binary) => {
                self.sites.in_file(self.binaries, mapping, ip, is_return)?
            }
            mapping => {
                let unknown = (Site::Note("[unknown]"), &Rule::FramePointer { sure: false });
                let (site, rule) = self
                    .generated(mapping, ip, is_return)
                    .or((!is_return).then_some(unknown))?;
                (self.sites.intern(site), rule)
            }
        };
        self.stack.push(site);
        Some(rule)
    }

    fn frame_pointer_height(&mut self, ip: u64) -> Option<u64> {
        let mapping = self.mapping(ip.wrapping_sub(1))?;
        let (id, offset) = (mapping.binary, mapping.offset_of(ip));
        *self
            .sites
            .frame_pointer_heights
            .entry((id, offset))
            .or_insert_with(|| {
                let binary = self.binaries.get(id)?;
                binary.frame_pointer_height(
                    binary
                        .layout
                        .address(offset.wrapping_sub(1))?
                        .wrapping_add(1),
                )
            })
    }

    fn is_called_before(&mut self, ip: u64, return_address: u64) -> bool {
        let mut judge = || {
            let mapping = self.mapping(ip.wrapping_sub(1))?;
            let id = mapping.binary;
            let caller = self.mapping(return_address).filter(|it| it.binary == id)?;
            let offsets = [mapping.offset_of(ip), caller.offset_of(return_address)];
            let binary = self.binaries.get(id)?;
            let [ip, return_address] = offsets.map(|it| binary.layout.address(it));
            Some(binary.is_called_before(ip?, return_address?))
        };
        judge() == Some(true)
    }

    fn is_return_address(&mut self, ip: u64) -> bool {
        let depth = self.stack.len();
        let entered = self.enter(ip, true).is_some();
        self.stack.truncate(depth);
        entered
    }
}

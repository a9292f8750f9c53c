//! Turns a sample's kernel callchain, user registers and stack bytes into sites, and those into
//! named frames.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use perfclock::Sample;
use perfclock::record::{CpuMode, FileId, Mmap};
use perfclock::sys::bindings::PERF_SAMPLE_REGS_ABI_64;
use perfclock::wallclock::Gap;
use rustc_hash::FxHashSet;

use super::binaries::Binaries;
use super::flaw::LARGEST_COPY;
use super::jit::Jit;
use super::search::Search;
use super::sites::{Process, Site, SiteId, Sites};
use super::unwind::{Code, Ending, Rule, unwind};
use super::{AddressSpace, BinaryId, Flaw, Frame, Mapping, Recorded, Role, role};
use crate::arch::{Arch, Syscall};
use crate::text::{printable, warn};

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Where to look first for binaries and their debug files.
    pub(crate) binaries: Vec<PathBuf>,
    pub(crate) no_inline: bool,
}

pub(crate) struct Resolver {
    arch: Arch,
    stack_size: u32,
    no_inline: bool,
    kernel_symbols: BTreeMap<u64, String>,
    binaries: Binaries,
    jit: Jit,
    /// The JIT files that the recording did not save, and that have been looked for on disk.
    sought: FxHashSet<PathBuf>,
    saved_jit: FxHashSet<u32>,
    sites: Sites,
    /// The sites of the sample in hand.
    stack: Vec<SiteId>,
}

/// An address inside each function of the kernel callchain, innermost first.
pub(crate) fn kernel_addresses<'a>(sample: &Sample<'a>) -> impl Iterator<Item = u64> + use<'a> {
    let in_kernel = sample.record().cpu_mode() == CpuMode::Kernel;
    let alone = sample
        .ip()
        .filter(|_| in_kernel && sample.callchain().is_none());
    let chain = sample.callchain().unwrap_or_default().kernel_frames();
    chain
        .chain(alone)
        .enumerate()
        .map(|(depth, address)| address.saturating_sub(u64::from(depth > 0)))
}

impl Resolver {
    pub(crate) fn new(options: Options, recorded: Recorded) -> Result<Self> {
        for directory in &options.binaries {
            ensure!(
                directory.is_dir(),
                "--binaries {}: not a directory",
                directory.display()
            );
        }
        Ok(Self {
            arch: recorded.arch,
            stack_size: recorded.stack_size,
            no_inline: options.no_inline,
            binaries: Binaries::new(&recorded, Search::new(options.binaries)),
            jit: Jit::new(&recorded.jit),
            sought: FxHashSet::default(),
            saved_jit: recorded.jit.iter().map(|file| file.pid).collect(),
            kernel_symbols: recorded.kernel_symbols,
            sites: Sites::default(),
            stack: Vec::new(),
        })
    }

    /// Notes an executable mapping, for its process's address space.
    pub(crate) fn map(&mut self, mmap: &Mmap) -> Mapping {
        let build_id = match mmap.file_id {
            Some(FileId::BuildId(id)) => id,
            _ => &[],
        };
        let (path, pid) = (mmap.path.as_os_str().as_bytes(), mmap.thread.pid);
        let binary = self.binaries.intern(path, build_id);
        let offsets = mmap.file_offset..mmap.file_offset.saturating_add(mmap.length);
        self.binaries.note_mapped(binary, offsets);
        let name = mmap.path.file_name().unwrap_or_default().as_bytes();
        if name.starts_with(b"jit-") && name.ends_with(b".dump") {
            self.seek_jit_file(pid, mmap.path);
        } else if self.binaries.is_generated(binary) {
            self.seek_jit_file(pid, format!("/tmp/perf-{pid}.map").as_ref());
        }
        Mapping {
            start: mmap.address,
            end: mmap.address.saturating_add(mmap.length),
            file_offset: mmap.file_offset,
            binary,
            pid,
        }
    }

    fn seek_jit_file(&mut self, pid: u32, path: &Path) {
        if !self.saved_jit.contains(&pid) && self.sought.insert(path.into()) {
            for copy in self.binaries.unchanged_copies(path).take(1) {
                self.jit.add_from_disk(pid, &copy);
            }
        }
    }

    /// The global variable at a run-time address.
    pub(crate) fn variable_name(&self, space: &AddressSpace, address: u64) -> Option<String> {
        let mapping = space.nearest_below(address)?;
        self.binaries
            .get(mapping.binary)?
            .variable_name(mapping, address)
    }

    /// Finds the sample's [`Resolver::stack`], and the system call that it is in.
    pub(crate) fn resolve(&mut self, sample: &Sample, space: &AddressSpace) -> Option<Syscall> {
        self.stack.clear();
        // Nameless frames say nothing that one of them does not.
        let shown = if self.kernel_symbols.is_empty() {
            1
        } else {
            usize::MAX
        };
        for address in kernel_addresses(sample).take(shown) {
            self.stack.push(self.sites.in_kernel(address));
        }
        let interval = sample.interval();
        let number = interval.and_then(|it| Some(it.wait?.syscall?.number));
        let (root, syscall) = self.add_user_sites(sample, number, space);
        let root = match interval.and_then(|interval| interval.gap) {
            Some(Gap::Shed) => Some(Site::Mark(Flaw::Shed)),
            Some(Gap::Withheld) => Some(Site::Mark(Flaw::Withheld)),
            Some(Gap::Unreadable) if matches!(root, Some(Site::Mark(_))) => {
                Some(Site::Mark(Flaw::Unreadable))
            }
            _ if self.stack.is_empty() => root.or(Some(Site::Mark(Flaw::NoStack))),
            _ => root,
        };
        self.stack.extend(root.map(|root| self.sites.intern(root)));
        syscall
    }

    /// Innermost first. The mark of a flaw comes last.
    pub(crate) fn stack(&self) -> &[SiteId] {
        &self.stack
    }

    /// Gives what stands above the outermost frame, unless that is the thread's first.
    fn add_user_sites(
        &mut self,
        sample: &Sample,
        number: Option<u32>,
        space: &AddressSpace,
    ) -> (Option<Site>, Option<Syscall>) {
        let mut process = Process {
            arch: self.arch,
            pid: sample.thread().map_or(0, |thread| thread.pid),
            time: sample.time().unwrap_or(u64::MAX),
            space,
            binaries: &self.binaries,
            jit: &self.jit,
            sites: &mut self.sites,
            stack: &mut self.stack,
            last: None,
        };
        let Some((sampled, stack)) = sample.user_registers().zip(sample.user_stack()) else {
            return (follow_callchain(sample, &mut process), None);
        };
        if sampled.values.is_empty() {
            return (None, None);
        } else if sampled.abi != u64::from(PERF_SAMPLE_REGS_ABI_64) {
            return (Some(Site::Note("[32-bit code]")), None);
        }
        let registers = self.arch.registers(sampled);
        // Between two programs the registers are still the old one's, and its stack is gone.
        if stack.bytes.iter().all(|&byte| byte == 0) && process.is_in_exec(&registers) {
            return (Some(Site::Note("[exec]")), None);
        }
        let copy_was_full = stack.bytes.len() as u32 >= self.stack_size.min(LARGEST_COPY);
        let root = match unwind(self.arch, &registers, stack.bytes, &mut process) {
            Ending::Complete => None,
            Ending::GoSystemStack => Some(Site::Note("[Go system stack]")),
            Ending::OutOfStack if copy_was_full => Some(Site::Mark(Flaw::Truncated)),
            Ending::OutOfStack | Ending::Lost => Some(Site::Mark(Flaw::Incomplete)),
        };
        (root, self.arch.syscall(number, &registers, stack.bytes))
    }

    /// Innermost first: the inlined functions, then the one that holds them.
    pub(crate) fn frames(&self, site: SiteId) -> Vec<Frame> {
        match self.sites.get(site) {
            Site::Kernel(address) => {
                let symbol = self.kernel_symbols.range(..=address).next_back();
                let name = symbol.map_or("[kernel]".into(), |(_, name)| printable(name.as_bytes()));
                vec![Frame {
                    kernel: true,
                    role: Role::Kernel,
                    ..Frame::named(name)
                }]
            }
            Site::Code(binary, address) => self.frames_in(binary, Some(address)),
            Site::Nameless(binary) => self.frames_in(binary, None),
            Site::Jit(place) => vec![self.jit.frame(place)],
            Site::Note(text) => vec![Frame::named(text)],
            Site::Mark(flaw) => vec![Frame::named(flaw.mark())],
        }
    }

    fn frames_in(&self, id: BinaryId, address: Option<u64>) -> Vec<Frame> {
        let path = self.binaries.label(id);
        let name = path
            .rsplit('/')
            .next()
            .unwrap_or(path)
            .trim_matches(['[', ']']);
        let mut frames = match self.binaries.get(id).zip(address) {
            Some((binary, address)) => binary.frames(address, name),
            None => vec![Frame::named(format!("[{name}]"))],
        };
        frames.retain(|frame| !(frame.inlined && (self.no_inline || frame.name.is_empty())));
        for frame in &mut frames {
            frame.binary = Some(path.clone());
            frame.role = role::of_native(frame);
        }
        frames
    }

    /// The flaw that a site stands for, if it is a mark.
    pub(crate) fn flaw(&self, site: SiteId) -> Option<Flaw> {
        match self.sites.get(site) {
            Site::Mark(flaw) => Some(flaw),
            _ => None,
        }
    }

    /// Warns of the binaries of these sites that are missing or have changed, and of generated
    /// code without names.
    pub(crate) fn warn_of_binaries(&self, shown: impl Iterator<Item = SiteId>) {
        let nameless = BTreeSet::from_iter(shown.filter_map(|site| match self.sites.get(site) {
            Site::Nameless(binary) => Some(binary),
            _ => None,
        }));
        let warnings = nameless
            .iter()
            .filter_map(|&binary| self.binaries.warning(binary));
        BTreeSet::from_iter(warnings).into_iter().for_each(warn);
        if self.jit.is_empty()
            && nameless
                .iter()
                .any(|&binary| self.binaries.is_generated(binary))
        {
            warn(
                "generated code has no names unless its runtime writes a perf map: run node with \
                 --perf-basic-prof --interpreted-frames-native-stack, and java with \
                 -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
            );
        }
    }
}

/// For stock perf's samples without a stack copy: the kernel's walk by frame pointers, or one address.
fn follow_callchain(sample: &Sample, process: &mut Process) -> Option<Site> {
    let in_user = sample.record().cpu_mode() == CpuMode::User;
    let alone = sample
        .ip()
        .filter(|_| in_user && sample.callchain().is_none());
    let mut is_return = false;
    for ip in sample
        .callchain()
        .unwrap_or_default()
        .user_frames()
        .chain(alone)
    {
        match process.enter(process.arch.code_address(ip), is_return) {
            Some(Rule::Outermost) => return None,
            Some(_) => is_return = true,
            None => break,
        }
    }
    Some(Site::Mark(Flaw::Incomplete))
}

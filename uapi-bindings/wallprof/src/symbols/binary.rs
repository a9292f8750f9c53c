//! One binary: the frames at an address and the way to their caller, from the best source it has.

use std::cell::OnceCell;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use object::Object;

use super::dwarf::Dwarf;
use super::elf::Elf;
use super::go::GoTable;
use super::layout::Layout;
use super::plt::Plt;
use super::search::Search;
use super::table::{Symbol, SymbolTable};
use super::unwind::{CallFrames, Rule, code, x86};
use super::{Frame, Mapping};
use crate::arch::Arch;

/// Whatever is costly to find or to parse waits until an address needs it.
pub(super) struct Binary {
    pub(super) elf: Elf,
    pub(super) layout: Layout,
    arch: Arch,
    recorded_path: Rc<Path>,
    search: Rc<Search>,
    plt: Plt,
    go: Option<GoTable>,
    eh_frame: Option<CallFrames>,
    debug_frame: OnceCell<Option<CallFrames>>,
    separate: OnceCell<Option<Elf>>,
    symbols: OnceCell<SymbolTable>,
    dwarf: OnceCell<Option<Dwarf>>,
}

impl Binary {
    pub(super) fn new(
        arch: Arch,
        elf: Elf,
        layout: Layout,
        recorded_path: Rc<Path>,
        search: Rc<Search>,
    ) -> Self {
        Self {
            plt: Plt::new(&elf),
            go: GoTable::new(arch, &elf),
            eh_frame: CallFrames::eh_frame(arch, &elf),
            elf,
            layout,
            arch,
            recorded_path,
            search,
            debug_frame: OnceCell::new(),
            separate: OnceCell::new(),
            symbols: OnceCell::new(),
            dwarf: OnceCell::new(),
        }
    }

    /// The functions at an address, innermost first. One that has no name gets its start address.
    pub(super) fn frames(&self, address: u64, file_name: &str) -> Vec<Frame> {
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(address)) {
            return function.frames();
        }
        if let Some(name) = self.plt.name(&self.elf, address) {
            return vec![Frame::named(name)];
        }
        let mut frames = self
            .dwarf()
            .map(|dwarf| dwarf.frames(address))
            .unwrap_or_default();
        let mut outermost = frames.pop().unwrap_or_default();
        // Symbols have the names that callers use, and DWARF those of internal aliases.
        // A lambda's would differ from the one that its inlined copies have.
        let symbol = self.function_symbol(address);
        if let Some(symbol) = symbol.filter(|_| !outermost.name.contains("{lambda}")) {
            if outermost.name.is_empty() {
                outermost.origin = self.symbols().origin(symbol).map(Rc::new);
            }
            outermost.name = self.symbols().name(symbol);
        } else if outermost.name.is_empty() {
            let entry = self.is_at_entry(address).then(|| self.elf.file.entry());
            let start = self.function_start(address).or(entry).unwrap_or(address);
            outermost.name = format!("[{file_name}+{start:#x}]");
        }
        outermost.inlined = false;
        frames.push(outermost);
        frames
    }

    /// The variable at a run-time address, if it belongs to the binary whose code `mapping` holds.
    pub(super) fn variable_name(&self, mapping: &Mapping, address: u64) -> Option<String> {
        let mapped = mapping.file_offset..mapping.offset_of(mapping.end);
        let displacement = self.layout.displacement(mapped)?;
        let address = mapping.offset_of(address).wrapping_add(displacement);
        let symbol = self.symbols().containing(address)?;
        Some(match address - symbol.start {
            0 => self.symbols().name(symbol),
            offset => format!("{}+{offset:#x}", self.symbols().name(symbol)),
        })
    }

    /// The address that stands for a frame that goes on at `ip`, and the way to its caller.
    ///
    /// `None` if `ip` should be a return address but cannot be one.
    pub(super) fn locate(&self, ip: u64, is_return: bool) -> Option<(u64, Rule)> {
        let (before, after) = self.elf.around(ip);
        if let Some(rule) = code::signal_return(self.arch, before, after) {
            return Some((ip, rule));
        }
        // A return address may lie just past the end of the function that made the call.
        let address = ip.wrapping_sub(u64::from(is_return));
        if let Some(function) = self.go.as_ref().and_then(|go| go.function(address)) {
            // A goroutine's stack starts with a return into `goexit` that no call made.
            let rule = function.rule();
            let is_possible = !is_return
                || matches!(rule, Rule::Outermost)
                || code::ends_with_call(self.arch, before);
            return is_possible.then_some((address, rule));
        }
        let tabled = self.tabled_rule(address);
        if is_return && !code::ends_with_call(self.arch, before) {
            return match tabled {
                Some(rule) if rule.is_signal_return() => Some((address, rule)),
                // `makecontext` starts a stack with a return into the top of a function.
                _ => (self.function_start(ip) == Some(ip)).then_some((ip, Rule::Outermost)),
            };
        }
        let may_be_in_clone =
            !is_return && code::may_be_in_clone(self.arch, before, tabled.is_some());
        let rule = tabled.unwrap_or_else(|| self.inferred_rule(ip, is_return));
        if may_be_in_clone && self.thread_starts_after(ip) {
            return Some((address, Rule::Clone(Box::new(rule))));
        }
        Some((address, rule))
    }

    /// For a frame that goes on at `ip`, after a call or a system call.
    pub(super) fn frame_pointer_height(&self, ip: u64) -> Option<u64> {
        let start = self
            .function_start(ip.wrapping_sub(1))
            .filter(|_| self.arch == Arch::X86_64)?;
        x86::frame_pointer_height(&self.elf, start, ip)
    }

    /// Whether `return_address` follows a direct call of the function that goes on at `ip`.
    pub(super) fn is_called_before(&self, ip: u64, return_address: u64) -> bool {
        let callee = code::direct_callee(self.elf.around(return_address).0, return_address);
        self.arch == Arch::X86_64
            && callee.is_some()
            && callee == self.function_start(ip.wrapping_sub(1))
    }

    /// For code without unwind tables: start-up code, stubs, assembly and V8's builtins.
    fn inferred_rule(&self, ip: u64, is_return: bool) -> Rule {
        let address = ip.wrapping_sub(u64::from(is_return));
        if self.is_at_entry(address) {
            return Rule::Outermost;
        }
        let (before, _) = self.elf.around(ip);
        if is_return && code::starts_musl_thread(before) {
            return Rule::Outermost;
        }
        let function = self.symbols().containing(address);
        let name = self
            .function_symbol(address)
            .map(|symbol| self.symbols().name(symbol))
            .unwrap_or_default();
        // V8's bytecode handlers run in the frame that the interpreter made.
        let is_v8 = name.starts_with("Builtins_");
        // The rarely used part of a function is entered by a jump, with the frame already made.
        let start = function
            .map(|it| it.start)
            .filter(|_| !is_v8 && !name.contains(".cold"));
        let rule = match self.arch {
            Arch::X86_64 => start
                .and_then(|start| x86::follow_from_start(&self.elf, start, ip, is_return))
                .or_else(|| {
                    x86::follow_to_return(&self.elf, ip, is_return)
                        .filter(|_| !(is_v8 && is_return))
                }),
            Arch::Aarch64 if self.plt.stub(address).is_some() => Some(Rule::leaf(self.arch)),
            Arch::Aarch64 => start
                .filter(|start| {
                    code::sets_x29(&before[before.len().saturating_sub((ip - start) as usize)..])
                })
                .map(|_| Rule::FramePointer { sure: true }),
        };
        rule.unwrap_or(Rule::FramePointer { sure: is_v8 })
    }

    /// Whether an address is in an entry point that has no unwind tables, as the loader's has not.
    fn is_at_entry(&self, address: u64) -> bool {
        const LONGEST_START: u64 = 0x60;
        let entry = self.elf.file.entry();
        entry != 0
            && address.wrapping_sub(entry) < LONGEST_START
            && self.function_start(entry).is_none()
            && self
                .symbols()
                .containing(address)
                .is_none_or(|symbol| symbol.start == entry)
    }

    /// Whether a thread's first function follows, as it does the system call in `clone`.
    fn thread_starts_after(&self, ip: u64) -> bool {
        let mut ahead = (4..=48)
            .step_by(4)
            .map(|distance| ip.wrapping_add(distance));
        ahead.any(|at| {
            matches!(self.tabled_rule(at), Some(Rule::Outermost))
                && self.function_start(at) != Some(self.elf.file.entry())
        })
    }

    fn tabled_rule(&self, address: u64) -> Option<Rule> {
        self.call_frames().find_map(|table| table.rule(address))
    }

    fn function_start(&self, address: u64) -> Option<u64> {
        self.call_frames()
            .find_map(|table| table.function_start(address))
    }

    fn call_frames(&self) -> impl Iterator<Item = &CallFrames> {
        let load = || {
            let of = |elf| CallFrames::debug_frame(self.arch, elf);
            of(&self.elf).or_else(|| of(self.separate()?))
        };
        let debug_frame = std::iter::once_with(move || self.debug_frame.get_or_init(load));
        self.eh_frame.iter().chain(debug_frame.flatten())
    }

    fn function_symbol(&self, address: u64) -> Option<Symbol> {
        self.symbols().containing(address).or_else(|| {
            let label = self.symbols().label_before(address)?;
            let start = self.function_start(address);
            start
                .is_none_or(|start| start <= label.start)
                .then_some(label)
        })
    }

    fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            if self.elf.has(".symtab") && self.elf.has(".debug_info") {
                return SymbolTable::new([&self.elf]);
            }
            let mini = self.mini_debug_info();
            SymbolTable::new(
                [Some(&self.elf), self.separate(), mini.as_ref()]
                    .into_iter()
                    .flatten(),
            )
        })
    }

    /// Fedora keeps the symbols that are not exported in a compressed ELF file within the binary.
    fn mini_debug_info(&self) -> Option<Elf> {
        const LARGEST: u64 = 1 << 30;
        let xz = lzma_rust2::XzReader::new(self.elf.section(".gnu_debugdata")?, true);
        let mut bytes = Vec::new();
        xz.take(LARGEST).read_to_end(&mut bytes).ok()?;
        Elf::parse(&self.elf.path, bytes.leak()).ok()
    }

    fn dwarf(&self) -> Option<&Dwarf> {
        let load = || {
            let debug = self.separate().unwrap_or(&self.elf);
            let homes = [&*self.elf.path, &debug.path, &self.recorded_path];
            Dwarf::new(debug, homes.map(Path::to_owned).into(), self.search.clone())
        };
        self.dwarf.get_or_init(load).as_ref()
    }

    fn separate(&self) -> Option<&Elf> {
        let find = || {
            let stripped = !self.elf.has(".debug_info");
            stripped.then(|| self.search.debug_file(&self.elf, &self.recorded_path))?
        };
        self.separate.get_or_init(find).as_ref()
    }
}

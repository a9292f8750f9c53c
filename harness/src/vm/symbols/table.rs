//! The symbols and the debug information of one file.

use std::{
    fs,
    path::{Component, Path, PathBuf},
    process::Command,
};

use addr2line::Loader;
use object::{Object, ObjectSymbol, SymbolKind, read::elf::ElfFile64};
use perfclock_qemu::Arch;
use serde::Serialize;

use crate::{
    host::job,
    kbuild::{Kernel, toolchain::Toolchain},
};

/// No function is longer; an address this far past the last symbol is not code.
const MAX_FUNCTION: u64 = 64 << 10;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Symbol {
    address: u64,
    /// One that is not code only ends the one before.
    is_code: bool,
    name: String,
}

/// Those of one file: the kernel, or a module.
pub(in crate::vm) struct Table {
    /// Sorted by address.
    table: Vec<Symbol>,
    debug: Option<Loader>,
    /// Where source files were for the build, and what to show for that.
    moved: Vec<(PathBuf, PathBuf)>,
}

/// A line of source, in a function that may have been inlined.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SourceLine {
    pub function: String,
    pub file: String,
    pub line: u32,
}

impl Table {
    /// From `System.map`, else from `vmlinux`, else none.
    pub(super) fn of(kernel: &Kernel) -> Self {
        let elf = kernel.vmlinux.as_ref().unwrap_or(&kernel.image);
        let map = kernel
            .system_map
            .as_ref()
            .and_then(|path| fs::read_to_string(path).ok());
        let mut table = match map {
            Some(map) => map.lines().filter_map(parse_map_line).collect(),
            None => fs::read(elf)
                .ok()
                .and_then(|elf| from_elf(&elf))
                .unwrap_or_default(),
        };
        table.sort();
        let mut symbols = Self {
            table,
            debug: Loader::new(elf).ok(),
            moved: Vec::new(),
        };
        let known = symbols
            .address_of("start_kernel")
            .and_then(|start| symbols.source(start).pop());
        if let Some(top) = known
            .as_ref()
            .and_then(|line| line.file.strip_suffix("init/main.c"))
        {
            symbols.moved.push((top.into(), PathBuf::new()));
        }
        symbols
    }

    /// `moved` is for a module that is not the kernel's own.
    pub(super) fn of_module(
        &self,
        module: &Path,
        moved: &[(PathBuf, PathBuf)],
        arch: Arch,
    ) -> Option<Self> {
        // In a module every section starts at 0. Linking gives each an address of its own.
        let dir = tempfile::tempdir().ok()?;
        let (mut ld, linked) = (
            Command::new(Toolchain::prefix(arch) + "ld"),
            dir.path().join("linked"),
        );
        ld.args([
            "--noinhibit-exec",
            "--unresolved-symbols=ignore-all",
            "--entry=0",
            "-o",
        ]);
        job::output(ld.arg(&linked).arg(module)).ok()?;
        let mut table = from_elf(&fs::read(&linked).ok()?)?;
        table.sort();
        let moved = [moved, &self.moved].concat();
        Some(Self {
            table,
            debug: Loader::new(linked).ok(),
            moved,
        })
    }

    pub(in crate::vm) fn address_of(&self, name: &str) -> Option<u64> {
        Some(
            self.table
                .iter()
                .find(|symbol| symbol.name == name)?
                .address,
        )
    }

    /// The function that holds `address`, and the offset into it.
    pub(in crate::vm) fn find(&self, address: u64) -> Option<(&str, u64)> {
        let after = self
            .table
            .partition_point(|symbol| symbol.address <= address);
        let symbol = &self.table[after.checked_sub(1)?];
        let offset = address - symbol.address;
        (symbol.is_code && offset < MAX_FUNCTION).then_some((&symbol.name, offset))
    }

    /// The innermost inlined function first. Empty without debug information.
    pub(in crate::vm) fn source(&self, address: u64) -> Vec<SourceLine> {
        let Some(Ok(mut frames)) = self.debug.as_ref().map(|debug| debug.find_frames(address))
        else {
            return Vec::new();
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let lines = frames.filter_map(|frame| {
            let (name, place) = (frame.function, frame.location?);
            let file = tidy(place.file?.as_ref());
            let mut shown = self
                .moved
                .iter()
                .filter_map(|(from, to)| Some(to.join(file.strip_prefix(from).ok()?)));
            Some(SourceLine {
                function: name
                    .and_then(|name| Some(name.raw_name().ok()?.into()))
                    .unwrap_or_default(),
                file: tidy_start(&shown.next().unwrap_or(file.clone()))
                    .display()
                    .to_string(),
                line: place.line?,
            })
        });
        lines.collect()
    }

    /// The source of a place as the kernel prints it, with the function's size if that is known.
    pub(super) fn source_at(&self, name: &str, size: Option<u64>, offset: u64) -> Vec<SourceLine> {
        let start = self.debug.as_ref().and_then(|_| self.function(name, size));
        start
            .map(|start| self.source(start + offset))
            .unwrap_or_default()
    }

    /// Static functions share names, and then only the size can tell them apart.
    fn function(&self, name: &str, size: Option<u64>) -> Option<u64> {
        let named = self
            .table
            .iter()
            .filter(|symbol| symbol.is_code && symbol.name == name);
        let mut starts: Vec<_> = named.map(|symbol| symbol.address).collect();
        if starts.len() > 1 {
            let next = |start| {
                self.table
                    .get(self.table.partition_point(|s| s.address <= start))
            };
            starts.retain(|&start| {
                next(start).is_some_and(|next| Some(next.address - start) == size)
            });
        }
        starts.first().copied().filter(|_| starts.len() == 1)
    }
}

/// Without `..`, which leads from the objects back to the source.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = tidy.pop(),
            _ => tidy.push(part),
        }
    }
    tidy
}

fn tidy_start(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}

fn parse_map_line(line: &str) -> Option<Symbol> {
    let mut fields = line.split_whitespace();
    Some(Symbol {
        address: u64::from_str_radix(fields.next()?, 16).ok()?,
        is_code: matches!(fields.next()?, "t" | "T" | "W"),
        name: fields.next()?.into(),
    })
}

fn from_elf(bytes: &[u8]) -> Option<Vec<Symbol>> {
    let file = ElfFile64::<object::LittleEndian>::parse(bytes).ok()?;
    let symbols = file.symbols().filter_map(|symbol| {
        let is_code = symbol.kind() == SymbolKind::Text;
        let name = symbol.name().ok()?;
        (is_code || symbol.kind() == SymbolKind::Data || name.contains("_orc_")).then(|| Symbol {
            address: symbol.address(),
            is_code,
            name: name.into(),
        })
    });
    Some(symbols.collect())
}

//! The functions and variables of ELF symbol tables, searched by address.

use std::cell::RefCell;
use std::ffi::CStr;

use object::elf::Sym64;
use object::read::elf::Sym;
use object::{LittleEndian, Object, ObjectSection, elf};
use rustc_hash::FxHashMap;

use super::Origin;
use super::demangle::{demangle, is_cpp};
use super::elf::{Bytes, Elf};
use crate::text::printable;

#[derive(Clone, Copy, Debug)]
pub(super) struct Symbol {
    pub(super) start: u64,
    table: u32,
    index: u32,
}

/// A large program has half a million symbols, of which a recording needs a few thousand. Only
/// their addresses are read beforehand.
#[derive(Default)]
pub(super) struct SymbolTable {
    sorted: Vec<Symbol>,
    /// Each file's entries and strings.
    tables: Vec<(&'static [Sym64<LittleEndian>], Bytes)>,
    names: RefCell<FxHashMap<(u32, u32), String>>,
    /// The source files, each of which comes before its local symbols.
    files: Vec<Symbol>,
}

impl SymbolTable {
    pub(super) fn new<'a>(files: impl IntoIterator<Item = &'a Elf>) -> Self {
        let mut table = Self::default();
        for elf in files {
            table.add(elf);
        }
        table.sorted = in_order(table.sorted);
        table
    }

    fn add(&mut self, elf: &Elf) -> Option<()> {
        let is_whole = !elf.file.elf_symbol_table().is_empty();
        let table = if is_whole {
            elf.file.elf_symbol_table()
        } else {
            elf.file.elf_dynamic_symbol_table()
        };
        let strings = elf
            .file
            .section_by_index(table.string_section())
            .ok()?
            .data()
            .ok()?;
        let text = elf.section_range(".text").unwrap_or_default();
        self.sorted.reserve(table.len());
        for (entry, index) in table.iter().zip(0..) {
            let (start, size) = (entry.st_value(LittleEndian), entry.st_size(LittleEndian));
            let initial = || strings.get(entry.st_name(LittleEndian) as usize);
            // Where a label ends can be told only if the symbols after it are there too.
            let wanted = match entry.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => size > 0 || is_whole,
                elf::STT_OBJECT => size > 0,
                elf::STT_NOTYPE => {
                    is_whole && text.contains(&start) && !matches!(initial(), Some(0 | b'$' | b'.'))
                }
                _ => false,
            };
            let symbol = Symbol {
                start,
                table: self.tables.len() as u32,
                index,
            };
            if wanted && !entry.is_undefined(LittleEndian) {
                self.sorted.push(symbol);
            } else if entry.st_type() == elf::STT_FILE {
                self.files.push(symbol);
            }
        }
        self.tables.push((table.symbols(), strings));
        Some(())
    }

    /// Sizes are honoured: in a stripped library the nearest name is usually the wrong one.
    pub(super) fn containing(&self, address: u64) -> Option<Symbol> {
        const MOST_LABELS_INSIDE: usize = 256;
        let nearby = self.downward(address).take(MOST_LABELS_INSIDE);
        let mut sized = nearby.filter(|&symbol| self.size(symbol) > 0).peekable();
        let start = sized.peek()?.start;
        let aliases = sized.take_while(|symbol| symbol.start == start);
        self.plainest(aliases.filter(|&symbol| address - start < self.size(symbol)))
    }

    /// The nearest symbol, if that has no size to say where it ends, as is common in assembly.
    pub(super) fn label_before(&self, address: u64) -> Option<Symbol> {
        let start = self.downward(address).next()?.start;
        let aliases = self
            .downward(address)
            .take_while(|symbol| symbol.start == start);
        self.plainest(aliases)
            .filter(|&symbol| self.size(symbol) == 0)
    }

    pub(super) fn name(&self, symbol: Symbol) -> String {
        let mut names = self.names.borrow_mut();
        let name = names.entry((symbol.table, symbol.index));
        name.or_insert_with(|| demangle(self.mangled(symbol)))
            .clone()
    }

    pub(super) fn origin(&self, symbol: Symbol) -> Option<Origin> {
        let name = self.mangled(symbol);
        let mangled = is_cpp(name).then_some(name);
        let is_rust = mangled.is_none() && (name.starts_with(b"_Z") || name.starts_with(b"_R"));
        let place = |it: &Symbol| (it.table, it.index);
        let before = self
            .files
            .partition_point(|file| place(file) < place(&symbol));
        let file = self.files[..before].last().map(|&file| self.mangled(file));
        let is_static = self.entry(symbol).is_local() && !is_rust;
        let home = file.filter(|file| is_static && !file.is_empty());
        let home = home.map(|file| printable(file).into());
        (mangled.is_some() || home.is_some()).then_some(Origin { mangled, home })
    }

    fn downward(&self, address: u64) -> impl Iterator<Item = Symbol> {
        let after = self
            .sorted
            .partition_point(|symbol| symbol.start <= address);
        self.sorted[..after].iter().rev().copied()
    }

    /// Among aliases, the name that programmers call.
    fn plainest(&self, aliases: impl Iterator<Item = Symbol>) -> Option<Symbol> {
        let oddness = |&symbol: &Symbol| {
            let name = self
                .mangled(symbol)
                .split(|&byte| byte == b'@')
                .next()
                .unwrap_or_default();
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (
                self.size(symbol) == 0,
                underscores,
                self.entry(symbol).is_local(),
                name.len(),
                name,
            )
        };
        aliases.min_by(|a, b| oddness(a).cmp(&oddness(b)))
    }

    fn entry(&self, symbol: Symbol) -> &Sym64<LittleEndian> {
        &self.tables[symbol.table as usize].0[symbol.index as usize]
    }

    fn size(&self, symbol: Symbol) -> u64 {
        self.entry(symbol).st_size(LittleEndian)
    }

    fn mangled(&self, symbol: Symbol) -> Bytes {
        let strings = self.tables[symbol.table as usize].1;
        let rest = strings.get(self.entry(symbol).st_name(LittleEndian) as usize..);
        CStr::from_bytes_until_nul(rest.unwrap_or_default()).map_or(&[], CStr::to_bytes)
    }
}

/// A radix sort, which for so many takes a fifth of the work of comparing them.
fn in_order(mut symbols: Vec<Symbol>) -> Vec<Symbol> {
    const BITS: u32 = 10;
    let first = symbols.first().map_or(0, |it| it.start);
    let varying = symbols.iter().fold(0, |bits, it| bits | (it.start ^ first));
    let mut spare = symbols.clone();
    for shift in (0..u64::BITS - varying.leading_zeros()).step_by(BITS as usize) {
        let digit = |symbol: &Symbol| (symbol.start >> shift) as usize % (1 << BITS);
        let mut places = [0; 1 << BITS];
        symbols.iter().for_each(|symbol| places[digit(symbol)] += 1);
        let mut before = 0;
        for place in &mut places {
            before += std::mem::replace(place, before);
        }
        for symbol in &symbols {
            let place = &mut places[digit(symbol)];
            spare[*place] = *symbol;
            *place += 1;
        }
        std::mem::swap(&mut symbols, &mut spare);
    }
    symbols
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_are_put_in_order_of_any_addresses() {
        let mut starts = [u64::MAX, 1 << 40, 1025, 7, 1024, 0, 7];
        let symbols = starts.map(|start| Symbol {
            start,
            table: 0,
            index: 0,
        });
        starts.sort_unstable();
        assert!(
            in_order(symbols.into())
                .iter()
                .map(|it| it.start)
                .eq(starts)
        );
    }

    #[test]
    fn the_plainest_alias_wins_and_gaps_have_no_name() {
        let entries = [0, 7].map(|name| Sym64 {
            st_name: object::U32::new(LittleEndian, name),
            st_size: object::U64::new(LittleEndian, 8),
            ..Sym64::default()
        });
        let table = SymbolTable {
            sorted: [0, 1]
                .map(|index| Symbol {
                    start: 16,
                    table: 0,
                    index,
                })
                .into(),
            tables: vec![(entries.to_vec().leak(), b"__read\0read@@GLIBC_2.2\0")],
            ..SymbolTable::default()
        };
        assert_eq!(table.name(table.containing(23).unwrap()), "read");
        assert!(table.containing(15).is_none() && table.containing(24).is_none());
        assert!(table.label_before(24).is_none());
    }
}

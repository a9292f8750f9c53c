//! Where a paused guest has loaded its modules, from its memory.
//!
//! Only the start of `struct module` is the same in every config: a state, a list and the name.

use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SectionKind,
    SymbolKind, read::elf::ElfFile64,
};

const MAX_MODULES: usize = 512;
const NAME_WORDS: usize = 7;
/// The section with the `struct module`.
const OWN: &str = ".gnu.linkonce.this_module";
const PAGE: u64 = 4096;
/// The state of a module whose init has yet to return.
const COMING: u32 = 1;

/// Gives so many words at an address of the guest's.
pub(in crate::vm) type Read<'a> = dyn FnMut(u64, usize) -> Option<Vec<u64>> + 'a;

type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub(in crate::vm) struct Loaded {
    pub name: String,
    file: Vec<u8>,
    /// Its `struct module`.
    words: Vec<u64>,
}

/// `list` is the address of the kernel's `modules`. One that has no `file` is left out.
pub(super) fn all(
    list: u64,
    file: impl Fn(&str) -> Option<Vec<u8>>,
    read: &mut Read,
) -> Vec<Loaded> {
    let (mut found, mut link) = (Vec::new(), read(list, 1).map_or(list, |words| words[0]));
    while link != list
        && found.len() < MAX_MODULES
        && let Some(words) = read(link, 2 + NAME_WORDS)
    {
        let bytes = words[2..].iter().flat_map(|word| word.to_le_bytes());
        let name = bytes
            .take_while(|&byte| byte != 0)
            .map(char::from)
            .collect();
        found.push((name, link.wrapping_sub(8)));
        link = words[0];
    }
    let load = |(name, address): (String, u64)| {
        let file = file(&name)?;
        let size = Elf::parse(&*file).ok()?.section_by_name(OWN)?.size();
        let words = read(address, usize::try_from(size / 8).ok()?)?;
        Some(Loaded { name, file, words })
    };
    found.into_iter().filter_map(load).collect()
}

/// The kernel lays the code sections out in order, those of the init apart from the rest.
fn layout(elf: &Elf, of_init: bool) -> Vec<(SectionIndex, u64)> {
    let is_init = |name: &str| name.starts_with(".init");
    let sections = elf
        .sections()
        .filter(|it| it.kind() == SectionKind::Text && it.name().is_ok_and(is_init) == of_init);
    let mut end = 0_u64;
    Vec::from_iter(sections.map(|section| {
        let start = end.next_multiple_of(section.align().max(1));
        end = start + section.size();
        (section.index(), start)
    }))
}

/// The function at `offset` of a layout, and the offset into it.
fn function_at(elf: &Elf, layout: &[(SectionIndex, u64)], offset: u64) -> Option<(String, u64)> {
    let mut functions = elf
        .symbols()
        .filter(|symbol| symbol.kind() == SymbolKind::Text);
    functions.find_map(|function| {
        let (_, start) = layout
            .iter()
            .find(|it| Some(it.0) == function.section_index())?;
        let inside = offset
            .checked_sub(start + function.address())
            .filter(|&it| it < function.size())?;
        Some((function.name().ok()?.into(), inside))
    })
}

impl Loaded {
    /// The function of this module that holds `address`, and the offset into it.
    pub(super) fn find(&self, address: u64) -> Option<(String, u64)> {
        let (elf, words) = (Elf::parse(&self.file).ok()?, &self.words);
        let own = elf.section_by_name(OWN)?;
        let init = layout(&elf, true);
        let init_base = own.relocations().find_map(|(place, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return None;
            };
            let function = elf
                .symbol_by_index(index)
                .ok()
                .filter(|it| it.name() == Ok("init_module"))?;
            let (_, start) = init
                .iter()
                .find(|it| Some(it.0) == function.section_index())?;
            words
                .get(usize::try_from(place / 8).ok()?)?
                .checked_sub(start + function.address())
        });
        // The nearest page below that the struct points to is where that part of the module begins.
        let base = words
            .iter()
            .copied()
            .filter(|&word| word % PAGE == 0 && word <= address)
            .max()?;
        match init_base == Some(base) {
            true if words[0] as u32 == COMING => function_at(&elf, &init, address - base),
            true => None,
            false => function_at(&elf, &layout(&elf, false), address - base),
        }
    }
}

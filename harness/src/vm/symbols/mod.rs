//! Names, files and lines for places in the kernel's code and in its modules.

mod loaded;
mod table;

use std::{
    cell::RefCell,
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub(super) use loaded::{Loaded, Read};
use regex_lite::Regex;
pub(crate) use table::SourceLine;
pub(super) use table::Table;

use crate::{kbuild::Kernel, text::regex};

/// How the kernel prints a place in its code. One in a module has the module's name after it.
static PLACE: LazyLock<Regex> =
    LazyLock::new(|| regex(r"([\w.]+)\+0x([0-9a-f]+)/0x([0-9a-f]+)(?: \[(\w+))?"));
/// Lines that name the very instruction, and not the one after a call.
static EXACT: LazyLock<Regex> = LazyLock::new(|| regex(r"RIP: |pc : |WARNING: "));

pub(super) struct Symbols {
    pub vmlinux: Table,
    kernel: Kernel,
    /// Each is read when it is first named.
    modules: RefCell<HashMap<String, Option<Table>>>,
}

impl Symbols {
    pub(super) fn of(kernel: &Kernel) -> Self {
        Self {
            vmlinux: Table::of(kernel),
            kernel: kernel.clone(),
            modules: RefCell::default(),
        }
    }

    /// A line of the kernel's log, with the source of the place that it names.
    pub(super) fn annotate(&self, line: &str) -> String {
        let found = PLACE.captures(line).and_then(|place| {
            let [offset, size] = [2, 3].map(|group| u64::from_str_radix(&place[group], 16).ok());
            let is_return = offset? > 0 && !EXACT.is_match(line);
            let (name, offset) = (&place[1], offset? - u64::from(is_return));
            let source = match place.get(4) {
                Some(module) => self.source_in(module.as_str(), name, size, offset),
                None => self.vmlinux.source_at(name, size, offset),
            };
            Some(with_source(line, place.get(0)?.start(), &source))
        });
        found.unwrap_or_else(|| line.into())
    }

    /// Those that a paused guest has loaded, and whose files are at hand.
    pub(super) fn loaded_modules(&self, read: &mut Read) -> Vec<Loaded> {
        let file = |name: &str| fs::read(self.file_of(name)?.0).ok();
        let list = self.vmlinux.address_of("modules");
        list.map_or_else(Vec::new, |list| loaded::all(list, file, read))
    }

    /// The function that holds `address`, the offset into it, and the source, if it is in a module.
    pub(super) fn find_in_modules(
        &self,
        modules: &[Loaded],
        address: u64,
    ) -> Option<(String, u64, Vec<SourceLine>)> {
        modules.iter().find_map(|module| {
            let (function, offset) = module.find(address)?;
            let source = self.source_in(&module.name, &function, None, offset);
            Some((function, offset, source))
        })
    }

    fn source_in(
        &self,
        module: &str,
        function: &str,
        size: Option<u64>,
        offset: u64,
    ) -> Vec<SourceLine> {
        let mut modules = self.modules.borrow_mut();
        let table = modules.entry(module.into()).or_insert_with(|| {
            let (file, moved) = self.file_of(module)?;
            self.vmlinux.of_module(&file, moved, self.kernel.arch)
        });
        table
            .as_ref()
            .map(|table| table.source_at(function, size, offset))
            .unwrap_or_default()
    }

    fn file_of(&self, module: &str) -> Option<(PathBuf, &[(PathBuf, PathBuf)])> {
        let is_named = |file: &Path| {
            file.file_stem()
                .is_some_and(|it| it.to_string_lossy().replace('-', "_") == module)
        };
        match self
            .kernel
            .external
            .iter()
            .find(|it| is_named(&it.stripped))
        {
            Some(found) => Some((found.with_debug_info.clone(), &found.moved)),
            None => Some((self.kernel.own_module(is_named)?, &[])),
        }
    }
}

/// `text` with its own file and line, below a line at `column` for each function inlined there.
pub(super) fn with_source(text: &str, column: usize, source: &[SourceLine]) -> String {
    let Some((outer, inlined)) = source.split_last() else {
        return text.into();
    };
    let lines = inlined.iter().map(
        |SourceLine {
             function,
             file,
             line,
         }| format!("{:column$}{function} {file}:{line} [inline]\n", ""),
    );
    lines
        .chain([format!("{text} {}:{}", outer.file, outer.line)])
        .collect()
}

//! The running kernel's symbol table.

use std::ops::Range;

use anyhow::{Context, Result};

/// `/proc/kallsyms`, sorted by address.
pub(crate) struct KernelSymbols(Vec<(u64, String)>);

impl KernelSymbols {
    pub(crate) fn load() -> Result<Self> {
        let table = std::fs::read_to_string("/proc/kallsyms").context("reading /proc/kallsyms")?;
        let mut symbols = table
            .lines()
            .map(|line| parse(line).with_context(|| format!("odd line in /proc/kallsyms: {line}")))
            .collect::<Result<Vec<_>>>()?;
        symbols.sort_by_key(|&(address, _)| address);
        Ok(Self(symbols))
    }

    pub(crate) fn address_of(&self, name: &str) -> Result<u64> {
        let is_entry = |symbol: &str| source_name(symbol) == name && !symbol.contains(".cold");
        let symbol = self.0.iter().find(|(_, symbol)| is_entry(symbol));
        symbol.map(|&(address, _)| address).with_context(|| {
            format!("the kernel has no symbol {name}; data symbols need CONFIG_KALLSYMS_ALL")
        })
    }

    pub(crate) fn extent_of(&self, name: &str) -> Result<Range<u64>> {
        let start = self.address_of(name)?;
        let next = self.0.iter().find(|&&(address, _)| address > start);
        Ok(start..next.map_or(u64::MAX, |&(address, _)| address))
    }

    /// Of the names that something has had in various kernels, the first that this one knows.
    pub(crate) fn first_of<'a>(&self, names: &[&'a str]) -> &'a str {
        let known = names.iter().find(|name| self.address_of(name).is_ok());
        known.unwrap_or(&names[0])
    }

    /// The symbol that holds `address`, if that lies within the kernel image.
    pub(crate) fn name_at(&self, address: u64) -> Option<&str> {
        let next = self.0.partition_point(|&(start, _)| start <= address);
        self.0.get(next)?;
        let (start, name) = &self.0[next.checked_sub(1)?];
        // x86 lists per-CPU offsets too, which look like user addresses.
        (start >> 63 == 1).then_some(source_name(name))
    }
}

fn parse(line: &str) -> Option<(u64, String)> {
    let mut columns = line.split_ascii_whitespace();
    let address = u64::from_str_radix(columns.next()?, 16).ok()?;
    Some((address, columns.nth(1)?.to_owned()))
}

/// The compiler's clones and pieces, such as `name.isra.0` and `name.cold`, go by `name`.
fn source_name(symbol: &str) -> &str {
    symbol.split_once('.').map_or(symbol, |(name, _)| name)
}

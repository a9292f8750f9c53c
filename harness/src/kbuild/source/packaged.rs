//! A source of `targets.toml`: Debian's, installed or fetched, or else kernel.org's.

use std::path::PathBuf;

use anyhow::Result;
use perfclock_qemu::Arch;

use super::{Number, download, tarball::Tarball};
use crate::{
    host::{
        cache::{Cache, Entry, Shelf},
        debian,
    },
    progress,
    target_table::Packaged,
};

/// Where Debian's package puts the tarball, without the leading slash.
fn packaged_path(number: Number) -> String {
    format!("usr/src/linux-source-{}.tar.xz", number.0)
}

/// The installed package's tarball, unless it may be another release than the one that must be.
pub(crate) fn installed(source: &Packaged) -> Result<Option<PathBuf>> {
    let path = PathBuf::from("/").join(packaged_path(Number::of(source)?));
    Ok((!source.pinned && path.is_file()).then_some(path))
}

pub(super) fn obtain(source: &Packaged, cache: &Cache) -> Result<Tarball> {
    if let Some(path) = installed(source)? {
        return Tarball::open(&path, None, cache);
    }
    let number = Number::of(source)?;
    // With the release in its name, a newer one in `targets.toml` fetches again.
    let entry = cache.entry(Shelf::Downloads, &format!("debian-{number}"))?;
    let tarball = entry
        .path()
        .join(format!("linux-source-{}.tar.xz", number.0));
    if !tarball.exists()
        && !download::entry(number, cache)?.path().exists()
        && let Err(error) = fetch(source, &entry)
    {
        progress::warn(format_args!("{error:#}\nTrying kernel.org instead."));
    }
    match tarball.exists() {
        true => Tarball::open(&tarball, Some(entry), cache),
        false => download::fetch(number, cache),
    }
}

/// Does nothing on a host that has no mirror of Debian.
fn fetch(source: &Packaged, entry: &Entry) -> Result<()> {
    let (number, list) = (Number::of(source)?, debian::source_list(&source.debian));
    if list.is_empty() {
        return Ok(());
    }
    let mut wanted = format!("linux-source-{}", number.0);
    if source.pinned {
        wanted += &format!("={number}-*");
    }
    let package = debian::Package {
        wanted: &wanted,
        arch: Arch::HOST,
        source_list: Some(&list),
    };
    package.fetch_file(&[&packaged_path(number)], entry)
}

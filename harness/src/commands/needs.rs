//! Tells the scripts which groups of `host-tools.txt` a command needs.

use std::io::{self, Write};

use anyhow::Result;

use crate::{
    exit::Exit,
    kbuild::source::{packaged, release_to_download},
    target::Build,
    target_table::TargetTable,
};

/// To get the source and compile it.
pub(crate) fn to_build(build: &Build) -> Result<Vec<String>> {
    let may_download = match &build.source {
        _ if build.image.is_some() => false,
        Some(given) => release_to_download(given).is_some(),
        None => {
            packaged::installed(TargetTable::load()?.source(build.packaged.as_deref())?)?.is_none()
        }
    };
    let mut groups = vec!["base".into(), format!("cross-{}", build.arch)];
    groups.extend(may_download.then(|| "download".into()));
    groups.extend(build.llvm.then(|| "llvm".into()));
    Ok(groups)
}

pub(crate) fn to_boot(build: &Build) -> Result<Vec<String>> {
    Ok([
        to_build(build)?,
        vec!["modules".into(), format!("run-{}", build.arch)],
    ]
    .concat())
}

/// The first word tells this from the help that other arguments may have asked for.
pub(crate) fn print(groups: &[String]) -> Result<Exit> {
    writeln!(io::stdout(), "needs: {}", groups.join(" "))?;
    Ok(Exit::PASSED)
}

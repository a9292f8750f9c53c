//! Which source files a configuration compiles.
//!
//! `make dir/file.o` compiles a file even if its option is off, so the Makefiles are asked.

use std::{fs, path::Path};

use anyhow::Result;

use crate::{host::job, kbuild::work_tree::WorkTree};

/// Prints what the Kbuild file `$(list)` builds in, with the parts of composite objects.
const QUERY: &str = "\
include .build/include/config/auto.conf
include $(list)
perfclock-query:
\t@echo $(foreach o,$(obj-y) $(lib-y),$(o) $($(o:.o=-y)) $($(o:.o=-objs)))
";

/// The object that the file at `path` would compile to.
pub(super) fn object_of(path: &str) -> Option<String> {
    let stem = path.strip_suffix(".c").or(path.strip_suffix(".S"))?;
    Some(format!("{stem}.o"))
}

/// Whether the prepared work tree's configuration links `object` into the kernel.
pub(super) fn is_built(work: &WorkTree, source_arch: &str, object: &str) -> Result<bool> {
    let top = match object.split('/').collect::<Vec<_>>()[..] {
        ["arch", arch, _, ..] if arch == source_arch => format!("arch/{arch}/"),
        ["arch" | "tools" | "scripts" | "samples", ..] => return Ok(false),
        [top, _, ..] => format!("{top}/"),
        _ => return Ok(false),
    };
    descend(work, &top, object)
}

fn descend(work: &WorkTree, dir: &str, object: &str) -> Result<bool> {
    for member in members(work, dir)?.split_whitespace() {
        let path = format!("{dir}{member}");
        if path == object
            || (path.ends_with('/') && object.starts_with(&path) && descend(work, &path, object)?)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn members(work: &WorkTree, dir: &str) -> Result<String> {
    let lists = ["Kbuild", "Makefile"].map(|name| Path::new(dir).join(name));
    let Some(list) = lists.iter().find(|list| work.source().join(list).exists()) else {
        return Ok(String::new());
    };
    let query = work.objects().join("perfclock-query.mk");
    fs::write(&query, QUERY)?;
    let dir = dir.trim_end_matches('/');
    let mut make = work.make_command();
    make.arg("-f").arg(query).arg("perfclock-query");
    make.arg(format!("list={}", list.display()));
    job::output(make.args(["srctree=.", &format!("src={dir}"), &format!("obj={dir}")]))
}

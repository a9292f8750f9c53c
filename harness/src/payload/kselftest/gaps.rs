//! What a script has to do without. A failure that comes of that says nothing of the kernel.

use std::{path::Path, sync::LazyLock};

use perfclock_qemu::Arch;
use regex_lite::Regex;

use super::{install::Failures, tools};
use crate::text::regex;

/// As in `./NAME` and `${OUTPUT:-.}/NAME`.
static CALL: LazyLock<Regex> = LazyLock::new(|| regex(r"\.\}?/([\w.-]+)"));
/// In the words of bash, of other shells, and of `ip netns exec`.
static NOT_FOUND: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"\d: ([\w.-]+): (?:command )?not found|exec of "([\w.-]+)" failed: No such file"#)
});

#[derive(Clone)]
pub(crate) struct Gaps {
    /// The collection's programs that it runs and that do not build, each with the reason.
    unbuilt: Vec<(String, String)>,
    tools: Option<String>,
}

impl Gaps {
    /// The error says why the script is not worth running.
    pub(super) fn of(
        script: &str,
        dir: &Path,
        failures: &Failures,
        arch: Arch,
    ) -> Result<Self, String> {
        let called = (CALL.captures_iter(script)).filter_map(|found| Some(found.get(1)?.as_str()));
        let missing = called.filter(|name| failures.has(name) && !dir.join(name).exists());
        let unbuilt = Vec::from_iter(missing.map(|name| {
            let said = failures.of(name).unwrap_or_default();
            let why = format!("it runs {name}, which does not build:\n{said}");
            (name.to_owned(), why)
        }));
        // One that has a result for each case loses only those cases.
        let has_cases = script.contains("TAP version") || script.contains("ktap_print_header");
        match unbuilt.first() {
            Some((_, why)) if !has_cases => Err(why.clone()),
            _ => Ok(Self {
                unbuilt,
                tools: tools::lacking(script, arch),
            }),
        }
    }

    /// The gap that may have failed the script, or the case of it, that has this name and output.
    pub(crate) fn explain(&self, name: &str, output: &str) -> Option<String> {
        let is_named = |file: &str| tools::words(name).any(|word| word == file);
        let was_tried = |file: &str| output.contains(&format!("./{file}: "));
        let unbuilt = (self.unbuilt.iter()).find(|(file, _)| is_named(file) || was_tried(file));
        let not_found = || {
            let (_, [program]) = NOT_FOUND.captures(output)?.extract();
            let remedy = tools::remedy(program);
            Some(format!(
                "it calls {program}, which the guest lacks; {remedy}"
            ))
        };
        (unbuilt.map(|(_, why)| why.clone()))
            .or_else(|| self.tools.clone())
            .or_else(not_found)
    }
}

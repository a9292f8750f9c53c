//! Builds all that can be built of a collection, and keeps the errors of the rest.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Result, anyhow, bail};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::{SOURCE_DIR, TypedKernel};
use crate::{
    exit::Fault,
    host::{
        cache::{self, Entry},
        job,
        key::Key,
    },
    kbuild::{NO_HEADERS, Recipe, make_log, tree::Tree, work_tree::WorkTree},
    progress::{self, Step},
    text::regex,
};

const RECORD: &str = "unbuilt.json";
const ERROR_LINES: usize = 12;

/// How make ends the output of a target that has failed.
static FAILED: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^make.*(?:\[\S+: (\S+)\] Error \d+|No rule to make target '.*', needed by '(\S+)')")
});
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)error:|undefined reference|cannot find|not found|no such file|no rule|\*\*\* [^\[]")
});
/// How rsync names a file that it was to install.
static NOT_INSTALLED: LazyLock<Regex> = LazyLock::new(|| regex(r#"link_stat "(.+)" failed"#));

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Failures {
    /// Each file that could not be made, by its last name, with what was said, in order.
    files: Vec<(String, String)>,
    /// The [`host_state`] at the time.
    host: String,
}

/// Changes when a package brings a program, a header or a library.
fn host_state(recipe: &Recipe) -> String {
    let gnu = recipe.toolchain.arch.gnu_name();
    let dirs = ["bin", "include", "lib", "lib64"].map(|dir| {
        [
            format!("/usr/{dir}"),
            format!("/usr/local/{dir}"),
            format!("/usr/{dir}/{gnu}-linux-gnu"),
        ]
    });
    let times = dirs
        .as_flattened()
        .iter()
        .map(|dir| fs::metadata(dir).and_then(|it| it.modified()).ok());
    format!("{:?}", (Vec::from_iter(times), env::var_os("PATH")))
}

pub(super) fn run(
    recipe: &Recipe,
    tree: &Tree,
    name: &str,
    kernel: Option<&TypedKernel>,
) -> Result<(Entry, Failures)> {
    job::require(["rsync"])?;
    let headers = recipe.headers(tree)?;
    let attempt = |key| -> Result<_> {
        let entry = recipe.product(tree, "kselftest", key, |work, dir| {
            let failures = Failures {
                files: install(work, name, headers.path(), kernel, dir)?,
                host: host_state(recipe),
            };
            cache::write_json(&dir.join(RECORD), &failures)
        })?;
        let failures: Failures = cache::read_json(&entry.path().join(RECORD)).unwrap_or_default();
        Ok((entry, failures))
    };
    let mut key = Key::of(tree.key()).with(name).with(RECORD);
    if let Some(typed) = kernel {
        key = key.with(&typed.btf).with_version_of(&typed.kernel.image)?;
    }
    let ((entry, failures), host) = (attempt(key.clone())?, host_state(recipe));
    match failures.files.is_empty() || failures.host == host {
        true => Ok((entry, failures)),
        false => attempt(key.with(host)),
    }
}

fn setting(name: &str, path: &Path) -> String {
    format!("{name}={}", path.display())
}

/// Fills `dir`, and returns the files that could not be made.
fn install(
    work: &WorkTree,
    name: &str,
    headers: &Path,
    kernel: Option<&TypedKernel>,
    dir: &Path,
) -> Result<Vec<(String, String)>> {
    // Their Makefiles do not know every header that a program depends on.
    let top = work.objects().join("selftests");
    cache::remove_path(&top)?;
    fs::create_dir(&top)?;
    let objects = top.join("kselftest");
    let mut settings = vec![format!(
        "KHDR_INCLUDES=-isystem {}/include",
        headers.display()
    )];
    let for_modules = (kernel.map(|it| it.kernel.module_headers()).transpose()?).flatten();
    match kernel {
        None => settings.push(setting("O", &top)),
        Some(typed) => {
            // Left to itself, the Makefile takes the types of the host's kernel.
            let btf = top.join("vmlinux");
            fs::write(&btf, &typed.btf)?;
            // `O` would also reach the make that builds its modules.
            settings.extend([setting("VMLINUX_BTF", &btf), setting("BUILD", &objects)]);
            match &for_modules {
                Some(headers) => settings.extend([
                    setting("KDIR", &headers.dir()?),
                    setting("GENDIR", &headers.dir()?.join("include/generated")),
                ]),
                None => progress::warn(format_args!("a part of {name} {NO_HEADERS}")),
            }
        }
    }

    let step = Step::start(format_args!("Building the selftests {name}"));
    let make = |below: &Path, words: &[&str]| {
        let mut make = work.make_command();
        make.arg("-C").arg(Path::new(SOURCE_DIR).join(below));
        make.arg("--output-sync=target").args(&settings).args(words);
        let (_, said) = work.try_run(&step, make)?;
        // Such a failure must not be kept as the test's own.
        if let Some(line) = make_log::passing_trouble(&said) {
            bail!("the host could not build the selftests {name}: {line}");
        }
        Ok(said)
    };
    let targets = format!("TARGETS={name}");
    let at_top =
        |words: &[&str]| make("".as_ref(), &[&[&targets, "SKIP_TARGETS="], words].concat());
    let shortened = |said: String| said.replace(&format!("{}/", work.source().display()), "");
    let mut files = failed_files(&shortened(at_top(&["--keep-going", "all"])?));
    // Were errors ignored while building too, make would compile all that depends on a broken file.
    let installing = at_top(&[
        "--ignore-errors",
        "--old-file=all",
        "MAKE=make --old-file=all",
        &setting("INSTALL_PATH", dir),
        "install",
    ])?;
    // Make does not say for which failure it gave a file up, unless it is asked for that one alone.
    for found in NOT_INSTALLED.captures_iter(&installing) {
        let path = PathBuf::from(&found[1]);
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(output) = path.parent()
            && let Ok(below) = output.strip_prefix(&objects)
            && !files.iter().any(|(name, _)| *name == file)
        {
            let said = shortened(make(below, &[&setting("OUTPUT", output), &found[1]])?);
            let first = failed_files(&said).into_iter().next();
            files.extend(first.map(|(_, said)| (file.into_owned(), said)));
        }
    }
    step.done();
    Ok(files)
}

fn failed_files(said: &str) -> Vec<(String, String)> {
    let (mut files, mut lines) = (Vec::new(), Vec::new());
    for line in said.lines() {
        lines.push(line);
        let Some((_, [target])) = FAILED.captures(line).map(|found| found.extract()) else {
            continue;
        };
        let said = Vec::from_iter(lines.drain(..).filter(|line| !line.contains("] Error ")));
        let first = said.iter().position(|line| COMPLAINT.is_match(line));
        let shown = said[first.unwrap_or(0)..].iter().copied().take(ERROR_LINES);
        let name = target.rsplit('/').next().unwrap_or(target);
        files.push((name.to_owned(), Vec::from_iter(shown).join("\n")));
    }
    files
}

impl Failures {
    pub(super) fn has(&self, file: &str) -> bool {
        self.files.iter().any(|(name, _)| name == file)
    }

    /// What was said of a program that is not there.
    pub(super) fn of(&self, program: &str) -> Option<&str> {
        let errors = BTreeMap::from_iter(
            self.files
                .iter()
                .rev()
                .map(|(name, said)| (&**name, &**said)),
        );
        let first = self.files.first().map(|(_, said)| &**said);
        errors.get(program).copied().or(first)
    }

    pub(super) fn require_none(&self) -> Result<()> {
        match self.files.first() {
            Some((_, said)) => Err(anyhow!("{said}").context(Fault::Unbuildable)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_error_goes_to_its_own_program() {
        let said = "a.c:1:1: warning: unused\n\
            b.c:2:1: fatal error: numa.h: No such file or directory\n\
            make[1]: *** [../lib.mk:222: /o/net/b] Error 1\n\
            /usr/bin/ld: cannot find -lcap\n\
            make[1]: *** [../lib.mk:222: /o/net/c] Error 1\n";
        let failures = Failures {
            files: failed_files(said),
            ..Failures::default()
        };
        assert!(!failures.has("a"));
        assert_eq!(
            ["b", "c"].map(|it| failures.of(it).unwrap()),
            [
                "b.c:2:1: fatal error: numa.h: No such file or directory",
                "/usr/bin/ld: cannot find -lcap",
            ]
        );
    }
}

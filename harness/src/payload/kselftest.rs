//! Builds a collection of the kernel's selftests, as its own Makefile installs it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use walkdir::WalkDir;

use super::{Files, files::Source};
use crate::{
    exit::Fault,
    host::{cache::Entry, job, key::Key},
    kbuild::{Recipe, tree::Tree},
    progress::Step,
    target::Fragment,
};

const SOURCE_DIR: &str = "tools/testing/selftests";
const GUEST_DIR: &str = "/opt/kselftest";
/// What upstream's runner allows a program, unless the collection's `settings` say otherwise.
const DEFAULT_SECONDS: u32 = 45;
const XFAIL_STATUS: u8 = 2;

pub(crate) struct Collection {
    pub files: Files,
    pub guest_dir: PathBuf,
    /// The name of each program, and the words that start it.
    pub programs: Vec<(String, Vec<String>)>,
    /// Zero for no limit.
    pub seconds: u32,
    pub fragments: Vec<Fragment>,
}

pub(crate) fn build(
    recipe: &Recipe,
    tree: &Tree,
    name: &str,
    interpreters: bool,
) -> Result<Collection> {
    let is_word = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    ensure!(
        name.split('/').all(is_word),
        "--kselftest takes a directory below {SOURCE_DIR}, such as timers or net/mptcp, and not `{name}`"
    );
    if !tree.contains(&format!("{SOURCE_DIR}/{name}/Makefile"))? {
        return Err(
            anyhow!("the source has no {SOURCE_DIR}/{name}/Makefile").context(Fault::Unbuildable)
        );
    }
    let arch = recipe.toolchain.arch;
    let mut fragments = Vec::new();
    for file in ["config".to_owned(), format!("config.{}", arch.gnu_name())] {
        let origin = format!("{SOURCE_DIR}/{name}/{file}");
        fragments.extend(tree.text(&origin)?.map(|text| Fragment { origin, text }));
    }

    let entry = install(recipe, tree, name)?;
    let dir = entry.path().join(name);
    let list = fs::read_to_string(entry.path().join("kselftest-list.txt")).unwrap_or_default();
    let names = list
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let programs: Vec<_> = names
        .map(|program| (program.to_owned(), start(&dir, program)))
        .collect();
    ensure!(
        !programs.is_empty(),
        "the collection {name} has no test for {arch}"
    );
    let settings = fs::read_to_string(dir.join("settings")).unwrap_or_default();
    let timeout = settings
        .lines()
        .find_map(|line| line.strip_prefix("timeout=")?.trim().parse().ok());

    let mut files = Files::new(arch);
    files.add_as(entry.path(), GUEST_DIR)?;
    for file in WalkDir::new(&dir).into_iter().flatten() {
        if interpreters && file.file_type().is_file() {
            files.add_interpreter(file.path())?;
        }
    }
    files.claim(entry);
    Ok(Collection {
        files,
        guest_dir: Path::new(GUEST_DIR).join(name),
        programs,
        seconds: timeout.unwrap_or(DEFAULT_SECONDS),
        fragments,
    })
}

/// Whether `files` are a collection whose own runner takes `status` for an expected failure.
pub(crate) fn is_xfail(status: u8, files: &Files) -> Result<bool> {
    let runner = Path::new(GUEST_DIR).join("kselftest/runner.sh");
    let (XFAIL_STATUS, Some(Source::Copy(runner))) = (status, files.sources.get(&runner)) else {
        return Ok(false);
    };
    let script = fs::read(runner).with_context(|| format!("cannot read {}", runner.display()))?;
    Ok(String::from_utf8_lossy(&script)
        .lines()
        .any(|line| !line.trim_start().starts_with('#') && line.contains("$KSFT_XFAIL")))
}

/// Like upstream's runner, this starts a script that is not executable by its first line.
fn start(dir: &Path, program: &str) -> Vec<String> {
    let path = dir.join(program);
    let script = fs::read_to_string(&path)
        .ok()
        .filter(|_| !job::is_executable(&path));
    let line = script
        .as_ref()
        .and_then(|text| text.lines().next()?.strip_prefix("#!"));
    let interpreter = line
        .unwrap_or_default()
        .split_whitespace()
        .map(String::from);
    interpreter.chain([format!("./{program}")]).collect()
}

fn install(recipe: &Recipe, tree: &Tree, name: &str) -> Result<Entry> {
    job::require(["rsync"])?;
    let headers = recipe.headers(tree)?;
    recipe.product(
        tree,
        "kselftest",
        Key::of(tree.key()).with(name),
        |work, dir| {
            let step = Step::start(format_args!("Building the selftests {name}"));
            // Their Makefiles do not know every header that a program depends on.
            let objects = work.objects().join("selftests");
            crate::host::cache::remove_path(&objects)?;
            fs::create_dir(&objects)?;
            let mut make = work.make_command();
            make.args([
                "-C",
                SOURCE_DIR,
                "install",
                "FORCE_TARGETS=1",
                "SKIP_TARGETS=",
            ])
            .arg(format!("TARGETS={name}"))
            .arg(format!("O={}", objects.display()))
            .arg(format!(
                "KHDR_INCLUDES=-isystem {}/include",
                headers.path().display()
            ))
            .arg(format!("INSTALL_PATH={}", dir.display()));
            work.run(&step, make).with_context(|| {
                format!("the selftests {name} do not build; they may need a -dev package")
            })?;
            step.done();
            Ok(())
        },
    )
}

#[cfg(test)]
mod tests {
    use perfclock_qemu::Arch;

    use super::*;

    #[test]
    fn the_collections_own_runner_says_whether_status_2_is_expected() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("kselftest")).unwrap();
        let expected = |status, runner: &str| {
            fs::write(dir.path().join("kselftest/runner.sh"), runner).unwrap();
            let mut files = Files::new(Arch::HOST);
            files.add_as(dir.path(), GUEST_DIR).unwrap();
            is_xfail(status, &files).unwrap()
        };
        let newer = "case $status in\n\t\"$KSFT_XFAIL\") excuse;;\nesac\n";
        assert!(expected(2, newer));
        assert!(!expected(1, newer));
        assert!(!expected(
            2,
            "# No $KSFT_XFAIL here.\n[ $status = 4 ] && skip\n"
        ));
        assert!(!is_xfail(2, &Files::new(Arch::HOST)).unwrap());
    }
}

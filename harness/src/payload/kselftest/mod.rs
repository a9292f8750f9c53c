//! Builds a collection of the kernel's selftests, as its own Makefile installs it.

mod install;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use perfclock_qemu::Arch;
use walkdir::WalkDir;

use super::{Files, files::Source};
use crate::{
    exit::Fault,
    host::job,
    kbuild::{Recipe, tree::Tree},
    target::Fragment,
    text::shell_line,
};

const SOURCE_DIR: &str = "tools/testing/selftests";
const GUEST_DIR: &str = "/opt/kselftest";
/// What upstream's runner allows a program, unless the collection's `settings` say otherwise.
const DEFAULT_SECONDS: u32 = 45;
const XFAIL_STATUS: u8 = 2;

pub(crate) struct Collection {
    pub name: String,
    pub files: Files,
    pub guest_dir: PathBuf,
    pub programs: Vec<Program>,
    /// Zero for no limit.
    pub seconds: u32,
    pub fragments: Vec<Fragment>,
}

pub(crate) struct Program {
    /// With its arguments, if it has any.
    pub name: String,
    /// The words that start it, or why it is not there.
    pub start: Result<Vec<String>, String>,
}

/// The error for a test that this tree does not have.
#[derive(Debug)]
pub(crate) struct Absent(String);

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `wanted` is `COLLECTION`, or `COLLECTION:PROGRAM` with any arguments.
pub(crate) fn build(
    recipe: &Recipe,
    tree: &Tree,
    wanted: &str,
    interpreters: bool,
) -> Result<Collection> {
    let (name, line) = wanted
        .split_once(':')
        .map_or((wanted, None), |(a, b)| (a, Some(b)));
    let name = name.trim_end_matches('/');
    let words = line
        .map(shell_words::split)
        .transpose()
        .with_context(|| format!("--kselftest {wanted}"))?;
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
        let absent = Absent(format!("the source has no {SOURCE_DIR}/{name}/Makefile"));
        return Err(anyhow!(absent).context(Fault::Unbuildable));
    }
    let arch = recipe.toolchain.arch;
    let mut fragments = Vec::new();
    for file in ["config".to_owned(), format!("config.{}", arch.gnu_name())] {
        let origin = format!("{SOURCE_DIR}/{name}/{file}");
        fragments.extend(tree.text(&origin)?.map(|text| Fragment { origin, text }));
    }

    let (entry, failures) = install::run(recipe, tree, name)?;
    let dir = entry.path().join(name);
    let mut files = Files::new(arch);
    let wrapper = line_buffering(&mut files, arch)?;
    let program = |file: &str, arguments: &[String]| Program {
        name: shell_line(
            [file]
                .into_iter()
                .chain(arguments.iter().map(String::as_str)),
        ),
        start: match failures.obstacle(&dir, file) {
            Some(why) => Err(why),
            None => Ok([&wrapper, &start(&dir, file), arguments].concat()),
        },
    };
    let list = fs::read_to_string(entry.path().join("kselftest-list.txt")).unwrap_or_default();
    let listed = list
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let programs = match words.as_deref().and_then(<[_]>::split_first) {
        Some((file, arguments)) => {
            ensure!(
                dir.join(file).is_file() || failures.has(file),
                Absent(format!(
                    "the collection {name} has no {file}; `test --list --kselftest {name}` names its tests"
                ))
            );
            vec![program(file, arguments)]
        }
        None => listed.map(|file| program(file, &[])).collect(),
    };
    if programs.is_empty() {
        failures
            .require_none()
            .with_context(|| format!("the selftests {name} do not build"))?;
        bail!("the collection {name} has no test for {arch}");
    }
    let settings = fs::read_to_string(dir.join("settings")).unwrap_or_default();
    let timeout = settings
        .lines()
        .find_map(|line| line.strip_prefix("timeout=")?.trim().parse().ok());

    files.add_as(entry.path(), GUEST_DIR)?;
    for file in WalkDir::new(&dir).into_iter().flatten() {
        if interpreters && file.file_type().is_file() {
            files.add_interpreter(file.path())?;
        }
    }
    files.claim(entry);
    Ok(Collection {
        name: name.into(),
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

/// The words that make a program write each line at once, as upstream's runner has it if it can.
/// Otherwise a hang loses the lines before it, and each fork prints them again.
fn line_buffering(files: &mut Files, arch: Arch) -> Result<Vec<String>> {
    let Some(stdbuf) = job::find("stdbuf").filter(|_| arch == Arch::HOST) else {
        return Ok(Vec::new());
    };
    let mut ask = Command::new(&stdbuf);
    let library = job::output(
        ask.args(["-oL", "printenv", "LD_PRELOAD"])
            .env_remove("LD_PRELOAD"),
    )?;
    let library = Path::new(library.trim_end());
    files.add_as(library, library)?;
    files.add_as(&stdbuf, &stdbuf)?;
    Ok(vec![stdbuf.display().to_string(), "-oL".into()])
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

#[cfg(test)]
mod tests {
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

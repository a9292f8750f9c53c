//! Builds a collection of the kernel's selftests, as its own Makefile installs it.

mod gaps;
mod install;
mod tools;

use std::{
    fmt,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub(crate) use gaps::Gaps;
use perfclock_qemu::Arch;
use walkdir::WalkDir;

use super::{Files, files::Source};
use crate::{
    exit::Fault,
    host::{bundle, job},
    kbuild::{Kernel, Recipe, tree::Tree},
    target::Fragment,
    text::shell_line,
};

const SOURCE_DIR: &str = "tools/testing/selftests";
const GUEST_DIR: &str = "/opt/kselftest";
/// What upstream's runner allows a program, unless the collection's `settings` say otherwise.
const DEFAULT_SECONDS: u32 = 45;
const XFAIL_STATUS: u8 = 2;
/// Has `NAME.config` with what a collection takes for granted, as any distribution's kernel has it.
const OUR_CONFIGS: &str = "harness/config/kselftest";
/// The collections that measure what only a disk's file system has.
const ON_DISK: [&str; 1] = ["cgroup"];
/// The programs that hold CPU time to a few milliseconds, each with its collection.
const TIME_CPUS: [(&str, &str); 1] = [("cgroup", "test_cpu")];

/// What one `--kselftest` asks for.
pub(crate) struct Request {
    name: String,
    /// One program and its arguments, or nothing for all.
    words: Vec<String>,
    pub fragments: Vec<Fragment>,
    /// Whether it is built against a [`TypedKernel`].
    pub needs_btf: bool,
    pub needs_disk: bool,
}

/// The kernel under test, with the description of its types.
pub(crate) struct TypedKernel {
    pub kernel: Kernel,
    pub btf: Vec<u8>,
}

pub(crate) struct Collection {
    pub name: String,
    pub files: Files,
    pub guest_dir: PathBuf,
    pub programs: Vec<Program>,
    /// Zero for no limit.
    pub seconds: u32,
}

pub(crate) struct Program {
    /// With its arguments, if it has any.
    pub name: String,
    pub times_cpus: bool,
    /// The words that start it, and a script's gaps; or why it cannot be run.
    pub start: Result<(Vec<String>, Option<Gaps>), String>,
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
pub(crate) fn request(tree: &Tree, wanted: &str, arch: Arch) -> Result<Request> {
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
    let Some(makefile) = tree.text(&format!("{SOURCE_DIR}/{name}/Makefile"))? else {
        let absent = Absent(format!("the source has no {SOURCE_DIR}/{name}/Makefile"));
        return Err(anyhow!(absent).context(Fault::Unbuildable));
    };
    let top = name.split('/').next().unwrap_or(name);
    let origin = format!("{OUR_CONFIGS}/{top}.config");
    let ours = fs::read_to_string(bundle::root()?.join(&origin)).ok();
    let mut fragments = Vec::from_iter(ours.map(|text| Fragment { origin, text }));
    for file in ["config".to_owned(), format!("config.{}", arch.gnu_name())] {
        let origin = format!("{SOURCE_DIR}/{name}/{file}");
        fragments.extend(tree.text(&origin)?.map(|text| Fragment { origin, text }));
    }
    Ok(Request {
        name: name.into(),
        words: words.unwrap_or_default(),
        fragments,
        needs_btf: makefile.contains("VMLINUX_BTF"),
        needs_disk: ON_DISK.contains(&name),
    })
}

/// `with_tools` also adds what scripts need of the host's programs.
pub(crate) fn build(
    recipe: &Recipe,
    tree: &Tree,
    request: &Request,
    kernel: Option<&TypedKernel>,
    with_tools: bool,
) -> Result<Collection> {
    let (name, arch) = (&*request.name, recipe.toolchain.arch);
    let kernel = kernel.filter(|_| request.needs_btf);
    let (entry, failures) = install::run(recipe, tree, name, kernel)?;
    let dir = entry.path().join(name);
    let mut files = Files::new(arch);
    let wrapper = line_buffering(&mut files, arch)?;
    let program = |file: &str, arguments: &[String]| Program {
        name: shell_line(
            [file]
                .into_iter()
                .chain(arguments.iter().map(String::as_str)),
        ),
        times_cpus: TIME_CPUS.contains(&(name, file)),
        start: match failures.of(file).filter(|_| !dir.join(file).exists()) {
            Some(said) => Err(format!("it does not build:\n{said}")),
            None => (script(&dir.join(file)).map(|text| Gaps::of(&text, &dir, &failures, arch)))
                .transpose()
                .map(|gaps| ([&wrapper, &start(&dir, file), arguments].concat(), gaps)),
        },
    };
    let list = fs::read_to_string(entry.path().join("kselftest-list.txt")).unwrap_or_default();
    let listed = list
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let programs = match request.words.split_first() {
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
    if with_tools {
        let mut scripts = Vec::new();
        for file in WalkDir::new(&dir).into_iter().flatten() {
            if file.file_type().is_file() {
                files.add_interpreter(file.path())?;
                scripts.extend(script(file.path()));
            }
        }
        // The runner's helpers, which a script may source, load modules.
        let helper = script(&entry.path().join("kselftest/module.sh"));
        scripts.extend(helper.filter(|_| scripts.iter().any(|it| it.contains("module.sh"))));
        tools::add(&mut files, &scripts, arch)?;
    }
    files.claim(entry);
    Ok(Collection {
        name: name.into(),
        files,
        guest_dir: Path::new(GUEST_DIR).join(name),
        programs,
        seconds: timeout.unwrap_or(DEFAULT_SECONDS),
    })
}

/// Its text, if it is one. A file that others source may have no first line that says so.
fn script(path: &Path) -> Option<String> {
    let mut start = [0; 2];
    File::open(path).ok()?.read_exact(&mut start).ok()?;
    let is_script = start == *b"#!" || path.extension() == Some("sh".as_ref());
    is_script.then(|| fs::read_to_string(path).ok())?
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

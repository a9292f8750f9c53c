//! Builds all that can be built of a collection, and keeps the errors of the rest.

use std::{collections::BTreeMap, env, fs, path::Path, sync::LazyLock};

use anyhow::{Result, anyhow, bail};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::SOURCE_DIR;
use crate::{
    exit::Fault,
    host::{
        cache::{self, Entry},
        job,
        key::Key,
    },
    kbuild::{Recipe, tree::Tree},
    progress::Step,
    text::regex,
};

const RECORD: &str = "failures.json";
/// Such a failure must not be kept as the test's own.
const PASSING_TROUBLE: [&str; 3] = ["Killed signal", "No space left", "Disk quota exceeded"];
const ERROR_LINES: usize = 12;

/// How make ends the output of a target that has failed.
static FAILED: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^make.*(?:\[\S+: (\S+)\] Error \d+ \(ignored\)|No rule to make target '.*', needed by '(\S+)')",
    )
});
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"(?i)error:|undefined reference|cannot find|not found|no such file|no rule")
});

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

pub(super) fn run(recipe: &Recipe, tree: &Tree, name: &str) -> Result<(Entry, Failures)> {
    job::require(["rsync"])?;
    let (key, host) = (
        Key::of(tree.key()).with(name).with(RECORD),
        host_state(recipe),
    );
    let (entry, failures) = attempt(recipe, tree, name, key.clone())?;
    match failures.files.is_empty() || failures.host == host {
        true => Ok((entry, failures)),
        false => attempt(recipe, tree, name, key.with(host)),
    }
}

fn attempt(recipe: &Recipe, tree: &Tree, name: &str, key: Key) -> Result<(Entry, Failures)> {
    let headers = recipe.headers(tree)?;
    let entry = recipe.product(tree, "kselftest", key, |work, dir| {
        let step = Step::start(format_args!("Building the selftests {name}"));
        // Their Makefiles do not know every header that a program depends on.
        let objects = work.objects().join("selftests");
        cache::remove_path(&objects)?;
        fs::create_dir(&objects)?;
        let mut make = work.make_command();
        make.args(["-C", SOURCE_DIR, "install", "SKIP_TARGETS="])
            .args(["--ignore-errors", "--keep-going", "--output-sync=target"])
            .arg(format!("TARGETS={name}"))
            .arg(format!("O={}", objects.display()))
            .arg(format!(
                "KHDR_INCLUDES=-isystem {}/include",
                headers.path().display()
            ))
            .arg(format!("INSTALL_PATH={}", dir.display()));
        let said = work
            .run(&step, make)?
            .replace(&format!("{}/", work.source().display()), "");
        if let Some(line) = said
            .lines()
            .find(|line| PASSING_TROUBLE.iter().any(|it| line.contains(it)))
        {
            bail!("the host could not build the selftests {name}: {line}");
        }
        step.done();
        let failures = Failures {
            files: failed_files(&said),
            host: host_state(recipe),
        };
        cache::write_json(&dir.join(RECORD), &failures)
    })?;
    let failures = cache::read_json(&entry.path().join(RECORD)).unwrap_or_default();
    Ok((entry, failures))
}

fn failed_files(said: &str) -> Vec<(String, String)> {
    let (mut files, mut lines) = (Vec::new(), Vec::new());
    for line in said.lines() {
        lines.push(line);
        let Some((_, [target])) = FAILED.captures(line).map(|found| found.extract()) else {
            continue;
        };
        let shown = lines.drain(..).skip_while(|line| !COMPLAINT.is_match(line));
        let shown = shown
            .filter(|line| !line.ends_with("(ignored)"))
            .take(ERROR_LINES);
        let name = target.rsplit('/').next().unwrap_or(target);
        files.push((name.to_owned(), Vec::from_iter(shown).join("\n")));
    }
    files
}

impl Failures {
    pub(super) fn has(&self, file: &str) -> bool {
        self.files.iter().any(|(name, _)| name == file)
    }

    /// Why `program` of the collection in `dir` cannot be run, if it cannot.
    pub(super) fn obstacle(&self, dir: &Path, program: &str) -> Option<String> {
        let errors =
            BTreeMap::from_iter(self.files.iter().rev().map(|(name, said)| (&**name, said)));
        if !dir.join(program).exists() {
            // Where one of its objects has failed, the linker only misses that.
            let own = errors
                .get(&*format!("{program}.o"))
                .or(errors.get(program))
                .copied();
            let said = own.or(self.files.first().map(|(_, said)| said))?;
            return Some(format!("it does not build:\n{said}"));
        }
        let script = fs::read_to_string(dir.join(program)).ok()?;
        let mut called = script.split("./").skip(1).filter_map(|rest| {
            rest.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))
                .next()
        });
        let (helper, said) = called.find_map(|name| {
            errors
                .get_key_value(name)
                .filter(|_| !dir.join(name).exists())
        })?;
        Some(format!("it runs {helper}, which does not build:\n{said}"))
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
    fn each_error_goes_to_its_own_program_and_to_the_scripts_that_run_that() {
        let said = "a.c:1:1: warning: unused\n\
            b.c:2:1: fatal error: numa.h: No such file or directory\n\
            make[1]: [../lib.mk:222: /o/net/b] Error 1 (ignored)\n\
            /usr/bin/ld: cannot find -lcap\n\
            make[1]: [../lib.mk:222: /o/net/c] Error 1 (ignored)\n";
        let failures = Failures {
            files: failed_files(said),
            ..Failures::default()
        };
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("a", ""),
            ("runs-a.sh", "./a -c b"),
            ("runs-c.sh", "./a; ./c -v"),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let obstacles =
            ["a", "b", "runs-a.sh", "runs-c.sh"].map(|it| failures.obstacle(dir.path(), it));
        assert_eq!(
            obstacles.each_ref().map(Option::as_deref),
            [
                None,
                Some("it does not build:\nb.c:2:1: fatal error: numa.h: No such file or directory"),
                None,
                Some("it runs c, which does not build:\n/usr/bin/ld: cannot find -lcap"),
            ]
        );
    }
}

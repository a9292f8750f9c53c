//! What a step's verdict depends on, as one hash.
//!
//! Every file counts unless a rule here leaves it out, so a new one can cost a run, but cannot
//! keep an old pass alive.

use std::{collections::BTreeMap, env, fs, os::unix::fs::MetadataExt, path::Path};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use xshell::cmd;

use crate::{
    checkout::{Checkout, Host, root},
    steps::{Kind, Step},
    targets::Targets,
};

/// The variables that can change a verdict begin with these.
const VARIABLES: [&str; 8] = [
    "PERFCLOCK_",
    "WALLPROF_",
    "RUST",
    "CARGO_PROFILE",
    "CROSS_COMPILE",
    "LIBCLANG_",
    "INSTA_",
    "PROPTEST_",
];

/// What is no part of the harness or of the guest program. `Libraries` stands for the first two.
const NOT_IN_THE_HARNESS: [&str; 5] = [
    "Cargo.lock",
    "Cargo.toml",
    "uapi-bindings/wallprof/",
    "uapi-bindings/bindgen/",
    "uapi-bindings/perfclock/fuzz/",
];

/// The hash of each file's content and mode, by its path in the checkout.
#[derive(PartialEq)]
pub(crate) struct Files(BTreeMap<String, String>);

fn hash(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

impl Files {
    /// All that git does not ignore, whether it is committed or not.
    pub(crate) fn read(root: &Path, target_dir: &Path) -> Result<Self> {
        let (mut files, target_dir) = (BTreeMap::new(), target_dir.to_owned());
        let mut walk = ignore::WalkBuilder::new(root);
        walk.standard_filters(false)
            .git_ignore(true)
            .require_git(false);
        walk.filter_entry(move |it| it.file_name() != ".git" && it.path() != target_dir);
        for entry in walk.build() {
            let path = entry?.into_path();
            let metadata = path.symlink_metadata()?;
            let content = match path.read_link() {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_file() => fs::read(&path)?,
                Err(_) => continue,
            };
            let name = path.strip_prefix(root)?.to_string_lossy().into_owned();
            files.insert(
                name,
                format!("{} {}", hash(content), metadata.mode() & 0o100),
            );
        }
        Ok(Self(files))
    }

    /// The hash of those that the step depends on.
    pub(crate) fn of(&self, step: Step) -> String {
        let files = self.0.iter().filter(|(path, _)| depends_on(step, path));
        hash(format!("{:?}", Vec::from_iter(files)))
    }
}

/// Whether it runs nothing of the project's but the harness, its tests and the guest program.
fn is_harness_only(step: Step) -> bool {
    step.kind.has_target() || matches!(step.kind, Kind::Stock | Kind::Workbench)
}

fn depends_on(step: Step, path: &str) -> bool {
    let is_prose = path.starts_with("docs/") || path.ends_with(".md") && !path.contains('/');
    match (step.kind, path.strip_prefix("kernel-patches/")) {
        (Kind::Lint, _) => true,
        _ if is_prose || path.starts_with(".github/") => false,
        (kind, Some(patch)) => match patch.split_once('/') {
            Some(("mutants", _)) => matches!(kind, Kind::Mutants | Kind::Rust),
            Some((series, _)) if kind.boots_its_target() && kind != Kind::Rust => {
                series == step.target.series()
            }
            _ => true,
        },
        (Kind::Drills | Kind::Stock | Kind::Workbench, _) if path.starts_with("harness/") => true,
        _ if is_harness_only(step) => {
            let is_test = path.contains("/tests/") || path.contains("/benches/");
            !is_test && !NOT_IN_THE_HARNESS.iter().any(|it| path.starts_with(it))
        }
        _ => true,
    }
}

/// The inputs that lie outside the checkout's files.
pub(crate) struct Surroundings {
    /// The compiler, the host's kernel and the variables.
    common: String,
    /// The versions and features of what the harness and the guest program link.
    libraries: String,
    /// What `install` clones.
    commit: String,
    /// By source.
    tarballs: BTreeMap<String, String>,
    host: Host,
}

impl Surroundings {
    /// This fetches the sources that the steps need.
    pub(crate) fn read(
        checkout: &Checkout,
        targets: &Targets,
        steps: &[Step],
        host: Host,
    ) -> Result<Self> {
        let sh = &checkout.sh;
        let mut variables = Vec::from_iter(env::vars_os());
        variables.retain(|(name, _)| {
            VARIABLES
                .iter()
                .any(|it| name.to_string_lossy().starts_with(it))
        });
        variables.sort();
        let (rustc, kernel) = (cmd!(sh, "rustc -vV").read()?, cmd!(sh, "uname -rm").read()?);

        let tree = "--locked --prefix=none --edges=no-dev --format={p}{f}".split(' ');
        let tree = cmd!(
            sh,
            "cargo tree {tree...} -p perfclock-harness -p perfclock-guest"
        )
        .read()?;
        let mut manifest: toml::Table = sh.read_file("Cargo.toml")?.parse()?;
        if let Some(workspace) = manifest
            .get_mut("workspace")
            .and_then(|it| it.as_table_mut())
        {
            workspace.remove("dependencies");
        }

        let mut tarballs = BTreeMap::new();
        for target in targets.one_for_each_source() {
            if steps.iter().any(|step| needs_source(*step, &target.source)) {
                let path = checkout.tarball(&target.name)?;
                let file =
                    (path.metadata()).with_context(|| format!("cannot read {}", path.display()))?;
                tarballs.insert(
                    target.source.clone(),
                    format!("{} {}", file.size(), file.mtime()),
                );
            }
        }
        Ok(Self {
            common: format!("{rustc} {kernel} {variables:?} {}", host.kvm),
            libraries: tree.replace(&*root().to_string_lossy(), "") + &manifest.to_string(),
            commit: (cmd!(sh, "git ls-tree HEAD").ignore_stderr().read()).unwrap_or_default(),
            tarballs,
            host,
        })
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    /// The name under which a pass of this step is remembered.
    pub(crate) fn key(&self, step: Step, files: &Files) -> String {
        let tools = step.groups().into_iter().map(|it| self.host.tools.get(&it));
        let tarballs = (self.tarballs.iter()).filter(|(source, _)| needs_source(step, source));
        let parts = (
            (step.to_string(), files.of(step), &self.common),
            (Vec::from_iter(tools), Vec::from_iter(tarballs)),
            is_harness_only(step).then_some(&self.libraries),
            (step.kind == Kind::Install).then_some(&self.commit),
        );
        hash(format!("{parts:?}"))
    }
}

fn needs_source(step: Step, source: &str) -> bool {
    // `programs` also boots the unpatched target.
    matches!(step.kind, Kind::Lint | Kind::Programs) || step.target.source == source
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps;

    /// The steps of `--full` that writing this file reruns.
    fn rerun_by(path: &str) -> Vec<String> {
        let (dir, targets) = (tempfile::tempdir().unwrap(), Targets::load().unwrap());
        let file = dir.path().join(path);
        fs::write(dir.path().join(".gitignore"), "*.orig\n").unwrap();
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let read = || Files::read(dir.path(), &dir.path().join("out")).unwrap();
        fs::write(&file, "before").unwrap();
        let before = read();
        fs::write(&file, "after!").unwrap();
        let (after, mut steps) = (read(), steps::usual(&targets, true).unwrap());
        steps.retain(|&step| before.of(step) != after.of(step));
        steps.iter().map(Step::to_string).collect()
    }

    #[test]
    fn the_docs_rerun_only_the_linters() {
        assert_eq!(rerun_by("docs/wallprof.md"), ["lint"]);
        assert_eq!(rerun_by("README.md"), ["lint"]);
    }

    #[test]
    fn wallprof_reruns_no_suite_and_no_mutant() {
        assert_eq!(
            rerun_by("uapi-bindings/wallprof/src/main.rs").join(" "),
            "lint rust bindings wallprof programs install"
        );
    }

    #[test]
    fn a_patch_reruns_the_kernels_of_its_series_alone() {
        let rerun = rerun_by("kernel-patches/6.1/0001-a.patch");
        for (step, expected) in [("6.1", true), ("6.12", false), ("mutants@7.3", false)] {
            assert_eq!(rerun.contains(&step.into()), expected, "{step}");
        }
        assert!(rerun_by("kernel-patches/7.3/0301-a.patch").contains(&"races@kcsan".into()));
    }

    #[test]
    fn a_check_or_an_unknown_file_reruns_everything() {
        let all = steps::usual(&Targets::load().unwrap(), true).unwrap().len();
        assert_eq!(rerun_by("harness/guest/src/checks/mod.rs").len(), all);
        assert_eq!(rerun_by(".cargo/config.toml").len(), all);
    }

    #[test]
    fn products_and_ignored_files_rerun_nothing() {
        assert_eq!(rerun_by("out/debug/program"), [""; 0]);
        assert_eq!(rerun_by("harness/src/main.rs.orig"), [""; 0]);
    }
}

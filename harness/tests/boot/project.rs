//! `perfclock.toml`.

use std::{fs, path::Path};

use tempfile::TempDir;

use crate::driver::{Finished, IMAGE, bare, finish};

/// A directory with this file, a file `data`, and a directory `below`.
fn project(toml: &str) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let toml = format!("\u{feff}image = {:?}\r\n{toml}", *IMAGE);
    fs::write(dir.path().join("perfclock.toml"), toml).unwrap();
    fs::write(dir.path().join("data"), "ours").unwrap();
    fs::create_dir(dir.path().join("below")).unwrap();
    dir
}

fn run_in(dir: impl AsRef<Path>, args: &[&str]) -> Finished {
    let mut command = bare(args);
    command.current_dir(dir);
    finish(command)
}

#[test]
fn its_paths_and_commands_start_from_its_own_directory() {
    let dir = project("add = ['data']\nexec = ['grep ours data']\njunit = 'results.xml'");
    run_in(&dir, &["test"])
        .exits(0)
        .complains("Using perfclock.toml");
    fs::remove_file(dir.path().join("results.xml")).unwrap();
    run_in(dir.path().join("below"), &["test"])
        .exits(0)
        .complains("Using ../perfclock.toml");
    assert!(dir.path().join("results.xml").exists());
}

#[test]
fn the_command_line_wins_over_a_kernel_and_that_over_the_defaults() {
    let dir = project("cpus = 1\nexec = ['false']\nsurvive = 5\n[kernels.big]\ncpus = 3");
    let cpus = |flags: &[&str]| {
        run_in(&dir, &[&["run"], flags, &["nproc"]].concat())
            .exits(0)
            .stdout
    };
    assert_eq!(cpus(&[]), "1\n");
    assert_eq!(cpus(&["--kernel", "big"]), "3\n");
    assert_eq!(cpus(&["--kernel", "big", "--cpus", "2"]), "2\n");
    run_in(&dir, &["test", "--exec", "true", "--timeout", "99"]).exits(0);
}

#[test]
fn several_kernels_give_a_table_although_one_cannot_boot() {
    let dir = project(
        "exec = ['true', 'test $(nproc) = 1']
        [kernels.one]\ncpus = 1\n[kernels.broken]\nimage = 'data'\n[kernels.two]\ncpus = 2",
    );
    let table = "one    broken  two\n\
                 PASS   -       PASS   exec::true\n\
                 PASS   -       FAIL   exec::test $(nproc) = 1\n";
    run_in(&dir, &["test", "--kernel", "one,broken,two"])
        .exits(1)
        .prints(table);
    run_in(&dir, &["test", "--kernel", "one,broken"]).exits(2);
}

#[test]
fn a_mistake_in_it_is_named() {
    for (toml, flag, complaint) in [
        ("cpu = 2", "--list", "`cpu` is no flag"),
        ("cpus = 99", "--list", "invalid value '99' for '--cpus"),
        ("cpus = ", "--list", "line 2"),
        ("target = 6.12", "--list", "put quotes around it"),
        ("junit = true", "data", "takes a value, not `true`"),
        ("", "--debug-info", "cannot be used with"),
        ("[kernels.6.12]", "--list", "in quotes if it has a dot"),
        ("[kernels.a]", "--kernel=b", "its kernels are: a"),
    ] {
        let dir = project(toml);
        run_in(&dir, &["test", flag])
            .exits(2)
            .complains("cannot use perfclock.toml")
            .complains(complaint);
    }
}

#[test]
fn the_line_that_reruns_a_failure_names_its_kernel() {
    let dir =
        project("exec = ['test $FIX']\nenv = ['FIX=1']\nkernel = 'bare'\n[kernels.bare]\nenv = []");
    run_in(&dir, &["test"]).exits(1).prints("--kernel=bare");
    run_in(&dir, &["test", "--kernel=bare", "--image=data"])
        .exits(2)
        .complains("says which kernel is meant");
}

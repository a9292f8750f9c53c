//! `--module`. It needs the default kernel's tree, so these do not use a ready image.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::driver::{Finished, IMAGE, bare, finish, text};

const COUNTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/counter");
const ACT: &str = "modprobe counter; cd /sys/module/counter/parameters; echo >action";

/// Makes the module `name` in `dir`, which has a space in its name.
fn write_module(dir: &Path, name: &str, code: &str) {
    let dir = dir.join(format!("my {name}"));
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("Makefile"), format!("obj-m := {name}.o\n")).unwrap();
    let code = format!("#include <linux/module.h>\n{code}\nMODULE_LICENSE(\"GPL\");\n");
    fs::write(dir.join(format!("{name}.c")), code).unwrap();
}

fn run(dir: &TempDir, modules: &[&str], line: &str) -> Finished {
    let mut command = bare(&["run"]);
    command.args(modules.iter().map(|name| format!("--module=my {name}")));
    command.current_dir(dir).args(["--", "sh", "-c", line]);
    finish(command)
}

fn counter(flags: &[&str], word: &str) -> Command {
    let mut command = bare(&["test", "--json", "--module", COUNTER]);
    command.args(flags).arg(format!("--exec={ACT} {word}"));
    command
}

#[test]
fn an_edit_reaches_the_guest_and_nothing_is_written_beside_the_source() {
    let dir = tempfile::tempdir().unwrap();
    let line = "modprobe my-answer && cat /sys/module/my_answer/parameters/value";
    for value in [41, 42] {
        let code = format!("static int value = {value};\nmodule_param(value, int, 0444);");
        write_module(dir.path(), "my-answer", &code);
        // As an earlier build by hand leaves it.
        fs::write(dir.path().join("my my-answer/my-answer.o"), "stale").unwrap();
        assert_eq!(
            run(&dir, &["my-answer"], line).exits(0).stdout,
            format!("{value}\n")
        );
    }
    assert_eq!(
        fs::read_dir(dir.path().join("my my-answer"))
            .unwrap()
            .count(),
        3
    );

    write_module(dir.path(), "my-answer", "int broken = ;");
    let finished = run(&dir, &["my-answer"], line).exits(2);
    finished
        .complains("cannot build the module")
        .complains("my my-answer/my-answer.c:2:14: error");
}

#[test]
fn a_variable_is_obeyed_each_time_even_if_its_name_is_computed() {
    let dir = tempfile::tempdir().unwrap();
    write_module(
        dir.path(),
        "tuned",
        "#if LEVEL > 1\n#error too high\n#endif",
    );
    fs::write(
        dir.path().join("my tuned/Makefile"),
        "obj-m := tuned.o\nccflags-y := -DLEVEL=$(LEVEL_$(words a b))\n",
    )
    .unwrap();
    for (level, status) in [("1", 0), ("2", 2)] {
        let mut command = bare(&["build", "--module=my tuned"]);
        command.current_dir(&dir).env("LEVEL_2", level);
        finish(command).exits(status);
    }
}

#[test]
fn modprobe_loads_the_module_whose_symbol_another_uses() {
    let dir = tempfile::tempdir().unwrap();
    write_module(
        dir.path(),
        "lower",
        "int shared = 7;\nEXPORT_SYMBOL(shared);",
    );
    write_module(
        dir.path(),
        "upper",
        "extern int shared;\nmodule_param(shared, int, 0444);",
    );
    let line = "modprobe upper && cat /sys/module/upper/parameters/shared";
    assert_eq!(run(&dir, &["lower", "upper"], line).exits(0).stdout, "7\n");
}

#[test]
fn an_oops_in_a_module_has_its_file_and_line() {
    let results = finish(counter(&[], "bump")).exits(1).results();
    let log = results[0]["kernel_log"].to_string();
    for place in [10, 22].map(|line| format!("[counter] {COUNTER}/counter.c:{line}")) {
        assert!(log.contains(&place), "no {place} in {log}");
    }
}

#[test]
fn a_cpu_that_spins_in_a_module_has_its_file_and_line() {
    let results = finish(counter(&["--timeout=3"], "settle"))
        .exits(1)
        .results();
    let cpus = results[0]["post_mortem"]["cpus"].as_array().unwrap();
    let mut frames = cpus
        .iter()
        .flat_map(|cpu| cpu["frames"].as_array().unwrap());
    let frame = frames.find(|frame| frame["symbol"] == "settle");
    let place = &frame.unwrap_or_else(|| panic!("{cpus:?}"))["source"][0];
    assert_eq!(place["file"], format!("{COUNTER}/counter.c"));
    assert_eq!(place["line"], 15);
}

#[test]
fn so_has_one_that_spins_in_a_modules_init_with_no_cpu_left_to_answer() {
    let dir = tempfile::tempdir().unwrap();
    let code = "static int __init stuck(void) { local_irq_disable(); for (;;); return 0; }\nmodule_init(stuck);";
    write_module(dir.path(), "stuck", code);
    let mut command = bare(&[
        "run",
        "--module=my stuck",
        "--cpus=1",
        "--timeout=3",
        "modprobe",
        "stuck",
    ]);
    command.current_dir(&dir);
    finish(command).exits(1).complains(" my stuck/stuck.c:2\n");
}

#[test]
fn what_a_module_cannot_be_built_from_or_against_is_named() {
    let empty = tempfile::tempdir().unwrap();
    finish(bare(&["build", "--module", text(empty.path())]))
        .exits(2)
        .complains("obj-m");
    finish(bare(&[
        "build",
        "--module",
        COUNTER,
        "--image",
        text(&IMAGE),
    ]))
    .exits(2)
    .complains("needs this kernel's headers");
}

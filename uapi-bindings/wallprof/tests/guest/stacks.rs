//! A stack is right, or says that it is not.

use std::sync::LazyLock;

use crate::stacks_common::{Folded, at_marked_line, need, record, scratch, shell};
use crate::vm::{Files, assert_has};

/// Ways to build `frames.c` that change how it is unwound.
const BUILDS: [(&str, &str); 6] = [
    ("plain", ""),
    ("pointers", "-fno-omit-frame-pointer"),
    ("debug_frame", "-g -fno-asynchronous-unwind-tables"),
    ("compressed", "-g -gz -fno-asynchronous-unwind-tables"),
    ("high", "-fPIE -pie -Wl,-Ttext-segment=0x200000000"),
    ("no_tables", "-fno-asynchronous-unwind-tables"),
];

static RECORDED: LazyLock<Files> = LazyLock::new(|| {
    let programs = scratch("stacks");
    let mut script = String::from("wallprof record -F 10000 -o storm -- plain storm\n");
    for (name, flags) in BUILDS {
        let build = format!("cc -O2 -pthread -Wl,-z,lazy {flags} $SOURCES/frames.c -o {name}");
        shell(&programs, &build);
        script += &format!("wallprof record -o {name} -- {name} $CASES\n");
    }
    need(&["go"]);
    shell(
        &programs,
        "CGO_ENABLED=0 go build -ldflags='-s -w' -o stripped_go $SOURCES/waits.go",
    );
    script += "wallprof record -o go -- stripped_go 0.5s\n";
    let cases = "realigned interrupted on_another_stack vforker switcher roomy below_the_stack \
                 misdescribed never_returns";
    record(&programs, &format!("CASES='{cases}'\n{script}"))
});

static STACKS: LazyLock<[(&str, Folded); BUILDS.len()]> =
    LazyLock::new(|| BUILDS.map(|(name, _)| (name, Folded::of(&RECORDED.path(name), &[]))));

/// Requires of every build a stack that starts at the entry point and has these frames from `main` on.
#[track_caller]
fn assert_whole(from_outer: &str) {
    for (build, folded) in &*STACKS {
        let stack = folded.with(from_outer);
        assert!(
            stack.starts_with("_start;__libc_start_main;"),
            "{build}: {stack}"
        );
        assert_has(stack, &format!(";main;outermost;outer;{from_outer}"));
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_realigned_frame_with_a_variable_length_array_is_unwound() {
    assert_whole("realigned;leaf;");
}

#[test]
#[ignore = "boots a guest"]
fn a_wait_in_a_signal_handler_goes_on_into_the_interrupted_code() {
    assert_whole("interrupted;syscall;[signal];handler;leaf;");
}

#[test]
#[ignore = "boots a guest"]
fn a_handler_on_another_stack_shows_what_it_interrupted_and_is_marked() {
    for (_, folded) in &*STACKS {
        folded.with("[incomplete];syscall;[signal];handler;leaf;");
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_return_address_in_a_register_is_followed() {
    assert_whole("vforker;vfork");
}

#[test]
#[ignore = "boots a guest"]
fn a_16_kb_frame_fits_the_default_stack_size() {
    assert_whole("roomy;leaf;");
}

#[test]
#[ignore = "boots a guest"]
fn a_function_that_never_returns_is_unwound() {
    assert_whole("never_returns;leaf;");
}

#[test]
#[ignore = "boots a guest"]
fn a_coroutine_is_whole_from_where_its_stack_starts() {
    for (build, folded) in &*STACKS {
        let (root, rest) = folded.with("coroutine").split_once(';').unwrap();
        assert!(
            root != "[incomplete]" && rest.starts_with("coroutine;leaf;"),
            "{build}: {root};{rest}"
        );
    }
}

#[test]
#[ignore = "boots a guest"]
#[cfg(target_arch = "x86_64")]
fn tables_that_point_below_the_stack_pointer_are_followed() {
    assert_whole("below_the_stack");
}

#[test]
#[ignore = "boots a guest"]
#[cfg(target_arch = "x86_64")]
fn wrong_tables_invent_no_frame() {
    for (build, folded) in &*STACKS {
        let stack = folded.with("misdescribed");
        assert!(
            stack.starts_with("[incomplete];misdescribed;leaf;"),
            "{build}: {stack}"
        );
    }
}

#[test]
#[ignore = "boots a guest"]
fn the_loader_lazy_binding_clone_and_exec_are_whole() {
    // While a fault copies a page of the stack after a fork, no page is mapped there.
    let all = Folded::from(&mut Folded::with_kernel(&RECORDED.path("storm")));
    let judged = all.without("handle_mm_fault_[k]");
    assert_eq!(judged.whole(), 100.0, "{judged}");
    let folded = Folded::of(&RECORDED.path("storm"), &[]);
    assert_eq!(folded.with("[exec]"), "[exec]");
    assert_has(
        folded.with(";pthread_create"),
        ";main;outermost;outer;storm;",
    );
}

#[test]
#[ignore = "boots a guest"]
fn a_stripped_go_program_has_names_lines_inlined_calls_and_whole_stacks() {
    need(&["go"]);
    let folded = Folded::of(&RECORDED.path("go"), &[]);
    assert_eq!(folded.whole(), 100.0, "{folded}");
    let sysmon = folded.with("runtime.sysmon");
    assert!(
        sysmon.starts_with("runtime.mstart;runtime.mstart0;runtime.mstart1;runtime.sysmon;"),
        "{sysmon}"
    );
    folded.with("runtime.goexit;runtime.main;main.main;main.inlined;main.leaf;syscall.Nanosleep;");
    let calls =
        ["main", "inlined"].map(|name| at_marked_line(&format!("main.{name}"), "waits.go", name));
    Folded::of(&RECORDED.path("go"), &["--lines"]).with(&calls.join(";"));
}

#[test]
#[ignore = "boots a guest"]
fn a_goroutine_s_copy_holds_nothing_of_its_neighbours() {
    assert!(!RECORDED.holds("go", "hunter2"));
}

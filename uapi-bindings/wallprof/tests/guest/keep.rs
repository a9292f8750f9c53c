//! `record --keep`: the last seconds, whole, and nothing before them.

use crate::vm::{
    Files, Kernel, WALLPROF, assert_has, assert_in, first_screen, folded_ms, on_each_kernel,
};

on_each_kernel! {
    a_copy_and_the_end_each_have_their_own_last_seconds,
}

fn folded(files: &Files, name: &str) -> String {
    let (code, out, err) = files.host(WALLPROF, &format!("folded {name}"));
    assert_eq!(code, Some(0), "{err}");
    out
}

/// The deadlock and the shell's child began long before either window.
fn a_copy_and_the_end_each_have_their_own_last_seconds(kernel: Kernel) {
    let files = kernel.run(
        r#"cat >job <<'END'
        known deadlock >/dev/null &
        loads spin 300; (loads doze 4000; :) & sleep 3; kill -USR2 $PPID
        wait $!; loads spin 600; loads doze 500
END
        wallprof record --keep 1.5 -o data -- sh job; mv data.2* copy"#,
    );
    let (copy, end) = (folded(&files, "copy"), folded(&files, "data"));
    // Each of these waits covers a window, which has 150 expiries, or one more or less.
    assert_in(
        folded_ms(&copy, &["loads;", ";main;", "nanosleep"]),
        1490.0..=1520.0,
        &copy,
    );
    for window in [&copy, &end] {
        assert_in(
            folded_ms(window, &["known;_start;", ";main;"]),
            1490.0..=1520.0,
            window,
        );
    }
    assert!(!copy.contains(";spin"), "{copy}");
    assert_in(folded_ms(&end, &[";spin"]), 560.0..=640.0, &end);

    let screen = first_screen(&files, "report copy");
    assert_has(&screen, "for over 3 s");
    assert_has(
        &files.host(WALLPROF, "report --full copy").1,
        "loads doze 4000",
    );
    assert_has(
        &files.host(WALLPROF, "locks copy").1,
        "Found a deadlock of 2 threads",
    );
    let (code, script, _) = files.host("perf", "script -f -i copy -F comm");
    assert_eq!(code, Some(0));
    assert_has(&script, "known");
}

/// The second reading comes after nine times as many short processes as the first.
#[test]
#[ignore = "boots a guest"]
fn memory_does_not_grow_with_time() {
    let files = crate::vm::run(
        r#"cat >job <<'END'
        long=$(head -c 3000 /dev/zero | tr '\0' x)
        for rounds in 150 1200; do
            for i in $(seq $rounds); do sh -c 'usleep 400000; :' $long & usleep 150000; done
            awk '/RssAnon/ { print $2 }' /proc/$PPID/status >>kib
        done
END
        wallprof record --keep 1 -o data -- sh job"#,
    );
    let text = files.text("kib");
    let kib = Vec::from_iter(text.lines().map(|line| line.parse::<f64>().unwrap()));
    // Their arguments alone would take 3,600.
    assert_in(kib[1] - kib[0], f64::MIN..=1500.0, &text);
}

//! The analyses on what stock perf recorded, and stock perf's other tools on what we did.

use crate::vm::{self, Files, WALLPROF, assert_has, assert_in, folded_ms};

fn with_perf(script: &str) -> Files {
    let machine = ["--icount", "--add", "/usr/bin/perf"];
    vm::run_on("WALLPROF_KERNEL", "", &machine, script)
}

/// The sum of the wallclock samples' periods according to perf, in milliseconds.
fn perf_total(files: &Files, name: &str) -> f64 {
    let (code, out, err) = files.host("perf", &format!("script -G -F event,period -i {name}"));
    assert_eq!(code, Some(0), "{err}");
    let samples = out.lines().filter(|line| line.contains("wallclock"));
    let period = |line: &str| line.split_whitespace().next()?.parse::<u64>().ok();
    samples.map(|line| period(line).unwrap()).sum::<u64>() as f64 / 1e6
}

#[test]
#[ignore = "boots a guest"]
fn perf_record_in_each_of_its_forms_gives_the_time_that_perf_sees() {
    let files = with_perf(
        "record() { name=$1; shift; perf record -q -N -F 500 -o $name \"$@\" -- known split; }
         full='-e wallclock// -R --call-graph dwarf'
         record plain $full
         record compressed $full -z
         record - $full -z >piped
         record mixed -e cpu-clock $full -e wallclock/sleep/
         record stateless -e wallclock// --call-graph dwarf
         record asleep -e wallclock/sleep/ --call-graph dwarf
         wallprof record -F 500 -o own -- known split
         for name in plain compressed mixed stateless asleep own; do
             wallprof folded $name >$name.txt 2>$name.err
         done
         cat piped | wallprof folded - >piped.txt 2>piped.err",
    );
    let own = files.text("own.txt");
    let [asleep, total] = [&["[sleep]"][..], &[]].map(|parts| folded_ms(&own, parts));
    for name in ["plain", "compressed", "piped", "mixed"] {
        let folded = files.text(&format!("{name}.txt"));
        assert_in(
            folded_ms(&folded, &[]),
            total - 20.0..=total + 20.0,
            &folded,
        );
        let wait = [";main;split;", "hrtimer_nanosleep_[k]", "[sleep]"];
        assert_in(
            folded_ms(&folded, &wait),
            asleep - 50.0..=asleep + 50.0,
            &folded,
        );
        if name != "mixed" {
            assert_eq!(folded_ms(&folded, &[]), perf_total(&files, name), "{name}");
            assert_eq!(files.text(&format!("{name}.err")), "");
        }
    }
    assert_has(
        &files.text("mixed.err"),
        "wallclock/sleep/, whose time an earlier",
    );
    for (name, state, warning) in [
        ("stateless", "[unknown] ", "perf record -R"),
        (
            "asleep",
            "[sleep] ",
            "states: running, runnable, dsleep, iowait",
        ),
    ] {
        let folded = files.text(&format!("{name}.txt"));
        assert_eq!(folded_ms(&folded, &[state]), perf_total(&files, name));
        assert_has(&files.text(&format!("{name}.err")), warning);
    }
}

#[test]
#[ignore = "boots a guest"]
fn perf_attached_names_the_threads_and_perf_inject_keeps_our_time() {
    let files = with_perf(
        "start known deadlock
         perf record -q -N -e wallclock// -R -F 100 --call-graph dwarf -o attached -p $pid -- sleep 1
         cat /proc/kallsyms >kallsyms
         user wallprof record -o own -- known split",
    );
    let (_, _, warnings) = files.host(WALLPROF, "folded attached");
    assert_has(&warnings, "give --kallsyms");
    let (_, folded, warnings) = files.host(WALLPROF, "folded attached --kallsyms kallsyms");
    assert_eq!(warnings, "");
    let side = ["left;", ";hot_then_cold;take_cold;", "do_futex_[k]"];
    assert_in(folded_ms(&folded, &side), 950.0..=1200.0, &folded);

    let (code, _, err) = files.host("perf", "inject -i own -o injected");
    assert_eq!(code, Some(0), "{err}");
    let [own, injected] = ["own", "injected"].map(|name| {
        let (_, folded, _) = files.host(WALLPROF, &format!("folded {name}"));
        [&[][..], &[";main;split;", "[sleep]"]].map(|parts| folded_ms(&folded, parts))
    });
    assert!(own[1] > 0.0);
    assert_eq!(own, injected);
    let (_, header, _) = files.host("perf", "report --header-only -i own");
    assert_has(&header, "nrcpus avail : 1");
}

#[test]
#[ignore = "boots a guest"]
fn waits_without_wakers_do_not_pass_for_wakers() {
    // Stock perf's raw term, which needs no file in sysfs: 2 is `waits`, and 3 has `wakers` too.
    let files = with_perf(
        "for bits in 2 3; do
             perf record -q -N -e wallclock/config1=$bits/ -F 100 -R --call-graph dwarf -o $bits -- known locks
         done",
    );
    for (name, lacks_wakers) in [("2", true), ("3", false)] {
        let text = files.host(WALLPROF, &format!("locks {name}")).1;
        assert_eq!(
            text.contains("Holders are not shown"),
            lacks_wakers,
            "{text}"
        );
    }
}

//! A recording changes nothing about how its program ends, and has what the program leaves behind.

use crate::vm::{self, Kernel, WALLPROF, assert_has, assert_in, folded_ms, on_each_kernel};

on_each_kernel! {
    a_set_uid_program_is_named_and_root_attaches_again,
    deleted_and_replaced_binaries_are_kept,
    a_duration_ends_all_that_the_command_started_but_a_daemon,
}

fn a_duration_ends_all_that_the_command_started_but_a_daemon(kernel: Kernel) {
    let files = kernel.run(
        r#"for name in child grandchild orphan daemon worker; do ln -s $0/loads $name; done
           wallprof record --duration 0.5 -o data -- sh -c '
               ./child doze 20000 & sh -c "./grandchild doze 20000; :" &
               (./orphan doze 20000 &); (setsid ./daemon doze 20000 &); wait' 2>said
           wallprof record --duration 0.5 -o data -- sh -c '
               ./worker doze 1500 & trap "wait $!; echo \$? >worker.status" TERM; wait' 2>>said
           for name in child grandchild orphan daemon worker; do
               rm $name; ! grep -qs "($name) [^Z]" /proc/[0-9]*/stat || echo $name
           done >left"#,
    );
    assert_eq!(files.text("left"), "daemon\n");
    assert_eq!(files.text("worker.status"), "0\n");
    assert!(!files.text("said").contains("warning"));
}

#[test]
#[ignore = "boots a guest"]
fn at_ctrl_c_a_program_saves_its_work_and_that_is_recorded() {
    let files = vm::run(
        "loads keyboard wallprof record -o data -- loads saver || echo $? >status
         wallprof folded data >folded
         loads keyboard wallprof record -o killed -- sh -c ': >started; exec loads doze 9000'
         wallprof folded killed >killed.txt; pidof cat loads >left || :",
    );
    assert!(files.path("saved").exists());
    assert_eq!([files.text("status"), files.text("left")], ["5\n", ""]);
    let [folded, killed] = ["folded", "killed.txt"].map(|name| files.text(name));
    assert_in(
        folded_ms(&folded, &[";saver;save;"]),
        980.0..=1020.0,
        &folded,
    );
    assert_in(folded_ms(&killed, &[";doze;"]), 460.0..=530.0, &killed);
}

#[test]
#[ignore = "boots a guest"]
fn a_program_outlasts_a_full_disk_and_a_limit_on_the_file() {
    let files = vm::run(
        "mkdir /tmp/small; mount -t tmpfs -o size=64k none /tmp/small
         record() { wallprof record -o $1 -- loads pollers 20 3000 2>$2.said >>truths || echo $? >>statuses; }
         record /tmp/small/data full
         (ulimit -f 100; record data limited)",
    );
    assert_eq!(files.text("truths").lines().count(), 2);
    assert_eq!(files.text("statuses"), "1\n1\n");
    for (name, cause) in [
        ("full.said", "No space left"),
        ("limited.said", "too large"),
    ] {
        assert_has(&files.text(name), cause);
        assert_has(&files.text(name), "the command goes on");
    }
}

fn a_set_uid_program_is_named_and_root_attaches_again(kernel: Kernel) {
    let files = kernel.run(
        "cp $0/loads /tmp/helper; chown 1001 /tmp/helper; chmod 4755 /tmp/helper
         for who in user ''; do
             $who wallprof record -o script$who -- sh -c 'sleep 0.3; /tmp/helper doze 2000; :' 2>said$who
         done
         user wallprof record -o direct -- /tmp/helper doze 2000
         wallprof folded script >folded",
    );
    let seconds = |text: &str| {
        let named = text
            .split_once("helper (pid ")
            .unwrap_or_else(|| panic!("{text}"))
            .1;
        named.split(' ').nth(2).unwrap().parse::<f64>().unwrap()
    };
    let analysed =
        ["scriptuser", "direct"].map(|it| files.host(WALLPROF, &format!("folded {it}")).2);
    for text in analysed.into_iter().chain([files.text("saiduser")]) {
        assert_has(&text, "set-uid");
        assert_in(seconds(&text), 2.0..=2.1, &text);
        assert!(!text.contains("record for longer"), "{text}");
    }
    let (said, folded) = (files.text("said"), files.text("folded"));
    assert_has(&said, "until wallprof attached again");
    assert_in(seconds(&said), 0.0..=0.7, &said);
    let recorded = folded_ms(&folded, &["helper;_start;", ";main;doze;"]) / 1e3;
    assert_in(recorded + seconds(&said), 1.97..=2.1, &folded);
}

fn deleted_and_replaced_binaries_are_kept(kernel: Kernel) {
    let files = kernel.run(
        r#"look() { $who wallprof record -o $1-$who -p $pid --duration 0.3; kill $pid; wait $pid || :; }
           for who in user ''; do
               as=${who:+known as-user}
               $as cp $0/plugin.so unpacked.so; start $as loads plugin ./unpacked.so; look plugin
               $as cp $0/loads daemon; start $as ./daemon wait; cp $0/known new; mv new daemon; look daemon
           done
           start unshare -m sh -c "mount -t tmpfs none /tmp/test; cp $0/loads /tmp/test/inside; exec /tmp/test/inside wait"
           look contained
           cp $0/loads brief; wallprof record -o launched- -- sh -c './brief wait & sleep 1; kill $!; rm brief'
           rm daemon"#,
    );
    let names = "plugin-user daemon-user plugin- daemon- contained- launched-";
    for name in names.split(' ') {
        let (_, folded, warnings) = files.host(WALLPROF, &format!("folded --no-kernel {name}"));
        let whole = folded
            .lines()
            .filter(|it| it.contains(";_start;") && it.contains(";main;"));
        let whole = Vec::from_iter(whole).join("\n");
        assert!(
            folded_ms(&whole, &[";plugin_waits;"]) >= 280.0,
            "{name}:\n{folded}{warnings}"
        );
    }
}

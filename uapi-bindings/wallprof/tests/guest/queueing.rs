//! Cgroups, and why a thread waits for a CPU or a disk. Like all of `--all`, only in guests.

use crate::vm::{self, Files, Kernel, WALLPROF, assert_has, assert_in, first_screen, folded_ms};

macro_rules! with_each_source {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "boots a guest"]
            fn sampled() {
                super::$test("");
            }

            #[test]
            #[ignore = "boots a guest"]
            fn traced() {
                super::$test("--without-series");
            }
        }
    )*};
}

with_each_source! {
    the_neighbour_on_the_same_cpu_is_named_with_its_stack,
    a_cgroup_has_its_threads_for_as_long_as_they_are_in_it,
    moves_and_restarts_neither_lose_time_nor_bring_in_a_stranger_s,
}

/// The kernel has quotas and tracepoints. `within GROUP CMD` runs a command in a cgroup.
fn with_cgroups(source: &str, machine: &[&str], script: &str) -> Files {
    let set_up = r#"groups=/sys/fs/cgroup; echo +cpu >$groups/cgroup.subtree_control
        mkdir -p $groups/limited/job $groups/others; echo 25000 100000 >$groups/limited/cpu.max
        for name in job neighbour bystander; do ln -s $0/loads /tmp/$name; done
        printf '#!/bin/sh\necho $$ >/sys/fs/cgroup/$1/cgroup.procs; shift; exec "$@"' >/tmp/within
        chmod +x /tmp/within; PATH=$PATH:/tmp"#;
    let machine = [&["--icount"], machine].concat();
    let script = format!("source={source}\n{set_up}\n{script}");
    vm::run_on(
        "WALLPROF_QUOTA_KERNEL",
        "--target distro",
        &machine,
        &script,
    )
}

fn output(files: &Files, command: &str) -> String {
    let (code, out, err) = files.host(WALLPROF, command);
    assert_eq!(code, Some(0), "{command}: {err}");
    out
}

/// The share of the job's critical path that has all these parts.
fn share(files: &Files, name: &str, parts: &[&str]) -> (f64, String) {
    let path = output(
        files,
        &format!("folded --no-kernel --critical-path job {name}"),
    );
    (folded_ms(&path, parts) / folded_ms(&path, &[]), path)
}

/// Two spinners share a CPU equally, so the job waits for half its time. A third, and the recorder, have the other CPU.
fn the_neighbour_on_the_same_cpu_is_named_with_its_stack(source: &str) {
    let files = with_cgroups(
        source,
        &["--cpus", "2"],
        "taskset 1 bystander spin 60000 & taskset 2 neighbour spin 60000 &
         taskset 1 wallprof record $source -a -F 500 -o data -- taskset 2 job spin 1000",
    );
    let behind = ["[waits for a CPU behind neighbour];", ";spin"];
    let (taken, path) = share(&files, "data", &behind);
    assert_in(taken, 0.43..=0.57, &path);
    assert!(!path.contains("bystander"), "{path}");
    let screen = first_screen(&files, "report --critical-path job data");
    assert_has(&screen, "neighbour has the CPU that job waits for");
    assert_has(
        &output(&files, "waits --thread job data"),
        "neighbour has the CPU",
    );
}

/// The quota, on the cgroup above the job's, leaves it a quarter of the time. With `-a` the job starts
/// late, since the recorder is itself in the way while it reads the kernel's symbols.
#[test]
#[ignore = "boots a guest"]
fn a_quota_is_named_and_never_taken_for_a_neighbour() {
    let files = with_cgroups(
        "",
        &["--cpus", "1"],
        "job='within limited/job job spin 1000'
         wallprof record -o series -- $job
         wallprof record --without-series -o traced -- $job
         wallprof record --without-series -a -o idle -- sh -c \"sleep 1; $job; :\"
         within others neighbour spin 60000 &
         wallprof record --without-series -a -o busy -- sh -c \"sleep 1; $job; :\"
         wallprof record -a -o machine -- sh -c \"sleep 1; $job; :\"",
    );
    let (sure, unsure) = (
        "[throttled by its cgroup's quota]",
        "[waits for its cgroup's quota or a CPU",
    );
    for (name, remark) in [
        ("series", sure),
        ("traced", unsure),
        ("idle", sure),
        ("busy", unsure),
    ] {
        let (held_back, path) = share(&files, name, &[remark]);
        assert_in(held_back, 0.62..=0.82, &format!("{name}:\n{path}"));
        let screen = first_screen(&files, &format!("report --critical-path job {name}"));
        assert_has(&screen, "its cgroup's quota");
    }
    // Beside the neighbour, the job takes 50 ms to use its 25. The series tells the two waits apart.
    for (remark, expected) in [(sure, 0.42..=0.58), ("CPU behind neighbour]", 0.17..=0.33)] {
        let (part, path) = share(&files, "machine", &[remark]);
        assert_in(part, expected, &path);
    }
    let (_, path) = share(&files, "busy", &[]);
    assert_has(&path, "quota or a CPU behind neighbour]");

    let all = output(&files, "folded busy");
    for (flag, kept, dropped) in [
        ("/limited", "job;", "neighbour;"),
        ("/sys/fs/cgroup/others", "neighbour;", "job;"),
    ] {
        let chosen = output(&files, &format!("folded --cgroup {flag} busy"));
        assert_eq!(
            folded_ms(&chosen, &[kept]),
            folded_ms(&all, &[kept]),
            "{chosen}"
        );
        assert!(
            !chosen.contains(dropped) && !chosen.contains("kthreadd"),
            "{chosen}"
        );
    }
    let (code, _, said) = files.host(WALLPROF, "report --cgroup /limit busy");
    assert_eq!(code, Some(1));
    assert_has(&said, "/limited/job");
}

/// Each sleeper is in the cgroup for a known part of the three seconds.
fn a_cgroup_has_its_threads_for_as_long_as_they_are_in_it(source: &str) {
    let files = with_cgroups(
        source,
        &["--cpus", "2"],
        r#"mkdir $groups/others/below
        for name in stays leaves enters brief; do ln -s $0/loads /tmp/$name; done
        within others/below stays doze 60000 & within others leaves doze 60000 & leaves=$!
        enters doze 60000 & enters=$!
        bystander doze 60000 & sleep 0.5
        wallprof record $source --cgroup /others -o data -- sh -c "sleep 1; echo $leaves >$groups/cgroup.procs
            within others brief doze 100; sleep 0.9; echo $enters >$groups/others/cgroup.procs; sleep 1" 2>said
        ! wallprof record --cgroup /absent -o none -- true 2>refused"#,
    );
    assert!(
        !files.text("said").contains("warning"),
        "{}",
        files.text("said")
    );
    assert_has(&files.text("refused"), "/sys/fs/cgroup/absent is no cgroup");
    let all = output(&files, "folded data");
    let time = |name: &str| folded_ms(&all, &[&format!("{name};_start;"), ";main;doze;"]);
    assert_in(time("stays"), 3000.0..=3400.0, &all);
    assert_in(time("leaves"), 990.0..=time("stays") - 1990.0, &all);
    assert_in(time("enters"), 990.0..=1100.0, &all);
    assert_in(time("brief"), 90.0..=110.0, &all);
    for stranger in ["bystander;", "sleep;", "wallprof;"] {
        assert!(all.lines().all(|it| !it.starts_with(stranger)), "{all}");
    }
}

/// The script gives each process one second in the cgroup, or in the one that replaces it.
fn moves_and_restarts_neither_lose_time_nor_bring_in_a_stranger_s(source: &str) {
    let files = with_cgroups(
        source,
        &["--cpus", "1"],
        r#"for name in moved brief restarted; do ln -s $0/loads /tmp/$name; done
        cat >script <<'END'
        groups=/sys/fs/cgroup
        moved doze 60000 & sleep 2.5
        echo $! >$groups/others/cgroup.procs; sleep 1; echo $! >$groups/cgroup.procs; sleep 2; kill $!
        for i in $(seq 50); do within others brief doze 20; done
        sh -c 'echo $$ >$0/others/cgroup.procs; echo $$ >$0/cgroup.procs; exec loads doze 1000 SEC\RET' $groups || :
        rmdir $groups/others; mkdir $groups/others; sleep 0.2; within others restarted doze 1000
END
        wallprof record $source -a -F 1000 -o all -- sh script
        wallprof record $source --cgroup others -F 1000 -o own -- sh script"#,
    );
    for arguments in ["--cgroup /others all", "own"] {
        let all = output(&files, &format!("folded {arguments}"));
        for name in ["moved", "brief", "restarted"] {
            let asleep = folded_ms(&all, &[&format!("{name};_start;"), ";doze;", "[sleep]"]);
            assert_in(
                asleep,
                970.0..=1030.0,
                &format!("{name}, {arguments}:\n{all}"),
            );
        }
    }
    assert!(files.holds("all", "SECRET") && !files.holds("own", "SECRET"));
}

/// The disk takes 4 MB a second, and the writer always has more than that for it. QEMU's limit goes by real time.
#[test]
#[ignore = "boots a guest"]
fn a_slow_fsync_is_followed_through_the_journal_to_the_writer() {
    let machine = "--disk 256M --add /usr/sbin/mkfs.ext4 --qemu-arg=-set \
        --qemu-arg=drive.disk0.throttling.bps-write=4000000";
    let files = Kernel::Series.run_in(
        &Vec::from_iter(machine.split(' ')),
        "mkdir /tmp/disk; /usr/sbin/mkfs.ext4 -q -J size=4 /dev/vda; mount /dev/vda /tmp/disk
         echo 4000000 >/proc/sys/vm/dirty_bytes; ln -s $0/loads /tmp/job
         dd if=/dev/zero of=/tmp/disk/bulk bs=64k count=3000 & sleep 2
         wallprof record -a -o data -- /tmp/job commit 5 /tmp/disk/log; kill $!",
    );
    let screen = first_screen(&files, "report --critical-path job data");
    assert_has(&screen, "jbd2/vda-8 waits for a disk, which dd (pid ");
    let (behind, path) = share(&files, "data", &["[waits for a disk beside dd]"]);
    assert_in(behind, 0.5..=1.0, &path);
}

/// Each job has 40 ms in a cgroup that was made for it just before. The visitor enters after its `exec`.
#[test]
#[ignore = "boots a guest"]
fn brief_stays_are_whole_and_named_with_the_series() {
    let files = with_cgroups(
        "",
        &["--cpus", "2"],
        r#"ln -s $0/loads /tmp/visitor
        cat >script <<'END'
        groups=/sys/fs/cgroup
        for i in $(seq 10); do rmdir $groups/others; sleep 0.23; mkdir $groups/others; within others job doze 40; done
        visitor doze 200 & sleep 0.1; echo $! >$groups/others/cgroup.procs; wait
END
        wallprof record --cgroup 0::/others -F 1000 -o data -- sh script"#,
    );
    let all = output(&files, "folded data");
    let asleep = |name| folded_ms(&all, &[name, ";main;doze;", "[sleep]"]);
    assert_in(asleep("job;_start;"), 385.0..=415.0, &all);
    assert_in(asleep("visitor;_start;"), 50.0..=105.0, &all);
    assert!(!all.contains("[unnamed]"), "{all}");
}

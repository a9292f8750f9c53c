//! What `wallprof record` costs, beside perf: in instructions in a guest, and in real time on the host.
//!
//! `docs/measurements.md` has the method. The words `guest`, `host` and `flight` each choose one table.

#[path = "../tests/guest/vm.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod vm;

use vm::{Files, Kernel};

const TOOLS: [(&str, &str); 4] = [
    ("none", ""),
    (
        "perf",
        "perf record -q -N -B -e task-clock -F 100 --call-graph dwarf -o data --",
    ),
    ("wallprof", "wallprof record -o data --"),
    ("no-kernel", "wallprof record --no-kernel -o data --"),
];

/// A first thread's stack has a random gap of up to 8 KiB at its top, which each tool copies.
const DRAWS: u32 = 4;

fn main() {
    let words = Vec::from_iter(std::env::args().skip(1));
    // `cargo test --all-targets` runs this too.
    let wants = |table: &str| words == ["--bench"] || words.iter().any(|word| word == table);
    if wants("guest") {
        in_a_guest();
    }
    if wants("flight") {
        as_a_flight_recorder();
    }
    if wants("host") {
        on_the_host();
    }
}

fn numbers(files: &Files, name: &str) -> Vec<f64> {
    let text = files.text(name);
    text.lines().map(|line| line.parse().unwrap()).collect()
}

/// A rate is the difference between a long run and one of 1 s, so starting and ending are not in it.
/// The busy thread's last sleep sees to it that both runs end by naming kernel functions.
fn in_a_guest() {
    let measure = |(name, tool): (&str, &str)| {
        format!(
            "(loads now; {tool} loads now) >{name}.start
             for _ in $(seq {DRAWS}); do for millions in 1000 11000; do
                 sleep 2; loads cpu {tool} sh -c \"loads work $millions; sleep 0.05\"
             done; done >{name}.busy
             for ms in 1000 3000; do
                 sleep 2; : >data; loads cpu {tool} loads pollers 100 $ms; stat -c %s data
             done >{name}.pollers
             rm -f data*"
        )
    };
    let script = format!("sleep 10\n{}", TOOLS.map(measure).join("\n"));
    let machine = [
        "--icount",
        "--cpus",
        "1",
        "--timeout",
        "1800",
        "--add",
        "/usr/bin/perf",
    ];
    let files = Kernel::Series.run_in(&machine, &script);
    let figures = |name| {
        let [start, busy, pollers] =
            ["start", "busy", "pollers"].map(|it| numbers(&files, &format!("{name}.{it}")));
        [
            start[1] - start[0],
            busy.chunks(2).map(|it| it[1] - it[0]).sum::<f64>() / 10.0 / f64::from(DRAWS),
            (pollers[2] - pollers[0]) / 2.0,
            (pollers[3] - pollers[1]) * 30.0,
        ]
    };
    println!(
        "| Millions | Before the command runs | A second, one busy thread | A second, 100 pollers | Their bytes a minute |"
    );
    println!("|---|---|---|---|---|");
    for (name, _) in &TOOLS[1..] {
        let added = figures(name).into_iter().zip(figures(&"none"));
        let cells = Vec::from_iter(added.map(|(with, bare)| format!("{:.2}", (with - bare) / 1e6)));
        println!("| {name} | {} |", cells.join(" | "));
    }
}

/// The CPU's share is the time that it was not idle, less that without a recorder. A stretch of 64 s
/// holds four heartbeats of each sleeper.
fn as_a_flight_recorder() {
    let script = r#"loads pool 5000 2000000000 & loads nappers 2 2000000000 & sleep 10
        stretch() { read -r before </proc/uptime; sleep 64; read -r after </proc/uptime; echo $before $after; }
        stretch >bare
        wallprof record -a --keep 30 -o /tmp/data & recorder=$!
        for pause in 60 3480; do
            sleep $pause; echo $(stretch) $(grep VmRSS /proc/$recorder/status | tr -cd 0-9)
        done >with
        kill $recorder; wait $recorder"#;
    let machine = [
        "--icount",
        "--cpus",
        "1",
        "--memory",
        "1024",
        "--timeout",
        "7200",
    ];
    let files = Kernel::Series.run_in(&machine, script);
    let rows = |name| {
        let row = |line: &str| line.split(' ').map(|it| it.parse().unwrap()).collect();
        files.text(name).lines().map(row).collect::<Vec<Vec<f64>>>()
    };
    let busy = |row: &[f64]| 100.0 * (1.0 - (row[3] - row[1]) / (row[2] - row[0]));
    println!("| `record -a --keep 30`, after | Percent of the CPU | MB |\n|---|---|---|");
    for (when, row) in ["a minute", "an hour"].iter().zip(rows("with")) {
        let share = busy(&row) - busy(&rows("bare")[0]);
        println!("| {when} | {share:.2} | {:.0} |", row[4] * 1024.0 / 1e6);
    }
}

/// Medians of alternating rounds. The two threads share one CPU, so each turn is one switch.
fn on_the_host() {
    const ROUNDS: usize = 7;
    let every_switch =
        "perf record -q -N -B -e context-switches -c 1 --call-graph dwarf --switch-events";
    let tools = [
        ("none", String::new()),
        (
            "wallprof as root",
            "wallprof record --without-series -o root.data --".into(),
        ),
        (
            "wallprof as a user",
            "known as-user wallprof record --without-series -o user.data --".into(),
        ),
        (
            "perf, every switch",
            format!("{every_switch} -o perf.data --"),
        ),
    ];
    let round = tools.iter().enumerate().map(|(index, (_, tool))| {
        format!("{tool} taskset -c 0 loads ping 20000 >>{index}; rm -f *.data*\n")
    });
    let files = Kernel::Host.run(&String::from_iter(round).repeat(ROUNDS));
    println!("| Recorder | Microseconds for a switch |\n|---|---|");
    for (index, (name, _)) in tools.iter().enumerate() {
        let mut times = numbers(&files, &index.to_string());
        times.sort_by(f64::total_cmp);
        println!("| {name} | {:.2} |", times[ROUNDS / 2] / 1e3);
    }
}

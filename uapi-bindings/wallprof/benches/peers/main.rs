//! wallclock beside the other ways to see a thread's waits, on one kernel and in virtual time.
//!
//! `docs/measurements.md` has the method. The peers are Debian's `libbpf-tools` and `bpfcc-tools`,
//! and a `perf` on `PATH` that was built with `BUILD_BPF_SKEL=1`. The kernel needs `dwarves`,
//! `cpio` and `linux-config-6.12`. After `--`, a number is the seconds for each tool, and other
//! words choose the tools whose titles end in them.

#[path = "../../tests/guest/vm.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod vm;

use std::process::Command;
use std::{fs, thread};

use vm::Files;

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers");
const DEBIAN_CONFIG: &str = "/usr/src/linux-config-6.12/config.amd64_none_cloud-amd64.xz";
const CONFIG: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/peers.config");
const RATES: [u32; 2] = [1_000, 100_000];

struct Tool {
    title: &'static str,
    /// Attaches to `$PPID` and writes `$out`. `$stacks` is how perf may take them.
    command: &'static str,
    /// Each wait that it saw: the thread's name, and nanoseconds.
    waits: fn(&Files, &str) -> Waits,
}

type Waits = Vec<(String, f64)>;

const TOOLS: [Tool; 12] = [
    Tool {
        title: "wallclock, 100 Hz",
        command: "perf record -e wallclock// -R -F 100 $stacks -p $PPID -o $out",
        waits: wallclock,
    },
    Tool {
        title: "wallclock, 2,000 Hz",
        command: "perf record -e wallclock// -R -F 2000 $stacks -p $PPID -o $out",
        waits: wallclock,
    },
    Tool {
        title: "wallclock with wakers, 100 Hz",
        command: "perf record -e wallclock/wakers/ -R -F 100 $stacks -p $PPID -o $out",
        waits: wallclock,
    },
    Tool {
        title: "wallprof record",
        command: "wallprof record -p $PPID -o $out",
        waits: wallclock,
    },
    Tool {
        title: "wallprof record --without-series",
        command: "wallprof record --without-series -p $PPID -o $out",
        waits: wallclock,
    },
    Tool {
        title: "offcputime",
        command: "/usr/sbin/offcputime -p $PPID >$out",
        waits: offcputime,
    },
    Tool {
        title: "wallclock with wakers, 100 Hz, machine",
        command: "perf record -e wallclock/wakers/ -R -F 100 $stacks -a -o $out",
        waits: wallclock,
    },
    Tool {
        title: "wallprof record, machine",
        command: "wallprof record -a -o $out",
        waits: wallclock,
    },
    Tool {
        title: "offcputime, machine",
        command: "/usr/sbin/offcputime >$out",
        waits: offcputime,
    },
    Tool {
        title: "offwaketime",
        command: "/usr/sbin/offwaketime-bpfcc -f -p $PPID 1000 >$out",
        waits: |files, out| folded(&files.text(out), 1e3),
    },
    Tool {
        title: "perf record --off-cpu",
        command: "perf record --off-cpu -e cpu-clock -F 100 $stacks -p $PPID -o $out",
        waits: perf_off_cpu,
    },
    Tool {
        title: "Polling /proc, 100 Hz",
        command: "poller $PPID 100 >$out",
        waits: |files, out| folded(&files.text(out), 1.0),
    },
];

fn main() {
    // `cargo test --all-targets` runs this too.
    if !std::env::args().any(|word| word == "--bench") {
        return;
    }
    for program in ["subject", "poller"] {
        let mut cc = Command::new("cc");
        cc.args(["-O2", "-pthread", "-fno-omit-frame-pointer", "-o"]);
        cc.arg(vm::PROGRAMS.join(program));
        vm::succeed(cc.arg(format!("{HERE}/{program}.c")));
    }
    if std::env::var_os("WALLPROF_KERNEL").is_none() {
        write_config();
    }
    let words = std::env::args().skip(1).filter(|it| !it.starts_with("--"));
    let (numbers, words): (Vec<_>, Vec<_>) = words.partition(|it| it.parse::<u32>().is_ok());
    let seconds = numbers.first().map_or(1, |it| it.parse().unwrap());
    let is_chosen =
        |tool: &Tool| words.is_empty() || words.iter().any(|it| tool.title.ends_with(it));
    let tools = &Vec::from_iter(TOOLS.iter().enumerate().filter(|(_, tool)| is_chosen(tool)));
    let (as_root, as_user) = thread::scope(|scope| {
        let boots = RATES.map(|rate| scope.spawn(move || record(tools, "", "-g", rate, seconds)));
        let as_user = record(tools, "user", "-g --user-callchains", RATES[0], 1);
        (boots.map(|boot| boot.join().unwrap()), as_user)
    });

    println!(
        "| Tool | Switches a second | Instructions a switch | Millions a second | Worst error, points | Sees a thread that never wakes | Needs root |"
    );
    println!("|---|---|---|---|---|---|---|");
    for &(index, tool) in tools {
        for (rate, files) in RATES.iter().zip(&as_root) {
            let title = tool.title;
            let Some(waits) = seen(files, index) else {
                let said = files.text(&format!("{index}.log"));
                println!("| {title} | {rate} | SKIP: it saw no wait, and said {said:?} |");
                continue;
            };
            let truth = |key| truth(files, &index.to_string(), key);
            let added =
                (truth("elapsed") - self::truth(files, "none", "elapsed")) / f64::from(seconds);
            let [ping, pong] =
                ["ping", "pong"].map(|name| (total(&waits, name) - truth(name)).abs());
            println!(
                "| {title} | {rate} | {:.0} | {:.1} | {:.2} | {} | {} |",
                added / f64::from(*rate),
                added / 1e6,
                100.0 * ping.max(pong) / truth("elapsed"),
                yes_or_no(total(&waits, "stuck") > 0.0),
                yes_or_no(seen(&as_user, index).is_none()),
            );
        }
    }
}

/// Debian's, without its modules, and with the headers that BCC compiles against.
fn write_config() {
    let xz = Command::new("xzcat").arg(DEBIAN_CONFIG).output().unwrap();
    assert!(xz.status.success(), "install linux-config-6.12");
    let config = String::from_utf8_lossy(&xz.stdout)
        .replace("=m\n", "=n\n")
        .replace("# CONFIG_IKHEADERS is not set", "CONFIG_IKHEADERS=y");
    fs::write(CONFIG, config).unwrap();
}

/// One boot, in which the subject plays under each tool in turn.
fn record(tools: &[(usize, &Tool)], wrapper: &str, stacks: &str, rate: u32, seconds: u32) -> Files {
    let runs = tools.iter().map(|(index, tool)| {
        let command = format!("out={index}.out; exec {} 2>{index}.log", tool.command);
        shell_words::join([index.to_string(), command])
    });
    let runs = Vec::from_iter(runs).join(" ");
    // The kernel is still testing its ciphers when init starts.
    let script = format!(
        "export stacks='{stacks}' HOME=/tmp\nsleep 3\n{wrapper} subject {rate} {seconds} {runs}"
    );
    let machine = [
        "--icount",
        "--host-root",
        "--memory",
        "2048",
        "--timeout",
        "3600",
    ];
    vm::run_on(
        "WALLPROF_KERNEL",
        &format!("--config {CONFIG}"),
        &machine,
        &script,
    )
}

/// What a tool reported, if it ran and saw the players wait.
fn seen(files: &Files, index: usize) -> Option<Waits> {
    let ran = files.path(&format!("{index}.truth")).exists();
    ran.then(|| (TOOLS[index].waits)(files, &format!("{index}.out")))
        .filter(|waits| total(waits, "pong") > 0.0)
}

fn truth(files: &Files, game: &str, key: &str) -> f64 {
    let text = files.text(&format!("{game}.truth"));
    let value = text.lines().find_map(|line| line.strip_prefix(key));
    value.unwrap().trim().parse().unwrap()
}

fn total(waits: &Waits, thread: &str) -> f64 {
    let own = waits.iter().filter(|(name, _)| name == thread);
    own.map(|(_, nanoseconds)| nanoseconds).sum()
}

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "yes" } else { "no" }
}

fn wallclock(files: &Files, out: &str) -> Waits {
    let arguments = format!("folded --state runnable,sleep,dsleep,iowait {out}");
    folded(&files.host(vm::WALLPROF, &arguments).1, 1.0)
}

fn folded(text: &str, unit: f64) -> Waits {
    let wait = |line: &str| {
        let amount: f64 = line.rsplit_once(' ')?.1.parse().ok()?;
        Some((line.split_once(';')?.0.to_owned(), amount * unit))
    };
    text.lines().filter_map(wait).collect()
}

/// A stack ends in `- NAME (TID)`, and its microseconds follow.
fn offcputime(files: &Files, out: &str) -> Waits {
    let text = files.text(out);
    let wait = |words: &[&str]| match *words {
        ["-", name, _, amount] => Some((name.to_owned(), amount.parse::<f64>().ok()? * 1e3)),
        _ => None,
    };
    let words = Vec::from_iter(text.split_whitespace());
    words.windows(4).filter_map(wait).collect()
}

fn perf_off_cpu(files: &Files, out: &str) -> Waits {
    let arguments = format!("script --force -F comm,period,event -i {out}");
    let wait = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [name, period, "offcpu-time:"] => Some((name.to_owned(), period.parse().ok()?)),
        _ => None,
    };
    let script = files.host("perf", &arguments).1;
    let mut waits: Waits = script.lines().filter_map(wait).collect();
    // perf calls a thread that has exited `:TID`. ping is started first.
    let unnamed = waits.iter().filter_map(|(name, _)| name.strip_prefix(':'));
    let first = unnamed.filter_map(|tid| tid.parse::<u32>().ok()).min();
    for (name, _) in waits.iter_mut().filter(|(name, _)| name.starts_with(':')) {
        let is_first = name[1..].parse().ok() == first;
        *name = if is_first { "ping" } else { "pong" }.into();
    }
    waits
}

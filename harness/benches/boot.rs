//! How long the harness makes a developer wait, beside bare QEMU. `docs/measurements.md` has the
//! method. Run it on a quiet host: `cargo bench -p perfclock-harness --bench boot -- --help`.

use std::{
    fs::{self, File},
    hint,
    io::Cursor,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use perfclock_qemu::{Accel, Arch, Devices, Spec};

use crate::timing::{HARNESS, built, median, time};

mod timing;

const SERIES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../kernel-patches/6.12");
const CHECK_AFTER_EDIT: &str = "wallclock::blocked_before_attach_keeps_its_stack";

#[derive(Parser)]
struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// Boot this kernel instead of the default one
    #[arg(long)]
    image: Option<PathBuf>,
    /// Boots of each kind for `boot`
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Boots for `loaded`
    #[arg(long, default_value_t = 200)]
    boots: u32,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// `run -- true`, restored and booted, beside bare QEMU, and the cost of one more test
    Boot,
    /// The default suite, warm
    Suite,
    /// One check after an edit to wallclock/core.c
    Edit,
    /// Boots while every host CPU is kept busy
    Loaded,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if !args.bench {
        // `cargo test --all-targets` runs this too.
        return Ok(());
    }
    let wanted = |part| args.parts.is_empty() || args.parts.contains(&part);
    let image = args.image.clone().map_or_else(|| built(&[]), Ok)?;
    // Without --image, the harness's check that nothing needs building is part of its time.
    let harness = |words: &[&str]| {
        let mut command = Command::new(HARNESS);
        command.args([words[0], "--quiet", "--accel=tcg"]);
        command.args(
            args.image
                .iter()
                .flat_map(|image| [Path::new("--image"), image]),
        );
        command.args(&words[1..]);
        command
    };
    time(&mut harness(&["run", "true"]))?;

    if wanted(Part::Boot) {
        let runs = [&["run", "--cold-boot", "true"][..], &["run", "true"]].map(harness);
        beside_bare_qemu(runs, image, args.rounds)?;
        let tests = |repeat| time(&mut harness(&["test", "--exec=true", "--jobs=1", repeat]));
        let (one, more) = (tests("--repeat=1")?, tests("--repeat=51")?);
        let each = (more - one) / 50.0;
        println!("one test {one:.2} s, and each further one {each:.2} s");
    }
    if wanted(Part::Suite) {
        time(&mut harness(&["test"]))?;
        println!(
            "the default suite, warm: {:.1} s",
            time(&mut harness(&["test"]))?
        );
    }
    if wanted(Part::Edit) && args.image.is_none() {
        after_an_edit(harness(&["test", CHECK_AFTER_EDIT]))?;
    }
    if wanted(Part::Loaded) {
        on_a_loaded_host(
            &mut harness(&["test", "drill::has_a_fine_clock"]),
            args.boots,
        )?;
    }
    Ok(())
}

fn beside_bare_qemu(mut runs: [Command; 2], kernel: PathBuf, rounds: u32) -> Result<()> {
    let initrd = tempfile::NamedTempFile::new()?;
    let busybox = fs::read("/bin/busybox").context("this needs Debian's busybox-static")?;
    let entry = cpio::NewcBuilder::new("poweroff").mode(libc::S_IFREG | 0o755);
    cpio::write_cpio(
        [(entry, Cursor::new(busybox))].into_iter(),
        File::create(&initrd)?,
    )?;
    let spec = Spec {
        arch: Arch::HOST,
        program: None,
        kernel,
        boot_args: vec!["quiet rdinit=/poweroff -- -f".into()],
        accel: Accel::Tcg,
        seed: 0,
        cpus: 2,
        memory: 1024,
        gdb_socket: None,
        kernel_options: ["X86_MPPARSE".into()].into(),
        devices: Devices::default(),
    };
    let console = tempfile::NamedTempFile::new()?;
    let mut bare = spec.command(initrd.path());
    bare.arg("-serial")
        .arg(format!("file:{}", console.path().display()));

    let mut times = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..rounds {
        times[0].push(time(&mut bare)?);
        // QEMU exits with 0 after a panic too.
        ensure!(
            fs::read_to_string(&console)?.contains("Power down"),
            "bare QEMU did not reach init"
        );
        times[1].push(time(&mut runs[0])?);
        times[2].push(time(&mut runs[1])?);
    }
    let [bare, booted, restored] = times.map(median);
    println!(
        "median of {rounds}: bare QEMU {bare:.2} s, `run -- true` booted {booted:.2} s, restored {restored:.2} s"
    );
    Ok(())
}

fn after_an_edit(mut check: Command) -> Result<()> {
    const FIRST_LINE: &str = "+// SPDX-License-Identifier: GPL-2.0";
    let edited = tempfile::tempdir()?;
    check.arg("--patches").arg(edited.path());
    let mut seconds = 0.0;
    // The first round brings the build tree into line with this series.
    for round in 0..2 {
        let mut edits = 0;
        for patch in fs::read_dir(SERIES)? {
            let (patch, comment) = (patch?, format!(" {} {round}", std::process::id()));
            let mut text = fs::read_to_string(patch.path())?;
            if let Some(file) = text.find("--- /dev/null\n+++ b/kernel/events/wallclock/core.c\n") {
                let line = text[file..]
                    .find(FIRST_LINE)
                    .context("wallclock/core.c has no licence line")?;
                text.insert_str(file + line + FIRST_LINE.len(), &comment);
                edits += 1;
            }
            fs::write(edited.path().join(patch.file_name()), text)?;
        }
        ensure!(edits == 1, "{edits} patches create wallclock/core.c");
        seconds = time(&mut check)?;
    }
    println!("one check after an edit to wallclock/core.c: {seconds:.1} s");
    Ok(())
}

fn on_a_loaded_host(check: &mut Command, boots: u32) -> Result<()> {
    let spinners = 2 * thread::available_parallelism()?.get();
    let done = AtomicBool::new(false);
    let failures = thread::scope(|scope| {
        for _ in 0..spinners {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    hint::black_box(());
                }
            });
        }
        let errors = (0..boots).filter_map(|_| time(check).err());
        let failures = errors.inspect(|error| eprintln!("{error}")).count();
        done.store(true, Ordering::Relaxed);
        failures
    });
    println!("{boots} boots beside {spinners} spinning threads: {failures} failed");
    ensure!(failures == 0, "a boot failed");
    Ok(())
}

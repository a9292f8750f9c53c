//! The harness beside virtme-ng, on one unpatched tree and under emulation. `docs/measurements.md`
//! has the method. It builds two kernels, and wants a quiet host and `vng` on `PATH`.

use std::{env, fs::File, io::Write, path::Path, process::Command};

use anyhow::{Context, Result};

use crate::timing::{HARNESS, built, median, time};

mod timing;

const EDITED: &str = "fs/file.c";
const EDITS: usize = 3;
const MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/counter");
const MODULE_EDITS: usize = 5;
const NOP: &str = "asm(\".text; nop\");";
const BOOTS: usize = 11;

fn main() -> Result<()> {
    if !env::args().any(|word| word == "--bench") {
        // `cargo test --all-targets` runs this too.
        return Ok(());
    }
    time(Command::new("vng").arg("--version")).context("this needs `pip install virtme-ng`")?;
    let words = Vec::from_iter(env::args());
    if let Some(pair) = words.windows(2).find(|pair| pair[0] == "--image") {
        return modules(&pair[1]);
    }
    let scratch = tempfile::tempdir()?;
    let [ours, theirs, cache] = ["ours", "theirs", "cache"].map(|name| scratch.path().join(name));
    check_out(&built(&["--tarball"])?, &ours)?;
    time(Command::new("git").arg("clone").args([&ours, &theirs]))?;

    let harness = |verb: &str, words: &str| {
        let words = format!("{verb} --source . --unpatched --accel tcg {words}");
        time(command(&ours, HARNESS, &words).env("PERFCLOCK_CACHE", &cache))
    };
    let vng = |words: &str| time(&mut command(&theirs, "vng", words));
    let vng_boot = |line: &str| vng(&format!("--disable-kvm --cpus 2 --memory 1G -- {line}"));
    let verdicts = || -> Result<[f64; 2]> {
        Ok([
            harness("test", "--exec true")?,
            vng("--build --skip-modules")? + vng_boot("true")?,
        ])
    };

    println!("| Seconds | perfclock-harness | virtme-ng |\n|---|---|---|");
    row("To the first verdict", 1, verdicts)?;
    row("From an edit to a verdict", EDITS, || {
        for tree in [&ours, &theirs] {
            let mut file = File::options().append(true).open(tree.join(EDITED))?;
            writeln!(file, "{NOP}")?;
        }
        verdicts()
    })?;
    // Only the host's root has git.
    row("A boot with the host's root", BOOTS, || {
        Ok([
            harness("run", "--host-root -- git version")?,
            vng_boot("git version")?,
        ])
    })
}

/// On a ready kernel whose headers are installed. The last row is for the harness's own kernel.
fn modules(image: &str) -> Result<()> {
    let release = image
        .rsplit_once("vmlinuz-")
        .context("give a vmlinuz-RELEASE")?
        .1;
    let scratch = tempfile::tempdir()?;
    let [ours, theirs] = ["ours", "theirs"].map(|name| scratch.path().join(name));
    for dir in [&ours, &theirs] {
        time(Command::new("cp").args(["-r", MODULE]).arg(dir))?;
    }
    let edit = |dir: &Path| {
        writeln!(
            File::options().append(true).open(dir.join("counter.c"))?,
            "{NOP}"
        )
    };
    let harness = |kernel: &str| {
        edit(&ours)?;
        time(
            command(
                &ours,
                HARNESS,
                &format!("test {kernel} --accel tcg --module . --exec"),
            )
            .arg("modprobe counter"),
        )
    };
    let vng =
        || -> Result<f64> {
            edit(&theirs)?;
            let make = format!(
                "-C /lib/modules/{release}/build M={} modules",
                theirs.display()
            );
            let boot =
                format!("-r {image} --disable-kvm --cpus 2 --memory 1G -- /sbin/insmod counter.ko");
            Ok(time(&mut command(&theirs, "make", &make))?
                + time(&mut command(&theirs, "vng", &boot))?)
        };
    println!("| Seconds | perfclock-harness | virtme-ng |\n|---|---|---|");
    row(
        "From an edit of a module to a verdict",
        MODULE_EDITS,
        || Ok([harness(&format!("--image {image}"))?, vng()?]),
    )?;
    let own = (0..MODULE_EDITS)
        .map(|_| harness("--target 6.12"))
        .collect::<Result<_>>()?;
    println!("| The same on the default kernel | {:.1} | |", median(own));
    Ok(())
}

fn command(dir: &Path, program: &str, words: &str) -> Command {
    let mut command = Command::new(program);
    command.args(words.split(' ')).current_dir(dir);
    command
}

/// Makes a git tree of the tarball, as a developer has one.
fn check_out(tarball: &Path, tree: &Path) -> Result<()> {
    std::fs::create_dir(tree)?;
    time(command(tree, "tar", "--strip-components=1 -xf").arg(tarball))?;
    for words in [
        "init",
        "add --all --force",
        "-c user.name=bench -c user.email=bench@invalid -c gc.auto=0 commit --quiet -m Linux",
    ] {
        time(&mut command(tree, "git", words))?;
    }
    Ok(())
}

/// Prints the medians. Each round runs both tools, so a change in the host's load hits both.
fn row(what: &str, rounds: usize, round: impl Fn() -> Result<[f64; 2]>) -> Result<()> {
    let times: Vec<_> = (0..rounds).map(|_| round()).collect::<Result<_>>()?;
    let [ours, theirs] = [0, 1].map(|tool| median(times.iter().map(|pair| pair[tool]).collect()));
    println!("| {what} | {ours:.1} | {theirs:.1} |");
    Ok(())
}

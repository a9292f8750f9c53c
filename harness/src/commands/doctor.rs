use std::io::{self, Write};

use anyhow::Result;
use indicatif::HumanBytes;
use perfclock_qemu::{Arch, probe_kvm};

use super::clean::DiskUsage;
use crate::{
    exit::Exit,
    host::{
        cache::Cache,
        tools::{self, Tool},
    },
    kbuild::work_tree::ensure_kbuild_accepts,
};

/// An unpacked source, one work tree and the guest program.
const ROOM_FOR_A_BUILD: u64 = 3 << 30;

enum Finding {
    Fine(String),
    /// Some feature is unavailable or slow.
    Note(String),
    /// `test` cannot work.
    Gap(String),
}

pub(crate) fn run(arch: Arch) -> Result<Exit> {
    let mut findings = tools(arch);
    findings.push(("accelerator".into(), accelerator(arch)));
    match Cache::open() {
        Ok(cache) => {
            findings.push(("cache".into(), cache_state(&cache)));
            findings.push(("disk".into(), disk(&cache)?));
        }
        Err(error) => findings.push(("cache".into(), Finding::Gap(format!("{error:#}")))),
    }
    let mut exit = Exit::PASSED;
    for (subject, finding) in findings {
        let (word, text) = match finding {
            Finding::Fine(text) => ("ok", text),
            Finding::Note(text) => ("note", text),
            Finding::Gap(text) => {
                exit = Exit::TROUBLE;
                ("FAIL", text)
            }
        };
        writeln!(io::stdout(), "{word:<5}{subject:<22}{text}")?;
    }
    Ok(exit)
}

fn tools(arch: Arch) -> Vec<(String, Finding)> {
    let mut all = tools::all();
    all.retain(|tool| !tool.group.starts_with("test-"));
    let required = [
        "rust",
        "base",
        &format!("run-{arch}"),
        &format!("cross-{arch}"),
    ];
    let judge = |tools: &[Tool]| {
        let (group, mut missing) = (tools[0].group, tools.to_vec());
        missing.retain(|tool| tool.find().is_none());
        let finding = if missing.is_empty() {
            Finding::Fine(Vec::from_iter(tools.iter().map(|tool| tool.probe)).join(" "))
        } else if required.contains(&group) {
            Finding::Gap(tools::remedy(&missing))
        } else {
            Finding::Note(tools::remedy(&missing))
        };
        (format!("tools ({group})"), finding)
    };
    all.chunk_by(|a, b| a.group == b.group).map(judge).collect()
}

fn accelerator(arch: Arch) -> Finding {
    match probe_kvm(arch) {
        Ok(()) => Finding::Fine("KVM, with TCG as the fall-back if it does not boot".into()),
        Err(why) => Finding::Note(format!("TCG, which is slower than KVM: {why:#}")),
    }
}

fn cache_state(cache: &Cache) -> Finding {
    let root = cache.root().display();
    if let Err(error) = ensure_kbuild_accepts(cache.root()) {
        return Finding::Gap(error.to_string());
    }
    if let Err(error) = tempfile::tempfile_in(cache.root()) {
        return Finding::Gap(format!(
            "cannot write to {root} ({error}); set PERFCLOCK_CACHE"
        ));
    }
    let size = HumanBytes(DiskUsage::default().add(cache.root()));
    Finding::Fine(format!("{size} in {root}"))
}

fn disk(cache: &Cache) -> Result<Finding> {
    let free = cache.free_bytes()?;
    Ok(if free >= ROOM_FOR_A_BUILD {
        Finding::Fine(format!("{} free", HumanBytes(free)))
    } else {
        Finding::Note(format!(
            "{} free, and a first build takes up to {}; \
             run `perfclock-harness clean --all`, or set PERFCLOCK_CACHE",
            HumanBytes(free),
            HumanBytes(ROOM_FOR_A_BUILD)
        ))
    })
}

//! The tests that `--kselftest` asks for.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perfclock_protocol::{Event, ON_DISK_ARGUMENT, PROGRAM_PATH, Task};

use super::{Programs, Start, Test, Wanted};
use crate::{
    exit::Fault,
    host::tools,
    kbuild::{Kernel, Recipe},
    payload::{
        Files,
        kselftest::{self, Absent, Program, TypedKernel},
    },
    suite::DEFAULT_SEED,
    target::{Build, Disk, Fragment, Machine, Target},
    text::printable,
    vm::{Launcher, Shape, Turn, command_at},
};

/// For a collection whose `settings` have no limit.
const LONGEST_SECONDS: u32 = 3600;
/// The file is sparse.
const DISK_BYTES: u64 = 1 << 30;
const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const BTF_SECONDS: u32 = 60;

pub(super) fn add(wanted: &Wanted, target: &Target, all: &mut Programs) -> Result<()> {
    let recipe = Recipe::new(&with_the_selftests(wanted, &target.build))?;
    let tree = recipe.tree()?;
    let mut requests = Vec::new();
    for line in &wanted.kselftest {
        let request = kselftest::request(&tree, line, target.build.arch);
        requests.extend(unless_yet_to_come(wanted, request)?);
    }
    (all.fragments).extend(requests.iter().flat_map(|it| it.fragments.clone()));
    let kernel = (requests.iter().any(|it| it.needs_btf))
        .then(|| typed_kernel(target, &all.fragments))
        .transpose()
        .context("these selftests have BPF programs, which are built for the kernel's BTF")?;

    for request in &requests {
        let with_tools = !target.machine.host_files.host_root;
        let built = kselftest::build(&recipe, &tree, request, kernel.as_ref(), with_tools);
        let Some(built) = unless_yet_to_come(wanted, built)? else {
            continue;
        };
        let mut wrapper = Vec::new();
        if request.needs_disk {
            let letter = char::from(b'a' + u8::try_from(target.machine.disk.len())?);
            let device = format!("/dev/vd{letter}");
            wrapper = vec![PROGRAM_PATH.into(), ON_DISK_ARGUMENT.into(), device];
            all.disk = Some(Disk::Scratch(DISK_BYTES));
        }
        let files = Arc::new(built.files);
        for Program {
            name,
            times_cpus,
            start,
        } in built.programs
        {
            let (start, gaps) = match start {
                Ok((argv, gaps)) => {
                    let argv = [wrapper.clone(), argv].concat();
                    let command = command_at(Some(&built.guest_dir), &argv);
                    let shape = Shape {
                        times_cpus,
                        ..Shape::default()
                    };
                    (Start::Command(command, Arc::clone(&files), shape), gaps)
                }
                Err(why) => (Start::Never(why), None),
            };
            all.tests.push(Test {
                name: printable(&format!("{}::{name}", built.name)),
                seconds: match built.seconds {
                    0 => LONGEST_SECONDS,
                    seconds => seconds,
                },
                may_be_endless: false,
                start,
                gaps,
            });
        }
    }
    Ok(())
}

fn unless_yet_to_come<T>(wanted: &Wanted, found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if wanted.may_come_later && error.is::<Absent>() => Ok(None),
        found => found.map(Some),
    }
}

fn with_the_selftests(wanted: &Wanted, build: &Build) -> Build {
    match &wanted.kselftest_source {
        None => Build {
            image: None,
            ..build.clone()
        },
        Some(source) => Build {
            source: Some(source.clone()),
            // A directory is taken as it stands.
            unpatched: !source.is_dir(),
            llvm: build.llvm,
            ..Build::plain(build.arch)
        },
    }
}

fn typed_kernel(target: &Target, fragments: &[Fragment]) -> Result<TypedKernel> {
    let mut build = target.build.clone();
    build.fragments.extend_from_slice(fragments);
    // Without pahole, Kconfig drops BTF or the link fails, at the end of a long build.
    let mut missing = tools::all();
    missing.retain(|tool| {
        (tool.group == "bpf" || tool.group == "btf" && build.image.is_none())
            && tool.find().is_none()
    });
    ensure!(missing.is_empty(), tools::remedy(&missing));
    let kernel = Kernel::prepare(&build)?;
    let btf = read_btf(&kernel, &target.machine)?;
    Ok(TypedKernel { kernel, btf })
}

/// From a guest, since an image may be compressed in any of many ways and have no `vmlinux`.
fn read_btf(kernel: &Kernel, machine: &Machine) -> Result<Vec<u8>> {
    let machine = Machine {
        gdb: false,
        ..machine.clone()
    };
    let launcher = Launcher::new(kernel, &machine, None)?;
    let task = Task::Command(command_at(Some("/".as_ref()), &["cat", BTF_PATH]));
    let nothing = Files::new(kernel.arch);
    let mut session = launcher.boot(&Shape::default(), &nothing, task, DEFAULT_SEED)?;
    let (deadline, mut btf) = (session.now() + launcher.deadline(BTF_SECONDS), Vec::new());
    loop {
        match session.next(Some(deadline))? {
            Turn::Said(Event::Stdout(bytes)) => btf.extend(bytes),
            Turn::Said(Event::Exited(0)) => return session.end().map(|()| btf),
            Turn::Said(Event::Exited(_)) => bail!("this kernel lacks CONFIG_DEBUG_INFO_BTF"),
            Turn::Said(_) => {}
            Turn::Died(death) => return Err(anyhow!("{death}").context(Fault::Guest)),
        }
    }
}

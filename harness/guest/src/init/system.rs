//! The guest's drivers, limits, network and clock.

use std::{
    fs::{self, File},
    os::{fd::AsRawFd, unix::fs::symlink},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    kmod::{ModuleInitFlags, finit_module},
    sys::{
        resource::{RLIM_INFINITY, Resource, setrlimit},
        time::TimeSpec,
        utsname::uname,
    },
    time::{ClockId, clock_getres},
    unistd::{SysconfVar, sethostname, sysconf},
};
use perfclock_protocol::{BUSYBOX_PATH, ByteBuf, CONFIG_PATH, Hello, PROGRAM_PATH};

use super::{network, processes};

pub(crate) const CLOCKSOURCE: &str =
    "/sys/devices/system/clocksource/clocksource0/current_clocksource";

const LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// Room for tens of thousands of threads, each with an event on each CPU.
const SYSCTLS: &[(&str, &str)] = &[
    ("kernel/threads-max", "200000"),
    ("kernel/pid_max", "262144"),
    ("fs/file-max", "1048576"),
    ("vm/max_map_count", "1048576"),
];
const LIMITS: &[(Resource, u64)] = &[
    (Resource::RLIMIT_NOFILE, 262_144),
    (Resource::RLIMIT_NPROC, RLIM_INFINITY),
];

pub(super) fn load_modules(paths: &[String]) -> Result<()> {
    for path in paths {
        finit_module(File::open(path)?, c"", ModuleInitFlags::empty())
            .with_context(|| format!("cannot load {path}; is it of this kernel?"))?;
    }
    Ok(())
}

pub(super) fn write_files(files: &[(String, ByteBuf)]) -> Result<()> {
    for (path, content) in files {
        (Path::new(path).parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(path, content))
            .with_context(|| format!("cannot write {path}"))?;
    }
    Ok(())
}

pub(super) fn prepare() -> Result<()> {
    for (link, target) in LINKS {
        symlink(target, link)?;
    }
    for (name, value) in SYSCTLS {
        // A kernel that refuses one can still run nearly everything.
        let _ = fs::write(Path::new("/proc/sys").join(name), value);
    }
    for &(resource, limit) in LIMITS {
        setrlimit(resource, limit, limit).with_context(|| format!("cannot set {resource:?}"))?;
    }
    sethostname("perfclock")?;
    // A kernel without networking has none.
    let _ = network::bring_up("lo");
    Ok(())
}

/// Makes links for the programs that the host has not added.
pub(super) fn install_tools() -> Result<()> {
    let _ = symlink(PROGRAM_PATH, crate::timeout::PATH);
    if Path::new(BUSYBOX_PATH).exists() {
        // Started like every later process, so that an emulator translates only one way to do it.
        let mut install = processes::command(BUSYBOX_PATH, &[]);
        install.args(["--install", "-s"]);
        processes::start(install)
            .and_then(processes::wait)
            .context("cannot run busybox")?;
    }
    Ok(())
}

/// Puts the kernel's config in `boot` under its usual name, unless the user has added that.
pub(super) fn install_config(boot: &Path) -> Result<()> {
    let path = boot.join(format!("config-{}", uname()?.release().display()));
    if Path::new(CONFIG_PATH).exists() && path.symlink_metadata().is_err() {
        fs::create_dir_all(boot)
            .and_then(|()| fs::copy(CONFIG_PATH, &path))
            .context("cannot put the kernel's config in /boot")?;
    }
    Ok(())
}

/// A restored guest would go on from the day on which it was saved.
pub(super) fn set_date(date: Duration) -> Result<()> {
    let set = ClockId::CLOCK_REALTIME.set_time(TimeSpec::from_duration(date));
    set.context("cannot set the date")
}

/// Guests that go on from one snapshot would all draw the same random numbers.
pub(super) fn reseed(entropy: [u8; 32]) -> Result<()> {
    /// The kernel's `struct rand_pool_info`.
    #[repr(C)]
    struct Entropy {
        bits: libc::c_int,
        length: libc::c_int,
        bytes: [u8; 32],
    }
    const RNDADDENTROPY: libc::Ioctl = libc::_IOW::<[libc::c_int; 2]>(b'R' as u32, 3);
    const RNDRESEEDCRNG: libc::Ioctl = libc::_IO(b'R' as u32, 7);

    let random = File::open("/dev/urandom").context("cannot open /dev/urandom")?;
    let entropy = Entropy {
        bits: 256,
        length: 32,
        bytes: entropy,
    };
    for request in [RNDADDENTROPY, RNDRESEEDCRNG] {
        // SAFETY: the first call reads one `Entropy`, and the second reads nothing.
        Errno::result(unsafe { libc::ioctl(random.as_raw_fd(), request, &raw const entropy) })
            .context("cannot give the kernel random numbers")?;
    }
    Ok(())
}

fn clocksource() -> String {
    let name = fs::read_to_string(CLOCKSOURCE).unwrap_or_default();
    name.trim_end().into()
}

/// x86 refines the TSC's frequency a second after boot, which must not happen in mid-check.
pub(super) fn await_final_clocksource() {
    for _ in 0..500 {
        if clocksource() != "tsc-early" {
            break;
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Undoes what a check that died during CPU hotplug left behind.
pub(super) fn bring_all_cpus_online() {
    let cpus = fs::read_dir("/sys/devices/system/cpu")
        .into_iter()
        .flatten();
    for switch in cpus.flatten().map(|cpu| cpu.path().join("online")) {
        if fs::read(&switch).is_ok_and(|state| state == b"0\n") {
            let _ = fs::write(switch, "1");
        }
    }
}

pub(super) fn describe() -> Result<Hello> {
    let has_node = |node: &u32| Path::new(&format!("/sys/devices/system/node/node{node}")).exists();
    Ok(Hello {
        cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN)?
            .unwrap_or(1)
            .try_into()?,
        numa_nodes: (1..).find(|node| !has_node(node)).unwrap_or(1),
        version: fs::read_to_string("/proc/version")?.trim_end().into(),
        clocksource: clocksource(),
        high_resolution_timers: clock_getres(ClockId::CLOCK_MONOTONIC)?.tv_nsec() == 1,
    })
}

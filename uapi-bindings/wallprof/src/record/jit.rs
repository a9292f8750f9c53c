//! Collects the files in which JIT compilers name their code: perf maps and jitdumps.
//!
//! They are found while the process lives, and read at the end, since they grow until it exits.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use perfclock::Clock;
use perfclock::record::Mmap;

use super::relevant::Relevant;
use crate::machine;
use crate::symbols::JitFile;
use crate::text::warn;

/// File systems and `/proc` both keep coarse times.
const SLACK: Duration = Duration::from_secs(1);

/// A process with code that no binary holds.
struct Process {
    /// Its `/tmp`, if that is not ours.
    tmp: Option<File>,
    /// Its id in its own namespace.
    inner_pid: u32,
    user: Option<u32>,
    started: SystemTime,
    dumps: BTreeMap<PathBuf, File>,
}

pub(super) struct Jits {
    started: SystemTime,
    processes: BTreeMap<u32, Process>,
}

impl Jits {
    pub(super) fn new() -> Self {
        Self {
            started: SystemTime::now(),
            processes: BTreeMap::new(),
        }
    }

    pub(super) fn mapped(&mut self, mmap: &Mmap) {
        let path = mmap.path.to_string_lossy();
        let name = path.rsplit('/').next().unwrap_or_default();
        let is_dump = name.starts_with("jit-") && name.ends_with(".dump");
        let anonymous = [
            "//anon",
            "[anon",
            "[heap]",
            "/memfd:",
            "/dev/zero",
            "/anon_hugepage",
        ];
        if !is_dump && !anonymous.iter().any(|start| path.starts_with(start)) {
            return;
        }
        let pid = mmap.thread.pid;
        let process = self.process(pid);
        if is_dump
            && let Ok(file) = open(format!("/proc/{pid}/root{path}")).or_else(|_| open(mmap.path))
        {
            process.dumps.insert(mmap.path.into(), file);
        }
    }

    /// A child runs its parent's code, and may name it in a map of its own.
    pub(super) fn fork(&mut self, parent: u32, child: u32) {
        if self.processes.contains_key(&parent) {
            self.process(child);
        }
    }

    fn process(&mut self, pid: u32) -> &mut Process {
        self.processes.entry(pid).or_insert_with(|| Process {
            tmp: private_tmp(pid),
            inner_pid: last_status_number(pid, "NSpid:").unwrap_or(pid),
            user: last_status_number(pid, "Uid:"),
            started: start_time(pid).unwrap_or(self.started),
            dumps: BTreeMap::new(),
        })
    }

    pub(super) fn retain(&mut self, relevant: &Relevant) {
        self.processes.retain(|pid, _| relevant.pids.contains(pid));
    }

    pub(super) fn read(&self) -> Vec<JitFile> {
        let mut saved = Vec::new();
        for (&pid, process) in &self.processes {
            let map = process.perf_map(pid);
            for (path, mut file) in map
                .iter()
                .map(|(path, file)| (path, file))
                .chain(&process.dumps)
            {
                let mut bytes = Vec::new();
                match file.rewind().and_then(|()| file.read_to_end(&mut bytes)) {
                    Ok(_) => saved.push(JitFile { pid, bytes }),
                    Err(error) => warn(format_args!("cannot read {}: {error}", path.display())),
                }
            }
        }
        saved
    }
}

impl Process {
    fn perf_map(&self, pid: u32) -> Option<(PathBuf, File)> {
        let name = format!("perf-{}.map", self.inner_pid);
        let tmp = self.tmp.as_ref().map(AsRawFd::as_raw_fd);
        let tmp = tmp.map_or("/tmp".into(), |fd| format!("/proc/self/fd/{fd}"));
        let checked = open(format!("{tmp}/{name}")).and_then(|file| {
            let metadata = file.metadata()?;
            let owners = [self.user.unwrap_or(metadata.uid()), 0];
            if !owners.contains(&metadata.uid()) {
                Err(io::Error::other("another user owns it"))
            } else if metadata.modified()? + SLACK < self.started {
                Err(io::Error::other("it is older than the process"))
            } else {
                Ok(file)
            }
        });
        match checked {
            Ok(file) => return Some((Path::new("/tmp").join(name), file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => warn(format_args!(
                "leaving out /tmp/{name}, the JIT names of process {pid}: {error}"
            )),
        }
        None
    }
}

/// Anyone can put a link or a pipe in `/tmp`.
fn open(path: impl AsRef<Path>) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// Held open, a container's directory outlasts the container.
fn private_tmp(pid: u32) -> Option<File> {
    let path = format!("/proc/{pid}/root/tmp");
    let identity = |path: &str| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    if identity(&path) == identity("/tmp") {
        return None;
    }
    let mut options = File::options();
    options.read(true).custom_flags(libc::O_DIRECTORY);
    options.open(path).ok()
}

fn last_status_number(pid: u32, key: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let values = status.lines().find_map(|line| line.strip_prefix(key))?;
    values.split_whitespace().last()?.parse().ok()
}

fn start_time(pid: u32) -> Option<SystemTime> {
    const TICK: u64 = 10_000_000;
    let ticks: u64 = machine::stat(&format!("/proc/{pid}"), 22)?.parse().ok()?;
    let age = Clock::Boottime.now().saturating_sub(ticks * TICK);
    SystemTime::now().checked_sub(Duration::from_nanos(age))
}

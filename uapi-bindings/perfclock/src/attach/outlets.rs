//! A ring for each CPU.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{fs, process};

use crate::attr::{Notify, Software};
use crate::event::saturate;
use crate::sys::bindings::PERF_FLAG_PID_CGROUP;
use crate::{Attr, Builder, Error, ErrorKind, Event, Result, Ring, syscall};

/// The writing ends of a ring for each CPU. Events can be connected to them while another thread
/// reads the rings.
#[derive(Debug)]
pub struct Outlets(pub(crate) Vec<(i32, OwnedFd)>);

impl Outlets {
    /// Maps rings of `bytes` for events with the time clock of `attr`. Each wakes its reader when
    /// it is a quarter full. Offline CPUs get one too, since they may come back.
    pub fn map(attr: &Attr, bytes: usize) -> Result<(Self, Vec<Ring>)> {
        const PRESENT: &str = "/sys/devices/system/cpu/present";
        let list = fs::read_to_string(PRESENT)
            .map_err(|error| Error::os(&format!("read {PRESENT}"), &error))?;
        let cpus = parse_cpu_list(&list)
            .ok_or_else(|| Error::new(ErrorKind::Corrupt, format!("{PRESENT} lists no CPUs")))?;

        let quarter = (bytes.max(syscall::page_size()) / 4)
            .try_into()
            .unwrap_or(u32::MAX);
        // An idle event on our own process: one whose thread had exited would end every poll at once.
        let mut owner = Builder::software(Software::Dummy)
            .exclude_kernel()
            .notify(Notify::Bytes(quarter))
            .attr();
        owner.raw_mut().set_use_clockid(attr.raw().use_clockid());
        owner.raw_mut().clockid = attr.raw().clockid;
        let map = |cpu| {
            let ring =
                Event::open_raw(&owner, saturate(process::id()), cpu, None, 0)?.ring(bytes)?;
            let outlet = ring.as_fd().try_clone_to_owned();
            let outlet = outlet.map_err(|error| Error::os("watch the rings", &error))?;
            Ok(((cpu, outlet), ring))
        };
        let (outlets, rings) = cpus.into_iter().map(map).collect::<Result<_>>()?;
        Ok((Self(outlets), rings))
    }

    /// Opens `attr` for everything that runs on each online CPU, writing to that CPU's ring.
    pub fn open_cpu_wide(&self, attr: &Attr) -> Result<Vec<Event>> {
        self.open_on_online_cpus(attr, -1, 0)
    }

    /// The CPUs that have a ring.
    pub fn cpus(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|(cpu, _)| cpu.cast_unsigned())
    }

    /// Opens `attr` for one of them. The errno is `ENODEV` while that is offline.
    pub fn open_for_cpu(&self, attr: &Attr, cpu: u32) -> Result<Event> {
        let missing = || Error::new(ErrorKind::Invalid, format!("CPU {cpu} has no ring"));
        let outlet = self.0.iter().find(|it| it.0 == saturate(cpu));
        open_through(outlet.ok_or_else(missing)?, attr, -1, 0)
    }

    /// Opens `attr` on each online CPU for what runs in a cgroup or below it, given as its open directory. That takes
    /// `CONFIG_CGROUP_PERF`.
    pub fn open_for_cgroup(&self, attr: &Attr, cgroup: BorrowedFd<'_>) -> Result<Vec<Event>> {
        self.open_on_online_cpus(attr, cgroup.as_raw_fd(), PERF_FLAG_PID_CGROUP)
    }

    fn open_on_online_cpus(&self, attr: &Attr, target: i32, flags: u32) -> Result<Vec<Event>> {
        let events = self.open_with(attr, target, flags);
        let is_offline = |error: &Error| error.errno() == Some(libc::ENODEV);
        (events.filter(|event| !event.as_ref().is_err_and(is_offline))).collect()
    }

    pub(super) fn open(&self, attr: &Attr, tid: i32) -> impl Iterator<Item = Result<Event>> {
        self.open_with(attr, tid, 0)
    }

    fn open_with(
        &self,
        attr: &Attr,
        target: i32,
        flags: u32,
    ) -> impl Iterator<Item = Result<Event>> {
        (self.0.iter()).map(move |outlet| open_through(outlet, attr, target, flags))
    }
}

fn open_through(
    (cpu, outlet): &(i32, OwnedFd),
    attr: &Attr,
    target: i32,
    flags: u32,
) -> Result<Event> {
    let event = Event::open_raw(attr, target, *cpu, None, flags)?;
    event.redirect(outlet.as_fd()).map(|()| event)
}

fn parse_cpu_list(list: &str) -> Option<Vec<i32>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<i32>().ok()?..=last.parse().ok()?);
    }
    (!cpus.is_empty()).then_some(cpus)
}

#[cfg(test)]
mod tests {
    use super::parse_cpu_list;

    #[test]
    fn cpu_lists_have_ranges_and_gaps() {
        assert_eq!(parse_cpu_list("0\n"), Some(vec![0]));
        assert_eq!(parse_cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(parse_cpu_list("\n"), None);
    }
}

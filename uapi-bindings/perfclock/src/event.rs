use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use perfclock_sys::bindings as abi;

use crate::attr::{ReadFormat, Source};
use crate::record::Counts;
use crate::ring::Descriptor;
use crate::syscall::{self, Request};
use crate::{Attr, Builder, Error, ErrorKind, Result, Ring, refusal};

/// The thread that an event observes, and on which CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub(crate) pid: i32,
    pub(crate) cpu: i32,
}

impl Target {
    /// The thread that opens the event, wherever it runs.
    pub fn this_thread() -> Self {
        Self::thread(0)
    }

    /// One thread, wherever it runs. A process id means that process's main thread only.
    pub fn thread(tid: u32) -> Self {
        Self {
            pid: saturate(tid),
            cpu: -1,
        }
    }

    /// The same thread, only while it is on `cpu`. An inherited event needs this to have a ring.
    #[must_use]
    pub fn on_cpu(self, cpu: u32) -> Self {
        Self {
            cpu: saturate(cpu),
            ..self
        }
    }
}

/// Keeps a huge number from wrapping to -1, which the kernel reads as "all".
pub(crate) fn saturate(number: u32) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// An open perf event. It closes once it and its [`Ring`] are both dropped.
///
/// ```no_run
#[doc = include_str!("../examples/count.rs")]
/// ```
#[derive(Debug)]
pub struct Event {
    descriptor: Arc<Descriptor>,
    attr: Attr,
    pub(crate) target: Target,
    /// The other events of the group that this one leads.
    members: Mutex<Vec<Weak<Descriptor>>>,
}

impl<S: Source> Builder<S> {
    /// Opens the event for one thread.
    pub fn open(&self, target: Target) -> Result<Event> {
        Event::open_raw(&self.attr(), target.pid, target.cpu, None, 0)
    }

    /// Opens the event in `leader`'s group: the two observe the same target and run together.
    /// The leader's [`enable`](Event::enable), [`disable`](Event::disable) and
    /// [`reset`](Event::reset) act on the whole group.
    pub fn open_in_group(&self, leader: &Event) -> Result<Event> {
        let Target { pid, cpu } = leader.target;
        let member = Event::open_raw(&self.attr(), pid, cpu, Some(leader), 0)?;
        let mut members = leader.members();
        members.retain(|other| other.strong_count() > 0);
        members.push(Arc::downgrade(&member.descriptor));
        Ok(member)
    }

    /// Opens the event for everything that runs on `cpu`.
    ///
    /// A wallclock event must have a period, and also gets the threads that last ran there. It needs
    /// [`Support::cpu_wide`](crate::Support::cpu_wide), and cannot join another event's group.
    pub fn open_cpu_wide(&self, cpu: u32) -> Result<Event> {
        Event::open_raw(&self.attr(), -1, saturate(cpu), None, 0)
    }
}

impl Event {
    /// Calls `perf_event_open(2)` with these very arguments, adding only close-on-exec.
    ///
    /// This is the way around [`Builder`]'s rules, to reach a feature that it lacks
    /// or to see the kernel refuse something; [`Error::errno`] has the kernel's answer.
    pub fn open_raw(
        attr: &Attr,
        pid: i32,
        cpu: i32,
        group: Option<&Event>,
        flags: u32,
    ) -> Result<Self> {
        let flags = flags | abi::PERF_FLAG_FD_CLOEXEC;
        let leader = group.map(AsFd::as_fd);
        let fd = syscall::perf_event_open(attr.raw(), pid, cpu, leader, flags.into())
            .map_err(|error| refusal::explain(&error, attr, pid, leader))?;
        let has_ring = AtomicBool::new(flags & abi::PERF_FLAG_FD_OUTPUT != 0);
        Ok(Self {
            descriptor: Arc::new(Descriptor {
                file: fd.into(),
                has_ring,
            }),
            attr: *attr,
            target: Target { pid, cpu },
            members: Mutex::default(),
        })
    }

    /// The settings that the event was opened with.
    pub fn attr(&self) -> &Attr {
        &self.attr
    }

    /// The number that identifies this event, and those inherited from it, in records.
    pub fn id(&self) -> Result<u64> {
        syscall::event_id(self.as_fd()).map_err(|error| Error::os("get the event's id", &error))
    }

    /// Starts the event and those inherited from it. A leader starts its group's members with it.
    pub fn enable(&self) -> Result<()> {
        // They wait for the leader, so all begin at one moment. The kernel's flag for a group
        // would start them after it, one by one.
        for member in self.members().iter().filter_map(Weak::upgrade) {
            syscall::ioctl(member.file.as_fd(), Request::Enable)
                .map_err(|error| Error::os("enable a member of the group", &error))?;
        }
        self.ioctl("enable the event", Request::Enable)
    }

    /// Stops the event, and the group if it leads one. A wallclock event first reports the waits that
    /// are still going on.
    pub fn disable(&self) -> Result<()> {
        self.ioctl("disable the event", Request::Disable)
    }

    /// Has a wallclock event report the waits that are still going on, and go on sampling. They are
    /// in the ring when this returns. With an event for each CPU, flush them all.
    ///
    /// Returns how many threads were left out because the ring was full or paused. The next flush
    /// begins with those. It works where [`Support::waits`](crate::Support::waits) says so.
    pub fn flush(&self) -> Result<u32> {
        syscall::flush(self.as_fd()).map_err(|error| Error::os("flush the event", &error))
    }

    /// Sets the count to zero. A leader does so for its whole group.
    pub fn reset(&self) -> Result<()> {
        let request = match self.members().is_empty() {
            true => Request::Reset,
            false => Request::ResetGroup,
        };
        self.ioctl("reset the event", request)
    }

    /// Reads the count, and whatever else [`Builder::read_format`] chose.
    pub fn read(&self) -> Result<Counts<'static>> {
        // The kernel refuses to build a group that would need more.
        const LARGEST_GROUP: usize = 16 * 1024;
        let format = self.attr.read_format();
        let mut bytes = vec![
            0;
            if format.contains(ReadFormat::GROUP) {
                LARGEST_GROUP
            } else {
                64
            }
        ];
        let length = (&self.descriptor.file)
            .read(&mut bytes)
            .map_err(|error| Error::os("read the event", &error))?;
        if length == 0 {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "the pinned event could not get a counter",
            ));
        }
        Ok(Counts::from_read(&bytes[..length], format)?)
    }

    /// Maps a ring for the event's records, of `bytes` rounded up to a power of two and whole pages.
    ///
    /// An event has one ring at a time.
    pub fn ring(&self, bytes: usize) -> Result<Ring> {
        if self.attr.raw().write_backward() == 1 {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "rings that are written backward cannot be read",
            ));
        }
        self.claiming_output(|| Ring::map(Arc::clone(&self.descriptor), bytes))
    }

    /// Sends the event's records to another event's ring, for good.
    ///
    /// Both must use the same time clock, and observe the same CPU or else the same thread.
    pub fn set_output(&self, ring: &Ring) -> Result<()> {
        self.redirect(ring.as_fd())
    }

    pub(crate) fn redirect(&self, ring: BorrowedFd<'_>) -> Result<()> {
        self.claiming_output(|| self.ioctl("share the ring", Request::SetOutput(ring)))
    }

    fn members(&self) -> MutexGuard<'_, Vec<Weak<Descriptor>>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn claiming_output<T>(&self, connect: impl FnOnce() -> Result<T>) -> Result<T> {
        let has_ring = &self.descriptor.has_ring;
        if has_ring.swap(true, Ordering::Acquire) {
            return Err(Error::new(
                ErrorKind::Invalid,
                "the event already writes to a ring",
            ));
        }
        connect().inspect_err(|_| has_ring.store(false, Ordering::Release))
    }

    fn ioctl(&self, action: &str, request: Request<'_>) -> Result<()> {
        syscall::ioctl(self.as_fd(), request).map_err(|error| Error::os(action, &error))
    }
}

/// For the requests in [`sys::ioctls`](crate::sys::ioctls) that have no method here.
impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.file.as_fd()
    }
}

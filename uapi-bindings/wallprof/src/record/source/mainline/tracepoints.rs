//! The tracepoints that give root exact states and wakers, and where their fields are.

use std::ffi::CStr;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::machine;

/// A tracepoint's number, and the offsets of the fields that were asked for.
#[derive(Clone, Copy)]
pub(super) struct Tracepoint<const FIELDS: usize> {
    pub(super) id: u16,
    pub(super) offsets: [usize; FIELDS],
}

#[derive(Clone)]
pub(super) struct Tracepoints {
    /// The thread and its state.
    pub(super) switch: Tracepoint<2>,
    /// The woken thread.
    pub(super) waking: Tracepoint<1>,
    /// A wake-up between one of these and one of the next is a timer's.
    pub(super) timer_entries: [u16; 2],
    pub(super) timer_exits: [u16; 2],
    /// A local packet is sent, and a round of receiving ends. A kernel may have no network.
    pub(super) packets: Option<[u16; 2]>,
    /// A move to a cgroup: the hierarchy, the thread and the path. Inside a container's namespaces
    /// they would mean nothing.
    moving: Option<Tracepoint<3>>,
}

impl Tracepoints {
    pub(super) fn find() -> Option<Self> {
        Self::read("/sys/kernel/tracing").or_else(|| {
            let tracefs = mount_unseen()?;
            Self::read(&format!("/proc/self/fd/{}", tracefs.as_raw_fd()))
        })
    }

    fn read(root: &str) -> Option<Self> {
        let format = |name| fs::read_to_string(format!("{root}/events/{name}/format")).ok();
        let id = |name| Some(parse(&format(name)?, [])?.id);
        let pair = |first, second| Some([id(first)?, id(second)?]);
        let moving = || {
            let fields = ["dst_root", "pid", "dst_path"];
            let is_outside =
                machine::is_in_first_pid_namespace() && machine::is_in_first_cgroup_namespace();
            parse(&format("cgroup/cgroup_attach_task")?, fields).filter(|_| is_outside)
        };
        Some(Self {
            moving: moving(),
            switch: parse(&format("sched/sched_switch")?, ["prev_pid", "prev_state"])?,
            waking: parse(&format("sched/sched_waking")?, ["pid"])?,
            timer_entries: pair("timer/hrtimer_expire_entry", "timer/timer_expire_entry")?,
            timer_exits: pair("timer/hrtimer_expire_exit", "timer/timer_expire_exit")?,
            packets: pair("net/netif_rx", "napi/napi_poll"),
        })
    }

    /// An interrupt or a stranger can end a wait or move a thread, so these are opened for whole CPUs.
    pub(super) fn of_wakers(&self) -> impl Iterator<Item = u16> {
        let timers = self.timer_entries.into_iter().chain(self.timer_exits);
        let packets = self.packets.into_iter().flatten();
        let moving = self.moving.map(|it| it.id);
        timers.chain(packets).chain(moving).chain([self.waking.id])
    }

    /// For a move, the thread or its process, and its new cgroup if that is of version 2.
    pub(super) fn as_move(&self, data: &[u8]) -> Option<(u32, Option<String>)> {
        let moving = self
            .moving
            .filter(|it| data.starts_with(&it.id.to_le_bytes()))?;
        let [root, tid, place] = moving.offsets.map(|at| field(data, at));
        let path = CStr::from_bytes_until_nul(data.get(usize::from(place? as u16)..)?).ok()?;
        Some((tid?, (root? == 0).then(|| path.to_string_lossy().into())))
    }
}

/// A mount that is attached nowhere, and goes with its descriptor.
fn mount_unseen() -> Option<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
    fsconfig_create(&context).ok()?;
    let flags = FsMountFlags::FSMOUNT_CLOEXEC;
    fsmount(&context, flags, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()
}

fn parse<const FIELDS: usize>(format: &str, names: [&str; FIELDS]) -> Option<Tracepoint<FIELDS>> {
    let offset = |name| {
        let (_, rest) = format.split_once(&format!(" {name};\toffset:"))?;
        rest.split_once(';')?.0.parse().ok()
    };
    let offsets: Option<Vec<_>> = names.into_iter().map(offset).collect();
    let id = format.lines().find_map(|line| line.strip_prefix("ID: "))?;
    Some(Tracepoint {
        id: id.parse().ok()?,
        offsets: offsets?.try_into().ok()?,
    })
}

/// The low word of a field, which is all of it for the fields that are read here.
pub(super) fn field(data: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*data.get(offset..)?.first_chunk()?))
}

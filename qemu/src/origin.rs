//! How a guest comes to be, and QEMU's arguments for that.

use std::{
    fs::File,
    os::fd::{AsRawFd, RawFd},
    path::PathBuf,
    process::Command,
};

use crate::{Snapshot, Spec};

/// What [`Vm::start`](crate::Vm::start) does. The first file of each is the initramfs.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    /// Boots.
    Boot(&'a File),
    /// Boots, so that [`Vm::save`](crate::Vm::save) can be called. It takes a [`Spec::fingerprint`].
    BootToSave(&'a File),
    /// Goes on from where a guest with the same [`Spec::fingerprint`] was saved.
    Restore(&'a Snapshot),
    /// Boots under icount with one CPU, and logs the run. [`Vm::quit`](crate::Vm::quit) ends the log.
    Record(&'a File, &'a File),
    /// Repeats the run in that log, which gdb can then also follow backwards.
    Replay(&'a File, &'a File),
}

/// How a child that has inherited `file` opens it.
pub(crate) fn inherited_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

impl Origin<'_> {
    /// QEMU's command, and the descriptors that it names. `memory` is for [`Self::BootToSave`].
    pub(crate) fn command(self, spec: &Spec, memory: Option<&File>) -> (Command, Vec<RawFd>) {
        let (mut command, mut files) = match self {
            Self::Restore(_) => (spec.machine_command(), Vec::new()),
            Self::Boot(initrd)
            | Self::BootToSave(initrd)
            | Self::Record(initrd, _)
            | Self::Replay(initrd, _) => (spec.command(&inherited_path(initrd)), vec![initrd]),
        };
        let backing = match self {
            // A restored guest's writes stay its own, and it reads only the pages that it needs.
            Self::Restore(snapshot) => Some((&snapshot.memory, "off")),
            _ => memory.map(|file| (file, "on")),
        };
        if let Some((file, share)) = backing {
            let (size, path) = (spec.memory, inherited_path(file));
            let path = path.display();
            command.args(["-machine", "memory-backend=memory", "-object"]);
            command.arg(format!(
                "memory-backend-file,id=memory,size={size}M,share={share},mem-path={path}"
            ));
            files.push(file);
        }
        let mut with_log = |mode: &str, log| {
            let path = inherited_path(log);
            command.arg("-icount");
            command.arg(format!("rr={mode},rrfile={}", path.display()));
            // A step back starts from a snapshot, which QEMU keeps on a disk.
            command.args(["-drive", "if=none,id=replay,snapshot=on,driver=null-co"]);
            files.push(log);
        };
        match self {
            Self::Boot(_) | Self::BootToSave(_) => {}
            Self::Restore(_) => _ = command.args(["-incoming", "defer"]),
            Self::Record(_, log) => with_log("record", log),
            Self::Replay(_, log) => with_log("replay", log),
        }
        (command, files.into_iter().map(File::as_raw_fd).collect())
    }
}

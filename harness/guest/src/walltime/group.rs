//! A cgroup for a check's processes.

use std::fs;
use std::path::PathBuf;

use crate::prelude::*;

pub(crate) struct Group(pub(crate) PathBuf);

impl Group {
    pub(crate) fn around(pid: i32) -> anyhow::Result<Self> {
        let group = Self::root().below(&pid.to_string())?;
        group.admit(pid)?;
        Ok(group)
    }

    /// An empty one, which only takes its name from the process.
    pub(crate) fn beside(pid: i32) -> anyhow::Result<Self> {
        Self::root().below(&format!("beside-{pid}"))
    }

    pub(crate) fn root() -> Self {
        Self("/sys/fs/cgroup".into())
    }

    pub(crate) fn below(&self, name: &str) -> anyhow::Result<Self> {
        let group = Self(self.0.join(name));
        fs::create_dir(&group.0)?;
        Ok(group)
    }

    /// Process 0 is the caller.
    pub(crate) fn admit(&self, pid: i32) -> Outcome {
        self.set("cgroup.procs", &pid.to_string())
    }

    /// perf tells cgroups apart only once some controller has been enabled.
    pub(crate) fn enable_controllers() -> Outcome {
        Self::root().set("cgroup.subtree_control", "+cpu")
    }

    /// Holds the process to 10 ms in every 100.
    pub(crate) fn throttling(pid: i32) -> anyhow::Result<Self> {
        Self::enable_controllers()?;
        let group = Self::around(pid)?;
        group.set("cpu.max", "10000 100000")?;
        Ok(group)
    }

    pub(crate) fn set(&self, file: &str, value: &str) -> Outcome {
        fs::write(self.0.join(file), value).with_context(|| format!("writing {file}"))
    }
}

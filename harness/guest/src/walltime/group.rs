//! A cgroup with one process in it.

use std::fs;
use std::path::PathBuf;

use crate::prelude::*;

pub(crate) struct Group(pub(crate) PathBuf);

impl Group {
    pub(crate) fn around(pid: i32) -> anyhow::Result<Self> {
        let group = Self(format!("/sys/fs/cgroup/{pid}").into());
        fs::create_dir(&group.0)?;
        group.set("cgroup.procs", &pid.to_string())?;
        Ok(group)
    }

    /// Holds the process to 10 ms in every 100.
    pub(crate) fn throttling(pid: i32) -> anyhow::Result<Self> {
        fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu")?;
        let group = Self::around(pid)?;
        group.set("cpu.max", "10000 100000")?;
        Ok(group)
    }

    pub(crate) fn set(&self, file: &str, value: &str) -> Outcome {
        fs::write(self.0.join(file), value).with_context(|| format!("writing {file}"))
    }
}

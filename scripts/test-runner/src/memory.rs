//! The passes of earlier runs: a file for each, named by the hash of its inputs.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::results::Pass;

/// Names the format of the files.
const DIRECTORY: &str = "passes-v1";

/// Without a directory it remembers nothing. It only saves time, so no failure here is an error.
pub(crate) struct Memory(Option<PathBuf>);

impl Memory {
    /// CI is to prove everything each time.
    pub(crate) fn open(cache: &Path) -> Self {
        Self(env::var_os("CI").is_none().then(|| cache.join(DIRECTORY)))
    }

    /// A file that was cut short is no JSON, and so no pass.
    pub(crate) fn recall(&self, key: &str) -> Option<Pass> {
        serde_json::from_slice(&fs::read(self.0.as_ref()?.join(key)).ok()?).ok()
    }

    pub(crate) fn remember(&self, key: &str, pass: &Pass) {
        if let (Some(dir), Ok(json)) = (&self.0, serde_json::to_vec(pass)) {
            let _ = fs::create_dir_all(dir).and_then(|()| fs::write(dir.join(key), json));
        }
    }

    pub(crate) fn forget(&self, key: &str) {
        if let Some(dir) = &self.0 {
            let _ = fs::remove_file(dir.join(key));
        }
    }
}

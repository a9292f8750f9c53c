//! Patches and the series that they form: read, apply, export, port, check. Nothing here compiles.

pub(crate) mod apply;
pub(crate) mod catalog;
mod changes;
mod cover;
pub(crate) mod drift;
pub(crate) mod export;
pub(crate) mod git;
mod mail;
mod mailbox;
mod notes;
mod outbox;
pub(crate) mod patch;
pub(crate) mod port;
pub(crate) mod series;
mod stage;
mod subject;
mod superseded;
pub(crate) mod version;

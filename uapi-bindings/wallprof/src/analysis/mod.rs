//! What a recording's events add up to. Nothing here knows how it will be shown.

pub(crate) mod boxes;
pub(crate) mod callers;
pub(crate) mod comparison;
pub(crate) mod critical_path;
pub(crate) mod functions;
pub(crate) mod futex;
mod history;
mod idle;
pub(crate) mod labels;
pub(crate) mod locks;
mod manner;
mod ongoing;
pub(crate) mod processes;
pub(crate) mod profile;
pub(crate) mod subjects;
pub(crate) mod tally;
pub(crate) mod track;
pub(crate) mod waits;

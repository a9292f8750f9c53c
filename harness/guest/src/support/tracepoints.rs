//! Tracepoints as perf events, which the bindings' builder does not offer.

use std::fs;

use anyhow::{Context, Result};
use perfclock::attr::Attr;
use perfclock::sys::bindings::PERF_TYPE_TRACEPOINT;

/// A file that describes the tracepoint `SYSTEM/NAME`.
pub(crate) fn read(tracepoint: &str, file: &str) -> Result<String> {
    let path = format!("/sys/kernel/tracing/events/{tracepoint}/{file}");
    fs::read_to_string(&path).context(path)
}

/// The same settings, for the tracepoint.
pub(crate) fn aim(mut attr: Attr, tracepoint: &str) -> Result<Attr> {
    attr.raw_mut().type_ = PERF_TYPE_TRACEPOINT;
    attr.raw_mut().config = read(tracepoint, "id")?.trim().parse()?;
    Ok(attr)
}

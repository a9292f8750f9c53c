//! `wallprof report`: what hangs, the heaviest functions, each thread's and process's time, and the
//! heaviest stacks.

mod functions;
mod layout;
mod machine;
mod opening;
mod stacks;
mod tasks;

use std::io::Write;

use anyhow::Result;

use super::causes;
use super::phrases::NAME_WIDTH;
use crate::analysis::profile::Profile;
pub(crate) use layout::Options;

/// How many causes open the report of a critical path.
const CAUSES: usize = 5;

pub(crate) fn write(mut profile: Profile, options: &Options, out: &mut impl Write) -> Result<()> {
    if !options.full {
        profile.replay.stacks.frames.abridge(NAME_WIDTH);
    }
    let profile = &profile;
    opening::write(profile, options, out)?;
    if profile.replay.shows_a_machine() && profile.critical_path.is_none() {
        machine::write(profile, options, out)?;
    }
    if let Some(path) = &profile.critical_path {
        causes::write(path, profile, options.limit(CAUSES.min(options.top)), out)?;
    }
    functions::write(profile, options, out)?;
    if profile.critical_path.is_none() {
        tasks::write(profile, options, out)?;
    }
    stacks::write(profile, options, out)
}

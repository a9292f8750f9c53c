//! The harness against real guests.
//!
//! These boot the default kernel, which the first test builds. `PERFCLOCK_TEST_IMAGE` names a
//! ready one instead.

mod bad_input;
mod bisect;
mod checks;
mod disks;
mod drills;
mod driver;
mod exact;
mod files;
mod fresh;
mod install;
mod interactive;
mod modules;
mod network;
mod project;
mod reports;
mod run;
mod selftests;
mod shares;
mod signals;
mod stock;
mod targets;
mod user_tests;
mod workbench;

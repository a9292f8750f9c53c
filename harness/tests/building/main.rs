//! The harness's host side up to the finished image, against the tiny stand-in kernel in `linux/`.

mod backport;
mod cache;
mod drift;
mod fragments;
mod patches;
mod port;
mod postings;
mod sandbox;
mod series;
mod set_up;
mod sources;
mod superseded;
mod survival;
mod targets;
mod threads;

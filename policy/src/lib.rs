//! What a job may do, as constant data and pure functions. Nothing here performs I/O.
//!
//! `docs/glossary.md` defines the project's terms.

pub mod config;
pub mod cores;
pub mod desktop;
pub mod display;
pub mod layout;
mod profile;
pub mod syscalls;
pub mod unit;
pub mod verdict;

pub use profile::{
    BUILD, CMAKE, COMPUTE, CONVERT, Ceilings, DEBUG, DECODE, FETCH, INTERACTIVE, LARGE_BUILD,
    LARGE_COMPUTE, LAYER, Limits, MESON, OutputLimits, PROFILES, Profile, RENDER, Role,
};

/// A shell script that fails, and says why, unless it finds itself in a job's sandbox.
pub const ISOLATION_PROBE: &str = include_str!("isolation-probe.sh");

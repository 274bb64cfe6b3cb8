//! What a job may do, as constant data and pure functions. Nothing here performs I/O.

pub mod config;
pub mod layout;
mod profile;
pub mod syscalls;
pub mod unit;
pub mod verdict;

pub use profile::{CMAKE, COMPUTE, Ceilings, DECODE, Limits, OutputLimits, PROFILES, Profile};

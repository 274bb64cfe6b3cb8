//! The table of build systems. Each system is one file that implements [`BuildSystem`].

mod cmake;
mod interface;
mod meson;

pub use interface::{About, BuildOptions, BuildSystem, CauseRank, LogRules, Logs, step};

/// If a source has the build files of several systems, the first system here builds it.
pub const SYSTEMS: &[&dyn BuildSystem] = &[&cmake::CMake, &meson::Meson];

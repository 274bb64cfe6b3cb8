//! The table of build systems. Each system is one file that implements [`BuildSystem`].

mod autotools;
mod cargo;
mod cmake;
mod copy;
mod in_source;
mod interface;
mod make;
mod meson;
mod python;
mod qmake;
mod scons;
mod waf;

pub use copy::PlainCopy;
pub use interface::{About, BuildOptions, BuildSystem, CauseRank, Folder, LogRules, Logs, step};

/// If a source has the build files of several systems, the first system here builds it. Make comes
/// late, because a Makefile beside another system's files is usually that system's output or a wrapper.
pub const SYSTEMS: &[&dyn BuildSystem] = &[
    &cmake::CMake,
    &meson::Meson,
    &autotools::Autotools,
    &waf::Waf,
    &scons::SCons,
    &qmake::QMake,
    &cargo::Cargo,
    &python::Python,
    &make::Make,
    &PlainCopy,
];

//! What the `build` and `glue` kinds of job share: the commands, the diagnosis of a failure, and the
//! check of the artifacts. Only `systems/` knows any one build system.

pub mod check;
pub mod detect;
pub mod diagnosis;
mod features;
pub mod prefix;
mod rules;
pub mod steps;
mod systems;

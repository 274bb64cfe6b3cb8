//! What the `build` and `glue` kinds of job share: the commands, the diagnosis of a failure, and the
//! check of the artifacts. `systems/` has each build system's commands, `needs/` finds Debian packages,
//! `pins/` the dependencies to download, and `rounds/` plans one job after another until the source builds.

pub mod check;
pub mod detect;
pub mod diagnosis;
mod features;
mod needs;
mod pins;
pub mod prefix;
pub mod rounds;
mod rules;
pub mod stand_ins;
pub mod steps;
mod systems;

/// Compiles one of the regular expressions that are constants of these modules.
fn pattern(text: &str) -> regex_lite::Regex {
    regex_lite::Regex::new(text).expect("the constant is valid")
}

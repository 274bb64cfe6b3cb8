//! Turns a request into a plan that the engine can run, and checks what each run leaves behind.
//!
//! `kinds/` has a module for each kind of job, and `build/systems/` a file for each build system.
//! `installer` manages the runtimes, and `layers` the Debian packages over them. The other modules store what jobs read: sources, packages,
//! inputs and saved state. Every function here that is not `async` blocks.
//!
//! `docs/glossary.md` defines the project's terms.

pub mod assembly;
mod build;
mod context;
pub mod decoder;
mod downloads;
mod files;
mod generic_adapter;
pub mod https;
mod inputs;
mod installer;
mod job_kind;
mod kinds;
pub mod layers;
pub mod packages;
pub mod placements;
pub mod rebind;
mod releases;
pub mod runtime;
mod session;
pub mod sources;
mod state;
mod submit;
mod tools;

pub use build::{rounds::plan_round, steps::check_build_name};
pub use decoder::VIDEO_RUNTIME;
pub use files::{decode_base64, open_blob};
pub use installer::{InstallProgress, InstallTask, Installer};
pub use kinds::{
    build::submitted_build, desktop, fetch::allowance, glue::SOURCE_ENDINGS,
    operation::FIND_HIDDEN_STAGE, plan,
};
pub use session::SessionPlanner;
pub use submit::{execute, prepare, submit};

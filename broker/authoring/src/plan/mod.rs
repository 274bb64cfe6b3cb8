//! A plan says how to build a repository and run it as a package. `docs/plans.md` explains each key.
//!
//! A plan is only a request. The worker believes none of its claims until a job has shown them true.

mod faults;
pub(crate) mod launch;
mod manifest;
mod options;
pub mod promises;
pub mod rules;
pub(crate) mod schema;
#[cfg(test)]
mod tests;
mod types;
pub(crate) mod validate;

pub use types::*;

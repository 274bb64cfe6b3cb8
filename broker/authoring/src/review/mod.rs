//! The review, which alone admits a package. A *gate* is one check that the package must pass.
//!
//! `reviewer` runs a review from start to finish. `baseline` says what the original program does, and
//! `original_run` finds that out if the baseline does not say. `compute` and `interactive` run the gates
//! for each kind of package, `inputs` varies the inputs, and `gates` keeps the results.

pub mod baseline;
mod chain;
mod circular;
mod comparison;
mod compute;
mod consumer;
mod coverage;
mod experiment;
mod gaps;
mod gates;
mod inputs;
mod interactive;
mod limits;
mod original_run;
pub mod program;
mod reviewer;
mod variation;

pub use self::{
    gates::OnGate,
    reviewer::{Reviewer, WAITING},
};

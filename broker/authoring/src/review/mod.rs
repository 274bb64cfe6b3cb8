//! The review, which alone admits a package. A *gate* is one check that the package must pass.
//!
//! `reviewer` runs a review from start to finish. `baseline` says what the original program does,
//! `compute` and `interactive` run the gates for each kind of package, and `gates` keeps the results.

pub mod baseline;
mod comparison;
mod compute;
mod consumer;
mod coverage;
mod gates;
mod interactive;
mod limits;
mod program;
mod reviewer;

pub use self::{gates::OnGate, reviewer::Reviewer};

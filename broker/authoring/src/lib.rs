//! Authoring turns a repository into an admitted package. A *candidate* is one such effort.
//!
//! Start with `step`, which decides what a candidate does next, and `driver`, which does it. The
//! actions are a `survey` of the default build, a `turn` with the model, the `check` of a [`plan`], the
//! `setup` of a runtime, and an `attempt` that builds the plan, runs a `trial` and ends in the `review`,
//! which compares the package with the `original`. `service` has the calls that the daemon makes,
//! `spend` has the spending ledger, and only `provider` holds the API key.
//!
//! `docs/glossary.md` defines the project's terms.

mod active;
mod attempt;
mod builder;
mod candidate;
mod cause;
mod check;
mod client;
mod conversation;
mod driver;
mod original;
mod pattern;
pub mod plan;
mod port_values;
mod provider;
mod record;
mod review;
mod service;
mod setup;
mod spend;
mod step;
mod survey;
mod test_project;
mod trial;
mod turn;

pub use crate::{conversation::reply::ModelReply, service::Authoring};

//! Takes every job from its submission to its signed receipt, and knows nothing of any kind of job.
//!
//! A kind of job supplies a [`JobPlan`]. `submit` records the job, and `driver` then takes it through
//! the queue and one `sandbox` after another. [`transactions`] has every change to the records. Only
//! this crate calls the supervisor, signs a receipt or accepts a result.
//!
//! `docs/glossary.md` defines the project's terms.

mod cache;
mod capture;
mod control;
mod debug;
mod driver;
mod engine;
mod expiry;
mod explain;
mod follow;
mod handle;
mod job;
mod log;
mod plan;
mod prerequisite;
mod progress;
mod reconcile;
mod sandbox;
mod session_run;
mod setup;
mod stage;
mod staged_trees;
mod statistics;
mod status;
mod submission;
mod submit;
mod supervisor;
#[allow(clippy::disallowed_methods, reason = "these modules are the ones that sign and accept")]
pub mod transactions;
mod tree;

pub use capture::CaptureError;
pub use debug::Shell;
pub use engine::Engine;
pub use expiry::Expiry;
pub use follow::Follower;
pub use plan::{
    CachePolicy, Captured, JobOutputs, JobPlan, NewState, NextStep, Preparation, Prerequisite,
    Provenance, Proxy, ReportProgress, ResultCheck, RunPlan, RunResult, StateCheck, Step,
};
pub use sandbox::Channels;
pub use session_run::{Export, SessionDriver, SessionRun, Snapshot, Submitted};
pub use staged_trees::StagedTrees;
pub use submission::Submission;
pub use supervisor::{Connecting, InstalledSupervisor, Supervisor};
pub use transactions::signer::Signer;
pub use tree::{FileSource, FinishedLayer, GatherError, MountTree, load_layer};

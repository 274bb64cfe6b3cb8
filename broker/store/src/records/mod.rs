//! All of the worker's SQL, with one module of queries for each kind of record.
//!
//! A module's queries are reached through [`Records`], as in `records.revisions().current(…)`.

pub(crate) mod admissions;
pub(crate) mod assets;
pub(crate) mod candidates;
pub(crate) mod claims;
pub(crate) mod connection;
pub(crate) mod documents;
pub(crate) mod events;
pub(crate) mod grants;
pub(crate) mod holds;
pub(crate) mod integrity;
pub(crate) mod jobs;
pub(crate) mod keys;
pub(crate) mod leases;
pub(crate) mod merge;
mod merge_steps;
pub(crate) mod parts;
pub(crate) mod placements;
pub(crate) mod projects;
pub(crate) mod receipts;
pub(crate) mod recovery_points;
pub(crate) mod results;
pub(crate) mod revisions;
mod rows;
pub(crate) mod runtimes;
pub(crate) mod traffic;
pub(crate) mod turns;

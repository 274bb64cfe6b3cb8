//! The engine's logic, on a real store and without a guest. The supervisor here is a fake, so these
//! tests show nothing about sandboxes.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod backups;
mod fake_supervisor;
mod fixtures;
mod jobs;
mod model;
mod orders;
mod sessions;
mod states;
mod subject;

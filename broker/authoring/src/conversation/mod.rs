//! What the model is shown, and what it may reply.

pub mod baseline;
pub mod case_files;
pub mod opening;
pub mod prompt;
pub mod reading;
pub mod reply;

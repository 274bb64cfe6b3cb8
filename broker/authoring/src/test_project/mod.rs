//! A temporary project in which a trial or a review runs one package.

mod error;
mod files;
mod project;
mod session;

pub use self::{error::*, project::*, session::TestSession};

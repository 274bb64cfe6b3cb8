//! Money for the model. Each function runs inside its caller's transaction, and none calls the provider.

mod grants;
mod ledger;
mod report;

pub use self::{grants::*, ledger::*, report::report};

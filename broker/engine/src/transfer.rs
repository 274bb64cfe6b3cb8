//! Bytes on their way to and from the supervisor. The room for root's copies is reserved here.

mod inbound;
mod outbound;
mod staged;

pub use inbound::{Inbound, capture};
pub use outbound::stage;
pub use staged::StagedTrees;

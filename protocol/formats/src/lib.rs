//! The part of the protocol that the sandboxed decoder shares with the daemons.

pub mod json;
pub mod media;

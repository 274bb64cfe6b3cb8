//! The part of the protocol that the programs inside jobs share with the daemons.
//!
//! `docs/glossary.md` defines the project's terms.

pub mod binding;
pub mod build;
pub mod fetch;
pub mod json;
pub mod media;
